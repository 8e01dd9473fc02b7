"""Trains and measures whatever the tables lack. Each part is saved, so a second call goes on."""

import itertools
import logging
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa

from core import download
from core.data.corpus import Corpus
from core.errors import Stopped, UserError
from core.evaluation import embeddings, plan, results, scores, store, sweeps, trace
from core.evaluation.origin import Origin
from core.evaluation.result import Result
from core.evaluation.results import Results
from core.importing.sources import load_corpus, stored_corpora
from core.importing.store import write_corpus
from core.importing.synthetic import synthetic
from core.kernels.device import pick_device
from core.learning.cluster import Cluster
from core.settings import Settings, describe, resolve, suggestion
from core.systems import loading, planning, same_text, training, validation
from core.systems.condition import Condition
from core.systems.hyperparameters import hyperparameters, require_read, run_settings, spelt_for
from core.systems.model_system import ModelSystem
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
    settings: Settings = field(default_factory=dict)  # as typed; without a preset, the bundled hold
    seeds: Sequence[int] = ()  # train a run with each
    sweeps: Sequence[tuple[str, Sequence[Any]]] = ()  # settings, each with the values to compare
    likelihood_only: bool = False  # sample no replies, and leave out the controls and embeddings


def reproduce(corpus_name: str, request: Request) -> Results:
    """Train and score what the tables lack. Gives the corpus's results, or only the sweeps."""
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

    corpus, cluster = load_corpus(corpus_name), Cluster(pick_device(request.device))
    used: dict[str, Any] = {}
    for system in changes:
        used |= run_settings(system, resolve(changes[system], corpus.training_pairs))
    log.info("Settings: %s.", describe(used))
    try:
        if swept:
            made = [
                _sweep(corpus, system, changes[system], name, values, request.seeds, cluster)
                for system, name, values in swept
            ]
            return Results(corpus.name, sweeps=made)
        scored: dict[str, Run] = {}
        for shared, group in itertools.groupby(changes, changes.__getitem__):
            scored |= _fill_tables(corpus, [*group], shared, cluster, request)
        if corpus.name == plan.DIAL_OF and {plan.OURS, plan.RIVAL} <= changes.keys():
            _turn_dial(changes[plan.OURS], cluster)
    except KeyboardInterrupt:
        raise Stopped("Run the same command to go on.") from None
    return results.load(corpus.name, scored)


def _systems(request: Request, defaults: Settings) -> dict[str, Settings]:
    """The ids of the systems to reproduce, each with its settings that differ from the preset's."""
    usual = [name for name in listed() if recipe(name).by_default]
    asked = request.systems or ([plan.OURS] if request.sweeps else usual)
    systems = [on_backbone(name, request.backbone) for name in asked]
    if not request.systems:
        systems = [name for name in systems if recipe(name).backbone_flag == request.backbone]
    request.refuse_unused_lm(systems)
    changes = {name: {**defaults, **spelt_for(name, request.settings)} for name in systems}
    models = {name: recipe(name).language_model(resolve(changes[name])) for name in systems}
    if not request.systems and request.backbone == SMALL:
        # A model that --lm names is wanted, and so its absence is an error.
        optional = {n: m for n, m in models.items() if not (request.lm and recipe(n).takes_any_lm)}
        left_out = _without_their_model(optional)
        systems = [name for name in systems if name not in left_out]
    if any(recipe(name).takes_any_lm for name in systems):
        download.require_usable(request.lm or download.VOICE_MODEL, lora=True)
    return {name: changes[name] for name in systems}


def _without_their_model(models: Mapping[str, str | None]) -> list[str]:
    """The systems whose pretrained model is not downloaded. A note says how to get each model."""
    left_out = []
    for model in dict.fromkeys(filter(None, models.values())):
        if not download.is_here(model):
            systems = [system for system in models if models[system] == model]
            log.info("Leaving out %s, until `friendshot download %s`.", ", ".join(systems), model)
            left_out += systems
    return left_out


def _swept_setting(system: str, name: str, values: Sequence[Any], changes: Settings) -> str:
    """The swept setting as the system's card spells it. It has to bear on that system."""
    (setting,) = spelt_for(system, {name: values[0]})
    one, other, *_ = (
        hyperparameters(system, resolve({**changes, setting: value})) for value in values
    )
    if one == other:
        raise UserError(f"{name} has no bearing on {system}. {suggestion(name, one)}".strip())
    return setting


