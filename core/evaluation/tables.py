"""The paper's tables and our controls, made from whatever results there are."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import pyarrow as pa

from core.evaluation import plan, store
from core.evaluation.bootstrap import Estimate
from core.evaluation.formats import Cell, Score, Table
from core.evaluation.metrics import IN_PAPER, METRICS
from core.evaluation.result import Result
from core.evaluation.store import Results

PAPER_MARGINS = (0.0, 0.1, 0.2)
_GAIN = "percent lower perplexity"


def tables(results: Results) -> list[Table]:
    """Those that have a row."""
    made = [
        _scores(results, "overall", "Table 1: overall performance", plan.OVERALL),
        _scores(results, "ablations", "Table 2: ablations", (plan.OURS, *plan.ABLATIONS)),
        gamma(results),
        _scores(results, "context", "The context models", plan.CONTEXT),
        _scores(results, "beyond", "Past the paper", (plan.OURS, *plan.BEYOND)),
        _beyond_gains(results),
        _likelihood(results),
        _paired(results),
        _friends(results),
        _shots(results),
        _friend_counts(results),
        _gamma_curves(results),
        _dial(results),
    ]
    return [table for table in made if table.rows]


def comparison(labelled: Mapping[str, Result], title: str) -> Table:
    """One result, or two and their paired test."""
    first, *others = labelled.values()
    metrics = [m for m in first.metrics if all(m in other.metrics for other in others)]
    metrics = [metric for metric in metrics if plan.comparable(metric, *labelled)]
    rows: list[list[Cell]] = []
    for metric in metrics:
        digits = METRICS[metric].digits + 1
        rows.append([metric, *(Score(r.estimate(metric), digits) for r in labelled.values())])
        for gap in (first.minus(other, metric) for other in others):
            rows[-1] += [Score(gap, digits), f"{gap.p:.3f}"]
    columns = ["Metric", *labelled, *(["Difference", "p"] if others else [])]
    return Table("comparison", title, columns, rows, exact=True)


def curve(table: pa.Table, hidden: bool) -> dict[float, Estimate]:
    rows = (row for row in table.to_pylist() if row["hidden"] == hidden)
    return {row["c"]: Estimate(row["value"], row["low"], row["high"]) for row in rows}


def _whole(results: Results, labels: Iterable[str]) -> Iterator[tuple[str, Result]]:
    found = ((label, results.replies.get(label)) for label in labels)
    return ((label, result) for label, result in found if result and result.whole)


def label_name(results: Results, label: str) -> str:
    system, _, control = label.partition("@")
    control = control.replace("shots", " shots").replace("training", "training speakers")
    return results.origins[system].name + (f", {control}" if control else "")


def _cells(result: Result, metrics: Iterable[str], bound: bool = False) -> list[Cell]:
    return [
        Score(
            result.estimate(m), METRICS[m].digits, bound and METRICS[m].statistics == "likelihood"
        )
        for m in metrics
    ]


def _titles(metrics: Iterable[str]) -> list[str]:
    return [METRICS[metric].title for metric in metrics]


def _scores(results: Results, key: str, title: str, labels: Sequence[str]) -> Table:
    rows = [
        [
            label_name(results, s),
            *_cells(result, IN_PAPER),
            f"{results.origins[s].parameters / 1e6:.2f}M",
        ]
        for s, result in _whole(results, labels)
    ]
    return Table(key, title, ["System", *_titles(IN_PAPER), "Parameters"], rows)


def _likelihood(results: Results) -> Table:
    metrics = [metric for metric in METRICS if metric not in IN_PAPER]
    rows: list[list[Cell]] = []
    for system, result in _whole(results, dict.fromkeys([*plan.SYSTEMS, *results.origins])):
        origin = results.origins[system]
        adaptation = f"{origin.inner_steps} × {origin.alpha:g}" if origin.inner_steps else ""
        rows.append([origin.name, *_cells(result, metrics, origin.bound), adaptation])
    columns = ["System", *_titles(metrics), "Steps × α"]
    return Table("likelihood", "Likelihood, speaker match, copying and length", columns, rows)


def _paired(results: Results) -> Table:
    metrics = [
        "ppl",
        "speaker_match",
        "bleu1",
        "bleu4",
        "nist",
        "cider",
        "dist2",
        "grd_f1",
        "toksim",
    ]
    others = (system for system in plan.SYSTEMS if system not in (plan.OURS, *plan.BEYOND))
    rows: list[list[Cell]] = [
        [
            label_name(results, label),
            *(Score(ours.minus(result, m), METRICS[m].digits) for m in metrics),
        ]
        for _, ours in _whole(results, [plan.OURS])
        for label, result in _whole(results, others)
    ]
    title = "PCM+TA minus each other system, by the paired test"
    return Table("paired", title, ["Minus", *_titles(metrics)], rows)


def _gain(results: Results, label: str, baseline: str, metric: str = "ppl") -> Cell:
    if label != baseline and {label, baseline} <= results.replies.keys():
        return Score(results.replies[label].gain(results.replies[baseline], metric), 2)
    return ""


def _beyond_gains(results: Results) -> Table:
    """Perplexity is per token, so it compares only systems that share a tokenizer."""
    scored = [system for system in plan.OVERALL if system in results.replies]
    best = min(scored, key=lambda s: results.replies[s].estimate("ppl").value, default="")
    rows: list[list[Cell]] = []
    for system in (system for system in plan.BEYOND if system in results.replies):
        result, small = results.replies[system], system not in plan.PRETRAINED
        rows.append([label_name(results, system), _gain(results, system, best) if small else ""])
        rows[-1] += [_gain(results, system, other, "bpb") for other in (plan.OURS, plan.PROMPT)]
        for metric in ("speaker_match", "dist2"):
            both = result.whole and any(_whole(results, [plan.OURS]))
            rows[-1].append(
                Score(result.minus(results.replies[plan.OURS], metric), 3) if both else ""
            )
        rows[-1].append(str(result.longest_run) if "longest_run" in result.statistics else "")
    columns = [
        "System",
        f"Perplexity, % below {label_name(results, best) if best else 'Table 1'}",
        "Bits per byte, % below PCM+TA",
        "Bits per byte, % below LM prompt",
        "Speaker match minus PCM+TA",
        "Dist-2 minus PCM+TA",
        "Longest run from a friend",
    ]
    return Table("beyond-gains", "Past the paper, by the paired test", columns, rows)


def _filled(rows: Iterable[list[Cell]]) -> list[list[Cell]]:
    return [row for row in rows if any(row[1:])]


def _friends(results: Results) -> Table:
    rows = _filled(
        [
            label_name(results, s),
            *(_gain(results, s, f"{s}@{control}") for control in plan.CONTROLS),
        ]
        for s in plan.SYSTEMS
        if s in results.origins
    )
    columns = ["System", "Over strangers", "Over no friends"]
    return Table("friends", f"Gain from real friends, in {_GAIN}", columns, rows)


def _shots(results: Results) -> Table:
    controls = {str(count): f"@{count}shots" for count in plan.SHOTS} | {"All": ""}
    rows = _filled(
        [
            label_name(results, s),
            *(_gain(results, s + end, plan.PLAIN) for end in controls.values()),
        ]
        for s in plan.BY_SHOTS
        if s in results.origins
    )
    title = f"Gain over the plain Transformer by number of shots, in {_GAIN}"
    return Table("shots", title, ["System", *controls], rows)


def _friend_counts(results: Results) -> Table:
    labels = (plan.OURS, plan.RIVAL, f"{plan.OURS}@strangers")
    rows: list[list[Cell]] = []
    for name, (least, most) in (
        plan.FRIEND_COUNTS.items() if {*labels} <= {*results.replies} else ()
    ):
        counts = results.replies[plan.OURS].friends
        chosen = (least <= counts) & (counts <= most)
        if chosen.any():
            ours, *others = (results.replies[label].where(chosen) for label in labels)
            rows.append([name, str(ours.newcomers), *(Score(ours.gain(o), 2) for o in others)])
    columns = ["Friends", "Newcomers", "Over PAML", "Over strangers"]
    return Table("friend-counts", f"Gain of PCM+TA by number of friends, in {_GAIN}", columns, rows)


def _gamma_labels(results: Results) -> list[str]:
    labels = dict.fromkeys([*plan.GAMMA, *plan.SYSTEMS])
    return [label for label in labels if len(results.gamma.get(label, ()))]


def gamma(results: Results) -> Table:
    rows: list[list[Cell]] = []
    for label in _gamma_labels(results):
        table = results.gamma[label]
        rows.append([label_name(results, label), str(table["speakers"][0])])
        for hidden in (False, True):
            rows[-1] += [Score(curve(table, hidden)[c], 3) for c in PAPER_MARGINS]
    margins = [f"γ-{c:g}{how}" for how in ("", " hidden") for c in PAPER_MARGINS]
    title = "Table 4: quality of task embeddings, and again with the compared friend hidden"
    return Table("gamma", title, ["System", "Speakers", *margins], rows)


def _gamma_curves(results: Results) -> Table:
    margins = [tenths / 10 for tenths in range(10)]
    rows: list[list[Cell]] = []
    for label in (label for label in _gamma_labels(results) if label in plan.GAMMA):
        for hidden, how in ((False, ""), (True, ", hidden")):
            points = curve(results.gamma[label], hidden)
            rows.append([label_name(results, label) + how, *(Score(points[c], 2) for c in margins)])
    return Table("gamma-curves", "γ-c over c", ["System", *(f"{c:g}" for c in margins)], rows)


def _dial(results: Results) -> Table:
    rows = _filled(
        [f"{homophily:g}", _gain(store.load(corpus), plan.OURS, plan.RIVAL)]
        for corpus, homophily in plan.DIAL.items()
        if results.corpus == plan.DIAL_OF
    )
    title = f"Gain of PCM+TA against the homophily dial, in {_GAIN}"
    return Table("dial", title, ["Homophily", "Over PAML"], rows)
