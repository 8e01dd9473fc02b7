"""Measures a system on validation newcomers, and tunes its adaptation on them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from tqdm import tqdm

from core.data.corpus import Newcomer, Pair
from core.learning import checkpoint
from core.parts import Processor
from core.systems.hyperparameters import card_settings
from core.systems.model_system import ModelPersona, ModelSystem
from core.systems.persona import Diverged, Persona
from core.systems.recipe import FIT_STEP, SPEAKER_BIAS
from core.systems.same_text import Likelihoods
from core.workspace import runs
from core.workspace.runs import Card, Run

_NOISE = 0.001  # nats per token that a logit processor must gain to be switched on
_LEAST_GAIN = 0.0005  # and that a head must gain from another step, or another factor
_SPEAKER_BIASES = (0.0, 0.25, 0.5, 1.0, 1.5, 2.0)
_FIT_STEPS = (1.0, 2.0, 4.0, 8.0)
_ALPHAS, _MOST_STEPS = (0.001, 10.0), 48  # the range of α, and the steps at which widening stops


def loss(system: ModelSystem) -> float:
    """The validation newcomers' nats per token. Raises FloatingPointError if not finite."""
    if not math.isfinite(nats := _loss(system)):
        raise FloatingPointError
    return nats


def likelihoods(system: ModelSystem) -> Likelihoods:
    """The nats, tokens and bytes of each of the validation newcomers' held-out replies."""
    return np.concatenate([_likelihoods(*each) for each in _personas(system)])


def tune(system: ModelSystem) -> Card:
    """Tune α, the steps and logit strengths on validation newcomers, and return the new card."""
    system = system.with_card(search=system.recipe.effort.search)
    if system.recipe.biases_logits:
        system = _tune_speaker_bias(system)
    elif system.recipe.takes_steps:
        system = _tune_steps(system)
    for processor in system.recipe.processors:
        system = _tune_processor(system, processor)
    return system.card


def retuned(system: ModelSystem) -> Run:
    """Copy a system's run, tune the copy by the current search, and return it.

    The copy takes over the run's tag, and its place as the default if it had that.
    """
    old, config = system.run, system.config
    assert old
    with runs.only_writer(old.corpus, old.system):
        if system.recipe.takes_steps:  # the search begins where training left off
            alpha, steps = config.inner_lr, config.inner_steps
            system = system.with_card(alpha=alpha, inner_steps=steps, validation_loss=None)
            system.store_states(system.corpus.validation_newcomers)
        card = tune(system.with_card(processors={}))
        was_default = old == runs.default_run(old.corpus, old.system, card.fingerprint)
        new = runs.next_run(old.corpus, old.system)
        new.begin(card.fingerprint, card.config, old.tag)
        checkpoint.copy(old, new, replace(card, config=card_settings(card.system, card.config)))
        if was_default:
            runs.make_default(new)
    return new


def _tune_speaker_bias(system: ModelSystem) -> ModelSystem:
    """Tune a head's speaker bias (h_s into the logits) and its α and steps in turn, until stable.

    The steps make up for part of what the bias does, so each weight needs its own adaptation. If
    the bias ends between 0 and 1, the size of the step that fits v_s is tuned too.
    """
    system, tried = _walk(system, SPEAKER_BIAS, _SPEAKER_BIASES), []
    while system.card.processors not in tried:
        tried.append(system.card.processors)
        system = _walk(_tune_steps(system), SPEAKER_BIAS, _SPEAKER_BIASES)
    if system.recipe.fits_vector and 0 < system.card.processors.get(SPEAKER_BIAS, 1) < 1:
        # A low weight mutes the speaker's own vector along with the friends'.
        return _walk(system, FIT_STEP, _FIT_STEPS)
    return system


def _walk(system: ModelSystem, name: str, factors: tuple[float, ...]) -> ModelSystem:
    """Tune the card's factor `name`, by moving along `factors` while the validation loss falls."""
    card = system.card
    best = card.validation_loss or _loss(system)
    place = factors.index(card.processors.get(name, 1.0))
    for neighbours in (factors[:place][::-1], factors[place + 1 :]):
        for factor in neighbours:
            changed = {n: v for n, v in (card.processors | {name: factor}).items() if v != 1}
            tried = system.with_card(processors=changed)
            if (nats := _loss(tried)) >= best - _LEAST_GAIN:
                break
            system, best = tried, nats
        if system.card != card:  # the loss falls in this direction, so the other is not tried
            break
    return system.with_card(validation_loss=best)


