"""`friendshot reproduce`: trains and scores what the tables lack, and resumes where it stopped."""

import itertools
import logging
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from core import download
from core.data.corpus import Corpus
from core.errors import Stopped, UserError
from core.evaluation import embeddings, plan, results, scores, store, sweeps, trace
from core.evaluation.result import Result
from core.evaluation.results import Results
from core.evaluation.scores import Job
from core.importing.sources import load_corpus, stored_corpora
from core.importing.store import write_corpus
from core.importing.synthetic import synthetic
from core.kernels.device import pick_device
from core.learning.cluster import Cluster
from core.settings import Settings, describe, resolve, suggestion
from core.systems import loading, planning, training, validation
from core.systems.condition import Condition
from core.systems.hyperparameters import hyperparameters, require_read, run_settings, spelt_for
from core.systems.opening import Opener
from core.systems.recipes import SMALL, listed, on_backbone, recipe
from core.systems.system import System
from core.workspace import runs
from core.workspace.runs import BUNDLED, Run, named_run

log = logging.getLogger("friendshot")
_LONGEST_STEM = 56  # characters, which leaves a tag room for a number


@dataclass(frozen=True, kw_only=True)
class Request(Opener):
    """What to train and score. These are the flags of `friendshot reproduce`."""

    systems: Sequence[str] = ()  # by default all that can run here, or for a sweep PCM+TA
    settings: Settings = field(default_factory=dict)  # as typed; by default `bundled_settings`
    seeds: Sequence[int] = ()  # train a run with each
    sweeps: Sequence[tuple[str, Sequence[Any]]] = ()  # settings, each with the values to compare
    likelihood_only: bool = False  # sample no replies, and leave out the controls and embeddings


def reproduce(corpus_name: str, request: Request) -> Results:
    """Train and score what the tables lack, and return the corpus's results.

    If the request has sweeps, only those are run and returned.
    """
    defaults = {} if "preset" in request.settings else bundled_settings(corpus_name)
    # A mistake should not have to wait for hours of training, so all is checked first.
    changes = _systems(request, defaults)
    swept = [
        (system, _swept_setting(system, name, values, changes[system]), values)
        for name, values in request.sweeps
        for system in changes
    ]
    varied = [(system, {name: value}) for system, name, values in swept for value in values]
    varied = varied or [(system, {}) for system in changes]
    seeded = [(system, each | {"seed": seed}) for system, each in varied for seed in request.seeds]
    require_read(seeded or varied, request.settings, defaults)

    corpus, used = load_corpus(corpus_name), dict[str, Any]()
    for system in changes:
        used |= run_settings(system, resolve(changes[system], corpus.training_pairs))
    log.info("Settings: %s.", describe(used))
    try:
        if swept:
            made = [
                _sweep(corpus, request, s, changes[s], name, values) for s, name, values in swept
            ]
            return Results(corpus.name, sweeps=made)
        scored = _fill_tables(corpus, request, changes)
        if corpus.name == plan.DIAL_OF and {plan.OURS, plan.RIVAL} <= changes.keys():
            _turn_dial(request, changes[plan.OURS])
    except KeyboardInterrupt:
        raise Stopped("Run the same command to go on.") from None
    return results.load(corpus.name, scored)


def _systems(request: Request, defaults: Settings) -> Mapping[str, Settings]:
    """The ids of the systems to reproduce, each with its settings that differ from the preset's.

    Unless they are named, those whose pretrained model is not downloaded are left out.
    """
    usual = [name for name in listed() if recipe(name).by_default]
    asked = request.systems or ([plan.OURS] if request.sweeps else usual)
    systems = [on_backbone(name, request.backbone) for name in asked]
    if not request.systems:
        systems = [name for name in systems if recipe(name).backbone_flag == request.backbone]
    request.refuse_unused_lm(systems)
    changes = {name: {**defaults, **spelt_for(name, request.settings)} for name in systems}
    if not request.systems and request.backbone == SMALL:
        missing = defaultdict[str, list[str]](list)
        for name in systems:
            model = recipe(name).language_model(resolve(changes[name]))
            # A model that --lm names is wanted, and so its absence is an error.
            if model and not download.is_here(model) and not (request.lm and recipe(name).is_voice):
                missing[model].append(name)
                del changes[name]
        for model, names in missing.items():
            log.info("Leaving out %s, until `friendshot download %s`.", ", ".join(names), model)
    if any(recipe(name).is_voice for name in changes):
        download.require_usable(request.lm or download.VOICE_MODEL, lora=True)
    return changes


