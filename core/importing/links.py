"""Settles which message each one answers, and joins a run of chat messages into one turn."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from core.data.corpus import MAX_CHARACTERS
from core.data.split import Flags, Ints
from core.importing.store import codes, rows_among, with_columns

PAUSE = 3600  # seconds, after which a chat message starts something new
SHORT_PAUSE = 300  # seconds, within which an author's next message goes on with their turn
_TELLING = 20  # characters; a shorter text can be the same by chance


def linked(messages: pa.Table, chat: bool) -> tuple[pa.Table, Counter[str]]:
    """The turns, each with the one that it answers, and how many messages were treated how.

    `messages` is in time order. Those with no text are gaps, which are taken out here.
    """
    ids, speakers = messages["id"].combine_chunks(), codes(messages["speaker"])
    parent, unlinked = (
        rows_among(messages["reply_to"], ids),
        np.asarray(messages["reply_to"].is_null()),
    )
    quoted, kept = np.asarray(messages["quoted"]), np.asarray(pc.not_equal(messages["text"], ""))
    absent = (parent < 0) & ~unlinked
    turn = np.arange(len(messages))  # for each message, the first of its turn
    if chat or unlinked.all():
        before, pause = _before(messages)
        parent = np.where(unlinked & (pause <= PAUSE), before, parent)
        if chat:  # a thread is named by the message that it began from
            starter = rows_among(messages["conversation"], ids)
            parent = np.where(unlinked & (before < 0) & (starter != turn), starter, parent)
        same_author = (before >= 0) & (speakers == speakers[before]) & (speakers >= 0)
        turn = _turns(messages, same_author & (parent == before) & (pause <= SHORT_PAUSE))

    # A turn is stored under its first message that has text, but answers what its very first did.
    rows = np.flatnonzero(kept)
    heads = np.sort(rows[np.unique(turn[rows], return_index=True)[1]])
    number = np.full(len(messages), -1)
    number[turn[heads]] = np.arange(len(heads))
    target = parent[turn[heads]]
    to_gap = (target >= 0) & ~kept[target]
    answered = np.where((target < 0) | to_gap, -1, number[turn[target]])
    looped = _loop_starts(answered)
    answered[looped] = -1

    spoken, author = ~quoted[heads], speakers[heads]
    counts = {
        "answer a message that is not there": absent[turn[heads]] & spoken,
        "answer a message that was dropped, and so are no reply": to_gap & spoken,
        "have no link, and are taken to answer the message before": (
            unlinked[turn[heads]] & (answered >= 0)
        ),
        "lost a link that led back to themselves": np.isin(np.arange(len(heads)), looped),
        "follow on from their own author, and so are no reply": (
            (answered >= 0) & (author == author[answered]) & (author >= 0) & spoken
        ),
    }
    mended = Counter({what: int(holds.sum()) for what, holds in counts.items()})
    mended["go on from their author's last message, and are joined to it"] = len(rows) - len(heads)
    turns = messages.take(heads) if len(heads) < len(messages) else messages
    if len(heads) < len(rows):
        turns = with_columns(turns, text=_joined(messages["text"], rows, number[turn[rows]]))
    reply_to = turns["id"].take(pa.array(answered, mask=answered < 0))
    return with_columns(turns, reply_to=reply_to), +mended


def with_quotes_traced(messages: pa.Table) -> pa.Table:
    """A pair table may quote someone's reply, unsigned, as another row's query or context.

    A quote gets its author where that is evident: only one response has its long text, or its row
    goes on from the rows above. The split judges the other quotes by their text alone.
    """
    unsigned = pc.and_(messages["quoted"], messages["speaker"].is_null())
    if not pc.any(unsigned).as_py():
        return messages
    said = messages.filter(
        pc.and_(
            pc.invert(messages["quoted"]),
            pc.greater_equal(pc.utf8_length(messages["text"]), _TELLING),
        )
    )
    said = said.group_by("text").aggregate([("speaker", "min"), ("speaker", "count")])
    said = said.filter(pc.equal(said["speaker_count"], 1))
    author = said["speaker_min"].take(
        pc.index_in(messages["text"], value_set=said["text"].combine_chunks())
    )
    author = pc.coalesce(author, _authors_above(messages))
    return with_columns(messages, speaker=pc.if_else(unsigned, author, messages["speaker"]))


def _authors_above(messages: pa.Table) -> pa.ChunkedArray:
    """For a quote n turns before its response: who gave that text as the response n rows above."""
    is_response = ~np.asarray(messages["quoted"])
    responses, row = np.flatnonzero(is_response), np.cumsum(is_response) - is_response
    turns_back = responses[row] - np.arange(len(messages))
    above = responses[np.maximum(row - turns_back, 0)]
    texts, speakers = codes(messages["text"]), codes(messages["speaker"])
    repeats = (row >= turns_back) & (texts == texts[above])
    # In a table that is sorted by speaker, "ok" above the query "ok" is chance, and no monologue.
    repeats &= (turns_back > 1) | (speakers[above] != speakers[responses[row]])
    return messages["speaker"].take(pa.array(above, mask=~repeats))


def _before(messages: pa.Table) -> tuple[Ints, np.ndarray]:
    """The row before each in its conversation, or -1, and the seconds since, or 0 if unknown."""
    rooms, times = codes(messages["conversation"]), messages["time"].to_numpy()
    order = np.argsort(rooms, kind="stable")
    goes_on = np.diff(rooms[order]) == 0
    before = np.full(len(rooms), -1)
    before[order[1:][goes_on]] = order[:-1][goes_on]
    return before, np.nan_to_num(times - times[before])


def _turns(messages: pa.Table, goes_on: Flags) -> Ints:
    """For each message, the row where its run begins. No run grows longer than a message may be."""
    order = np.argsort(codes(messages["conversation"]), kind="stable")  # a run is now unbroken

    def firsts(goes_on: Flags) -> Ints:
        return np.maximum.accumulate(np.where(goes_on, 0, np.arange(len(order))))

    lengths = pc.utf8_length(messages["text"]).to_numpy()[order] + 1
    ends = np.cumsum(lengths)
    ends -= (ends - lengths)[firsts(goes_on[order])]
    fits = ends // MAX_CHARACTERS == np.roll(ends - lengths, 1) // MAX_CHARACTERS
    turn = np.empty_like(order)
    turn[order] = order[firsts(goes_on[order] & fits)]
    return turn


def _joined(texts: pa.ChunkedArray, rows: Ints, turn: Ints) -> pa.Array:
    """A text for each turn, from these rows, of which each belongs to that `turn`."""
    parts = texts.take(rows[np.argsort(turn, kind="stable")]).combine_chunks()
    offsets = np.concatenate([[0], np.cumsum(np.bincount(turn))])
    return pc.binary_join(pa.LargeListArray.from_arrays(offsets, parts), pa.scalar(" ", parts.type))


def _loop_starts(parent: Ints) -> Ints:
    children = np.flatnonzero(parent >= 0)
    graph = csr_array(
        (np.ones(len(children), bool), (children, parent[children])), (len(parent),) * 2
    )
    _, group = connected_components(graph, connection="strong")
    looped = children[group[children] == group[parent[children]]]
    return looped[np.unique(group[looped], return_index=True)[1]]
