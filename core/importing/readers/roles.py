"""A user's own split: who is for training, validation and testing."""

from collections.abc import Iterable

from core.data.split import Role
from core.errors import UserError
from core.importing.readers import rows
from core.importing.readers.exports import File

_COLUMNS = {
    "speaker": ["(speaker|user|author)(id|name)?", "id|name"],
    "role": ["role|split|set|part|partition"],
}
_WORDS = {
    **dict.fromkeys(["train", "training"], Role.TRAINING),
    **dict.fromkeys(["validation", "valid", "val", "dev", "development"], Role.VALIDATION),
    **dict.fromkeys(["test", "testing"], Role.TEST),
    "unused": Role.UNUSED,
}


def read(file: File) -> list[tuple[str, str]]:
    """Each speaker and the word for their role, from two columns with or without a header."""
    grids = [grid for ways in rows.sheets(file, ",;\t| ").values() for grid in ways]
    for grid in grids:
        for header, headings in enumerate(rows.top(grid)):
            if len(columns := rows.match(headings, _COLUMNS)) == 2:
                table = rows.Table(file.name, grid, header, headings)
                cells = ((row[columns["speaker"]], row[columns["role"]]) for _, row in table)
                return _listed(cells, file)
    for grid in grids:
        filled = (list(filter(None, row)) for row in rows.top(grid))
        if any(len(row) == 2 and rows.key(row[1]) in _WORDS for row in filled):
            return _listed(_without_header(grid, file), file)
    raise UserError(
        f"{file.name} needs two columns: a speaker, and their role (train, validation or test)."
    )


def by_speaker(listed: Iterable[tuple[str, str]], where: str, remedy: str = "") -> dict[str, Role]:
    """`where` names the list in errors, and `remedy` is another way out of them."""
    roles: dict[str, Role] = {}
    for speaker, word in listed:
        if (role := _WORDS.get(rows.key(word))) is None:
            raise UserError(
                f"In {where}, {word[:40]!r} is no role. Use train, validation or test.{remedy}"
            )
        if roles.setdefault(speaker, role) != role:
            raise UserError(
                f"In {where}, {speaker[:40]} is both for {roles[speaker].name.lower()} and for "
                f"{role.name.lower()}. A newcomer is someone that training never saw, so give each "
                f"speaker one role.{remedy}"
            )
    return roles


def _without_header(grid: rows.Grid, file: File) -> Iterable[tuple[object, object]]:
    has_begun = False  # above the first speaker, there may be a title
    for number, row in enumerate(grid(), start=1):
        cells = list(filter(rows.plain, row))
        has_begun |= len(cells) == 2 and rows.key(rows.plain(cells[1])) in _WORDS
        if has_begun and len(cells) == 2:
            yield cells[0], cells[1]
        elif has_begun and cells:
            raise UserError(f"Row {number} of {file.name} needs a speaker and a role, and no more.")


def _listed(cells: Iterable[tuple[object, object]], file: File) -> list[tuple[str, str]]:
    found = [(rows.identifier(speaker, file.name), rows.plain(word)) for speaker, word in cells]
    if not (listed := [(speaker, word) for speaker, word in found if speaker]):
        raise UserError(f"{file.name} lists no speaker.")
    return listed
