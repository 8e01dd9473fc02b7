"""Chooses the newcomers, and keeps everything they wrote out of training.

It works on row numbers alone. Messages are in time order; `author[m]` is a speaker's number and
`parent[m]` the row that message m answers, with -1 for none.
"""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from core.errors import UserError

Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]

NEWCOMERS = 200  # a quarter for validation, the rest for testing
MODEST = 15  # a speaker with over 15 K replies is a newcomer only if too few others qualify
CONTEXT_TURNS = 4


class Role(IntEnum):
    TRAINING = 0
    VALIDATION = 1
    TEST = 2
    UNUSED = 3  # has no reply that training may see


class Part(IntEnum):
    TRAINING = 0
    EARLIER = 1  # a newcomer's reply before the query set; the first K are the support set
    HELD_OUT = 2  # the query set


@dataclass(frozen=True)
class Split:
    role: Ints  # by speaker
    response: Ints  # by pair: the message row, sorted by speaker and then by time
    part: Ints  # by pair
    turns: Ints  # by pair: how many turns before the query may be shown as context
    edges: Ints  # [E, 2]; each has a training speaker at one end or both
    withheld: int  # pairs that are left out because a newcomer wrote their query


class TooSmall(UserError):
    pass


def split(
    author: Ints,
    parent: Ints,
    follows: Ints | None,
    lots: Ints,
    shots: int,
    quoted: Flags | None = None,
) -> Split:
    """`lots` is a random but fixed number for each speaker; the lowest become newcomers."""
    is_reply = (author >= 0) & (parent >= 0) & (author[parent] != author)
    replies = np.flatnonzero(is_reply if quoted is None else is_reply & ~quoted)
    replies = replies[np.argsort(author[replies], kind="stable")]
    counts = np.bincount(author[replies], minlength=len(lots))
    everyone = _hold_out(np.arange(0), author, parent, replies, follows, len(lots), shots)

    def attempt(shots: int) -> Split | None:
        return _choose(author, parent, replies, follows, lots, shots, bool(len(everyone.edges)))

    if found := attempt(shots):
        return found
    fewer = next(
        (k for k in range(min(shots - 1, counts.max(initial=0) // 2), 0, -1) if attempt(k)), None
    )
    raise TooSmall(
        f"Too little to hold out newcomers: {np.count_nonzero(counts)} speakers reply to someone, "
        f"and {(counts >= 2 * shots).sum()} of them {2 * shots} times or more. It takes at least 8 "
        "and 4, and replies to a newcomer don't count. "
        + (
            f"Add conversations, or lower --shots: --shots {fewer} would do."
            if fewer
            else "Add conversations: no lower --shots would do."
        )
    )


def _choose(
    author: Ints,
    parent: Ints,
    replies: Ints,
    follows: Ints | None,
    lots: Ints,
    shots: int,
    befriended: bool,
) -> Split | None:
    """Newcomers need a friend if they are to be `befriended`, unless too few can have one."""
    counts = np.bincount(author[replies], minlength=len(lots))
    queue = np.lexsort((lots, np.maximum(counts, MODEST * shots)))
    queue = queue[counts[queue] >= 2 * shots]
    wanted = min(NEWCOMERS, len(queue) // 2, int(np.count_nonzero(counts)) // 4)

    # Holding one speaker out can cost another their replies or their only friend, so replace
    # those who no longer qualify until all do.
    while min(wanted, len(queue)) >= 2:
        chosen = queue[:wanted]
        result = _hold_out(chosen, author, parent, replies, follows, len(lots), shots)
        kept = np.bincount(author[result.response], minlength=len(lots))
        friends = np.bincount(result.edges.ravel(), minlength=len(lots))
        failed = chosen[(kept[chosen] < 2 * shots) | (befriended & (friends[chosen] == 0))]
        if len(failed):
            # Only the later half goes: two who fail because of each other need not both be lost.
            queue = queue[~np.isin(queue, failed[len(failed) // 2 :])]
        elif (kept[result.role == Role.TRAINING] >= 2 * shots).any():  # episodes need one
            return result
        else:
            wanted -= 1
    return _choose(author, parent, replies, follows, lots, shots, False) if befriended else None


def _hold_out(
    chosen: Ints,
    author: Ints,
    parent: Ints,
    replies: Ints,
    follows: Ints | None,
    speakers: int,
    shots: int,
) -> Split:
    by_newcomer = np.isin(author, chosen)
    # No pair has a newcomer's words as its query, not even another newcomer's pair.
    response = replies[~by_newcomer[parent[replies]]]
    speaker = author[response]
    counts = np.bincount(speaker, minlength=speakers)
    from_end = np.cumsum(counts)[speaker] - np.arange(len(response))
    part = np.where(from_end <= shots, Part.HELD_OUT, Part.EARLIER)
    part[~by_newcomer[response]] = Part.TRAINING
    held_out = np.zeros(len(author), dtype=bool)
    held_out[response[part == Part.HELD_OUT]] = True

    role = np.where(counts > 0, Role.TRAINING, Role.UNUSED)
    role[chosen] = Role.TEST
    role[chosen[::4]] = Role.VALIDATION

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

    turns = _context_turns(response, part, author, parent, by_newcomer, held_out)
    return Split(role, response, part, turns, edges, len(replies) - len(response))


def _context_turns(
    response: Ints, part: Ints, author: Ints, parent: Ints, by_newcomer: Flags, held_out: Flags
) -> Ints:
    """Context stops at another newcomer's message, and at a held-out one unless it is past."""
    turns = np.zeros(len(response), dtype=np.int64)
    going = np.ones(len(response), dtype=bool)
    turn = parent[response]
    for _ in range(CONTEXT_TURNS):
        turn = parent[turn]
        going &= (turn >= 0) & (turn < response)
        going &= ~by_newcomer[turn] | (author[turn] == author[response])
        going &= ~held_out[turn] | (part == Part.HELD_OUT)
        turns += going
    return turns


def _mutual(follows: Ints, speakers: int) -> Ints:
    """The pairs (a, b), a < b, that are listed in both directions."""
    a, b = follows.T
    both = np.intersect1d((a * speakers + b)[a < b], (b * speakers + a)[a > b])
    return np.stack(np.divmod(both, speakers), axis=1)
