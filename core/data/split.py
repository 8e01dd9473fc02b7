"""Chooses the newcomers, and keeps everything they wrote out of training.

The split works on row numbers. Messages are in time order; `author[m]` is a speaker's number and
`parent[m]` the row that message m answers, with -1 for none.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from core.data.handles import stable_hash
from core.errors import Option, UserError
from core.wording import counted

Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]

SHOTS = 10  # as in the paper
NEWCOMERS = 200
ONE_IN = 4  # of so many newcomers, one is for validation, and the rest for testing
MODEST = 15  # with more replies than this times the shots, a speaker is drawn as a newcomer last
CONTEXT_TURNS = 4
_SHOTS_FLAG = Option("shots")


class Role(IntEnum):
    TRAINING = 0
    VALIDATION = 1
    TEST = 2
    UNUSED = 3  # has no reply that training may see


@dataclass(frozen=True)
class Choice:
    """The user's options for the split: each speaker's role, or how to draw the newcomers."""

    roles: Mapping[str, Role] = field(default_factory=dict)  # by id; the rest are for training
    newcomers: int | None = None  # for validation and testing together
    validation: int | None = None  # how many of them
    seed: int | None = None
    no_split: bool = False  # everyone is a training speaker

    def __post_init__(self) -> None:
        if self.roles and self.draws:
            raise UserError(
                "--split gives the newcomers, so leave out --newcomers, --validation and "
                "--split-seed."
            )
        if self.newcomers is not None and self.newcomers < 2:
            raise UserError("--newcomers must be at least 2: one to validate on, and one to test.")
        if self.validation is not None and not 0 < self.validation < (self.newcomers or 0):
            raise UserError(
                "--validation is how many of the --newcomers are for validation, as in "
                "--newcomers 1500 --validation 500. It must leave some to test."
            )

    @property
    def draws(self) -> bool:
        """Whether the user asks for newcomers to be drawn, even where the data names its own."""
        return (self.newcomers, self.validation, self.seed) != (None, None, None)


@dataclass(frozen=True)
class Split:
    role: Ints  # by speaker
    response: Ints  # by pair: the message row, sorted by speaker and then by time
    held_out: Flags  # by pair: whether it is in a newcomer's query set
    turns: Ints  # by pair: how many turns before the query may be shown as context
    edges: Ints  # [E, 2]; each has a training speaker at one end or both
    withheld: int  # pairs that are left out because a newcomer wrote their query, or is not used


@dataclass(frozen=True)
class Quotes:
    """Marks the queries and context that a table of pairs gave with no author ("unsigned")."""

    unsigned: Flags  # by message
    text: Ints  # by message: a number for each text that an unsigned message has, else -1

    @classmethod
    def among(cls, texts: pa.ChunkedArray, unsigned: Flags) -> "Quotes":
        numbers = pc.index_in(texts, value_set=texts.filter(unsigned).unique()).fill_null(-1)
        return cls(unsigned, np.asarray(numbers, dtype=np.int64))

    def of_newcomers(self, by_newcomer: Flags, replies: Ints, parent: Ints) -> Flags:
        """A mask of the unsigned messages that repeat a newcomer's text, and so count as theirs.

        A text such as "ok" is exempt if training has it anyway, as a training speaker's own reply.
        Otherwise no model would ever learn to answer the commonest messages.
        """
        if not self.unsigned.any():
            return self.unsigned
        repeats = self.unsigned & np.isin(self.text, self.text[by_newcomer])
        trained_on = replies[~by_newcomer[replies] & ~(by_newcomer | repeats)[parent[replies]]]
        return repeats & ~np.isin(self.text, self.text[trained_on])


class TooSmall(UserError):
    """The corpus has too few speakers or replies for the split that was asked for."""


@dataclass(frozen=True)
class _Talk:
    """The inputs of a split: who answered whom, who follows whom, and the order of the draw."""

    author: Ints
    parent: Ints
    replies: Ints  # the rows of the messages that are replies, sorted by speaker and then by time
    follows: Ints | None
    quotes: Quotes
    lots: Ints  # a random but fixed number for each speaker; the lowest become newcomers
    shots: int

    def counts(self, rows: Ints) -> Ints:
        """How many of the messages in these rows each speaker wrote."""
        return np.bincount(self.author[rows], minlength=len(self.lots))


def split(
    ids: Sequence[str],
    author: Ints,
    parent: Ints,
    follows: Ints | None,
    quoted: Flags,
    quotes: Quotes,
    shots: int,
    choice: Choice,
) -> Split:
    """Give each speaker in `ids` a role, and select the pairs and edges that go with the roles.

    A `quoted` message is never a response. Raises `TooSmall` if the split can't be made.
    """
    replies = np.flatnonzero((author >= 0) & (parent >= 0) & (author[parent] != author) & ~quoted)
    replies = replies[np.argsort(author[replies], kind="stable")]
    # Lots come from a hash, as a random generator's stream may change between NumPy releases.
    salt = f"lot/{choice.seed}" if choice.seed else "lot"
    lots = np.array([stable_hash(f"{salt} {speaker}") >> 1 for speaker in ids], dtype=np.int64)
    talk = _Talk(author, parent, replies, follows, quotes, lots, shots)
    given = np.array([choice.roles.get(speaker, Role.TRAINING) for speaker in ids], np.int64)
    if choice.no_split:
        return _unsplit(talk)
    if choice.roles:
        return _as_given(talk, given)
    if not (result := _draw(talk, given, choice.newcomers, choice.validation)):
        raise _too_small(talk, given)
    drawn = np.isin(result.role, [Role.VALIDATION, Role.TEST]).sum()
    if drawn < (choice.newcomers or 0):
        problem = (
            f"Found only {drawn:,} of the {choice.newcomers:,} newcomers: each needs a friend in "
            f"training, and {2 * shots} replies that answer no other newcomer."
        )
        raise TooSmall(problem, " Lower ", Option("newcomers"), " or ", _SHOTS_FLAG, ".")
    return result


def _unsplit(talk: _Talk) -> Split:
    """Hold nobody out: all are training speakers, even if they never reply, as nothing trains."""
    if not len(talk.replies):
        raise TooSmall("Nobody replies to anyone else, so there is no way of answering to learn.")
    roles = np.full(len(talk.lots), Role.TRAINING, dtype=np.int64)
    return replace(_hold_out(talk, roles), role=roles)


def _as_given(talk: _Talk, given: Ints) -> Split:
    """Split by the user's roles. A newcomer with too few replies becomes UNUSED.

    If the roles have no validation newcomer, some are drawn from the training speakers.
    """
    needed, kept = 2 * talk.shots, talk.counts(_hold_out(talk, given).response)
    given = np.where((given != Role.TRAINING) & (kept < needed), Role.UNUSED, given)
    remedy = " Change the split, or lower ", _SHOTS_FLAG, "."
    for role, part in ((Role.TEST, "test"), (Role.TRAINING, "training")):
        if not (kept[given == role] >= needed).any():
            raise TooSmall(
                f"The split has no {part} speaker with {needed} replies, not counting those that "
                "answer a newcomer.",
                *remedy,
            )
    if (given == Role.VALIDATION).any():
        return _hold_out(talk, given)
    wanted = math.ceil((given == Role.TEST).sum() / (ONE_IN - 1))
    if result := _draw(talk, given, wanted, wanted):
        return result
    problem = "The split has no validation speaker with enough replies, and training can spare none"
    raise TooSmall(problem, ".", *remedy)


def _too_small(talk: _Talk, given: Ints) -> TooSmall:
    """Build the error for when no newcomers can be drawn. It suggests fewer shots if that works."""
    counts, shots = talk.counts(talk.replies), talk.shots
    lower = range(min(shots - 1, counts.max(initial=0) // 2), 0, -1)
    fewer = next((k for k in lower if _draw(replace(talk, shots=k), given, None, None)), None)
    repliers = counted(int(np.count_nonzero(counts)), "speaker replies", "speakers reply")
    problem = (
        f"Too little to hold out newcomers: {repliers} to someone, and "
        f"{(counts >= 2 * shots).sum()} of them {2 * shots} times or more. It takes at least 8 and "
        "4, and replies to a newcomer don't count. Add conversations"
    )
    if fewer:
        lower_value = Option("shots", str(fewer))
        return TooSmall(f"{problem}, or lower ", _SHOTS_FLAG, ": ", lower_value, " would do.")
    return TooSmall(f"{problem}: no lower ", _SHOTS_FLAG, " would do.")


def _draw(talk: _Talk, given: Ints, most: int | None, validation: int | None) -> Split | None:
    """Draw validation and test newcomers, in addition to those that the roles in `given` fix.

    First every drawn newcomer must have a friend, and failing that none need. None if both fail.
    """
    has_edges = len(_hold_out(talk, given).edges) > 0
    befriended = _choose(talk, given, most, validation, True) if has_edges else None
    return befriended or _choose(talk, given, most, validation, False)


def _choose(
    talk: _Talk, given: Ints, most: int | None, validation: int | None, befriended: bool
) -> Split | None:
    """Hold out up to `most` random speakers, each with a friend if `befriended`, or give None."""
    counts, needed = talk.counts(talk.replies), 2 * talk.shots
    queue = np.lexsort((talk.lots, np.maximum(counts, MODEST * talk.shots)))
    queue = queue[(counts[queue] >= needed) & (given[queue] == Role.TRAINING)]
    usual = min(NEWCOMERS, len(queue) // 2, int(np.count_nonzero(counts)) // 4)
    wanted = usual if most is None else min(most, len(queue) - 1)
    tested = given == Role.TEST

    # Holding one speaker out can cost another their replies or their only friend, so replace
    # those who no longer qualify until all do.
    while min(wanted, len(queue)) >= (1 if tested.any() else 2):
        chosen, roles = queue[:wanted], given.copy()
        roles[chosen] = Role.TEST
        roles[chosen[:validation] if validation else chosen[::ONE_IN]] = Role.VALIDATION
        result = _hold_out(talk, roles)
        kept = talk.counts(result.response)
        friends = np.bincount(result.edges.ravel(), minlength=len(given))
        fails = (kept[chosen] < needed) | (befriended & (friends[chosen] == 0))
        # A newcomer who was given can't be replaced, so drop the drawn ones whom they answer.
        at_risk = talk.replies[(tested & (kept < needed))[talk.author[talk.replies]]]
        failed = chosen[fails | np.isin(chosen, talk.author[talk.parent[at_risk]])]
        if len(failed):
            # Only the later half goes: two who fail because of each other need not both be lost.
            queue = queue[~np.isin(queue, failed[len(failed) // 2 :])]
        elif (kept[result.role == Role.TRAINING] >= needed).any():  # episodes need one
            return result
        else:
            wanted -= 1
    return None


def _hold_out(talk: _Talk, roles: Ints) -> Split:
    """Split by these roles, keeping every word of a newcomer or unused speaker out of training."""
    author, parent, replies, follows = talk.author, talk.parent, talk.replies, talk.follows
    speakers, shots = len(roles), talk.shots
    by_newcomer = np.isin(author, np.flatnonzero(roles != Role.TRAINING))
    by_newcomer |= talk.quotes.of_newcomers(by_newcomer, replies, parent)
    # No pair has a newcomer's words as its query, not even another newcomer's pair.
    response = replies[~by_newcomer[parent[replies]] & (roles[author[replies]] != Role.UNUSED)]
    speaker = author[response]
    counts = np.bincount(speaker, minlength=speakers)
    from_end = np.cumsum(counts)[speaker] - np.arange(len(response))
    in_query_set = by_newcomer[response] & (from_end <= shots)
    held_out = np.zeros(len(author), dtype=bool)  # by message
    held_out[response[in_query_set]] = True

    role = np.where((roles == Role.TRAINING) & (counts == 0), Role.UNUSED, roles)

    if follows is None:
        # A newcomer's friends are known from before their query set only.
        first = np.full(speakers + 1, len(author))  # the spare slot serves author -1
        np.minimum.at(first, author[held_out], np.flatnonzero(held_out))
        late = np.arange(len(author)) >= first[author]
        seen = replies[~late[replies] & ~late[parent[replies]] & (author[parent[replies]] >= 0)]
        follows = np.stack([author[seen], author[parent[seen]]], axis=1)
    edges = _mutual(follows, speakers)
    ends = role[edges]
    edges = edges[(ends == Role.TRAINING).any(axis=1) & (ends != Role.UNUSED).all(axis=1)]

    turns = _context_turns(talk, response, by_newcomer, held_out)
    return Split(role, response, in_query_set, turns, edges, len(replies) - len(response))


def _context_turns(talk: _Talk, response: Ints, by_newcomer: Flags, held_out: Flags) -> Ints:
    """How many turns before each pair's query may be shown as its context.

    Context stops at another newcomer's message, and at a held-out one unless the pair is held out
    too.
    """
    turns = np.zeros(len(response), dtype=np.int64)
    going = np.ones(len(response), dtype=bool)
    turn = talk.parent[response]
    for _ in range(CONTEXT_TURNS):
        turn = talk.parent[turn]
        going &= (turn >= 0) & (turn < response)
        going &= ~by_newcomer[turn] | (talk.author[turn] == talk.author[response])
        going &= ~held_out[turn] | held_out[response]
        turns += going
    return turns


def _mutual(follows: Ints, speakers: int) -> Ints:
    """The mutual follows among (follower, followed) rows, as edges (a, b) with a < b."""
    a, b = follows.T
    both = np.intersect1d((a * speakers + b)[a < b], (b * speakers + a)[a > b])
    return np.stack(np.divmod(both, speakers), axis=1)
