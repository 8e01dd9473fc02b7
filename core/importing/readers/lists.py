"""Lists that go with an export, in two columns: who follows whom, and who is in which split."""

from collections import Counter
from collections.abc import Callable, Iterable
from itertools import dropwhile
from pathlib import Path

from core.data.split import Role
from core.errors import Option, UserError
from core.importing import data_of
from core.importing.readers import exports, rows
from core.importing.readers.exports import File
from core.importing.reading import Options

_LISTS = data_of(__file__)
_WORDS = {word: Role[role] for role, words in _LISTS["roles"].items() for word in words}


def follows(file: Path | File, options: Options) -> list[tuple[str, str]]:
    """Read a table of follows as (follower, followed), both ways if it is undirected."""
    cells = _cells(file, options, "follows", lambda row: len(row) == 2)
    ends = ([rows.identifier(cell, file.name) for cell in row] for row in cells if len(row) == 2)
    if not (pairs := [(a, b) for a, b in ends if a and b and a != b]):
        raise UserError(f"{file.name} needs two columns: the follower, and whom they follow.")
    if options.undirected:
        return [*pairs, *((b, a) for a, b in pairs)]
    folded = {(a.casefold(), b.casefold()) for a, b in pairs}
    if folded.isdisjoint((b, a) for a, b in folded):
        raise UserError(
            f"In {file.name} no two people follow each other, so nobody would have a friend. If "
            "each line is a friendship, use ",
            Option("undirected"),
            ".",
        )
    return pairs


def split(file: Path, options: Options) -> dict[str, Role]:
    """Read a table of speakers and their roles in the split."""

    def is_entry(row: list) -> bool:
        return len(row) == 2 and rows.key(row[1]) in _WORDS

    cells = _cells(file, options, "split", is_entry)
    if not any(row[0] for row in cells) or any(len(row) != 2 for row in cells):
        raise UserError(
            f"{file.name} needs two columns: a speaker, and their role (train, validation or test)."
        )
    listed = ((rows.identifier(speaker, file.name), rows.plain(word)) for speaker, word in cells)
    return by_speaker([(speaker, word) for speaker, word in listed if speaker], file.name)


def by_speaker(
    listed: Iterable[tuple[str, str]], where: str, *remedy: str | Option
) -> dict[str, Role]:
    """Map each speaker to a Role, given (speaker, word such as "train") pairs.

    An unknown word, or two roles for a speaker, is an error that names `where` and adds `remedy`.
    """
    roles: dict[str, Role] = {}
    for speaker, word in listed:
        if (role := _WORDS.get(rows.key(word))) is None:
            raise UserError(
                f"In {where}, {word[:40]!r} is no role. Use train, validation or test.", *remedy
            )
        if roles.setdefault(speaker, role) != role:
            raise UserError(
                f"In {where}, {speaker[:40]} is both for {roles[speaker].name.lower()} and for "
                f"{role.name.lower()}. A newcomer is someone that training never saw, so give each "
                "speaker one role.",
                *remedy,
            )
    return roles


def _cells(file: Path | File, options: Options, kind: str, is_entry: Callable) -> list[list]:
    """Return the two columns of a list whose `kind` is "follows" or "split", found by heading.

    A list with no header gives all filled cells, from the first row that passes `is_entry` on.
    """
    if isinstance(file, Path):
        if not file.is_file():
            raise UserError(f"{file} is not a file. Give the {kind} as a table of two columns.")
        (file,) = exports.on_disk(file).files
    roles, file.encoding = _LISTS[kind], options.encoding
    tables = list(rows.candidates(file, ",;\t| "))
    for table in tables:
        if len(columns := rows.match(table.headings, roles)) == 2:
            return [[row[columns[role]] for role in roles] for _, row in table]
    # The right separator is the one that makes entries of the most rows.
    entries = Counter(table.grid for table in tables if is_entry([*filter(None, table.headings)]))
    filled = ([*filter(rows.plain, row)] for grid, _ in entries.most_common(1) for row in grid())
    return list(dropwhile(lambda row: not is_entry(row), filter(None, filled)))  # past any title
