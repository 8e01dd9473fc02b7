"""Reads times, however they are spelt. One without a zone is taken as UTC.

A column is read as a whole: only its other cells can tell what 01/02/2024 or 45365.75 means.
"""

import math
import re
import unicodedata
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime
from decimal import Decimal
from functools import lru_cache
from itertools import pairwise
from typing import Any

from dateutil import parser

from core.errors import UserError
from core.importing.messages import tidy_name
from core.importing.readers import clocks
from core.importing.readers.clocks import DAY
from core.importing.readers.rows import ROUNDED, plain

Where = Callable[[int], str]  # says where a cell is, from its place in the column

FIRST_YEAR = 1980  # before it, a year is a placeholder such as 1900 or 1970, or a misreading
LAST_YEAR = date.today().year + 10
DATE = r"\d{1,4}(?:[./-] ?|[年년] ?)\d\d?(?:[./-] ?|[月월] ?)\d{1,4}[.日일]?"
_DATE_FIRST = re.compile(rf"(?P<date>{DATE})(?!\d)(?P<clock>.*)")
_DATE_LAST = re.compile(rf"(?P<clock>\D*{clocks.DIGITS}\D*?),? (?P<date>{DATE})")
_CLOCK_AMONG_WORDS = re.compile(r"(?<![\d.:+-])\d\d?[:.]\d\d(?:[:.]\d\d(?:\.\d+)?)?(?![\d.])")
_RUN_TOGETHER = re.compile(r"((?:19|20)\d\d(?:0\d|1[0-2])[0-3]\d)((?:\d\d){0,3})(?:\d{3})?")
_YEAR_LAST = re.compile(r"[0-3]?\d[0-3]\d(?:19|20)\d\d")
_THOUSANDS = re.compile(r"\d{1,3}([,. ])\d{3}(?:(?:\1\d{3})+|(?!\1)[.,]\d+)")
_WHOLE = re.compile(r"\d{5,20}[.,]0|\d[.,]\d{1,20}E\+\d\d")  # as 12345.0 or 1.2345E+04 may be
_DAY_ZERO = re.compile(r"^(?:1899-12-3[01]|1900-01-01)[ T](?!00:00:00)")  # under a time of day
_SPREADSHEET_1970 = 25_569  # a spreadsheet counts days from the end of 1899
_EARLIEST = datetime(FIRST_YEAR, 1, 1, tzinfo=UTC).timestamp()
_LATEST = datetime(LAST_YEAR + 1, 1, 1, tzinfo=UTC).timestamp()
_ORDERS = {"day-first": (2, 1, 0), "month-first": (2, 0, 1), "year-first": (0, 1, 2)}
_REMEDY = "Write it as 2024-03-31 14:05."


class BadTime(UserError):
    pass


def column(
    cells: Sequence[str], where: Where, order: str | None = None, rising: bool = False
) -> list[float | None]:
    """Seconds since 1970, or None for an empty cell.

    `order` is the user's word on dates such as 01/02/2024. If the cells are known to be `rising`,
    that can settle it too.
    """
    read: Callable[[str], float]
    filled = list(filter(None, cells))
    if all(map(_RUN_TOGETHER.fullmatch, filled)):
        read = _run_together
    elif all(_number(cell) is not None for cell in filled):
        numbers = [number for number in map(_number, filled) if number is not None]
        if _plausible(_from_days(min(numbers))) and _plausible(_from_days(max(numbers))):
            read = lambda cell: _from_days(_number(cell) or 0)  # noqa: E731
        elif max(numbers) < _EARLIEST and not all(map(_YEAR_LAST.fullmatch, filled)):
            return list(map(_number, cells))  # turns, or seconds from the start: they have no year
        else:
            read = _moment
    elif all(map(clocks.is_clock, filled)) and not any(map(_DATE_FIRST.fullmatch, filled[:1])):
        return _within_a_day(cells, where)
    else:
        order = order or _date_order(filled, rising)
        read = lambda cell: _moment(cell, order)  # noqa: E731
    return [_checked(read, cell, where, n) if cell else None for n, cell in enumerate(cells)]


