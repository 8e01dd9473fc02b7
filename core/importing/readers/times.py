"""Reads times, however they are spelt. One without a zone is taken as UTC.

A column is read as a whole: only its other cells can tell what 01/02/2024 or 45365.75 means.
"""

import math
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import cache, lru_cache, partial
from itertools import pairwise
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from core.errors import Option, UserError
from core.importing import data_of
from core.importing.messages import tidy_name
from core.importing.readers.rows import ROUNDED, plain

Where = Callable[[int], str]  # names a cell's place for an error, from its row's number

HOUR, DAY = 3600, 86_400  # seconds
_WORDS = data_of(__file__)
_FIRST_HOUR = {
    word: int(hour)
    for hour, words in _WORDS["periods"].items()
    for word in words.casefold().split()
}
CLOCK = r"\d\d?(?:[:.]| ?h ?|[时時시] ?)\d\d(?:[:.分]\d\d)?"
_ZONE = "(?-i:[A-Z]{1,4}T|UTC|MSK|MES?Z)"
_ZONES = {"Z": 0, "UTC": 0, "IST": 19_800}  # dateparser knows the rest, but takes IST for Israel's
_NAMED_ZONE = re.compile(r" ?[\[(]?\b([A-Z][A-Za-z]+(?:/[A-Z][\w+-]*){1,2})[])]?$")  # Asia/Tokyo
_OWN_OFFSET = re.compile(rf":[\d.]+(?i: ?[ap]m)? ?(?:Z|{_ZONE}|[+-]\d)")
_TIME_OF_DAY = re.compile(
    r"(?P<before>\D*?)(?P<hour>\d\d?)"
    r"(?:(?:[:.-]| ?h ?|[时時시] ?)(?P<minute>\d\d)(?:[:.分-](?P<second>\d\d(?:[.,]\d+)?))?)?"
    r"[分秒분]?(?P<after>\D*?)"
    rf" ?(?P<zone>Z|{_ZONE})?(?: ?(?P<sign>[+-])(?P<hours>\d\d?):?(?P<minutes>\d\d)?)?"
    r"(?: \(\D+\))?",
    re.IGNORECASE,
)
_CLOCK_RUN_TOGETHER = re.compile(r"(\d\d?)(\d\d)(\d\d)?")  # 180509

FIRST_YEAR = 1980  # before it, a year is a placeholder such as 1900 or 1970, or a misreading
LAST_YEAR = date.today().year + 10
DATE = r"\d{1,4}(?:[./-] ?|[年년] ?)\d\d?(?:[./-] ?|[月월] ?)\d{1,4}[.日일]?"
_DATE_FIRST = re.compile(rf"(?P<date>{DATE})(?!\d)(?P<clock>.*)")
_DATE_LAST = re.compile(rf"(?P<clock>\D*{CLOCK}\D*?),? (?P<date>{DATE})")
_CLOCK_AMONG_WORDS = re.compile(
    r"(?<![\d.:+-])\d\d?[:.h]\d\d(?:[:.]\d\d(?:\.\d+)?)?(?![\d.])(?i: ?[ap]\.? ?m\b\.?)?"
    rf"(?: ?{_ZONE}\b)?(?: ?[+-]\d\d?(?::?\d\d)?\b)?(?: \(\D+\))?"
)
ERA = "|".join(map(re.escape, _WORDS["eras"]))
_IN_ERA = re.compile(
    rf"(?<![^ ./-])(?<!\d )(?P<era>{ERA}) ?(?P<year>\d+)"
    rf"|(?P<day>\d[./-]\d\d?[./-])(?P<year_first>\d+) (?P<era_last>{ERA})(?!\w)"
)
_RUN_TOGETHER = re.compile(r"((?:19|20)\d\d(?:0\d|1[0-2])[0-3]\d)((?:\d\d){0,3})(?:\d{3})?")
_YEAR_LAST = re.compile(r"[0-3]?\d[0-3]\d(?:19|20)\d\d")  # 14032024, which is no count
_THOUSANDS = re.compile(r"\d{1,3}([,. ])\d{3}(?:(?:\1\d{3})+|(?!\1)[.,]\d+)")  # 45,365.75
_WHOLE = re.compile(r"\d{5,20}[.,]0|\d[.,]\d{1,20}E\+\d\d")  # as 12345.0 or 1.2345E+04 may be
_DAY_ZERO = re.compile(r"^(?:1899-12-3[01]|1900-01-01)[ T](?!00:00:00)")  # a dummy date
_SPREADSHEET_1970 = 25_569  # a spreadsheet counts days from the end of 1899
_EARLIEST = datetime(FIRST_YEAR, 1, 1, tzinfo=UTC).timestamp()
_LATEST = datetime(LAST_YEAR + 1, 1, 1, tzinfo=UTC).timestamp()
_ORDERS = {"day-first": (2, 1, 0), "month-first": (2, 0, 1), "year-first": (0, 1, 2)}
_REMEDY = "Write it as 2024-03-31 14:05."


