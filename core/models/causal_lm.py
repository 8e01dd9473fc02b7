"""Any Hugging Face causal language model, frozen, and run by its plain forward pass.

One copy serves all systems and threads. Shapes: B texts, N tokens, D the model's width.
"""

import threading
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForCausalLM
from transformers.utils import logging

from core import download
from core.data.split import Ints
from core.errors import UserError
from core.kernels import llama, small_weights

LOADING = threading.RLock()  # two visitors would else each load a copy
_ROOM = 16  # tokens by which a cache grows, as growing copies it


class Read(NamedTuple):
    states: Tensor  # [B, longest, D]: the last layer's
    logits: Tensor  # [wanted, vocabulary]


@dataclass
class Past:
    """What the model has read of B texts, which are padded on the left."""

    cache: Any  # the model's own, or one tensor for `llama.Decoder`
    mask: Tensor  # [B, longest]: 1 for a real token

    def select(self, texts: Tensor) -> None:
        """Go on with these texts, by number. A number may repeat."""
        if isinstance(self.cache, Tensor):
            self.cache = self.cache[:, :, texts]
        else:
            self.cache.reorder_cache(texts)
        self.mask = self.mask[texts]


@dataclass
class _Tap:
    """Takes the states on their way into the output layer, and lets only the wanted ones pass."""

    wanted: Tensor  # [B, longest] flags
    states: Tensor | None = None


_TAP: ContextVar[_Tap | None] = ContextVar("tap", default=None)  # each thread's own


def _tapped(layer: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor | None:
    if not (tap := _TAP.get()):
        return None
    tap.states = inputs[0]
    return inputs[0][tap.wanted][None]


class CausalLm:
    def __init__(self, module: Any) -> None:
        self.module = module.requires_grad_(False).eval()
        self.embeddings: Tensor = module.get_input_embeddings().weight
        self.output: nn.Linear = module.get_output_embeddings()
        self.output.register_forward_pre_hook(_tapped)
        # Gemma 2 squashes its logits to within this.
        self.softcap: float | None = getattr(
            module.config.get_text_config(), "final_logit_softcapping", None
        )

    def read(self, texts: Sequence[Ints], last: Sequence[int]) -> Read:
        """The `last` tokens of each text get logits. Padding follows a text, and needs no mask."""
        ids, real = self._padded(texts, "right")
        from_the_end = real.flip(1).cumsum(1).flip(1)
        wanted = real & (from_the_end <= torch.tensor(last, device=ids.device)[:, None])
        return self._forward(wanted, input_ids=ids, use_cache=False)[0]

    def prefill(self, texts: Sequence[Ints]) -> tuple[Read, Past]:
        """Each text's last token gets logits."""
        ids, real = self._padded(texts, "left")
        past = Past(None, real.long())
        read = self._extend(past, ids)
        if llama.fits(self.module):
            past.cache = llama.stacked(past.cache)
        return read, past

    @torch.no_grad()
    def decode(self, past: Past, tokens: Tensor) -> Read:
        """One more token of each text, [B]. It is added to `past`."""
        past.mask = nn.functional.pad(past.mask, (0, 1), value=1)
        if not isinstance(past.cache, Tensor):
            return self._extend(past, tokens[:, None])
        if past.cache.shape[-2] < (length := past.mask.shape[1]):
            past.cache = nn.functional.pad(past.cache, (0, 0, 0, _ROOM))
        with LOADING:
            decoder = self._llama
        given = tokens[:, None], past.mask.sum(1) - 1, past.mask[:, None]
        states = decoder.step(past.cache[..., :length, :], *given)
        return Read(states[:, None], decoder.output(states))

    def logit_scale(self) -> float:
        """What the model multiplies its output layer's result by, as Granite and Cohere do."""
        states, logits = self.read([torch.arange(1, 5).numpy()], [4])
        plain, logits = self.output(states[0]).float(), logits.float()
        if self.softcap:
            logits = self.softcap * (logits / self.softcap).clamp(-0.999, 0.999).atanh()
        return round(float((logits / plain).nanmedian()), 4)

    @cached_property
    @torch.inference_mode(False)
    def _llama(self) -> llama.Decoder:
        return llama.Decoder(self.module, small_weights.quickest(self.module.dtype))

    def _extend(self, past: Past, ids: Tensor) -> Read:
        positions = (past.mask.cumsum(1) - 1).clamp(min=0)[:, -ids.shape[1] :]
        wanted = torch.zeros_like(ids, dtype=torch.bool)
        wanted[:, -1] = True
        given = {"attention_mask": past.mask, "position_ids": positions, "cache": past.cache}
        read, output = self._forward(wanted, input_ids=ids, use_cache=True, **given)
        past.cache = output.cache
        return read

    @torch.no_grad()
    def _forward(self, wanted: Tensor, **arguments: Any) -> tuple[Read, Any]:
        lent = _TAP.set(tap := _Tap(wanted))
        try:
            output = self.module(**arguments)
        finally:
            _TAP.reset(lent)
        assert tap.states is not None
        return Read(tap.states, output.logits[0]), output

    def _padded(self, texts: Sequence[Ints], side: str) -> tuple[Tensor, Tensor]:
        """The tokens, and a flag for each that is no padding."""
        ids = pad_sequence(list(map(torch.tensor, texts)), True, -1, side)
        ids = ids.to(self.embeddings.device)
        return ids.clamp(min=0), ids >= 0


def load(model: str, dtype: torch.dtype, device: torch.device) -> CausalLm:
    with LOADING:
        return _load(model, dtype, device)


@lru_cache(2)
@torch.inference_mode(False)
def _load(model: str, dtype: torch.dtype, device: torch.device) -> CausalLm:
    return CausalLm(from_files(model, dtype).to(device))


def from_files(model: str, dtype: torch.dtype | str) -> Any:
    """The module of `transformers`. The `dtype` "auto" is that of its files."""
    logging.disable_progress_bar()
    options = {"dtype": dtype, "use_safetensors": True}
    try:
        module: Any = AutoModelForCausalLM.from_pretrained(download.folder(model), **options)
    except OSError as error:
        raise UserError(f"Can't read the weights of {model}: {error}") from error
    except ValueError as error:
        raise UserError(f"{model} is not a causal language model. Choose another.") from error
    return module.requires_grad_(False)
