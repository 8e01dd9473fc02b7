"""Decides who may see what: the owner, a visitor to a read-only app, or someone who must sign in.

On loopback, with no proxy in between, everyone is the owner. A read-only app has no owner.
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
    """The options that the command line started the app with."""
    asked = Launch.of(sys.argv[1:])
    return replace(asked, live=[fields | {"public": bool(asked.public)} for fields in asked.live])


def read_only() -> bool:
    return bool(launch().public)


def limit(usual: int, public: int) -> int:
    """Choose between two limits. A read-only app's is lower, so that no visitor holds it up."""
    return public if read_only() else usual


def for_reader(message: str) -> str:
    """A message as its reader gets it: a visitor is spared the sentences with a `command`."""
    if not read_only():
        return message
    sentences = re.split(r"(?<=\.) (?=[A-Z`])", message)
    return " ".join(sentence for sentence in sentences if "`" not in sentence)


def would_unblind() -> bool:
    """Whether a read-only app would show an unfinished study's raters who wrote what.

    This is asked on every run, as a study may begin after the app has started.
    """
    try:
        return not launch().unblind and bool(store.unfinished(launch().public))
    except UserError:  # a study that can't be read may be one of them
        return True


def is_owner() -> bool:
    """Whether this visit is local, or has given the passphrase. If the latter, set its cookie."""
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
    """Print the passphrase in the server's terminal, once."""
    print(passphrase.announcement(), flush=True)
