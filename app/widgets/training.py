"""Training from the Data page: what to train, how long that takes, and how it is going."""

import time
from collections.abc import Sequence
from functools import cache

import streamlit as st
import torch

from app import link, navigation, resources
from app.widgets import downloading, measuring, plots, tables, text, verdicts
from core.analysis import standings
from core.data.corpus import Corpus
from core.evaluation import plan
from core.evaluation.tables import friends
from core.kernels.device import pick_dtype
from core.settings import Settings, resolve
from core.systems import planning
from core.systems.loading import trained_systems
from core.systems.recipes import PRETRAINED, RECIPES, listed, on_backbone, recipe_of
from core.wording import counted, listing
from core.workspace import jobs
from core.workspace.runs import own_runs

_BUSY = ("running", "stopping")
_PRESETS = {"tiny": "tiny: quick and rough", "demo": "demo: as the bundled models"}
_FEW_PAIRS = 20_000  # with fewer, a model that is trained from nothing hardly learns to write
# Rounded seconds on one core of a processor that multiplies matrices at _GFLOPS, for `demo`.
_GFLOPS = 70
_STEP, _META_STEP = 1.7, 3.5
_LM_EPISODE = 20
_NEWCOMER, _LM_NEWCOMER = 1.2, 21  # to score one in full
_VOICE_NEWCOMER = 20  # with its controls, which share its passes of the language model
_LIKELIHOODS = 0.3  # of that, for its likelihoods alone
_MAP = 90  # to lay out embeddings, most of which is UMAP compiling itself
# Billions of operations for a pair: to read it, to train a head on it, and to write a reply.
_READ, _THROUGH_HEAD, _WRITE = 12, 0.7, 14
_OVER_STRENGTHS = 10  # a reply at each of five strengths, and reading it back
_TINY = 0.07  # of `demo`'s cost


def panel(corpus: Corpus) -> None:
    job = jobs.status(corpus.name)
    if job and job.state in _BUSY:
        _follow(corpus)
    else:
        if job:
            _ended(corpus, job)
        _choose(corpus)


def _choose(corpus: Corpus) -> None:
    systems, preset, why = _recommended(corpus, link.backbone())
    text.heading("Train", why)
    needed = {name: RECIPES[name].language_model(resolve({})) for name in listed(backbone=None)}
    absent = {model for model in set(needed.values()) if model and not downloading.is_ready(model)}
    left, right = st.columns([3, 2], gap="medium")
    usual = [name for name in systems if needed[name] not in absent] or systems
    link.texts("train", usual, corpus.name, listed(backbone=None).__contains__)
    chosen = left.multiselect(
        "Systems",
        listed(backbone=None),
        format_func=lambda name: RECIPES[name].name + (" · recommended" if name in systems else ""),
        key="train",
        select_all=False,
    )
    preset = link.option("size", list(_PRESETS), preset, scope=corpus.name)
    right.radio("Size", _PRESETS, format_func=_PRESETS.get, key="size", horizontal=True)
    _explain_prerequisites(chosen)
    key = f"train on {corpus.fingerprint}"  # a tab whose corpus is gone must not train on another
    blocked = any(needed[name] in absent for name in chosen)
    with st.container(horizontal=True, vertical_alignment="center"):
        if st.button("Train and score", key, type="primary", disabled=blocked or not chosen):
            with text.explained():
                jobs.start(corpus.name, chosen, preset)
                st.rerun()
        if chosen:
            minutes = max(1, round(_minutes(corpus, chosen, preset)))
            span = f"{minutes} min" if minutes < 120 else f"{minutes / 60:.0f} hours"
            st.caption(f"Roughly {span} on this machine's CPU. It goes on if you close the tab.")
    for model in sorted(absent.intersection(needed[name] for name in (*chosen, *systems))):
        downloading.offer(model)


@st.fragment(run_every=2)
def _follow(corpus: Corpus) -> None:
    job = jobs.status(corpus.name)
    if not job or job.state not in _BUSY:
        st.rerun()
    names = listing([recipe_of(name).name for name in job.systems])  # the app may lack its plug-in
    text.heading(
        f"{'Stopping' if job.state == 'stopping' else 'Training and scoring'}: {names}", job.doing
    )
    _explain_prerequisites(job.systems)
    with st.container(horizontal=True, vertical_alignment="center"):
        st.button(
            "Stop training",
            on_click=jobs.stop,
            args=(corpus.name,),
            disabled=job.state != "running",
        )
        _ready(corpus, job)
    _curves(corpus)


def _ended(corpus: Corpus, job: jobs.Job) -> None:
    notes = {"finished": "", "stopped": "What it had done is saved.", "failed": job.doing}
    text.heading(f"Training {job.state}", notes[job.state])
    with st.container(horizontal=True, vertical_alignment="center"):
        if job.state != "finished" and st.button(
            "Resume", f"resume {corpus.fingerprint}", type="primary"
        ):
            with text.explained():
                jobs.start(corpus.name, job.systems, job.preset)
                st.rerun()
        _ready(corpus, job)
    results = resources.results(corpus.name)
    if (table := friends(results)).rows:
        verdicts.show(verdicts.friends(results))
        note = "Friends help here if a gain is above 0 and has a *."
        tables.show(table, note, measuring.dots(results))
    _curves(corpus)


