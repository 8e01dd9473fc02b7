"""Decides what a `train` command is to do: which runs, with which settings, from which starts."""

import logging
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace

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
    """One run to carry out."""

    run: Run
    settings: Settings
    start: Run | None  # whose weights it begins with, unless it has a state to go on from


@dataclass(frozen=True)
class Request:
    system: str
    changes: Settings  # the settings that differ from the preset's, as cards spell them
    tag: str | None = None
    resume: bool = False  # go on with a run that has these changes, keeping its other settings
    reuse: bool = False  # go on with an unfinished run only if all its settings are these
    aside: bool = False  # one of a series of runs, which leaves each system's default as it is


def plan(corpus: Corpus, request: Request, locks: ExitStack) -> list[Stage]:
    """The stages, earliest first. Their folders are made, and stay locked while `locks` is open."""
    system, entry = request.system, recipe(request.system)
    settings: Settings = resolve(request.changes, corpus.training_pairs)
    tag = runs.checked_tag(request.tag) if request.tag is not None else None
    if entry.writer:
        raise UserError(f"{system} has nothing to train. It can reply and be evaluated as it is.")
    if not request.resume and (model := entry.language_model(settings)):
        # Say so now, and not after pretraining.
        entry.require_usable(model)
    locks.enter_context(runs.only_writer(corpus.name, system))

    if request.resume and (resumed := _resumed(corpus, request, tag)):
        run, settings = resumed
    elif request.reuse and (begun := _unfinished(corpus, system, settings, tag)):
        run, settings = begun, resolve(begun.begun_with()[1])
    else:
        _require_free(corpus, system, tag)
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


def matching(corpus: Corpus, system: str, settings: Settings, tag: str | None = None) -> Run | None:
    """A sound and finished run that had these settings: the default one, else the latest."""
    sound = []
    for run in runs.saved_runs(corpus.name, system):
        with suppress(UserError):
            card = run.card()
            same = trained_alike(system, _settings_of(run), settings)
            if card.finished and same and tag in (None, *run.names):
                loading.read(corpus, run)
                sound.append(run)
    with suppress(UserError):
        if (default := runs.default_run(corpus.name, system, corpus.fingerprint)) in sound:
            return default
    return next(iter(sound), None)


def trained_alike(system: str, one: Settings, other: Settings) -> bool:
    """Whether both settings train a system alike, and its start too, on whichever backbone."""
    start = recipe(system).start_under(with_defaults(other))
    return all(
        hyperparameters(name, one) == hyperparameters(name, other)
        for name in filter(None, (system, start))
    )


def _settings_of(run: Run) -> Settings:
    """A run's settings with its start's, which a card lacks if that is on another backbone."""
    own = run.card().config
    if not run.bundled:
        return {**run.begun_with()[1], **own}
    start = Run(run.corpus, recipe(run.system).start or run.system)
    return {**start.card().config, **own} if start.has_checkpoint else own


def _unfinished(corpus: Corpus, system: str, settings: Settings, tag: str | None) -> Run | None:
    for run in runs.own_runs(corpus.name, system):
        with suppress(UserError):
            fingerprint, begun = run.begun_with()
            same = trained_alike(system, begun, settings) and tag in (None, *run.names)
            if same and fingerprint == corpus.fingerprint and not run.finished:
                return run
    return None


def _resumed(corpus: Corpus, request: Request, tag: str | None) -> tuple[Run, Settings] | None:
    """The run that `--resume` means: the furthest unfinished one that fits, else the latest."""
    candidates = [r for r in runs.own_runs(corpus.name, request.system) if tag in (None, *r.names)]
    objections = {run: _objection(corpus, run, request.changes) for run in candidates}
    fitting = [run for run, objection in objections.items() if not objection]
    if not fitting:
        if candidates:
            problem = objections[candidates[0]]
            raise UserError(f"Can't resume {problem}. Leave out --resume to start again.")
        return None
    run = max((r for r in fitting if not r.finished), key=_steps_done, default=fitting[0])
    log.info("Resuming %s from step %d.", loading.label_of(run), _steps_done(run))
    before = resolve(run.begun_with()[1])
    settings = resolve({**before, **request.changes})
    if run.finished:
        if hyperparameters(run.system, settings) == hyperparameters(run.system, before):
            return run, before
        return _extension(corpus, run, settings), settings
    run.begin(corpus.fingerprint, run_settings(run.system, settings))
    return run, settings


def _objection(corpus: Corpus, run: Run, changes: Settings) -> str | None:
    """Why a run can't go on with these changes, if so. It may get more steps or less memory."""
    fingerprint, settings = run.begun_with()
    if fingerprint != corpus.fingerprint:
        return f"that run: {corpus.name} has changed since"
    if not recipe(run.system).has_code_of(settings):
        return "that run: its plug-in's code has changed since"
    entry, had = recipe(run.system), run_settings(run.system, resolve(settings))
    for name, value in run_settings(run.system, resolve(changes)).items():
        if name in changes and value != had.get(name) and not name.endswith("_at_once"):
            longer = entry.objective and name == entry.setting_for("steps") and value > had[name]
            if not longer:
                return f"with {name} {value}: that run has {had.get(name, 'none')}"
    return None


def _extension(corpus: Corpus, finished: Run, settings: Settings) -> Run:
    """A new run that goes on from a finished one, which stays as it is."""
    state, best = checkpoint.read_state(finished), loading.read(corpus, finished)
    if not state:
        raise UserError(
            f"Can't extend {loading.label_of(finished)}: a later run has finished since, "
            "and its state is gone. Leave out --resume to start again."
        )
    run = runs.next_run(corpus.name, finished.system)
    checkpoint.write(run, replace(best, card=replace(best.card, finished=False)))
    checkpoint.write_state(run, state)
    tags = finished.names[:-1]
    run.begin(corpus.fingerprint, run_settings(run.system, settings), tags[0] if tags else None)
    return run


def _require_free(corpus: Corpus, system: str, tag: str | None) -> None:
    if any(tag in run.names for run in runs.own_runs(corpus.name, system)):
        raise UserError(
            f"{system} already has a run tagged {tag} on {corpus.name}. "
            "Choose another tag, or add --resume to go on with that run."
        )


def _steps_done(run: Run) -> int:
    return int(max((line["step"] for line in run.log()), default=0))
