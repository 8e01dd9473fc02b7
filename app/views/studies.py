"""Studies: set up a human evaluation, send out its links, and read its results."""

from functools import partial
from itertools import islice, repeat
from urllib.parse import urlsplit

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from app import link, selection
from app.widgets import colours, confirm, new_study, study_verdicts, tables, text, verdicts
from core.evaluation.formats import Table
from core.study import ratings, store
from core.study.rater import Rater
from core.study.rater import link as rater_link
from core.study.store import Study
from core.wording import listing
from core.workspace.passphrase import is_loopback

_PARTS = ["Your studies", "New study"]
_LINKS_IN_VIEW = 5
_REMARKS = 200  # more would slow the page down, and the export has them all


def _raters(study: Study) -> None:
    """Draw each rater's link, with the buttons that revoke it and that exclude the rater."""
    here = (st.context.url or "").removesuffix("/").removesuffix("/studies")
    note = "Send each rater their own link, and keep it secret: it is all they need."
    if is_loopback(urlsplit(here).hostname):
        note += " These work on this machine only. For others, start the app with `--host`."
    text.heading("Links", note)
    excluded, tokens = study.exclusions(), study.tokens()
    # Many links scroll in a box of their own, or they would push the report out of sight.
    links = st.container(height=340) if len(tokens) > _LINKS_IN_VIEW else st.container()
    for number, token in tokens.items():
        with links.container(horizontal=True, vertical_alignment="center", key=f"rater-{number}"):
            st.html(f"<b>Rater {number}</b>", width=70)
            if token:
                st.code(rater_link(here, token), None)
                st.link_button(
                    "Rate now",
                    rater_link(here, token),
                    type="primary" if study.protocol.raters == 1 else "secondary",
                )
                consequence = f"Rater {number}'s link will never work again. Their ratings stay."
                revoke = partial(study.revoke, number)
                confirm.button("Revoke", consequence, revoke, f"revoke {number}")
            elif st.button("Revoked: make a new link", key=f"restore {number}"):
                study.restore(number)
                st.rerun()
            if number not in excluded:
                _offer_exclusion(study, number)
            elif st.button("Count again", key=f"undo {number}"):
                study.exclude(number, None)
                st.rerun()


def _offer_exclusion(study: Study, rater: int) -> None:
    with st.popover("Exclude"), st.form(f"exclude {rater}", border=False), text.explained():
        reason = st.text_input("Why? The report will say.", max_chars=store.MAX_TEXT)
        if st.form_submit_button("Exclude this rater"):
            study.exclude(rater, reason)
            st.rerun()


def _results(study: Study, top: DeltaGenerator) -> None:
    """Draw the report here, and who won in `top`."""
    with st.spinner("Working out the results"):
        from core.study.report import SIGNIFICANT, report  # its libraries import slowly

        results = report(study)
    with top:
        if winners := study_verdicts.winners(results.data, SIGNIFICANT):
            verdicts.show(*winners)
        else:
            text.lead("There is no result yet: too little is rated. Send each rater their link.")

    def latest(table: Table) -> Table:
        return report(study).alone(table)

    text.heading("Results", " ".join(results.notes))
    with st.container(horizontal=True):
        st.button("Refresh", icon=":material/refresh:", type="tertiary")
        for label, content, suffix in [
            ("Ratings as CSV", lambda: ratings.as_csv(study), "csv"),
            ("Ratings as JSONL", lambda: ratings.as_jsonl(study), "jsonl"),
            ("Report as LaTeX", lambda: report(study).latex(), "tex"),
        ]:
            text.download(label, content, f"{study.name}.{suffix}", "study")
    left, right = st.columns(2, gap="large")
    dots = {facts["name"]: colours.of(system) for system, facts in study.systems.items()}
    for table in results.tables:
        is_check = table.key in ("agreement", "correlations")
        with right if is_check or table.key == "tests" else left:
            tables.show(table, dots=dots, latest=partial(latest, table), of_scores=not is_check)
    with left:
        _remarks(study)
    tables.explain(*dots)


def _remarks(study: Study) -> None:
    """Draw the raters' comments and skips, each with its item."""
    parts = []
    for remark in islice(ratings.remarks(study), _REMARKS):
        labels = ("<b>A</b> ", "<b>B</b> ") if study.protocol.mode == "pairwise" else repeat("")
        item = "".join(
            text.exchange(query, label + text.said(reply))
            for (query, reply), label in zip(remark.exchanges, labels, strict=False)
        )
        rater = f"Rater {remark.rater}" + (" (excluded)" if remark.excluded else "")
        place = f"item {remark.position}" if remark.position else "before item 1"
        parts.append(
            f'<div class="fs-remark"><p class="fs-small">{rater}, {place}: '
            f"{text.said(remark.about)}</p>{item}<p>{text.said(remark.answer)}. "
            f"<b>{text.said(remark.text)}</b></p></div>"
        )
    if parts:
        note = f"The first {_REMARKS}. The export has all." if len(parts) == _REMARKS else ""
        text.heading("Comments and skips", note)
        st.html("".join(parts))


def _study_name(linked: str) -> str:
    """The study that a link names: by its name, or by a token, which is all that a rater has."""
    return linked if linked in store.names() else Rater.find(linked).study.name


def _existing() -> None:
    top = st.container(key="answer")
    left, right = st.columns([1, 3], vertical_alignment="bottom")
    with left:
        name = link.select("study", "Study", store.names(), "", spell=_study_name, always=True)
    with right:  # comes first, so that a study which can't be read can still be deleted
        consequence = f"{name} and all its ratings will be gone for good."
        confirm.button("Delete this study", consequence, partial(store.delete, name), "delete")
    with text.explained():
        study = Study(name)
        wanted = study.protocol
        systems = listing([facts["name"] for facts in study.systems.values()])
        st.html(
            f'<p class="fs-small">It compares {text.said(systems)} on {wanted.size} of '
            f"{text.said(wanted.corpus)}, drawn with seed {wanted.seed}. That takes each rater "
            f"about {wanted.duration}.</p>"
        )
        _raters(study)
        _results(study, top)


def page() -> None:
    intro = "Studies", "Have people rate replies blind, and get the paper's Table 3."
    if created := st.session_state.pop("created", None):
        link.put(study=created, part=_PARTS[0])
    # A study has its own corpus and systems, so only the form has the boxes that choose them.
    if store.names() and link.option("part", _PARTS, _PARTS[0]) == _PARTS[0]:
        text.intro(*intro)
        link.pills("part", "View", _PARTS)
        _existing()
        return
    name = selection.corpus_header(*intro)
    if store.names():
        link.pills("part", "View", _PARTS)
    new_study.forms(selection.opened(name))


page()
