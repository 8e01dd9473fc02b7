"""Shows a table of results, with its downloads."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from html import escape

import streamlit as st

from app.widgets import text
from core.evaluation.formats import Cell, Table


def show(
    table: Table,
    note: str = "",
    dots: Mapping[str, str] | None = None,
    latest: Callable[[], Table] | None = None,
) -> None:
    """`note` goes before the table's own, on the page and in the downloads.

    `dots` has a colour for the rows that begin with one of its keys. `latest` gives the table to
    download, for one that may change while the page is open.
    """
    table = replace(table, note=f"{note} {table.note}".strip())
    columns = [column for column in table.columns if column != table.subtitle]

    def row(cells: list[Cell]) -> str:
        under = ""
        if table.subtitle:
            under = f"<small>{escape(str(cells.pop(table.columns.index(table.subtitle))))}</small>"
        name, *scores = cells
        colour = (dots or {}).get(str(name).partition(",")[0])
        dot = f'<i style="background:{colour}"></i>' if colour else ""
        figures = "".join(_cell(cell, table.exact) for cell in scores)
        return f"<tr><th>{dot}{text.said(str(name))}{under}</th>{figures}</tr>"

    text.heading(table.title, table.explanation)
    head = "".join(f"<th>{escape(column)}</th>" for column in columns)
    rows = "".join(row(list(cells)) for cells in table.rows)
    st.html(
        f'<div class="fs-table" data-table="{table.key}" tabindex="0"><table>'
        f"<thead><tr>{head}</tr></thead><tbody>{rows}</tbody></table></div>"
    )
    for line in table.signed:
        st.html(f'<p class="fs-signature">{escape(line)}</p>')
    downloads(table, latest)


def downloads(table: Table, latest: Callable[[], Table] | None = None) -> None:
    current = latest or (lambda: table)
    with st.container(horizontal=True):
        text.download("CSV", lambda: current().csv(), f"{table.key}.csv", table.title)
        text.download("LaTeX", lambda: current().latex(), f"{table.key}.tex", table.title)


def _cell(cell: Cell, exact: bool) -> str:
    if isinstance(cell, str):
        content, stressed = escape(cell), cell.endswith("*")
    else:
        content = f"{cell.figure}{cell.marks}<small>{cell.interval(exact)}</small>"
        stressed = bool(cell.marks)
    return f'<td class="fs-beyond">{content}</td>' if stressed else f"<td>{content}</td>"
