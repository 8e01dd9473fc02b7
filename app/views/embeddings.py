"""Embeddings: maps of speakers, and whether friends lie near each other on them."""

import base64
from functools import partial

import numpy as np
import streamlit as st

from app import link, models, navigation, resources, selection
from app.widgets import colours, measuring, plots, speaker_map, tables, text
from core.analysis.speakers import typical_words
from core.data.corpus import Corpus
from core.evaluation import paper, plan
from core.evaluation.results import Results
from core.evaluation.tables.gamma import at_paper_margins, curve, gamma_labels
from core.systems import loading
from core.systems.condition import Condition
from core.systems.recipes import listed, on_backbone, recipe_of, title
from core.wording import counted

_MEMBERS = 60
_MOVING = ["zoom2d", "pan2d", "autoScale2d"]  # Plotly's buttons


def _group(corpus: Corpus) -> list[str]:
    """In the URL, a lassoed group is a bit for each speaker."""

    def dump(numbers: list[int]) -> str:
        bits = np.packbits(np.isin(np.arange(len(corpus.speakers)), numbers))
        return base64.urlsafe_b64encode(bits.tobytes()).decode()

    def parse(coded: str) -> list[int]:
        bits = np.unpackbits(np.frombuffer(base64.urlsafe_b64decode(coded), np.uint8))
        return np.flatnonzero(bits[: len(corpus.speakers)]).tolist()

    nobody: list[int] = []
    return [corpus.speakers[n] for n in link.keep("group", nobody, parse, dump, corpus.name)]


def _selected(corpus: Corpus, key: str) -> None:
    chosen = st.session_state[key].selection
    numbers = sorted({point["customdata"] for point in chosen.points if "customdata" in point})
    if chosen.lasso:
        link.put(group=numbers)
    elif numbers:
        selection.pick(corpus.handle(corpus.speakers[numbers[0]]))


def _maps(corpus: Corpus, results: Results, speaker: str) -> list[str]:
    """Gives the systems that are shown."""
    trained = loading.trained_systems(corpus)
    labels = dict.fromkeys([*loading.with_other_runs(corpus, trained), *results.projection])
    options = sorted(
        (s for s in labels if recipe_of(s).prior),
        key=lambda s: listed(backbone=None).index(Condition.parse(s).system),
    )
    if not options:
        text.notice(
            f"No system with speaker embeddings, such as PCM+TA, is trained on {corpus.name}."
        )
        navigation.go("data", "Train one on the Data page")
        return []
    with st.container(horizontal=True, vertical_alignment="center"):
        # One at a time, as Streamlit ignores clicks while the lasso is on.
        lasso = link.pills("tool", "Tool", ["Click to pick", "Lasso a group"]) != "Click to pick"
        by_role = link.pills("colour", "Colour by", ["Community", "Role"]) == "Role"
        st.caption(
            "Newcomers are orange, and training speakers grey."
            if by_role
            else "Communities are found in the graph alone. Their colours recur."
        )
    if by_role:
        tints = dict.fromkeys(corpus.newcomers, colours.OWN)
    else:
        found = models.communities(corpus).items()
        tints = {s: colours.GROUPS[n % len(colours.GROUPS)] for s, n in found}
    group, picked = _group(corpus), []
    text.run_script("zoom.js")
    ours, rival = (on_backbone(name, link.backbone()) for name in (plan.OURS, "speaker-f-sn"))
    first = ours if ours in options else options[0]
    others = [s for s in (rival, plan.OURS, *options) if s in options and s != first]
    defaults = dict(zip(("left", "right"), [first, *others], strict=False))
    for column, (side, default) in zip(
        st.columns(len(defaults), border=True), defaults.items(), strict=True
    ):
        with column, text.explained():
            label = f"System on the {side}" if others else "System"
            name = link.select(side, label, options, default, title)
            picked.append(name)
            laid_out = models.speaker_map(corpus, results, name)
            key = f"map-{side}-lasso" if lasso else f"map-{side}"
            st.plotly_chart(
                speaker_map.figure(corpus, laid_out, speaker, tints, set(group)).update_layout(
                    dragmode="lasso" if lasso else "zoom", meta=f"{corpus.name} {side} {name}"
                ),
                key=key,
                on_select=partial(_selected, corpus, key),
                selection_mode="lasso" if lasso else "points",
                config={"modeBarButtons": [["lasso2d", *_MOVING] if lasso else _MOVING]},
            )
            if laid_out.method != "UMAP":
                st.caption("A quick PCA. Scoring the system on the Data page stores its UMAP.")
            elif not laid_out.system:
                st.caption("Train this system to see where the speaker lay before aggregation.")
    if group:
        _lassoed(corpus, group)
    return picked


def _lassoed(corpus: Corpus, group: list[str]) -> None:
    with st.container(border=True, key="lassoed"):
        more = f", and {len(group) - _MEMBERS} more" if len(group) > _MEMBERS else ""
        members = ", ".join(selection.display_name(corpus, s) for s in group[:_MEMBERS]) + more
        text.heading(counted(len(group), "speaker"), members)
        typical = text.said(" · ".join(typical_words(corpus, group)))
        st.html(f"<p><b>Typical words:</b> {typical}</p>")
        st.button("Clear", on_click=link.put, kwargs={"group": []})


def _gamma(results: Results, picked: list[str]) -> None:
    measured = gamma_labels(results)
    labels = [label for label in measured if str(Condition.parse(label).plain) in picked]
    if not labels:
        names = " or ".join(title(system) for system in dict.fromkeys(picked))
        if any(label in results.gamma for label in picked):
            text.notice("γ-c sets friends against strangers, and nobody here has both.")
        else:
            text.notice(f"γ-c has not been measured for {names} on {results.corpus}.")
        return
    name = results.name
    text.heading(
        "Are friends nearer than strangers?",
        "γ-c is how often a friend's embedding is nearer than a stranger's by a cosine of more "
        "than c. An embedding that is built from a friend is near them anyway, so hide the friend "
        "for a fair test.",
    )
    left, middle, right = st.columns([2, 1, 2], gap="medium", vertical_alignment="bottom")
    c = round(link.number("c", 0.1, 0, 1) * 20) / 20
    left.slider("Margin c", 0.0, 1.0, step=0.05, key="c")
    hidden = link.flag("hidden")
    middle.toggle("Hide the friend", key="hidden")
    binned = [label for label in labels if "friends" in results.gamma[label].column_names]
    with right:
        shown = binned and link.select("cosines", "Cosines of", binned, picked[0], name)
    curves = {s: (name(s), curve(results.gamma[s], hidden)) for s in labels}
    left, right = st.columns([3, 2], gap="medium")
    with left:
        plots.show(plots.gamma(curves, c), "c", "γ-c", 320)
    if shown:
        row = next(row for row in results.gamma[shown].to_pylist() if row["hidden"] == hidden)
        with right:
            plots.show(plots.cosines(row["friends"], row["strangers"]), "cosine", "share", 320)
    text.figures({f"γ-{c:g}, {its}": f"{points[c].value:.3f}" for its, points in curves.values()})
    tables.show(at_paper_margins(results), dots=measuring.dots(results))
    tables.show(paper.GAMMA)


def page() -> None:
    corpus, speaker = selection.header(
        "Embeddings", "Each point is a speaker. Click one to pick them, or draw around a group."
    )
    if not selection.has_split(corpus.name):
        return
    results = resources.results(corpus.name)
    if picked := _maps(corpus, results, speaker):
        _gamma(results, picked)


page()