class BadTime(UserError):
    """A table's cell is no time, or not one at which a message could have been written."""


def column(cells: Mapping[int, str], where: Where, order: str | None = None) -> dict[int, float]:
    """Turn a column's filled cells, by row, into seconds since 1970, or raise a UserError.

    Small numbers, such as those of turns, are kept as they are, and times of day become seconds
    since midnight. `order` is "day-first" or "month-first", if the user has said how to read
    01/02/2024.
    """
    read: Callable[[str], float]
    texts = list(cells.values())
    if all(map(_RUN_TOGETHER.fullmatch, texts)):
        read = _run_together
    elif all(_number(text) is not None for text in texts):
        numbers = {row: _number(text) or 0 for row, text in cells.items()}
        if all(_plausible(_from_days(days)) for days in numbers.values()):
            return {row: _from_days(days) for row, days in numbers.items()}
        if max(numbers.values()) < _EARLIEST and not all(map(_YEAR_LAST.fullmatch, texts)):
            return numbers  # turns, or seconds from the start: they have no year
        read = _moment
    elif all(map(is_clock, texts)) and not _DATE_FIRST.fullmatch(texts[0]):
        return _within_a_day(cells, where)
    else:
        read = partial(_moment, order=order or _date_order(texts, is_chat=False))
    return {row: _checked(read, text, where(row)) for row, text in cells.items()}


def stamps(texts: Sequence[str], order: str | None) -> list[float | None]:
    """Turn a chat's timestamps into seconds since 1970, with None for a damaged one."""
    cells = list(map(cell_text, texts))
    order = order or _date_order(cells, is_chat=True)
    return [_plausible_moment(cell, order) if _split(cell) else None for cell in cells]


def with_clocks(
    days: dict[int, float], clocks: Mapping[int, str], where: Where
) -> dict[int, float]:
    """Add times of day to the dates that `column` gave, by row. A row lacking either is omitted."""
    numbers = map(_number, clocks.values())
    # A spreadsheet holds a time as a fraction of a day, and takes the leading zeros from 000509.
    are_fractions = all(number is not None and 0 <= number < 1 for number in numbers)
    width = 6 if any(clock.isdecimal() and len(clock) > 4 for clock in clocks.values()) else 4

    def read(midnight: float, clock: str) -> float:
        if are_fractions:
            return midnight + round((_number(clock) or 0) * DAY)
        if zone := _NAMED_ZONE.search(clock):
            return _in_zone(zone, partial(read, midnight))
        return midnight + since_midnight(clock.zfill(width) if clock.isdecimal() else clock)

    return {
        row: _parsed(partial(read, day - day % DAY), clocks[row], where(row))
        for row, day in days.items()
        if row in clocks
    }


def cell_text(cell: Any) -> str:
    """Normalise a cell for parsing as a time: ASCII digits, common-era years, and "" for a null.

    What a spreadsheet added goes too: thousands separators, ".0", and a dummy date before a time.
    """
    text = plain(cell)
    if not text.isascii():
        text = unicodedata.normalize("NFKC", tidy_name(text))
        text = re.sub(r"\d", lambda digit: str(int(digit[0])), text)
    text = _IN_ERA.sub(_common_era, text)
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
    """Whether a text spells out a date, with or without a time of day."""
    could_be = _number(text) is None and len(text) < 60
    return could_be and any(_plausible_moment(text, order) for order in _ORDERS)


def is_epoch(text: str) -> bool:
    """Whether a text is a plausible Unix time, in seconds or finer, or a date such as 20240314."""
    number = _number(text)
    return number is not None and bool(_RUN_TOGETHER.fullmatch(text) or _plausible(_epoch(number)))


def seconds(cell: Any) -> float | None:
    """Parse a Unix time or an ISO 8601 date as seconds since 1970, or None if the cell is empty.

    Raises ValueError for a cell that is no time.
    """
    text = plain(cell)
    return _moment(text) if text else None


