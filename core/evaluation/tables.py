"""The paper's tables and our controls, made from whatever results there are."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import pyarrow as pa

from core.evaluation import plan, seeds
from core.evaluation.bootstrap import Estimate
from core.evaluation.formats import Cell, Score, Table, p_value
from core.evaluation.metrics import IN_PAPER, METRICS
from core.evaluation.results import Results, load
from core.importing.install import BUILT_IN_FINGERPRINTS
from core.systems.condition import Condition
from core.systems.recipe import ABLATIONS, CONTEXT_MODELS, FLOORS, PAST_THE_PAPER, TABLE_1
from core.systems.recipes import listed

PAPER_MARGINS = (0.0, 0.1, 0.2)
SHOTS = (0, 1, 3, 5)
BUDGET = "Budget (not equal)"  # the last column, where systems were not trained alike
_GAIN = "percent lower perplexity"
_CONTROLS = {
    "strangers": "Over strangers",
    "community": "Over the community",
    "earlier": "Over earlier messages only",
    "none": "Over no friends",
}
_CONTROLS_NOTE = (
    "Strangers are as many as the friends, and as well connected. The community is non-friends "
    "from the newcomer's part of the graph. Earlier messages end where the support set does."
)
_STYLE_NOTE = (
    "How often a reply is written more like its speaker's real ones than like nine others'. "
    "The Transformer knows nothing of the speaker, and so is the floor."
)
_STRENGTH_NOTE = (
    "On up to 30 test newcomers. Bits per byte are what the replies cost the same system when it "
    "knows nobody, so lower is more fluent."
)
_MATCHES = ("speaker_match", "style_match")
_PAIRED = ("ppl", *_MATCHES, "bleu1", "bleu4", "nist", "cider", "dist2", "grd_f1", "toksim")

Rows = Mapping[str, Sequence[Cell]]  # by label


def tables(results: Results) -> list[Table]:
    """Those that have a row."""
    ours, overall = [plan.OURS], [*listed(TABLE_1, FLOORS), *results.outside]
    made = [
        _scores(results, "overall", "Table 1: overall performance", overall),
        _scores(results, "ablations", "Table 2: ablations", listed(ABLATIONS), ours),
        gamma(results),
        _scores(results, "context", "The context models", listed(CONTEXT_MODELS)),
        _scores(results, "beyond", "Past the paper", listed(PAST_THE_PAPER), ours),
        _beyond_gains(results),
        _likelihood(results),
        _style(results),
        _paired(results),
        friends(results),
        _shots(results),
        _friend_counts(results),
        _gamma_curves(results),
        _strength(results),
        _dial(results),
        seeds.table(results),
        *(sweep.table() for sweep in results.sweeps),
    ]
    return [table for table in made if table.rows]


def by_system(
    results: Results,
    key: str,
    title: str,
    columns: Sequence[str],
    rows: Rows,
    against: Iterable[str] = (),
    note: str = "",
) -> Table:
    """A row for each label that has a figure. `against` are the labels that those are set against.

    If they were not all trained with the same budget, each row says what its own was.
    """
    rows = {label: cells for label, cells in rows.items() if any(cells)}
    others = [label for label in against if label in results.replies and label not in rows]
    budgets = results.budgets([*rows, *others])
    lines: list[list[Cell]] = [[results.name(label), *cells] for label, cells in rows.items()]
    reading = [results.name(label) for label in rows if results.origin(label).earlier_turns]
    note += f" These read the earlier turns: {'; '.join(reading)}." if reading else ""
    note = f"{note} {results.seeds_note([*rows, *others])}".strip()
    if not budgets:
        return Table(key, title, columns, lines, note=note)
    for line, label in zip(lines, rows, strict=True):
        own = budgets[label]
        unlike = (other for other in others if own and budgets[other] != own)
        theirs = (f" ({results.name(other)}: {budgets[other]})" for other in unlike)
        line.append((own or "untrained") + "".join(theirs))
    return Table(key, title, [*columns, BUDGET], lines, note=note)


def comparison(results: Results, labels: Sequence[str], title: str) -> Table:
    """One result, or two and their paired test."""
    first, *others = (results.replies[label] for label in labels)
    shown = [first.beside(others[0]), others[0].beside(first)] if others else [first]
    rows: list[list[Cell]] = []
    for metric in results.shared_metrics(*labels):
        digits = METRICS[metric].digits + 1
        rows.append([metric, *(Score(result.estimate(metric), digits) for result in shown)])
        for gap in (first.minus(other, metric) for other in others):
            rows[-1] += [Score(gap, digits), p_value(gap.p)]
    columns = ["Metric", *labels, *(["Difference", "p"] if others else [])]
    if budgets := results.budgets(labels):
        columns.append("Budgets (not equal)")
        rows = [[*row, " against ".join(budgets.values())] for row in rows]
    same = same_replies(results, *labels) if others else ""
    note = f"They give the very same reply to {same} messages. " if same else ""
    note = (note + results.seeds_note(labels)).strip()
    return Table("comparison", title, columns, rows, exact=True, note=note)


def same_replies(results: Results, first: str, second: str) -> str:
    """As "899 of 1,500", or nothing if either's replies are not stored."""
    count = results.replies[first].same_replies(results.replies[second])
    return "" if count is None else f"{count:,} of {len(results.replies[first].speakers):,}"


