"""Trains and measures whatever the tables lack. Each part is saved, so a second call goes on."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any, cast

import pyarrow as pa

from core.data.corpus import Corpus, Friends
from core.evaluation import embeddings, plan, scores, store
from core.importing.sources import load_corpus, stored_corpora
from core.importing.store import write_corpus
from core.importing.synthetic import synthetic
from core.learning import checkpoint
from core.learning.cluster import Cluster
from core.learning.config import configure
from core.systems import loading, training
from core.systems.recipes import recipe
from core.systems.system import System

log = logging.getLogger("friendshot")


def usual_settings(corpus: Corpus) -> dict[str, Any]:
    """Those that PCM+TA was trained with on this corpus, so that the others get the same."""
    if not loading.folders(corpus, plan.OURS):
        return {"preset": next((f.origin.preset for f in store.standing(corpus.name)), "demo")}
    config = checkpoint.read_card(loading.locate(corpus, plan.OURS)).config
    preset = {"preset": config.preset}
    unchanged = vars(configure(preset, corpus.training_pairs))
    return preset | {
        name: value for name, value in vars(config).items() if value != unchanged[name]
    }


def reproduce(
    corpus: Corpus, systems: Sequence[str], changes: Mapping[str, Any], cluster: Cluster
) -> None:
    """`changes` are the settings that differ from the preset's."""
    for number, name in enumerate(systems, start=1):
        place = f"[{number}/{len(systems)}] {corpus.name}"
        system = _trained(corpus, name, changes, cluster, place)
        for kind, label in plan.jobs(name, bool(system.recipe.aggregator), corpus.shots):
            _measure(system, kind, label, plan.in_full(label), place)


def turn_dial(changes: Mapping[str, Any], cluster: Cluster) -> None:
    """Friends against none, on corpora that differ only in how alike friends are."""
    for number, (name, homophily) in enumerate(plan.DIAL.items(), start=1):
        place = f"[dial {number}/{len(plan.DIAL)}] {name}"
        if name not in stored_corpora():
            write_corpus(name, synthetic(homophily=homophily))
        corpus = load_corpus(name)
        for label in (plan.RIVAL, plan.OURS):
            system = _trained(corpus, label, changes, cluster, place)
            _measure(system, "replies", label, False, place)


def _trained(
    corpus: Corpus, name: str, changes: Mapping[str, Any], cluster: Cluster, place: str
) -> System:
    folder = loading.matching(corpus, name, {**changes, **recipe(name).settings})
    if not folder:
        log.info("%s: training %s", place, name)
        folder = training.train_missing(corpus, name, changes, cluster)
    return loading.open_system(corpus, name, folder, cluster.device.type).for_batches()


def _measure(system: System, kind: store.Kind, label: str, in_full: bool, place: str) -> None:
    corpus, origin = system.corpus, scores.origin(system)
    if not store.holds(corpus.name, kind, label, origin):
        log.info("%s: %s of %s", place, "scores" if kind == "replies" else kind, label)
        store.write(corpus.name, kind, label, origin, _table(system, kind, label, in_full))


def _table(system: System, kind: store.Kind, label: str, in_full: bool) -> pa.Table:
    corpus, control = system.corpus, label.partition("@")[2]
    shots = int(control.removesuffix("shots")) if control.endswith("shots") else None
    if kind == "projection":
        return embeddings.projection(system)
    if kind == "gamma" and control == "training":
        return embeddings.gamma(system, embeddings.some_training_speakers(corpus))
    if kind == "gamma":
        enough = [s for s in corpus.newcomers if len(corpus.rows(s)) >= (shots or 0)]
        return embeddings.gamma(system, enough, shots)
    friends = cast(Friends, control if control in plan.CONTROLS else "real")
    if in_full:
        return scores.measure(system, corpus.newcomers, friends).table()
    return scores.likelihood(system, corpus.newcomers, friends, shots).table()
