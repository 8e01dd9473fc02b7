"""Reads a column of times, however they are spelt. One without a zone is taken as UTC."""

import math
import re
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, date, datetime
from functools import cached_property, lru_cache
from typing import Any

from dateutil import parser

from core.errors import UserError
from core.importing.readers.rows import plain

_NUMERIC = re.compile(r"(\d\d?)([./-])(\d\d?)\2(\d{4}|\d\d)\b,?(.*)")
_CHINESE = str.maketrans("年月日", "-- ")
_EPOCH = datetime(1970, 1, 1)


class Clock:
    """`column` reads all the cells anew. Only a date such as 01/02/2024 calls for that."""

    def __init__(self, order: str | None, column: Callable[[], Iterable[Any]]) -> None:
        self._order, self._column = order, column

    def __call__(self, cell: Any, where: str) -> float | None:
        text = plain(cell)
        try:
            if not (found := _NUMERIC.fullmatch(text)):
                return seconds(cell)
            day = _parsed(f"{found[1]}/{found[3]}/{found[4]}", self._day_first)
            return day + (_parsed(found[5]) if found[5].strip() else 0)
        except (ValueError, OverflowError):
            raise UserError(
                f"{text[:40]!r} in {where} is not a time. Write it as 2024-03-31 14:05, or leave "
                "the column out."
            ) from None

    @cached_property
    def _day_first(self) -> bool:
        if self._order:
            return self._order == "day-first"
        unsure, orders = "", set()
        for found in filter(None, (_NUMERIC.match(plain(cell)) for cell in self._column())):
            first, second = int(found[1]), int(found[3])
            if (
                max(first, second) > 12 or found[2] == "."
            ):  # nobody writes the month first with dots
                orders.add(second <= 12)
            elif first != second:
                unsure = unsure or found[0]
        if len(orders) > 1:
            raise UserError(
                "Some dates have the day first, and some the month. Write them all one way."
            )
        if unsure and not orders:
            raise UserError(
                f"The date {unsure!r} can be read two ways. Add --dates day-first or --dates "
                "month-first."
            )
        return True in orders


def seconds(cell: Any) -> float | None:
    """Raises ValueError."""
    if not (text := cell.isoformat() if isinstance(cell, date) else plain(cell)):
        return None
    with suppress(ValueError):
        if math.isfinite(number := float(text.replace(",", "."))):
            while abs(number) > 1e11:  # milliseconds, or finer
                number /= 1000
            return number
    try:
        return _since_1970(datetime.fromisoformat(text))
    except ValueError:
        return _parsed(text.translate(_CHINESE))


@lru_cache(2**17)  # the parser is slow, and days and times of day recur
def _parsed(text: str, day_first: bool = False) -> float:
    with warnings.catch_warnings(action="ignore"):  # of a zone's name that it does not know
        return _since_1970(parser.parse(text[:100], default=_EPOCH, dayfirst=day_first))


def _since_1970(moment: datetime) -> float:
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
