"""Keeps a view's choices in the URL, so that a link restores it, and across pages.

Streamlit's own binding writes labels into the URL, and drops a wrong value without a word.
"""

import json
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import streamlit as st

from core.errors import UserError

T = TypeVar("T")
MAX_TEXT = 2000  # characters in a typed message
_UNSET = object()


def keep(
    key: str,
    default: T,
    parse: Callable[[str], T],
    dump: Callable[[T], str] = str,
    scope: Hashable = None,
    always: bool = False,
) -> T:
    """The value for the widget with this key; call it first. It resets when `scope` changes.

    `parse` raises ValueError for a value that won't do. A default is left out of the URL, unless
    it is to be there `always`.
    """
    state, asked = st.session_state, st.query_params.get(key)
    shown, last, last_scope = state.get(f"{key} in the URL", (None, _UNSET, scope))
    wanted: Any = state.get(key, last) if scope == last_scope else _UNSET
    linked = asked is not None and asked != shown  # a link, or the browser's back button
    value = default
    try:
        if linked or not (wanted is _UNSET or wanted is None):
            value = parse(asked if linked and asked is not None else dump(wanted))
    except (ValueError, TypeError, UserError, RecursionError):
        if linked:
            st.toast(f"The link names an unknown {key}, so this is the default.", duration="long")
    shown = dump(value) if always or value != default else None
    state[key], state[f"{key} in the URL"] = value, (shown, value, scope)
    if shown is None and asked is not None:
        del st.query_params[key]
    elif shown is not None and shown != asked:
        st.query_params[key] = shown
    return value


def option(
    key: str,
    options: Sequence[str],
    default: str,
    spell: Callable[[str], str] = str,
    always: bool = False,
) -> str:
    """`spell` turns what a link may say into an option."""
    default = default if default in options else options[0]
    return keep(key, default, lambda text: options[options.index(spell(text))], always=always)


def select(
    key: str,
    label: str,
    options: Sequence[str],
    default: str,
    describe: Callable[[str], str] = str,
    spell: Callable[[str], str] = str,
    always: bool = False,
) -> str:
    option(key, options, default, spell, always)
    return st.selectbox(label, options, key=key, format_func=describe)


def pills(key: str, label: str, options: Sequence[str]) -> str:
    chosen = option(key, options, options[0])
    st.segmented_control(label, options, key=key, required=True, label_visibility="collapsed")
    return chosen


def number(key: str, default: Any, low: Any, high: Any, scope: Hashable = None) -> Any:
    def parse(text: str) -> Any:
        if not low <= (value := type(default)(text)) <= high:
            raise ValueError(text)
        return value

    return keep(key, default, parse, scope=scope)


def flag(key: str) -> bool:
    return keep(key, False, lambda text: text == "True")


def text(key: str, default: str, scope: Hashable = None, most: int = MAX_TEXT) -> str:
    return keep(key, default, lambda typed: typed[:most], scope=scope)


def texts(
    key: str,
    default: Sequence[str],
    scope: Hashable = None,
    allowed: Callable[[str], bool] = lambda text: len(text) <= MAX_TEXT,
    most: int = 50,
) -> list[str]:
    def parse(text: str) -> list[str]:
        found = json.loads(text)
        if not (isinstance(found, list) and all(type(x) is str and allowed(x) for x in found)):
            raise ValueError(text)
        return found[:most]

    return keep(key, list(default), parse, lambda x: json.dumps(x, ensure_ascii=False), scope)


def put(**values: object) -> None:
    """Call it from a callback, which runs before the widgets are drawn."""
    st.session_state.update(values)
    for key in values:
        if f"{key} in the URL" not in st.session_state:  # a link's word, yet unread, would win
            st.query_params.pop(key, None)
