"""Means over training seeds, which stand in the tables for the runs that they are made of."""

from collections.abc import Container, Mapping, Sequence
from contextlib import suppress

from core.evaluation.origin import Origin
from core.evaluation.result import Result
from core.evaluation.results import Results, in_one_series, under
from core.systems.condition import Condition, split_control


def pooled(results: Results) -> Results:
    """Replace each system's runs that differ only in their seed with their mean, under one label.

    That label is the system's bare id, unless its default run had other settings, or has metrics
    that the mean would lose. Embeddings and strengths are the first seed's.
    """
    pools: dict[str, dict[int, str]] = {}
    for system, seeds in results.seeds.items():
        for series in _series(results, seeds):
            # Bundled seeds never stand in for a user's own default run.
            if len(series) > 1 and (system not in results.own or results.own & {*series.values()}):
                pools[_pool_label(results, system, series, taken=pools)] = series
    # A default run, whose label is its system's bare id, stays unless a mean takes that label.
    gone = {*pools, *(run for series in pools.values() for run in series.values() if ":" in run)}
    names = {run: run for run in results.origins if run not in gone}
    firsts = {
        next(run for _, run in sorted(series.items()) if run in gone): pool
        for pool, series in pools.items()
    }
    means = results.renamed(names | firsts)
    means.aliases = {alias: run for alias, run in results.aliases.items() if run in names}
    means.own |= {pool for pool, series in pools.items() if results.own & {*series.values()}}
    for label in list(means.replies):
        pool, control = split_control(label)
        if pool in pools:
            del means.replies[label]
            with suppress(KeyError):  # a control that some seed lacks has no mean
                each = {s: results.replies[under(r, control)] for s, r in pools[pool].items()}
                means.replies[label] = Result.over_seeds(each)
    return means


def _series(results: Results, seeds: Sequence[tuple[int, str]]) -> list[dict[int, str]]:
    """Group a system's seeded runs by their settings, each as {seed: label of its latest run}."""
    scored = reversed([run for run in results.origins if run in results.replies])
    labels = {results.origins[run].run_id: run for run in scored}
    series: list[tuple[Origin, dict[int, str]]] = []
    for seed, run in ((seed, labels[run_id]) for seed, run_id in seeds if run_id in labels):
        origin = results.origins[run]
        if not any(in_one_series(origin, first) for first, _ in series):
            series.append((origin, {}))
        next(runs for first, runs in series if in_one_series(origin, first))[seed] = run
    return [runs for _, runs in series]


def _pool_label(
    results: Results, system: str, runs: Mapping[int, str], taken: Container[str]
) -> str:
    """An untaken label for the mean of these runs: the bare id, or one such as `paml:seeds1+2`."""
    first, default = runs[min(runs)], results.origins.get(system)
    is_default = not default or in_one_series(default, results.origins[first])
    if system in results.replies and results.replies[system].whole:
        is_default &= all(results.replies[run].whole for run in runs.values())
    label = system if is_default else f"{system}:seeds{'+'.join(map(str, sorted(runs)))}"
    return f"{system}:seeds-like-{Condition.parse(first).run}" if label in taken else label