def _swept_setting(system: str, name: str, values: Sequence[Any], changes: Settings) -> str:
    """A swept setting's name on the system's card. Refuses one that changes no hyperparameter."""
    (setting,) = spelt_for(system, {name: values[0]})
    one, other, *_ = (
        hyperparameters(system, resolve({**changes, setting: value})) for value in values
    )
    if one == other:
        raise UserError(f"{name} has no bearing on {system}. {suggestion(name, one)}".strip())
    return setting


def bundled_settings(corpus: str) -> dict[str, Any]:
    """The settings of the corpus's bundled runs: their preset, and PAML's departures from it.

    Runs with these settings compare fairly with the bundled ones. Without any, the preset is
    `demo`.
    """
    presets = (file.origin.preset for file in store.files(corpus, own=False))
    changes: dict[str, Any] = {"preset": next(filter(None, presets), "demo")}
    with suppress(UserError):
        used = hyperparameters(plan.RIVAL, named_run(corpus, plan.RIVAL, BUNDLED).card().config)
        usual = resolve(changes)
        changes |= {name: value for name, value in used.items() if value != usual[name]}
    return changes


def _fill_tables(
    corpus: Corpus, request: Request, changes: Mapping[str, Settings]
) -> dict[str, Run]:
    """Train and score some systems, and give their runs: with several seeds, the first seed's.

    `changes` has each system's settings that differ from the preset's.
    """
    scored: dict[str, Run] = {}
    groups = [[name] for name in changes if not recipe(name).shares_passes]
    groups += filter(None, [[name for name in changes if recipe(name).shares_passes]])
    for number, names in enumerate(groups, start=1):
        place = f"[{number}/{len(groups)}] {corpus.name}"
        for varied in _each(request.seeds):
            systems = [_trained(corpus, request, n, changes[n], varied, place) for n in names]
            _score(corpus, [job for system in systems for job in _jobs(system, request)], place)
            for name, system in zip(names, systems, strict=True):
                if not (request.likelihood_only or name in scored):  # analyse only the first seed
                    _analyse(system, place)
                if system.run:
                    scored.setdefault(name, system.run)
                    if varied:
                        store.add_seed(corpus.name, varied["seed"], scores.origin(system))
    return scored


def _sweep(
    corpus: Corpus,
    request: Request,
    name: str,
    changes: Settings,
    setting: str,
    values: Sequence[Any],
) -> sweeps.Sweep:
    """Train a system with each value of a setting, and compare the runs on validation newcomers.

    If the system's default is one of the sweep's own runs, the best so far takes its place.
    """
    measured = defaultdict[Any, dict[str, Result]](dict)
    first_runs, origins = dict[Any, Run](), []
    for number, value in enumerate(values, start=1):
        place = f"[{number}/{len(values)}] {corpus.name}"
        for varied in _each(request.seeds):
            system = _trained(corpus, request, name, changes, {setting: value, **varied}, place)
            assert system.run  # an untrained system has no setting to sweep
            first_runs.setdefault(value, system.run)
            origins.append(scores.origin(system))
            result = scores.likelihood(system, corpus.validation_newcomers)
            measured[value][loading.label_of(system.run)] = result
        sweep = sweeps.compared(setting, origins, measured)
        default = runs.default_run(corpus.name, name, corpus.fingerprint)
        if default and default in first_runs.values() and default.names[0].startswith(setting):
            runs.make_default(first_runs[sweep.best])
    return sweeps.save(corpus.name, sweep)


def _turn_dial(request: Request, changes: Settings) -> None:
    """Score PCM+TA and PAML on synthetic corpora that differ only in how alike friends are."""
    for number, (name, homophily) in enumerate(plan.DIAL.items(), start=1):
        place = f"[dial {number}/{len(plan.DIAL)}] {name}"
        if name not in stored_corpora():
            write_corpus(name, synthetic(homophily=homophily))
        corpus = load_corpus(name)
        for label in (plan.RIVAL, plan.OURS):
            system = _trained(corpus, request, label, changes, {}, place)
            _score(corpus, [Job(system, sampled=False)], place)


def _each(seeds: Sequence[int]) -> list[Settings]:
    """A `{"seed": n}` for each seed, or one empty dict if there are none, for a single run."""
    return [{"seed": seed} for seed in seeds] or [{}]


