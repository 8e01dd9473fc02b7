"""Decides whether a visitor is the owner. On loopback, with no proxy in between, everyone is."""

import os
from functools import cache

import streamlit as st

from app.widgets import text
from core.addresses import is_local_visit
from core.workspace import passphrase

_COOKIE = "friendshot_owner"
_DOOR = passphrase.Door()


def is_owner() -> bool:
    local = is_local_visit(st.get_option("server.address"), st.context.headers)
    if local and not os.environ.get(passphrase.VARIABLE):
        return True
    _announce()
    if passphrase.is_valid(st.context.cookies.get(_COOKIE, "")):
        return True
    if not passphrase.is_valid(ticket := st.session_state.get("ticket", "")):
        return False
    # So that a reload, or a link in a new tab, does not ask again.
    cookie = f"{_COOKIE}={ticket}; Path=/; SameSite=Strict; Max-Age={passphrase.TICKET_SECONDS}"
    secure = '(location.protocol == "https:" ? "; Secure" : "")'
    st.html(
        f'<script>document.cookie = "{cookie}" + {secure}</script>', unsafe_allow_javascript=True
    )
    return True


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


@cache
def _announce() -> None:
    print(passphrase.announcement(), flush=True)
