"""A study on disk: one SQLite file, which needs neither the corpus nor the models."""

import itertools
import json
import os
import secrets
import sqlite3
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from random import Random
from typing import Any

from core import workspace
from core.errors import UserError
from core.study import questions
from core.study.protocol import Block, Protocol, items_of, practice_item, schedule
from core.workspace import migrations

MAX_TEXT = 2000  # characters in a comment or a reason
_SCHEMA = f"""
CREATE TABLE study (protocol TEXT, systems TEXT, fingerprint TEXT,
    created TEXT DEFAULT CURRENT_TIMESTAMP);
CREATE TABLE blocks (block INTEGER PRIMARY KEY, speaker TEXT, history TEXT);
CREATE TABLE replies (block INTEGER, sample INTEGER, system TEXT, text TEXT, seed INTEGER,
    metrics TEXT, PRIMARY KEY (block, sample, system));
CREATE TABLE items (block INTEGER, item INTEGER, kind TEXT, sample INTEGER, queries TEXT,
    replies TEXT, key TEXT, PRIMARY KEY (block, item));
CREATE TABLE raters (rater INTEGER PRIMARY KEY, token TEXT UNIQUE, excluded TEXT);
CREATE TABLE tasks (rater INTEGER, position INTEGER, block INTEGER, item INTEGER, swapped INTEGER,
    PRIMARY KEY (rater, position));
CREATE TABLE ratings (rater INTEGER, position INTEGER, answer TEXT, skipped TEXT, comment TEXT,
    seconds REAL, saved TEXT DEFAULT CURRENT_TIMESTAMP, PRIMARY KEY (rater, position));
PRAGMA user_version = {migrations.FORMATS["study"]};
"""
_JSON_COLUMNS = {"history", "metrics", "queries", "replies", "key", "answer"}
PRACTICE = -1  # the block of the practice item


class Unavailable(UserError):
    """A study's file can't be read or written now. The message is for the owner, not a rater."""


class Study:
    """A stored study. Each call has its own connection, so threads and processes can share one."""

    def __init__(self, name: str) -> None:
        self.path = path(name)
        self.name = self.path.stem
        if not self.path.exists():
            known = f"Choose from: {', '.join(names())}." if names() else "There is none yet."
            raise UserError(f"There is no study {name}. {known}")
        ((version,),) = self.ask("PRAGMA user_version")
        migrations.require_known("study", version, f"The study {name}", Unavailable)
        (row,) = self.ask("SELECT * FROM study")
        self.protocol = Protocol(**json.loads(row["protocol"]))
        self.systems: dict[str, dict[str, str]] = json.loads(row["systems"])

    def ask(self, sql: str, *values: object) -> list[sqlite3.Row]:
        """Run one SQL statement, and give its rows. When it returns, any change is on the disk."""
        try:
            address = f"{self.path.resolve().as_uri()}?{_mode(self.path)}"
            with closing(sqlite3.connect(address, 10, uri=True, isolation_level=None)) as database:
                database.row_factory = sqlite3.Row
                database.execute("PRAGMA synchronous = FULL")
                return database.execute(sql, values).fetchall()
        except sqlite3.Error as error:
            raise Unavailable(f"Can't use {self.path}: {error}.") from error

    def records(self, sql: str, *values: object) -> Iterator[dict[str, Any]]:
        """The rows of a query as dictionaries, with the columns that hold JSON decoded."""
        for row in map(dict, self.ask(sql, *values)):
            yield row | {name: json.loads(row[name] or "{}") for name in _JSON_COLUMNS & row.keys()}

    def tokens(self) -> dict[int, str | None]:
        """The secret in each rater's link, by the rater's number. A revoked one is None."""
        return dict(map(tuple, self.ask("SELECT rater, token FROM raters ORDER BY rater")))

    def revoke(self, rater: int, renew: bool = False) -> None:
        """Make a rater's link stop working. Their ratings stay, and `renew` makes a new link."""
        self._set(rater, "UPDATE raters SET token = ? WHERE rater = ?", _token() if renew else None)

    def restore(self, rater: int) -> None:
        """Give a new link to a rater who has none. A link that works stays as it is."""
        self._set(rater, "UPDATE raters SET token = ? WHERE rater = ? AND token IS NULL", _token())

    def exclusions(self) -> dict[int, str]:
        """The reason for each exclusion from the report, by the rater's number."""
        rows = self.ask("SELECT rater, excluded FROM raters WHERE excluded NOT NULL")
        return dict(map(tuple, rows))

    def exclude(self, rater: int, reason: str | None) -> None:
        """Leave a rater out of the report, which states the reason. None undoes the exclusion."""
        if reason is not None and not 0 < len(reason.strip()) <= MAX_TEXT:
            raise UserError(f"Give a reason for the exclusion, of up to {MAX_TEXT:,} characters.")
        self._set(rater, "UPDATE raters SET excluded = ? WHERE rater = ?", reason)

    def _set(self, rater: int, sql: str, value: str | None) -> None:
        if not 1 <= rater <= self.protocol.raters:
            raise UserError(f"The raters of {self.name} are 1 to {self.protocol.raters}.")
        self.ask(sql, value, rater)


