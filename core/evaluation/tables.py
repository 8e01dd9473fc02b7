"""The paper's tables and our controls, made from whatever results there are."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import pyarrow as pa

from core.evaluation import plan
from core.evaluation.formats import Cell, Score, Table, p_value
from core.evaluation.intervals import Estimate, Mean
from core.evaluation.metrics import IN_PAPER, MATCHES, METRICS, chance_note
from core.evaluation.origin import signature
from core.evaluation.results import Results, load
from core.evaluation.tabulation import (
    by_system,
    comparable,
    gain,
    matches_note,
    minus,
    same_replies,
    scores,
    seeds_note,
    shared_text_note,
    signed,
)
from core.importing.install import BUILT_IN_FINGERPRINTS
from core.systems.recipe import ABLATIONS, CONTEXT_MODELS, PAST_THE_PAPER, RETRIEVERS, TABLE_1
from core.systems.recipes import listed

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
    """All the tables for which these results have a row."""
    return [table for table in every_table(results) if table.rows]


def every_table(results: Results) -> list[Table]:
    """All the tables in the order of an export, with those that these results leave empty."""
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
        friends(results),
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
    """A table of these systems on the paper's metrics, with their parameter counts.

    The reference systems `beside` are put first, but only if one of `systems` has a row.
    """
    labels = _sampled(results, [*beside, *systems] if _sampled(results, systems) else ())
    sizes = (results.origin(label).parameters for label in labels)
    columns = scores(results, labels, IN_PAPER)
    columns["Parameters"] = [f"{size / 1e6:.2f}M" if size else "" for size in sizes]
    return by_system(results, key, title, labels, columns)


def likelihood(results: Results) -> Table:
    """A table of each run's perplexity, bits per byte, speaker match, copy rate and length."""
    labels = [label for label in results.labels() if label in results.origins]
    columns = scores(results, labels, [m for m in METRICS if m not in (*IN_PAPER, "style_match")])
    origins = map(results.origin, labels)
    columns["Steps × α"] = [f"{o.inner_steps} × {o.alpha:g}" * bool(o.inner_steps) for o in origins]
    note = matches_note(results, labels)
    if uncut := [label for label in results.labels("bpb") if label in results.outside]:
        note += (
            " Friendshot's systems score only a long reply's beginning, so set "
            f"{'; '.join(map(results.name, uncut))} against them by the paired test."
        )
    title = "Likelihood, speaker match, copying and length"
    return by_system(results, "likelihood", title, labels, columns, note=note)


def paired(results: Results) -> Table:
    """PCM+TA against each system of the paper, each retrieval baseline and each outside system."""
    systems = [*listed(TABLE_1, ABLATIONS, CONTEXT_MODELS, RETRIEVERS), *results.outside]
    labels = _sampled(results, systems)
    labels = [label for label in labels if plan.OURS in labels and label != plan.OURS]
    columns = {
        METRICS[metric].title: [minus(results, plan.OURS, label, metric) for label in labels]
        for metric in _PAIRED
    }
    columns["Same reply"] = [same_replies(results, plan.OURS, label) for label in labels]
    title = "PCM+TA minus each other system, by the paired test"
    return by_system(results, "paired", title, labels, columns, [plan.OURS], heading="Minus")


def beyond_gains(results: Results) -> Table:
    """A table that tests systems past the paper against Table 1's best, PCM+TA and LM prompt."""
    in_table_1 = [label for label in results.labels("ppl") if label in listed(TABLE_1)]
    best = min(in_table_1, key=lambda label: results.replies[label].value("ppl"), default="")
    labels = [s for s in results.runs(listed(PAST_THE_PAPER)) if s in results.replies]
    tests = {
        f"Perplexity, % below {results.name(best) if best else 'Table 1'}": (gain, best, "ppl"),
        "Bits per byte, % below PCM+TA": (gain, plan.OURS, "bpb"),
        "Bits per byte, % below LM prompt": (gain, plan.PROMPT, "bpb"),
        "Speaker match minus PCM+TA": (minus, plan.OURS, "speaker_match"),
        "Dist-2 minus PCM+TA": (minus, plan.OURS, "dist2"),
    }
    columns = {
        heading: [test(results, label, baseline, metric) for label in labels]
        for heading, (test, baseline, metric) in tests.items()
    }
    longest = (results.replies[label].longest_run for label in labels)
    columns["Longest run from a friend"] = ["" if run is None else str(run) for run in longest]
    title, against = "Past the paper, by the paired test", dict.fromkeys([plan.OURS, best])
    return by_system(results, "beyond-gains", title, labels, columns, against)


