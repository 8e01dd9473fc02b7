"""Tracks the held-out loss through adaptation, for one newcomer or the validation newcomers."""

import logging
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from core.data.corpus import Corpus, Newcomer, Pair
from core.evaluation import plan, store
from core.evaluation.intervals import Difference, Floats, difference
from core.evaluation.metrics import means, ratio
from core.systems.persona import Diverged, Persona, Score, mean_loss
from core.systems.recipe import Recipe
from core.systems.recipes import plain_label
from core.systems.system import System

log = logging.getLogger("friendshot")

# The paper's claim: its method against MAML and fine-tuning, which take steps but ignore friends.
COMPARED = (plan.OURS, plan.RIVAL, "transformer-f")
_FEW_REPLIES = 3  # that a prompted system reads before it reads them all
_LEAST_STEPS = 12  # at a tuned step size, the bundled systems overfit by then
_MOST_NEWCOMERS = 50  # in a stored record
_NOTICEABLE = 0.002  # nats per token; a smaller rise in the held-out loss is a flat curve


@dataclass(frozen=True)
class Stage:
    """A point in adapting to a newcomer, named for what was last added. `stages` lists them."""

    kind: Literal["nobody", "friends", "vector", "step", "read"]
    count: int = 0  # of gradient steps taken, or of replies read


def stages(recipe: Recipe, shots: int, steps: int) -> list[Stage]:
    """The stages of a system's adaptation, in order. At the first it knows nobody.

    The paper's systems then aggregate the friends' vectors, fit the newcomer's own, and take
    gradient steps, as far as each has those parts. A prompted system reads a few of the
    newcomer's replies, then all of them, and then the friends'.
    """
    friends = [Stage("friends")] * recipe.uses_friends
    if not recipe.takes_steps:
        counts = sorted({min(_FEW_REPLIES, shots), shots} - {0})
        return [Stage("nobody"), *(Stage("read", count) for count in counts), *friends]
    vector = [Stage("vector")] * recipe.fits_vector
    return [Stage("nobody"), *friends, *vector, *(Stage("step", n + 1) for n in range(steps))]


def personas_by_stage(
    system: System, newcomers: Sequence[Newcomer], steps: int, alpha: float | None = None
) -> Iterator[tuple[Stage, Sequence[Persona]]]:
    """Adapt to the newcomers as one batch, and yield each stage with everyone's persona at it."""
    inner_loop = system.adapt_together(newcomers, steps, alpha)
    shots = max(len(newcomer.support) for newcomer in newcomers)
    for stage in stages(system.recipe, shots, steps):
        if stage.kind == "step":  # the inner loop also yields the personas before its first step
            yield stage, next(each for each in inner_loop if each[0].step == stage.count)
        elif stage.kind == "vector":
            yield stage, next(inner_loop)
        else:
            known = [_known_at(stage, system.recipe, newcomer) for newcomer in newcomers]
            yield stage, next(system.adapt_together(known, steps=0))


def _known_at(stage: Stage, recipe: Recipe, newcomer: Newcomer) -> Newcomer:
    """The newcomer, cut down to the replies and friends that are known at a stage without steps."""
    if stage.kind == "friends":
        return replace(newcomer, support=()) if recipe.takes_steps else newcomer
    return Newcomer(newcomer.support[: stage.count])


def tuned_stage(system: System, reached: Sequence[Stage]) -> Stage:
    """The last stage in `reached` that is within the system's tuned number of gradient steps."""
    return [s for s in reached if s.kind != "step" or s.count <= system.card.inner_steps][-1]


def steps_to_overfit(system: System) -> int:
    """Enough gradient steps, at the tuned step size, to see the held-out loss rise again."""
    return max(_LEAST_STEPS, 2 * system.card.inner_steps) if system.recipe.takes_steps else 0


@dataclass(frozen=True)
class Curves:
    """Adaptation curves: each validation newcomer's held-out loss at each stage of adaptation."""

    run: str  # what `_run_key` gives, which is the same on any device
    stages: list[Stage]
    losses: list[list[float]]  # [stages, newcomers], in nats per token
    tokens: int  # in all their held-out replies; losses compare only where this is the same

    def at(self, stage: Stage) -> Floats:
        """Each newcomer's loss at that stage."""
        return np.array(self.losses[self.stages.index(stage)])


def record(system: System) -> Curves:
    """Measure a system's curves on the validation newcomers, and store them in the workspace."""
    corpus, card = system.corpus, system.card
    log.info("%s: stages of %s on validation newcomers", corpus.name, card.system)
    speakers, steps = corpus.validation_newcomers[:_MOST_NEWCOMERS], steps_to_overfit(system)
    losses, tokens = defaultdict[Stage, list[float]](list), 0
    system.store_states(speakers)
    for batch in system.batches(len(speakers)):
        held_out = [corpus.held_out(speaker) for speaker in speakers[batch]]
        newcomers = [corpus.newcomer(speaker) for speaker in speakers[batch]]
        for stage, personas in personas_by_stage(system, newcomers, steps):
            scores = [p.score(pairs) for p, pairs in zip(personas, held_out, strict=True)]
            losses[stage] += [round(mean_loss(speaker), 4) for speaker in scores]
        tokens += sum(len(score.losses) for speaker in scores for score in speaker)
    curves = Curves(_run_key(system), list(losses), list(losses.values()), tokens)
    store.write_series(corpus.name, "stages", f"{card.system}.{card.digest}", curves)
    return curves


