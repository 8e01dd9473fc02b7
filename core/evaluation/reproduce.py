"""Trains and measures whatever the tables lack. Each part is saved, so a second call goes on."""

import logging
from collections.abc import Sequence

import pyarrow as pa

from core.data.corpus import Corpus
from core.evaluation import embeddings, plan, scores, store
from core.importing.sources import load_corpus, stored_corpora
from core.importing.store import write_corpus
from core.importing.synthetic import synthetic
from core.learning.cluster import Cluster
from core.settings import Settings, resolve
from core.systems import loading, planning, training
from core.systems.condition import Condition
from core.systems.model_system import ModelSystem
from core.systems.recipes import recipe
from core.systems.system import System
from core.workspace.runs import Run

log = logging.getLogger("friendshot")


def bundled_preset(corpus: str) -> str:
    """That of the corpus's bundled scores, so that new ones can stand beside them."""
    presets = (file.origin.preset for file in store.files(corpus, own=False))
    return next(filter(None, presets), "demo")


def reproduce(
    corpus: Corpus, systems: Sequence[str], changes: Settings, cluster: Cluster
) -> dict[str, Run]:
    """`changes` are the settings that differ from the preset's. Gives the runs that were scored."""
    scored = {}
    for number, name in enumerate(systems, start=1):
        place = f"[{number}/{len(systems)}] {corpus.name}"
        system = _trained(corpus, name, changes, cluster, place)
        for kind, condition in plan.jobs(name, corpus.shots):
            _measure(system, kind, condition, plan.is_sampled(condition), place)
        if system.run:
            scored[name] = system.run
    return scored


def turn_dial(changes: Settings, cluster: Cluster) -> None:
    """Friends against none, on corpora that differ only in how alike friends are."""
    for number, (name, homophily) in enumerate(plan.DIAL.items(), start=1):
        place = f"[dial {number}/{len(plan.DIAL)}] {name}"
        if name not in stored_corpora():
            write_corpus(name, synthetic(homophily=homophily))
        corpus = load_corpus(name)
        for label in (plan.RIVAL, plan.OURS):
            system = _trained(corpus, label, changes, cluster, place)
            _measure(system, "replies", Condition(label), False, place)


def _trained(corpus: Corpus, name: str, changes: Settings, cluster: Cluster, place: str) -> System:
    if recipe(name).writer:
        return loading.load_system(corpus, name)
    run = planning.matching(corpus, name, resolve(changes, corpus.training_pairs))
    if not run:
        log.info("%s: training %s", place, name)
        trained = training.train(corpus, planning.Request(name, changes, reuse=True), cluster)
        log.info("%s", trained.verdict)
        run = trained.run
    return loading.open_run(corpus, run, cluster.device.type).for_batches()


def _measure(
    system: System, kind: plan.Kind, condition: Condition, sampled: bool, place: str
) -> None:
    corpus, origin = system.corpus, scores.origin(system)
    if not store.holds(corpus.name, kind, condition, origin):
        log.info("%s: %s of %s", place, "scores" if kind == "replies" else kind, condition)
        table = _table(system, kind, condition, sampled)
        store.write(corpus.name, kind, condition.control, origin, table)


def _table(system: System, kind: plan.Kind, condition: Condition, sampled: bool) -> pa.Table:
    corpus, shots = system.corpus, condition.shots
    if kind == "replies" and sampled:
        return scores.measure(system, corpus.newcomers, condition.friends).table()
    if kind == "replies":
        return scores.likelihood(system, corpus.newcomers, condition.friends, shots).table()
    assert isinstance(system, ModelSystem)
    if kind == "projection":
        return embeddings.projection(system)
    if condition.training_speakers:
        return embeddings.gamma(system, embeddings.some_training_speakers(corpus))
    enough = [s for s in corpus.newcomers if len(corpus.rows(s)) >= (shots or 0)]
    return embeddings.gamma(system, enough, shots)
