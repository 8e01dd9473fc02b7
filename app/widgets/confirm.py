"""A button for what can't be undone, which asks first."""

from collections.abc import Callable

import streamlit as st

from app.widgets import text


def button(label: str, consequence: str, act: Callable[[], object], key: str) -> None:
    """Draw a button that calls `act` once the visitor has read the `consequence` and agreed."""

    @st.dialog(f"{label}?")
    def ask() -> None:
        st.html(f"<p>{text.said(consequence)}</p>")
        with st.container(horizontal=True):
            agreed = st.button(f"Yes, {label.lower()}", type="primary")
            declined = st.button("Cancel")
        with text.explained():
            if agreed:
                act()
            if agreed or declined:
                st.rerun()

    if st.button(label, key=key):
        ask()
