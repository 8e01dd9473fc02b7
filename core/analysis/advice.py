"""Whether friends are likely to help on a corpus, what to train on it, and how long that takes."""

import time
from collections.abc import Sequence
from functools import cache

import torch

from core.data.corpus import Corpus
from core.evaluation import plan
from core.learning.config import configure
from core.learning.device import pick_dtype
from core.systems import loading
from core.systems.recipes import RECIPES

SMALL = 20_000  # training pairs, below which a model trained from nothing hardly learns to write
# Rounded seconds on one core of a processor that multiplies matrices at _GFLOPS, for `demo`.
_GFLOPS = 70
_POOLED_STEP, _META_STEP, _PLAIN_STEP, _LM_EPISODE = 1.8, 3.5, 1.6, 20
_NEWCOMER, _LM_NEWCOMER = 1.2, 21  # to score one in full
_MAP = 90  # to lay out embeddings, most of which is UMAP compiling itself
_TINY = 0.07  # of `demo`'s cost


def recommended(corpus: Corpus) -> tuple[list[str], str, str]:
    """Systems, a preset, and why."""
    if corpus.training_pairs < SMALL:
        why = (
            f"With {corpus.training_pairs:,} pairs, a model trained from nothing will hardly write "
            "sense. The pretrained systems already know English, so use those to talk to. Another "
            "language needs another model: see Pretrained models in docs/training.md. "
            "Friend memory is a quick first test of whether friends help."
        )
        return ["friend-memory", plan.PROMPT, "lm-friends"], "tiny", why
    why = (
        "There is enough text to train from nothing. Friend memory gains most from friends, PCM+TA "
        "is the paper's method, and PAML is that without friends."
    )
    return ["friend-memory", plan.OURS, plan.RIVAL], "demo", why


def minutes(corpus: Corpus, systems: Sequence[str], preset: str) -> float:
    """A rough estimate for training and scoring them on this machine's CPU."""
    config, scale = (
        configure({"preset": preset}, corpus.training_pairs),
        _TINY if preset == "tiny" else 1,
    )
    needed = list(systems)
    for name in needed:  # it grows as starts are found
        if (start := RECIPES[name].start) and start not in needed:
            needed.append(start)
    seconds = 0.0
    for name in needed:
        recipe = RECIPES[name]
        if recipe.objective and not loading.matching(corpus, name, {"preset": preset}):
            steps = getattr(config, recipe.objective.steps)
            if recipe.backbone.pretrained:
                seconds += steps * config.lm_speakers * _LM_EPISODE
            else:
                step = (
                    _META_STEP if recipe.adapts else _PLAIN_STEP if recipe.start else _POOLED_STEP
                )
                seconds += steps * step * scale
        if name in systems:
            runs = sum(
                1 if plan.in_full(label) else 0.3
                for kind, label in plan.jobs(name, bool(recipe.aggregator), corpus.shots)
                if kind == "replies"
            )
            each = _LM_NEWCOMER if recipe.backbone.pretrained else _NEWCOMER * scale**0.5
            seconds += runs * each * len(corpus.newcomers)
    maps = any(RECIPES[name].aggregator for name in systems)
    return (seconds / _speed() ** 0.7 + _MAP * maps) / 60  # much of the work is not in products


@cache
def _speed() -> float:
    x, took = torch.ones(512, 512, dtype=pick_dtype("auto", torch.device("cpu"))), []
    for _ in range(10):
        began = time.perf_counter()
        x @ x
        took.append(time.perf_counter() - began)
    return 2 * 512**3 / min(took) / 1e9 / _GFLOPS