def _mode(file: Path) -> str:
    """The query of a study's SQLite URI: read-write if allowed, else read-only, never creating."""
    if os.access(file, os.W_OK) and os.access(file.parent, os.W_OK):
        return "mode=rw"
    # To read, SQLite makes a write-ahead log beside the file, unless told that nothing changes it.
    return "mode=ro" if Path(f"{file}-wal").exists() else "mode=ro&immutable=1"


def path(name: str) -> Path:
    return workspace.home() / "studies" / f"{workspace.plain_name(name, 'study')}.sqlite"


def names() -> list[str]:
    return sorted(file.stem for file in (workspace.home() / "studies").glob("[!.]*.sqlite"))


def unfinished(corpora: Collection[str]) -> list[str]:
    """Name these corpora's studies in which a rater, not revoked or excluded, has tasks left."""
    open_task = (
        "SELECT 1 FROM raters JOIN tasks USING (rater) LEFT JOIN ratings USING (rater, position) "
        "WHERE token NOT NULL AND excluded IS NULL AND saved IS NULL LIMIT 1"
    )
    studies = map(Study, names())
    return [s.name for s in studies if s.protocol.corpus.lower() in corpora and s.ask(open_task)]


def free_name(stem: str) -> str:
    """The first of STEM-1, STEM-2 and so on that no study has."""
    taken = names()
    return next(name for n in itertools.count(1) if (name := f"{stem}-{n}") not in taken)


def require_free(name: str) -> None:
    if path(name).exists():
        raise UserError(f"The study {name} exists. Choose another name.")


def delete(name: str) -> None:
    for end in ("", "-wal", "-shm"):
        Path(f"{path(name)}{end}").unlink(missing_ok=True)


def create(
    name: str,
    protocol: Protocol,
    blocks: Sequence[Block],
    systems: Mapping[str, Any],
    fingerprint: str,
) -> Study:
    """Store a new study, whole or not at all. `systems` has each one's name and checkpoint."""
    facts = ("study (protocol, systems, fingerprint)", asdict(protocol), systems, fingerprint)
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript(_SCHEMA)
        for table, *row in itertools.chain([facts], _rows(protocol, blocks)):
            cells = [json.dumps(c) if isinstance(c, list | tuple | dict) else c for c in row]
            database.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", cells)
        database.commit()
        require_free(name)
        workspace.write_file(path(name), database.serialize())
    study = Study(name)
    study.ask("PRAGMA journal_mode = WAL")  # so that reading the report holds up no rater
    return study


def _rows(protocol: Protocol, blocks: Sequence[Block]) -> Iterator[tuple[Any, ...]]:
    """Yield each database row of a new study, as (table name, *values)."""
    rng = Random(protocol.seed)
    items = [items_of(block, protocol.mode, rng) for block in blocks]
    yield "blocks", PRACTICE, "", questions.PRACTICE_HISTORY
    yield "items", PRACTICE, 0, *practice_item(protocol.mode)
    for n, block in enumerate(blocks):
        yield "blocks", n, block.speaker, [(pair.query, pair.response) for pair in block.history]
        for system, replies in block.replies.items():
            for sample, reply in enumerate(replies):
                yield "replies", n, sample, system, reply.text, reply.seed, reply.metrics
        for number, item in enumerate(items[n]):
            yield "items", n, number, *item
    for rater in range(1, protocol.raters + 1):
        yield "raters", rater, _token(), None
        yield "tasks", rater, 0, PRACTICE, 0, False
        for position, task in enumerate(schedule(protocol, items, rater - 1), start=1):
            yield "tasks", rater, position, *task


def _token() -> str:
    return secrets.token_hex(16)