def bundled_settings(corpus: str) -> dict[str, Any]:
    """The preset of the corpus's bundled scores, and where its bundled baseline departs from it.

    With these, new scores can stand beside the bundled ones.
    """
    presets = (file.origin.preset for file in store.files(corpus, own=False))
    changes: dict[str, Any] = {"preset": next(filter(None, presets), "demo")}
    with suppress(UserError):
        used = hyperparameters(plan.RIVAL, named_run(corpus, plan.RIVAL, BUNDLED).card().config)
        usual = resolve(changes)
        changes |= {name: value for name, value in used.items() if value != usual[name]}
    return changes


def _fill_tables(
    corpus: Corpus, systems: Sequence[str], changes: Settings, cluster: Cluster, request: Request
) -> dict[str, Run]:
    """Train and score these systems, and give their runs: with several seeds, the first seed's.

    `changes` are the settings that differ from the preset's.
    """
    scored: dict[str, Run] = {}
    groups = [[name] for name in systems if not recipe(name).shares_passes]
    groups += filter(None, [[name for name in systems if recipe(name).shares_passes]])
    for number, names in enumerate(groups, start=1):
        place = f"[{number}/{len(groups)}] {corpus.name}"
        for varied in _each(request.seeds):
            trained = [
                loading.load_system(corpus, name, device=cluster.device.type, lm=request.lm)
                if recipe(name).takes_any_lm
                else _trained(corpus, name, changes, cluster, place, varied)
                for name in names
            ]
            if request.likelihood_only:
                _measure_likelihoods(trained, place)
            else:
                _measure_everything(trained, place, embed=names[0] not in scored)
            for name, system in zip(names, trained, strict=True):
                if system.run:
                    scored.setdefault(name, system.run)
                    if varied:
                        store.add_seed(corpus.name, name, varied["seed"], scores.origin(system))
    return scored


def _sweep(
    corpus: Corpus,
    name: str,
    changes: Settings,
    setting: str,
    values: Sequence[Any],
    seeds: Sequence[int],
    cluster: Cluster,
) -> sweeps.Sweep:
    """Trains a system with each value of a setting. No test newcomer has a part in the choice.

    If the system's default is one of the sweep's own runs, the best so far takes its place.
    """
    measured: dict[Any, tuple[list[str], Result]] = {}
    first_runs: dict[Any, Run] = {}
    origins: list[Origin] = []
    limits: list[int] = []
    for number, value in enumerate(values, start=1):
        place, labels, of_runs = f"[{number}/{len(values)}] {corpus.name}", [], []
        for varied in _each(seeds):
            system = _trained(corpus, name, changes, cluster, place, {setting: value, **varied})
            assert system.run  # a setting bears on no system without runs
            first_runs.setdefault(value, system.run)
            labels.append(loading.label_of(system.run))
            origins.append(scores.origin(system))
            of_runs.append(scores.likelihood(system, corpus.validation_newcomers))
        by_seed = dict(zip(seeds, of_runs, strict=False))
        measured[value] = labels, Result.over_seeds(by_seed) if len(seeds) > 1 else of_runs[0]
        limits.append(system.card.config["max_tokens"])
        likelihoods = [result.statistics["likelihood"][:, 0] for _, result in measured.values()]
        shared = same_text.shared_replies(likelihoods, limits)
        compared = {v: (named, result.where(shared)) for v, (named, result) in measured.items()}
        made = sweeps.compared(setting, origins, compared)
        default = runs.default_run(corpus.name, name, corpus.fingerprint)
        if default in first_runs.values() and default and default.names[0].startswith(setting):
            runs.make_default(first_runs[made.best])
    return sweeps.save(corpus.name, made)


def _turn_dial(changes: Settings, cluster: Cluster) -> None:
    """Score friends against none, on corpora that differ only in how alike friends are."""
    for number, (name, homophily) in enumerate(plan.DIAL.items(), start=1):
        place = f"[dial {number}/{len(plan.DIAL)}] {name}"
        if name not in stored_corpora():
            write_corpus(name, synthetic(homophily=homophily))
        corpus = load_corpus(name)
        for label in (plan.RIVAL, plan.OURS):
            system = _trained(corpus, label, changes, cluster, place, {})
            _measure(system, "replies", Condition(label), False, place)


def _each(seeds: Sequence[int]) -> list[Settings]:
    """What each run of a series changes. Without seeds, there is one run, with no change."""
    return [{"seed": seed} for seed in seeds] or [{}]


