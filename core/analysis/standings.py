"""Stored results, arranged for looking at: marked tables, slices, and training curves."""

from collections.abc import Mapping, Sequence

from core.evaluation.formats import Table
from core.evaluation.intervals import Difference
from core.evaluation.metrics import LOSSES, METRICS
from core.evaluation.results import Results
from core.evaluation.tables import SHOTS
from core.evaluation.tabulation import by_system, matches_note, scores
from core.systems.condition import Condition
from core.systems.recipes import recipe_of
from core.workspace.runs import Run, own_runs


def marked(results: Results, title: str, systems: Sequence[str], reference: str) -> Table:
    """A table of every metric, where ▲ or ▼ marks a score clearly above or below a reference's."""
    metrics = dict.fromkeys(["bpb", "speaker_match", "style_match", *METRICS])
    labels = [label for label in results.runs(systems) if label in results.replies]
    columns, note = scores(results, labels, metrics, reference, "▼▲"), matches_note(results, labels)
    return by_system(results, "scores", title, labels, columns, [reference], note)


def leaders(results: Results, labels: Sequence[str], metric: str) -> list[str]:
    """The label with the best score on a metric, and then all that are within noise of it.

    Where runs cut replies at different places, the best score of all may lose a paired test on the
    replies that two share. So the best is the first that loses to no other.
    """
    sign = -1 if metric in LOSSES else 1
    scored = {s: results.replies[s] for s in results.labels(metric) if s in labels}
    order = sorted(scored, key=lambda label: -sign * scored[label].value(metric))
    for best in order:
        rivals = (s for s in order if s != best and metric in results.shared_metrics(s, best))
        leads = {rival: scored[best].minus(scored[rival], metric) for rival in rivals}
        if not any(lead.beyond_noise and sign * lead.value < 0 for lead in leads.values()):
            return [best, *(rival for rival, lead in leads.items() if not lead.beyond_noise)]
    return order  # each loses to another, so none is ahead


def places(bits_per_byte: Mapping[str, float], digits: int) -> dict[str, int]:
    """Rank systems by bits per byte, from 1. Systems whose figures round alike share a place."""
    rounded = {label: round(bits, digits) for label, bits in bits_per_byte.items()}
    return {s: 1 + sum(other < bits for other in rounded.values()) for s, bits in rounded.items()}


def by_friends(results: Results, label: str, baseline: str) -> dict[str, tuple[int, Difference]]:
    """For each number of friends: how many newcomers have it, and their gain in bits per byte."""
    first, second = (results.replies[s].by_friends() for s in (label, baseline))
    return {name: (own.newcomers, own.gain(second[name], "bpb")) for name, own in first.items()}


def by_shots(
    results: Results, system: str, baseline: str
) -> dict[str, tuple[str, str, Difference]]:
    """For each number of shots: the two labels to compare there, and the gain in bits per byte.

    Both sides have that many shots, unless one makes no use of a support set. A control was only
    measured with all of them.
    """

    def with_shots(label: str, shots: int) -> str | None:
        condition = Condition.parse(label)
        if not recipe_of(label).adaptation:
            return label
        fewer = str(condition.under(f"{shots}shots"))
        return fewer if fewer in results.replies and not condition.control else None

    pairs = {}
    for shots in SHOTS:
        first, second = with_shots(system, shots), with_shots(baseline, shots)
        if first and second and (first, second) != (system, baseline):
            pairs[str(shots)] = first, second
    return {
        shots: (first, second, results.replies[first].gain(results.replies[second], "bpb"))
        for shots, (first, second) in (pairs | {"all": (system, baseline)}).items()
    }


def training_log(corpus: str, system: str) -> list[dict[str, float]]:
    """The log of a system's latest run in the workspace, or else of its bundled run, if any."""
    logs = (run.log() for run in (*own_runs(corpus, system)[:1], Run(corpus, system)))
    return next(filter(None, logs), [])
