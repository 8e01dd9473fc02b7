"""Settles which message each one answers, and counts what it had to mend."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from core.data.split import Ints
from core.errors import UserError
from core.importing.store import rows_among

PAUSE = 3600  # seconds, after which a chat message starts something new
_TELLING = 20  # characters; a shorter text can be the same by chance


def without_repeats(messages: pa.Table, dropped: Counter[str]) -> pa.Table:
    """Exports of overlapping periods have some messages twice."""
    first = rows_among(messages["id"], messages["id"].combine_chunks())
    repeats = np.flatnonzero(first != np.arange(len(first)))
    if not len(repeats):
        return messages
    for again, original in zip(
        *(messages.take(r).to_pylist() for r in (repeats, first[repeats])), strict=True
    ):
        if any(again[name] != original[name] for name in ("speaker", "reply_to", "conversation")):
            raise UserError(
                f"Two different messages have the id {again['id'][:80]}. Give each its own."
            )
    dropped["repeat an earlier one"] += len(repeats)
    return messages.filter(first == np.arange(len(first)))


def linked(messages: pa.Table, chat: bool) -> tuple[pa.Table, Counter[str]]:
    """`messages` is in time order."""
    ids, mended = messages["id"].combine_chunks(), Counter[str]()
    parent, unlinked = (
        rows_among(messages["reply_to"], ids),
        np.asarray(messages["reply_to"].is_null()),
    )
    quoted = np.asarray(messages["quoted"])
    mended["answer a message that is not there"] = int(((parent < 0) & ~unlinked & ~quoted).sum())
    if chat or unlinked.all():
        inferred = np.where(unlinked, _previous(messages), -1)
        mended["have no link, and are taken to answer the message before"] = int(
            (inferred >= 0).sum()
        )
        parent = np.maximum(parent, inferred)
    looped = _loop_starts(parent)
    mended["lost a link that led back to themselves"] = len(looped)
    parent[looped] = -1
    speakers = (
        messages["speaker"].combine_chunks().dictionary_encode().indices.fill_null(-1).to_numpy()
    )
    own = (parent >= 0) & (speakers == speakers[parent]) & (speakers >= 0) & ~quoted
    mended["follow on from their own author, and so are no reply"] = int(own.sum())
    column = ids.take(pa.array(parent, mask=parent < 0))
    return messages.set_column(messages.column_names.index("reply_to"), "reply_to", column), +mended


def with_quotes_traced(messages: pa.Table) -> pa.Table:
    """A pair table may quote someone's reply, unsigned, as another row's query or context.

    Unless it is given its author, a newcomer's words would get into training that way.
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
    speaker = pc.if_else(unsigned, author, messages["speaker"])
    return messages.set_column(messages.column_names.index("speaker"), "speaker", speaker)


def _previous(messages: pa.Table) -> Ints:
    """The row before each in its conversation, or -1 after a pause."""
    rooms = (
        messages["conversation"]
        .fill_null("")
        .combine_chunks()
        .dictionary_encode()
        .indices.to_numpy()
    )
    order, times = np.argsort(rooms, kind="stable"), messages["time"].to_numpy()
    goes_on = (np.diff(rooms[order]) == 0) & ~(np.diff(times[order]) > PAUSE)
    previous = np.full(len(rooms), -1)
    previous[order[1:][goes_on]] = order[:-1][goes_on]
    return previous


def _loop_starts(parent: Ints) -> Ints:
    children = np.flatnonzero(parent >= 0)
    graph = csr_array(
        (np.ones(len(children), bool), (children, parent[children])), (len(parent),) * 2
    )
    _, group = connected_components(graph, connection="strong")
    looped = children[group[children] == group[parent[children]]]
    return looped[np.unique(group[looped], return_index=True)[1]]
