"""Incremental decoding in the language model: prefilled prompts, and the replies' KV caches."""

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from core.data.split import Ints
from core.lm import llama
from core.lm.model import Cache, LanguageModel, Lora, Prediction, Text

_CHUNK = 256  # tokens in one pass, as attention costs the square of its length
_KEPT_TOKENS = 4096  # of the latest texts whose caches a prompt keeps
_ROOM = 16  # tokens by which a padded batch's cache grows, as growing copies it


class Replies:
    """The language model's decoding state for a batch of replies, fed a sampled token at a time.

    `first` is the model's output after each reply's query. Subclasses lay out the KV cache.
    """

    def __init__(self, lm: LanguageModel, first: Prediction) -> None:
        self._lm, self._first_states = lm, first.states.float()
        self._logits = first.logits.float()  # each reply's latest

    def decode(self, numbers: Tensor, written: Tensor) -> Prediction:
        """Feed in the last token of each unfinished reply, and return the states and next logits.

        `numbers` are those replies' indices, and `written` has their tokens so far. Call this once
        for each token, first with none. The logits have a single end token: see `LineEnds`.
        """
        line_ends, earlier = self._lm.tokenizer.line_ends, self._logits[numbers]
        if not written.shape[1]:
            return Prediction(self._first_states, line_ends.merged(earlier))
        tokens = written[:, -1].to(self._lm.device)
        states, logits = self._step(numbers, tokens)
        self._logits[numbers] = logits.float()
        return Prediction(states.float(), line_ends.after(logits, earlier, tokens))

    def _step(self, numbers: Tensor, tokens: Tensor) -> Prediction:
        """Run the model on one more token of each reply whose index is in `numbers`."""
        raise NotImplementedError


class Branches(Replies):
    """Decodes a reply of up to `most_tokens` after each of several queries that follow one prompt.

    `texts` are the prefilled queries. The replies share one KV cache, which is masked so that each
    sees only the prompt, its own query and itself.
    """

    def __init__(
        self,
        lm: LanguageModel,
        prompt: Cache,
        texts: Sequence[Text],
        most_tokens: int,
        lora: Lora | None = None,
    ) -> None:
        states, logits = zip(*(text.last for text in texts), strict=True)
        super().__init__(lm, Prediction(torch.cat(states), torch.cat(logits)))
        self._lora, distinct = lora, list(dict.fromkeys(texts))
        caches = [prompt, *(text.cache for text in distinct)]
        self._cache = Cache.joined(caches, len(texts) * most_tokens)
        owners = torch.repeat_interleave(torch.tensor([len(text.tokens) for text in distinct]))
        own = torch.tensor(list(map(distinct.index, texts)))[:, None] == owners
        self._visible = F.pad(own, (len(prompt), 0), value=True)  # [replies, places in the cache]

    def _step(self, numbers: Tensor, tokens: Tensor) -> Prediction:
        new_places = torch.arange(len(self._visible))[:, None] == numbers
        self._visible = torch.cat([self._visible, new_places], 1)
        visible = self._visible[numbers].to(tokens.device)
        prediction, self._cache = self._lm.decode(self._cache, tokens, visible, self._lora)
        return prediction


