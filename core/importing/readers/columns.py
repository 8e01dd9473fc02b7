"""Tells which column of a table is which: from the headings, checked against the first cells."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

from core.errors import Option, UserError
from core.importing import data_of
from core.importing.readers import rows, times
from core.importing.readers.exports import File
from core.importing.readers.rows import Table, key

NONE = "none"  # in place of a column's name, it says that the table has no column for a role
AM_PM = "am/pm"  # the role of a column of only "am" and "pm", which is known by its cells
_SAMPLE = 1000  # rows
TABLE_ADVICE = (
    "Make it a table with a row for each message and the columns speaker and text, and if you "
    "have them, time, id and reply_to."
)

_HEADINGS = data_of(__file__)
_NAME = _HEADINGS["parts"]["name"].format(**_HEADINGS["parts"])
# Any other name for the id of a reply or a parent, but not for that of its author.
_LINK = re.compile("(?!.*(user|author|sender|account)).*(repl[yi]|respon|parent|answer).*id")
ALL_ROLES = {
    role: [heading.format(**_HEADINGS["parts"] | {"name": _NAME}) for heading in headings]
    for role, headings in _HEADINGS["roles"].items()
}
_ROLES = {
    "pairs": "speaker query response query_speaker context time date split".split(),
    "messages": "speaker text id reply_to conversation time date split".split(),
}
_NEEDED = {"pairs": {"speaker", "query", "response"}, "messages": {"speaker", "text"}}


class WhichColumn(UserError):
    """An error that asks the user which column is which. The upload page offers its `headings`."""

    def __init__(self, *parts: str | Option, headings: Sequence[str]) -> None:
        super().__init__(*parts)
        self.headings = list(filter(None, headings))


@dataclass(frozen=True)
class Layout:
    """A table, with the column that has each role, such as speaker, text or time."""

    table: Table
    roles: dict[str, int]  # each role's column number
    names: list[int]  # the columns with the speaker's other names
    unused: list[str]  # the headings of the rest


def layouts_of(file: File, mapped: Mapping[str, str], kinds: Sequence[str]) -> list[Layout]:
    """Find the columns' roles in a file, or in each of its sheets, or raise `WhichColumn`.

    `kinds` has "pairs", "messages" or both, and sheets of neither are skipped. Here and below,
    `mapped` has the headings that the user named, by role.
    """
    layouts: dict[str, Layout] = {}
    widest: list[str] = []
    for table in rows.candidates(file):
        widest = max(widest, list(filter(None, table.headings)), key=len)
        for kind in kinds:
            if table.name not in layouts and (roles := _by_heading(table, kind, mapped)):
                layouts[table.name] = _checked_layout(table, roles, mapped)
    if not layouts:
        wanted = [name for name in mapped.values() if key(name) != NONE]
        also = f", and those that you named ({', '.join(wanted)[:100]})" if wanted else ""
        raise WhichColumn(
            f"{file.name} needs the columns speaker, query and response, or speaker and text{also}."
            f" It has: {', '.join(widest)[:300] or 'none'}. Rename them, or name them with ",
            Option("column", "speaker=NAME"),
            ".",
            headings=widest,
        )
    return list(layouts.values())


def _by_heading(table: Table, kind: str, mapped: Mapping[str, str]) -> dict[str, int] | None:
    """Map roles to columns by heading, or return None if the headings don't fit a `kind` table.

    `kind` is "pairs" or "messages".
    """
    chosen = {role: [re.escape(key(name))] for role, name in mapped.items() if key(name) != NONE}
    given = rows.match(table.headings, chosen)
    absent = mapped.keys() - chosen.keys()
    if "time" in absent and "date" not in chosen:
        absent.add("date")
    patterns = {role: ALL_ROLES[role] for role in _ROLES[kind] if role not in absent}
    roles = rows.match(table.headings, patterns, given)
    fits = given.keys() == chosen.keys() <= {*_ROLES[kind]} and _NEEDED[kind] <= roles.keys()
    return roles if fits else None


def _checked_layout(table: Table, roles: dict[str, int], mapped: Mapping[str, str]) -> Layout:
    """Build a `Layout` from `roles`, refusing it if the first rows put the roles in doubt."""
    sample, headings = [row for _, row in islice(table, _SAMPLE)], table.headings
    cells = [[times.cell_text(row[n]) for row in sample] for n in range(len(headings))]
    roles = _with_times_settled(roles, headings, cells, mapped)
    if _mostly(_is_object, cells[text := roles.get("text", roles.get("response", 0))]):
        raise nested(headings[text], table.name)
    others = [n for n in range(len(cells)) if n not in roles.values()]
    if overlooked := _overlooked(headings, cells, roles, mapped):
        heading, role, looks_like = overlooked
        raise WhichColumn(
            f"The column “{heading}” of {table.name} looks like {looks_like}. Use it with ",
            *(Option("column", f"{role}={key(heading)}"), ", or leave it out with "),
            *(Option("column", f"{role}={NONE}"), "."),
            headings=headings,
        )
    if "reply_to" in roles and "id" not in roles:
        raise WhichColumn(
            f"{table.name} has reply_to, in “{headings[roles['reply_to']]}”, but no id. ",
            *("Name that with ", Option("column", "id=NAME"), ", or leave the links out with "),
            *(Option("column", f"reply_to={NONE}"), "."),
            headings=headings,
        )
    names = [n for n in others if re.fullmatch(_NAME, key(headings[n]))]
    unused = [n for n in others if n not in names and (headings[n] or any(cells[n]))]
    return Layout(table, roles, names, [headings[n] or f"column {n + 1}" for n in unused])


def _with_times_settled(
    roles: dict[str, int], headings: list[str], cells: list[list[str]], mapped: Mapping[str, str]
) -> dict[str, int]:
    """Return `roles` without a `date` or `time` whose cells don't fit, and with any am/pm column.

    If both stay, `time` has times of day. `cells` has a sample of each column.
    """
    roles = dict(roles)
    for role in {"time", "date"} & roles.keys() - mapped.keys():
        # Names such as `sent`, `day` and `data` also head columns of other things.
        sure = re.search("time|date|created|sentat|时间", key(headings[roles[role]]))
        if not (sure or _mostly(_is_time, cells[roles[role]])):
            del roles[role]
    if {"time", "date"} <= roles.keys():
        clock = cells[roles["time"]]
        if not any(clock):
            del roles["time"]
        elif not _mostly(times.is_clock, clock) and (
            _mostly(lambda cell: times.has_date(cell) or times.is_epoch(cell), clock)
            or ("time" in mapped and "date" not in mapped and not _are_days(cells[roles["date"]]))
        ):
            del roles["date"]
    for n, column in enumerate(cells):
        is_am_pm = any(column) and all(key(cell) in ("", "am", "pm") for cell in column)
        if is_am_pm and "time" in roles and n not in roles.values():
            roles[AM_PM] = n
    return roles


def _overlooked(
    headings: list[str], cells: list[list[str]], roles: dict[str, int], mapped: Mapping[str, str]
) -> tuple[str, str, str] | None:
    """Find an unused column that looks like times or links: (heading, role, what it holds).

    The user is asked about such a column, as a wrong guess either way would spoil every pair.
    """
    unused = [n for n in range(len(cells)) if n not in roles.values() and any(cells[n])]
    headed = [n for n in unused if headings[n]]
    timed = [cells[roles[role]] for role in ("date", "time") if role in roles]
    for n in () if {"time", "date"} & mapped.keys() else headed:
        if _mostly(times.has_date, cells[n]) and all(_mostly(times.is_clock, c) for c in timed):
            return headings[n], "date" if timed else "time", "dates"
        if _mostly(_has_clock, cells[n]) and all(map(_are_days, timed)):
            return headings[n], "time", "times"
        if not timed and _mostly(times.is_epoch, cells[n]) and "id" not in key(headings[n]):
            return headings[n], "time", "times"
    if "text" in roles and "reply_to" not in {*roles, *mapped}:
        ids = [roles["id"]] if "id" in roles else unused
        for n in headed:
            by_heading = "id" in roles and _LINK.fullmatch(key(headings[n]))
            if by_heading or any(_are_links(cells[n], cells[id]) for id in ids if id != n):
                return headings[n], "reply_to", "links to the messages that are answered"
    return None


def _mostly(holds: Callable[[str], bool], cells: Sequence[str]) -> bool:
    """Whether a test holds for most of the first 20 cells that are filled."""
    some = list(islice(filter(None, cells), 20))
    return sum(map(holds, some)) > len(some) / 2


def _is_object(cell: str) -> bool:
    """Whether a cell's text is a JSON object or a Python dict, or a list of them."""
    return bool(re.fullmatch(r"""\[?\{\s*["'].*[]}]""", cell, re.DOTALL))