def comparison(results: Results, labels: Sequence[str], title: str) -> Table:
    """A table with a row for each metric: one label's scores, or two and their paired test."""
    first, *others = (results.replies[label] for label in labels)
    shown = [first.beside(others[0]), others[0].beside(first)] if others else [first]
    rows: list[list[Cell]] = []
    for metric in results.shared_metrics(*labels):
        digits = METRICS[metric].digits + 1
        rows.append([metric])
        for label, result in zip(labels, shown, strict=True):
            is_bound = results.origin(label).bounds(metric)
            rows[-1].append(Score(result.estimate(metric), digits, is_bound))
        for gap in (first.minus(other, metric) for other in others):
            rows[-1] += [Score(gap, digits), p_value(gap.p)]
    columns = ["Metric", *labels, *(["Difference", "p"] if others else [])]
    same = same_replies(results, *labels) if others else ""
    notes = [f"They give the very same reply to {same} messages."] * bool(same)
    notes += [shared_text_note([first, *others]), matches_note(results, labels)]
    bounds = (label for label in labels if results.origin(label).bound)
    notes += [f"Only an upper bound is known of the loss of {results.name(s)}." for s in bounds]
    notes += [seeds_note(results, labels)]
    table = signed(results, labels, Table("comparison", title, columns, rows, True), *notes)
    signatures = list(dict.fromkeys(results.origin(label).signature for label in labels))
    return replace(table, signatures=signatures)


def over_seeds(results: Results) -> Table:
    """The mean and the standard deviation of each system that was trained with several seeds."""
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
    return signed(results, labels, Table("seeds", title, columns, rows))


def _plain(value: float, digits: int) -> Score:
    return Score(Estimate(value, math.nan, math.nan), digits + 1, plain=True)


# What a gain depends on: the friends, their likeness, and the number of shots


def friends(results: Results) -> Table:
    """A table of each system's gain from real friends over each control, such as strangers.

    A cell is blank if that control was not scored, or had no substitute friends for anyone.
    """
    note = f"{_CONTROLS_NOTE} {results.shortage_note}".strip()
    metrics = dict.fromkeys(results.runs(listed(backbone=None)), "ppl")
    metrics |= dict.fromkeys(results.runs(results.outside), "bpb")
    columns = {
        heading: [gain(results, run, f"{run}@{control}", metrics[run]) for run in metrics]
        for control, heading in _CONTROLS.items()
    }
    for run, *gains in zip(metrics, *columns.values(), strict=True):
        if metrics[run] == "bpb" and any(gains):
            note += f" The gains of {results.name(run)} are in bits per byte."
    title = f"Gain from real friends, in {_GAIN}"
    return by_system(results, "friends", title, list(metrics), columns, note=note)


def shots(results: Results) -> Table:
    """Each system's gain over the plain Transformer, by the size of its support set."""
    runs = [run for run in results.runs(listed()) if f"{run}@0shots" in results.replies]
    controls = {str(count): f"@{count}shots" for count in SHOTS} | {"All": ""}
    columns = {
        heading: [gain(results, run + control, plan.PLAIN) for run in runs]
        for heading, control in controls.items()
    }
    title = f"Gain over the plain Transformer by number of shots, in {_GAIN}"
    return by_system(results, "shots", title, runs, columns, [plan.PLAIN])


def friend_counts(results: Results) -> Table:
    """PCM+TA's gains, for newcomers with few friends and with many."""
    headings = {plan.RIVAL: "Over PAML"}
    headings |= {f"{plan.OURS}@{c}": _CONTROLS[c] for c in ("strangers", "community")}
    others = [label for label in headings if comparable(results, plan.OURS, label, "ppl")]
    labels, rows = [plan.OURS, *others] if others else [], list[list[Cell]]()
    for counts, ours in results.replies[plan.OURS].by_friends().items() if others else ():
        gains = (ours.gain(results.replies[label].by_friends()[counts]) for label in others)
        rows.append([counts, str(ours.newcomers), *(Score(each, 2) for each in gains)])
    columns = ["Friends", "Newcomers", *(headings[label] for label in others)]
    title = f"Gain of PCM+TA by number of friends, in {_GAIN}"
    return signed(results, labels, Table("friend-counts", title, columns, rows))


def dial(results: Results) -> Table:
    """PCM+TA's gain over PAML on synthetic corpora that differ in how alike friends are."""
    rows, origins, both = list[list[Cell]](), [], (plan.OURS, plan.RIVAL)
    corpora = plan.DIAL if results.replies and results.corpus == plan.DIAL_OF else {}
    for corpus, share in corpora.items():
        on_dial = load(corpus).on(results.backbone or "small")
        # A workspace may hold other data under that name, from before it was reserved.
        made_for = {origin.fingerprint for origin in on_dial.origins.values()}
        is_ours = corpus not in BUILT_IN_FINGERPRINTS or made_for == {BUILT_IN_FINGERPRINTS[corpus]}
        if is_ours and (lead := gain(on_dial, *both)):
            unequal = " against ".join(on_dial.unequal_settings(both).values())
            rows.append([f"{share:g}" + (f" ({unequal})" if unequal else ""), lead])
            origins += [on_dial.origin(label) for label in both]
    title = f"Gain of PCM+TA by the share of speakers with their community's dialect, in {_GAIN}"
    columns = ["Dialect share", "Over PAML"]
    return Table("dial", title, columns, rows, signatures=[signature(origins)])


