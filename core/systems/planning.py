"""Plans a `train` command: which runs to train, with which settings, from which initial weights."""

import logging
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace

from core import download
from core.data.corpus import Corpus
from core.errors import UserError
from core.learning import checkpoint
from core.settings import Settings, resolve, with_defaults
from core.systems import loading
from core.systems.hyperparameters import hyperparameters, run_settings
from core.systems.recipes import recipe
from core.workspace import runs
from core.workspace.runs import Run

log = logging.getLogger("friendshot")


@dataclass(frozen=True)
class Stage:
    """One training run in a plan: the requested system's, or a pretraining run that it needs."""

    run: Run
    settings: Settings
    start: Run | None  # the run whose weights it begins with; None for random or resumed ones


@dataclass(frozen=True)
class Request:
    """A system to train, and how."""

    system: str
    changes: Settings  # the settings that differ from the preset's, as cards spell them
    tag: str | None = None
    resume: bool = False  # go on with a run that has these changes, keeping its other settings
    reuse: bool = False  # go on with an unfinished run only if all its settings are these
    aside: bool = False  # for seeds and sweeps: the run does not replace a usable default run


def plan(corpus: Corpus, request: Request, locks: ExitStack) -> list[Stage]:
    """List the runs that a request takes, any missing pretraining first, and make their folders.

    Each system stays locked against other trainers while `locks` is open.
    """
    system, entry = request.system, recipe(request.system)
    settings: Settings = resolve(request.changes, corpus.training_pairs)
    tag = runs.checked_tag(request.tag) if request.tag is not None else None
    if not entry.trainable:
        raise UserError(f"{system} has nothing to train. It can reply and be evaluated as it is.")
    if not request.resume and (model := entry.language_model(settings)):
        download.require_usable(model, lora=not entry.shares_passes)  # now, not after pretraining
    locks.enter_context(runs.only_writer(corpus.name, system))

    named = [run for run in runs.own_runs(corpus.name, system) if tag in (None, *run.names)]
    if request.resume and named:
        run, settings = _resumed(corpus, named, request.changes)
    elif request.reuse and (begun := [run for run in named if can_go_on(corpus, run, settings)]):
        run, settings = begun[0], resolve(begun[0].begun_with()[1])
    elif tag and named:
        raise UserError(
            f"{system} already has a run tagged {tag} on {corpus.name}. "
            "Choose another tag, or add --resume to go on with that run."
        )
    else:
        with suppress(UserError):  # a damaged run is no reason to stop
            latest = runs.own_runs(corpus.name, system)[:1]
            if latest and not entry.has_code_of(latest[0].begun_with()[1]):
                log.info("The plug-in's code has changed since %s was last trained.", system)
        run = runs.next_run(corpus.name, system)
        run.begin(corpus.fingerprint, run_settings(system, settings), tag)

    start = None if run.state_file.exists() else entry.start_under(settings)
    if not start:
        return [Stage(run, settings, None)]
    if trained := matching(corpus, start, settings):
        return [Stage(run, settings, trained)]
    log.info("%s starts from %s, which is not trained with these settings yet.", system, start)
    earlier = plan(corpus, Request(start, settings, reuse=True), locks)
    return [*earlier, Stage(run, settings, earlier[-1].run)]


def matching(corpus: Corpus, system: str, settings: Settings) -> Run | None:
    """Find a finished, readable run with these hyperparameters: the default, else the latest."""
    candidates = runs.saved_runs(corpus.name, system)
    with suppress(UserError):
        default = runs.default_run(corpus.name, system, corpus.fingerprint)
        candidates.sort(key=lambda run: run != default)
    for run in candidates:
        with suppress(UserError):
            if run.finished and trained_alike(system, _settings_of(run), settings):
                loading.read(corpus, run)
                return run
    return None


def can_go_on(corpus: Corpus, run: Run, settings: Settings) -> bool:
    """Whether a run is unfinished, and was begun on this corpus with the same hyperparameters."""
    with suppress(UserError):
        fingerprint, begun = run.begun_with()
        same = fingerprint == corpus.fingerprint and trained_alike(run.system, begun, settings)
        return same and not run.finished
    return False


def trained_alike(system: str, one: Settings, other: Settings) -> bool:
    """Whether two sets of settings give a system, and its pretraining, the same hyperparameters."""
    start = recipe(system).start_under(with_defaults(other))
    return all(
        hyperparameters(name, one) == hyperparameters(name, other)
        for name in filter(None, (system, start))
    )


def _settings_of(run: Run) -> Settings:
    """A run's settings plus its pretraining's, which its card omits if the backbones differ."""
    own = run.card().config
    if not run.bundled:
        return {**run.begun_with()[1], **own}
    start = Run(run.corpus, recipe(run.system).start or run.system)
    return {**start.card().config, **own} if start.has_checkpoint else own


def _resumed(corpus: Corpus, candidates: list[Run], changes: Settings) -> tuple[Run, Settings]:
    """The run that `--resume` continues, and its settings from now on.

    That is the furthest unfinished run that can take the changes, else the latest finished one. If
    the changes lengthen a finished run, it is copied to a new run. Raises UserError if none fits.
    """
    objections = [_objection(corpus, run, changes) for run in candidates]
    fitting = [run for run, objection in zip(candidates, objections, strict=True) if not objection]
    if not fitting:
        raise UserError(f"Can't resume {objections[0]}. Leave out --resume to start again.")
    run = max((r for r in fitting if not r.finished), key=_steps_done, default=fitting[0])
    log.info("Resuming %s from step %d.", loading.label_of(run), _steps_done(run))
    before = resolve(run.begun_with()[1])
    settings = resolve({**before, **changes})
    if run.finished:
        if hyperparameters(run.system, settings) == hyperparameters(run.system, before):
            return run, before
        return _extension(corpus, run, settings), settings
    run.begin(corpus.fingerprint, run_settings(run.system, settings))
    return run, settings


def _objection(corpus: Corpus, run: Run, changes: Settings) -> str | None:
    """Why a run can't be resumed with these changes, as a phrase for an error, or None.

    Only more steps and another `*_at_once` are allowed, on the same corpus and plug-in code.
    """
    (fingerprint, settings), entry = run.begun_with(), recipe(run.system)
    if fingerprint != corpus.fingerprint:
        return f"that run: {corpus.name} has changed since"
    if not entry.has_code_of(settings):
        return "that run: its plug-in's code has changed since"
    had = run_settings(run.system, resolve(settings))
    for name, value in run_settings(run.system, resolve(changes)).items():
        if name in changes and value != had.get(name) and not name.endswith("_at_once"):
            longer = entry.objective and name == entry.setting_for("steps") and value > had[name]
            if not longer:
                return f"with {name} {value}: that run has {had.get(name, 'none')}"
    return None


def _extension(corpus: Corpus, finished: Run, settings: Settings) -> Run:
    """Copy a finished run's weights and training state to a new run, so that it can train on."""
    state, best = checkpoint.read_state(finished), loading.read(corpus, finished)
    if not state:
        raise UserError(
            f"Can't extend {loading.label_of(finished)}: a later run has finished since, "
            "and its state is gone. Leave out --resume to start again."
        )
    run = runs.next_run(corpus.name, finished.system)
    checkpoint.write(run, replace(best, card=replace(best.card, finished=False)))
    checkpoint.write_state(run, state)
    run.begin(corpus.fingerprint, run_settings(run.system, settings), finished.tag)
    return run


def _steps_done(run: Run) -> int:
    return int(max((line["step"] for line in run.log()), default=0))
