"""Embeddings: maps of speakers, and whether friends lie near each other on them."""

import base64
from collections.abc import Mapping
from functools import partial

import numpy as np
import streamlit as st

from app import glossary, link, models, naming, navigation, own_systems, resources, selection
from app.widgets import colours, plots, speaker_map, tables, text
from core.analysis.speakers import Map, typical_words
from core.data.corpus import Corpus
from core.evaluation import paper, plan
from core.evaluation.intervals import Estimate
from core.evaluation.results import Results
from core.evaluation.tables import at_paper_margins, curve, gamma_labels
from core.systems import loading
from core.systems.condition import Condition
from core.systems.recipes import listed, on_backbone, recipe_of, title
from core.wording import counted

_MEMBERS = 60
_CLOSE_UP, _EVERYONE = "Around the speaker", "Everyone"
_MOVING = ["zoom2d", "pan2d", "autoScale2d"]  # Plotly's buttons


def _group(corpus: Corpus) -> list[str]:
    """The ids of the lassoed speakers. The URL has one bit for each speaker of the corpus."""

    def dump(numbers: list[int]) -> str:
        bits = np.packbits(np.isin(np.arange(len(corpus.speakers)), numbers))
        return base64.urlsafe_b64encode(bits.tobytes()).decode()

    def parse(coded: str) -> list[int]:
        bits = np.unpackbits(np.frombuffer(base64.urlsafe_b64decode(coded), np.uint8))
        return np.flatnonzero(bits[: len(corpus.speakers)]).tolist()

    nobody: list[int] = []
    return [corpus.speakers[n] for n in link.keep("group", nobody, parse, dump, corpus.name)]


def _selected(corpus: Corpus, key: str) -> None:
    """Take in a click on a map, which picks a speaker, or a lasso, which picks a group."""
    chosen = st.session_state[key].selection
    numbers = sorted({point["customdata"] for point in chosen.points if "customdata" in point})
    if chosen.lasso:
        link.put(group=numbers)
    elif numbers:
        selection.pick(corpus.handle(corpus.speakers[numbers[0]]))


def _systems(corpus: Corpus, results: Results) -> list[str]:
    """The labels of the systems that have embeddings, and are trained or have a stored map."""
    trained = loading.trained_systems(corpus)
    labels = dict.fromkeys([*loading.with_other_runs(corpus, trained), *results.projection])
    return sorted(
        (s for s in labels if recipe_of(s).prior),
        key=lambda s: listed(backbone=None).index(Condition.parse(s).system),
    )


def _tools(corpus: Corpus) -> tuple[bool, bool, Mapping[str, str]]:
    """Draw the maps' tools. Give whether all are shown, whether the lasso is on, and colours."""
    # A link that names a tool, a colouring or a group is one to the map of everyone.
    usual = _EVERYONE if {"tool", "colour", "group"} & st.query_params.keys() else _CLOSE_UP
    views, lasso, by_role = [_CLOSE_UP, _EVERYONE], False, False
    whole = link.option("map", views, usual, always=True) == _EVERYONE
    with st.container(horizontal=True, vertical_alignment="center"):
        st.segmented_control("Map", views, key="map", required=True, label_visibility="collapsed")
        if not whole:
            text.note(
                "Each dot is a training speaker, at their true distance from the star. Directions "
                "mean nothing. The hollow star is the speaker from their own replies alone."
            )
        else:
            # One at a time, as Streamlit ignores clicks while the lasso is on.
            tool = link.pills("tool", "Tool", ["Click to pick", "Lasso a group"])
            lasso = tool != "Click to pick"
            by_role = link.pills("colour", "Colour by", ["Community", "Role"]) == "Role"
            text.note(
                "Newcomers are orange, and training speakers grey."
                if by_role
                else "Each colour is a community, found in the graph alone. Colours recur."
            )
    if by_role:
        return whole, lasso, dict.fromkeys(corpus.newcomers, colours.OWN)
    communities = models.communities(corpus).items()
    return whole, lasso, {s: colours.GROUPS[n % len(colours.GROUPS)] for s, n in communities}


def _maps(
    corpus: Corpus, results: Results, speaker: str, options: list[str]
) -> dict[str, Map | None]:
    """Draw up to two systems' maps side by side. Give each, or None if it could not be opened."""
    (whole, lasso, tints), group = _tools(corpus), _group(corpus)
    text.run_script("zoom.js")
    ours, rival = (on_backbone(name, link.backbone()) for name in (plan.OURS, "speaker-f-sn"))
    plug_ins = own_systems.trained_plug_ins(corpus.name, link.backbone())
    first = ours if ours in options else options[0]
    others = [s for s in (*plug_ins, rival, plan.OURS, *options) if s in options and s != first]
    defaults = dict(zip(("left", "right"), [first, *others], strict=False))
    shown: dict[str, Map | None] = {}
    for column, (side, default) in zip(
        st.columns(len(defaults), border=True), defaults.items(), strict=True
    ):
        with column, text.explained():
            label = f"System on the {side}" if others else "System"
            name = link.select(side, label, options, default, title)
            shown[name] = None
            laid_out = shown[name] = models.speaker_map(corpus, results, name)
            if around := None if whole else laid_out.surroundings(speaker):
                figure = speaker_map.close_up(corpus, around)
            else:
                figure = speaker_map.everyone(corpus, laid_out, speaker, tints, set(group))
            key = f"map-{side}-lasso" if lasso else f"map-{side}"
            zoom_name = f"{corpus.name} {side} {name} {corpus.handle(speaker) if around else ''}"
            st.plotly_chart(
                figure.update_layout(dragmode="lasso" if lasso else "zoom", meta=zoom_name),
                key=key,
                on_select=partial(_selected, corpus, key),
                selection_mode="lasso" if lasso else "points",
                config={"modeBarButtons": [["lasso2d", *_MOVING] if lasso else _MOVING]},
            )
            if not laid_out.system:
                text.note("This system can't run here, so this is its stored map of everyone.")
            elif laid_out.method != "UMAP" and not around:
                text.note("A quick PCA. Scoring the system on the Data page stores its UMAP.")
    if group and whole:
        _lassoed(corpus, group)
    return shown


