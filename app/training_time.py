"""Estimates how long this machine's CPU takes to train and score some systems."""

import time
from collections.abc import Sequence
from functools import cache

import torch

from core.data.corpus import Corpus
from core.evaluation import plan
from core.kernels.device import pick_dtype
from core.settings import Settings, resolve
from core.systems import planning
from core.systems.recipes import RECIPES, recipe_of

# Rounded seconds on one core of a processor that multiplies matrices at _GFLOPS, for `demo`.
_GFLOPS = 70
_STEP, _META_STEP = 1.7, 3.5
_LM_EPISODE = 20
_NEWCOMER, _LM_NEWCOMER = 1.2, 21  # to score one newcomer in full
_VOICE_NEWCOMER = 20  # with its controls, which share its passes of the language model
_LIKELIHOODS = 0.3  # the share of that which its likelihoods alone take
_MAP = 90  # to lay out embeddings, most of which is UMAP compiling itself
# Billions of operations for a pair: to prefill it, to train a head on it, and to generate a reply.
_PREFILL, _THROUGH_HEAD, _GENERATE = 12, 0.7, 14
_OVER_STRENGTHS = 10  # a reply at each of five strengths, and reading it back
_TINY = 0.07  # the tiny preset's cost, as a share of `demo`'s


def prerequisites(systems: Sequence[str]) -> dict[str, str]:
    """The other systems that must be trained first, each with a system that starts from it."""
    needed_by, waiting = dict[str, str](), list(systems)
    while waiting:
        system = waiting.pop(0)
        if (start := recipe_of(system).start) and start not in (*systems, *needed_by):
            needed_by[start] = system
            waiting.append(start)
    return needed_by


def minutes(corpus: Corpus, systems: Sequence[str], preset: str) -> float:
    """Roughly how many minutes it takes to train and score these systems on a corpus."""
    settings = resolve({"preset": preset}, corpus.training_pairs)
    scale = _TINY if preset == "tiny" else 1
    needed = [*systems, *prerequisites(systems)]
    heads, seconds = [name for name in needed if RECIPES[name].shares_passes], 0.0
    for name in (name for name in needed if name not in heads):
        recipe = RECIPES[name]
        if recipe.objective and not planning.matching(corpus, name, settings):
            config = recipe.config(settings)
            small = (_META_STEP if recipe.meta_learns else _STEP) * scale
            seconds += config.steps * (
                config.speakers * _LM_EPISODE if recipe.effort.slow else small
            )
        if recipe.is_voice:
            seconds += _VOICE_NEWCOMER * len(corpus.newcomers)
        elif name in systems:
            jobs = (c for kind, c in plan.jobs(name, corpus.shots) if kind == "replies")
            runs = sum(1 if plan.is_sampled(condition) else _LIKELIHOODS for condition in jobs)
            each = _LM_NEWCOMER if recipe.effort.slow else _NEWCOMER * scale**0.5
            seconds += runs * each * len(corpus.newcomers) if recipe.trainable else 0
    maps = any(RECIPES[name].prior for name in systems)
    seconds /= _speed() ** 0.7  # much of the work is not in products
    return (seconds + _gigaflop(corpus, heads, settings) / _GFLOPS / _speed() + _MAP * maps) / 60


def _gigaflop(corpus: Corpus, heads: Sequence[str], settings: Settings) -> float:
    """The billions of operations that it takes to train and score these heads."""
    held_out = len(corpus.newcomers) * corpus.shots
    newcomers = 2 * (held_out + len(corpus.validation_newcomers) * corpus.shots)
    total = (
        _PREFILL * (min(settings["head_pairs"], corpus.training_pairs) + newcomers) * bool(heads)
    )
    through_head = _THROUGH_HEAD * settings["head_vocabulary"] / resolve({})["head_vocabulary"]
    for name in heads:
        jobs = plan.jobs(name, corpus.shots)
        pairs = settings["head_steps"] * settings["head_speakers"] * 2 * corpus.shots
        total += through_head * (pairs + newcomers * len(jobs)) + _GENERATE * held_out
        total += _GENERATE * _OVER_STRENGTHS * RECIPES[name].over_strengths * min(held_out, 300)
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
