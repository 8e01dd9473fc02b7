"""Studies: set up a human evaluation, send out its links, and read its results."""

import itertools
from urllib.parse import urlsplit

import streamlit as st

from app import link, selection
from app.widgets import colours, measuring, tables, text
from core.addresses import is_loopback
from core.data.corpus import Corpus
from core.evaluation import paper
from core.study import freezing, protocol, ratings, store
from core.study.protocol import REAL, Protocol
from core.study.rater import link as rater_link
from core.study.store import Study
from core.systems.recipes import RECIPES

_PRESETS = {"quick": "Ten minutes", "paper": "The paper's"}
_MODES = {"scales": "The paper's three scales", "pairwise": "Pairwise, A or B"}


def _name(system: str) -> str:
    return "The real reply" if system == REAL else RECIPES[system].name


def _create(name: str, corpus: Corpus, wanted: Protocol) -> None:
    store.require_free(name)
    bar = st.progress(0)

    def progress(system: str) -> None:
        bar.progress(wanted.systems.index(system) / len(wanted.systems), "Writing the replies")

    study = store.create(
        name, wanted, *freezing.freeze(corpus, wanted, progress), corpus.fingerprint
    )
    st.session_state["created"] = study.name
    st.rerun()


def _usual(kind: str, corpus: Corpus, available: list[str], raters: int | None = None) -> Protocol:
    wanted = protocol.preset(kind, corpus.name, available, raters=raters)
    return protocol.fitted(wanted, len(corpus.newcomers), corpus.shots)


def _free_name(stem: str) -> str:
    return next(name for n in itertools.count(1) if (name := f"{stem}-{n}") not in store.names())


def _new(corpus: Corpus) -> None:
    available = freezing.available(corpus)
    if len(available) < 2:
        measuring.nothing_yet(corpus.name)
        return
    left, right = st.columns([2, 3], gap="medium")
    with left.container(border=True):
        text.heading(
            "Try it yourself" if store.names() else "Nobody has rated anything yet",
            "Friendshot ships no ratings. This starts a ten-minute study with you as its one "
            "rater.",
        )
        if st.button("Start a small study", type="primary"):
            with text.explained():
                _create(_free_name("trial"), corpus, _usual("quick", corpus, available, 1))
    with left:
        tables.show(paper.HUMAN)
    with right.container(border=True), text.explained():
        text.heading("Set up a study", "The replies are written now, and never change afterwards.")
        kind = st.radio("Protocol", _PRESETS, format_func=_PRESETS.get, horizontal=True)
        usual, key = _usual(kind, corpus, available), f"{kind} {corpus.name}"
        mode = st.radio("Raters answer", _MODES, format_func=_MODES.get, horizontal=True)
        systems = st.multiselect("Systems", available, usual.systems, format_func=_name, key=key)
        most = len(corpus.newcomers)
        limits = {
            "speakers": most,
            "samples": most * corpus.shots,
            "raters": protocol.MAX_RATERS,
            "ratings_per_item": protocol.MAX_RATERS,
        }
        numbers = {
            name: column.number_input(
                name.replace("_", " ").capitalize(),
                1,
                limit,
                getattr(usual, name),
                key=f"{key} {name}",
            )
            for column, (name, limit) in zip(st.columns(4), limits.items(), strict=True)
        }
        first, second = st.columns([3, 1])
        name = first.text_input("Name", _free_name("study"), max_chars=64)
        wanted = Protocol(
            corpus.name, systems, mode, seed=second.number_input("Seed", 0, 2**32 - 1), **numbers
        )
        st.html(
            f"<p>Up to {wanted.items:,} items, or about <b>{wanted.duration}</b>, for each "
            "rater.</p>"
        )
        if st.button("Create the study"):
            _create(name.strip(), corpus, wanted)