def _answer(corpus: Corpus, results: Results, speaker: str, shown: Mapping[str, Map | None]) -> str:
    """What the first system's map shows of this speaker, and whether that holds in a fair test."""
    (system, laid_out), *_ = shown.items()
    name = naming.short_name(corpus, speaker)
    sentences = [
        f"{naming.system_name(system)} sums up how each speaker talks in a vector, their embedding."
    ]
    around = laid_out.surroundings(speaker) if laid_out else None
    if around and around.friends and around.strangers:
        friends, strangers = (np.mean([*g.values()]) for g in (around.friends, around.strangers))
        gap = round(friends, 2) - round(strangers, 2)
        nearer = "nearer to" if gap > 0 else "further from" if gap < 0 else "no nearer to"
        community = np.mean([*around.community.values()]) if around.community else None
        rest = "" if community is None else f" ({community:.2f} for the rest of their community)"
        sentences.append(
            f"{name}'s lies {nearer} their {counted(len(around.friends), 'friend')} than "
            f"{'from' if gap < 0 else 'to'} strangers, at a cosine of {friends:.2f} against "
            f"{strangers:z.2f}{rest}."
        )
    elif not corpus.friends(speaker):
        sentences.append(f"{name} has no friends to lie near.")
    if system in gamma_labels(results):
        share = curve(results.gamma[system], hidden=True)[0.0]
        luck = "" if share.low > 0.5 or share.high < 0.5 else ", which may be luck"
        sentences.append(
            "An embedding is built from the friends', so a fair test leaves one of them out. Over "
            f"the test newcomers, the friend who is left out is nearer than a stranger "
            f"{share.value:.1%} of the time{luck}, where guessing gives 50%."
        )
    return " ".join(sentences)


def _standing(scores: Mapping[str, Estimate], c: float) -> str:
    """A sentence on which of two systems has the higher γ-c."""
    if len(scores) < 2:
        return ""
    (worse, low), (better, high) = sorted(scores.items(), key=lambda item: item[1].value)
    if high.low > low.high:
        return f"At c = {c:g}, {better} is ahead of {worse}: their 95% intervals do not overlap."
    return f"At c = {c:g}, neither is clearly ahead."


def _lassoed(corpus: Corpus, group: list[str]) -> None:
    """Draw a lassoed group's members and typical words."""
    with st.container(border=True, key="lassoed"):
        more = f", and {len(group) - _MEMBERS} more" if len(group) > _MEMBERS else ""
        members = ", ".join(naming.display_name(corpus, s) for s in group[:_MEMBERS]) + more
        text.heading(counted(len(group), "speaker"), members)
        typical = text.said(" · ".join(typical_words(corpus, group)))
        st.html(f"<p><b>Typical words:</b> {typical}</p>")
        st.button("Clear", on_click=link.put, kwargs={"group": []})


def _gamma(results: Results, picked: list[str]) -> None:
    """Draw γ-c, the test of whether friends are nearer than strangers, for the shown systems."""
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
        "than c. Higher is better. An embedding that is built from a friend is near them anyway, "
        "so the fair test hides that friend from it.",
    )
    left, middle, right = st.columns([2, 1, 2], gap="medium", vertical_alignment="bottom")
    c = round(link.number("c", 0.2, 0, 1) * 20) / 20
    left.slider("Margin c", 0.0, 1.0, step=0.05, key="c", help=glossary.meaning("γ-c"))
    hidden = link.keep("hidden", True, lambda asked: asked == "True")
    middle.toggle("Fair test", key="hidden", help=glossary.meaning("fair test"))
    binned = [label for label in labels if "friends" in results.gamma[label].column_names]
    with right:
        shown = binned and link.select("cosines", "Cosines of", binned, picked[0], name)
    curves = {s: (name(s), curve(results.gamma[s], hidden)) for s in labels}
    text.figures({f"γ-{c:g}, {who}": f"{points[c].value:.3f}" for who, points in curves.values()})
    if standing := _standing({name(s): curves[s][1][c] for s in picked if s in curves}, c):
        text.note(standing)
    left, right = st.columns([3, 2], gap="medium")
    with left:
        plots.show(plots.gamma(curves, c), "c", "γ-c", 320)
    if shown:
        row = next(row for row in results.gamma[shown].to_pylist() if row["hidden"] == hidden)
        with right:
            plots.show(plots.cosines(row["friends"], row["strangers"]), "cosine", "share", 320)
    of_backbone = results.on(link.backbone())
    if gamma_labels(of_backbone):
        tables.show(at_paper_margins(of_backbone), dots=colours.by_name(of_backbone))
    tables.show(paper.GAMMA)


def page() -> None:
    corpus, speaker = selection.header(
        "Embeddings",
        "Does a model place friends near each other? Click a dot to pick that speaker.",
    )
    if not selection.has_split(corpus.name):
        return
    results = resources.results(corpus.name)
    if not (options := _systems(corpus, results)):
        text.notice(
            f"No system with speaker embeddings, such as PCM+TA, is trained on {corpus.name}."
        )
        navigation.go("data", "Train one on the Data page")
        return
    answer = st.empty()
    shown = _maps(corpus, results, speaker, options)
    with answer, text.explained():
        text.lead(_answer(corpus, results, speaker, shown))
    _gamma(results, list(shown))


page()
