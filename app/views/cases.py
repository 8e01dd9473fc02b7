"""Cases: find held-out replies that are worth a look, pin them, and export them."""

import secrets
from functools import partial

import numpy as np
import streamlit as st

from app import access, link, navigation, resources, selection
from app.widgets import confirm, keeping, measuring, text
from core.analysis import figure, pins
from core.analysis.cases import Catalogue
from core.data.split import Ints
from core.evaluation import empty_controls, plan
from core.wording import counted

_SHOWN = 100
_ANY = "any"


def _ranked(catalogue: Catalogue, rows: Ints, first: str, second: str) -> Ints:
    order = link.pills("order", "Order", ["A leads most", "B leads most", "Random"])
    if order == "Random":
        st.button("Shuffle", on_click=lambda: link.put(shuffle=secrets.randbelow(10**6)))
        return np.random.default_rng(link.number("shuffle", 0, 0, 10**6)).permutation(rows)
    leads = catalogue.leads(first, second)[rows]
    return rows[np.argsort(-leads if order == "A leads most" else leads, kind="stable")]


def _find(catalogue: Catalogue) -> None:
    results, corpus = catalogue.results, catalogue.corpus
    columns = st.columns([3, 3, 2, 3])
    if not (pair := measuring.two_labels(results, columns[:2], catalogue.labels())):
        return
    first, second = pair
    with columns[2]:
        friends = link.select("having", "Number of friends", [_ANY, *plan.FRIEND_COUNTS], _ANY)
    link.text("search", "")
    search = columns[3].text_input("Search messages and speakers", key="search")
    rows = catalogue.containing(catalogue.among(None if friends == _ANY else friends), search)
    found = len(rows)
    with st.container(horizontal=True, vertical_alignment="center"):
        rows = _ranked(catalogue, rows, first, second)[:_SHOWN]
        st.caption(f"{len(rows)} of {counted(found, 'case')}. Click a row to open it.")
    if not found:
        text.notice("No case fits. Clear the search, or allow any number of friends.")
        return
    view = corpus.name, first, second, rows.tobytes()
    row = link.number("case", int(rows[0]), 0, len(catalogue.places) - 1, view)
    unit = "bits" if catalogue.in_bits(first, second) else "CIDEr"
    listing = {
        f"A's lead, {unit}": catalogue.leads(first, second)[rows].round(1),
        "Speaker": [selection.display_name(corpus, catalogue.places[n][0]) for n in rows],
        "Query": [catalogue.pairs[n].query[:300] for n in rows],
        "Real reply": [catalogue.pairs[n].response[:300] for n in rows],
    }
    key = f"listing {hash(view)}"

    def opened() -> None:
        for place, _ in st.session_state[key].selection.cells:
            link.put(case=int(rows[place]))

    wide = {name: st.column_config.TextColumn(width="large") for name in ("Query", "Real reply")}
    st.dataframe(
        listing,
        height=250,
        hide_index=True,
        column_config=wide,
        key=key,
        on_select=opened,
        selection_mode="single-cell",
    )
    _show(catalogue, row, first, second)


def _show(catalogue: Catalogue, row: int, first: str, second: str) -> None:
    results, lead = catalogue.results, catalogue.leads(first, second)[row]
    ahead, behind = map(results.name, (first, second) if lead >= 0 else (second, first))
    verdict = f"{ahead} finds the real reply {abs(lead):.1f} bits likelier than {behind} does."
    if not catalogue.in_bits(first, second):
        verdict = f"{ahead} is {abs(lead):.1f} nearer to the real reply than {behind}, by CIDEr."
    elif round(lead, 1) == 0:
        verdict = f"{ahead} and {behind} find the real reply about equally likely."
    left, right = st.columns([2, 1], vertical_alignment="bottom")
    with left:
        text.heading("The case", f"{verdict} The replies below are those that were scored.")
    options = [label for label in results.labels() if results.replies[label].written[row]]
    also = link.texts("also", [], allowed=options.__contains__)
    right.multiselect(
        "More systems",
        options,
        key="also",
        format_func=results.name,
        placeholder="Show more systems",
        label_visibility="collapsed",
    )
    case = catalogue.case(row, [first, second, *also])
    st.html(figure.table(case))
    navigation.go("compare", "Sample anew in Compare", speaker=case.handle, query=case.pair.query)
    keeping.controls(case)


def _pinned(corpus: str) -> None:
    if access.read_only():
        _pinned_by_visitor(corpus)
        return
    paths = pins.pinned(corpus)
    text.heading(
        f"Pinned ({len(paths)})", "" if paths else "Pin a case, here or on Compare, to keep it."
    )
    for path in paths:
        with st.container(border=True, key=f"pin-{path.stem}"):
            case = None
            with text.explained():
                case = pins.read(path)
                st.html(figure.table(case))
            with st.container(horizontal=True):
                if case:
                    keeping.exports(case, path.stem)
                unpin, key = partial(path.unlink, missing_ok=True), f"unpin {path.stem}"
                if case and case.note:
                    confirm.button("Unpin", "Its note will be gone for good.", unpin, key)
                else:
                    st.button("Unpin", key=key, on_click=unpin)


def _pinned_by_visitor(corpus: str) -> None:
    kept = keeping.visitors_pins()
    keys = [key for key in reversed(kept) if kept[key].corpus == corpus]
    text.heading(f"Pinned ({len(keys)})", "Your pins last until you reload or leave. Export them.")

    def unpin(key: str) -> None:
        kept.pop(key, None)

    for key in keys:
        with st.container(border=True, key=f"pin-{key}"):
            st.html(figure.table(kept[key]))
            with st.container(horizontal=True):
                keeping.exports(kept[key], key)
                st.button("Unpin", key=f"unpin {key}", on_click=unpin, args=(key,))


def page() -> None:
    name = selection.corpus_header(
        "Cases",
        "Find the held-out replies on which two systems differ most, and keep the telling ones.",
    )
    corpus, results = selection.opened(name), empty_controls.without(resources.results(name))
    if (catalogue := resources.catalogue(corpus, results)).labels():
        with text.explained():
            _find(catalogue)
    else:
        measuring.nothing_yet(name)
    _pinned(name)


page()
