"""When the messages of a table were written, and in which order."""

import re
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from friendshot import UserError
from tests.importing.exports import prepared, turns

MOMENTS = [datetime(2024, 3, 14, 0, 5), datetime(2024, 3, 14, 12, 5), datetime(2024, 4, 2, 18, 5)]


def table(cells, *headings):
    cells = [row if isinstance(row, list) else [row] for row in cells]
    rows = [[*row, f"s{n}", f"m{n}"] for n, row in enumerate(cells)]
    return {"a.csv": [[*(headings or ["time"]), "speaker", "text"], *rows]}


def read(cells, *headings, **options):
    times = prepared(table(cells, *headings), **options).turns["time"].to_pylist()
    return [datetime.fromtimestamp(time, UTC).replace(tzinfo=None) for time in times]


def spelt(moment, spelling):
    """Beside strftime's codes, it knows a spreadsheet's days and the seconds since 1970."""
    days = (moment - datetime(1899, 12, 30)) / timedelta(1)
    seconds = int(moment.replace(tzinfo=UTC).timestamp())
    parts = {"days": days, "day": int(days), "part": days % 1, "s": seconds}
    half = {"zh": "上午下午"[moment.hour // 12 * 2 :][:2], "es": "ap"[moment.hour // 12]}
    return moment.strftime(spelling).format(**parts, **half, hhmm=moment.hour * 100 + moment.minute)


ONE_COLUMN = [
    "%Y-%m-%dT%H:%M:%SZ",
    "%Y-%m-%d %H:%M:%S UTC",
    "%Y-%m-%d %H.%M.%S",
    "%Y-%m-%d %H.%M",
    "%Y-%m-%d_%H-%M-%S",
    "%Y-%m-%d %I:%M %p",
    "%Y/%m/%d %H:%M",
    "%Y.%m.%d. %H:%M",
    "%d.%m.%Y %H.%M.%S",
    "%d.%m.%y, %H:%M Uhr",
    "%d-%m-%Y %Hh%M",
    "%d/%m/%Y %I:%M {es}. m.",
    "%m/%d/%Y %I.%M %p",
    "%m/%d/%y %I:%M:%S\u202f%p",
    "%H:%M %d/%m/%Y",
    "%Y年%m月%d日 {zh}%I:%M",
    "%a %b %d %H:%M:%S +0000 %Y",
    "%B %d, %Y at %I:%M %p",
    "%d-%b-%y %I:%M %p",
    "%d %b %Y %H.%M",
    "%Y%m%d%H%M%S",
    "%Y%m%d%H%M%S.0",
    "%Y%m%d%H%M%S000",
    "%Y%m%d%H%M",
    "%Y%m%d %H%M%S",
    "%Y%m%dT%H%M%S",
    "{days:.6f}",
    "{days:,.6f}",
    "{s}",
    "{s:,}",
    "{s}000",
    "{s}000000",
]
TWO_COLUMNS = [
    ("%Y-%m-%d", "%H:%M"),
    ("%m/%d/%Y", "%I:%M %p"),
    ("%d.%m.%Y", "%H.%M.%S"),
    ("%d.%m.%Y", "%H.%M"),
    ("%d %B %Y", "%I:%M:%S%p"),
    ("%Y-%m-%d 00:00:00", "1899-12-30 %H:%M:%S"),
    ("%Y%m%d", "%H%M%S"),
    ("%Y%m%d", "{hhmm}"),
    ("{day}", "{part:.6f}"),
]


@pytest.mark.parametrize("spelling", ONE_COLUMN)
def test_a_time_is_read_however_it_is_spelt(spelling):
    assert read([spelt(moment, spelling) for moment in MOMENTS]) == MOMENTS


@pytest.mark.parametrize(("date", "clock"), TWO_COLUMNS)
def test_a_date_and_a_time_in_two_columns_are_one_moment(date, clock):
    cells = [[spelt(moment, clock), spelt(moment, date)] for moment in MOMENTS]
    assert read(cells, "Time", "Date") == MOMENTS


@given(
    st.lists(st.datetimes(datetime(1990, 1, 1), datetime(2029, 1, 1)), min_size=1, max_size=4),
    st.sampled_from(ONE_COLUMN),
)
def test_no_time_is_ever_read_as_another(moments, spelling):
    moments = sorted(moment.replace(second=0, microsecond=0, fold=0) for moment in moments)
    order = "month-first" if spelling.startswith("%m") else "day-first"
    assert read([spelt(moment, spelling) for moment in moments], dates=order) == moments


def test_am_and_pm_may_have_a_column_of_their_own():
    cells = [[f"{moment:%F}", f"{moment:%I:%M}", f"{moment:%p}"] for moment in MOMENTS]
    assert read(cells, "Date", "Time", "Half") == MOMENTS


def test_a_zone_is_heeded():
    assert read(["14/03/2024 05:35 +05:30", "Mar 14, 2024 7:05 AM -0500"]) == MOMENTS[:2]


@pytest.mark.parametrize(
    "cell",
    [
        "2024-04-02 13:05 EST",
        "02.04.2024 11:05 AM PDT",
        "2024-04-02 23:35 IST",
        "Apr 2, 2024 10:05 AM PST",
        "Tue Apr 02 2024 20:05:00 GMT+0200 (Central European Summer Time)",
        "mardi 2 avril 2024 à 18h05",
        "2. April 2024 um 20:05 CEST",
        "02.04.2024 20:05 MESZ",
        "2 de abril de 2024, 6:05 p. m.",
        "2 апреля 2024 21:05 MSK",
        "2024-04-02 20:05 Europe/Berlin",
        "2 April 2024, 3:05 PM (America/Argentina/Buenos_Aires)",
        "2024-04-02T20:05:00+02:00[Europe/Berlin]",
        "2024-04-02T18:05:00Z[Europe/Berlin]",
    ],
)
def test_zones_and_months_are_known_by_name(cell):
    assert read([cell]) == MOMENTS[2:]


def test_a_named_zone_has_its_own_summer_time():
    cells = [["03/14/2024", "13:05 Europe/Berlin"], ["04/02/2024", "20:05 Europe/Berlin"]]
    assert read(cells, "Date", "Time") == MOMENTS[1:]
    assert read([f"{day} {clock}" for day, clock in cells]) == MOMENTS[1:]
    assert read(["13:05 03/14/2024 Europe/Berlin", "20:05 04/02/2024 Europe/Berlin"]) == MOMENTS[1:]


def test_a_year_of_two_digits_may_come_first():
    days = [datetime(2024, 3, day, 18) for day in (12, 13, 14)]
    assert read([f"{day:%y/%m/%d %H:%M}" for day in days]) == days


@pytest.mark.parametrize(
    "headings",
    [["CreateTime"], ["created_utc"], ["Sent"], ["ts"], ["Message Date"], ["posted at"], ["Datum"]],
)
def test_a_column_of_times_is_found_under_its_common_names(headings):
    assert read(list(map(str, MOMENTS)), *headings) == MOMENTS


def test_whole_times_need_no_column_of_dates():
    found = prepared(table([[str(m), f"{m:%F}"] for m in MOMENTS], "timestamp", "date"))
    assert found.account.unused_columns == ["date"]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["2024-03-14 18:00", "2063-03-14 18:00"], "row 3 of a.csv would be in the year 2063"),
        (["1900-01-01", "2024-03-14"], "would be in the year 1900"),
        (["0", "1710439200"], "would be in the year 1970"),
        (["240314180000"], "would be in the year 1977"),
        (["14032024", "02042024"], "would be in the year 1970"),
        (["Mar 14 18:00"], "has no year"),
        (["2024-03-14 18:00 XYT"], "is not a time"),
        (["2024-03-14 18:00 Europe/Atlantis"], "is not a time"),
        (["2.02403E+13"], "rounded by a spreadsheet"),
        (["23:58", "23:59", "00:01"], "'00:01' in row 4 of a.csv is out of order"),
        (["14/03/2024", "03/15/2024"], "Some dates have the day first"),
    ],
)
def test_a_time_that_cannot_be_right_is_named(cells, message):
    with pytest.raises(UserError, match=re.escape(message)):
        prepared(table(cells))
    assert prepared(table(cells), columns={"time": "none"}).account.unused_columns == ["time"]


