"""A frozen language model that goes on from one prompt's KV cache, for several texts at once.

The texts lie end to end after the prompt, and a mask lets each see only the prompt and itself. So
the prompt is neither read nor copied for each of them. Shapes: N new tokens, T tokens in all.
"""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import TYPE_CHECKING

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from core import download
from core.data.split import Ints
from core.kernels import llama
from core.kernels.device import pick_dtype, precision_name
from core.kernels.small_weights import in_fp16

if TYPE_CHECKING:  # peft takes seconds to import
    from core.models.frozen_lm import FrozenLm

Cache = Sequence[tuple[Tensor, Tensor]]  # each layer's keys and values, as [1, heads, T, width]
# From a cache whose last N places it fills, the tokens [N], their positions [N], which places each
# may see [N, T] and how many of the last get logits, to those logits.
Step = Callable[[Cache, Tensor, Tensor, Tensor, int], Tensor]

_CHUNK = 256  # tokens in one pass, as attention costs the square of its length
_KEPT_TOKENS = 4096  # of the texts that a prompt remembers having read


@dataclass(frozen=True, eq=False)
class PromptedLm:
    step: Step
    empty: Cache
    parameters: int
    precision: str

    @torch.inference_mode()
    def prefill(self, before: Sequence[Cache], tokens: Ints, last: int) -> tuple[Tensor, Cache]:
        """The logits of the `last` tokens of a text after these caches, and the text's cache."""
        cache, start = joined([self.empty, *before], len(tokens)), sum(map(_length, before))
        places = torch.arange(start + len(tokens), device=cache[0][0].device)
        ids, logits = torch.tensor(tokens, device=places.device), []
        for positions in places[start:].split(_CHUNK):
            end = int(positions[-1]) + 1
            wanted = min(len(positions), max(1, end - (len(places) - last)))
            visible = positions[:, None] >= places[:end]
            given = ids[positions - start], positions, visible, wanted
            logits.append(self.step(_part(cache, 0, end), *given))
        return torch.cat(logits)[-last:], joined([_part(cache, start, None)])


@dataclass(frozen=True, eq=False)
class Text:
    """A text that the model has read after a prompt."""

    tokens: Ints
    cache: Cache
    logits: Tensor  # [1, vocabulary], for the token after it


class Prompt:
    """A prompt that is read once. Safe to share between threads.

    It remembers the latest texts that followed it, so a conversation is read only where it is new.
    """

    def __init__(self, lm: PromptedLm, tokens: Ints) -> None:
        self.lm, self.cache = lm, lm.prefill([], tokens, 1)[1]
        self._texts: list[Text] = []
        self._lock = threading.Lock()

    def read(self, tokens: Ints) -> Text:
        with self._lock:
            earlier = max(self._texts, key=lambda t: _common(t.tokens, tokens), default=None)
        if earlier and np.array_equal(earlier.tokens, tokens):
            return earlier
        known = _common(earlier.tokens, tokens[:-1]) if earlier else 0
        beginning = _part(earlier.cache if earlier else self.lm.empty, 0, known)
        logits, rest = self.lm.prefill([self.cache, beginning], tokens[known:], 1)
        text = Text(tokens, joined([beginning, rest]), logits)
        with self._lock:
            self._texts.append(text)
            while sum(len(each.tokens) for each in self._texts) > max(_KEPT_TOKENS, len(tokens)):
                del self._texts[0]
        return text

    def logits_along(self, text: Text, reply: Ints) -> Tensor:
        """The logits that predict each token of a reply to that text."""
        if len(reply) == 1:
            return text.logits
        later, _ = self.lm.prefill([self.cache, text.cache], reply[:-1], len(reply) - 1)
        return torch.cat([text.logits, later])


