"""The paper's tables and our controls, made from whatever results there are."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from core.evaluation import empty_controls, plan
from core.evaluation.formats import Cell, Score, Table, p_value
from core.evaluation.intervals import Estimate, Mean, stored_estimate
from core.evaluation.metrics import IN_PAPER, MATCHES, METRICS, chance_note
from core.evaluation.origin import Origin, signature
from core.evaluation.result import Result, shared_text
from core.evaluation.results import Results, load
from core.importing.install import BUILT_IN_FINGERPRINTS
from core.systems.condition import Condition
from core.systems.recipe import ABLATIONS, CONTEXT_MODELS, PAST_THE_PAPER, RETRIEVERS, TABLE_1
from core.systems.recipes import listed

Rows = Mapping[str, Sequence[Cell]]  # by label

_UNEQUAL = "Settings (not equal)"
_PAIRED = ("ppl", *MATCHES, "bleu1", "bleu4", "nist", "cider", "dist2", "grd_f1", "toksim")

SHOTS = (0, 1, 3, 5)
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
PAPER_MARGINS = (0.0, 0.1, 0.2)
_STYLE_NOTE = (
    "How often a reply is written more like its speaker's real ones than like a rival's. "
    "The Transformer knows nothing of the speaker, and so is the baseline."
)
_STRENGTH_NOTE = (
    "On up to 30 test newcomers. Bits per byte are what the replies cost the same system when it "
    "knows nobody, so lower is more fluent."
)


def tables(results: Results) -> list[Table]:
    """The tables that have a row."""
    return [table for table in every_table(results) if table.rows]


def every_table(results: Results) -> list[Table]:
    """All the tables in the order of an export, with those that these results leave empty."""
    by_control, results = friends(results), empty_controls.without(results)
    ours, overall = [plan.OURS], [*listed(TABLE_1, RETRIEVERS), *results.outside]
    return [
        in_paper(results, "overall", "Table 1: overall performance", overall),
        in_paper(results, "ablations", "Table 2: ablations", listed(ABLATIONS), ours),
        at_paper_margins(results),
        in_paper(results, "context", "The context models", listed(CONTEXT_MODELS)),
        in_paper(results, "beyond", "Past the paper", listed(PAST_THE_PAPER), ours),
        beyond_gains(results),
        likelihood(results),
        style_match(results),
        paired(results),
        by_control,
        shots(results),
        friend_counts(results),
        over_margins(results),
        strength(results),
        dial(results),
        over_seeds(results),
        *(sweep.table() for sweep in results.sweeps),
    ]


# Systems beside each other, each with its real friends


def in_paper(
    results: Results, key: str, title: str, systems: Sequence[str], beside: Sequence[str] = ()
) -> Table:
    """A table of the paper's metrics. The systems `beside` come first, if the others have rows."""
    rows = {}
    for label in sampled(results, [*beside, *systems] if sampled(results, systems) else ()):
        size = results.origin(label).parameters
        rows[label] = [*cells(results, label, IN_PAPER), f"{size / 1e6:.2f}M" if size else ""]
    return by_system(results, key, title, ["System", *_titles(IN_PAPER), "Parameters"], rows)


def likelihood(results: Results) -> Table:
    metrics, rows = [metric for metric in METRICS if metric not in (*IN_PAPER, "style_match")], {}
    for label in (s for s in results.labels() if s in results.origins):
        origin = results.origins[label]
        adaptation = f"{origin.inner_steps} × {origin.alpha:g}" if origin.inner_steps else ""
        rows[label] = [*cells(results, label, metrics), adaptation]
    title = "Likelihood, speaker match, copying and length"
    columns = ["System", *_titles(metrics), "Steps × α"]
    note = matches_note(results, rows)
    if uncut := [s for s in rows if s in results.outside and "bpb" in results.replies[s].metrics]:
        note += (
            " Friendshot's systems score only a long reply's beginning, so set "
            f"{'; '.join(map(results.name, uncut))} against them by the paired test."
        )
    return by_system(results, "likelihood", title, columns, rows, note=note)


