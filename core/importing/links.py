"""Builds conversations: sorts messages, links replies, and joins consecutive ones into turns."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from core.data.corpus import MAX_CHARACTERS
from core.data.split import Flags, Ints
from core.errors import UserError
from core.importing.messages import codes, has_text, rows_among, with_columns
from core.importing.reading import Fate, Reading
from core.wording import counted

PAUSE = 3600  # seconds, after which a chat message starts something new
SHORT_PAUSE = 300  # seconds, within which an author's next message goes on with their turn
_FEW_TIES = 0.01  # of the messages: so few whose order can't be told are noted, and not refused
_TELLING = 20  # characters that identify a text, as shorter ones can be the same by chance


def without_repeats(messages: pa.Table, reading: Reading) -> pa.Table:
    """Keep the first message of each id, as overlapping exports repeat some, perhaps edited.

    One id on two speakers' messages is refused, and in a table so is one with two texts or parents.
    """
    first = rows_among(messages["id"], messages["id"])
    repeats = np.flatnonzero(first != np.arange(len(first)))
    if not len(repeats):
        return messages
    # In a table, another text under one id is more likely a mistake in the ids than an edit.
    same = ["speaker", "reply_to", "text"] if reading.genre == "table" else ["speaker"]
    copies, originals = (messages.take(rows).to_pylist() for rows in (repeats, first[repeats]))
    for copy, original in zip(copies, originals, strict=True):
        if not copy["text"]:
            continue  # it has been counted already
        if original["text"] and any(copy[name] != original[name] for name in same):
            raise UserError(
                f"Two different messages have the id {copy['id'][:80]}. Give each its own."
            )
        reading.drop(Fate.REPEAT if copy["text"] == original["text"] else Fate.EDIT)
    return messages.filter(first == np.arange(len(first)))


def in_time_order(messages: pa.Table, reading: Reading) -> pa.Table:
    """Sort messages by time. Ties keep their row order, reversed if a table has the newest first.

    A message with no time takes that of the row above.
    """
    untimed = np.asarray(messages["time"].is_null())
    if untimed.all():
        return messages
    times = messages["time"].to_pandas().ffill().bfill().to_numpy()
    messages = with_columns(messages, time=pa.array(times))
    if count := int((untimed & has_text(messages)).sum()):
        reading.notes.append(
            f"Gave {counted(count, 'message')} with no time that of the row above."
        )
    if reading.genre != "table":
        return messages.take(np.argsort(times, kind="stable"))

    rooms = codes(messages["conversation"]) + 1
    _, pause = _before(messages)
    if messages["reply_to"].null_count == len(messages):
        has_twin = pd.DataFrame({"room": rooms, "time": times}).duplicated().to_numpy()
        _require_few_ties(messages, np.flatnonzero(has_twin & (pause != 0)), reading)
    # A conversation is newest first if most of its steps go back in time. On a tie, the table says.
    direction, overall = np.bincount(rooms, np.sign(pause)), np.sign(np.diff(times)).sum()
    runs_back = np.where(direction == 0, overall, direction)[rooms] < 0
    # A pair's context and query come before its response, whichever way the rows run.
    row = _table_rows(messages)
    return messages.take(np.lexsort((np.where(runs_back, -row, row), times)))


def _require_few_ties(messages: pa.Table, tied: Ints, reading: Reading) -> None:
    """Refuse a table with no reply links if over 1% of its rows can't be ordered. Note any fewer.

    Each `tied` row has the time of an earlier row of its conversation, but is not next to it.
    """
    if len(tied) > _FEW_TIES * len(messages):
        raise UserError(
            f"The order of the messages can't be told. The rows are not sorted by time, and "
            f"{counted(len(tied), 'has', 'have')} the same time as another, such as "
            f"{messages['text'][tied[0]].as_py()[:40]!r}. Export them in the order in which they "
            "were written, or with seconds, or with a column for conversation or reply_to."
        )
    if len(tied):
        reading.notes.append(
            f"The rows are not sorted by time, so {counted(len(tied), 'message')} with the same "
            "time as another may be out of order."
        )


def linked(messages: pa.Table, reading: Reading) -> pa.Table:
    """Return a table of turns, each with the id of the turn that it answers in `reply_to`.

    `messages` is in time order. In a chat, or in data with no links at all, a message without a
    link answers the one before it within `PAUSE`, and an author's quick successive messages are
    joined into one turn. Gaps (rows without text) are removed. The counts go to `reading.links`.
    """
    # The index arrays here have a row number for each message or turn, with -1 for none.
    ids, speakers = messages["id"], codes(messages["speaker"])
    parent = rows_among(messages["reply_to"], ids)
    unlinked = np.asarray(messages["reply_to"].is_null())
    quoted, kept = np.asarray(messages["quoted"]), has_text(messages)
    absent = (parent < 0) & ~unlinked
    turn = np.arange(len(messages))  # for each message, the first of its turn
    if (chat := reading.genre == "chat") or unlinked.all():
        before, pause = _before(messages)
        parent = np.where(unlinked & (pause <= PAUSE), before, parent)
        if chat:  # a thread is named by the message that it began from
            starter = rows_among(messages["conversation"], ids)
            parent = np.where(unlinked & (before < 0) & (starter != turn), starter, parent)
        same_author = (before >= 0) & (speakers == speakers[before]) & (speakers >= 0)
        turn = _turns(messages, before, same_author & (parent == before) & (pause <= SHORT_PAUSE))

    # A turn is stored under its first message that has text, but answers what its very first did.
    rows = np.flatnonzero(kept)
    openers = np.sort(rows[np.unique(turn[rows], return_index=True)[1]])
    number = np.full(len(messages), -1)
    number[turn[openers]] = np.arange(len(openers))
    target = parent[turn[openers]]
    to_gap = (target >= 0) & ~kept[target]
    answered = np.where((target < 0) | to_gap, -1, number[turn[target]])
    looped = _loop_starts(answered)
    answered[looped] = -1

    spoken, author = ~quoted[openers], speakers[openers]
    counts = {
        Fate.PARENT_ABSENT: absent[turn[openers]] & spoken,
        Fate.PARENT_DROPPED: to_gap & spoken,
        Fate.UNLINKED: unlinked[turn[openers]] & (answered >= 0),
        Fate.LOOP: np.isin(np.arange(len(openers)), looped),
        Fate.SELF_REPLY: (answered >= 0) & (author == author[answered]) & (author >= 0) & spoken,
    }
    reading.links.update({fate: int(holds.sum()) for fate, holds in counts.items()})
    reading.links[Fate.JOINED] = len(rows) - len(openers)
    turns = messages.take(openers) if len(openers) < len(messages) else messages
    if len(openers) < len(rows):
        turns = with_columns(turns, text=_joined(messages["text"], rows, number[turn[rows]]))
    return with_columns(turns, reply_to=turns["id"].take(pa.array(answered, mask=answered < 0)))


def with_quotes_traced(messages: pa.Table) -> pa.Table:
    """In a table of pairs, fill in the author of each query or context that copies a response.

    The author is filled in only where evident: just one response has that long text, or the row
    continues the rows above. The split judges the remaining ones by their text alone.
    """
    unsigned = pc.and_(messages["quoted"], messages["speaker"].is_null())
    if not pc.any(unsigned).as_py():
        return messages
    is_long = pc.greater_equal(pc.utf8_length(messages["text"]), _TELLING)
    responses = messages.filter(pc.and_not(is_long, messages["quoted"]))
    responses = responses.group_by("text").aggregate([("speaker", "min"), ("speaker", "count")])
    responses = responses.filter(pc.equal(responses["speaker_count"], 1))
    author = responses["speaker_min"].take(pc.index_in(messages["text"], responses["text"]))
    author = pc.coalesce(author, _authors_above(messages))
    return with_columns(messages, speaker=pc.if_else(unsigned, author, messages["speaker"]))


def _authors_above(messages: pa.Table) -> pa.ChunkedArray:
    """For each query or context that copies a response in the rows above, give that one's speaker.

    Where a table's pairs are consecutive turns, a row's query is the response one row above, and
    its context the responses above that. Any other query or context gets a null.
    """
    responses, row = np.flatnonzero(~np.asarray(messages["quoted"])), _table_rows(messages)
    turns_back = responses[row] - np.arange(len(messages))
    above = responses[np.maximum(row - turns_back, 0)]
    texts, speakers = codes(messages["text"]), codes(messages["speaker"])
    repeats = (row >= turns_back) & (texts == texts[above])
    # In a table sorted by speaker, one's own "ok" above the query "ok" is chance, not a self-reply.
    repeats &= (turns_back > 1) | (speakers[above] != speakers[responses[row]])
    return messages["speaker"].take(pa.array(above, mask=~repeats))


def _table_rows(messages: pa.Table) -> Ints:
    """Give each message its row in the user's table. A pair's messages all share one row."""
    is_response = ~np.asarray(messages["quoted"])
    return np.cumsum(is_response) - is_response


def _before(messages: pa.Table) -> tuple[Ints, np.ndarray]:
    """For each message, the row before it in its conversation or -1, and the seconds since or 0."""
    rows = pd.DataFrame({"row": range(len(messages)), "time": messages["time"].to_numpy()})
    rooms = rows.groupby(codes(messages["conversation"]))
    return rooms["row"].shift(fill_value=-1).to_numpy(), rooms["time"].diff().fillna(0).to_numpy()


def _turns(messages: pa.Table, before: Ints, goes_on: Flags) -> Ints:
    """Give each message the row that begins its turn, joining those that `goes_on` flags.

    A message is joined to the turn of its row in `before`, unless that would pass `MAX_CHARACTERS`.
    """
    turn, length = np.arange(len(messages)), pc.utf8_length(messages["text"]).to_pylist()
    for row in np.flatnonzero(goes_on):
        first = turn[before[row]]
        if (joined := length[first] + 1 + length[row]) <= MAX_CHARACTERS:
            turn[row], length[first] = first, joined
    return turn


def _joined(texts: pa.ChunkedArray, rows: Ints, turn: Ints) -> pa.Array:
    """Join `texts[rows]` with spaces, into a text for each turn. `turn` numbers each row's turn."""
    parts = texts.take(rows[np.argsort(turn, kind="stable")]).combine_chunks()
    offsets = np.concatenate([[0], np.cumsum(np.bincount(turn))])
    return pc.binary_join(pa.LargeListArray.from_arrays(offsets, parts), pa.scalar(" ", parts.type))


def _loop_starts(parent: Ints) -> Ints:
    """Find one row, the first, in each cycle of `parent` links, as where two answer each other."""
    children = np.flatnonzero(parent >= 0)
    links = np.ones(len(children), bool), (children, parent[children])
    graph = csr_array(links, (len(parent),) * 2)
    _, group = connected_components(graph, connection="strong")
    looped = children[group[children] == group[parent[children]]]
    return looped[np.unique(group[looped], return_index=True)[1]]
