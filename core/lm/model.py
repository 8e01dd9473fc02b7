"""A frozen Hugging Face language model, of which one copy serves all systems and threads.

It takes texts in two layouts. `read` and `extend` take a padded batch, which a model of any family
can run; heads use that. `prefill` and `decode` lay the texts end to end after one prompt, with a
mask that lets each see only the prompt and itself, so the prompt is computed and stored once for
all of them; `voice` and the LoRA systems use that.
Shapes: B texts, N new tokens, T tokens in all, D width.
"""

import threading
import warnings
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from core import download
from core.data.split import Ints
from core.data.tokens import ranges
from core.errors import UserError
from core.kernels.device import pick_dtype
from core.kernels.threads import made_once
from core.lm import llama
from core.lm.text import open_tokenizer

Lora = Mapping[str, Tensor]  # LoRA's matrices, by the names that `lora_shapes` gives them

_LORA_SCALE = 2  # LoRA's α over its rank, as is usual
_BUILDING = threading.Lock()  # `transformers` changes torch's defaults while it builds a model


class Prediction(NamedTuple):
    """The language model's output at some positions, a row for each."""

    states: Tensor  # of the last layer
    logits: Tensor  # for the next token

    def select(self, rows: Tensor) -> "Prediction":
        return Prediction(self.states[rows], self.logits[rows])


@dataclass(frozen=True)
class Cache:
    """A KV cache: each layer's keys and values, [B, heads, T, width]. Slicing selects tokens."""

    layers: Sequence[tuple[Tensor, Tensor]]

    def __len__(self) -> int:
        return self.layers[0][0].shape[2]

    def __getitem__(self, tokens: slice) -> "Cache":
        return Cache([(keys[:, :, tokens], values[:, :, tokens]) for keys, values in self.layers])

    @staticmethod
    def joined(caches: Sequence["Cache"], room: int = 0) -> "Cache":
        """A copy of these caches end to end, followed by `room` places for more tokens."""

        def join(parts: Sequence[Tensor]) -> Tensor:
            texts, heads, _, width = parts[0].shape
            return torch.cat([*parts, parts[0].new_empty(texts, heads, room, width)], 2)

        layers = zip(*(each.layers for each in caches), strict=True)
        parts = (zip(*layer, strict=True) for layer in layers)
        return Cache([(join(keys), join(values)) for keys, values in parts])


@dataclass(frozen=True, eq=False)
class Text:
    """A text that has been prefilled after a prompt: its tokens, KV cache and last outputs."""

    tokens: Ints
    cache: Cache  # of these tokens alone
    last: Prediction  # at the last positions, as many as were asked for


@dataclass
class _Call:
    """What the hooks on the shared module need to know of the forward pass that a thread is in."""

    wanted: Tensor  # [B, N]: the positions that get logits
    lora: Lora | None
    states: Tensor | None = None  # [B, N, D], once they have reached the output layer


_CALL: ContextVar[_Call | None] = ContextVar("call", default=None)


