"""Measures a system on validation newcomers, and tunes its adaptation on them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
from tqdm import tqdm

from core.learning.checkpoint import Card
from core.systems.persona import Diverged, Persona
from core.systems.system import System

ALPHAS = (0.01, 0.02, 0.04, 0.08, 0.16, 0.32)
STEPS = 5
LM_ALPHAS = (0.2, 0.4, 0.8)  # for one step; LoRA's few weights take longer ones
HABITS = (0.0, 0.25, 0.5, 0.75, 1.0)
SHARPNESS = (1.0, 0.96, 0.92, 0.88, 0.84)
PHRASES = (0.0, 0.06, 0.12, 0.18)
_NOISE = 0.001  # nats per token: a smaller gain does not switch an option on
_FEW = 16  # newcomers, for a pretrained model, whose every pass costs fifty of a small one's


def validation_loss(system: System) -> float:
    """Nats per token of the held-out replies. Raises FloatingPointError if that is not finite."""
    try:
        return _losses(system, [0.0], lambda persona, _: persona)[0]
    except Diverged:
        raise FloatingPointError from None


def tune(system: System) -> Card:
    """The card, with the options that do best. All systems that have an option get one grid."""
    card = tune_steps(system) if system.recipe.adapts else system.card
    return tune_output(replace(system, card=card))


def tune_steps(system: System) -> Card:
    grid, most = (LM_ALPHAS, 1) if system.recipe.backbone.pretrained else (ALPHAS, STEPS)
    alphas = tqdm(grid, "Tuning adaptation on validation newcomers", unit="alpha")
    loss, steps, alpha = min(
        (loss, steps, alpha) for alpha in alphas for steps, loss in _curve(system, alpha, most)
    )
    return replace(system.card, validation_loss=loss, alpha=alpha, inner_steps=steps)


def tune_output(system: System) -> Card:
    """How strongly h_s biases the logits, or what is done to them under a memory."""

    def softened(persona: Persona, sharpness: float) -> Persona:
        assert persona._memory
        return replace(persona, _memory=replace(persona._memory, sharpness=sharpness))

    if system.recipe.backbone.pretrained:
        if not system.recipe.memory:
            return system.card
        loss, phrases = _best(PHRASES, _losses(system, PHRASES, system._with_phrases))
        return replace(system.card, validation_loss=loss, phrases=phrases)
    if system.recipe.memory:
        loss, sharpness = _best(SHARPNESS, _losses(system, SHARPNESS, softened))
        return replace(system.card, validation_loss=loss, sharpness=sharpness)
    if system.recipe.aggregator:
        loss, habits = _best(HABITS, _losses(system, HABITS, system._with_habits))
        return replace(system.card, validation_loss=loss, habits=habits)
    return system.card


def _best(options: Sequence[float], losses: Sequence[float]) -> tuple[float, float]:
    """The first option is the one that changes nothing."""
    best = min(zip(losses, options, strict=True))
    return best if best[0] < losses[0] - _NOISE else (losses[0], options[0])


def _losses(
    system: System, options: Sequence[float], change: Callable[[Persona, float], Persona]
) -> list[float]:
    speakers, totals = _speakers(system), np.zeros((len(options), 2))
    personas = system.personas([system.corpus.newcomer(speaker) for speaker in speakers])
    for persona, speaker in zip(personas, speakers, strict=True):
        totals += [_totals(system, change(persona, option), speaker) for option in options]
    losses: list[float] = (totals[:, 0] / totals[:, 1]).tolist()
    return losses


def _curve(system: System, alpha: float, most: int) -> Iterator[tuple[int, float]]:
    """The loss after 1, 2, ... steps."""
    corpus, everyone, size = system.corpus, _speakers(system), system._at_once
    totals = np.zeros((most, 2))
    for start in range(0, len(everyone), size):
        speakers = everyone[start : start + size]
        steps = system._adapt([corpus.newcomer(s) for s in speakers], most, alpha)
        next(steps)
        for total, personas in zip(totals, steps, strict=True):
            try:
                total += sum(map(_totals, [system] * len(speakers), personas, speakers))
            except Diverged:
                total += (np.inf, 1)
    return enumerate((totals[:, 0] / totals[:, 1]).tolist(), start=1)


def _speakers(system: System) -> Sequence[str]:
    return system.corpus.validation_newcomers[: _FEW if system.recipe.backbone.pretrained else None]


def _totals(system: System, persona: Persona, speaker: str) -> np.ndarray:
    losses = [x for score in persona.score(system.corpus.held_out(speaker)) for x in score.losses]
    return np.array([sum(losses), len(losses)])