def cells(results: Results, label: str, metrics: Iterable[str]) -> list[Cell]:
    """A score for each metric, or a blank where the system has none."""
    result, bound = results.replies[label], results.origin(label).bound
    return [
        Score(
            result.estimate(m), METRICS[m].digits, bound and METRICS[m].statistics == "likelihood"
        )
        if m in result.metrics
        else ""
        for m in metrics
    ]


def curve(table: pa.Table, hidden: bool) -> dict[float, Estimate]:
    """γ-c by c."""
    rows = (row for row in table.to_pylist() if row["hidden"] == hidden)
    return {row["c"]: Estimate(row["value"], row["low"], row["high"]) for row in rows}


def _sampled(results: Results, systems: Iterable[str]) -> list[str]:
    """The runs of these systems that have the metrics on text."""
    return [s for s in results.runs(systems) if s in results.replies and results.replies[s].whole]


def _titles(metrics: Iterable[str]) -> list[str]:
    return [METRICS[metric].title for metric in metrics]


def _gain(results: Results, label: str, baseline: str, metric: str = "ppl") -> Cell:
    both = label != baseline and {label, baseline} <= results.replies.keys()
    if both and metric in results.shared_metrics(label, baseline):
        return Score(results.replies[label].gain(results.replies[baseline], metric), 2)
    return ""


def _minus(results: Results, label: str, other: str, metric: str) -> Cell:
    both = label != other and {label, other} <= results.replies.keys()
    if both and metric in results.shared_metrics(label, other):
        gap = results.replies[label].minus(results.replies[other], metric)
        return Score(gap, METRICS[metric].digits)
    return ""


def _under(label: str, control: str) -> str:
    return str(Condition.parse(label).under(control))


def _scores(
    results: Results, key: str, title: str, systems: Sequence[str], beside: Sequence[str] = ()
) -> Table:
    """The systems `beside` stand first, but make no table by themselves."""
    rows = {}
    for label in _sampled(results, [*beside, *systems] if _sampled(results, systems) else ()):
        size = results.origin(label).parameters
        rows[label] = [*cells(results, label, IN_PAPER), f"{size / 1e6:.2f}M" if size else ""]
    return by_system(results, key, title, ["System", *_titles(IN_PAPER), "Parameters"], rows)


def _likelihood(results: Results) -> Table:
    metrics, rows = [metric for metric in METRICS if metric not in (*IN_PAPER, "style_match")], {}
    for label in (s for s in results.labels() if s in results.origins and results.replies[s].whole):
        origin = results.origins[label]
        adaptation = f"{origin.inner_steps} × {origin.alpha:g}" if origin.inner_steps else ""
        rows[label] = [*cells(results, label, metrics), adaptation]
    title = "Likelihood, speaker match, copying and length"
    return by_system(results, "likelihood", title, ["System", *_titles(metrics), "Steps × α"], rows)


