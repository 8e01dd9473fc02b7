"""Reads a table's rows and cells, whichever kind of file holds it."""

import csv
import io
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import Any

import chardet
import pyarrow as pa
import pyarrow.parquet as pq
from python_calamine import CalamineError, CalamineWorkbook

from core.errors import UserError
from core.importing.messages import tidy_name
from core.importing.readers import exports
from core.importing.readers.exports import File

JSON = (".jsonl", ".ndjson", ".json")
SHEETS = (".xlsx", ".xlsm", ".xls", ".ods")
SUFFIXES = (".csv", ".tsv", ".txt", ".parquet", *JSON, *SHEETS)
TOP = 30  # rows in which the header is looked for
MAX_KEYS = 1000  # of a JSON table
ROUNDED = re.compile(r"\d[.,]\d{1,8}E\+\d\d")  # how a spreadsheet saves a long number
# What Excel saves text in, on Windows, on a Mac and as "MS-DOS", and what Unix programs once did.
_CODE_PAGES = (
    *(f"cp{number}" for number in (*range(1250, 1259), 874, 932, 949, 850, 866)),
    *("gb18030", "big5", "mac-roman", "euc-jp", "iso8859-2", "koi8-r", "koi8-u"),
)
_SAMPLE = 200_000  # bytes of the lines that are not all ASCII, by which a code page is told
_BLIND_GUESS = 0.03  # chardet's confidence is low for any short text, but under this it has no clue
Grid = Callable[[], Iterator[Sequence[Any]]]  # reads the rows from the top, each time it is called
Roles = Mapping[str, Sequence[str]]  # patterns for the `key` of a column's name, likeliest first


@dataclass(frozen=True)
class Table:
    """A file or a sheet, read with one separator, and with one of its rows as the header."""

    name: str  # of its file or sheet
    grid: Grid
    header: int  # the index of the header's row
    headings: list[str]

    def __iter__(self) -> Iterator[tuple[int, Sequence[Any]]]:
        """Yield (row number, cells) for each filled row below the header, padded to its width."""
        rows = enumerate(self.grid(), start=1)
        _, names = next(islice(rows, self.header, None))
        width = max(n for n, heading in enumerate(self.headings, start=1) if heading)
        for number, row in rows:
            if len(row) > len(names) and any(map(plain, row[width:])):
                raise UserError(
                    f"Row {number} of {self.name} has more cells than the header. Put quotes "
                    "around text that has the separator in it."
                )
            if row != names and any(map(plain, row)):
                yield number, row if len(row) >= len(names) else [*row, *[None] * len(names)]

    def where(self, row: int) -> str:
        return f"row {row} of {self.name}"


def candidates(file: File, separators: str = ",;\t|") -> Iterator[Table]:
    """Yield every way to read a file as a table: by each sheet, separator and row near the top."""
    for name, grid in _grids(file, separators):
        with suppress(BadQuotes):  # a wrong separator may fail to give even the first rows
            for header, row in enumerate(islice(grid(), TOP)):
                yield Table(name, grid, header, list(map(plain, row)))


def _grids(file: File, separators: str) -> Iterator[tuple[str, Grid]]:
    if file.suffix in JSON:
        file.encoding = file.encoding or _code_page(file)
        # A key may be left out where it has no value, so only all the records tell the columns.
        names = list(dict.fromkeys(chain.from_iterable(file.records())))
        yield file.name, partial(_json, file, names)
    elif file.suffix == ".parquet":
        yield file.name, partial(_parquet, file)
    elif file.suffix in SHEETS:
        for name, sheet in (book := _workbook(file)).items():
            yield file.name if len(book) == 1 else f"{file.name} ({name})", partial(iter, sheet)
    else:
        file.encoding = file.encoding or _code_page(file)
        yield from ((file.name, partial(delimited, file, separator)) for separator in separators)


