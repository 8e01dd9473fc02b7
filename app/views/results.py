"""Results: the tables, the paired test, slices, controls and training curves."""

from dataclasses import replace
from functools import partial
from itertools import cycle

import streamlit as st

from app import access, glossary, link, navigation, own_systems, resources, selection
from app.widgets import colours, plots, scored, tables, text, verdicts
from core.analysis import standings
from core.evaluation import paper, plan, report, sweeps
from core.evaluation.formats import TOO_FEW, Score, Table
from core.evaluation.intervals import MIN_SPEAKERS
from core.evaluation.metrics import METRICS, chance
from core.evaluation.results import Results
from core.evaluation.tables import comparison, over_seeds, over_strengths, style_bounds
from core.systems.condition import Condition
from core.systems.recipe import (
    ABLATIONS,
    CONTEXT_MODELS,
    PAST_THE_PAPER,
    RETRIEVERS,
    TABLE_1,
)
from core.systems.recipes import BACKBONES, RECIPES, SMALL, listed, on_backbone, plain_label
from core.wording import counted, listing

_GAIN = "% fewer bits per byte"
_ABOVE_ZERO = "Above 0, A is better. A bar is the 95% interval."
_USUAL_ROWS = (plan.PLAIN, plan.RIVAL, plan.OURS)
_USUAL_COLUMNS = ("ppl", "bpb", "style_match", "bleu4")
_NOBODY = "-"  # as no system can be called
_ABOUT_GROUPS = {
    "Table 1": "The paper's main comparison (Table 1)",
    "Table 2": "PCM+TA with a part changed (Table 2)",
    "Past the paper": "Systems that the paper lacks",
    "Context models": "Models that ignore who is speaking",
}
_HOW_TO_READ = (
    "Each row is a system. Its bits per byte say how surprised it is by what the speakers really "
    "said, and its style match how often its own replies sound like the right speaker. Point at or "
    "tap a dotted word for its meaning."
)
_PAPERS = {"Table 1": paper.OVERALL, "Table 2": paper.ABLATIONS}


def _groups(results: Results) -> dict[str, list[str]]:
    """The ids of the systems in each table that the view "Scores" offers."""
    return {
        "Table 1": [*listed(TABLE_1, RETRIEVERS), *own_systems.plug_ins(SMALL), *results.outside],
        "Table 2": [plan.OURS, *listed(ABLATIONS)],
        "Past the paper": [plan.OURS, *listed(PAST_THE_PAPER)],
        "Context models": listed(CONTEXT_MODELS),
    }


@resources.cached(32)
def _verdicts(results: Results, runs: list[str]) -> list[verdicts.Verdict | None]:
    rows = [run for run in runs if run in results.replies]
    best = verdicts.prediction(results, rows, "In the table below")
    return [verdicts.friends(results), verdicts.likeness(results), best]


@resources.cached(32)
def _marked(results: Results, title: str, systems: list[str], reference: str) -> Table:
    return standings.marked(results, f"{title}, on {results.corpus}", systems, reference)


def _scores(results: Results) -> None:
    """Draw the view "Scores": a table of every metric, and the paper's own beside it."""
    scored_runs = [label for label in results.labels() if label in results.origins]
    members = {
        group: [run for run in results.runs(systems) if run in scored_runs]
        for group, systems in _groups(results).items()
    }
    groups = [name for name in members if members[name]]
    if not groups:
        scored.nothing_yet(results.corpus)
        return
    group = link.option("table", groups, groups[0])
    has_own = group in _PAPERS and any(map(own_systems.is_own, members[group]))
    title = f"{group} and your systems" if has_own else group
    verdicts.show(*_verdicts(results, members[group]))
    left, middle, right = st.columns([3, 2.4, 4.6], vertical_alignment="bottom")
    about = glossary.meaning(group)
    left.selectbox("Table", groups, format_func=_ABOUT_GROUPS.__getitem__, key="table", help=about)
    with right:
        text.note(_HOW_TO_READ)
    with middle:
        name, label = results.name, "Mark differences from"
        reference = link.select("against", label, scored_runs, plan.OURS, name, results.find)
    own = "; ".join(name(run) for run in members[group] if run in results.own)
    tokenizers = {results.origins[run].tokenizer for run in (reference, *members[group])} - {""}
    newcomers = results.replies[reference].newcomers
    marks = f" ▲ and ▼ are above and below {name(reference)} beyond noise, by the paired test."
    notes = [
        f"{counted(newcomers, 'test newcomer')}.{marks if newcomers >= MIN_SPEAKERS else ''} "
        "Lower is better for bits per byte and perplexity.",
        f"Scored in your workspace: {own}." if own else "Bundled scores.",
    ]
    if results.unequal_settings(members[group]):
        notes.append("They were not all trained alike, so each says how it was.")
    if "random" in members[group]:
        notes.append("BLEU and NIST punish short replies, so even a random real one can lead.")
    if len(tokenizers) > 1:
        notes.insert(1, "These perplexities are over different tokens: compare bits per byte.")
    table = _marked(results, title, _groups(results)[group], reference)
    tables.show(table, " ".join(notes), colours.by_name(results))
    tables.terms(table)
    if group in _PAPERS:
        tables.show(_PAPERS[group], "Compare the order of the rows with ours, and not the scores.")


