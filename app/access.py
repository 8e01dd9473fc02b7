"""Decides whether a visitor is the owner. On loopback, with no proxy in between, everyone is.

A read-only app has no owner, and lets anyone read.
"""

import os
import re
import sys
from dataclasses import replace
from functools import cache

import streamlit as st

from core.cli.app import Launch
from core.errors import UserError
from core.study import store
from core.workspace import passphrase

_COOKIE = "friendshot_owner"


def launch() -> Launch:
    asked = Launch.of(sys.argv[1:])
    return replace(asked, live=[fields | {"public": bool(asked.public)} for fields in asked.live])


def read_only() -> bool:
    return bool(launch().public)


def limit(usual: int, public: int) -> int:
    """A read-only app allows less, so that one visitor can't keep the others waiting."""
    return public if read_only() else usual


def for_reader(message: str) -> str:
    """The message, less its sentences with a `command` if a visitor reads it, who can run none."""
    if not read_only():
        return message
    sentences = re.split(r"(?<=\.) (?=[A-Z`])", message)
    return " ".join(sentence for sentence in sentences if "`" not in sentence)


def would_unblind() -> bool:
    """A study may begin after a read-only app has started."""
    try:
        return not launch().unblind and bool(store.unfinished(launch().public))
    except UserError:  # a study that can't be read may be one of them
        return True


def is_owner() -> bool:
    local = passphrase.is_local_visit(st.get_option("server.address"), st.context.headers)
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


@cache
def _announce() -> None:
    print(passphrase.announcement(), flush=True)