class LanguageModel:
    """A frozen causal language model in one dtype, on one device.

    fp16 is only for a Llama on a CPU. `prefill` and `decode` then use `FastStep`, without LoRA.
    """

    def __init__(self, name: str, dtype: torch.dtype, device: torch.device) -> None:
        self.dtype, self.device, self.tokenizer = dtype, device, open_tokenizer(name)
        # The fast step packs the weights from their files, so no copy in fp32 is ever held.
        self.module = from_files(name, "auto" if dtype == torch.float16 else dtype).to(device)
        self.embed: nn.Embedding = self.module.get_input_embeddings()
        self.output: nn.Linear = self.module.get_output_embeddings()
        self._config = self.module.config.get_text_config()
        # Gemma 2 squashes its logits to within this.
        self.softcap: float | None = getattr(self._config, "final_logit_softcapping", None)
        self.has_fast_step = llama.suits(self.module.config, device)
        self._fast_step = made_once(1)(partial(llama.FastStep, self.module))
        self.output.register_forward_pre_hook(_select_states)
        for layer_name, layer in self.module.named_modules():
            if isinstance(layer, nn.Linear) or type(layer).__name__ == "Conv1D":  # GPT-2's linear
                # A hook would take torch's slow path, in hundreds of layers for each token.
                layer.forward = partial(_with_lora, layer_name, layer.forward)

    @torch.no_grad()
    def read(self, texts: Sequence[Ints], last: Sequence[int]) -> tuple[Tensor, Tensor]:
        """Run the model on whole texts, without a KV cache.

        Returns the states, [B, longest, D], and the logits at each text's `last` positions.
        """
        ids, real = self.padded(texts, "right")  # padding that follows a text needs no mask
        from_the_end = real.flip(1).cumsum(1).flip(1)
        wanted = real & (from_the_end <= torch.tensor(last, device=self.device)[:, None])
        states, logits, _ = self._forward(wanted, None, input_ids=ids, use_cache=False)
        return states, logits

    @torch.no_grad()
    def extend(self, ids: Tensor, real: Tensor, cache: Any) -> tuple[Tensor, Tensor, Any]:
        """Add tokens, [B, N], to a batch that is padded on the left. `real` is its mask, [B, T].

        Returns their states, each text's last logits, and the longer `transformers` cache.
        """
        positions = (real.cumsum(1) - 1).clamp(min=0)[:, -ids.shape[1] :]
        wanted = F.pad(real[:, -1:], (ids.shape[1] - 1, 0))
        inputs = {"input_ids": ids, "attention_mask": real.long(), "position_ids": positions}
        return self._forward(wanted, None, **inputs, cache=cache, use_cache=True)

    def prefill(
        self,
        prompt: Sequence[Cache],
        texts: Sequence[Ints],
        last: Sequence[int],
        lora: Lora | None = None,
        soft_prefix: Tensor | None = None,
    ) -> list[Text]:
        """Run the model on each text as if it alone followed the prompt, a list of KV caches.

        `last` says how many of each text's final positions get states and logits. A `soft_prefix`
        is added to the embedding of the last text's last token.
        """
        lengths, counts = np.array([len(text) for text in texts]), np.array(last)
        start, ends = sum(map(len, prompt)), lengths.cumsum()
        if not prompt and self.dtype == torch.float16:
            prompt = [Cache(self.fast_step.empty_cache())]
        wanted = torch.zeros(ends[-1], dtype=torch.bool)
        wanted[ranges(ends - counts, counts)] = True
        owner = torch.repeat_interleave(torch.tensor(lengths))
        visible = F.pad((owner[:, None] == owner).tril(), (start, 0), value=True)
        inputs = self.embed(torch.tensor(np.concatenate(texts), device=self.device))
        if soft_prefix is not None:
            inputs = torch.cat([inputs[:-1], inputs[-1:] + soft_prefix])
        flags = visible.to(self.device), wanted.to(self.device)
        (states, logits), cache = self._step(Cache.joined(prompt, ends[-1]), inputs, *flags, lora)
        # Each text gets a copy of its part, as a view would keep the whole prompt's copy alive.
        parts = map(slice, start + ends - lengths, start + ends)
        caches = (Cache.joined([cache[part]]) for part in parts)
        predictions = map(Prediction, states.split(list(last)), logits.split(list(last)))
        return list(map(Text, texts, caches, predictions))

    def decode(
        self, cache: Cache, tokens: Tensor, visible: Tensor, lora: Lora | None
    ) -> tuple[Prediction, Cache]:
        """Add one token to each of N texts that share a cache, which in fp16 needs room for them.

        `visible` is [N, T]: the places that belong to each token's text or to the prompt. Returns
        the output at the new tokens, and the cache that holds them.
        """
        return self._step(cache, self.embed(tokens), visible, visible.any(1), lora)

    def padded(self, texts: Sequence[Ints], side: str) -> tuple[Tensor, Tensor]:
        """Pad texts on the "left" or "right". Gives the batch, and a flag for each real token."""
        ids = pad_sequence(list(map(torch.tensor, texts)), True, -1, side).to(self.device)
        return ids.clamp(min=0), ids >= 0

    def logit_scale(self) -> float:
        """Measure the factor by which the model scales its logits, as Granite and Cohere do."""
        states, logits = self.read([np.arange(1, 5)], [4])
        plain, logits = self.output(states[0]).float(), logits.float()
        if self.softcap:
            logits = self.softcap * (logits / self.softcap).clamp(-0.999, 0.999).atanh()
        return round(float((logits / plain).nanmedian()), 4)

    @property
    def fast_step(self) -> llama.FastStep:
        return self._fast_step()

    def _step(
        self, cache: Cache, inputs: Tensor, visible: Tensor, wanted: Tensor, lora: Lora | None
    ) -> tuple[Prediction, Cache]:
        """Run the model on N more embeddings. Gives the `wanted` ones' output, and the cache."""
        new, length = visible.shape
        if self.dtype == torch.float16:  # the fast step writes into the cache's room
            states = self.fast_step(cache[:length].layers, inputs[None], visible[None])[wanted]
            return Prediction(states, self.fast_step.output(states)), cache
        from transformers import DynamicCache  # it is an extra, and takes seconds to import

        earlier = DynamicCache()
        for number, (keys, values) in enumerate(cache[: length - new].layers):
            earlier.update(keys, values, number)
        arguments = {
            "inputs_embeds": inputs[None],
            "position_ids": visible.sum(1)[None] - 1,
            "attention_mask": self._attention_mask(visible),
        }
        states, logits, longer = self._forward(
            wanted[None], lora, **arguments, cache=earlier, use_cache=True
        )
        layers = [(layer.keys, layer.values) for layer in longer.layers]
        return Prediction(states[0, wanted], logits), Cache(layers)

    def _attention_mask(self, visible: Tensor) -> Tensor | dict[str, Tensor]:
        """Make an additive mask with any sliding window, which `transformers` would not add."""

        def additive(flags: Tensor) -> Tensor:
            zeros = torch.zeros_like(flags, dtype=self.dtype)
            return zeros.masked_fill(~flags, torch.finfo(self.dtype).min)[None, None]

        if not (window := getattr(self._config, "sliding_window", None)):
            return additive(visible)
        near = visible & (visible.flip(1).cumsum(1).flip(1) <= window)
        if not hasattr(self._config, "layer_types"):  # the window holds for all layers
            return additive(near)
        return {"full_attention": additive(visible), "sliding_attention": additive(near)}

    def _forward(
        self, wanted: Tensor, lora: Lora | None, **arguments: Any
    ) -> tuple[Tensor, Tensor, Any]:
        """Call the Hugging Face module. Gives all states, the wanted logits, and the cache."""
        before = _CALL.set(call := _Call(wanted, lora))
        try:
            output = self.module(**arguments)
        finally:
            _CALL.reset(before)
        assert call.states is not None
        return call.states, output.logits[0], output.cache