def style_bounds(results: Results) -> dict[str, Estimate]:
    """Style match's `ceiling`, the real replies', and its `floor`, as far as they are known."""
    labels = results.labels("style_match")
    bounds = {"ceiling": results.replies[labels[0]].real} if labels else {}
    if plan.PLAIN in labels:
        bounds["floor"] = results.replies[plan.PLAIN]
    return {bound: result.estimate("style_match") for bound, result in bounds.items()}


def _style(results: Results) -> Table:
    metric = "style_match"
    rows = {
        label: [*cells(results, label, [metric]), _minus(results, label, plan.PLAIN, metric)]
        for label in sorted(results.labels(metric), key=lambda label: label != plan.PLAIN)
    }
    columns = ["System", "Style match", "Minus the Transformer"]
    table = by_system(
        results, "style", "Style match, from text alone", columns, rows, note=_STYLE_NOTE
    )
    if not rows:
        return table
    ceiling = Score(style_bounds(results)["ceiling"], METRICS[metric].digits)
    first: list[Cell] = ["Real replies (ceiling)", ceiling, *[""] * (len(table.columns) - 2)]
    return replace(table, rows=[first, *table.rows])


def _paired(results: Results) -> Table:
    others = _sampled(
        results, [*listed(TABLE_1, ABLATIONS, CONTEXT_MODELS, FLOORS), *results.outside]
    )
    rows = {
        label: [
            *(_minus(results, plan.OURS, label, metric) for metric in _PAIRED),
            same_replies(results, plan.OURS, label),
        ]
        for label in others
        if plan.OURS in others and label != plan.OURS
    }
    title = "PCM+TA minus each other system, by the paired test"
    columns = ["Minus", *_titles(_PAIRED), "Same reply"]
    return by_system(results, "paired", title, columns, rows, [plan.OURS])


def _beyond_gains(results: Results) -> Table:
    scored = [
        s for s in listed(TABLE_1) if s in results.replies and "ppl" in results.replies[s].metrics
    ]
    best = min(scored, key=lambda s: results.replies[s].value("ppl"), default="")
    rows = {}
    for label in (s for s in results.runs(listed(PAST_THE_PAPER)) if s in results.replies):
        result = results.replies[label]
        rows[label] = [
            _gain(results, label, best),
            *(_gain(results, label, other, "bpb") for other in (plan.OURS, plan.PROMPT)),
            *(_minus(results, label, plan.OURS, metric) for metric in ("speaker_match", "dist2")),
            str(result.longest_run) if "longest_run" in result.statistics else "",
        ]
    columns = [
        "System",
        f"Perplexity, % below {results.name(best) if best else 'Table 1'}",
        "Bits per byte, % below PCM+TA",
        "Bits per byte, % below LM prompt",
        "Speaker match minus PCM+TA",
        "Dist-2 minus PCM+TA",
        "Longest run from a friend",
    ]
    title, against = "Past the paper, by the paired test", dict.fromkeys([plan.OURS, best])
    return by_system(results, "beyond-gains", title, columns, rows, against)


def friends(results: Results) -> Table:
    rows = {
        run: [_gain(results, run, _under(run, control)) for control in _CONTROLS]
        for run in results.runs(listed(backbone=None))
    }
    title = f"Gain from real friends, in {_GAIN}"
    columns = ["System", *_CONTROLS.values()]
    return by_system(results, "friends", title, columns, rows, note=_CONTROLS_NOTE)


def _shots(results: Results) -> Table:
    controls = [*(f"{count}shots" for count in SHOTS), "real"]
    rows = {
        run: [_gain(results, _under(run, control), plan.PLAIN) for control in controls]
        for run in results.runs(listed())
        if _under(run, controls[0]) in results.replies
    }
    title = f"Gain over the plain Transformer by number of shots, in {_GAIN}"
    columns = ["System", *map(str, SHOTS), "All"]
    return by_system(results, "shots", title, columns, rows, [plan.PLAIN])