class Replies:
    """A reply in the making after each of these texts, of `most_tokens` at most."""

    @torch.inference_mode()
    def __init__(self, prompt: Prompt, texts: Sequence[Text], most_tokens: int) -> None:
        distinct = list(dict.fromkeys(texts))
        self._step, self.logits = prompt.lm.step, torch.cat([text.logits for text in texts])
        caches = [prompt.cache, *(text.cache for text in distinct)]
        self._cache = joined(caches, len(texts) * most_tokens)
        owners = torch.repeat_interleave(torch.tensor([len(text.tokens) for text in distinct]))
        own = torch.tensor(list(map(distinct.index, texts)))[:, None] == owners
        self._visible = F.pad(own, (_length(prompt.cache), 0), value=True).to(self.logits.device)

    @torch.inference_mode()
    def decode(self, tokens: Tensor) -> None:
        """Add a token to each reply, and set `logits` to those of the next."""
        positions, itself = self._visible.sum(1), torch.eye(len(tokens)).to(self._visible)
        self._visible = torch.cat([self._visible, itself], 1)
        cache = _part(self._cache, 0, self._visible.shape[1])
        given = tokens.to(positions.device), positions, self._visible, len(tokens)
        self.logits = self._step(cache, *given)

    def keep(self, going_on: Tensor) -> None:
        """Drop the replies that have ended."""
        self._visible, self.logits = self._visible[going_on], self.logits[going_on]


def joined(caches: Sequence[Cache], room: int = 0) -> Cache:
    """A copy of these caches end to end, with places for that many more tokens."""

    def join(parts: Sequence[Tensor]) -> Tensor:
        _, heads, _, width = parts[0].shape
        return torch.cat([*parts, parts[0].new_empty(1, heads, room, width)], 2)

    layers = (zip(*layer, strict=True) for layer in zip(*caches, strict=True))
    return [(join(keys), join(values)) for keys, values in layers]


def load(model: str, device: torch.device) -> PromptedLm:
    from core.models import causal_lm  # transformers is an extra, and takes seconds to import

    with causal_lm.LOADING:
        return _load(model, device)


@lru_cache(2)
@torch.inference_mode(False)
def _load(model: str, device: torch.device) -> PromptedLm:
    from core.models import causal_lm

    if device.type == "cpu" and llama.suits(download.configuration(model, download.folder(model))):
        # The weights stay as they are stored until they are packed, so no fp32 copy is ever held.
        module = causal_lm.from_files(model, "auto")
        decoder = llama.Decoder(module, in_fp16)
        step = partial(_llama_step, decoder)
        return PromptedLm(step, decoder.empty_cache(), module.num_parameters(), "fp16")
    from core.models import frozen_lm

    dtype = pick_dtype("auto", device)
    lm, first = frozen_lm.load(model, 1, dtype, device), torch.zeros(1, device=device).long()
    _, cache = lm({}, (), lm.embed(first), first, first[None] == 0, first)
    return PromptedLm(partial(_any_step, lm), _part(cache, 0, 0), lm.size, precision_name(dtype))


def _llama_step(
    decoder: llama.Decoder, cache: Cache, tokens: Tensor, at: Tensor, visible: Tensor, last: int
) -> Tensor:
    return decoder.output(decoder.step(cache, tokens[None], at[None], visible[None])[-last:])


def _any_step(
    lm: "FrozenLm", cache: Cache, tokens: Tensor, at: Tensor, visible: Tensor, last: int
) -> Tensor:
    count = len(tokens)
    before = tuple(_part(cache, 0, -count)) if _length(cache) > count else ()
    logits, longer = lm({}, before, lm.embed(tokens), at, visible, torch.arange(count)[-last:])
    for layer, longer_layer in zip(cache, longer, strict=True):
        for places, written in zip(layer, longer_layer, strict=True):
            places[:, :, -count:] = written[:, :, -count:]
    return logits


def _part(cache: Cache, start: int, stop: int | None) -> Cache:
    return [(keys[:, :, start:stop], values[:, :, start:stop]) for keys, values in cache]


def _length(cache: Cache) -> int:
    return cache[0][0].shape[2]


def _common(one: Ints, other: Ints) -> int:
    """How many tokens two texts share at their start."""
    length = min(len(one), len(other))
    return int(np.append(one[:length] != other[:length], True).argmax())
