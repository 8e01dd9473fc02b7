"""A model that has been adapted to one speaker."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from core.data.corpus import Pair
from core.data.tokenizer import Example, Tokenizer
from core.errors import UserError
from core.models.packing import pack
from core.models.sampling import generate
from core.models.transformer import Transformer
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
    _model: Transformer = field(repr=False)
    _tokenizer: Tokenizer = field(repr=False)
    _weights: Weights = field(repr=False)
    _h: Tensor | None = field(repr=False)  # [1, width]
    _prefix: Tensor | None = field(repr=False)

    @property
    def embedding(self) -> NDArray[np.float32] | None:
        """The task embedding h_s, if the system has one."""
        return None if self._h is None else self._h[0].float().cpu().numpy().copy()

    def reply(self, query: str, *, seed: int = 0, top_k: int = 5, temperature: float = 1.0) -> str:
        """Sample a reply. The same seed gives the same one."""
        return self.replies([query], [seed], top_k=top_k, temperature=temperature)[0]

    def replies(
        self,
        queries: Sequence[str],
        seeds: Sequence[int],
        *,
        top_k: int = 5,
        temperature: float = 1.0,
    ) -> list[str]:
        """`reply` for each query and its seed, but faster."""
        if not (top_k >= 1 and 0 <= temperature < math.inf and all(0 <= s < 2**63 for s in seeds)):
            raise UserError("top-k starts at 1, and the temperature and the seed start at 0.")
        examples = encode(
            self._tokenizer, [Pair(query, "") for query in queries], self._model.max_tokens
        )
        source = pack([examples], self._model.embedding.device).source
        try:
            written = generate(
                self._model, self._weights, source, self._prefix, seeds, top_k, temperature
            )
        except FloatingPointError:
            raise Diverged from None
        return [self._tokenizer.decode(tokens).strip() for tokens in written]

    def score(self, pairs: Sequence[Pair]) -> list[Score]:
        """Each response's loss, token by token, given its query."""
        examples = encode(self._tokenizer, pairs, self._model.max_tokens)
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
        table = self._model.embedding
        for start in range(0, len(examples), _AT_ONCE):
            some = examples[start : start + _AT_ONCE]
            batch = pack([some], table.device, self._weights.values[table].dtype)
            states = self._model(self._weights, batch, self._prefix)
            losses = self._weights.token_losses(table, states, batch.labels)[batch.share > 0]
            if not losses.isfinite().all():
                raise Diverged
            found += [part.tolist() for part in losses.split([len(e.target) for e in some])]
        return found


def mean_loss(scores: Sequence[Score]) -> float:
    losses = [loss for score in scores for loss in score.losses]
    return sum(losses) / len(losses) if losses else math.nan


def encode(tokenizer: Tokenizer, pairs: Sequence[Pair], max_tokens: int) -> list[Example]:
    texts = [text for pair in pairs for text in (pair.query, pair.response)]
    if any(len(text) > MAX_CHARACTERS for text in texts):
        raise UserError(f"A message is over {MAX_CHARACTERS:,} characters long. Shorten it.")
    # A command line in another encoding arrives with lone surrogates, which BPE refuses.
    ids = tokenizer.encode([text.encode(errors="replace").decode() for text in texts])
    return [Example.cut(*pair, max_tokens) for pair in zip(ids[::2], ids[1::2], strict=True)]
