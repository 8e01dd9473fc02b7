"""Turns results into the parts of any table: its cells, its notes and its signature."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from core.evaluation.formats import Cell, Score, Table
from core.evaluation.metrics import MATCHES, METRICS, chance_note
from core.evaluation.origin import signature
from core.evaluation.result import Result, shared_text
from core.evaluation.results import Results
from core.systems.recipes import recipe_of

Columns = Mapping[str, Sequence[Cell]]  # by heading

_UNEQUAL = "Settings (not equal)"


def by_system(
    results: Results,
    key: str,
    title: str,
    labels: Sequence[str],
    columns: Columns,
    against: Iterable[str] = (),
    note: str = "",
    heading: str = "System",
) -> Table:
    """Make a table with a row for each label, and add its notes and signature.

    Each column has a cell for each label, and rows that are all blank are dropped. `against` are
    the labels that the rows are tested against. If the rows and those were not all trained with the
    same hyperparameters, a last column gives each row's.
    """
    cells = zip(labels, *columns.values(), strict=True)
    rows = {label: [results.name(label), *row] for label, *row in cells if any(row)}
    others = [label for label in against if label in results.replies and label not in rows]
    reading = [results.name(label) for label in rows if results.origin(label).earlier_turns]
    note += f" These read the earlier turns: {'; '.join(reading)}." if reading else ""
    unusual = [results.name(label) for label in rows if recipe_of(label).is_voice]
    note += f" These sample in their own way: {'; '.join(unusual)}." if unusual else ""
    note = f"{note} {seeds_note(results, [*rows, *others])}".strip()
    line = signature(results.origin(label) for label in [*rows, *others])
    table = Table(key, title, [heading, *columns], [*rows.values()], note=note, signatures=[line])
    if not (unequal := results.unequal_settings([*rows, *others])):
        return table
    for label, row in rows.items():
        own = unequal[label]
        unlike = (other for other in others if own and unequal[other] != own)
        of_rivals = (f" ({results.name(other)}: {unequal[other]})" for other in unlike)
        is_known = results.origin(label).system not in results.outside
        row.append((own or "untrained" * is_known) + "".join(of_rivals))
    return replace(table, columns=[*table.columns, _UNEQUAL], subtitle=_UNEQUAL)


def signed(results: Results, labels: Sequence[str], table: Table, *notes: str) -> Table:
    """Return the table with these notes, and with the signature of these labels' scores.

    If the labels were not all trained with the same hyperparameters, a last note gives each one's.
    """
    unequal = results.unequal_settings(labels).items()
    each = "; ".join(f"{results.name(label)} ({own})" for label, own in unequal if own)
    note = " ".join(filter(None, [*notes, each and f"{_UNEQUAL}: {each}."]))
    return replace(table, note=note, signatures=[signature(map(results.origin, labels))])


def scores(
    results: Results,
    labels: Sequence[str],
    metrics: Iterable[str],
    against: str = "",
    marks: str = "**",
) -> dict[str, list[Cell]]:
    """A column for each metric, by its title, with each label's score or a blank.

    A score that is below that of `against` beyond noise gets the first of the two `marks`, and
    one that is above it the second.
    """

    def cell(label: str, metric: str) -> Cell:
        result, mark = results.replies[label], ""
        if metric not in result.metrics:
            return ""
        if comparable(results, label, against, metric):
            gap = result.minus(results.replies[against], metric)
            mark = marks[gap.value > 0] if gap.beyond_noise else ""
        bound = results.origin(label).bounds(metric)
        return Score(result.estimate(metric), METRICS[metric].digits, bound, mark)

    return {METRICS[metric].title: [cell(label, metric) for label in labels] for metric in metrics}


def gain(results: Results, label: str, baseline: str, metric: str = "ppl") -> Cell:
    """A cell for how many percent lower a label's `metric` is than a baseline's, or a blank."""
    if comparable(results, label, baseline, metric):
        return Score(results.replies[label].gain(results.replies[baseline], metric), 2)
    return ""


def minus(results: Results, label: str, other: str, metric: str) -> Cell:
    """A label's score minus another's, by the paired test. Blank if they don't compare."""
    if comparable(results, label, other, metric):
        gap = results.replies[label].minus(results.replies[other], metric)
        return Score(gap, METRICS[metric].digits)
    return ""


def same_replies(results: Results, first: str, second: str) -> str:
    """How many queries two labels answer identically, as "899 of 1,500". Empty if not stored."""
    count = results.replies[first].same_replies(results.replies[second])
    return "" if count is None else f"{count:,} of {len(results.replies[first].speakers):,}"


def seeds_note(results: Results, labels: Iterable[str]) -> str:
    """A sentence that says which labels are means over training seeds, if any are."""
    seeds = {s: results.replies[s].seeds for s in labels if s in results.replies}
    named = "; ".join(f"{results.name(s)} ({len(used)})" for s, used in seeds.items() if used)
    return named and f"Means over training seeds, which their intervals count too: {named}."


def matches_note(results: Results, labels: Iterable[str]) -> str:
    """A sentence on the chance level of speaker and style match, or "" if no label has either."""
    matched = (r for r in (results.replies[s] for s in labels) if {*MATCHES} & {*r.metrics})
    return next((chance_note(result.newcomers) for result in matched), "")


def shared_text_note(compared: Sequence[Result]) -> str:
    """A sentence on how many replies the likelihoods are compared on, or "" if on all of them."""
    if (shared := shared_text(compared)).all():
        return ""
    cause = "They cut long replies at different places (max_tokens), so"
    everyone = "all" if compared[2:] else "both"
    if not shared.any():
        return f"{cause} their likelihoods don't compare: no reply is whole in {everyone}."
    counts = f"{shared.sum():,} of {len(shared):,}"
    return f"{cause} likelihoods are of the {counts} replies that {everyone} read whole."


def comparable(results: Results, label: str, other: str, metric: str) -> bool:
    """Whether these are two different labels that a paired test can compare on the metric."""
    both = label != other and {label, other} <= results.replies.keys()
    return both and metric in results.shared_metrics(label, other)