def _is_time(cell: str) -> bool:
    day_number = re.fullmatch(r"[34]\d{4}([.,]\d+)?|0[.,]\d{4,}", cell)  # as a spreadsheet has it
    return bool(day_number) or times.has_date(cell) or times.is_epoch(cell) or times.is_clock(cell)


def _has_clock(cell: str) -> bool:
    return ":" in cell and (times.is_clock(cell) or times.has_date(cell))


def _are_days(cells: Sequence[str]) -> bool:
    """Whether the cells are dates with no time of day."""
    whole = re.compile(rf"({times.DATE}|\d{{5}}|\d{{8}}|[^:]*[a-zA-Z][^:]*)([ T]00:00:00)?")
    return all(map(whole.fullmatch, filter(None, cells)))


def _are_links(cells: Sequence[str], ids: Sequence[str]) -> bool:
    """Whether a column looks like reply links to the rows that `ids` identifies.

    Its cells must name many different rows, nearly all earlier than their own or nearly all later.
    """
    row_of = {id: row for row, id in enumerate(ids) if id}
    filled = [(row, cell.removesuffix(".0")) for row, cell in enumerate(cells) if cell]
    counts_rows = len({cell for _, cell in filled}) == len(cells)
    if len(row_of) < 0.9 * len(ids) or counts_rows:
        return False
    links = [(row, row_of[cell]) for row, cell in filled if cell in row_of]
    earlier, later = sum(to < row for row, to in links), sum(to > row for row, to in links)
    # Small counts, as of likes, are found among ids such as 1, 2, 3 too, but they recur far more.
    varied = len({to for _, to in links}) >= max(3, len(filled) / 4)
    return varied and max(earlier, later) >= 0.95 * len(links)


def nested(heading: str, where: str) -> UserError:
    return UserError(f"“{heading}” in {where} holds a list or an object, not text. {TABLE_ADVICE}")
