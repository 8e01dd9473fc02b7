"""Results: the tables, the paired test, slices, controls and training curves."""

from dataclasses import replace
from functools import partial

import streamlit as st

from app import link, navigation, resources, selection
from app.widgets import measuring, plots, tables, text
from core.analysis import standings
from core.evaluation import paper, plan
from core.evaluation.formats import Score, Table
from core.evaluation.metrics import METRICS
from core.evaluation.store import Results
from core.evaluation.tables import comparison, label_name
from core.systems.recipes import RECIPES

_GAIN = "% fewer bits per byte"
_PAPERS = {"Table 1": paper.OVERALL, "Table 2": paper.ABLATIONS}
_GROUPS = {
    "Table 1": plan.OVERALL,
    "Table 2": (plan.OURS, *plan.ABLATIONS),
    "Past the paper": (plan.OURS, *plan.BEYOND),
    "Context models": plan.CONTEXT,
}


@resources.cached(32)
def _marked(results: Results, group: str, reference: str) -> Table:
    title = f"{group}, on {results.corpus}"
    return standings.marked(results, title, _GROUPS[group], reference)


def _scores(results: Results) -> None:
    systems = [label for label in measuring.labels(results) if "@" not in label]
    groups = [name for name, members in _GROUPS.items() if {*members} & {*systems}]
    if not groups:
        measuring.nothing_yet(results.corpus)
        return
    left, right, _ = st.columns([1, 1, 2])
    with left:
        group = link.select("table", "Table", groups, groups[0])
    with right:
        name = partial(label_name, results)
        reference = link.select("against", "Mark differences from", systems, plan.OURS, name)
    own = ", ".join(name(system) for system in _GROUPS[group] if system in results.own)
    mixed = not plan.comparable("ppl", reference, *{*_GROUPS[group]} & {*systems})
    note = (
        f"{results.replies[reference].newcomers} test newcomers. ▲ and "
        f"▼ are above and below {name(reference)} beyond noise, by the paired test. Lower is "
        "better for bits per byte and perplexity. "
        + "A pretrained model's perplexity is over other tokens: compare bits per byte. " * mixed
        + (f"Scored in your workspace: {own}." if own else "Bundled scores.")
    )
    tables.show(_marked(results, group, reference), note, measuring.dots(results))
    if group in _PAPERS:
        tables.show(_PAPERS[group], "Compare the order of the rows with ours, and not the scores.")


def _pair(results: Results) -> None:
    first, second = measuring.two_labels(results, st.columns([1, 1, 2]))
    names = [label_name(results, label) for label in (first, second)]
    if first == second:
        text.notice("Choose two different systems.")
        return
    left, right = st.columns([3, 2], gap="large")
    with left:
        both = {label: results.replies[label] for label in (first, second)}
        table = comparison(both, " against ".join(names))
        rows = [[METRICS[str(metric)].title, *cells] for metric, *cells in table.rows]
        table = replace(table, columns=["Metric", *names, *table.columns[3:]], rows=rows)
        tables.show(table)
    with right:
        slices = standings.by_friends(results, first, second)
        text.heading("A's gain by number of friends")
        gains = {f"{name} (n = {count})": gain for name, (count, gain) in slices.items()}
        plots.show(plots.estimates(gains, first), "friends", _GAIN, 220)
        with st.container(horizontal=True):
            for name in slices:
                label = f"Cases with {name} {'friend' if name == '1' else 'friends'}"
                navigation.go("cases", label, a=first, b=second, having=name)
        text.heading("A's gain by number of shots")
        by_shots = standings.by_shots(results, first, second)
        if len(by_shots) < 2:
            measured = [
                label_name(results, s) for s in plan.BY_SHOTS if f"{s}@0shots" in results.replies
            ]
            st.caption(f"Measured for: {', '.join(measured) or 'no system yet'}.")
            return
        gains = {shots: gain for shots, (_, _, gain) in by_shots.items()}
        plots.show(plots.estimates(gains, first, joined=True), "shots", _GAIN, 220)
        with st.container(horizontal=True):
            for shots, (a, b, _) in by_shots.items():
                navigation.go(
                    "cases",
                    f"Cases with {shots} {'shot' if shots == '1' else 'shots'}",
                    a=a,
                    b=b,
                    having="any",
                )


def _friends(results: Results) -> None:
    left, right = st.columns(2, gap="large")
    with left:
        if table := resources.all_tables(results).get("friends"):
            note = "Strangers are as many as the friends, and as well connected."
            tables.show(table, note, measuring.dots(results))
        else:
            text.notice(
                f"No system that uses friends has been scored with strangers on {results.corpus}."
            )
    with right:
        dial = resources.all_tables(resources.results(plan.DIAL_OF)).get("dial")
        if dial:
            text.heading(
                "How alike must friends be?",
                "PCM+TA over PAML on synthetic corpora, by the share of speakers who have their "
                "community's dialect.",
            )
            points = {row[0]: row[1].estimate for row in dial.rows if isinstance(row[1], Score)}
            plots.show(plots.estimates(points, plan.OURS, True), "homophily", "% lower perplexity")
            tables.downloads(dial)


def _training(results: Results) -> None:
    logs = {name: standings.training_log(results.corpus, name) for name in RECIPES}
    kept = [name for name, log in logs.items() if log]
    if not kept:
        text.notice(f"No training log of {results.corpus} is kept.")
        return
    usual = [name for name in kept if name in (*plan.OVERALL, "friend-memory")] or kept
    chosen = link.texts("curves", usual, results.corpus, kept.__contains__)
    st.multiselect("Systems with a log", kept, key="curves", format_func=lambda s: RECIPES[s].name)
    named = {name: (RECIPES[name].name, logs[name]) for name in chosen}
    left, right = st.columns(2, gap="medium")
    with left:
        text.heading("Validation loss", "On newcomers, after adapting. The best step is kept.")
        plots.show(
            plots.training(named, "validation_loss"), "step", "nats per token", 380, "validation"
        )
    with right:
        text.heading("Training loss", "With Eq. 1, where there is a task aggregator.")
        plots.show(plots.training(named, "train_loss"), "step", "loss", 380, "training")


def page() -> None:
    name = selection.corpus_header(
        "Results",
        "Is it true in general? Scores over all test newcomers, with what is noise and what is "
        "not.",
    )
    results = resources.results(name)
    views = {
        "Scores": _scores,
        "Two systems": _pair,
        "Do friends help?": _friends,
        "Training": _training,
    }
    view = link.pills("view", "View", list(views))
    if results.replies or view == "Training":
        views[view](results)
    else:
        measuring.nothing_yet(name)
        tables.show(paper.OVERALL)


page()