@lru_cache(2**17)  # a day has few times, and a file many
def since_midnight(text: str) -> float:
    """Parse a time of day, such as 18.05.09 or 下午6:05, as seconds since midnight.

    A zone's offset is subtracted, so the result may lie outside the day. Raises ValueError.
    """
    if match := _CLOCK_RUN_TOGETHER.fullmatch(text.strip(" T_-")):
        text = ":".join(match.groups("00"))
    if not (match := _TIME_OF_DAY.fullmatch(text.strip())):
        raise ValueError(text)
    hour, minute = int(match["hour"]), int(match["minute"] or 0)
    second = float((match["second"] or "0").replace(",", "."))
    words = {re.sub(r'[\s.,،_"@-]', "", match[side]).casefold() for side in ("before", "after")}
    periods = [_FIRST_HOUR.get(word) for word in words.difference(_WORDS["fillers"])]
    is_whole = (periods or match["minute"]) and None not in periods
    if not is_whole or hour > 24 or minute > 59 or second >= 61:
        raise ValueError(text)
    if periods and periods[0] is not None and hour <= 12:
        hour = (periods[0] + (hour - periods[0]) % 12) % 24
    offset = int(match["hours"] or 0) * HOUR + int(match["minutes"] or 0) * 60
    if match["sign"] == "-":
        offset = -offset
    elif match["zone"] and not match["sign"]:
        offset = _zone_offset(match["zone"].upper())
    return hour * HOUR + minute * 60 + second - offset


def is_clock(text: str) -> bool:
    """Whether a text is a time of day and nothing else. Bare digits, such as 1805, don't count."""
    try:
        since_midnight(text)
    except ValueError:
        return False
    return not re.fullmatch(r"\d+|\d\d-\d\d-\d\d", text)


def _parsed(read: Callable[[str], float], cell: str, where: str) -> float:
    try:
        return read(cell)
    except (ValueError, OverflowError):
        raise BadTime(f"{cell[:40]!r} in {where} is not a time. {_REMEDY}") from None


def _checked(read: Callable[[str], float], cell: str, where: str) -> float:
    """Parse a cell with `read`. Raises BadTime if unreadable, rounded or of an unlikely year."""
    moment = _parsed(read, cell, where)
    if ROUNDED.fullmatch(cell):
        raise BadTime(
            f"The time {cell} in {where} was rounded by a spreadsheet. Export it again, with "
            "that column as text."
        )
    if not _plausible(moment):
        year = 1970 + math.floor(moment / (365.2425 * DAY) + 0.003)
        lands = f"would be in the year {year}" if year > 4 else "has no year"
        raise BadTime(f"The time {cell[:40]!r} in {where} {lands}. {_REMEDY}")
    return moment


def _common_era(match: re.Match[str]) -> str:
    year = int(match["year"] or match["year_first"])
    return f"{match['day'] or ''}{year + _WORDS['eras'][match['era'] or match['era_last']]}"


def _plausible(moment: float) -> bool:
    return _EARLIEST <= moment < _LATEST


def _plausible_moment(text: str, order: str) -> float | None:
    with suppress(ValueError, OverflowError):
        if _plausible(moment := _moment(text, order)):
            return moment
    return None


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
    return _since_1970(datetime.fromisoformat(_RUN_TOGETHER.sub(r"\1 \2", text).strip()))


def _within_a_day(cells: Mapping[int, str], where: Where) -> dict[int, float]:
    """Parse dateless times as seconds since midnight. Refuse them if they both rise and fall."""
    moments = {row: since_midnight(cell) for row, cell in cells.items()}
    steps = [(n, moments[n] > moments[m]) for m, n in pairwise(moments) if moments[n] != moments[m]]
    for n, forward in steps:
        if forward != steps[0][1]:
            raise BadTime(
                f"The time {cells[n]!r} in {where(n)} is out of order, and has no date to place it "
                "by. Name the column of dates with ",
                Option("column", "date=NAME"),
                ".",
            )
    return moments


def _moment(text: str, order: str = "day-first") -> float:
    """Read one date, with or without a time of day, as seconds since 1970. Raises ValueError."""
    if (number := _number(text)) is not None:
        return _epoch(number)
    # Python would take the dots of 18.05.09 for a fraction of an hour, and 18-05 for a zone.
    if text[13:14] not in (".", "-"):
        with suppress(ValueError):
            return _since_1970(datetime.fromisoformat(text))
    if zone := _NAMED_ZONE.search(text):
        return _in_zone(zone, partial(_moment, order=order))
    if match := _split(text):
        clock = match["clock"].strip(" ,")
        return _day(match["date"], order) + (since_midnight(clock) if clock else 0)
    # The parser is slow, so it gets each day once, without the time.
    if clock_match := _CLOCK_AMONG_WORDS.search(text):
        return _in_words(text.replace(clock_match[0], " ")) + since_midnight(clock_match[0])
    return _in_words(text)


