"""A persona is a system that has adapted to one speaker. All replies are generated through here."""

import math
import re
from collections import deque
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from core.data.corpus import MAX_CHARACTERS, Corpus, Pair
from core.errors import UserError
from core.settings import Sampling

T = TypeVar("T")
_PLAYS = ("plays", "classics")  # the built-in corpora of plays
_BRACKETED = re.compile(r" ?(\([^)]*\)?|\[[^\]]*\]?)")  # closed, or still open at the end


class Diverged(UserError):
    def __init__(self) -> None:
        super().__init__("Adaptation diverged: the weights blew up. Lower alpha or the steps.")


@dataclass(frozen=True)
class Score:
    """How likely a persona finds one real reply."""

    tokens: tuple[str, ...]  # the last is empty if it is the reply's end
    losses: tuple[float, ...]  # nats, for each token
    bytes: int  # of UTF-8, that the tokens cover


@dataclass(frozen=True)
class Share:
    """What one source gave to a token's probability."""

    source: str  # "model", "own", "heard" (the support set's queries), "query", "friend", …
    share: float
    speaker: str | None = None  # the friend, or the friend of a friend
    message: str | None = None  # of that source's messages, the one that gave most


@dataclass(frozen=True)
class Attribution:
    token: str
    shares: tuple[Share, ...]  # largest first; they add up to 1


@dataclass(frozen=True)
class ReplyRequest:
    """The queries that a persona is to answer in one batch, and how."""

    pairs: Sequence[Pair]  # their responses are empty
    seeds: Sequence[int]  # one for each pair
    sampling: Sampling
    streamed: bool  # whether the replies are wanted while they grow, and not only when whole

    def wanted(self, steps: Iterable[T]) -> Iterable[T]:
        """The steps of generation whose text is wanted: all if streamed, else only the last."""
        return steps if self.streamed else deque(steps, maxlen=1)


class Persona:
    """A system adapted to one speaker, which generates and scores replies as them.

    It is immutable, so threads can share it, and further gradient steps leave it as it is. A
    subclass that has no likelihood needs only `generate`.
    """

    corpus: Corpus
    step = 0  # how many gradient steps it has taken

    @property
    def embedding(self) -> NDArray[np.float32] | None:
        """The task embedding h_s, if the system has one."""
        return None

    @property
    def friend_weights(self) -> dict[str, float]:
        """Each friend's weight from 0 to 1, by id, in a memory or `voice`. Otherwise empty."""
        return {}

    @property
    def batch_key(self) -> Hashable:
        """A key that personas share if they can generate in one batch. None means never batched."""
        return None

    def prepare(self) -> None:
        """Do now any slow work that the first reply would otherwise wait for."""

    def reply(self, query: str, *, context: Sequence[str] = (), **sampling: Any) -> str:
        """Sample a reply to a query. `context` is the earlier turns.

        `sampling` may have `seed`, `top_k`, `temperature`, `strength` and `copy_limit`. The same
        seed gives the same reply. A `strength` above 1 exaggerates all that sets the persona apart.
        A memory repeats at most `copy_limit` tokens in a row from any message; None lifts that.
        """
        (text,) = self.replies([_typed(query, context)], [Sampling(**sampling).seed], **sampling)
        return spoken(self.corpus, text)

    def stream(self, query: str, *, context: Sequence[str] = (), **sampling: Any) -> Iterator[str]:
        """Yield the reply so far, after each token. The last is what `reply` gives."""
        return (text for (text,) in stream_together([self], _typed(query, context), **sampling))

    def replies(self, pairs: Sequence[Pair], seeds: Sequence[int], **sampling: Any) -> list[str]:
        """Sample a reply to each pair's query under its seed, in one batch, as evaluation does.

        The pairs' responses are ignored. Unlike `reply`, this does not strip stage directions.
        """
        return replies_together([self], pairs, seeds, **sampling)[0]

    def generate(self, request: ReplyRequest, others: Sequence[Self]) -> Iterator[list[str]]:
        """Yield the replies to the request's queries as they grow. The last yield has them whole.

        `others` share this persona's `batch_key`, and their replies follow its own in each list.
        """
        raise NotImplementedError

    def score(self, pairs: Sequence[Pair]) -> list[Score]:
        """Give each response's loss, token by token. Raises UserError if there is no likelihood."""
        raise UserError("This system only writes text, and has no likelihood for a reply.")

    def loss(self, pairs: Sequence[Pair]) -> float:
        """Give the nats per token over all the responses, or NaN if there are none."""
        return mean_loss(self.score(pairs))

    def explain(self, query: str, reply: str, *, strength: float = 1.0) -> list[Attribution]:
        """Split each token of a reply between its sources: the model, the speaker and friends.

        Only a memory or `voice` credits any source but the model. `strength` is the persona
        strength that the reply was sampled at, which scales `voice`'s bias towards the speaker's
        words.
        """
        (score,) = self.score([Pair(query, reply)])
        return [Attribution(token, (Share("model", 1.0),)) for token in score.tokens]


