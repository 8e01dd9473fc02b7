"""What the tables are made of: cells from stored scores, and a row for each system."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from core.evaluation.formats import Cell, Score, Table
from core.evaluation.metrics import MATCHES, METRICS, chance_note
from core.evaluation.results import Results

Rows = Mapping[str, Sequence[Cell]]  # by label

_BUDGET = "Budget (not equal)"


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
    unusual = [results.name(label) for label in rows if results.origin(label).own_sampling]
    note += f" These sample in their own way: {'; '.join(unusual)}." if unusual else ""
    note = f"{note} {results.seeds_note([*rows, *others])}".strip()
    table = Table(key, title, columns, lines, note=note)
    table = replace(table, signatures=results.signatures([*rows, *others]))
    if not budgets:
        return table
    for line, label in zip(lines, rows, strict=True):
        own = budgets[label]
        unlike = (other for other in others if own and budgets[other] != own)
        theirs = (f" ({results.name(other)}: {budgets[other]})" for other in unlike)
        line.append((own or "untrained") + "".join(theirs))
    return replace(table, columns=[*columns, _BUDGET], subtitle=_BUDGET)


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


def sampled(results: Results, systems: Iterable[str]) -> list[str]:
    """The runs of these systems that have the metrics on text."""
    return [s for s in results.runs(systems) if s in results.replies and results.replies[s].whole]


def _comparable(results: Results, label: str, other: str, metric: str) -> bool:
    both = label != other and {label, other} <= results.replies.keys()
    return both and metric in results.shared_metrics(label, other)
