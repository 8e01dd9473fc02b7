"""Keeps a page's view in the URL, so that a link, a reload and the Back button all restore it.

A view is the text of each choice that is not at its default. A link or a step through the
browser's history replaces the whole view. The menu brings a page back as it was left. Only the
corpus, the backbone and the speaker go from one page to the next.

Streamlit's own binding writes labels into the URL, and drops a wrong value without a word.
"""

import json
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar
from urllib.parse import urlencode

import streamlit as st
from streamlit.delta_generator import DeltaGenerator
from streamlit.runtime.scriptrunner import get_script_run_ctx

from app.widgets.text import run_script
from core.errors import UserError

T = TypeVar("T")
MAX_TEXT = 2000  # characters in a typed message
_SHARED = ("corpus", "backbone", "speaker")
_LONGEST_QUERY = 50_000  # characters; the server refuses a request whose head is over 64 KiB
# A busy browser can run this after the user's first choice, whose URL it must not overwrite.
_COMPLETE_FIRST_URL = """
window.firstQuery ??= new URL(performance.getEntriesByType("navigation")[0].name).search;
if (location.search === firstQuery) {
  history.replaceState(history.state, "", "?%s");
  firstQuery = location.search;
}
"""


@dataclass
class _View:
    """One page's choices, as the texts that its URL has."""

    texts: dict[str, str] = field(default_factory=dict)
    scopes: dict[str, Hashable] = field(default_factory=dict)  # what each choice was made for
    lost: set[str] = field(default_factory=set)  # the choices whose value would not do


@dataclass
class _Visit:
    """All that one browser tab has chosen."""

    page: str | None = None
    views: dict[str | None, _View] = field(default_factory=dict)
    drawn: dict[str, Any] = field(default_factory=dict)  # what each widget of this view last got
    changes: dict[str, Any] = field(default_factory=dict)  # from `put`, and not yet drawn
    url: dict[str, str] = field(default_factory=dict)  # that this run last read or wrote
    # The browser's URL when it last asked, and those that were sent to it since, oldest first.
    urls: list[dict[str, str]] = field(default_factory=list)
    moved: bool = False  # whether the view has changed since the tab was opened
    slot: DeltaGenerator | None = None  # for the script that completes the tab's first URL

    @property
    def view(self) -> _View:
        return self.views.setdefault(self.page, _View())


def begin(page: str) -> None:
    """Work out which view this run shows. Call it before the page runs."""
    visit, asked, context = _visit(), st.query_params.to_dict(), get_script_run_ctx()
    # No public call tells Back from a late request, so Streamlit's minor version is pinned.
    exact = visit.page is None or bool(context and context.is_history_navigation)
    if exact or page != visit.page or asked not in visit.urls:
        view = _View(dict(asked))
        if not exact:
            if asked.keys() <= {*_SHARED}:  # the menu, or a link that only names the page
                view = visit.views.get(page, view)
            own = {key: text for key, text in view.texts.items() if key not in _SHARED}
            scopes = {key: scope for key, scope in view.scopes.items() if key not in _SHARED}
            view, visit.moved = _View(shared() | own | asked, scopes), True
        visit.page, visit.views[page], visit.drawn = page, view, {}
        visit.urls = [asked]
    # A browser that is behind may yet ask with any of the later ones, which is no change of view.
    visit.url, visit.urls = asked, visit.urls[visit.urls.index(asked) :]
    run_script("history.js")
    visit.slot = st.empty()


def shared() -> dict[str, str]:
    """The part of the view that goes along to another page."""
    return {key: text for key, text in _visit().view.texts.items() if key in _SHARED}


def backbone() -> str:
    """The backbone that is chosen at the top of the page."""
    return str(st.session_state.get("backbone", "small"))


def keep(
    key: str,
    default: T,
    parse: Callable[[str], T],
    dump: Callable[[T], str] = str,
    scope: Hashable = None,
    always: bool = False,
    carry: Callable[[str], str] | None = None,
) -> T:
    """Give the value for the widget with this key, and keep it in the URL. Call it first.

    `parse` reads a value from the URL's text, and raises ValueError for one that won't do. `dump`
    writes it. The value resets when `scope` changes, unless `carry` turns its text into that for
    the new scope. A default is left out of the URL, unless it is to be there `always`. So a value
    at its default follows the default, and any other stays.
    """
    visit, state = _visit(), st.session_state
    view, linked = visit.view, is_linked(key)
    asked, chosen = view.texts.get(key), state.get(key)
    if key in visit.changes:
        chosen = visit.changes[key]
        asked, visit.moved = None if chosen is None else dump(chosen), True
    elif view.scopes.get(key, scope) != scope:
        asked = carry(asked) if carry and asked else None
    elif key in visit.drawn and chosen is not None and chosen != visit.drawn[key]:
        asked, visit.moved = dump(chosen), True
    value, lost = default, False
    try:
        value = default if asked is None else parse(asked)
    except (ValueError, TypeError, UserError, RecursionError):
        lost = True
    # A new run can end this one at any use of the state, so nothing is changed before the last.
    state[key] = value
    visit.changes.pop(key, None)
    view.scopes[key], visit.drawn[key] = scope, value
    if always or value != default:
        view.texts[key] = dump(value)
    else:
        view.texts.pop(key, None)
    if lost:
        view.lost.add(key)
    if lost and linked:
        message = f"The link has an unknown value for “{key}”, so this is the default."
        st.toast(message, duration="long")
    _write(visit)
    return value


