"""The note of a case, and the buttons that pin and export it."""

import base64
import json
import secrets
from dataclasses import replace

import streamlit as st

from app import access
from app.widgets import text
from core.analysis import figure, pins
from core.analysis.cases import Case
from core.errors import UserError

_EXPORTS = {"HTML": (figure.html, "case.html"), "LaTeX": (figure.latex, "case.tex")}
_VISITORS_PINS = 50  # at most, as the server holds them in memory


@st.fragment  # an export need not write the replies again
def controls(case: Case) -> None:
    """Each case has a note of its own, which starts as that of its pin."""
    with st.container(horizontal=True, vertical_alignment="bottom"):
        note = st.text_input(
            "Note",
            _note(case),
            max_chars=pins.MAX_NOTE,
            key=f"note {pins.identity(case)}",
            placeholder="What this case shows",
            persist_state="session",
        )
        case = replace(case, note=note)
        if st.button("Pin", icon=":material/keep:"):
            with text.explained():
                _pin(case)
                st.session_state["pinned"] = True
                st.rerun()
        exports(case, "shown")
    if st.session_state.pop("pinned", False):
        st.toast("Pinned. It is on the Cases page.")


def visitors_pins() -> dict[str, Case]:
    """In a read-only app, pins last for the visit, and the owner's are not shown."""
    found: dict[str, Case] = st.session_state.setdefault("visitor's pins", {})
    return found


def _note(case: Case) -> str:
    if access.read_only():
        return visitors_pins().get(pins.identity(case), case).note
    return pins.note(case)


def _pin(case: Case) -> None:
    if not access.read_only():
        pins.pin(case)
    elif len({*visitors_pins(), pins.identity(case)}) > _VISITORS_PINS:
        raise UserError(f"A visitor can have {_VISITORS_PINS} pins. Unpin one on the Cases page.")
    else:
        visitors_pins()[pins.identity(case)] = case


def exports(case: Case, key: str) -> None:
    # A download button fetches its file without telling the server what was typed just before.
    # A plain button does tell it, so the file is made afterwards and handed to the browser.
    for label, (export, name) in _EXPORTS.items():
        if st.button(label, icon=":material/download:", type="tertiary", key=f"{key} {label}"):
            _hand_over(export(case), name)


def _hand_over(content: str, name: str) -> None:
    data = base64.b64encode(content.encode()).decode()
    anchor = json.dumps({"download": name, "href": f"data:application/octet-stream;base64,{data}"})
    # A script runs only when its text changes, so the same file twice needs the random comment.
    script = (
        f"Object.assign(document.createElement('a'), {anchor}).click() // {secrets.token_hex()}"
    )
    st.html(f"<script>{script}</script>", unsafe_allow_javascript=True)