def _raters(study: Study) -> None:
    here = (st.context.url or "").removesuffix("/").removesuffix("/studies")
    note = "Send each rater their own link, and keep it secret: it is all they need."
    if is_loopback(urlsplit(here).hostname):
        note += " These work on this machine only. For others, start the app with --host."
    text.heading("Links", note)
    excluded = dict(map(tuple, study.ask("SELECT rater, excluded FROM raters")))
    for number, token in study.tokens().items():
        with st.container(horizontal=True, vertical_alignment="center", key=f"rater-{number}"):
            st.html(f"<b>Rater {number}</b>", width=70)
            if token:
                st.code(rater_link(here, token), None)
                st.link_button(
                    "Rate now",
                    rater_link(here, token),
                    type="primary" if len(excluded) == 1 else "secondary",
                )
            label = "Revoke" if token else "Revoked: make a new link"
            st.button(
                label, key=f"revoke {number}", on_click=study.revoke, args=(number, not token)
            )
            if excluded[number]:
                st.button(
                    "Count again", key=f"undo {number}", on_click=study.exclude, args=(number, None)
                )
                continue
            with (
                st.popover("Exclude"),
                st.form(f"exclude {number}", border=False),
                text.explained(),
            ):
                reason = st.text_input("Why? The report will say.", max_chars=store.MAX_TEXT)
                if st.form_submit_button("Exclude this rater"):
                    study.exclude(number, reason)
                    st.rerun()


@st.dialog("Delete this study?")
def _delete(name: str) -> None:
    st.html(f"<p>{text.said(name)} and all its ratings will be gone for good.</p>")
    if st.button("Delete it", type="primary"):
        store.delete(name)
        st.rerun()


def _results(study: Study) -> None:
    with st.spinner("Working out the results"):
        from core.study.report import report  # its libraries take seconds to import

        found = report(study)
    text.heading("Results", " ".join(found.notes))
    with st.container(horizontal=True):
        st.button("Refresh", icon=":material/refresh:", type="tertiary")
        text.download(
            "Ratings as CSV", "\ufeff" + ratings.as_csv(study), f"{study.name}.csv", "study"
        )
        text.download("Ratings as JSONL", ratings.as_jsonl(study), f"{study.name}.jsonl", "study")
        text.download("Report as LaTeX", found.latex(), f"{study.name}.tex", "study")
    columns = st.columns(2, gap="large")
    dots = {facts["name"]: colours.of(system) for system, facts in study.systems.items()}
    for table in found.tables:
        with columns[table.key in ("tests", "agreement", "correlations")]:
            tables.show(table, dots=dots)
    remarks = study.ask(
        "SELECT * FROM ratings WHERE comment != '' OR skipped IS NOT NULL LIMIT 200"
    )
    if remarks:
        with columns[0]:
            text.heading("Comments and skips")
            rows = (
                (
                    f"Rater {r['rater']}, item {r['position']}",
                    ": ".join(filter(None, (r["skipped"], r["comment"]))),
                    False,
                )
                for r in remarks
            )
            st.html(text.replies(rows))


def _existing() -> None:
    left, right = st.columns([1, 3], vertical_alignment="bottom")
    with left:
        name = link.select("study", "Study", store.names(), "", always=True)
    with text.explained():
        study = Study(name)
        wanted = study.protocol
        right.html(
            f"<p>{text.said(', '.join(facts['name'] for facts in study.systems.values()))} on "
            f"{wanted.samples} samples of {wanted.speakers} speakers of "
            f"{text.said(wanted.corpus)}. About {wanted.duration} for each rater.</p>"
        )
        _raters(study)
        _results(study)
    if st.button("Delete this study", icon=":material/delete:"):
        _delete(name)


def page() -> None:
    name = selection.corpus_header(
        "Studies",
        "Have people rate replies without knowing whose they are, and get the paper's Table 3.",
    )
    if created := st.session_state.pop("created", None):
        link.put(study=created, part="Your studies")
    if store.names() and link.pills("part", "View", ["Your studies", "New study"]) != "New study":
        _existing()
    else:
        _new(selection.opened(name))


page()
