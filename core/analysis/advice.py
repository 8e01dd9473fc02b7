"""Whether friends are likely to help on a corpus, what to train on it, and how long that takes."""

import time
from collections.abc import Sequence
from functools import cache

import torch

from core.data.corpus import Corpus
from core.evaluation import plan
from core.kernels.device import pick_dtype
from core.settings import Settings, resolve
from core.systems import planning
from core.systems.recipes import PRETRAINED, RECIPES, on_backbone

SMALL = 20_000  # training pairs, below which a model trained from nothing hardly learns to write
# Rounded seconds on one core of a processor that multiplies matrices at _GFLOPS, for `demo`.
_GFLOPS = 70
_STEP = {"plain batches": 1.8, "maml": 3.5, "supervised": 1.6, "memory": 1.6}
_LM_EPISODE = 20
_NEWCOMER, _LM_NEWCOMER = 1.2, 21  # to score one in full
_VOICE_NEWCOMER = 20  # with its controls, which share its passes of the language model
_LIKELIHOODS = 0.3  # of that, for its likelihoods alone
_MAP = 90  # to lay out embeddings, most of which is UMAP compiling itself
# Billions of operations for a pair: to read it, to train a head on it, and to write a reply.
_READ, _THROUGH_HEAD, _WRITE = 12, 0.7, 14
_OVER_STRENGTHS = 10  # a reply at each of five strengths, and reading it back
_TINY = 0.07  # of `demo`'s cost


def recommended(corpus: Corpus, backbone: str) -> tuple[list[str], str, str]:
    """Systems, a preset, and why."""
    heads = [on_backbone(name, PRETRAINED) for name in (plan.OURS, plan.RIVAL)]
    if corpus.training_pairs < SMALL:
        why = (
            f"A chat needs no training. With {corpus.training_pairs:,} pairs, a model trained from "
            "nothing will hardly write sense, so for scores use the pretrained backbone, which "
            "already knows English. Another language needs another model: see Pretrained models "
            "in docs/training.md."
        )
        return heads, "tiny", why
    paper = "PCM+TA is the paper's method, and PAML is that without friends."
    if backbone == PRETRAINED:
        return heads, "demo", f"The language model reads the pairs once, for all systems. {paper}"
    why = "There is enough text to train from nothing. Friend memory gains most from friends. "
    return ["friend-memory", plan.OURS, plan.RIVAL], "demo", why + paper


def minutes(corpus: Corpus, systems: Sequence[str], preset: str) -> float:
    """A rough estimate for training and scoring them on this machine's CPU."""
    settings = resolve({"preset": preset}, corpus.training_pairs)
    scale = _TINY if preset == "tiny" else 1
    needed = list(systems)
    for name in needed:  # it grows as starts are found
        if (start := RECIPES[name].start) and start not in needed:
            needed.append(start)
    heads, seconds = [name for name in needed if RECIPES[name].twin], 0.0
    for name in (name for name in needed if name not in heads):
        recipe = RECIPES[name]
        if recipe.objective and not planning.matching(corpus, name, settings):
            training = recipe.config(settings).training
            small = _STEP[recipe.objective] * scale
            seconds += training.steps * (
                training.batch * _LM_EPISODE if recipe.effort.slow else small
            )
        if recipe.chooses_lm:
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
    """To train and score these heads on the default model, which is nearly all products."""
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
    x, took = torch.ones(512, 512, dtype=pick_dtype("auto", torch.device("cpu"))), []
    for _ in range(10):
        began = time.perf_counter()
        x @ x
        took.append(time.perf_counter() - began)
    return 2 * 512**3 / min(took) / 1e9 / _GFLOPS