def lead_over(losses: Floats, rivals: Floats) -> Difference:
    """The paired test of per-newcomer `losses` minus a rival's. A negative value is better."""
    return difference(ratio, means(losses), means(rivals))


def recorded(system: System) -> Curves | None:
    """The stored curves of this very run, if there are any."""
    every = store.series(system.corpus.name, "stages", Curves)
    return next((curves for curves in every if curves.run == _run_key(system)), None)


def record_if_lacking(system: System) -> None:
    """Record adaptation curves if they are missing, for `COMPARED` and plug-ins that take steps."""
    recipe, is_compared = system.recipe, plain_label(system.card.system) in COMPARED
    if (is_compared or (recipe.code and recipe.takes_steps)) and not recorded(system):
        with suppress(Diverged):  # steps past the tuned ones may blow up, which spoils no score
            record(system)


def _run_key(system: System) -> str:
    """Name the run that curves belong to, by its system, corpus, weights and tuning."""
    card = system.card
    tuned = (f"{name}={value:g}" for name, value in sorted(card.processors.items()))
    return " ".join([card.system, card.fingerprint, card.digest, f"alpha={card.alpha:g}", *tuned])


@dataclass(frozen=True)
class Snapshot:
    """How well a persona predicts its speaker at one stage."""

    stage: Stage
    support_loss: float  # NaN if the support set is not scored, is empty, or is in the prompt
    held_out: tuple[Score, ...]

    @property
    def held_out_loss(self) -> float:
        return mean_loss(self.held_out)


def follow(
    system: System,
    newcomer: Newcomer,
    held_out: Sequence[Pair],
    steps: int,
    alpha: float | None = None,
    on_support: bool = True,
) -> Iterator[tuple[Snapshot, Persona]]:
    """Yield a newcomer's held-out scores and persona at each stage of adaptation.

    A stage adds friends, a fitted vector, a gradient step or replies in a prompt: see `stages`.
    `on_support` also measures the support loss, if the system takes gradient steps.
    """
    support = newcomer.support if on_support and system.recipe.takes_steps else ()
    for stage, (persona,) in personas_by_stage(system, [newcomer], steps, alpha):
        yield Snapshot(stage, persona.loss(support), tuple(persona.score(held_out))), persona


def turning_point(snapshots: Sequence[Snapshot]) -> tuple[Stage, bool] | None:
    """The stage with the least held-out loss, and whether the gradient steps after it overfit.

    They overfit if the support loss still falls, and otherwise they diverge. Returns None if the
    held-out loss does not end noticeably above its least.
    """
    steps = sum(snapshot.stage.kind == "step" for snapshot in snapshots)
    best, last = min(snapshots[-steps - 1 :], key=lambda each: each.held_out_loss), snapshots[-1]
    if last.held_out_loss <= best.held_out_loss + _NOTICEABLE:
        return None
    return best.stage, last.support_loss < best.support_loss


def perplexity_change(loss: float, baseline: float) -> str:
    """Compare the perplexities of two losses in nats per token, in words: "2.1% lower than"."""
    if loss - baseline > math.log(10):  # as after steps that diverge, whose figure may overflow
        return "many times higher than"
    change = math.expm1(loss - baseline)
    if round(abs(change), 3) == 0:
        return "the same as"
    return f"{abs(change):.1%} {'lower' if change < 0 else 'higher'} than"


def word_changes(before: Score, after: Score) -> Iterator[tuple[str, float]]:
    """Each word of a reply, and the log of how many times likelier it became."""
    word, gain = "", 0.0
    for token, old, new in zip(after.tokens, before.losses, after.losses, strict=True):
        # A token goes on with the word before it if both are letters of a script that has spaces.
        if word and not re.fullmatch(r"(?:[^\W\u2e80-\ud7ff]|'){2}", word[-1] + token[:1]):
            yield word, gain
            word, gain = "", 0.0
        word, gain = word + token, gain + old - new
    if word:
        yield word, gain


def friend_similarity(system: System, newcomer: Newcomer) -> list[float] | None:
    """The cosine between the newcomer's h_s and each friend's, if the system has them."""
    friends = system.embeddings(newcomer.friends)
    own = system.persona(newcomer, steps=0).embedding
    if friends is None or own is None:
        return None
    cosines = friends @ own / (np.linalg.norm(friends, axis=1) * np.linalg.norm(own)).clip(1e-12)
    return [float(cosine) for cosine in cosines]


def later_replies(corpus: Corpus, speaker: str) -> tuple[tuple[Pair, ...], int]:
    """The pairs to score a speaker on, and how many earlier pairs can be a support set.

    A newcomer has held-out pairs. A training speaker's latest stand in, though models saw them.
    """
    count = len(corpus.rows(speaker))
    if held_out := corpus.held_out(speaker):
        return held_out, count
    earlier = max(count - corpus.shots, count // 2)
    return corpus.history(speaker)[earlier:], earlier