def paired(results: Results) -> Table:
    others = sampled(
        results, [*listed(TABLE_1, ABLATIONS, CONTEXT_MODELS, RETRIEVERS), *results.outside]
    )
    rows = {
        label: [
            *(minus(results, plan.OURS, label, metric) for metric in _PAIRED),
            same_replies(results, plan.OURS, label),
        ]
        for label in others
        if plan.OURS in others and label != plan.OURS
    }
    title = "PCM+TA minus each other system, by the paired test"
    columns = ["Minus", *_titles(_PAIRED), "Same reply"]
    return by_system(results, "paired", title, columns, rows, [plan.OURS])


def beyond_gains(results: Results) -> Table:
    scored = [
        s for s in listed(TABLE_1) if s in results.replies and "ppl" in results.replies[s].metrics
    ]
    best = min(scored, key=lambda s: results.replies[s].value("ppl"), default="")
    rows = {}
    for label in (s for s in results.runs(listed(PAST_THE_PAPER)) if s in results.replies):
        result = results.replies[label]
        rows[label] = [
            gain(results, label, best),
            *(gain(results, label, other, "bpb") for other in (plan.OURS, plan.PROMPT)),
            *(minus(results, label, plan.OURS, metric) for metric in ("speaker_match", "dist2")),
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


def comparison(results: Results, labels: Sequence[str], title: str) -> Table:
    """A table with a row for each metric: one label's scores, or two and their paired test."""
    first, *others = (results.replies[label] for label in labels)
    shown = [first.beside(others[0]), others[0].beside(first)] if others else [first]
    rows: list[list[Cell]] = []
    for metric in results.shared_metrics(*labels):
        digits = METRICS[metric].digits + 1
        rows.append([metric, *(Score(result.estimate(metric), digits) for result in shown)])
        for gap in (first.minus(other, metric) for other in others):
            rows[-1] += [Score(gap, digits), p_value(gap.p)]
    columns = ["Metric", *labels, *(["Difference", "p"] if others else [])]
    if unequal := results.unequal_settings(labels):
        columns.append("Settings (not equal)")
        rows = [[*row, " against ".join(unequal.values())] for row in rows]
    same = same_replies(results, *labels) if others else ""
    alike = same and f"They give the very same reply to {same} messages."
    cut = shared_text_note([first, *others])
    notes = alike, cut, matches_note(results, labels), results.seeds_note(labels)
    note = " ".join(filter(None, notes))
    signatures = list(dict.fromkeys(results.origin(label).signature for label in labels))
    return Table("comparison", title, columns, rows, True, note, signatures=signatures)


def same_replies(results: Results, first: str, second: str) -> str:
    """How many replies two labels share, as "899 of 1,500". Empty if either's are not stored."""
    count = results.replies[first].same_replies(results.replies[second])
    return "" if count is None else f"{count:,} of {len(results.replies[first].speakers):,}"


def _titles(metrics: Iterable[str]) -> list[str]:
    return [METRICS[metric].title for metric in metrics]


def over_seeds(results: Results) -> Table:
    """The mean and the standard deviation of every pooled label that has no control."""
    labels = [s for s in results.labels() if s in results.origins and results.replies[s].seeds]
    rows: list[list[Cell]] = []
    for label in labels:
        result = results.replies[label]
        means: list[Cell] = [results.name(label), f"mean of {len(result.seeds)}"]
        spreads: list[Cell] = [results.name(label), "sd"]
        for name, metric in METRICS.items():
            mean = result.estimate(name) if name in result.metrics else None
            means.append(_plain(mean.value, metric.digits) if isinstance(mean, Mean) else "")
            spreads.append(_plain(mean.sd, metric.digits) if isinstance(mean, Mean) else "")
        rows += [means, spreads]
    columns = ["System", "Over seeds", *(metric.title for metric in METRICS.values())]
    title = "Mean and standard deviation over training seeds"
    return Table("seeds", title, columns, rows, signatures=results.signatures(labels))


def _plain(value: float, digits: int) -> Score:
    return Score(Estimate(value, math.nan, math.nan), digits + 1, plain=True)


# What a gain depends on: the friends, their likeness, and the number of shots


def friends(results: Results) -> Table:
    """Each system's gain from real friends over each control. One that had nobody is blank."""
    note = f"{_CONTROLS_NOTE} {empty_controls.note(results)}".strip()
    results = empty_controls.without(results)
    rows = {
        run: [gain(results, run, _under(run, control)) for control in _CONTROLS]
        for run in results.runs(listed(backbone=None))
    }
    for run in results.runs(results.outside):
        rows[run] = [gain(results, run, _under(run, control), "bpb") for control in _CONTROLS]
        note += f" The gains of {results.name(run)} are in bits per byte." * any(rows[run])
    title = f"Gain from real friends, in {_GAIN}"
    columns = ["System", *_CONTROLS.values()]
    return by_system(results, "friends", title, columns, rows, note=note)


def shots(results: Results) -> Table:
    """Each system's gain over the plain Transformer, by the size of its support set."""
    controls = [*(f"{count}shots" for count in SHOTS), "real"]
    rows = {
        run: [gain(results, _under(run, control), plan.PLAIN) for control in controls]
        for run in results.runs(listed())
        if _under(run, controls[0]) in results.replies
    }
    title = f"Gain over the plain Transformer by number of shots, in {_GAIN}"
    columns = ["System", *map(str, SHOTS), "All"]
    return by_system(results, "shots", title, columns, rows, [plan.PLAIN])


def friend_counts(results: Results) -> Table:
    """PCM+TA's gains, for newcomers with few friends and with many."""
    controls = {_under(plan.OURS, c): _CONTROLS[c] for c in ("strangers", "community")}
    others = {
        s: c
        for s, c in {plan.RIVAL: "Over PAML", **controls}.items()
        if gain(results, plan.OURS, s)
    }
    unequal = results.unequal_settings([plan.OURS, *others]) if others else {}
    rows: list[list[Cell]] = []
    for name, (least, most) in plan.FRIEND_COUNTS.items() if others else ():
        counts = results.replies[plan.OURS].friends
        if (chosen := (least <= counts) & (counts <= most)).any():
            ours = results.replies[plan.OURS].where(chosen)
            gains = (Score(ours.gain(results.replies[s].where(chosen)), 2) for s in others)
            rows.append([name, str(ours.newcomers), *gains])
    columns = ["Friends", "Newcomers", *others.values()]
    if unequal:
        columns.append("Settings (not equal)")
        rows = [[*row, f"{unequal[plan.OURS]} against {unequal[plan.RIVAL]}"] for row in rows]
    title, labels = f"Gain of PCM+TA by number of friends, in {_GAIN}", [plan.OURS, *others]
    signatures = results.signatures(labels if others else [])
    return Table("friend-counts", title, columns, rows, signatures=signatures)


def dial(results: Results) -> Table:
    """PCM+TA's gain over PAML on synthetic corpora that differ in how alike friends are."""
    rows: list[list[Cell]] = []
    corpora = plan.DIAL if results.replies and results.corpus == plan.DIAL_OF else {}
    origins: list[Origin] = []
    for corpus, share in corpora.items():
        on_dial = load(corpus).on(results.backbone or "small")
        # A workspace may hold other data under that name, from before it was reserved.
        made_for = {origin.fingerprint for origin in on_dial.origins.values()}
        is_ours = corpus not in BUILT_IN_FINGERPRINTS or made_for == {BUILT_IN_FINGERPRINTS[corpus]}
        if is_ours and (lead := gain(on_dial, plan.OURS, plan.RIVAL)):
            unequal = " against ".join(on_dial.unequal_settings([plan.OURS, plan.RIVAL]).values())
            rows.append([f"{share:g}" + (f" ({unequal})" if unequal else ""), lead])
            origins += map(on_dial.origin, (plan.OURS, plan.RIVAL))
    title = f"Gain of PCM+TA by the share of speakers with their community's dialect, in {_GAIN}"
    return Table(
        "dial", title, ["Dialect share", "Over PAML"], rows, signatures=[signature(origins)]
    )


def _under(label: str, control: str) -> str:
    return str(Condition.parse(label).under(control))


# γ-c, the paper's measure of task embeddings


def curve(table: pa.Table, hidden: bool) -> dict[float, Estimate]:
    """γ-c for each margin c, from a stored `gamma` table."""
    rows = (row for row in table.to_pylist() if row["hidden"] == hidden)
    return {row["c"]: _share(row) for row in rows}


def has_strangers(table: pa.Table) -> bool:
    """Whether a stored γ-c means anything, as it sets friends against strangers."""
    if "strangers" not in table.column_names:  # the histograms are optional
        return bool(len(table))
    return any(table["strangers"][0].as_py())


def gamma_labels(results: Results) -> list[str]:
    """The labels that have a γ-c, with the paper's rows first."""
    labels = dict.fromkeys(
        [*plan.GAMMA, *results.runs(listed(backbone=None)), *sorted(results.gamma)]
    )
    return [
        label for label in labels if label in results.gamma and has_strangers(results.gamma[label])
    ]


def at_paper_margins(results: Results) -> Table:
    rows: dict[str, list[Cell]] = {}
    for label in gamma_labels(results):
        table = results.gamma[label]
        curves = curve(table, False), curve(table, True)
        scores = (Score(points[c], 3) for points in curves for c in PAPER_MARGINS)
        rows[label] = [str(table["speakers"][0]), *scores]
    margins = [f"γ-{c:g}{suffix}" for suffix in ("", " hidden") for c in PAPER_MARGINS]
    title = "Table 4: quality of task embeddings, and again with the compared friend hidden"
    made = by_system(results, "gamma", title, ["System", "Speakers", *margins], rows)
    return replace(made, note=made.note and "Of several training seeds, these are the first's.")


def over_margins(results: Results) -> Table:
    margins = [tenths / 10 for tenths in range(10)]
    labels = [label for label in gamma_labels(results) if label in plan.GAMMA]
    unequal, rows = results.unequal_settings(labels), list[list[Cell]]()
    for label in labels:
        for hidden, suffix in ((False, ""), (True, ", hidden")):
            points = curve(results.gamma[label], hidden)
            name = results.name(label) + suffix + (f" ({unequal[label]})" if unequal else "")
            rows.append([name, *(Score(points[c], 2) for c in margins)])
    columns = ["System", *(f"{c:g}" for c in margins)]
    return Table("gamma-curves", "γ-c over c", columns, rows, signatures=results.signatures(labels))


def _share(row: dict[str, Any]) -> Estimate:
    return stored_estimate(row["value"], row["low"], row["high"], row["speakers"]).within(0, 1)


# Style match, by system and by persona strength


def style_bounds(results: Results) -> dict[str, Estimate]:
    """Style match's `ceiling`, the real replies', and its `floor`, as far as they are known."""
    labels = results.labels("style_match")
    bounds = {"ceiling": results.replies[labels[0]].real} if labels else {}
    if plan.PLAIN in labels:
        bounds["floor"] = results.replies[plan.PLAIN]
    return {bound: result.estimate("style_match") for bound, result in bounds.items()}


def style_match(results: Results) -> Table:
    metric = "style_match"
    rows = {
        label: [*cells(results, label, [metric]), minus(results, label, plan.PLAIN, metric)]
        for label in sorted(results.labels(metric), key=lambda label: label != plan.PLAIN)
    }
    columns = ["System", "Style match", "Minus the Transformer"]
    note = f"{_STYLE_NOTE} {matches_note(results, rows)}"
    table = by_system(results, "style", "Style match, from text alone", columns, rows, note=note)
    if not rows:
        return table
    ceiling = Score(style_bounds(results)["ceiling"], METRICS[metric].digits)
    first: list[Cell] = ["Real replies (ceiling)", ceiling, *[""] * (len(table.columns) - 2)]
    return replace(table, rows=[first, *table.rows])


def over_strengths(table: pa.Table) -> dict[float, tuple[Estimate, Estimate]]:
    """Style match and bits per byte, by persona strength."""
    return {
        row["strength"]: (
            stored_estimate(**row["style_match"], speakers=row["newcomers"]),
            stored_estimate(**row["bpb"], speakers=row["newcomers"]),
        )
        for row in table.to_pylist()
    }


def strength(results: Results) -> Table:
    rows: list[list[Cell]] = [
        [results.name(label), f"{strength:g}", Score(match, 3), Score(bits, 3)]
        for label, table in sorted(results.strength.items())
        for strength, (match, bits) in over_strengths(table).items()
    ]
    columns = ["System", "Strength", "Style match", "Bits per byte of its replies"]
    title = "Speaker consistency and fluency by persona strength"
    counts = {table["newcomers"][0].as_py() for table in results.strength.values()}
    note = " ".join([_STRENGTH_NOTE, *dict.fromkeys(map(chance_note, counts))])
    signatures = results.signatures(results.strength)
    return Table("strength", title, columns, rows, note=note, signatures=signatures)


# What the tables are made of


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

    If they were not all trained with the same settings, each row says what its own were.
    """
    rows = {label: cells for label, cells in rows.items() if any(cells)}
    others = [label for label in against if label in results.replies and label not in rows]
    unequal = results.unequal_settings([*rows, *others])
    lines: list[list[Cell]] = [[results.name(label), *cells] for label, cells in rows.items()]
    reading = [results.name(label) for label in rows if results.origin(label).earlier_turns]
    note += f" These read the earlier turns: {'; '.join(reading)}." if reading else ""
    unusual = [results.name(label) for label in rows if results.origin(label).own_sampling]
    note += f" These sample in their own way: {'; '.join(unusual)}." if unusual else ""
    note = f"{note} {results.seeds_note([*rows, *others])}".strip()
    table = Table(key, title, columns, lines, note=note)
    table = replace(table, signatures=results.signatures([*rows, *others]))
    if not unequal:
        return table
    for line, label in zip(lines, rows, strict=True):
        own = unequal[label]
        unlike = (other for other in others if own and unequal[other] != own)
        of_rivals = (f" ({results.name(other)}: {unequal[other]})" for other in unlike)
        line.append((own or "untrained") + "".join(of_rivals))
    return replace(table, columns=[*columns, _UNEQUAL], subtitle=_UNEQUAL)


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


def gain(results: Results, label: str, baseline: str, metric: str = "ppl") -> Cell:
    if _comparable(results, label, baseline, metric):
        return Score(results.replies[label].gain(results.replies[baseline], metric), 2)
    return ""


def minus(results: Results, label: str, other: str, metric: str) -> Cell:
    if _comparable(results, label, other, metric):
        gap = results.replies[label].minus(results.replies[other], metric)
        return Score(gap, METRICS[metric].digits)
    return ""


def matches_note(results: Results, labels: Iterable[str]) -> str:
    """What chance is in speaker match and style match, if one of the labels has either."""
    matched = (r for r in (results.replies[s] for s in labels) if {*MATCHES} & {*r.metrics})
    return next((chance_note(result.newcomers) for result in matched), "")


def shared_text_note(compared: Sequence[Result]) -> str:
    """A sentence that says so, if these results' likelihoods compare on only some replies."""
    if (shared := shared_text(compared)).all():
        return ""
    return (
        "They cut long replies at different places (max_tokens), so likelihoods are of the "
        f"{shared.sum():,} of {len(shared):,} replies that {'all' if compared[2:] else 'both'} "
        "read whole."
    )


def sampled(results: Results, systems: Iterable[str]) -> list[str]:
    """The runs of these systems that have the metrics on text."""
    return [s for s in results.runs(systems) if s in results.replies and results.replies[s].whole]


def _comparable(results: Results, label: str, other: str, metric: str) -> bool:
    both = label != other and {label, other} <= results.replies.keys()
    return both and metric in results.shared_metrics(label, other)