def _tune_steps(system: ModelSystem) -> ModelSystem:
    """Grid-search α and the number of steps, and return the system with the best on its card.

    If `effort.widens`, the grid grows while the best is at its edge, and each step has a small
    cost.
    """
    effort, curves = system.recipe.effort, dict[float, list[float]]()
    step_cost = _LEAST_GAIN if effort.widens else 0.0
    waiting = dict.fromkeys(effort.alphas, effort.most_steps)  # from α to its most steps
    while waiting:
        for alpha in tqdm(waiting, "Tuning adaptation on validation newcomers", unit="alpha"):
            curves[alpha] = _curve(system, alpha, waiting[alpha])
        _, steps, alpha = min(
            (loss + step_cost * steps, steps, alpha)
            for alpha, curve in curves.items()
            for steps, loss in enumerate(curve, start=1)
        )
        waiting = _past_the_edge(curves, alpha, steps) if effort.widens else {}
    best = curves[alpha][steps - 1]
    return system.with_card(validation_loss=best, alpha=alpha, inner_steps=steps)


def _past_the_edge(curves: dict[float, list[float]], alpha: float, steps: int) -> dict[float, int]:
    """The next α values to try, each with its most steps. Empty if the best is inside the grid.

    α is widened first, as longer steps can spare many short ones.
    """
    beside = (each for each in (alpha / 2, alpha * 2) if _ALPHAS[0] <= each <= _ALPHAS[1])
    if untried := [each for each in beside if each not in curves]:
        return dict.fromkeys(untried, max(steps + 1, len(curves[alpha])))
    return {alpha: 2 * steps} if steps == len(curves[alpha]) < _MOST_STEPS else {}


def _curve(system: ModelSystem, alpha: float, most: int) -> list[float]:
    """The validation loss after each of `most` steps of size α."""
    (newcomers, held_out), totals = _newcomers(system), np.zeros((most + 1, 3))
    for batch in system.batches(len(newcomers)):
        for step, personas in enumerate(system.adapt_together(newcomers[batch], most, alpha)):
            if step:
                totals[step] += sum(map(_statistics, personas, held_out[batch]))
    losses: list[float] = (totals[1:, 0] / totals[1:, 1]).tolist()
    return losses


def _tune_processor(system: ModelSystem, processor: Processor) -> ModelSystem:
    """Try each strength of a logit processor, and leave it off unless one is clearly better."""
    tried = [system.card.processors | {processor.name: strength} for strength in processor.grid]
    totals = np.zeros((len(tried), 3))
    for persona, pairs in _personas(system):
        assert isinstance(persona, ModelPersona)
        totals += [_statistics(persona.with_processors(each), pairs) for each in tried]
    losses = (totals[:, 0] / totals[:, 1]).tolist()
    best, _, strengths = min(zip(losses, processor.grid, tried, strict=True))
    if best >= losses[0] - _NOISE:
        return system.with_card(validation_loss=losses[0])
    return system.with_card(validation_loss=best, processors=strengths)


def _loss(system: ModelSystem) -> float:
    nats, tokens, _ = np.sum([_statistics(*each) for each in _personas(system)], axis=0)
    return float(nats / tokens)


def _personas(system: ModelSystem) -> Iterator[tuple[Persona, Sequence[Pair]]]:
    """Each validation newcomer's adapted persona, with their held-out pairs."""
    newcomers, held_out = _newcomers(system)
    return zip(system.personas(newcomers), held_out, strict=True)


def _newcomers(system: ModelSystem) -> tuple[list[Newcomer], list[Sequence[Pair]]]:
    corpus = system.corpus
    speakers = corpus.validation_newcomers[: system.recipe.effort.validation_newcomers]
    return list(map(corpus.newcomer, speakers)), list(map(corpus.held_out, speakers))


def _statistics(persona: Persona, pairs: Sequence[Pair]) -> np.ndarray:
    """The total nats, tokens and bytes of these replies. The nats are infinite if it diverges."""
    try:
        total: np.ndarray = _likelihoods(persona, pairs).sum(0)
    except Diverged:
        return np.array([np.inf, 1, 1])
    return total


def _likelihoods(persona: Persona, pairs: Sequence[Pair]) -> Likelihoods:
    return np.array([(sum(s.losses), len(s.losses), s.bytes) for s in persona.score(pairs)])