def _ready(corpus: Corpus, job: jobs.Job) -> None:
    ready = {*job.systems} & {*trained_systems(corpus)}
    if best := next((name for name in (*plan.TO_TALK_TO, *job.systems) if name in ready), None):
        backbone = RECIPES[best].backbone_flag
        navigation.go("chat", "Talk to a newcomer", system=best, backbone=backbone)


def _curves(corpus: Corpus) -> None:
    own = (name for name in RECIPES if own_runs(corpus.name, name))
    logs = {name: (RECIPES[name].name, standings.training_log(corpus.name, name)) for name in own}
    if any(log for _, log in logs.values()):
        text.note(f"Lower is better. {verdicts.training(dict(logs.values()))}")
        for column, kind in zip(st.columns(2), ("train", "validation"), strict=True):
            with column:
                plots.show(plots.training(logs, f"{kind}_loss"), "step", f"{kind} loss", 240, kind)


def _prerequisites(systems: Sequence[str]) -> dict[str, str]:
    """The other systems whose weights these begin with, each with a system that needs it."""
    needed_by, waiting = dict[str, str](), list(systems)
    while waiting:
        system = waiting.pop(0)
        if (start := recipe_of(system).start) and start not in (*systems, *needed_by):
            needed_by[start] = system
            waiting.append(start)
    return needed_by


def _explain_prerequisites(systems: Sequence[str]) -> None:
    if needed_by := _prerequisites(systems):
        reasons = [f"{RECIPES[s].name}, for {RECIPES[by].name}" for s, by in needed_by.items()]
        text.note(
            "A system begins with the weights of a model that was pretrained on everyone's "
            f"replies, so that is trained first, unless it is already: {'; '.join(reasons)}."
        )


def _recommended(corpus: Corpus, backbone: str) -> tuple[list[str], str, str]:
    """The systems and the preset to train on a corpus, and the reason in words."""
    heads = [on_backbone(name, PRETRAINED) for name in (plan.OURS, plan.RIVAL)]
    if corpus.training_pairs < _FEW_PAIRS:
        why = (
            f"A chat needs no training. With {counted(corpus.training_pairs, 'pair')}, a model "
            "trained from nothing will hardly write sense, so for scores use the pretrained "
            "backbone, which already knows English. Another language needs another model: see "
            "Pretrained models in docs/training.md."
        )
        return heads, "tiny", why
    paper = "PCM+TA is the paper's method, and PAML is that without friends."
    if backbone == PRETRAINED:
        return heads, "demo", f"The language model reads the pairs once, for all systems. {paper}"
    why = "There is enough text to train from nothing. Friend memory gains most from friends. "
    return ["friend-memory", plan.OURS, plan.RIVAL], "demo", why + paper


def _minutes(corpus: Corpus, systems: Sequence[str], preset: str) -> float:
    """Roughly how long this machine's CPU takes to train and score these systems."""
    settings = resolve({"preset": preset}, corpus.training_pairs)
    scale = _TINY if preset == "tiny" else 1
    needed = [*systems, *_prerequisites(systems)]
    heads, seconds = [name for name in needed if RECIPES[name].shares_passes], 0.0
    for name in (name for name in needed if name not in heads):
        recipe = RECIPES[name]
        if recipe.objective and not planning.matching(corpus, name, settings):
            config = recipe.config(settings)
            small = (_META_STEP if recipe.meta_learns else _STEP) * scale
            seconds += config.steps * (
                config.speakers * _LM_EPISODE if recipe.effort.slow else small
            )
        if recipe.takes_any_lm:
            seconds += _VOICE_NEWCOMER * len(corpus.newcomers)
        elif name in systems:
            jobs = (c for kind, c in plan.jobs(name, corpus.shots) if kind == "replies")
            runs = sum(1 if plan.is_sampled(condition) else _LIKELIHOODS for condition in jobs)
            each = _LM_NEWCOMER if recipe.effort.slow else _NEWCOMER * scale**0.5
            seconds += 0 if recipe.writer else runs * each * len(corpus.newcomers)
    maps = any(RECIPES[name].prior for name in systems)
    seconds /= _speed() ** 0.7  # much of the work is not in products
    return (seconds + _gigaflop(corpus, heads, settings) / _GFLOPS / _speed() + _MAP * maps) / 60


def _gigaflop(corpus: Corpus, heads: Sequence[str], settings: Settings) -> float:
    """Billions of operations to train and score these heads on the default language model."""
    held_out = len(corpus.newcomers) * corpus.shots
    newcomers = 2 * (held_out + len(corpus.validation_newcomers) * corpus.shots)
    total = _READ * (min(settings["head_pairs"], corpus.training_pairs) + newcomers) * bool(heads)
    through_head = _THROUGH_HEAD * settings["head_vocabulary"] / resolve({})["head_vocabulary"]
    for name in heads:
        jobs = plan.jobs(name, corpus.shots)
        pairs = settings["head_steps"] * settings["head_speakers"] * 2 * corpus.shots
        total += through_head * (pairs + newcomers * len(jobs)) + _WRITE * held_out
        total += _WRITE * _OVER_STRENGTHS * RECIPES[name].over_strengths * min(held_out, 300)
    return float(total)


@cache
def _speed() -> float:
    """How many times faster than _GFLOPS this machine multiplies matrices."""
    x, took = torch.ones(512, 512, dtype=pick_dtype("auto", torch.device("cpu"))), []
    for _ in range(10):
        began = time.perf_counter()
        x @ x
        took.append(time.perf_counter() - began)
    return 2 * 512**3 / min(took) / 1e9 / _GFLOPS