# γ-c, the paper's measure of task embeddings


def curve(table: pa.Table, hidden: bool) -> dict[float, Estimate]:
    """γ-c for each margin c, from a stored `gamma` table, with the friend `hidden` or not."""
    rows = (row for row in table.to_pylist() if row["hidden"] == hidden)
    return {row["c"]: _estimate(row).within(0, 1) for row in rows}


def gamma_labels(results: Results) -> list[str]:
    """The labels whose γ-c table is not empty, with the rows of the paper's Table 4 first."""
    order = [*plan.GAMMA, *results.runs(listed(backbone=None)), *sorted(results.gamma)]
    return sorted((label for label, table in results.gamma.items() if len(table)), key=order.index)


def at_paper_margins(results: Results) -> Table:
    """The paper's Table 4: each label's γ-c at three margins, also with the friend hidden."""
    labels = gamma_labels(results)
    columns: dict[str, list[Cell]] = {
        "Speakers": [str(results.gamma[label]["speakers"][0]) for label in labels]
    }
    for hidden in (False, True):
        curves = [curve(results.gamma[label], hidden) for label in labels]
        for c in PAPER_MARGINS:
            columns[f"γ-{c:g}" + " hidden" * hidden] = [Score(points[c], 3) for points in curves]
    title = "Table 4: quality of task embeddings, and again with the compared friend hidden"
    made = by_system(results, "gamma", title, labels, columns)
    return replace(made, note=made.note and "Of several training seeds, these are the first's.")


def over_margins(results: Results) -> Table:
    """The γ-c of the paper's rows, at margins from 0 to 0.9."""
    margins, rows = [tenths / 10 for tenths in range(10)], list[list[Cell]]()
    labels = [label for label in gamma_labels(results) if label in plan.GAMMA]
    for label, hidden in product(labels, (False, True)):
        name, points = results.name(label), curve(results.gamma[label], hidden)
        rows.append([name + ", hidden" * hidden, *(Score(points[c], 2) for c in margins)])
    columns = ["System", *(f"{c:g}" for c in margins)]
    return signed(results, labels, Table("gamma-curves", "γ-c over c", columns, rows))


# Style match, by system and by persona strength


def style_bounds(results: Results) -> dict[str, Estimate]:
    """The style match of the real replies (`ceiling`) and of the plain Transformer (`floor`)."""
    labels = results.labels("style_match")
    bounds = {"ceiling": results.replies[labels[0]].real} if labels else {}
    if plan.PLAIN in labels:
        bounds["floor"] = results.replies[plan.PLAIN]
    return {bound: result.estimate("style_match") for bound, result in bounds.items()}


def style_match(results: Results) -> Table:
    """A table of every label's style match, headed by the real replies and the Transformer."""
    metric = "style_match"
    labels = sorted(results.labels(metric), key=lambda label: label != plan.PLAIN)
    columns = scores(results, labels, [metric])
    columns["Minus the Transformer"] = [minus(results, s, plan.PLAIN, metric) for s in labels]
    note = f"{_STYLE_NOTE} {matches_note(results, labels)}"
    table = by_system(results, "style", "Style match, from text alone", labels, columns, note=note)
    if not labels:
        return table
    ceiling = Score(style_bounds(results)["ceiling"], METRICS[metric].digits)
    first: list[Cell] = ["Real replies (ceiling)", ceiling, *[""] * (len(table.columns) - 2)]
    return replace(table, rows=[first, *table.rows])


def over_strengths(table: pa.Table) -> dict[float, tuple[Estimate, Estimate]]:
    """Style match and bits per byte by persona strength, from a stored `strength` table."""
    rows = table.to_pylist()
    return {row["strength"]: (_estimate(row["style_match"]), _estimate(row["bpb"])) for row in rows}


def strength(results: Results) -> Table:
    """A table of style match and fluency (bits per byte) for each system and persona strength."""
    rows: list[list[Cell]] = [
        [results.name(label), f"{strength:g}", Score(match, 3), Score(bits, 3)]
        for label, table in sorted(results.strength.items())
        for strength, (match, bits) in over_strengths(table).items()
    ]
    columns = ["System", "Strength", "Style match", "Bits per byte of its replies"]
    table = Table("strength", "Speaker consistency and fluency by persona strength", columns, rows)
    counts = {stored["newcomers"][0].as_py() for stored in results.strength.values()}
    chances = dict.fromkeys(map(chance_note, counts))
    return signed(results, list(results.strength), table, _STRENGTH_NOTE, *chances)


def _estimate(figures: Mapping[str, Any]) -> Estimate:
    return Estimate(figures["value"], figures["low"], figures["high"])


def _sampled(results: Results, systems: Iterable[str]) -> list[str]:
    """The labels of these systems' runs whose replies were sampled and measured."""
    return [s for s in results.runs(systems) if s in results.replies and results.replies[s].whole]
