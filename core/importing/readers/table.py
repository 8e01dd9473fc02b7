"""Tables with a row for each pair, or a row for each message."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from core.errors import UserError
from core.importing.messages import Message, Source
from core.importing.readers import files, follows, rows
from core.importing.readers.options import Options
from core.importing.readers.rows import Table, identifier, plain
from core.importing.readers.times import Clock

_SPEAKER = "speaker speaker_id user_id author_id author user username sender from name 用户".split()
_TIME = "time timestamp datetime created_at created sent_at date 时间".split()
ROLES = {
    "pairs": {
        "speaker": _SPEAKER,
        "query": "query prompt question post message".split(),
        "response": "response reply answer".split(),
        "query_speaker": "query_speaker query_author query_user".split(),
        "context": ["context", "history"],
        "time": _TIME,
    },
    "messages": {
        "speaker": _SPEAKER,
        "text": "text message content body comment 内容".split(),
        "id": "id message_id comment_id post_id".split(),
        "reply_to": "reply_to reply_to_id in_reply_to parent_id parent".split(),
        "conversation": "conversation conversation_id thread thread_id channel chat".split(),
        "time": _TIME,
    },
}
NEEDED = {"pairs": {"speaker", "query", "response"}, "messages": {"speaker", "text"}}


class NoHeader(UserError):
    def __init__(self, file: str, names: Sequence[str]) -> None:
        self.names = list(names)
        super().__init__(
            f"{file} needs the columns speaker, query and response, or speaker and text. It has: "
            f"{', '.join(names)[:300] or 'none'}. Rename them, or map them as in --column "
            "speaker=NAME."
        )


def read(path: Path, options: Options, kinds: Sequence[str] = tuple(ROLES)) -> Source:
    for role in options.columns.keys() - ROLES["pairs"].keys() - ROLES["messages"].keys():
        known = ", ".join(ROLES["pairs"] | ROLES["messages"])
        raise UserError(f"A column can't be {role[:40]!r}. Choose from: {known}.")
    paths = files.listing(path, *rows.SUFFIXES)
    graph = [file for file in paths if file != path and file.stem.lower() == "follows"]
    tables = [_find(file, options, kinds) for file in paths if file not in graph]
    source = Source(())

    def messages() -> Iterator[Message]:
        for number, table in enumerate(tables):
            clock = Clock(options.dates, lambda table=table: (c.get("time") for _, c in table))  # type: ignore[misc]
            each = _pair if "response" in table.columns else _message
            for row, (where, cells) in enumerate(table):
                if speaker := identifier(cells["speaker"], where):
                    time = clock(cells.get("time"), where)
                    yield from each(f"{number}/{row}", speaker, cells, time, where)
                else:
                    source.dropped["have no speaker"] += 1

    source.messages = messages()
    for table in tables[:5]:
        names = rows.top(table.grid)[table.header]
        found = (f"{role} from “{plain(names[n])}”" for role, n in table.columns.items())
        source.notes.append(f"{table.path.name}: {', '.join(found)}.")
    if graph:
        source.follows = follows.read(graph[0], options)
    elif all("response" in t.columns and "query_speaker" not in t.columns for t in tables):
        source.follows = []
    return source


def _find(path: Path, options: Options, kinds: Sequence[str]) -> Table:
    mapped = {role: [name] for role, name in options.columns.items()}
    widest: list[str] = []
    for grid in rows.grids(path, options.encoding):
        for header, names in enumerate(rows.top(grid)):
            widest = max(widest, list(filter(None, map(plain, names))), key=len)
            for kind in (kind for kind in kinds if {*mapped} <= {*ROLES[kind]}):
                columns = rows.match(names, ROLES[kind] | mapped)
                if NEEDED[kind] | {*mapped} <= {*columns}:
                    if "reply_to" in columns and "id" not in columns:
                        raise UserError(
                            f"{path.name} has reply_to but no id. Map it with --column id=NAME."
                        )
                    return Table(path, grid, header, columns)
    raise NoHeader(path.name, widest)


def _message(
    row: str, speaker: str, cells: dict[str, Any], time: float | None, where: str
) -> Iterator[Message]:
    id, reply_to, conversation = (
        identifier(cells.get(r), where) for r in ("id", "reply_to", "conversation")
    )
    yield Message(id or f"row {row}", speaker, plain(cells["text"]), reply_to, conversation, time)


def _pair(
    row: str, speaker: str, cells: dict[str, Any], time: float | None, where: str
) -> Iterator[Message]:
    previous = None
    said: list[tuple[str | None, str]] = [(None, turn) for turn in _turns(cells.get("context"))]
    said.append((identifier(cells.get("query_speaker"), where), plain(cells["query"])))
    for number, (author, text) in enumerate(said):
        yield Message(f"{row}/{number}", author, text, previous, row, time, quoted=True)
        previous = f"{row}/{number}"
    yield Message(row, speaker, plain(cells["response"]), previous, row, time)


def _turns(cell: Any) -> list[str]:
    """A list, a JSON list in a cell, or a line for each turn."""
    if isinstance(cell, str) and cell.lstrip().startswith('["'):
        with suppress(ValueError, RecursionError):
            cell = json.loads(cell)
    return list(
        filter(None, map(plain, cell if isinstance(cell, list) else plain(cell).splitlines()))
    )