@resources.cached(16)
def _selection(
    stored: Results, backbone: str, rows: list[str], metrics: list[str], against: str | None
) -> report.Selection:
    """The rows and columns that `friendshot.results` gives for this choice."""
    return report.select(stored, rows, metrics, against, backbone)


def _own_table(results: Results) -> None:
    """Draw the view "Your table": the visitor's choice of systems, metrics and rival."""
    labels = results.labels()
    runs = [label for label in labels if label in results.origins]
    usual_rows = [run for run in runs if run in _USUAL_ROWS or own_systems.is_own(run)] or runs[:3]
    rows = link.texts("rows", usual_rows, (results.corpus, results.backbone), labels.__contains__)
    left, middle, right = st.columns([2, 2, 1])
    left.multiselect(
        "Systems", labels, key="rows", format_func=results.name, select_all=False, wrap=True
    )
    with right:
        names = {label: results.name(label) for label in labels} | {_NOBODY: "Nothing"}
        usual_rival = plan.OURS if plan.OURS in labels else _NOBODY
        rival = link.select("versus", "Test against", [*names], usual_rival, names.__getitem__)
    against = None if rival == _NOBODY else rival
    select = partial(_selection, resources.results(results.corpus), link.backbone(), rows)
    available = select([], against).metrics if rows else []
    usual_metrics = [metric for metric in _USUAL_COLUMNS if metric in available]
    metrics = link.texts("metrics", usual_metrics, allowed=METRICS.__contains__)
    titles = {name: metric.title for name, metric in METRICS.items()}
    middle.multiselect("Metrics", titles, key="metrics", format_func=titles.__getitem__, wrap=True)
    if not (columns := [metric for metric in metrics if metric in available]):
        text.notice("Choose some systems, and a metric that they can be compared on.")
        return
    if left_out := [titles[metric] for metric in metrics if metric not in available]:
        text.note(f"These systems can't be compared on {listing(left_out)}.")
    table = select(columns, against).table()
    tables.show(table, "", colours.by_name(results))
    tables.terms(table)


def _style(results: Results) -> None:
    """Draw the view "Style match"."""
    if table := resources.all_tables(results).get("style"):
        verdicts.show(verdicts.likeness(results))
        left, right = st.columns(2, gap="large")
        with left:
            text.heading(
                "Every system's style match", "Higher is better. A line is the 95% interval."
            )
            runs = [run for run in results.labels("style_match") if run in results.origins]
            scores = {
                s: (results.name(s), results.replies[s].estimate("style_match")) for s in runs
            }
            guessing = chance(results.replies[runs[0]].newcomers)
            marks = {"guessing": guessing, "real replies": style_bounds(results)["ceiling"].value}
            plots.show(plots.ranking(scores, marks), "style match", "", 110 + 24 * len(runs))
        with right:
            tables.show(table, "", colours.by_name(results))
        tables.terms(table)
    else:
        text.notice(
            f"No system has a style match on {results.corpus}. `friendshot evaluate` measures it."
        )


def _strength(results: Results) -> None:
    """Draw the view "Persona strength"."""
    if not results.strength:
        command = f"reproduce --corpus {results.corpus} --backbone {results.backbone}"
        text.notice(f"It is not measured yet. `friendshot {command} --systems pcm-ta` does that.")
        return
    text.lead(verdicts.strength(results))
    left, right = st.columns(2, gap="large")
    with left:
        text.heading(
            "Consistency against fluency", "Each point is a strength. Up and left is better."
        )
        curves = {
            run: (results.name(run), over_strengths(scores))
            for run, scores in results.strength.items()
        }
        plots.show(plots.strengths(curves), "bits per byte of the replies", "style match", 380)
    with right:
        tables.show(resources.all_tables(results)["strength"], "", colours.by_name(results))


