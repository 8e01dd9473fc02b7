"""Says how much of each token of a reply came from the model, and how much from which message."""

from collections.abc import Callable, Iterator

import numpy as np
from torch import Tensor

from core.data.memories import QUERY
from core.data.split import Ints
from core.models.memory import Memory, Positions, agreement
from core.systems.persona import Share

SOURCES = ("own", "heard", "friend", "friend of a friend", "query")  # by kind of author
_LONGER = 4.0  # times the credit goes to a message whose match is one token longer
Cite = Callable[[int], tuple[str | None, str]]  # from a remembered message to its author and text


def shares(
    memory: Memory, logits: Tensor, positions: Positions, tokens: Ints, cite: Cite
) -> Iterator[tuple[Share, ...]]:
    """The sources of each token of one reply. `logits` are those that the memory is given."""
    masses, memories = memory.masses(logits, positions), memory.memories
    ngrams = dict(zip(masses.cells.tolist(), masses.ngrams.cpu().numpy(), strict=True))
    trust = memory.trust.cpu().numpy().astype(float).clip(1e-30)
    for position, token in enumerate(tokens.tolist()):
        ngram = ngrams.get(position * logits.shape[1] + token, np.zeros(QUERY + 1))
        unigram = (masses.fit[position, token] * memory.unigrams[token]).cpu().numpy()
        slots = np.flatnonzero(memories.tokens == token)
        messages = memories.message[slots]
        authors = memories.author[messages]
        kinds = memories.kinds[authors]
        order = agreement(memories.before[slots], positions.before[position])
        # A kind's mass goes to the uses that it counted, and an n-gram's mostly to the longest.
        given = _spread(unigram, kinds, trust[authors])
        given += _spread(ngram, kinds, trust[authors] * (_LONGER**order - 1))
        found = [Share("model", float(masses.model[position, token]))]
        found.append(Share(SOURCES[QUERY], float(ngram[QUERY])))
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
