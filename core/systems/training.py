"""Trains a system. Under torchrun, the first process plans the runs, and all carry them out."""

import logging
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial

from core import download
from core.data.corpus import Corpus
from core.data.episodes import Sampler
from core.errors import UserError
from core.kernels.device import pick_dtype
from core.learning import checkpoint, optimizer
from core.learning.checkpoint import Checkpoint, Progress, State
from core.learning.cluster import Cluster
from core.learning.step import Step
from core.learning.trainer import Trainer
from core.parts import Part
from core.settings import Config
from core.systems import loading, same_text, validation
from core.systems.hyperparameters import card_settings
from core.systems.model_system import ModelSystem
from core.systems.planning import Request, Stage, plan
from core.systems.recipes import recipe
from core.workspace import runs
from core.workspace.runs import Card, Run

log = logging.getLogger("friendshot")
_CALIBRATION_PAIRS = 500


@dataclass(frozen=True)
class Trained:
    run: Run
    card: Card
    is_default: bool
    verdict: str  # a sentence on why it is, or is not, its system's default now


def train(corpus: Corpus, request: Request, cluster: Cluster) -> Trained:
    """Train the system, after any pretraining that it lacks."""
    with ExitStack() as locks:
        stages = cluster.from_leader(lambda: plan(corpus, request, locks))
        return [_train_stage(corpus, stage, cluster, request.aside) for stage in stages][-1]


def _train_stage(corpus: Corpus, stage: Stage, cluster: Cluster, aside: bool) -> Trained:
    """Train one planned run, then tune its adaptation and mark it as finished."""
    run, entry = stage.run, recipe(stage.run.system)
    settings = card_settings(run.system, stage.settings)
    config = entry.config(settings)  # from the card alone, which then can't say anything else
    state = cluster.from_leader(lambda: _first_state(corpus, stage, config))
    model = loading.build(entry, config, corpus, state.tokenizer)
    model.load_state_dict(state.weights, strict=False)  # pretraining lacks what a system adds
    model.move(cluster.device)
    card = Card(run.system, corpus.name, corpus.fingerprint, settings, state.progress.start)
    if language_model := entry.language_model(settings):
        card = replace(card, revision=download.revision(language_model))
    if entry.takes_steps:
        card = replace(card, alpha=config.inner_lr, inner_steps=config.inner_steps)
    # Validation uses this system, which shares the model that the trainer updates.
    system = ModelSystem(card, corpus, run, model).for_batches()
    if entry.objective:
        _fit(run, system, entry.objective, state, cluster)
    else:
        cluster.from_leader(lambda: run.finished or _keep(run, system, state.progress))
    return cluster.from_leader(lambda: _finish(run, system, aside))


def _first_state(corpus: Corpus, stage: Stage, config: Config) -> State:
    """The state to train from: where the run stopped, else its warm start, else new weights."""
    if state := checkpoint.read_state(stage.run):
        return state
    if stage.start:
        log.info("Starting from %s.", stage.start.folder)
        saved = loading.read(corpus, stage.start)
        return State(Progress(saved.card.digest), saved.tokenizer, saved.weights, {})
    model = loading.build(recipe(stage.run.system), config, corpus)
    return State(Progress(), model.backbone.tokenizer.spec, model.state_dict(), {})


def _fit(run: Run, system: ModelSystem, objective: Part, state: State, cluster: Cluster) -> None:
    """Take the run's remaining steps, and keep the weights that do best in validation."""
    entry, config, model = system.recipe, system.config, system.model
    if config.speakers < cluster.size:
        batch = entry.setting_for("speakers")
        raise UserError(f"There are more processes than {batch}. Raise it with --set.")
    most_pairs = config.head_pairs if model.backbone.reader else 0
    sampler = Sampler(
        system.tokens, config.seed, system.retriever, config.reserved_share, most_pairs
    )
    _read_pairs(system, sampler, state, cluster)
    dtype = pick_dtype(config.precision, cluster.device)
    if entry.on_episodes:
        update = optimizer.for_episodes(model, config, dtype, entry.muon)
    else:
        update = optimizer.for_pretraining(model, config, dtype)
    step = Step(model, config, sampler, update, cluster, dtype)
    validate, keep = partial(validation.loss, system), partial(_keep, run, system)
    try:
        Trainer(run, state, step, objective.load(), validate, keep).fit()
    except FloatingPointError:
        raise UserError(
            f"The loss is no longer finite after step {state.progress.step}. The last good "
            f"checkpoint is intact. Train again with a lower learning rate, as in "
            f"--set {entry.setting_for('lr')}=1e-4."
        ) from None


