"""Gathers the messages that a copy memory draws on: the support set's, and graph neighbours'."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from core.data.corpus import Pair
from core.data.graph import Neighbourhood
from core.data.split import Ints
from core.data.tokenizer import Example
from core.data.tokens import TrainingTokens, ranges

# The kinds of author. OWN is the newcomer, HEARD wrote the support set's queries, SECOND is a
# friend's friend, and QUERY stands for the message that is being answered.
OWN, HEARD, FRIEND, SECOND, QUERY = range(5)
BLANK = -1  # stands before a message's first token
_REPLIES = {FRIEND: 1000, SECOND: 600}  # in all, so that the cost does not depend on the graph
_MOST_SECOND = 30


@dataclass(frozen=True, eq=False)
class Memories:
    """The messages that a newcomer's memory can copy from: N tokens of M messages by A authors.

    Author 0 (OWN) has the support set's replies, and author 1 (HEARD) has its queries.
    """

    tokens: Ints  # [N]
    lengths: Ints  # [M]
    author: Ints  # [M]
    rows: Ints  # [M] in the corpus's messages, or for OWN and HEARD in the support set
    kinds: Ints  # [A]
    speakers: Ints  # [A]; -1 for OWN and HEARD
    usual: NDArray[np.float32]  # [vocabulary] each token's share of everyone's replies

    @cached_property
    def message(self) -> Ints:
        """For each token, the number of its message."""
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    @cached_property
    def before(self) -> Ints:
        """For each token, the three before it in its message, nearest first, padded with BLANK."""
        return preceding(self.tokens, self.lengths)

    def after(self, previous: Ints) -> tuple[Ints, Ints]:
        """Find every stored token j that directly follows `previous[i]`, as two arrays (i, j)."""
        order, keys = self._by_previous
        firsts, ends = (np.searchsorted(keys, previous, side) for side in ("left", "right"))
        asked = np.repeat(np.arange(len(previous)), ends - firsts)
        return asked, order[ranges(firsts, ends - firsts)]

    def most_like_own(self, count: int) -> list[Ints]:
        """The `count` friends' replies, as ids, that best match the support set's rare words."""
        by_friends = np.flatnonzero(self.kinds[self.author] == FRIEND)
        if not (count and len(by_friends)):
            return []
        own = np.isin(self.tokens, self.tokens[self.author[self.message] <= HEARD])
        _, once = np.unique(self.message * len(self.usual) + self.tokens, return_index=True)
        rare = (-np.log(self.usual[self.tokens] * 300)).clip(0)  # nothing for the commonest
        shared = np.bincount(self.message[once], (own * rare)[once], len(self.lengths))
        scores = (shared / (self.lengths + 8))[by_friends]  # a prompt pays by the token
        ends = self.lengths.cumsum()
        best = by_friends[np.argsort(-scores, kind="stable")[:count]]
        return [self.tokens[ends[m] - self.lengths[m] : ends[m]] for m in best]

    @cached_property
    def _by_previous(self) -> tuple[Ints, Ints]:
        order = np.argsort(self.before[:, 0], kind="stable")
        return order, self.before[order, 0]


class Archive:
    """Builds `Memories`. Neighbours' replies are training pairs', so no newcomer's can leak."""

    def __init__(self, tokens: TrainingTokens) -> None:
        self._tokens, self._corpus = tokens, tokens.corpus
        self._counts = self._count(np.arange(self._corpus.training_pairs))

    def memories(
        self,
        support: Sequence[Example],
        around: Neighbourhood,
        speaker: int | None = None,
        until: int | None = None,
    ) -> Memories:
        """Gather a support set's messages, and the latest replies of the neighbours in `around`.

        `until` keeps only neighbours' replies before that message row. `speaker` is the training
        speaker who poses as a newcomer, if one does: replies to them are left out.
        """
        second = np.concatenate([np.zeros(0, np.int64), *around.second])
        second, ties = np.unique(second[~np.isin(second, around.friends)], return_counts=True)
        second = second[np.argsort(-ties, kind="stable")[:_MOST_SECOND]]
        groups = {FRIEND: around.friends, SECOND: second}
        by_author = [
            self._replies(other, speaker, until)[-(_REPLIES[kind] // len(others)) :]
            for kind, others in groups.items()
            for other in others
        ]
        own = [e.target for e in support] + [e.source[1:] for e in support]
        rows = np.concatenate([np.zeros(0, np.int64), *by_author])
        tokens, lengths = self._tokens.joined(rows)
        counts = self._counts
        if speaker is not None:  # a newcomer's replies are in no count
            counts = counts - self._count(self._corpus.all_rows(speaker))
        return Memories(
            tokens=np.concatenate([*own, tokens]),
            lengths=np.array([*map(len, own), *lengths], np.int64),
            author=np.repeat(
                np.arange(2 + len(by_author)), [len(support)] * 2 + [*map(len, by_author)]
            ),
            rows=np.concatenate([np.tile(np.arange(len(support)), 2), rows]),
            kinds=np.repeat([OWN, HEARD, FRIEND, SECOND], [1, 1, *map(len, groups.values())]),
            speakers=np.concatenate([[-1, -1], *groups.values()]),
            usual=((counts + 1) / (counts + 1).sum()).astype(np.float32),
        )

    def cite(
        self, memories: Memories, support: Sequence[Pair], message: int
    ) -> tuple[str | None, str]:
        """The author's id and the text of a message of `memories`. No id for the support set's."""
        author, row = memories.author[message], memories.rows[message]
        if author <= HEARD:
            return None, support[row].response if author == OWN else support[row].query
        corpus = self._corpus
        return corpus.speakers[memories.speakers[author]], corpus.texts(np.array([row]))[0]

    def _replies(self, author: int, speaker: int | None, until: int | None) -> Ints:
        """The message rows of an author's replies before `until`, less any to `speaker`.

        No training reply answers a real newcomer, so none may answer a speaker who poses as one.
        """
        pairs, span = self._corpus.pairs, self._corpus.all_rows(author)
        rows = pairs.response[span][pairs.addressee[span] != speaker]
        return rows if until is None else rows[rows < until]

    def _count(self, pairs: Ints) -> Ints:
        tokens, _ = self._tokens.joined(self._corpus.pairs.response[pairs])
        return np.bincount(tokens, minlength=self._tokens.tokenizer.size)


def preceding(tokens: Ints, lengths: Ints) -> Ints:
    """For each token of concatenated messages, the three before it, nearest first, or BLANK."""
    position = ranges(np.zeros_like(lengths), lengths)
    columns = [np.where(position >= back, np.roll(tokens, back), BLANK) for back in (1, 2, 3)]
    return np.stack(columns, axis=1)
