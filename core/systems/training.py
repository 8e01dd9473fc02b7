"""Trains a system, after whatever it starts from."""

import logging
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from core import download
from core.data.corpus import Corpus
from core.data.episodes import Sampler
from core.data.tokens import TrainingTokens, corpus_tokenizer
from core.errors import UserError
from core.learning import checkpoint, runs, speaker_vectors
from core.learning.checkpoint import BadCheckpoint, Card, Checkpoint
from core.learning.cluster import Cluster
from core.learning.config import configure
from core.learning.device import pick_dtype
from core.learning.objectives import Objective
from core.learning.runs import Progress, Run, State
from core.learning.trainer import Trainer
from core.models.pcm import Model
from core.models.pretrained import Pretrained
from core.systems import loading
from core.systems.recipes import recipe
from core.systems.system import System
from core.systems.validation import tune, validation_loss

log = logging.getLogger("friendshot")
# A start that has to be trained takes these over, but one that exists need not agree in them.
_MANNER = ("precision", "validations")


def train(
    corpus: Corpus, system: str, changes: Mapping[str, Any], cluster: Cluster, resume: bool = False
) -> tuple[Path, Card]:
    """`changes` are the settings that differ from the preset's. Gives the run's folder and card."""
    changes = {**changes, **recipe(system).settings}
    if recipe(system).backbone.pretrained:
        download.folder(configure(changes).lm)  # say so now, not after training its start
    with runs.only_writer(corpus.name, system) if cluster.leads else nullcontext():
        run = cluster.from_leader(lambda: _open_run(corpus, system, changes, resume))
        state = cluster.from_leader(run.read_state) or _first_state(corpus, system, run, cluster)
        current = _system(corpus, system, run, state, cluster.device)
        if current.recipe.objective:
            _trainer(run, state, current, cluster).fit(f"{system} on {corpus.name}")
        else:
            cluster.from_leader(lambda: _keep(run, current, state.progress))
        return run.folder, cluster.from_leader(lambda: _finish(run, current))


def _trainer(run: Run, state: State, system: System, cluster: Cluster) -> Trainer:
    config, kind = run.config, system.recipe.objective
    assert kind
    context = system.recipe.backbone.reads_context
    tokens = TrainingTokens(system.corpus, system._tokenizer, config.max_tokens, context)
    sampler = Sampler(tokens, config.seed, system.retriever)
    return Trainer(
        run,
        state,
        system._model,
        kind(config, sampler, cluster, pick_dtype(config.precision, cluster.device)),
        validate=lambda: validation_loss(system),
        keep=lambda progress: _keep(run, system, progress),
    )


def _open_run(corpus: Corpus, system: str, changes: dict[str, Any], resume: bool) -> Run:
    config = configure(changes, corpus.training_pairs)
    earlier = runs.run_folders(corpus.name, system)
    if resume and earlier:
        run = _resumed(Run.open(earlier[0]), corpus, system, changes)
    else:
        run = Run(runs.next_folder(corpus.name, system), corpus.fingerprint, changes, config)
    run.write_settings()
    return run


def _resumed(run: Run, corpus: Corpus, system: str, changes: dict[str, Any]) -> Run:
    """The run keeps its settings, but may be given more steps, or less memory."""
    again = "Leave out --resume to start again."
    if run.fingerprint != corpus.fingerprint:
        raise UserError(f"Can't resume: {corpus.name} has changed since that run. {again}")
    length = (recipe(system).objective or Objective).steps
    for name, value in changes.items():
        had = getattr(run.config, name)
        if value != had and not name.endswith("_at_once") and not (name == length and value > had):
            raise UserError(f"Can't resume with {name} {value}: that run has {had}. {again}")
    return replace(run, changes=run.changes | changes, config=replace(run.config, **changes))