def is_linked(key: str) -> bool:
    """Whether the next `keep` of this key takes it from a link, a reload or Back."""
    visit = _visit()
    return key not in visit.view.scopes and key not in visit.changes


def was_lost(key: str) -> bool:
    """Whether this choice has had to fall back on its default since this was last asked."""
    lost = _visit().view.lost
    answer = key in lost
    lost.discard(key)
    return answer


def put(**values: object) -> None:
    """Change choices before their widgets are drawn, as from a callback. None is the default."""
    _visit().changes |= values


def option(
    key: str,
    options: Sequence[str],
    default: str,
    spell: Callable[[str], str] = str,
    always: bool = False,
    scope: Hashable = None,
    carry: Callable[[str], str] | None = None,
) -> str:
    """Keep a choice among `options` in the URL. `spell` turns what a link says into an option."""

    def parse(text: str) -> str:
        return options[options.index(spell(text))]

    default = default if default in options else options[0]
    return keep(key, default, parse, str, scope, always, carry)


def select(
    key: str,
    label: str,
    options: Sequence[str],
    default: str,
    describe: Callable[[str], str] = str,
    spell: Callable[[str], str] = str,
    always: bool = False,
) -> str:
    """Draw a select box whose choice is kept in the URL. `describe` labels each option."""
    option(key, options, default, spell, always)
    return st.selectbox(label, options, key=key, format_func=describe)


def pills(key: str, label: str, options: Sequence[str]) -> str:
    """Draw a row of buttons whose choice is kept in the URL. The first is the default."""
    chosen = option(key, options, options[0])
    st.segmented_control(label, options, key=key, required=True, label_visibility="collapsed")
    return chosen


def number(key: str, default: Any, low: Any, high: Any, scope: Hashable = None) -> Any:
    """Keep a number from `low` to `high` in the URL. It has the type of its default."""

    def parse(text: str) -> Any:
        if not low <= (value := type(default)(text)) <= high:
            raise ValueError(text)
        return value

    return keep(key, default, parse, scope=scope)


def text(key: str, default: str, scope: Hashable = None) -> str:
    """Keep a text in the URL."""
    return keep(key, default, str, scope=scope)


def texts(
    key: str,
    default: Sequence[str],
    scope: Hashable = None,
    allowed: Callable[[str], bool] = lambda text: len(text) <= MAX_TEXT,
    most: int = 50,
) -> list[str]:
    """Keep a list of up to `most` texts in the URL, as JSON. Each has to be `allowed`."""

    def parse(text: str) -> list[str]:
        items = json.loads(text)
        if not (isinstance(items, list) and all(type(x) is str and allowed(x) for x in items)):
            raise ValueError(text)
        return items[:most]

    return keep(key, list(default), parse, lambda x: json.dumps(x, ensure_ascii=False), scope)


def fits(key: str) -> bool:
    """Whether the URL has room for this choice. If not, it lasts only as long as the tab."""
    texts = _visit().view.texts
    return key not in texts or key in _fitted(texts)


def _visit() -> _Visit:
    if "visit" not in st.session_state:
        st.session_state["visit"] = _Visit()
    visit: _Visit = st.session_state["visit"]
    return visit


def _fitted(texts: dict[str, str]) -> dict[str, str]:
    """A view's texts, less as many of the longest as would make its URL too long."""
    kept = dict(texts)
    while len(urlencode(kept)) > _LONGEST_QUERY:
        del kept[max(kept, key=lambda key: len(kept[key]))]
    return kept


def _write(visit: _Visit) -> None:
    """Put the current view in the browser's URL, if it is not there already."""
    url = _fitted(visit.view.texts)
    if url == visit.url:
        return
    visit.url = url
    visit.urls.append(url)
    if visit.moved:
        st.query_params.from_dict(url)
    elif visit.slot:
        # history.js may not be running yet, and the first view must not get a second entry.
        script = _COMPLETE_FIRST_URL % urlencode(url)
        visit.slot.html(f"<script>{script}</script>", unsafe_allow_javascript=True)
