"""A model that has been adapted to one speaker."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from core.data.corpus import Pair
from core.data.split import CONTEXT_TURNS
from core.data.tokenizer import Example, Tokenizer
from core.errors import UserError
from core.models.backbone import Backbone
from core.models.packing import Batch, pack
from core.models.sampling import generate
from core.models.weights import Weights

MAX_CHARACTERS = 100_000  # in one message; a model reads only `max_tokens` of it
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

    @property
    def embedding(self) -> NDArray[np.float32] | None:
        """The task embedding h_s, if the system has one."""
        return None if self._h is None else self._h[0].float().cpu().numpy().copy()

    def reply(
        self,
        query: str,
        *,
        context: Sequence[str] = (),
        seed: int = 0,
        top_k: int = 5,
        temperature: float = 1.0,
    ) -> str:
        """Sample a reply. The same seed gives the same one. `context` is the earlier turns."""
        pair = Pair(query, "", (context,) if isinstance(context, str) else tuple(context))
        return self.replies([pair], [seed], top_k=top_k, temperature=temperature)[0]

    def replies(
        self,
        pairs: Sequence[Pair],
        seeds: Sequence[int],
        *,
        top_k: int = 5,
        temperature: float = 1.0,
    ) -> list[str]:
        """`reply` to each pair's query, under its seed, but faster. The responses are not read."""
        if not (top_k >= 1 and 0 <= temperature < math.inf and all(0 <= s < 2**63 for s in seeds)):
            raise UserError("top-k starts at 1, and the temperature and the seed start at 0.")
        examples = self._encode([replace(pair, response="") for pair in pairs])
        batch = self._pack(examples)
        try:
            written = generate(
                self._model, self._weights, batch, self._prefix, seeds, top_k, temperature
            )
        except FloatingPointError:
            raise Diverged from None
        return [self._tokenizer.decode(tokens).strip() for tokens in written]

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
    def _losses(self, examples: list[Example]) -> list[list[float]]:
        found = []
        for start in range(0, len(examples), _AT_ONCE):
            some = examples[start : start + _AT_ONCE]
            batch = self._pack(some)
            losses = self._model.token_losses(self._weights, batch, self._prefix)[batch.share > 0]
            if not losses.isfinite().all():
                raise Diverged
            found += [part.tolist() for part in losses.split([len(e.target) for e in some])]
        return found

    def _pack(self, examples: list[Example]) -> Batch:
        table = self._weights.values[self._model.embedding]
        return pack([examples], table.device, table.dtype)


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
        Example.cut(next(ids), next(ids), model.max_tokens, [next(ids) for _ in past])
        for past in pasts
    ]