def _first_state(corpus: Corpus, system: str, run: Run, cluster: Cluster) -> State:
    config, how = run.config, recipe(system)
    pretrained = how.backbone.pretrained
    if start := how.starts_from(config):
        state = _start(corpus, start, run, cluster)
    elif pretrained:
        state = State(Progress(), "", {}, {})
    else:
        spec = cluster.from_leader(lambda: corpus_tokenizer(corpus, config.vocabulary).spec)
        state = State(Progress(), spec, {}, {})

    def vectors() -> torch.Tensor:
        if how.node2vec:
            return speaker_vectors.from_graph(corpus.graph, config)
        tokens = TrainingTokens(corpus, how.tokenizer(config, state.tokenizer), config.max_tokens)
        if pretrained:
            table = Pretrained(config, False, torch.Generator()).word_vectors()
            return speaker_vectors.from_words(tokens, table)
        return speaker_vectors.from_words(tokens, state.weights["backbone.embedding"])

    if how.aggregator and (how.node2vec or start or pretrained):
        state.weights["aggregator.vectors"] = cluster.from_leader(vectors)
    return state


def _start(corpus: Corpus, start: str, run: Run, cluster: Cluster) -> State:
    """The state that the weights of `start` give. They are trained first, if need be."""
    reads = (recipe(start).objective or Objective).reads
    changes = {name: value for name, value in run.changes.items() if reads(name)}
    folder = cluster.from_leader(lambda: loading.matching(corpus, start, changes))
    if not folder:
        log.info("This starts from %s, which is not trained yet.", start)
        given = changes | {name: run.changes[name] for name in _MANNER if name in run.changes}
        folder = train_missing(corpus, start, given, cluster)
    log.info("Starting from %s.", folder)
    saved = cluster.from_leader(lambda: loading.read(corpus, start, folder))
    return State(Progress(saved.card.digest), saved.tokenizer, dict(saved.weights), {})


def train_missing(
    corpus: Corpus, system: str, changes: Mapping[str, Any], cluster: Cluster
) -> Path:
    """`train`, going on with the latest run if it has these settings and was cut short."""
    resume = cluster.from_leader(lambda: _was_begun(corpus, system, changes))
    return train(corpus, system, changes, cluster, resume)[0]


def _was_begun(corpus: Corpus, system: str, changes: Mapping[str, Any]) -> bool:
    with suppress(IndexError, UserError, BadCheckpoint):
        run = Run.open(runs.run_folders(corpus.name, system)[0])
        kept = (run.folder / checkpoint.CARD).exists()
        finished = kept and checkpoint.read_card(run.folder).finished
        same = run.config == configure(
            {**changes, **recipe(system).settings}, corpus.training_pairs
        )
        return same and run.fingerprint == corpus.fingerprint and not finished
    return False


def _system(corpus: Corpus, system: str, run: Run, state: State, device: torch.device) -> System:
    """The system in training. It shares the model that the trainer updates."""
    config, how = run.config, recipe(system)
    tokenizer = how.tokenizer(config, state.tokenizer)
    model: Model = how.build(config, tokenizer.size, len(corpus.training_speakers))
    model.load_state_dict(state.weights, strict=False)  # a start lacks what a system adds
    model.move(device)
    card = Card(system, corpus.name, corpus.fingerprint, config, state.progress.start)
    if how.adapts:
        alpha = getattr(config, (how.objective or Objective).inner_lr)
        card = replace(card, alpha=alpha, inner_steps=config.inner_steps)
    return System(card, corpus, model, tokenizer).for_batches()


def _keep(run: Run, system: System, progress: Progress) -> Card:
    card = replace(system.card, step=progress.step, validation_loss=progress.best)
    weights = system._model.state_dict() if system.recipe.trained else {}
    return checkpoint.write(run.folder, Checkpoint(card, system._tokenizer.spec, weights))


def _finish(run: Run, system: System) -> Card:
    """Go back to the best weights, tune their adaptation, and mark the run as finished."""
    best = loading.read(system.corpus, system.card.system, run.folder)
    if best.card.finished:
        return best.card
    system._model.load_state_dict(best.weights, strict=system.recipe.trained)
    card = replace(best.card, config=run.config)
    if run.config.tune:
        card = tune(replace(system, card=card))
    if card.validation_loss is None:  # it took no steps of its own
        card = replace(card, validation_loss=validation_loss(system))
    card = replace(card, finished=True)
    checkpoint.write_card(run.folder, card)
    run.drop_earlier_states()
    return card
