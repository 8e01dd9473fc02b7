"""The files of a stored corpus: what they hold, and the checks that they are as written."""

import hashlib
import io
import json
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Annotated, TypedDict
from zipfile import ZipFile

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from core import workspace
from core.data.handles import handles
from core.errors import UserError
from core.workspace import locks, migrations

CARD, MEMBERS = "corpus.json", "members.json"
TABLES = ("messages", "speakers", "pairs", "edges")  # and `follows`, if there were any
PAIR_COLUMNS = ("speaker", "addressee", "response", "query", "turns", "held_out")
_UNREADABLE = (OSError, ValueError, LookupError, TypeError, RecursionError, pa.ArrowException)


class Damaged(UserError):
    """The error for a corrupt corpus file. `reason` is the cause alone, without the remedy."""

    def __init__(self, message: str, reason: str) -> None:
        super().__init__(message)
        self.reason = reason


@dataclass(frozen=True)
class Card:
    """The contents of `corpus.json`."""

    shots: Annotated[int, msgspec.Meta(ge=1)]
    fingerprint: Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{16}$")]
    withheld: Annotated[int, msgspec.Meta(ge=0)]  # pairs that answer a newcomer
    checksums: dict[str, int] | None = None  # CRC-32 by file; the card's is of the fields above

    def sealed(self, tables: Mapping[str, bytes]) -> "Card":
        """A copy of the card, with the checksums of these Parquet files and of its own fields."""
        own = json.dumps([self.shots, self.fingerprint, self.withheld]).encode()
        files = {CARD: own} | {f"{name}.parquet": content for name, content in tables.items()}
        return replace(self, checksums={name: zlib.crc32(data) for name, data in files.items()})

    def write(self, folder: Path) -> None:
        workspace.write_record(folder / CARD, "corpus", asdict(self))


class Reply(TypedDict):
    query: str
    response: str


class Member(TypedDict):
    """Someone who joined after the corpus was made."""

    name: Annotated[str, msgspec.Meta(min_length=1)]
    replies: Annotated[list[Reply], msgspec.Meta(min_length=1)]
    friends: list[str]  # ids of training speakers


