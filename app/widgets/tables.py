"""Shows a table of results, with its downloads."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from html import escape

import streamlit as st

from app import glossary
from app.widgets import text
from core.evaluation.formats import Cell, Table

_HIGHER, _LOWER = 1, -1
_BETTER = {_HIGHER: "<small>higher is better</small>", _LOWER: "<small>lower is better</small>"}


def show(
    table: Table,
    note: str = "",
    dots: Mapping[str, str] | None = None,
    latest: Callable[[], Table] | None = None,
    of_scores: bool = True,
) -> None:
    """Draw a table. `note` goes before the table's own, on the page and in the downloads.

    `dots` has a colour for the rows that begin with one of its keys. `latest` gives the table to
    download, for one that may change while the page is open. A table `of_scores` says which way
    each of its metrics is better; one of correlations between them must not.
    """
    table = replace(table, note=f"{note} {table.note}".strip())
    columns = [column for column in table.columns if column != table.subtitle]

    def label(name: str) -> str:
        better = _BETTER.get(direction(name), "") if of_scores else ""
        return f"<bdi>{glossary.glossed(name)}</bdi>{better}"

    def row(cells: list[Cell]) -> str:
        under = ""
        if table.subtitle:
            settings = str(cells.pop(table.columns.index(table.subtitle)))
            under = f'<small class="fs-settings">{escape(settings)}</small>'
        name, *scores = cells
        colour = next(filter(None, map((dots or {}).get, _shortenings(str(name)))), None)
        dot = f'<i style="background:{colour}"></i>' if colour else ""
        figures = "".join(
            _cell(cell, table.exact, column)
            for cell, column in zip(scores, columns[1:], strict=True)
        )
        return f"<tr><th>{dot}{label(str(name))}{under}</th>{figures}</tr>"

    head = "".join(f"<th>{label(column)}</th>" for column in columns)
    rows = "".join(row(list(cells)) for cells in table.rows)
    is_tinted = any(score.mark in ("▲", "▼") for score in table.scores)
    text.heading(table.title, table.explanation + " Green is better, and pink worse." * is_tinted)
    st.html(
        f'<div class="fs-table" data-table="{table.key}" tabindex="0"><table>'
        f"<thead><tr>{head}</tr></thead><tbody>{rows}</tbody></table></div>"
    )
    for line in table.signed:
        st.html(f'<p class="fs-signature">{escape(line)}</p>')
    downloads(table, latest)


def terms(table: Table) -> None:
    """List the meanings of a table's systems and metrics, for a reader who points at none."""
    explain(*(str(row[0]) for row in table.rows), *table.columns[1:])


def explain(*names: str) -> None:
    """List the meanings of these names, such as "PCM+TA (pretrained), 3 shots", where known."""
    longest_known = (next(filter(_meaning, _shortenings(name)), None) for name in names)
    if known := list(filter(None, longest_known)):
        glossary.terms(*known)


def direction(name: str) -> int:
    """Which way a measure is better: 1 for higher, -1 for lower, and 0 for any other name."""
    meaning = _meaning(name)
    return meaning.endswith("Higher is better.") - meaning.endswith("Lower is better.")


def downloads(table: Table, latest: Callable[[], Table] | None = None) -> None:
    """Draw a table's CSV and LaTeX buttons. `latest` gives the table at the time of a click."""
    current = latest or (lambda: table)
    with st.container(horizontal=True):
        text.download("CSV", lambda: current().csv(), f"{table.key}.csv", table.title)
        text.download("LaTeX", lambda: current().latex(), f"{table.key}.tex", table.title)


def _shortenings(name: str) -> list[str]:
    """A row's name, and then that name cut at each comma or bracket, longest first.

    A row may add a control to a system's name, and a plug-in's name may itself have a comma.
    """
    cuts = [mark.start() for mark in re.finditer(r" \(|,", name)]
    return [name, *(name[:cut] for cut in reversed(cuts))]


def _meaning(name: str) -> str:
    try:
        return glossary.meaning(name)
    except KeyError:
        return ""


def _cell(cell: Cell, exact: bool, column: str) -> str:
    if isinstance(cell, str):
        content, kind = escape(cell), "fs-beyond" if cell.endswith("*") else ""
    else:
        figure = f"<b>{cell.figure}</b>" if cell.best else cell.figure
        content = f"{figure}{cell.marks}<small>{cell.interval(exact)}</small>"
        # A table that stars its scores keeps bold for each column's best.
        kind = "fs-beyond" if cell.marks and cell.mark != "*" else ""
        if lead := {"▲": _HIGHER, "▼": _LOWER}.get(cell.mark, 0) * direction(column):
            kind += " fs-better" if lead > 0 else " fs-worse"
    return f'<td class="{kind}">{content}</td>'