def _friend_counts(results: Results) -> Table:
    controls = {_under(plan.OURS, c): _CONTROLS[c] for c in ("strangers", "community")}
    others = {
        s: c
        for s, c in {plan.RIVAL: "Over PAML", **controls}.items()
        if _gain(results, plan.OURS, s)
    }
    budgets = results.budgets([plan.OURS, *others]) if others else {}
    rows: list[list[Cell]] = []
    for name, (least, most) in plan.FRIEND_COUNTS.items() if others else ():
        counts = results.replies[plan.OURS].friends
        if (chosen := (least <= counts) & (counts <= most)).any():
            ours = results.replies[plan.OURS].where(chosen)
            gains = (Score(ours.gain(results.replies[s].where(chosen)), 2) for s in others)
            rows.append([name, str(ours.newcomers), *gains])
    columns = ["Friends", "Newcomers", *others.values()]
    if budgets:
        columns.append("Budgets (not equal)")
        rows = [[*row, f"{budgets[plan.OURS]} against {budgets[plan.RIVAL]}"] for row in rows]
    return Table("friend-counts", f"Gain of PCM+TA by number of friends, in {_GAIN}", columns, rows)


def gamma_labels(results: Results) -> list[str]:
    """Those that have a γ-c: the paper's rows first."""
    labels = dict.fromkeys(
        [*plan.GAMMA, *results.runs(listed(backbone=None)), *sorted(results.gamma)]
    )
    return [label for label in labels if len(results.gamma.get(label, ()))]


def gamma(results: Results) -> Table:
    rows: dict[str, list[Cell]] = {}
    for label in gamma_labels(results):
        table = results.gamma[label]
        curves = curve(table, False), curve(table, True)
        scores = (Score(points[c], 3) for points in curves for c in PAPER_MARGINS)
        rows[label] = [str(table["speakers"][0]), *scores]
    margins = [f"γ-{c:g}{how}" for how in ("", " hidden") for c in PAPER_MARGINS]
    title = "Table 4: quality of task embeddings, and again with the compared friend hidden"
    made = by_system(results, "gamma", title, ["System", "Speakers", *margins], rows)
    return replace(made, note=made.note and "Of several training seeds, these are the first's.")


def _gamma_curves(results: Results) -> Table:
    margins = [tenths / 10 for tenths in range(10)]
    labels = [label for label in gamma_labels(results) if label in plan.GAMMA]
    budgets, rows = results.budgets(labels), list[list[Cell]]()
    for label in labels:
        for hidden, how in ((False, ""), (True, ", hidden")):
            points = curve(results.gamma[label], hidden)
            name = results.name(label) + how + (f" ({budgets[label]})" if budgets else "")
            rows.append([name, *(Score(points[c], 2) for c in margins)])
    return Table("gamma-curves", "γ-c over c", ["System", *(f"{c:g}" for c in margins)], rows)


def over_strengths(table: pa.Table) -> dict[float, tuple[Estimate, Estimate]]:
    """Style match and bits per byte, by persona strength."""
    rows = table.to_pylist()
    return {r["strength"]: (Estimate(**r["style_match"]), Estimate(**r["bpb"])) for r in rows}


def _strength(results: Results) -> Table:
    rows: list[list[Cell]] = [
        [results.name(label), f"{strength:g}", Score(match, 3), Score(bits, 3)]
        for label, table in sorted(results.strength.items())
        for strength, (match, bits) in over_strengths(table).items()
    ]
    columns = ["System", "Strength", "Style match", "Bits per byte of its replies"]
    title = "Speaker consistency and fluency by persona strength"
    return Table("strength", title, columns, rows, note=_STRENGTH_NOTE)


def _dial(results: Results) -> Table:
    rows: list[list[Cell]] = []
    for corpus, homophily in (
        plan.DIAL.items() if results.replies and results.corpus == plan.DIAL_OF else ()
    ):
        found = load(corpus).on(results.backbone or "small")
        # A workspace may hold other data under that name, from before it was reserved.
        made_for = {origin.fingerprint for origin in found.origins.values()}
        is_ours = corpus not in BUILT_IN_FINGERPRINTS or made_for == {BUILT_IN_FINGERPRINTS[corpus]}
        if is_ours and (gain := _gain(found, plan.OURS, plan.RIVAL)):
            budgets = " against ".join(found.budgets([plan.OURS, plan.RIVAL]).values())
            rows.append([f"{homophily:g}" + (f" ({budgets})" if budgets else ""), gain])
    title = f"Gain of PCM+TA against the homophily dial, in {_GAIN}"
    return Table("dial", title, ["Homophily", "Over PAML"], rows)