class PaddedBatch(Replies):
    """Decodes a reply after each of several prompts, in a batch that is padded on the left.

    Under one seed, heads often choose the same words. So replies whose prompts and tokens agree so
    far share one row of the KV cache, and are computed once.
    """

    def __init__(self, lm: LanguageModel, prompts: Sequence[Ints]) -> None:
        distinct = list(dict.fromkeys(map(tuple, prompts)))
        numbers = [distinct.index(tuple(prompt)) for prompt in prompts]
        ids, self._real = lm.padded(list(map(np.array, distinct)), "left")
        states, logits, cache = lm.extend(ids, self._real, None)
        self.prompt_states = [states[n, -len(distinct[n]) :] for n in numbers]
        self._text = torch.tensor(numbers)  # each reply's row in the KV cache
        self._cache: Any = Cache(llama.converted(cache)) if lm.has_fast_step else cache
        super().__init__(lm, Prediction(states[:, -1], logits).select(self._text))

    def _step(self, numbers: Tensor, tokens: Tensor) -> Prediction:
        continued = torch.stack([self._text[numbers], tokens.cpu()])
        distinct, self._text[numbers] = continued.unique(dim=1, return_inverse=True)
        lm, (texts, tokens) = self._lm, distinct.to(self._lm.device)
        if texts.tolist() != list(range(len(self._real))):  # selecting copies the whole cache
            self._select(texts)
        self._real = F.pad(self._real, (0, 1), value=True)
        if lm.has_fast_step:
            if len(self._cache) < (length := self._real.shape[1]):
                self._cache = Cache.joined([self._cache], _ROOM)
            inputs = lm.embed(tokens[:, None])
            states = lm.fast_step(self._cache[:length].layers, inputs, self._real[:, None])
            logits = lm.fast_step.output(states)
        else:
            states, logits, self._cache = lm.extend(tokens[:, None], self._real, self._cache)
        return Prediction(states.view(len(tokens), -1), logits).select(self._text[numbers])

    def _select(self, texts: Tensor) -> None:
        """Keep these rows of the KV cache and its mask, in this order. A row may repeat."""
        self._real = self._real[texts]
        if self._lm.has_fast_step:
            self._cache = Cache([(k[texts], v[texts]) for k, v in self._cache.layers])
        else:
            self._cache.reorder_cache(texts)


class Prompt:
    """A prompt that is prefilled once, and is safe to share between threads.

    The latest texts that followed it are cached too, so only a conversation's new turns take time.
    """

    def __init__(self, lm: LanguageModel, tokens: Ints) -> None:
        self.lm = lm
        self.cache = Cache.joined([chunk.cache for chunk in self._in_chunks([], tokens)])
        self._texts: list[Text] = []
        self._lock = threading.Lock()

    def prefill(self, tokens: Ints) -> Text:
        """Prefill a text after the prompt, reusing the longest prefix that a cached text shares."""
        with self._lock:
            nearest = max(self._texts, key=lambda text: _common(text.tokens, tokens), default=None)
        if nearest and np.array_equal(nearest.tokens, tokens):
            return nearest
        known = [nearest.cache[: _common(nearest.tokens, tokens[:-1])]] if nearest else []
        rest = self._in_chunks([self.cache, *known], tokens[sum(map(len, known)) :])
        text = Text(tokens, Cache.joined([*known, *(each.cache for each in rest)]), rest[-1].last)
        with self._lock:
            self._texts.append(text)
            while sum(len(each.tokens) for each in self._texts) > max(_KEPT_TOKENS, len(tokens)):
                del self._texts[0]
        return text

    @torch.inference_mode()
    def logits_along(self, text: Text, reply: Ints) -> Tensor:
        """The logits that predict each token of a given reply to a prefilled text."""
        logits = text.last.logits
        if len(reply) > 1:
            (later,) = self.lm.prefill([self.cache, text.cache], [reply[:-1]], [len(reply) - 1])
            logits = torch.cat([logits, later.last.logits])
        return self.lm.tokenizer.line_ends.along(logits, reply)

    @torch.inference_mode()
    def _in_chunks(self, before: Sequence[Cache], tokens: Ints) -> list[Text]:
        chunks: list[Text] = []
        for start in range(0, len(tokens), _CHUNK):
            caches = [*before, *(chunk.cache for chunk in chunks)]
            chunks += self.lm.prefill(caches, [tokens[start : start + _CHUNK]], [1])
        return chunks


def _common(one: Ints, other: Ints) -> int:
    """The length of two token sequences' common prefix."""
    length = min(len(one), len(other))
    return int(np.append(one[:length] != other[:length], True).argmax())
