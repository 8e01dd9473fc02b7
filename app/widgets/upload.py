"""The form that imports an export."""

from typing import Any

import streamlit as st
from streamlit.runtime.uploaded_file_manager import UploadedFile

from app.widgets import text
from core.data.split import SHOTS
from core.errors import Option, UserError
from core.importing import pipeline, sources
from core.importing.readers import columns, exports, formats
from core.importing.reading import Options
from core.importing.speakers import Consent

_AUTOMATIC = "automatic"
# The form's fields, by the names of the options that they stand for.
_LABELS = {
    "name": "Name of the corpus",
    "shots": "Shots",
    "undirected": "Each line is a friendship",
    "replace": "Replace the corpus of that name",
    "format": "Format",
    "dates": "Dates such as 01/02/2024",
    "encoding": "Encoding",
}
_FOLDED = ("format", "dates", "encoding")  # these are under "More options"
_ABOUT_NAMES = (
    "Otherwise each speaker gets a pseudonym, in the stored corpus, in links and in exports. You "
    "still see their real names here."
)


class _Unconfirmed(Exception):
    """Replacing the corpus has costs that the user has not yet seen."""

    def __init__(self, costs: list[str]) -> None:
        self.costs = costs


def form() -> None:
    """Draw the form. After an import, the session's "imported" has its name and its account."""
    text.notice(
        "Friendshot imitates real people. Import only the messages of people who have agreed to "
        "that. Pseudonyms are not anonymity: what someone writes can still give them away."
    )
    uploads = st.file_uploader(
        "**Your messages:** an export of WhatsApp, Messenger, Slack, Discord, Telegram, Reddit, "
        "ConvoKit, weibo-crawler or TEI, or a table of messages or of pairs. Put a folder in a "
        "ZIP file.",
        accept_multiple_files=True,
        key="export",
    )
    with st.container(horizontal=True, vertical_alignment="bottom"):
        name = st.text_input(_LABELS["name"], max_chars=64, placeholder="my-community").strip()
        shots = st.number_input(
            "Shots (optional): replies to learn a speaker from",
            1,
            100,
            None,
            placeholder=str(SHOTS),
        )
    with st.container(horizontal=True):
        keep_names = st.checkbox("Keep real names", help=_ABOUT_NAMES)
        replace = name.lower() in sources.stored_corpora() and st.checkbox(_LABELS["replace"])
    with st.expander("Who has agreed, if not everyone"), st.container(horizontal=True):
        only, without = _people("Keep only these people"), _people("Or leave out these people")
    with st.expander("Who follows whom, if you have a list"):
        graph = st.file_uploader(
            "A table of two columns: follower, and followed. Without it, friendships come from who "
            "replies to whom.",
            key="graph",
        )
        undirected = st.checkbox(_LABELS["undirected"], disabled=not graph)
    with st.expander("More options"), st.container(horizontal=True):
        format = _optional(_LABELS["format"], list(formats.READERS))
        dates = _optional(_LABELS["dates"], ["day-first", "month-first"])
        encoding = (
            st.text_input(_LABELS["encoding"], placeholder=_AUTOMATIC, max_chars=30).strip() or None
        )
    files = tuple(upload.file_id for upload in uploads)
    trouble, mapping = st.container(), st.container()
    pressed = st.button("Import", type="primary", disabled=not uploads)
    keys = {role: f"column {role} {files}" for role in columns.ALL_ROLES}
    chosen = {role: st.session_state.get(key, _AUTOMATIC) for role, key in keys.items()}
    mapped = {role: column for role, column in chosen.items() if column != _AUTOMATIC}
    # What replacing would cost is known only once the data is read, so it takes a second press.
    settings = (name, shots, keep_names, only, without, format, dates, mapped)
    asked = (files, graph and graph.file_id, settings)
    agreed = st.session_state.pop("agreed", None)
    if pressed or agreed:

        def confirm(costs: list[str]) -> None:
            if agreed != (asked, costs):
                raise _Unconfirmed(costs)

        try:
            if not name:
                raise UserError("Give the corpus a name.")
            consent = Consent(only, without)
            target = pipeline.Target(
                name, shots, replace, keep_names, confirm=confirm, consent=consent, spell=_field
            )
            follows = _export([graph]).files[0] if graph else None
            options = Options(mapped, dates, encoding, format, follows, undirected)
            with st.spinner("Importing", show_time=True):
                account = pipeline.import_files(_export(uploads), target, options)
            st.session_state["imported"] = name.lower(), account
            st.rerun()
        except _Unconfirmed as stopped:
            for cost in stopped.costs:
                text.notice(cost)
            answer = {"agreed": (asked, stopped.costs)}
            st.button("Replace it all the same", on_click=st.session_state.update, args=[answer])
        except UserError as error:
            if isinstance(error, columns.WhichColumn):
                st.session_state["headers"] = files, error.headings
            with trouble:
                text.notice(f"Nothing was imported. {error.worded(_field)}")
    if (known := st.session_state.get("headers")) and known[0] == files:
        with mapping, st.container(horizontal=True):
            for role, key in keys.items():
                st.selectbox(role, [_AUTOMATIC, *known[1], columns.NONE], key=key, width=170)


def _field(option: Option) -> str:
    """What this form calls an option that an error names."""
    if option.name == "column":
        role, _, heading = option.value.partition("=")
        return f"the box for {role} below" if heading == "NAME" else f"“{heading}” for {role} below"
    if option.name == "name":
        return "name"
    label = f"“{_LABELS.get(option.name, option.name)}”"
    if option.name in _FOLDED:
        return f"{f'“{option.value}”' if option.value else label} under “More options”"
    return option.value or label


def _people(label: str) -> list[str]:
    typed = st.text_area(label, placeholder="A name on each line, as the export spells it")
    return list(filter(str.strip, typed.splitlines()))


def _optional(label: str, options: list[str]) -> Any:
    chosen = st.selectbox(label, [_AUTOMATIC, *options])
    return None if chosen == _AUTOMATIC else chosen


def _export(uploads: list[UploadedFile]) -> exports.Export:
    return exports.in_memory([(upload.name, upload.getvalue()) for upload in uploads])
