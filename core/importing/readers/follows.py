"""Who follows whom: two columns, with or without a header."""

from pathlib import Path

from core.errors import UserError
from core.importing.readers import rows
from core.importing.readers.options import Options

_ROLES = {
    "follower": "follower follower_id source from user speaker".split(),
    "followed": "followed followed_id followee following follows target to friend".split(),
}


def read(path: Path, options: Options) -> list[tuple[str, str]]:
    if not path.is_file():
        raise UserError(f"{path} is not a file. Give a table of who follows whom.")
    found = [(a, b) for a, b in _pairs(path, options) if a and b and a != b]
    if not found:
        raise UserError(f"{path.name} needs two columns: the follower, and whom they follow.")
    if options.undirected:
        return [*found, *((b, a) for a, b in found)]
    folded = {(a.casefold(), b.casefold()) for a, b in found}
    if folded.isdisjoint((b, a) for a, b in folded):
        raise UserError(
            f"In {path.name} no two people follow each other, so nobody would have a friend. If "
            "each line is a friendship, add --undirected."
        )
    return found


def _pairs(path: Path, options: Options) -> list[tuple[str | None, ...]]:
    tops = {grid: rows.top(grid) for grid in rows.grids(path, options.encoding, ",;\t| ")}
    for grid, top in tops.items():
        for header, names in enumerate(top):
            if len(columns := rows.match(names, _ROLES)) == 2:
                table = rows.Table(path, grid, header, columns)
                return [
                    tuple(rows.identifier(c[role], where) for role in _ROLES) for where, c in table
                ]
    grid = max(tops, key=lambda grid: sum(len(row) == 2 for row in tops[grid]))
    filled = (list(filter(rows.plain, row)) for row in grid())
    return [tuple(rows.identifier(c, path.name) for c in row) for row in filled if len(row) == 2]