class CorpusFiles:
    """A checked, in-memory snapshot of a corpus's files, unaffected by later changes on disk.

    The tables are held as the compressed bytes that were checked, and decoded when asked for.
    """

    def __init__(self, folder: Path) -> None:
        self.folder, self.card = folder, read_card(folder)
        # Read between the card and the tables, so that a replacement meanwhile fails the checksums.
        self.members = read_members(folder)
        self.tables: dict[str, bytes] = {}
        for name in (*TABLES, "follows"):
            path = folder / f"{name}.parquet"
            if name in TABLES or path.exists():
                try:
                    self.tables[name] = path.read_bytes()
                except OSError as error:
                    raise _damaged(folder, f"{path.name}: {error.strerror}") from error
        if self.card.checksums is None:
            self.check_fingerprint()
            speakers = self.table("speakers").to_pydict()
            generated = handles(speakers["id"], {})
            if not migrations.handles_fit(self.card.fingerprint, speakers, generated):
                raise _damaged(folder, "speakers.parquet has a wrong handle")
        elif (actual := self.card.sealed(self.tables).checksums or {}) != self.card.checksums:
            changed = min(name for name, _ in actual.items() ^ self.card.checksums.items())
            raise _damaged(folder, f"{changed} does not match its checksum")

    def table(self, name: str, columns: list[str] | None = None) -> pa.Table:
        try:
            # An Arrow thread that still holds Python's bytes at exit aborts the process.
            file = pq.ParquetFile(pa.BufferReader(self.tables[name]), pre_buffer=False)
            table = file.read(columns, use_threads=False)
            table.validate(full=self.card.checksums is None)
        except _UNREADABLE as error:
            raise _damaged(self.folder, f"{name}.parquet: {str(error).strip()}") from error
        return table

    def cached(self, name: str, make: Callable[[], bytes]) -> bytes:
        """Return the bytes cached as `name`, or call `make` and cache them in a checksummed ZIP."""
        path = self.folder / "cache" / f"{name}.{self.card.fingerprint}.zip"
        # A damaged archive raises all sorts of errors, and each only means making it again.
        with suppress(Exception), ZipFile(path) as archive:
            return archive.read(name)
        content, packed = make(), io.BytesIO()
        with ZipFile(packed, "w") as archive:
            archive.writestr(name, content)
        # The corpus may be gone or on its way out, or the workspace read-only.
        with suppress(UserError, OSError), locks.corpus_lock(self.folder.name).acquire(timeout=1):
            if read_card(self.folder).fingerprint == self.card.fingerprint:
                workspace.write_file(path, packed.getvalue())
        return content

    def seal(self) -> None:
        """Add checksums to a `corpus.json` that has none, so later openings skip the slow check."""
        if self.card.checksums is None:
            # The workspace may be read-only, or the corpus busy. The next opening will try again.
            with (
                suppress(UserError, OSError),
                locks.corpus_lock(self.folder.name).acquire(blocking=False),
            ):
                if read_card(self.folder) == self.card:
                    self.card.sealed(self.tables).write(self.folder)

    def check_fingerprint(self) -> None:
        """Recompute the tables' fingerprint, which is slow, and raise `Damaged` on a mismatch."""
        tables = {name: self.table(name) for name in self.tables}
        try:
            is_whole = fingerprint(tables, self.card.shots) == self.card.fingerprint
            is_whole &= tables["pairs"].column_names == list(PAIR_COLUMNS)
            is_whole &= tables["speakers"].column_names == ["id", "handle", "role"]
        except _UNREADABLE:
            is_whole = False
        if not is_whole:
            raise _damaged(self.folder, f"its tables do not match {CARD}")


def fingerprint(tables: Mapping[str, pa.Table], shots: int) -> str:
    """A digest of all that a model can see. It ignores file names, handles and Parquet's bytes."""
    digest = hashlib.sha256(str(shots).encode())
    columns = [tables["messages"][name] for name in ("text", "parent")]
    columns += [tables["speakers"][name] for name in ("id", "role")]
    for column in columns + tables["pairs"].columns + tables["edges"].columns:
        for start in range(0, len(column), 100_000):
            digest.update(json.dumps(column.slice(start, 100_000).to_pylist()).encode())
    return digest.hexdigest()[:16]


def read_card(folder: Path) -> Card:
    try:
        return msgspec.convert(workspace.read_record(folder / CARD, "corpus"), Card)
    except _UNREADABLE as error:
        raise _damaged(folder, f"{CARD}: {str(error)[:200]}") from error


def read_members(folder: Path) -> list[Member]:
    if not (folder / MEMBERS).exists():
        return []
    try:
        record = workspace.read_record(folder / MEMBERS, "members")
        members = msgspec.convert(record.get("members"), list[Member])
        json.dumps(members, ensure_ascii=False).encode()  # JSON can hold half an emoji
    except _UNREADABLE as error:
        raise damaged_members(folder, str(error)[:200]) from error
    return members


def write_members(folder: Path, members: list[Member]) -> None:
    workspace.write_record(folder / MEMBERS, "members", {"members": members})


def damaged_members(folder: Path, reason: str) -> Damaged:
    return Damaged(
        f"{folder / MEMBERS} is damaged ({reason}). Mend it, or delete it and add those members "
        "again.",
        f"{MEMBERS}: {reason}",
    )


def _damaged(folder: Path, reason: str) -> Damaged:
    reason = " ".join(reason.split())
    return Damaged(
        f"The corpus {folder.name} is damaged ({reason}). Import it again with "
        f"--replace. A built-in one is rebuilt if you delete {folder}.",
        reason,
    )