def _trained(
    corpus: Corpus, name: str, changes: Settings, cluster: Cluster, place: str, varied: Settings
) -> System:
    """Open the run that has these settings, after training it if there is none.

    `varied` are the settings that set the run apart in its series, and that name it.
    """
    if recipe(name).writer:
        return loading.load_system(corpus, name)
    changes = {**changes, **varied}
    settings = resolve(changes, corpus.training_pairs)
    run = planning.matching(corpus, name, settings)
    if not run:
        tag = _tag(corpus, name, settings, varied) if varied else None
        log.info("%s: training %s", place, Condition(name, tag))
        request = planning.Request(name, changes, tag, reuse=True, aside=bool(varied))
        trained = training.train(corpus, request, cluster)
        log.info("%s", trained.verdict)
        run = trained.run
    system = loading.open_run(corpus, run, cluster.device.type).for_batches()
    if system.config.tune and system.card.search < system.recipe.effort.search:
        log.info("%s: tuning %s again, by today's search", place, loading.label_of(run))
        run = validation.retuned(system)
        system = replace(system, run=run, card=run.card())
    return system


def _tag(corpus: Corpus, name: str, settings: Settings, varied: Settings) -> str:
    """A run's tag, as `seed1` or `ns_weight0_1`, with a number after it if that one is taken."""
    spelt = "-".join(f"{setting}{value}" for setting, value in varied.items())
    stem, taken = re.sub(r"[^\w-]", "_", spelt.lower())[:_LONGEST_STEM], set()
    for run in runs.own_runs(corpus.name, name):
        with suppress(UserError):
            fingerprint, begun = run.begun_with()
            alike = planning.trained_alike(name, begun, settings)
            if alike and fingerprint == corpus.fingerprint and not run.finished:
                continue  # it is this very run, and will go on
        taken.update(run.names)
    tags = itertools.chain([stem], (f"{stem}-{n}" for n in itertools.count(2)))
    return next(tag for tag in tags if tag not in taken)


def _measure_likelihoods(systems: Sequence[System], place: str) -> None:
    """Score the real replies, unless that would hide a run's bundled scores, which say more."""
    bundled = [file.origin for file in store.files(systems[0].corpus.name, own=False)]
    for system in systems:
        if system.has_likelihood and not any(map(scores.origin(system).agrees_with, bundled)):
            _measure(system, "replies", Condition(system.card.system), False, place)


def _measure_everything(systems: Sequence[System], place: str, embed: bool) -> None:
    """Measure all that the tables lack. One seed's embeddings are enough, so `embed` chooses."""
    _measure_together(systems, place)
    for system in systems:
        for kind, condition in plan.jobs(system.card.system, system.corpus.shots):
            if kind == "replies" or embed:
                _measure(system, kind, condition, plan.is_sampled(condition), place)
        if embed:
            trace.record_if_lacking(system)


def _measure_together(systems: Sequence[System], place: str) -> None:
    """Measure at once the lacking scores of slow systems, and those of their controls on friends.

    They then share the language model's passes, which take most of their time.
    """
    corpus, lacking = systems[0].corpus, []
    for system in (system for system in systems if system.recipe.effort.slow):
        origin = scores.origin(system)
        for kind, condition in plan.jobs(origin.system, corpus.shots):
            on_friends = kind == "replies" and condition.shots is None
            sampled = plan.is_sampled(condition)
            if on_friends and not store.holds(corpus.name, kind, condition, origin, sampled):
                lacking.append((condition, origin, scores.Job(system, condition.friends, sampled)))
    if lacking:
        conditions, origins, jobs = zip(*lacking, strict=True)
        log.info("%s: scores of %s", place, ", ".join(map(str, conditions)))
        results = scores.measure_together(jobs, corpus.newcomers, resumable=True)
        for condition, origin, result in zip(conditions, origins, results, strict=True):
            store.write(corpus.name, "replies", condition.control, origin, result.table())


def _measure(
    system: System, kind: plan.Kind, condition: Condition, sampled: bool, place: str
) -> None:
    corpus, origin = system.corpus, scores.origin(system)
    if not store.holds(corpus.name, kind, condition, origin, sampled and kind == "replies"):
        log.info("%s: %s of %s", place, "scores" if kind == "replies" else kind, condition)
        table = _table(system, kind, condition, sampled)
        store.write(corpus.name, kind, condition.control, origin, table)


def _table(system: System, kind: plan.Kind, condition: Condition, sampled: bool) -> pa.Table:
    corpus, shots = system.corpus, condition.shots
    if kind == "replies" and sampled:
        return scores.measure(system, corpus.newcomers, condition.friends).table()
    if kind == "replies":
        return scores.likelihood(system, corpus.newcomers, condition.friends, shots).table()
    if kind == "strength":
        return scores.over_strengths(system)
    assert isinstance(system, ModelSystem)
    if kind == "projection":
        return embeddings.projection(system)
    if condition.training_speakers:
        return embeddings.gamma(system, embeddings.some_training_speakers(corpus))
    enough = [s for s in corpus.newcomers if len(corpus.rows(s)) >= (shots or 0)]
    return embeddings.gamma(system, enough, shots)
