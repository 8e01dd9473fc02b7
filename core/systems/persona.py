"""A model that has been adapted to one speaker."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from core.data.corpus import MAX_CHARACTERS, Pair
from core.data.memories import FRIEND
from core.data.split import CONTEXT_TURNS
from core.data.tokenizer import Example, Tokenizer
from core.errors import UserError
from core.models.backbone import Backbone
from core.models.dropout import Dropout
from core.models.memory import Memory, Places
from core.models.packing import Batch, pack
from core.models.sampling import generate
from core.models.weights import Weights
from core.systems.attribution import Attribution, Cite, Share, shares
from core.systems.guards import COPY_LIMIT, Guarded, ended

_AT_ONCE = 32  # pairs


class Diverged(UserError):
    def __init__(self) -> None:
        super().__init__("Adaptation diverged: the weights blew up. Lower alpha or the steps.")


@dataclass(frozen=True)
class Score:
    """How likely a persona finds one real reply."""

    tokens: tuple[str, ...]  # the last is empty if it is the reply's end
    losses: tuple[float, ...]  # nats, for each token
    bytes: int  # of UTF-8, that the tokens cover


@dataclass(frozen=True, eq=False)
class Persona:
    """Immutable, so that any number of threads can use it, and later steps leave it as it is."""

    step: int  # how many gradient steps it has taken
    _model: Backbone = field(repr=False)
    _tokenizer: Tokenizer = field(repr=False)
    _encode: Callable[[Sequence[Pair]], list[Example]] = field(repr=False)
    _weights: Weights = field(repr=False)
    _h: Tensor | None = field(repr=False)  # [1, width]
    _prefix: Tensor | None = field(repr=False)
    _memory: Memory | None = field(default=None, repr=False)
    _cite: Cite | None = field(default=None, repr=False)

    @property
    def embedding(self) -> NDArray[np.float32] | None:
        """The task embedding h_s, if the system has one."""
        return None if self._h is None else self._h[0].float().cpu().numpy().copy()

    @property
    def friend_weights(self) -> dict[str, float]:
        """How far its memory trusts each friend, from 0 to 1. Empty without a memory."""
        if not (self._memory and self._cite):
            return {}
        memories = self._memory.memories
        authors, firsts = np.unique(memories.author, return_index=True)
        return {
            str(self._cite(first)[0]): float(self._memory.trust[author])
            for author, first in zip(authors, firsts, strict=True)
            if memories.kinds[author] == FRIEND
        }

    def reply(
        self,
        query: str,
        *,
        context: Sequence[str] = (),
        seed: int = 0,
        top_k: int = 5,
        temperature: float = 1.0,
        copy_limit: int | None = COPY_LIMIT,
    ) -> str:
        """Sample a reply. The same seed gives the same one. `context` is the earlier turns.

        A memory repeats at most `copy_limit` tokens in a row from any message; None lifts that.
        """
        pairs = [_asking(query, context)]
        options = {"top_k": top_k, "temperature": temperature, "copy_limit": copy_limit}
        return self.replies(pairs, [seed], **options)[0]  # type: ignore[arg-type]

    def stream(
        self,
        query: str,
        *,
        context: Sequence[str] = (),
        seed: int = 0,
        top_k: int = 5,
        temperature: float = 1.0,
        copy_limit: int | None = COPY_LIMIT,
    ) -> Iterator[str]:
        """The reply so far, after each token. The last is what `reply` gives."""
        for written in self._write(
            [_asking(query, context)], [seed], top_k, temperature, copy_limit
        ):
            yield self._text(written[0].tolist())

    def replies(
        self,
        pairs: Sequence[Pair],
        seeds: Sequence[int],
        *,
        top_k: int = 5,
        temperature: float = 1.0,
        copy_limit: int | None = COPY_LIMIT,
    ) -> list[str]:
        """`reply` to each pair's query, under its seed, but faster. The responses are not read."""
        (written,) = deque(self._write(pairs, seeds, top_k, temperature, copy_limit), maxlen=1)
        return list(map(self._text, written.tolist()))

    def score(self, pairs: Sequence[Pair]) -> list[Score]:
        """Each response's loss, token by token, given its query."""
        examples = self._encode(pairs)
        pieces, byte_count = self._tokenizer.pieces, self._tokenizer.byte_count
        return [
            Score(tuple(pieces(e.target.tolist())), tuple(losses), byte_count(e.target))
            for e, losses in zip(examples, self._losses(examples), strict=True)
        ]

    def loss(self, pairs: Sequence[Pair]) -> float:
        """Nats per token over all the responses. NaN if there are none."""
        return mean_loss(self.score(pairs))

    @torch.no_grad()
    def explain(self, query: str, reply: str) -> list[Attribution]:
        """Where each token of any reply came from. Without a memory, all came from the model."""
        (example,) = examples = self._encode([Pair(query, reply)])
        tokens = self._tokenizer.pieces(example.target.tolist())
        if not (self._memory and self._cite):
            return [Attribution(token, (Share("model", 1.0),)) for token in tokens]
        logits, places = self._logits(self._pack(examples)), Places.along(examples)
        found = shares(self._memory, logits, places, example.target, self._cite)
        return list(map(Attribution, tokens, found))

    def _write(
        self,
        pairs: Sequence[Pair],
        seeds: Sequence[int],
        top_k: int,
        temperature: float,
        copy_limit: int | None,
    ) -> Iterator[Tensor]:
        if not (top_k >= 1 and 0 <= temperature < math.inf and all(0 <= s < 2**63 for s in seeds)):
            raise UserError("top-k starts at 1, and the temperature and the seed start at 0.")
        if copy_limit is not None and copy_limit < 1:
            raise UserError("The copy limit starts at 1.")
        examples = self._encode([replace(pair, response="") for pair in pairs])
        queries = [example.source[1:] for example in examples]
        guard = Guarded(self._memory, queries, self._tokenizer, copy_limit)
        model = self._model, self._weights, self._pack(examples), self._prefix
        try:
            yield from generate(*model, seeds, top_k, temperature, guard if self._guarded else None)
        except FloatingPointError:
            raise Diverged from None

    @property
    def _guarded(self) -> bool:
        """The paper's systems sample as the paper's do."""
        return bool(self._memory or self._model.pretrained)

    def _text(self, tokens: list[int]) -> str:
        text = self._tokenizer.decode(tokens).strip()
        return ended(text) if self._guarded and tokens[-1] != self._model.end else text

    @torch.no_grad()
    def _losses(self, examples: list[Example]) -> list[list[float]]:
        found = []
        for start in range(0, len(examples), _AT_ONCE):
            some = examples[start : start + _AT_ONCE]
            batch = self._pack(some)
            real = batch.share > 0
            if self._memory:
                losses = self._memory.losses(
                    self._logits(batch), Places.along(some), batch.labels[real]
                )
            else:
                losses = self._model.token_losses(self._weights, batch, self._prefix)[real]
            if not losses.isfinite().all():
                raise Diverged
            found += [part.tolist() for part in losses.split([len(e.target) for e in some])]
        return found

    def _logits(self, batch: Batch) -> Tensor:
        states = self._model(self._weights, batch, self._prefix, Dropout())
        return self._model.logits(self._weights, states[batch.share > 0])

    def _pack(self, examples: list[Example]) -> Batch:
        weight = next(iter(self._weights.values.values()))
        return pack([examples], weight.device, weight.dtype)


def _asking(query: str, context: Sequence[str]) -> Pair:
    return Pair(query, "", (context,) if isinstance(context, str) else tuple(context))


def mean_loss(scores: Sequence[Score]) -> float:
    losses = [loss for score in scores for loss in score.losses]
    return sum(losses) / len(losses) if losses else math.nan


def encode(tokenizer: Tokenizer, pairs: Sequence[Pair], model: Backbone) -> list[Example]:
    pasts = [pair.context[-CONTEXT_TURNS:] if model.reads_context else () for pair in pairs]
    texts = [t for p, past in zip(pairs, pasts, strict=True) for t in (p.query, p.response, *past)]
    if any(len(text) > MAX_CHARACTERS for text in texts):
        raise UserError(f"A message is over {MAX_CHARACTERS:,} characters long. Shorten it.")
    # A command line in another encoding arrives with lone surrogates, which BPE refuses.
    ids = iter(tokenizer.encode([text.encode(errors="replace").decode() for text in texts]))
    return [
        Example.cut(next(ids), next(ids), model.max_tokens, [next(ids) for _ in past], model.end)
        for past in pasts
    ]
