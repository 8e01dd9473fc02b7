"""Tables that set the systems beside each other, each with its real friends."""

from collections.abc import Iterable, Sequence

from core.evaluation import plan
from core.evaluation.formats import Cell, Score, Table, p_value
from core.evaluation.metrics import IN_PAPER, MATCHES, METRICS
from core.evaluation.results import Results
from core.evaluation.tables.rows import by_system, cells, gain, matches_note, minus, sampled
from core.systems.recipe import ABLATIONS, CONTEXT_MODELS, FLOORS, PAST_THE_PAPER, TABLE_1
from core.systems.recipes import listed

_PAIRED = ("ppl", *MATCHES, "bleu1", "bleu4", "nist", "cider", "dist2", "grd_f1", "toksim")

_WHOLE_REPLIES = (
    "They differ in max_tokens, so ppl and bpb are of the replies that both read whole."
)


def in_paper(
    results: Results, key: str, title: str, systems: Sequence[str], beside: Sequence[str] = ()
) -> Table:
    """The systems `beside` stand first, but make no table by themselves."""
    rows = {}
    for label in sampled(results, [*beside, *systems] if sampled(results, systems) else ()):
        size = results.origin(label).parameters
        rows[label] = [*cells(results, label, IN_PAPER), f"{size / 1e6:.2f}M" if size else ""]
    return by_system(results, key, title, ["System", *_titles(IN_PAPER), "Parameters"], rows)


def likelihood(results: Results) -> Table:
    metrics, rows = [metric for metric in METRICS if metric not in (*IN_PAPER, "style_match")], {}
    for label in (s for s in results.labels() if s in results.origins and results.replies[s].whole):
        origin = results.origins[label]
        adaptation = f"{origin.inner_steps} × {origin.alpha:g}" if origin.inner_steps else ""
        rows[label] = [*cells(results, label, metrics), adaptation]
    title = "Likelihood, speaker match, copying and length"
    columns = ["System", *_titles(metrics), "Steps × α"]
    return by_system(results, "likelihood", title, columns, rows, note=matches_note(results, rows))


def paired(results: Results) -> Table:
    others = sampled(
        results, [*listed(TABLE_1, ABLATIONS, CONTEXT_MODELS, FLOORS), *results.outside]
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
    alike = same and f"They give the very same reply to {same} messages."
    cut = _WHOLE_REPLIES if others and first.cuts_otherwise(others[0]) else ""
    notes = alike, cut, matches_note(results, labels), results.seeds_note(labels)
    note = " ".join(filter(None, notes))
    signatures = list(dict.fromkeys(results.origin(label).signature for label in labels))
    return Table("comparison", title, columns, rows, True, note, signatures=signatures)


def same_replies(results: Results, first: str, second: str) -> str:
    """As "899 of 1,500", or nothing if either's replies are not stored."""
    count = results.replies[first].same_replies(results.replies[second])
    return "" if count is None else f"{count:,} of {len(results.replies[first].speakers):,}"


def _titles(metrics: Iterable[str]) -> list[str]:
    return [METRICS[metric].title for metric in metrics]