def _read_pairs(system: ModelSystem, sampler: Sampler, state: State, cluster: Cluster) -> None:
    """For a head, cache the frozen model's states for the training and validation pairs.

    Before a run's first step, this also calibrates the backbone on a sample of the training pairs.
    """
    if not (reader := system.model.backbone.reader):
        return
    pairs = sampler.episode_pairs()
    reader.keep(pairs[cluster.rank :: cluster.size], "training pairs")
    cluster.sum(0.0)  # waits for the other processes
    cluster.from_leader(lambda: system.store_states(system.corpus.validation_newcomers))
    reader.keep(pairs, "training pairs")  # finds those that the other processes stored
    if not state.progress.step:
        system.model.backbone.calibrate(pairs[:: max(1, len(pairs) // _CALIBRATION_PAIRS)])


def _keep(run: Run, system: ModelSystem, progress: Progress) -> Card:
    """Store the model's weights as the run's best so far."""
    card = replace(system.card, step=progress.step, validation_loss=progress.best)
    weights = system.model.state_dict() if system.recipe.has_weights else {}
    return checkpoint.write(run, Checkpoint(card, system.model.backbone.tokenizer.spec, weights))


def _finish(run: Run, system: ModelSystem, aside: bool) -> Trained:
    """Restore the best weights, tune their adaptation, and mark the run as finished.

    The run becomes the default if `_verdict` says so. The system's other finished runs lose their
    training state, and so can no longer be extended.
    """
    best = loading.read(system.corpus, run)
    system.model.load_state_dict(best.weights, strict=system.recipe.has_weights)
    card = best.card
    if not card.finished:
        card = replace(card, config=system.card.config, processors={})
        if system.config.tune:
            card = validation.tune(replace(system, card=card))
        if card.validation_loss is None:  # it took no steps of its own
            card = replace(card, validation_loss=validation.loss(system))
        card = replace(card, finished=True)
        run.write_card(card)
    is_default, verdict = _verdict(run, replace(system, card=card), aside)
    if is_default:
        runs.make_default(run)
    for other in runs.own_runs(run.corpus, run.system):
        with suppress(UserError):  # a run whose card is damaged may yet need its state
            if other != run and other.finished:  # its state is large, and serves only to extend it
                other.state_file.unlink(missing_ok=True)
    return Trained(run, card, is_default, verdict)


def _verdict(run: Run, system: ModelSystem, aside: bool) -> tuple[bool, str]:
    """Whether a new run is to replace its system's default run, and a sentence on why."""
    corpus, label = system.corpus, loading.label_of(run)
    try:
        holder = runs.default_run(corpus.name, run.system, corpus.fingerprint)
        if holder and holder != run and holder.finished:
            holder_label = loading.label_of(holder)
            loading.read(corpus, holder)  # one that can't be used any more gives way
            if aside:
                return False, f"Trained {label}. {holder_label} stays the default."
            rival = loading.open_run(corpus, holder, system.model.device.type).for_batches()
            wins, reason = _beats(system, rival)
            if wins:
                return True, f"{label} is the default now, in place of {holder_label}. {reason}"
            return False, f"{holder_label} stays the default, and not {label}. {reason}"
    except UserError as error:
        log.info("The default run can't be used. %s", error)
    return True, f"{label} is the default."


def _beats(system: ModelSystem, rival: ModelSystem) -> tuple[bool, str]:
    """Whether `system` has no more validation bits per byte than `rival`, and a sentence on why."""
    rivals_likelihoods = validation.likelihoods(rival)
    try:
        likelihoods = validation.likelihoods(system), rivals_likelihoods
        limits = [each.config.max_tokens for each in (system, rival)]
        shared = same_text.shared_replies(likelihoods, limits)
    except UserError as error:  # the new run diverges, or the two score too little in common
        return False, str(error)
    totals = (each[shared].sum(0) for each in likelihoods)
    new, old = (same_text.bits_per_byte(nats, size) for nats, _, size in totals)
    text = "validation newcomers"
    if not shared.all():
        text = f"the {shared.sum()} of {len(shared)} validation replies that both read whole"
    return new <= old, f"The new run has {new:.4f} bits per byte on {text}, against {old:.4f}."
