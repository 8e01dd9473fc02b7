"""Measures a system on validation newcomers, and tunes its adaptation on them."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from tqdm import tqdm

from core.learning.checkpoint import Card
from core.systems.persona import Diverged, Persona
from core.systems.system import System

ALPHAS = (0.01, 0.02, 0.04, 0.08, 0.16, 0.32)
STEPS = 5


def validation_loss(system: System) -> float:
    """Nats per token of the held-out replies. Raises FloatingPointError if that is not finite."""
    corpus = system.corpus
    speakers = corpus.validation_newcomers
    personas = system.personas([corpus.newcomer(speaker) for speaker in speakers])
    try:
        nats, tokens = sum(map(_totals, [system] * len(speakers), personas, speakers), np.zeros(2))
    except Diverged:
        raise FloatingPointError from None
    return float(nats / tokens)


def tune(system: System) -> Card:
    """The card, with the α and the number of steps that do best. Every system gets one grid."""
    alphas = tqdm(ALPHAS, "Tuning adaptation on validation newcomers", unit="alpha")
    loss, steps, alpha = min(
        (loss, steps, alpha) for alpha in alphas for steps, loss in _curve(system, alpha)
    )
    return replace(system.card, validation_loss=loss, alpha=alpha, inner_steps=steps)


def _curve(system: System, alpha: float) -> Iterator[tuple[int, float]]:
    """The loss after 1, 2, ... steps."""
    corpus, size = system.corpus, system.card.config.speakers_at_once
    totals = np.zeros((STEPS, 2))
    for start in range(0, len(corpus.validation_newcomers), size):
        speakers = corpus.validation_newcomers[start : start + size]
        steps = system._adapt([corpus.newcomer(s) for s in speakers], STEPS, alpha)
        next(steps)
        for total, personas in zip(totals, steps, strict=True):
            try:
                total += sum(map(_totals, [system] * len(speakers), personas, speakers))
            except Diverged:
                total += (np.inf, 1)
    return enumerate((totals[:, 0] / totals[:, 1]).tolist(), start=1)


def _totals(system: System, persona: Persona, speaker: str) -> np.ndarray:
    losses = [x for score in persona.score(system.corpus.held_out(speaker)) for x in score.losses]
    return np.array([sum(losses), len(losses)])
