"""Says whose messages made each token of a reply likely, by a memory or by `voice`'s counts."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
from torch import Tensor

from core.data.memories import QUERY
from core.data.split import Ints
from core.data.tokenizer import Tokenizer
from core.models.counts import WordCounts
from core.models.memory import Memory, Positions, agreement
from core.systems.persona import Share

Cite = Callable[[int], tuple[str | None, str]]  # from a remembered message to its author and text
Messages = Mapping[str | None, Sequence[Ints]]  # each friend's, and under None the speaker's own

SOURCES = ("own", "heard", "friend", "friend of a friend", "query")  # by kind of author
_LONGER = 4.0  # a match that is one token longer earns its message this many times the credit


def by_memory(
    memory: Memory, logits: Tensor, positions: Positions, tokens: Ints, cite: Cite
) -> Iterator[tuple[Share, ...]]:
    """For each token, yield the shares of its probability from the model, query and each author.

    `logits` are the model's own, before the memory. The authors are those of the memory's messages.
    """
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
        # Each kind of author's probability mass is split among their uses of the token. The n-gram
        # mass goes mostly to the uses whose preceding tokens match the reply's for longest.
        given = _spread(unigram, kinds, trust[authors])
        given += _spread(ngram, kinds, trust[authors] * (_LONGER**order - 1))
        sources = [Share("model", float(masses.model[position, token]))]
        sources.append(Share(SOURCES[QUERY], float(ngram[QUERY])))
        for author in np.unique(authors):
            by_author = given * (authors == author)
            cited = cite(int(np.bincount(messages, by_author).argmax()))
            sources.append(Share(SOURCES[memories.kinds[author]], float(by_author.sum()), *cited))
        yield _largest_first(_scaled(sources, 1.0))


def by_counts(
    counts: WordCounts, messages: Messages, tokenizer: Tokenizer, tokens: Ints, strength: float
) -> Iterator[tuple[Share, ...]]:
    """For each token that `voice` wrote, yield the shares of the model, the speaker and friends.

    `counts.push` is added to the logits, so the model gets exp(-push) and the authors the rest. An
    author's share follows how much more than usual they say the token, and cites their latest use.
    A token that is not pushed up, or that the reply already has, is all the model's.
    """
    joined = {author: _end_to_end(said) for author, said in messages.items() if said}
    for place, token in enumerate(tokens.tolist()):
        push, sources = strength * float(counts.push[token]), []
        is_pushed = push > 0 and token not in tokens[:place]
        own, friends = counts.excess(token)
        per_use = friends / max(1.0, float(counts.friends[token]))
        for friend, (said, numbers) in joined.items() if is_pushed else ():
            uses = numbers[said == token]
            if len(uses) and (share := per_use * len(uses) if friend else own):
                latest = tokenizer.decode(messages[friend][uses[-1]])
                sources.append(Share("friend" if friend else "own", share, friend, latest))
        model = math.exp(-push) if sources else 1.0
        yield _largest_first([Share("model", model), *_scaled(sources, 1 - model)])


def _end_to_end(messages: Sequence[Ints]) -> tuple[Ints, Ints]:
    """All the tokens of these messages in a row, and for each token the number of its message."""
    numbers = np.repeat(np.arange(len(messages)), [len(message) for message in messages])
    return np.concatenate(messages), numbers


def _spread(masses: np.ndarray, kinds: Ints, weights: np.ndarray) -> np.ndarray:
    """Split each kind of author's probability mass among a token's uses, in proportion to weight.

    `masses` is by kind of author, as in `SOURCES`. `kinds`, `weights` and the result are by use.
    """
    spread: np.ndarray = masses[kinds] * weights / np.bincount(kinds, weights)[kinds].clip(1e-300)
    return spread


def _scaled(shares: Sequence[Share], total: float) -> list[Share]:
    """The shares that are not 0, scaled to add up to `total`."""
    before = sum(each.share for each in shares)
    return [replace(each, share=total * each.share / before) for each in shares if each.share]


def _largest_first(shares: Sequence[Share]) -> tuple[Share, ...]:
    return tuple(sorted(shares, key=lambda each: -each.share))
