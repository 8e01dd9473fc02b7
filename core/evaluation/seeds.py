"""Scores over several training seeds, as `reproduce --seeds` asks for them."""

import math
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace

from core.evaluation.bootstrap import Estimate, Mean
from core.evaluation.formats import Cell, Score, Table
from core.evaluation.metrics import METRICS
from core.evaluation.origin import Origin
from core.evaluation.result import Result
from core.evaluation.results import Results, in_one_series
from core.systems.condition import Condition


def pooled(results: Results) -> Results:
    """The same results, with one label in place of each system's runs that differ in their seed.

    That label is the system's bare id, unless its default run had other settings.
    """
    found = Results(**{name: copy(value) for name, value in vars(results).items()})
    for system, seeds in results.seeds.items():
        for runs in _series(results, seeds):
            # Bundled seeds never stand in for a user's own default run.
            if len(runs) > 1 and (system not in results.own or results.own & {*runs.values()}):
                _pool(results, system, runs, found)
    return found


def table(results: Results) -> Table:
    """The mean and the standard deviation of every pooled label that has no control."""
    labels = [s for s in results.labels() if s in results.origins and results.replies[s].seeds]
    rows: list[list[Cell]] = []
    for label in labels:
        result = results.replies[label]
        means: list[Cell] = [results.name(label), f"mean of {len(result.seeds)}"]
        spreads: list[Cell] = [results.name(label), "sd"]
        for name, metric in METRICS.items():
            found = result.estimate(name) if name in result.metrics else None
            means.append(_plain(found.value, metric.digits) if isinstance(found, Mean) else "")
            spreads.append(_plain(found.sd, metric.digits) if isinstance(found, Mean) else "")
        rows += [means, spreads]
    columns = ["System", "Over seeds", *(metric.title for metric in METRICS.values())]
    title = "Mean and standard deviation over training seeds"
    return Table("seeds", title, columns, rows, signatures=results.signatures(labels))


def _series(results: Results, seeds: Sequence[tuple[int, str]]) -> list[dict[int, str]]:
    """For each set of settings that these runs had, from a seed to the label of its latest run."""
    scored = reversed([run for run in results.origins if run in results.replies])
    labels = {results.origins[run].run_id: run for run in scored}
    series: list[tuple[Origin, dict[int, str]]] = []
    for seed, run in ((seed, labels[run_id]) for seed, run_id in seeds if run_id in labels):
        origin = results.origins[run]
        if not any(in_one_series(origin, first) for first, _ in series):
            series.append((origin, {}))
        next(runs for first, runs in series if in_one_series(origin, first))[seed] = run
    return [dict(sorted(runs.items())) for _, runs in series]


def _pool(results: Results, system: str, runs: Mapping[int, str], into: Results) -> None:
    first = next(iter(runs.values()))
    origin, default = results.origins[first], results.origins.get(system)
    is_default = not default or in_one_series(default, origin)
    pool = Condition(system, None if is_default else "seeds" + "+".join(map(str, runs)))
    if str(pool) in into.replies and into.replies[str(pool)].seeds:  # another series has that name
        pool = Condition(system, f"seeds-like-{Condition.parse(first).run}")

    gone = {str(pool), *runs.values()}
    for labelled in (into.origins, into.replies, into.gamma, into.projection, into.strength):
        for label in [s for s in labelled if str(Condition.parse(s).plain) in gone]:
            del labelled[label]
    into.aliases = {alias: run for alias, run in into.aliases.items() if run not in gone}
    into.origins[str(pool)] = origin
    if results.own & gone:
        into.own.add(str(pool))
    if first in results.strength:
        into.strength[str(pool)] = results.strength[first]
    for label in {*results.replies, *results.gamma}:
        condition = Condition.parse(label)
        if str(condition.plain) != first:
            continue
        as_pooled = str(replace(condition, run=pool.run))
        if label in results.gamma:
            into.gamma[as_pooled] = results.gamma[label]
        each = {s: str(replace(condition, run=Condition.parse(run).run)) for s, run in runs.items()}
        if all(its in results.replies for its in each.values()):
            by_seed = {seed: results.replies[its] for seed, its in each.items()}
            into.replies[as_pooled] = Result.over_seeds(by_seed)


def _plain(value: float, digits: int) -> Score:
    return Score(Estimate(value, math.nan, math.nan), digits + 1, plain=True)