def with_clocks(
    days: Sequence[float | None], cells: Sequence[str], where: Where
) -> list[float | None]:
    """Adds a column of times of day to a column of dates."""
    numbers = [_number(cell) for cell in cells if cell]
    fractions = all(number is not None and 0 <= number < 1 for number in numbers)
    # A spreadsheet takes the leading zeros from 000509.
    width = 6 if any(cell.isdecimal() and len(cell) > 4 for cell in cells) else 4

    def read(n: int, cell: str) -> float:
        if fractions:  # of a day, which is how a spreadsheet holds a time
            return round((_number(cell) or 0) * DAY)
        try:
            return clocks.since_midnight(cell.zfill(width) if cell.isdecimal() else cell)
        except ValueError:
            raise BadTime(f"{cell[:40]!r} in {where(n)} is not a time. {_REMEDY}") from None

    return [
        day - day % DAY + read(n, cell) if cell and day is not None else None
        for n, (day, cell) in enumerate(zip(days, cells, strict=True))
    ]


def cell_text(cell: Any) -> str:
    """A cell as `column` takes it, without what a spreadsheet or a keyboard did to it."""
    text = plain(cell)
    if not text.isascii():
        text = unicodedata.normalize("NFKC", tidy_name(text))
        text = re.sub(r"\d", lambda digit: str(int(digit[0])), text)
    if ":" in text:
        return _DAY_ZERO.sub("", text)
    if text.lower() in ("nat", "nan", "na", "n/a", "null", "none"):
        return ""
    if grouped := _THOUSANDS.fullmatch(text):
        text = text.replace(grouped[1], "")
    if _WHOLE.fullmatch(text) and not ROUNDED.fullmatch(text):
        number = Decimal(text.replace(",", "."))
        return str(int(number)) if number == int(number) else text
    return text


def has_date(text: str) -> bool:
    """Whether it spells out a date, with or without a time of day."""
    if _number(text) is None and len(text) < 60:
        for order in _ORDERS:
            with suppress(ValueError, OverflowError):
                if _plausible(_moment(text, order)):
                    return True
    return False


def is_epoch(text: str) -> bool:
    """Whether it is a number of seconds, or of something finer, since 1970, or digits of a date."""
    number = _number(text)
    return number is not None and bool(_RUN_TOGETHER.fullmatch(text) or _plausible(_epoch(number)))


def seconds(cell: Any) -> float | None:
    """One time that a program wrote, as a number or in ISO 8601. Raises ValueError."""
    text = plain(cell)
    return _moment(text) if text else None


def _checked(read: Callable[[str], float], cell: str, where: Where, n: int) -> float:
    try:
        moment = read(cell)
    except (ValueError, OverflowError):
        raise BadTime(f"{cell[:40]!r} in {where(n)} is not a time. {_REMEDY}") from None
    if ROUNDED.fullmatch(cell):
        raise BadTime(
            f"The time {cell} in {where(n)} was rounded by a spreadsheet. Export it again, with "
            "that column as text."
        )
    if not _plausible(moment):
        year = 1970 + math.floor(moment / (365.2425 * DAY) + 0.003)
        lands = f"would be in the year {year}" if year > 1 else "has no year"
        raise BadTime(f"The time {cell[:40]!r} in {where(n)} {lands}. {_REMEDY}")
    return moment


def _plausible(moment: float) -> bool:
    return _EARLIEST <= moment < _LATEST


def _number(text: str) -> float | None:
    try:
        number = float(text.replace(",", "."))
    except ValueError:
        return None
    return number if math.isfinite(number) and "_" not in text else None


def _epoch(number: float) -> float:
    while abs(number) > 1e11:  # milliseconds, or finer
        number /= 1000
    return number


def _from_days(days: float) -> float:
    return round((min(max(days, 0), 1e6) - _SPREADSHEET_1970) * DAY)


def _run_together(text: str) -> float:
    found = _RUN_TOGETHER.fullmatch(text)
    assert found
    return _since_1970(datetime.fromisoformat(f"{found[1]}T{found[2] or '00'}"))