@pytest.mark.parametrize("cells", [["3", "1", "2"], ["18:02", "18:01", "18:00"]])
def test_counts_and_the_times_of_one_day_give_the_order(cells):
    order = sorted(range(3), key=cells.__getitem__)
    assert [text for _, text, _ in turns(prepared(table(cells)))] == [f"m{n}" for n in order]


def chat(rooms=1):
    rows = [
        [f"2024-03-14 18:{n // 6:02}", f"s{n % 5}", f"m{n}", f"room {n % rooms}"] for n in range(60)
    ]
    return ["time", "speaker", "text", "channel"], rows


@pytest.mark.parametrize("rooms", [1, 2, 13])
def test_rows_that_run_from_the_newest_give_the_same_turns(rooms):
    header, rows = chat(rooms)
    up, down = (turns(prepared({"a.csv": [header, *each]})) for each in (rows, rows[::-1]))
    assert up == down and up[-1] == ("s4", "m59", f"m{59 - rooms}")


def test_pairs_that_run_from_the_newest_keep_each_query_before_its_response():
    rows = [[f"2024-03-14 18:0{n // 2}", "a", f"q{n}", f"r{n}"] for n in range(4)]
    found = prepared({"a.csv": [["time", "speaker", "query", "response"], *rows[::-1]]})
    assert found.turns["text"].to_pylist() == [f"{side}{n}" for n in range(4) for side in "qr"]


def test_shuffled_rows_whose_times_tie_are_refused():
    header, rows = chat()
    with pytest.raises(UserError, match="order of the messages can't be told"):
        prepared({"a.csv": [header, *sorted(rows, key=lambda row: row[1])]})


def test_one_missing_time_does_not_undo_the_others():
    found = prepared(table(["2024-03-14 18:02", "2024-03-14 18:00", "", "2024-03-14 18:01"]))
    assert found.turns["text"].to_pylist() == ["m1", "m2", "m3", "m0"]