def _in_zone(name: re.Match[str], read: Callable[[str], float]) -> float:
    """Parse the text before a matched zone `name`, such as Europe/Berlin, as local time there.

    `read` parses a text as if in UTC. The result is in seconds since 1970.
    """
    try:
        zone, text = ZoneInfo(name[1]), name.string[: name.start()]
    except (ZoneInfoNotFoundError, OSError):
        raise ValueError(name[1]) from None
    if _OWN_OFFSET.search(text):  # as in 18:05+01:00[Europe/Berlin]
        return read(text)
    return (datetime(1970, 1, 1, tzinfo=zone) + timedelta(seconds=read(text))).timestamp()


def _split(text: str) -> re.Match[str] | None:
    """Match a numeric date and any time of day, in either order, as groups `date` and `clock`."""
    return _DATE_LAST.fullmatch(text) or _DATE_FIRST.fullmatch(text)


@lru_cache(2**15)
def _day(text: str, order: str) -> float:
    """Read a date in figures as the seconds from 1970 to its midnight. Raises ValueError."""
    parts = re.findall(r"\d+", text)
    places = _ORDERS["year-first" if len(parts[0]) > 2 else order]
    year, month, day = (int(parts[place]) for place in places)
    if year < 100 and max(map(len, parts)) <= 2:
        # 69 is too late for this century and too early for the last, so it is Thailand's 2569.
        year += 2000 if 2000 + year <= LAST_YEAR else 1900 if 1900 + year >= FIRST_YEAR else 2500
    return _since_1970(datetime(_without_buddhist(year), month, day))


def _without_buddhist(year: int) -> int:
    return year - 543 if FIRST_YEAR <= year - 543 <= LAST_YEAR else year


def _date_order(cells: Sequence[str], is_chat: bool) -> str:
    """Infer whether dates such as 01/02/24 are "day-first", "month-first" or "year-first".

    Raises a UserError if the cells leave it ambiguous or, outside a chat, contradict each other.
    """
    matches = (_split(_NAMED_ZONE.sub("", cell)) for cell in cells if not cell[:4].isdecimal())
    dates = [match["date"] for match in matches if match]
    parts = {text: tuple(map(int, re.findall(r"\d+", text))) for text in dict.fromkeys(dates)}
    if not parts:
        return "day-first"
    first, second, third = map(set, zip(*parts.values(), strict=True))
    if max(third) <= 31 and max(second) <= 12 and len(third) > max(len(first), len(second)):
        return "year-first"  # as in 24/03/14: days change more often than years
    if max(first) > 12 and max(second) > 12 and not is_chat:
        raise UserError(
            "Some dates have the day first, and some the month. Write them all one way."
        )
    figures = [parts[text] for text in dates]
    if max(first | second) > 12:  # in a chat, those that disagree with most are damaged
        lead = sum((a > 12) - (b > 12) for a, b, _ in figures)
        return "day-first" if lead >= 0 else "month-first"
    unsure = [text for text, (a, b, _) in parts.items() if a != b]
    if not unsure or "." in unsure[0]:  # with dots, the day all but always leads
        return "day-first"
    by_day = _steps_back([(year, month, day) for day, month, year in figures])
    by_month = _steps_back([(year, month, day) for month, day, year in figures])
    if is_chat and by_day != by_month:  # a chat's dates mostly rise
        return "day-first" if by_day < by_month else "month-first"
    raise UserError(
        f"The date {unsure[0]!r} can be read two ways. Choose ",
        Option("dates", "day-first"),
        " or ",
        Option("dates", "month-first"),
        ".",
    )


def _steps_back(dates: Sequence[tuple[int, int, int]]) -> int:
    return sum(earlier > later for earlier, later in pairwise(dates))


@lru_cache(2**15)
def _in_words(text: str) -> float:
    """Parse a date whose month is a word, in any language, as seconds since 1970.

    A date with no year is put in the year 4, so that `_checked` can refuse it. Raises ValueError.
    """
    # The parser takes seconds to give up, so it gets only what is short and has a day in it.
    if len(text) > 60 or len(text.split()) > 8 or not re.search(r"(?<!\w)\d\d?(?!\d)", text):
        raise ValueError(text)
    import dateparser

    settings = {"PARSERS": ["absolute-time"], "REQUIRE_PARTS": ["day", "month"]}
    moment = dateparser.parse(text, settings=settings | {"RELATIVE_BASE": datetime(4, 1, 1)})
    if not moment:
        raise ValueError(text)
    return _since_1970(moment.replace(year=_without_buddhist(moment.year)))


@cache
def _zone_offset(name: str) -> int:
    """The seconds by which a zone such as EST is ahead of UTC. Raises ValueError."""
    if name in _ZONES:
        return _ZONES[name]
    import dateparser

    moment = dateparser.parse(f"2000-01-01 00:00 {name}", languages=["en"])
    if not moment or (offset := moment.utcoffset()) is None:
        raise ValueError(name)
    return int(offset.total_seconds())


def _since_1970(moment: datetime) -> float:
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
