"""Says how much of each token of a reply came from the model, and how much from which message."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from core.data.memories import QUERY
from core.data.split import Ints
from core.models.memory import Memory, Places, agreement

SOURCES = ("own", "heard", "friend", "friend of a friend", "query")  # by kind of author
Cite = Callable[[int], tuple[str | None, str]]  # from a remembered message to its author and text


@dataclass(frozen=True)
class Share:
    """What one source gave to a token's probability."""

    source: str  # "model", or one of SOURCES; "heard" is the support set's queries
    share: float
    speaker: str | None = None  # the friend, or the friend of a friend
    message: str | None = None  # of that source's messages, the one that gave most


@dataclass(frozen=True)
class Attribution:
    token: str
    shares: tuple[Share, ...]  # largest first; they add up to 1


def shares(
    memory: Memory, logits: Tensor, places: Places, tokens: Ints, cite: Cite
) -> Iterator[tuple[Share, ...]]:
    """For each token of one reply."""
    masses, memories = memory.masses(logits, places), memory.memories
    echoes = dict(zip(masses.cells.tolist(), masses.echoes.cpu().numpy(), strict=True))
    trust = memory.trust.cpu().numpy().astype(float).clip(1e-30)
    for place, token in enumerate(tokens.tolist()):
        echo = echoes.get(place * logits.shape[1] + token, np.zeros(QUERY + 1))
        habit = (masses.fit[place, token] * memory.habits[token]).cpu().numpy()
        slots = np.flatnonzero(memories.tokens == token)
        messages = memories.message[slots]
        authors = memories.author[messages]
        kinds, order = (
            memories.kinds[authors],
            agreement(memories.before[slots], places.before[place]),
        )
        # A kind's mass goes to the uses that it counted, and an echo's mostly to the longest.
        given = _spread(habit, kinds, trust[authors])
        given += _spread(echo, kinds, trust[authors] * (4.0**order - 1))
        found = [Share("model", float(masses.model[place, token]))]
        found += [Share(SOURCES[QUERY], float(echo[QUERY]))] * bool(echo[QUERY])
        for author in np.unique(authors):
            theirs = given * (authors == author)
            cited = cite(int(np.bincount(messages, theirs).argmax()))
            found.append(Share(SOURCES[memories.kinds[author]], float(theirs.sum()), *cited))
        total = sum(each.share for each in found)
        found = [Share(s.source, s.share / total, s.speaker, s.message) for s in found if s.share]
        yield tuple(sorted(found, key=lambda each: -each.share))


def _spread(masses: np.ndarray, kinds: Ints, weights: np.ndarray) -> np.ndarray:
    spread: np.ndarray = masses[kinds] * weights / np.bincount(kinds, weights)[kinds].clip(1e-300)
    return spread
