"""Puts messages in the order in which they were written, each of them once."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from core.data.split import Ints
from core.errors import UserError
from core.importing.messages import Source
from core.importing.store import codes, rows_among, with_columns

_FEW_TIES = 0.01  # of the messages: so few whose order can't be told are noted, and not refused


def without_repeats(messages: pa.Table, source: Source) -> pa.Table:
    """Exports of overlapping periods have some messages twice, and one may have been edited."""
    first = rows_among(messages["id"], messages["id"].combine_chunks())
    repeats = np.flatnonzero(first != np.arange(len(first)))
    if not len(repeats):
        return messages
    # In a table, another text under one id is sooner a mistake in the ids than an edit.
    same = ["speaker", "reply_to", "text"] if source.tabular else ["speaker"]
    reasons = Counter[str]()
    for again, original in zip(
        *(messages.take(r).to_pylist() for r in (repeats, first[repeats])), strict=True
    ):
        if not again["text"]:
            continue  # it has been counted already
        if original["text"] and any(again[name] != original[name] for name in same):
            raise UserError(
                f"Two different messages have the id {again['id'][:80]}. Give each its own."
            )
        edited = again["text"] != original["text"]
        reasons["are another wording of an earlier one" if edited else "repeat an earlier one"] += 1
    source.dropped.update(reasons)
    return messages.filter(first == np.arange(len(first)))


def in_time_order(messages: pa.Table, source: Source) -> pa.Table:
    """Messages with one time keep the order of their rows, from the bottom if those run back."""
    untimed = np.asarray(messages["time"].is_null())
    if untimed.all():
        return messages
    rooms, times = codes(messages["conversation"]) + 1, messages["time"].to_numpy()
    if untimed.any():
        filled = pc.fill_null_backward(pc.fill_null_forward(messages["time"].combine_chunks()))
        messages, times = with_columns(messages, time=filled), filled.to_numpy()
        if count := int((untimed & np.asarray(pc.not_equal(messages["text"], ""))).sum()):
            source.notes.append(f"{count:,} messages have no time, and take that of the row above.")
    if not source.tabular:
        return messages.take(np.argsort(times, kind="stable"))

    _require_known_order(messages, rooms, times, source)
    forward, backward = _steps(rooms, times)
    # A conversation whose own times don't tell goes the way of the whole table.
    overall = np.sign(np.diff(times)).sum()
    runs_back = np.where(forward == backward, overall < 0, backward > forward)[rooms]
    # A pair's context and query come before its response, whichever way the rows run.
    is_own = ~np.asarray(messages["quoted"])
    row = np.cumsum(is_own) - is_own
    return messages.take(np.lexsort((np.where(runs_back, -row, row), times)))


def _steps(rooms: Ints, times: np.ndarray) -> tuple[Ints, Ints]:
    """For each conversation, how often the time rises from row to row, and how often it falls."""
    order = np.argsort(rooms, kind="stable")
    step = np.where(np.diff(rooms[order]) == 0, np.diff(times[order]), 0)
    rises, falls = (
        np.bincount(rooms[order][1:][way], minlength=rooms.max() + 1)
        for way in (step > 0, step < 0)
    )
    return rises, falls


def _require_known_order(
    messages: pa.Table, rooms: Ints, times: np.ndarray, source: Source
) -> None:
    """Without links, the order decides every pair. Where times tie, only adjoining rows tell it."""
    if messages["reply_to"].null_count < len(messages):
        return
    rows = np.argsort(rooms, kind="stable")
    places = np.lexsort((times[rows], rooms[rows]))
    order = rows[places]
    same = (np.diff(times[order]) == 0) & (np.diff(rooms[order]) == 0)
    tied = order[1:][same & (np.diff(places) > 1)]
    if len(tied) > _FEW_TIES * len(messages):
        raise UserError(
            f"The order of the messages can't be told. The rows are not sorted by time, and "
            f"{len(tied):,} have the same time as another, such as the one that begins "
            f"{messages['text'][tied[0]].as_py()[:40]!r}. Export them in the order in which they "
            "were written, or with seconds, or with a column for conversation or reply_to."
        )
    if len(tied):
        source.notes.append(
            f"The rows are not sorted by time, so {len(tied):,} messages that have the same time "
            "as another may be out of order."
        )
