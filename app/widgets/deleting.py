"""The form that deletes a corpus, and all that was made from it."""

import streamlit as st

from app import link
from app.widgets import text
from core import removal

_DELETED = "deleted corpus"


def form(name: str) -> None:
    held = removal.holdings(name)
    text.heading(f"Delete {name}", "This removes all of the following, for good.")
    st.html(f"<ul>{''.join(f'<li>{text.said(line)}</li>' for line in held.lines())}</ul>")
    for note in [*held.notes, "Files that you exported or downloaded stay where they are."]:
        st.html(f'<p class="fs-small">{text.said(note)}</p>')
    with st.form(f"delete {name}", border=False):
        typed = st.text_input("Type the corpus's name to go on", max_chars=128, width=320)
        pressed = st.form_submit_button("Delete for good", type="primary")
    if pressed and typed.strip().lower() != name:
        text.notice(f"Nothing was deleted. Type {name} if you mean it.")
    elif pressed:
        removal.delete(name)
        st.cache_resource.clear()  # its text, and the models trained on it, leave memory too
        st.session_state[_DELETED] = name
        st.rerun()


def after(section: str) -> str | None:
    """Switch from a corpus that was just deleted to `section`, and give that corpus's name.

    Call it before the page draws its pickers.
    """
    name: str | None = st.session_state.pop(_DELETED, None)
    if name:
        link.put(corpus=None, section=section)
        st.session_state.pop("account", None)
    return name