def _trained(
    corpus: Corpus, request: Request, name: str, changes: Settings, varied: Settings, place: str
) -> System:
    """Open the system's run that has these settings, after training it if there is none.

    A run that an older search tuned is tuned again. `varied` are the seed or swept value that set
    the run apart, and give it its tag. `place` begins each line of the log.
    """
    if not recipe(name).trainable:
        return request.load(corpus, name)
    changes = {**changes, **varied}
    settings, device = resolve(changes, corpus.training_pairs), pick_device(request.device)
    run = planning.matching(corpus, name, settings)
    if not run:
        tag = _tag(corpus, name, settings, varied) if varied else None
        log.info("%s: training %s", place, Condition(name, tag))
        wanted = planning.Request(name, changes, tag, reuse=True, aside=bool(varied))
        trained = training.train(corpus, wanted, Cluster(device))
        log.info("%s", trained.verdict)
        run = trained.run
    system = loading.open_run(corpus, run, device.type).for_batches()
    if system.config.tune and system.card.search < system.recipe.effort.search:
        log.info("%s: tuning %s again, by today's search", place, loading.label_of(run))
        run = validation.retuned(system)
        system = replace(system, run=run, card=run.card())
    return system


def _tag(corpus: Corpus, name: str, settings: Settings, varied: Settings) -> str:
    """A run's tag, as `seed1` or `ns_weight0_1`, with a number after it if that one is taken."""
    spelt = "-".join(f"{setting}{value}" for setting, value in varied.items())
    stem = re.sub(r"[^\w-]", "_", spelt.lower())[:_LONGEST_STEM]
    # An unfinished run with these settings is this very run, and keeps its tag.
    own = runs.own_runs(corpus.name, name)
    taken = {tag for r in own if not planning.can_go_on(corpus, r, settings) for tag in r.names}
    tags = itertools.chain([stem], (f"{stem}-{n}" for n in itertools.count(2)))
    return next(tag for tag in tags if tag not in taken)


def _jobs(system: System, request: Request) -> list[Job]:
    """The scoring jobs for a system and its controls, or at most one with `likelihood_only`."""
    name, corpus = system.card.system, system.corpus
    if not request.likelihood_only:
        planned = (each for kind, each in plan.jobs(name, corpus.shots) if kind == "replies")
        return [Job(system, each.friends, plan.is_sampled(each), each.shots) for each in planned]
    # Likelihoods alone would hide the same run's bundled scores, which say more.
    bundled = (file.origin for file in store.files(corpus.name, own=False))
    is_bundled = any(map(scores.origin(system).agrees_with, bundled))
    return [Job(system, sampled=False)] if system.has_likelihood and not is_bundled else []


def _score(corpus: Corpus, jobs: Sequence[Job], place: str) -> None:
    """Do those of the jobs whose scores the workspace lacks, and store them.

    Slow systems and their controls on friends go first, all at once. They then share the language
    model's passes, which take most of their time.
    """
    origins = {job: scores.origin(job.system) for job in jobs}
    lacking = [
        job
        for job in jobs
        if not store.holds(corpus.name, "replies", job.condition, origins[job], job.sampled)
    ]
    together = [job for job in lacking if job.system.recipe.effort.slow and job.shots is None]
    for batch in filter(None, [together, *([job] for job in lacking if job not in together)]):
        log.info("%s: scores of %s", place, ", ".join(str(job.condition) for job in batch))
        measured = scores.measure_together(batch, corpus.newcomers, resumable=batch is together)
        for job, result in zip(batch, measured, strict=True):
            store.write(corpus.name, "replies", job.condition.control, origins[job], result.table())


def _analyse(system: System, place: str) -> None:
    """Measure and store what is missing of a system's analyses.

    They are γ-c, the UMAP projection, scores by persona strength, and adaptation curves.
    """
    corpus, origin = system.corpus, scores.origin(system)
    for kind, condition in plan.jobs(origin.system, corpus.shots):
        if kind == "replies" or store.holds(corpus.name, kind, condition, origin):
            continue
        log.info("%s: %s of %s", place, kind, condition)
        if kind == "strength":
            table = scores.over_strengths(system)
        elif kind == "projection":
            table = embeddings.projection(system)
        elif condition.training_speakers:
            table = embeddings.gamma(system, embeddings.some_training_speakers(corpus))
        else:
            enough = [s for s in corpus.newcomers if len(corpus.rows(s)) >= (condition.shots or 0)]
            table = embeddings.gamma(system, enough, condition.shots)
        store.write(corpus.name, kind, condition.control, origin, table)
    trace.record_if_lacking(system)