def _within_a_day(cells: Sequence[str], where: Where) -> list[float | None]:
    """Times of day with no date tell the order only as long as no day ends among them."""
    found = {n: clocks.since_midnight(cell) for n, cell in enumerate(cells) if cell}
    steps = [(n, found[n] > found[m]) for m, n in pairwise(found) if found[n] != found[m]]
    for n, forward in steps:
        if forward != steps[0][1]:
            raise BadTime(
                f"The time {cells[n]!r} in {where(n)} is out of order, and has no date to place it "
                "by. Name the column of dates with --column date=NAME."
            )
    return [found.get(n) for n in range(len(cells))]


def _moment(text: str, order: str = "day-first") -> float:
    if (number := _number(text)) is not None:
        return _epoch(number)
    # Python would take the dots of 18.05.09 for a fraction of an hour, and 18-05 for a zone.
    if text[13:14] not in (".", "-"):
        with suppress(ValueError):
            return _since_1970(datetime.fromisoformat(text))
    if found := _split(text):
        clock = found["clock"].strip(" ,")
        return _day(found["date"], order) + (clocks.since_midnight(clock) if clock else 0)
    # The parser is slow, so it gets each day once, at one o'clock, to which it may add a PM.
    if found := _CLOCK_AMONG_WORDS.search(text):
        since = clocks.since_midnight(found[0])
        if re.search(r"(?i)\d ?[ap]\.?m\b", text):
            since %= 12 * clocks.HOUR
        return _in_words(f"{text[: found.start()]}1:00{text[found.end() :]}") + since - clocks.HOUR
    return _in_words(text)


def _split(text: str) -> re.Match[str] | None:
    """The date in figures, and the time of day, in whichever order they come."""
    return _DATE_LAST.fullmatch(text) or _DATE_FIRST.fullmatch(text)


@lru_cache(2**15)
def _day(text: str, order: str) -> float:
    parts = re.findall(r"\d+", text)
    year, month, day = (
        int(parts[n]) for n in _ORDERS["year-first" if len(parts[0]) > 2 else order]
    )
    if year < 100 and max(map(len, parts)) <= 2:
        year += 2000 if 2000 + year <= LAST_YEAR else 1900
    elif _plausible((year - 543 - 1970) * 365.25 * DAY):
        year -= 543  # Thailand counts from the Buddha
    return _since_1970(datetime(year, month, day))


def _date_order(cells: Sequence[str], rising: bool) -> str:
    """Which part of the dates in figures is the day, for those that don't open with a year."""
    matches = (_split(cell) for cell in cells if not cell[:4].isdecimal())
    dates = [found["date"] for found in matches if found]
    parts = {text: re.findall(r"\d+", text) for text in dict.fromkeys(dates)}
    if not parts:
        return "day-first"
    first, second, third = (set(map(int, place)) for place in zip(*parts.values(), strict=True))
    if max(third) <= 31 and max(second) <= 12 and len(third) > max(len(first), len(second)):
        return "year-first"  # as in 24/03/14: days change more often than years
    if max(first) > 12 and max(second) > 12:
        raise UserError(
            "Some dates have the day first, and some the month. Write them all one way."
        )
    if max(second) > 12:
        return "month-first"
    unsure = [text for text, (a, b, _) in parts.items() if int(a) != int(b)]
    if max(first) > 12 or not unsure or "." in unsure[0]:  # with dots, the day all but always leads
        return "day-first"
    if rising:
        with suppress(ValueError):
            fitting = [
                order
                for order in ("day-first", "month-first")
                if all(_day(a, order) <= _day(b, order) for a, b in pairwise(dates))
            ]
            if len(fitting) == 1:
                return fitting[0]
    raise UserError(
        f"The date {unsure[0]!r} can be read two ways. Add --dates day-first or --dates "
        "month-first."
    )


@lru_cache(2**15)
def _in_words(text: str) -> float:
    """A date with no year comes out in the year 1."""
    with warnings.catch_warnings(action="ignore"):  # of a zone's name that it does not know
        return _since_1970(parser.parse(text[:100], default=datetime(1, 1, 2), tzinfos=_zone))


def _zone(name: str | None, offset: int | None) -> int:
    """Left to itself, the parser would read a zone's name by this machine's settings."""
    return offset or 0


def _since_1970(moment: datetime) -> float:
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
