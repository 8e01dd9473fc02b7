"""Finds a table's header, and reads its rows, whichever kind of file holds it."""

import csv
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from python_calamine import CalamineError, CalamineWorkbook

from core.errors import UserError
from core.importing.readers import files

JSON = (".jsonl", ".ndjson", ".json")
SHEETS = (".xlsx", ".xlsm", ".xls", ".ods")
SUFFIXES = (".csv", ".tsv", ".txt", ".parquet", *JSON, *SHEETS)
TOP = 30  # rows in which the header is looked for
Grid = Callable[[], Iterator[Sequence[Any]]]  # reads the rows from the top, each time it is called
Roles = Mapping[str, Sequence[str]]  # the names that a column may have, likeliest first


@dataclass(frozen=True)
class Table:
    path: Path
    grid: Grid
    header: int  # its row
    columns: dict[str, int]  # by role

    def __iter__(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """Each row that has anything, by role, and where it is, in words."""
        rows, name = enumerate(self.grid(), start=1), self.path.name
        _, names = next(islice(rows, self.header, None))
        width = max(n for n, cell in enumerate(names, start=1) if plain(cell))
        for number, row in rows:
            if len(row) > len(names) and any(map(plain, row[width:])):
                raise UserError(
                    f"Row {number} of {name} has more cells than the header. Put quotes around "
                    "text that has the separator in it."
                )
            cells = {role: row[n] if n < len(row) else None for role, n in self.columns.items()}
            if row != names and any(map(plain, cells.values())):
                yield f"row {number} of {name}", cells


def grids(path: Path, encoding: str | None, separators: str = ",;\t|") -> list[Grid]:
    """The ways to read the file: one for each sheet, or for each separator that it might have."""
    files.check_size(path)
    kind = files.suffix(path)
    if kind in JSON:
        return [partial(_json, path, encoding)]
    if kind == ".parquet":
        return [partial(_parquet, path)]
    if kind in SHEETS:
        return [partial(iter, sheet) for sheet in _sheets(path)]
    with files.text(path, encoding) as file:
        encoding = file.encoding
    return [partial(_delimited, path, encoding, separator) for separator in separators]


def top(grid: Grid) -> list[Sequence[Any]]:
    """The first rows. A wrong separator may fail to give even those."""
    found: list[Sequence[Any]] = []
    try:
        found.extend(islice(grid(), TOP))
    except BadQuotes:
        return found
    return found


def match(names: Sequence[Any], roles: Roles) -> dict[str, int]:
    """Whatever their case, spacing and punctuation. No column gets two roles."""
    keys = [key(plain(name)) for name in names]
    found: dict[str, int] = {}
    for role, aliases in sorted(roles.items(), key=lambda item: len(item[1])):  # the mapped first
        free = (
            keys.index(a)
            for a in map(key, aliases)
            if a in keys and keys.index(a) not in found.values()
        )
        if (column := next(free, None)) is not None:
            found[role] = column
    return found


def key(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold())


def plain(cell: Any) -> str:
    """A cell as text. A spreadsheet holds the number 7 as 7.0."""
    if isinstance(cell, str):
        return cell.strip()
    if cell is None or cell != cell:
        return ""
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def identifier(cell: Any, where: str) -> str | None:
    found = plain(cell)
    if (isinstance(cell, float) and abs(cell) >= 2**53) or re.fullmatch(r"\d[.,]\d+E\+\d\d", found):
        raise UserError(
            f"The id {found} in {where} was rounded by a spreadsheet. Export it again, with that "
            "column as text."
        )
    if found.isdecimal() and not found.isascii():  # typed with a Chinese or Japanese keyboard
        return unicodedata.normalize("NFKC", found)
    return found.removesuffix(".0") if re.fullmatch(r"\d+\.0", found) else found or None


class BadQuotes(UserError):
    pass


def _delimited(path: Path, encoding: str, separator: str) -> Iterator[Sequence[Any]]:
    csv.field_size_limit(files.MAX_LINE)

    def reader(quoting: Any) -> Any:
        lines = files.lines(path, encoding)
        return csv.reader(
            lines, delimiter=separator, quoting=quoting, skipinitialspace=True, strict=True
        )

    rows, done = reader(csv.QUOTE_MINIMAL), 0
    try:
        for row in rows:
            yield row
            done = rows.line_num
    except csv.Error as error:
        if separator != "\t":
            raise BadQuotes(
                f"Line {done + 1} of {path.name} has a stray quote ({error}). Put the text in "
                'quotes, and write "" for each inside it.'
            ) from error
        yield from islice(reader(csv.QUOTE_NONE), done, None)  # many programs write TSV unquoted


def _json(path: Path, encoding: str | None) -> Iterator[Sequence[Any]]:
    records = files.records(path, encoding)
    first = list(islice(records, 1000))
    names = list(dict.fromkeys(chain.from_iterable(first)))
    yield names
    for record in chain(first, records):
        yield [record.get(name) for name in names]


def _parquet(path: Path) -> Iterator[Sequence[Any]]:
    try:
        with pq.ParquetFile(path) as file:
            yield file.schema_arrow.names
            for batch in file.iter_batches(10_000):
                yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)
    except pa.ArrowException as error:
        raise UserError(f"Can't read {path.name} as Parquet: {error}.") from error


def _sheets(path: Path) -> list[list[list[Any]]]:
    if path.suffix.lower() != ".xls":
        with files.opened_zip(path):  # only for its limits
            pass
    try:
        with CalamineWorkbook.from_path(path) as book:
            return [book.get_sheet_by_name(name).to_python() for name in book.sheet_names]
    except CalamineError as error:
        raise UserError(f"Can't read {path.name} as a spreadsheet: {error}.") from error