def _series(results: Results) -> None:
    """Draw the view "Seeds and sweeps"."""
    seeds = over_seeds(results)
    if not (seeds.rows or results.sweeps):
        text.lead(
            "No system here has been scored over several seeds, or in a sweep of a setting. So "
            "the intervals allow for the luck of the newcomers, and not for that of training."
        )
        command = f"reproduce --corpus {results.corpus} --backbone {results.backbone}"
        text.note(
            f"Try `friendshot {command} --systems pcm-ta` with `--seeds 0 1 2`, or with "
            "`--sweep ns_weight=0,0.1,1`."
        )
        return
    text.lead(verdicts.series(results))
    if seeds.rows:
        tables.show(seeds, "", colours.by_name(results))
    for sweep in results.sweeps:
        left, right = st.columns([3, 2], gap="large")
        with left:
            tables.show(table := sweep.table())
        with right:
            gains = {str(point.value): point.difference for point in sweep.points}
            curve = plots.estimates(gains, sweep.system, joined=True)
            plots.show(curve, sweep.setting, sweeps.GAIN, key=table.key)


def _pair(results: Results) -> None:
    """Draw the view "Two systems": their paired test, and the gain by friends and by shots."""
    labels, top = results.labels(), st.container()
    if not (pair := scored.two_labels(results, st.columns([1, 1, 2]), labels)):
        return
    first, second = pair
    with top:
        text.lead(verdicts.duel(results, first, second))
    names = [results.name(label) for label in pair]
    left, right = st.columns([3, 2], gap="large")
    with left:
        table = comparison(results, [first, second], " against ".join(names))
        rows = [[METRICS[str(metric)].title, *cells] for metric, *cells in table.rows]
        table = replace(table, columns=["Metric", *names, *table.columns[3:]], rows=rows)
        tables.show(table)
    if "bpb" in results.shared_metrics(first, second):  # the gains are in likelihood
        with right:
            _gain_by_friends(results, first, second)
            _gain_by_shots(results, first, second)
    tables.explain(*names, *(str(row[0]) for row in table.rows))


def _to_cases(label: str, *pair: str, **view: str) -> None:
    """Draw a link to two systems' cases. Cases spans both backbones, so heads go by their ids."""
    a, b = (on_backbone(each, link.backbone()) for each in pair)
    navigation.go("cases", label, a=a, b=b, **view)


def _gain_by_friends(results: Results, first: str, second: str) -> None:
    if not (slices := standings.by_friends(results, first, second)):
        text.heading("A's gain by number of friends", "No test newcomer has a friend.")
        return
    too_few = any(count < MIN_SPEAKERS for count, _ in slices.values())
    note = f"{_ABOVE_ZERO} n counts newcomers. {TOO_FEW if too_few else ''}"
    text.heading("A's gain by number of friends", note)
    gains = {f"{name} (n = {count})": gain for name, (count, gain) in slices.items()}
    plots.show(plots.estimates(gains, first), "friends", _GAIN, 220)
    with st.container(horizontal=True):
        for name in slices:
            label = "Cases with 1 friend" if name == "1" else f"Cases with {name} friends"
            _to_cases(label, first, second, having=name)


def _gain_by_shots(results: Results, first: str, second: str) -> None:
    title, by_shots = "A's gain by number of shots", standings.by_shots(results, first, second)
    if len(by_shots) < 2:
        conditions = map(Condition.parse, results.labels())
        measured = "; ".join(results.name(str(c.plain)) for c in conditions if c.shots == 0)
        note = "This takes scores with fewer shots, of each side that uses its support set. "
        text.heading(title, note + (f"These have them: {measured}." if measured else ""))
        return
    text.heading(title, f"Shots are the replies of a newcomer that a system gets. {_ABOVE_ZERO}")
    gains = {shots: gain for shots, (_, _, gain) in by_shots.items()}
    plots.show(plots.estimates(gains, first, joined=True), "shots", _GAIN, 220)
    with st.container(horizontal=True):
        for shots, (a, b, _) in by_shots.items():
            label = "Cases with 1 shot" if shots == "1" else f"Cases with {shots} shots"
            _to_cases(label, a, b)


