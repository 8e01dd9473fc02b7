"""Asks a visitor who is not known to be the owner for the passphrase."""

import streamlit as st

from app.widgets import text
from core.workspace import passphrase

_DOOR = passphrase.Door()


def ask() -> None:
    with st.container(width=480):
        text.intro(
            "Friendshot", "If you are here to rate replies, open the whole link that you were sent."
        )
        with st.form("door"):
            attempt = st.text_input(
                "The owner's passphrase",
                type="password",
                max_chars=1000,
                help="It is printed in the terminal where the app runs.",
            )
            if st.form_submit_button("Open", type="primary"):
                with text.explained():
                    st.session_state["ticket"] = _DOOR.open(attempt)
                    st.rerun()