def stream_together(
    personas: Sequence[Persona], pair: Pair, **sampling: Any
) -> Iterator[list[str]]:
    """After each token, yield every persona's reply so far to one query, cleaned by `spoken`."""
    options = Sampling(**sampling)
    request = ReplyRequest(_queries([pair]), [options.seed], options, streamed=True)
    return (
        [spoken(persona.corpus, text) for persona, (text,) in zip(personas, step, strict=True)]
        for step in _generate(personas, request)
    )


def replies_together(
    personas: Sequence[Persona], pairs: Sequence[Pair], seeds: Sequence[int], **sampling: Any
) -> list[list[str]]:
    """Give what `Persona.replies` gives, for each of several personas."""
    for seed in seeds:
        Sampling(seed)  # refuses one that is out of range
    request = ReplyRequest(_queries(pairs), seeds, Sampling(**sampling), streamed=False)
    return list(_generate(personas, request))[-1] if personas else []


def _generate(personas: Sequence[Persona], request: ReplyRequest) -> Iterator[list[list[str]]]:
    """Advance all personas a token at a time, and yield the replies so far as [persona][query].

    Heads on one language model form one batch, and so take little longer than one of them.
    """
    batches: dict[Hashable, list[int]] = {}
    for number, persona in enumerate(personas):
        batches.setdefault(persona.batch_key or number, []).append(number)
    streams = [
        personas[first].generate(request, [personas[number] for number in others])
        for first, *others in batches.values()
    ]
    replies, size = [list[str]() for _ in personas], len(request.pairs)
    for step in zip_longest(*streams):
        for batch, texts in zip(batches.values(), step, strict=True):
            for place, number in enumerate(batch if texts else ()):  # one that has ended has none
                replies[number] = texts[place * size : (place + 1) * size]
        yield replies


def _typed(query: str, context: Sequence[str]) -> Pair:
    return Pair(query, "", (context,) if isinstance(context, str) else tuple(context))


def _queries(pairs: Sequence[Pair]) -> list[Pair]:
    """The pairs without their responses, which no persona may see while it answers."""
    require_short([pair.query for pair in pairs])
    return [Pair(pair.query, "", pair.context) for pair in pairs]


def spoken(corpus: Corpus, reply: str) -> str:
    """A reply for display. On the built-in corpora of plays, anything in brackets is removed.

    The plays leave some stage directions, such as "(L. C.)", untagged, and models learn them.
    """
    if corpus.name not in _PLAYS or not _BRACKETED.search(reply):
        return reply
    return _BRACKETED.sub("", reply).lstrip(" .,;:").rstrip() or "…"


def mean_loss(scores: Sequence[Score]) -> float:
    losses = [loss for score in scores for loss in score.losses]
    return sum(losses) / len(losses) if losses else math.nan


def require_short(texts: Sequence[str]) -> None:
    if any(len(text) > MAX_CHARACTERS for text in texts):
        raise UserError(f"A message is over {MAX_CHARACTERS:,} characters long. Shorten it.")
