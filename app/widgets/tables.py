"""Shows a table of results, with its downloads."""

from collections.abc import Mapping
from html import escape

import streamlit as st

from app.widgets import text
from core.evaluation.formats import Table


def show(table: Table, note: str = "", dots: Mapping[str, str] | None = None) -> None:
    """`dots` has a colour for the rows that begin with one of its keys."""

    def row(name: str, *cells: str) -> str:
        colour = (dots or {}).get(name.partition(",")[0])
        dot = f'<i style="background:{colour}"></i>' if colour else ""
        return f"<tr><th>{dot}{text.said(name)}</th>{''.join(map(_cell, cells))}</tr>"

    text.heading(table.title, note)
    head = "".join(f"<th>{escape(column)}</th>" for column in table.columns)
    rows = "".join(row(*cells) for cells in table.shown())
    st.html(
        f'<div class="fs-table" data-table="{table.key}" tabindex="0"><table>'
        f"<thead><tr>{head}</tr></thead><tbody>{rows}</tbody></table></div>"
    )
    with st.container(horizontal=True):
        text.download("CSV", "\ufeff" + table.csv(), f"{table.key}.csv", table.title)
        text.download("LaTeX", table.latex(), f"{table.key}.tex", table.title)


def _cell(shown: str) -> str:
    bare = shown.rstrip("*▲▼")
    value, sign, spread = bare.partition(" ±")
    mark = shown.removeprefix(bare)
    kind = ' class="fs-beyond"' * bool(mark)
    return f"<td{kind}>{escape(value)}{mark}<small>{escape(sign.strip() + spread)}</small></td>"
