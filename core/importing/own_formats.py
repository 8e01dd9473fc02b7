"""Reads what Friendshot itself wrote: a corpus's folder from another workspace, or an export.

Their text is masked and their speakers are named already, so both are taken as they are.
"""

import csv
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec

from core import workspace
from core.data import export as exported
from core.data import files as stored
from core.data.corpus import Corpus
from core.errors import UserError
from core.importing import install
from core.importing.messages import Message, Source
from core.importing.readers import files
from core.importing.readers.exports import Export, File
from core.workspace import locks

_TABLES = [f"{name}.parquet" for name in stored.TABLES]
_PAIRS = [f"{part}.jsonl" for part in exported.PARTS]


@dataclass(frozen=True)
class _Line:
    speaker: str
    handle: str
    role: str
    context: list[str]
    query: str
    response: str
    query_speaker: str | None
    context_speakers: list[str | None]


def is_stored(given: Export) -> bool:
    names = {file.name for file in given.files}
    return stored.CARD in names and not names.isdisjoint(_TABLES)


def require_whole_folder(path: Path) -> None:
    """One file of a corpus's folder might pass for a table, and would lose its split."""
    if path.name in (stored.CARD, *_TABLES) and all(
        path.with_name(name).exists() for name in (stored.CARD, *_TABLES)
    ):
        raise UserError(f"{path.name} is part of a stored corpus. Give the folder that holds it.")


def is_exported(given: Export) -> bool:
    for file in given.files:
        if given.folder and file.name in _PAIRS:
            with file.binary() as stream:
                if b'"context_speakers":' in stream.readline(files.MAX_LINE):
                    return True
    return False


def read_stored(given: Export, name: str) -> tuple[install.Contents, int]:
    """Gives it, and its number of messages. It is checked as a draft of the corpus `name`."""
    found = _by_name(given, [stored.CARD, *_TABLES], ["follows.parquet", stored.MEMBERS])
    draft = install.draft_folder(name)
    with locks.corpus_lock(name):
        install.recover(name)
        try:
            for file in found.values():
                workspace.write_file(draft / file.name, file.read_bytes())
            corpus = Corpus(draft)
            corpus.files.check_fingerprint()
        except stored.Damaged as error:
            raise UserError(f"{given.name} is damaged ({error.reason}). Get it again.") from error
        finally:
            install.recover(name)
    contents = install.Contents(corpus.files.card, corpus.files.tables, corpus.members)
    return contents, len(corpus.files.table("messages", ["parent"]))


def read_exported(given: Export) -> tuple[Source, int | None]:
    """Gives its messages and friendships, and any split that it has, with its number of shots."""
    needed = [name for name in (*_PAIRS, exported.EDGES) if name != "extra.jsonl"]
    found = _by_name(given, needed, ["extra.jsonl"])
    sizes = Counter(line.speaker for line in _lines(found["query.jsonl"]))
    source = Source((), follows=_friendships(found[exported.EDGES]))

    def messages() -> Iterator[Message]:
        lines = (line for name in _PAIRS if name in found for line in _lines(found[name]))
        for number, line in enumerate(lines):
            if sizes:
                source.split.add((line.speaker, line.role))
            source.names[line.speaker] = line.handle
            said = list(zip(line.context_speakers, line.context, strict=True))
            previous = None
            for turn, (author, text) in enumerate([*said, (line.query_speaker, line.query)]):
                yield Message(f"{number}/{turn}", author, text, previous, str(number), quoted=True)
                previous = f"{number}/{turn}"
            yield Message(str(number), line.speaker, line.response, previous, str(number))

    source.messages = messages()
    if not sizes and found["support.jsonl"].size:
        raise UserError(f"query.jsonl of {given.name} is empty. Export it again.")
    return source, max(sizes.values(), default=None)


def _by_name(given: Export, needed: list[str], optional: list[str]) -> dict[str, File]:
    own = [file for file in given.files if file.name in (*needed, *optional)]
    found = {file.name: file for file in own}
    if len(found) < len(own):
        raise UserError(f"{given.name} holds several corpora. Give the folder of one of them.")
    if missing := [name for name in needed if name not in found]:
        raise UserError(f"{given.name} lacks {' and '.join(missing)}. Give the whole folder.")
    return found


def _lines(file: File) -> Iterator[_Line]:
    for number, record in enumerate(files.records(file) if file.size else (), start=1):
        try:
            yield msgspec.convert(record, _Line)
        except msgspec.ValidationError as error:
            raise UserError(f"Pair {number} of {file.name} is not as exported: {error}.") from error


def _friendships(file: File) -> list[tuple[str, str]]:
    try:
        rows = [row for row in csv.reader(files.lines(file)) if any(row)]
    except csv.Error as error:
        raise UserError(f"{file.name} is not as exported: {error}.") from error
    if rows[:1] != [list(exported.EDGE_COLUMNS)] or any(len(row) != 2 for row in rows):
        header = ",".join(exported.EDGE_COLUMNS)
        raise UserError(f"{file.name} is not as exported, with two columns under “{header}”.")
    edges = [(exported.speaker_in(a), exported.speaker_in(b)) for a, b in rows[1:]]
    return [*edges, *((b, a) for a, b in edges)]
