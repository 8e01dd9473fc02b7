"""Pinning cases: a case's note, the buttons that pin and export it, and the list of pins."""

import base64
import hashlib
import json
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import streamlit as st

from app import access, resources
from app.widgets import confirm, text
from core.analysis import figure, pins
from core.analysis.cases import Case
from core.data.corpus import Corpus
from core.errors import UserError

_EXPORTS = {"HTML": (figure.html, "case.html"), "LaTeX": (figure.latex, "case.tex")}
_VISITORS_PINS = 50  # at most, as the server holds them in memory


def controls(case: Case) -> None:
    """Draw the box for a case's note, which starts as that of its pin, and Pin and the exports."""
    _controls(resources.corpus(case.corpus), case)


@st.fragment  # an export need not generate the replies again
def _controls(corpus: Corpus, case: Case) -> None:
    with st.container(horizontal=True, vertical_alignment="bottom"):
        note = st.text_input(
            "Note",
            _pinned_note(case),
            max_chars=pins.MAX_NOTE,
            key=_note_key(case),
            placeholder="What this case shows",
            persist_state="session",
        )
        case = replace(case, note=note)
        if st.button("Pin", icon=":material/keep:"):
            with text.explained():
                _pin(corpus, case)
                st.session_state["pinned"] = True
                st.rerun()
        _exports(corpus, case, "shown")
    if st.session_state.pop("pinned", False):
        st.toast("Pinned. It is on the Cases page.")


def pinned(corpus: Corpus, reopen: Callable[[Case, str], None]) -> None:
    """Draw the corpus's pins, latest first. `reopen` draws a pin's way back to its case."""
    readers: dict[str, Callable[[], Case]]
    if access.read_only():
        kept = [(key, case) for key, case in _visitors_pins().items() if case.corpus == corpus.name]
        readers = {key: partial(replace, case) for key, case in reversed(kept)}
        about = "Your pins last until you reload or leave. Export them."
    else:
        readers = {path.stem: partial(pins.read, path) for path in pins.pinned(corpus.name)}
        about = "" if readers else "Pin a case, here or on Compare, to keep it."
    text.heading(f"Pinned ({len(readers)})", about)
    for key, read in readers.items():
        with st.container(border=True, key=f"pin-{key}"):
            case = None
            with text.explained():
                case = read()
                st.html(figure.table(case))
            with st.container(horizontal=True, vertical_alignment="center"):
                if case:
                    reopen(case, key)
                    _note_editor(corpus, case, key)
                    _exports(corpus, case, key)
                unpin = partial(_unpin, corpus, key)
                if case and case.note:
                    confirm.button(
                        "Unpin", "Its note will be gone for good.", unpin, f"unpin {key}"
                    )
                else:
                    st.button("Unpin", key=f"unpin {key}", on_click=unpin)


def restore_note(case: Case) -> None:
    """Put a pin's note in the box of its case, unless that has one. For a callback."""
    st.session_state[_note_key(case)] = st.session_state.get(_note_key(case)) or case.note


def _note_editor(corpus: Corpus, case: Case, key: str) -> None:
    box = f"pin's note {key} {case.note}"

    def save() -> None:
        note = st.session_state[box]
        with text.explained():
            _pin(corpus, replace(case, note=note), erasing=True)
            if st.session_state.get(_note_key(case)) == case.note:
                st.session_state[_note_key(case)] = note

    editor = st.popover("Edit its note", type="tertiary", icon=":material/edit:")
    with editor, st.form(f"edit {key}", border=False):
        st.text_input("Its note (empty removes it)", case.note, pins.MAX_NOTE, box, width=480)
        st.form_submit_button("Save", on_click=save)


def _note_key(case: Case) -> str:
    """The key of a case's note box. It leaves out the systems, so a note outlasts a change."""
    exchange = repr((case.corpus, case.speaker, case.pair))
    return f"note {hashlib.sha256(exchange.encode()).hexdigest()}"


def _visitors_pins() -> dict[str, Case]:
    """A read-only app's pins, by their identity. They last for the visit."""
    kept: dict[str, Case] = st.session_state.setdefault("visitor's pins", {})
    return kept


def _pinned_note(case: Case) -> str:
    if access.read_only():
        return _visitors_pins().get(pins.identity(case), case).note
    return pins.note(case)


def _pin(corpus: Corpus, case: Case, erasing: bool = False) -> None:
    """Pin a case, or change its pin's note. An empty note removes the pin's only when `erasing`."""
    if not (case.note or erasing):
        case = replace(case, note=_pinned_note(case))
    if not access.read_only():
        pins.pin(corpus, case)
    elif len({*_visitors_pins(), pins.identity(case)}) > _VISITORS_PINS:
        raise UserError(f"A visitor can have {_VISITORS_PINS} pins. Unpin one on the Cases page.")
    else:
        _visitors_pins()[pins.identity(case)] = case


def _unpin(corpus: Corpus, key: str) -> None:
    if access.read_only():
        _visitors_pins().pop(key, None)
    else:
        pins.unpin(corpus.name, key)


def _exports(corpus: Corpus, case: Case, key: str) -> None:
    # A download button fetches its file without telling the server what was typed just before.
    # A plain button does tell it, so the file is made afterwards and handed to the browser.
    download = ""
    for label, (export, name) in _EXPORTS.items():
        if st.button(label, icon=":material/download:", type="tertiary", key=f"{key} {label}"):
            data = base64.b64encode(export(case.redacted(corpus)).encode()).decode()
            anchor = {"download": name, "href": f"data:application/octet-stream;base64,{data}"}
            download = f"Object.assign(document.createElement('a'), {json.dumps(anchor)}).click()"
    text.run_javascript(download)