def _select_states(layer: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor | None:
    """The output layer's pre-hook: record its input states, and pass on only the wanted rows."""
    if not (call := _CALL.get()):
        return None
    call.states = inputs[0]
    return inputs[0][call.wanted][None]


def _with_lora(name: str, forward: llama.Linear, x: Tensor) -> Tensor:
    """A linear layer's result plus this thread's LoRA term. peft would swap weights, and lock."""
    y, call = forward(x), _CALL.get()
    if not (call and call.lora and (down := f"{name}.lora_A.default.weight") in call.lora):
        return y
    narrow, up = x.flatten(0, -2) @ call.lora[down].T, call.lora[f"{name}.lora_B.default.weight"]
    return y.flatten(0, -2).addmm(narrow, up.T, alpha=_LORA_SCALE).view_as(y)


@made_once(3)
@torch.inference_mode(False)
def open_model(name: str, dtype: torch.dtype, device: torch.device) -> LanguageModel:
    return LanguageModel(name, dtype, device)


@cache
def quickest_dtype(name: str, device: torch.device) -> torch.dtype:
    """The precision in which a model prefills and decodes fastest, if it needs no gradient."""
    has_fast_step = llama.suits(download.configuration(name), device)
    return torch.float16 if has_fast_step else pick_dtype("auto", device)


def from_files(name: str, dtype: torch.dtype | str) -> Any:
    """Load a model's frozen `transformers` module. The `dtype` "auto" is that of its files."""
    from transformers import AutoModelForCausalLM
    from transformers.utils import logging

    logging.disable_progress_bar()
    options = {"dtype": dtype, "use_safetensors": True}
    try:
        with _BUILDING:
            module: Any = AutoModelForCausalLM.from_pretrained(download.folder(name), **options)
    except OSError as error:
        raise UserError(f"Can't read the weights of {name}: {error}") from error
    except ValueError as error:
        raise UserError(f"{name} is not a causal language model. Choose another.") from error
    return module.requires_grad_(False).eval()


class LoraShapes(NamedTuple):
    matrices: dict[str, torch.Size]  # by name; those of a mixture's experts are never used
    width: int  # of the model's embeddings
    frozen_parameters: int


@cache
def lora_shapes(name: str, rank: int) -> LoraShapes:
    """The shapes of peft's LoRA matrices for a model, and its width and size. Loads no weights."""
    from peft import LoraConfig, inject_adapter_in_model
    from transformers import AutoModelForCausalLM

    download.require_usable(name, lora=True)
    with _BUILDING, torch.device("meta"):
        module = AutoModelForCausalLM.from_config(download.configuration(name))
    sizes = module.get_input_embeddings().weight.shape[1], module.num_parameters()
    with warnings.catch_warnings(action="ignore"):  # of GPT-2's transposed layers
        module = inject_adapter_in_model(LoraConfig(r=rank, target_modules="all-linear"), module)
    return LoraShapes({n: w.shape for n, w in module.named_parameters() if "lora_" in n}, *sizes)