def _code_page(file: File) -> str | None:
    """Detect the code page of a table's text, or give None for one in UTF-8 or UTF-16.

    chardet's first choice alone won't do. Whatever its options, it garbles a table in UTF-8 for
    one bad byte, and Western tables with few accents.
    """
    sample = bytearray()
    with file.binary() as stream:
        while len(sample) < _SAMPLE and (line := stream.readline(_SAMPLE)):
            sample += b"" if line.isascii() else line  # much ASCII would drown the rest
    as_utf8 = sample.decode(errors="replace")
    is_mostly_utf8 = 2 * as_utf8.count("\ufffd") <= sum(character > "~" for character in as_utf8)
    if is_mostly_utf8 or sample.startswith(exports.UTF16_MARKS):
        return None
    ranked = chardet.detect_all(
        sample, ignore_threshold=True, include_encodings=_CODE_PAGES, no_match_encoding=None
    )
    best = ranked[0]
    # A few accents, as in "café", fit several code pages about as well. Western is commonest.
    close = [each["encoding"] for each in ranked if each["confidence"] > 0.8 * best["confidence"]]
    if "Windows-1252" in close:
        return "Windows-1252"
    if not best["encoding"] or best["confidence"] < _BLIND_GUESS:
        raise file.unknown_encoding()
    return best["encoding"]


def match(headings: Sequence[str], roles: Roles, given: Mapping[str, int] = {}) -> dict[str, int]:
    """Map each role to the first column whose heading fits its patterns, tried in order.

    The roles in `given` keep their columns. No column gets two roles, and a role may get none.
    """
    keys, columns = list(map(key, headings)), dict(given)
    for role, patterns in roles.items():
        fitting = (n for p in patterns for n, k in enumerate(keys) if k and re.fullmatch(p, k))
        column = next((n for n in fitting if n not in columns.values()), None)
        if column is not None:
            columns.setdefault(role, column)
    return columns


def key(label: Any) -> str:
    """Spell a heading or a type in lower case, without spaces or punctuation, to compare it."""
    folded = unicodedata.normalize("NFKC", plain(label)[:200]).casefold()
    return re.sub(r"[\W_]+", "", folded) or folded.strip()  # a column may be called #


def plain(cell: Any) -> str:
    """A cell as text: empty for a missing value, and "7" for a spreadsheet's 7.0."""
    if isinstance(cell, str):
        return cell.strip()
    if cell is None or cell != cell:
        return ""
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def identifier(cell: Any, where: str) -> str | None:
    """A cell as a normalised id, or None if empty. One that a spreadsheet rounded is refused.

    `where` names the cell's place for that error.
    """
    text = plain(cell)
    if (isinstance(cell, float) and abs(cell) >= 2**53) or ROUNDED.fullmatch(text):
        raise UserError(
            f"The id {text} in {where} was rounded by a spreadsheet. Export it again, with that "
            "column as text."
        )
    if text.isascii() and text.isalnum():  # most are, and need no more work
        return text
    if text.isdecimal():  # typed with a Chinese or Japanese keyboard
        return unicodedata.normalize("NFKC", text)
    return text[:-2] if re.fullmatch(r"\d+[.,]0", text) else tidy_name(text) or None


class BadQuotes(UserError):
    """A delimited file has a quotation mark where none can be, with the separator in use."""


def delimited(file: File, separator: str) -> Iterator[Sequence[Any]]:
    csv.field_size_limit(exports.MAX_LINE)
    rows = csv.reader(file.lines(), delimiter=separator, skipinitialspace=True, strict=True)
    done = 0
    try:
        for row in rows:
            yield row
            done = rows.line_num
    except csv.Error as error:
        raise BadQuotes(
            f"Line {done + 1} of {file.name} has a stray quote ({error}). Put the text in quotes, "
            'and write "" for each inside it.'
        ) from error


def _json(file: File, names: list[str]) -> Iterator[Sequence[Any]]:
    if len(names) > MAX_KEYS:
        raise UserError(f"{file.name} has over {MAX_KEYS:,} different keys, so it is no table.")
    yield names
    for record in file.records():
        yield [record.get(name) for name in names]


def _parquet(file: File) -> Iterator[Sequence[Any]]:
    with file.binary() as stream:
        try:
            table = pq.ParquetFile(stream, pre_buffer=False)
            yield table.schema_arrow.names
            for batch in table.iter_batches(10_000, use_threads=False):
                yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)
        except pa.ArrowException as error:
            raise UserError(f"Can't read {file.name} as Parquet: {error}.") from error


def _workbook(file: File) -> dict[str, list[list[Any]]]:
    if file.suffix != ".xls":
        exports.check_archive(file)
    try:
        with CalamineWorkbook.from_filelike(io.BytesIO(file.read_bytes())) as book:
            return {name: book.get_sheet_by_name(name).to_python() for name in book.sheet_names}
    except CalamineError as error:
        raise UserError(f"Can't read {file.name} as a spreadsheet: {error}.") from error