def _friends(results: Results) -> None:
    """Draw the view "Do friends help?": the controls, and the gain by dialect share."""
    verdicts.show(verdicts.friends(results, at_length=True))
    left, right = st.columns(2, gap="large")
    with left:
        if table := resources.all_tables(results).get("friends"):
            tables.show(table, "Above 0, real friends help.", colours.by_name(results))
            tables.explain("perplexity", *(str(row[0]) for row in table.rows))
        else:
            unscored = "No system that uses friends has been scored with strangers"
            text.notice(results.shortage_note or f"{unscored} on {results.corpus}.")
    with right:
        if access.read_only() and plan.DIAL_OF not in access.launch().public:
            return
        if dial := resources.all_tables(resources.results(plan.DIAL_OF)).get("dial"):
            text.heading(
                "How alike must friends be?",
                "A test on invented corpora, in which a chosen share of speakers have their "
                "community's dialect. Above 0, the small PCM+TA beats PAML, which ignores friends.",
            )
            points = {row[0]: row[1].estimate for row in dial.rows if isinstance(row[1], Score)}
            curve = plots.estimates(points, plan.OURS, joined=True)
            plots.show(curve, "dialect share", "% lower perplexity")
            tables.downloads(dial)


def _training(results: Results) -> None:
    """Draw the view "Training": the runs' losses, and whatever else their objectives logged."""
    outdated = own_systems.edited_plug_ins(results.corpus)
    systems = (name for name in RECIPES if name not in outdated)
    logs = {name: standings.training_log(results.corpus, name) for name in systems}
    kept = [name for name, log in logs.items() if log]
    if not kept:
        text.notice(f"No training log of {results.corpus} is kept.")
        return
    backbone = link.backbone()
    wanted = [*listed(TABLE_1, backbone=backbone), "friend-memory", *own_systems.plug_ins(backbone)]
    # The two backbones have different tokens, so their losses don't belong on one chart.
    heads = [name for name in kept if name in wanted and plain_label(name) != name]
    usual = heads or [name for name in kept if name in wanted] or kept
    chosen = link.texts("curves", usual, (results.corpus, results.backbone), kept.__contains__)
    if chosen:
        text.lead(verdicts.training({RECIPES[name].name: logs[name] for name in chosen}))
    st.multiselect(
        "Systems with a log", kept, key="curves", format_func=lambda s: RECIPES[s].name, wrap=True
    )
    named = {name: (RECIPES[name].name, logs[name]) for name in chosen}
    left, right = st.columns(2, gap="medium")
    with left:
        text.heading("Validation loss", "On validation newcomers, after adapting. Lower is better.")
        plots.show(
            plots.training(named, "validation_loss"), "step", "nats per token", 380, "validation"
        )
    with right:
        text.heading("Training loss", "On training speakers. A task aggregator adds Eq. 1 to it.")
        plots.show(plots.training(named, "train_loss"), "step", "loss", 380, "training")
    # A plug-in's objective may log terms of its own.
    keys = {key for name in chosen for line in logs[name] for key in line}
    if logged := sorted(keys - {"step", "seconds", "train_loss", "validation_loss"}):
        for key, column in zip(logged, cycle(st.columns(2, gap="medium"))):
            with column:
                text.heading(key, "As its objective logged it.")
                plots.show(plots.training(named, key), "step", key, 260, f"logged {key}")
    tables.explain("nats", *(RECIPES[name].name for name in chosen))


def _point_to_other_backbone(stored: Results) -> None:
    """Say so if the paper's method is scored only on the backbone that is not chosen."""
    scored_on = [each for each in BACKBONES if on_backbone(plan.OURS, each) in stored.replies]
    if scored_on and link.backbone() not in scored_on:
        text.notice(f"On {stored.corpus}, PCM+TA is scored only with the {scored_on[0]} backbone.")
        st.button("Show that backbone", on_click=link.put, kwargs={"backbone": scored_on[0]})


def page() -> None:
    name = selection.corpus_header(
        "Results",
        "How well does each system imitate newcomers, speakers that it never trained on? "
        + selection.THE_PAPER,
    )
    if not selection.has_split(name):
        return
    stored = resources.results(name)
    results = resources.pooled(stored, link.backbone())
    _point_to_other_backbone(stored)
    views = {
        "Scores": _scores,
        "Two systems": _pair,
        "Your table": _own_table,
        "Do friends help?": _friends,
        "Style match": _style,
        "Persona strength": _strength,
        "Seeds and sweeps": _series,
        "Training": _training,
    }
    view = link.pills("view", "View", list(views))
    if results.replies or view in ("Seeds and sweeps", "Training"):
        views[view](results)
    else:
        scored.nothing_yet(name)
        tables.show(paper.OVERALL)


page()
