"""Who follows whom: two columns, with or without a header."""

from core.errors import UserError
from core.importing.readers import rows
from core.importing.readers.exports import File
from core.importing.readers.options import Options

_ROLES = {
    "follower": "follower followerid source from user speaker".split(),
    "followed": "followed followedid followee following follows target to friend".split(),
}


def read(file: File, options: Options) -> list[tuple[str, str]]:
    found = [(a, b) for a, b in _pairs(file) if a and b and a != b]
    if not found:
        raise UserError(f"{file.name} needs two columns: the follower, and whom they follow.")
    if options.undirected:
        return [*found, *((b, a) for a, b in found)]
    folded = {(a.casefold(), b.casefold()) for a, b in found}
    if folded.isdisjoint((b, a) for a, b in folded):
        raise UserError(
            f"In {file.name} no two people follow each other, so nobody would have a friend. If "
            "each line is a friendship, add --undirected."
        )
    return found


def _pairs(file: File) -> list[tuple[str | None, ...]]:
    grids = (grid for ways in rows.sheets(file, ",;\t| ").values() for grid in ways)
    tops = {grid: rows.top(grid) for grid in grids}
    for grid, top in tops.items():
        for header, headings in enumerate(top):
            if len(columns := rows.match(headings, _ROLES)) == 2:
                table = rows.Table(file.name, grid, header, headings)
                return [
                    tuple(rows.identifier(row[columns[role]], table.where(n)) for role in _ROLES)
                    for n, row in table
                ]
    grid = max(tops, key=lambda grid: sum(len(list(filter(None, row))) == 2 for row in tops[grid]))
    filled = (list(filter(rows.plain, row)) for row in grid())
    return [tuple(rows.identifier(c, file.name) for c in row) for row in filled if len(row) == 2]
