"""Reads what Friendshot itself wrote: a corpus's folder from another workspace, or an export.

Their text is masked and their speakers are named already, so both are taken as they are.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from core import workspace
from core.data import export as exported
from core.data import files as stored
from core.data.corpus import Corpus
from core.errors import UserError
from core.importing import install
from core.importing.messages import Message, pair
from core.importing.readers import rows
from core.importing.readers.exports import Export, File
from core.importing.reading import Reading

_TABLES = [f"{name}.parquet" for name in stored.TABLES]
_PAIRS = [f"{part}.jsonl" for part in exported.PARTS]


@dataclass(frozen=True)
class _Line:
    """A line of an export: one pair."""

    speaker: str
    handle: str
    role: str
    context: list[str]
    query: str
    response: str
    query_speaker: str | None
    context_speakers: list[str | None]


def is_stored(given: Export) -> bool:
    """Whether the files are a stored corpus's folder: `corpus.json` with Parquet tables."""
    names = {file.name for file in given.files}
    return stored.CARD in names and not names.isdisjoint(_TABLES)


def require_whole_folder(path: Path) -> None:
    """Refuse a path to one file of a stored corpus: read as a table, it would lose its split."""
    names = stored.CARD, *_TABLES
    if path.name in names and all(path.with_name(name).exists() for name in names):
        raise UserError(f"{path.name} is part of a stored corpus. Give the folder that holds it.")


def is_exported(given: Export) -> bool:
    """Whether the files are those that `friendshot export` writes."""
    parts = (file for file in given.files if given.folder and file.name in _PAIRS)
    return any('"context_speakers":' in next(file.lines(), "") for file in parts)


@contextmanager
def drafted(given: Export, name: str) -> Iterator[Corpus]:
    """Copy a stored corpus's files to the draft folder for `name`, and yield the copy as a Corpus.

    Missing or damaged files are refused. The copy is deleted on exit, unless the caller has
    installed it with `install.swap_in`.
    """
    by_name = _by_name(given, [stored.CARD, *_TABLES], ["follows.parquet", stored.MEMBERS])
    contents = {file.name: file.read_bytes() for file in by_name.values()}
    with install.drafting(name) as draft:
        for file_name, content in contents.items():
            workspace.write_file(draft / file_name, content)
        try:
            corpus = Corpus(draft)
            corpus.files.check_fingerprint()
        except stored.Damaged as error:
            raise UserError(f"{given.name} is damaged ({error.reason}). Get it again.") from error
        yield corpus


def read_exported(given: Export, reading: Reading) -> Iterator[Message]:
    """Yield the pairs that `friendshot export` wrote. Its friendships and split go to `reading`."""
    needed = [name for name in (*_PAIRS, exported.EDGES) if name != "extra.jsonl"]
    parts = _by_name(given, needed, ["extra.jsonl"])
    held_out = Counter(line.speaker for line in _lines(parts["query.jsonl"]))
    reading.shots = max(held_out.values(), default=None)
    reading.follows = _friendships(parts[exported.EDGES])
    if not held_out and parts["support.jsonl"].size:
        raise UserError(f"query.jsonl of {given.name} is empty. Export it again.")
    lines = (line for name in _PAIRS if name in parts for line in _lines(parts[name]))
    for number, line in enumerate(lines):
        if held_out:
            reading.roles.add((line.speaker, line.role))
        reading.names[line.speaker] = line.handle
        context = zip(line.context_speakers, line.context, strict=True)
        quoted = [*context, (line.query_speaker, line.query)]
        yield from pair(str(number), quoted, line.speaker, line.response)


def _by_name(given: Export, needed: list[str], optional: list[str]) -> dict[str, File]:
    """Map the `needed` and `optional` names to their files, refusing a missing or repeated one.

    They are set to UTF-8, which Friendshot always writes, whatever encoding the user named.
    """
    own = [file for file in given.files if file.name in (*needed, *optional)]
    by_name = {file.name: replace(file, encoding="utf-8") for file in own}
    if len(by_name) < len(own):
        raise UserError(f"{given.name} holds several corpora. Give the folder of one of them.")
    if missing := [name for name in needed if name not in by_name]:
        raise UserError(f"{given.name} lacks {' and '.join(missing)}. Give the whole folder.")
    return by_name


def _lines(file: File) -> Iterator[_Line]:
    for number, record in enumerate(file.records(), start=1):
        try:
            yield msgspec.convert(record, _Line)
        except msgspec.ValidationError as error:
            raise UserError(f"Pair {number} of {file.name} is not as exported: {error}.") from error


def _friendships(file: File) -> list[tuple[str, str]]:
    header, *listed = filter(any, rows.delimited(file, ","))
    if header != list(exported.EDGE_COLUMNS) or any(len(row) != 2 for row in listed):
        raise UserError(f"{file.name} is not as exported, with the columns source and target.")
    edges = [(exported.speaker_in(a), exported.speaker_in(b)) for a, b in listed]
    return [*edges, *((b, a) for a, b in edges)]
