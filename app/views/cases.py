"""Cases: find held-out replies that are worth a look, pin them, and export them."""

import secrets
from functools import partial

import numpy as np
import streamlit as st

from app import link, naming, navigation, resources, selection
from app.widgets import pinning, scored, tables, text, verdicts
from core.analysis import figure
from core.analysis.cases import Case, Catalogue
from core.data.split import Ints
from core.evaluation import plan
from core.systems.recipes import PRETRAINED, plain_label
from core.wording import counted

_SHOWN = 100
_ANY = "any"
_SCROLL = "document.querySelector('.fs-case').scrollIntoView({ block: 'center' })"


def _ranked(catalogue: Catalogue, rows: Ints, first: str, second: str) -> Ints:
    """Draw the choice of order, and sort the catalogue's rows by it."""
    order = link.pills("order", "Order", ["A leads most", "B leads most", "Random"])
    if order == "Random":
        st.button("Shuffle", on_click=lambda: link.put(shuffle=secrets.randbelow(10**6)))
        return np.random.default_rng(link.number("shuffle", 0, 0, 10**6)).permutation(rows)
    leads = catalogue.leads(first, second)[rows]
    return rows[np.argsort(-leads if order == "A leads most" else leads, kind="stable")]


def _find(catalogue: Catalogue) -> None:
    """Draw the filters, the list of the cases that fit them, and the case that is open."""
    results, corpus = catalogue.results, catalogue.corpus
    top, columns = st.container(key="answer"), st.columns([3, 3, 2, 3])
    if not (pair := scored.two_labels(results, columns[:2], catalogue.labels())):
        return
    first, second = pair
    with columns[2]:
        friends = link.select("having", "Number of friends", [_ANY, *plan.FRIEND_COUNTS], _ANY)
    link.text("search", "")
    search = columns[3].text_input("Search messages and speakers", key="search")
    rows = catalogue.containing(catalogue.among(None if friends == _ANY else friends), search)
    if not len(rows):
        text.notice("No case fits. Clear the search, or allow any number of friends.")
        return
    leads, in_bits = catalogue.leads(first, second), catalogue.in_bits(first, second)
    with top:
        tally = verdicts.tally(leads[rows], results.name(first), results.name(second), in_bits)
        text.lead(tally + verdicts.upper_bounds(results, pair if in_bits else ()))
    with st.container(horizontal=True, vertical_alignment="center"):
        fitting, rows = len(rows), _ranked(catalogue, rows, first, second)[:_SHOWN]
        listed = f"The first {_SHOWN} of " * (fitting > _SHOWN) + counted(fitting, "case")
        text.note(f"{listed}. Click a row to open it.")
    view = corpus.name, first, second, rows.tobytes()
    row = link.number("case", int(rows[0]), 0, len(catalogue.places) - 1, view)
    unit = "bits" if in_bits else "CIDEr"
    listing = {
        f"A's lead, {unit}": leads[rows].round(1 if in_bits else 2),
        "Speaker": [naming.display_name(corpus, catalogue.places[n][0]) for n in rows],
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
    """Draw one case, with the replies of A, B and any further systems, and its exports."""
    results, lead = catalogue.results, catalogue.leads(first, second)[row]
    ahead, behind = map(results.name, (first, second) if lead >= 0 else (second, first))
    verdict = f"{ahead} finds the real reply {abs(lead):.1f} bits likelier than {behind} does."
    if not catalogue.in_bits(first, second):
        verdict = f"{ahead} is {abs(lead):.2f} nearer to the real reply than {behind}, by CIDEr."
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
    text.run_javascript(_SCROLL if st.session_state.pop("reopened", False) else "")
    navigation.go("compare", "Sample anew in Compare", speaker=case.handle, query=case.pair.query)
    pinning.controls(case)
    units = ("bits", "bits per byte") if catalogue.in_bits(first, second) else ("CIDEr",)
    tables.explain(*(answer.name for answer in case.answers), *units)


def _reopen(catalogue: Catalogue, case: Case, key: str) -> None:
    """Draw the way from a pin back to its case: on this page if it is stored, else on Compare."""
    labels = [answer.system for answer in case.answers]
    rows = catalogue.rows_of(case.speaker, case.pair.query)
    rows = [row for row in rows if catalogue.pairs[row] == case.pair]
    stored = all(answer.scored for answer in case.answers) and {*labels} <= {*catalogue.labels()}
    if stored and rows and len(labels) > 1:

        def reopen() -> None:
            link.put(a=labels[0], b=labels[1], also=labels[2:], case=rows[0])
            link.put(search=None, having=None)
            pinning.restore_note(case)
            st.session_state["reopened"] = True

        icon = ":material/arrow_upward:"
        st.button("Open the case", f"open {key}", on_click=reopen, type="tertiary", icon=icon)
        return
    view = {"speaker": case.handle, "query": case.pair.query}
    view["earlier"] = "\n".join(" ".join(turn.splitlines()) for turn in case.pair.context)
    if any(plain_label(label) != label for label in labels):
        view["backbone"] = PRETRAINED
    if sampled := [answer.sampling for answer in case.answers if not answer.scored]:
        view |= {name: value for name, value in vars(sampled[0]).items() if name != "copy_limit"}
    navigation.go("compare", "Open the case in Compare", **view)


def page() -> None:
    name = selection.corpus_header(
        "Cases",
        "A case is one held-out reply. Find those on which two systems differ most, and keep the "
        "telling ones.",
    )
    corpus, results = selection.opened(name), resources.results(name)
    if (catalogue := resources.catalogue(corpus, results)).labels():
        with st.container(), text.explained():
            _find(catalogue)
    else:
        scored.nothing_yet(name)
    pinning.pinned(corpus, partial(_reopen, catalogue))


page()
