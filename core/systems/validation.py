"""Measures a system on validation newcomers, and tunes its adaptation on them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from tqdm import tqdm

from core.data.corpus import Newcomer, Pair
from core.systems.model_persona import ModelPersona
from core.systems.model_system import ModelSystem
from core.systems.persona import Diverged, Persona
from core.systems.processors import PROCESSORS
from core.workspace.runs import Card

_NOISE = 0.001  # nats per token: a smaller gain does not switch a logit processor on


def loss(system: ModelSystem) -> float:
    """Nats per token of the held-out replies. Raises FloatingPointError if that is not finite."""
    nats, tokens, _ = _total(system)
    if not math.isfinite(nats):
        raise FloatingPointError
    return float(nats / tokens)


def bits_per_byte(system: ModelSystem) -> float:
    """The same in a unit that compares across tokenizers. Infinite if adaptation diverges."""
    nats, _, size = _total(system)
    return float(nats / math.log(2) / max(size, 1))


def tune(system: ModelSystem) -> Card:
    """The card, with the options that do best. All systems that have an option get one grid."""
    if system.recipe.takes_steps:
        system = replace(system, card=_tune_steps(system))
    for name in PROCESSORS:
        if name in system.recipe.processors:
            system = replace(system, card=_tune_processor(system, name))
    return system.card


def _tune_steps(system: ModelSystem) -> Card:
    effort = system.recipe.effort
    alphas = tqdm(effort.alphas, "Tuning adaptation on validation newcomers", unit="alpha")
    best, steps, alpha = min(
        (loss, steps, alpha)
        for alpha in alphas
        for steps, loss in enumerate(_curve(system, alpha, effort.most_steps), start=1)
    )
    return replace(system.card, validation_loss=best, alpha=alpha, inner_steps=steps)


def _curve(system: ModelSystem, alpha: float, most: int) -> list[float]:
    """The loss after 1, 2, ... steps."""
    (newcomers, held_out), totals = _newcomers(system), np.zeros((most + 1, 3))
    for batch in system.batches(len(newcomers)):
        for step, personas in enumerate(system.adapt_together(newcomers[batch], most, alpha)):
            if step:
                totals[step] += sum(map(_statistics, personas, held_out[batch]))
    losses: list[float] = (totals[1:, 0] / totals[1:, 1]).tolist()
    return losses


def _tune_processor(system: ModelSystem, name: str) -> Card:
    grid, card = PROCESSORS[name].grid, system.card
    totals = np.zeros((len(grid), 3))
    for persona, pairs in _personas(system):
        assert isinstance(persona, ModelPersona)
        tried = (system.with_processors(persona, card.processors | {name: v}) for v in grid)
        totals += [_statistics(each, pairs) for each in tried]
    losses = (totals[:, 0] / totals[:, 1]).tolist()
    best, value = min(zip(losses, grid, strict=True))
    if best >= losses[0] - _NOISE:
        return replace(card, validation_loss=losses[0])
    return replace(card, validation_loss=best, processors=card.processors | {name: value})


def _total(system: ModelSystem) -> np.ndarray:
    total: np.ndarray = np.sum([_statistics(*each) for each in _personas(system)], axis=0)
    return total


def _personas(system: ModelSystem) -> Iterator[tuple[Persona, Sequence[Pair]]]:
    newcomers, held_out = _newcomers(system)
    return zip(system.personas(newcomers), held_out, strict=True)


def _newcomers(system: ModelSystem) -> tuple[list[Newcomer], list[Sequence[Pair]]]:
    corpus = system.corpus
    speakers = corpus.validation_newcomers[: system.recipe.effort.validation_newcomers]
    return list(map(corpus.newcomer, speakers)), list(map(corpus.held_out, speakers))


def _statistics(persona: Persona, pairs: Sequence[Pair]) -> np.ndarray:
    """Nats, tokens and bytes."""
    try:
        scores = persona.score(pairs)
    except Diverged:
        return np.array([np.inf, 1, 1])
    return np.sum([(sum(s.losses), len(s.losses), s.bytes) for s in scores], axis=0)
