"""Tables with a row for each pair, or a row for each message."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from core.errors import Option, UserError
from core.importing.messages import Message, pair
from core.importing.readers import columns, discord, is_worded_as, lists, reddit, rows, times
from core.importing.readers.columns import ALL_ROLES, Layout
from core.importing.readers.exports import Export
from core.importing.readers.rows import identifier, key, plain
from core.importing.reading import Fate, Options, Reading

_NAMED_TABLES = 5  # the account lists the columns of at most this many tables


def read(
    export: Export, reading: Reading, kinds: Sequence[str] = ("pairs", "messages")
) -> Iterator[Message]:
    """Yield the messages of tables of these `kinds`. A file named `follows` gives the follows."""
    options, tables = reading.options, export.listing(*rows.SUFFIXES)
    for role in options.columns.keys() - {*ALL_ROLES}:
        raise UserError(f"A column can't be {role[:40]!r}. Choose from: {', '.join(ALL_ROLES)}.")
    graph = [file for file in tables if export.folder and file.path.stem.lower() == "follows"]
    by_file = (columns.layouts_of(f, options.columns, kinds) for f in tables if f not in graph)
    layouts = [layout for of_file in by_file for layout in of_file]
    for layout in layouts[:_NAMED_TABLES]:
        taken = [*layout.roles.items(), *(("names", column) for column in layout.names)]
        sources = (f"{role} from “{layout.table.headings[n]}”" for role, n in taken)
        reading.notes.append(f"{layout.table.name}: {', '.join(sources)}.")
    if len(layouts) > 1:
        reading.notes.append(f"No conversation goes on from one of the {len(layouts):,} tables.")
    reading.unused_columns = list(dict.fromkeys(name for each in layouts for name in each.unused))
    if graph:
        reading.follows = lists.follows(graph[0], options)
    elif all("response" in each.roles and "query_speaker" not in each.roles for each in layouts):
        reading.follows = []
    shares_ids = len(layouts) == 1 or not _ids_clash(layouts)
    for number, layout in enumerate(layouts):
        room = "" if len(layouts) == 1 else f"{number}/"
        yield from _messages(layout, reading, room, "" if shares_ids else room)


def _ids_clash(layouts: Sequence[Layout]) -> bool:
    """Whether two tables use one id for different texts, so each table needs ids of its own."""
    seen: dict[str, int] = {}
    for layout in (each for each in layouts if "id" in each.roles):
        id, text = layout.roles["id"], layout.roles["text"]
        own = {plain(row[id]): hash(plain(row[text])) for _, row in layout.table if plain(row[id])}
        if any(seen.get(id, text) != text for id, text in own.items()):
            return True
        seen |= own
    return False


def _messages(layout: Layout, reading: Reading, room: str, scope: str) -> Iterator[Message]:
    """Yield one table's messages. `room` prefixes conversation ids, and `scope` message ids."""
    table, roles = layout.table, layout.roles
    moments = _times(layout, reading.options)
    keys = set(map(key, table.headings))
    from_discord, from_reddit = keys >= discord.CSV_COLUMNS, keys >= reddit.CSV_COLUMNS
    for number, row in table:
        where, time = table.where(number), moments.get(number)
        cells = {role: row[column] for role, column in roles.items()}
        for role, cell in cells.items():
            if isinstance(cell, dict | list) and role != "context":
                raise columns.nested(table.headings[roles[role]], where)
        speaker = identifier(cells["speaker"], where)
        for name in (identifier(row[column], where) for column in layout.names):
            if speaker and name:
                reading.names.setdefault(speaker, name)
                reading.aliases[name] = speaker
        if speaker and (word := plain(cells.get("split"))):
            reading.roles.add((speaker, word))
        if "response" in roles:
            if speaker:
                quoted = [(None, turn) for turn in _turns(cells.get("context"))]
                query = identifier(cells.get("query_speaker"), where), plain(cells["query"])
                response = plain(cells["response"])
                yield from pair(f"{room}{number}", [*quoted, query], speaker, response, time)
            else:
                reading.drop(Fate.NO_SPEAKER)
            continue
        # Reddit writes t1_ before a comment's id in a link to it, and mostly not in the id itself.
        id = (identifier(cells.get("id"), where) or "").removeprefix("t1_")
        parent = (identifier(cells.get("reply_to"), where) or "").removeprefix("t1_")
        message = Message(
            scope + id if id else f"row {room}{number}",
            speaker,
            plain(cells["text"]),
            scope + parent if parent else None,
            room + (identifier(cells.get("conversation"), where) or "") or None,
            time,
        )
        if from_discord and is_worded_as("discord", message.text):
            reading.drop(Fate.EVENT, message.text)
        elif not speaker or speaker in (discord.DELETED_ACCOUNT, reddit.DELETED_ACCOUNT):
            yield reading.gap(Fate.DELETED if speaker else Fate.NO_SPEAKER, message)
        else:
            yield reddit.screened(message, reading) if from_reddit else message


def _times(layout: Layout, options: Options) -> dict[int, float]:
    """Read the time of each row that has one, by the row's number."""
    table, roles = layout.table, layout.roles

    def cells(role: str) -> dict[int, str]:
        # A row with no speaker, such as a title or a total, may hold anything.
        spoken = ((n, row) for n, row in table if plain(row[roles["speaker"]]))
        texts = ((n, times.cell_text(row[roles[role]])) for n, row in spoken)
        return {n: text for n, text in texts if text} if role in roles else {}

    clocks, halves = cells("time"), cells(columns.AM_PM)
    clocks = {n: clock + halves.get(n, "") for n, clock in clocks.items()}
    try:
        if "date" not in roles:
            return times.column(clocks, table.where, options.dates)
        days = times.column(cells("date"), table.where, options.dates)
        return times.with_clocks(days, clocks, table.where) if "time" in roles else days
    except times.BadTime as error:
        remedy = " Or go by the order of the rows with ", Option("column", "time=none"), "."
        raise columns.WhichColumn(*error.args, *remedy, headings=table.headings) from None


def _turns(cell: Any) -> list[str]:
    """Split a cell of context into its turns. It is a list, a JSON list, or a line for each."""
    if isinstance(cell, str) and cell.lstrip().startswith('["'):
        with suppress(ValueError, RecursionError):
            cell = json.loads(cell)
    turns = cell if isinstance(cell, list) else plain(cell).splitlines()
    return list(filter(None, map(plain, turns)))
