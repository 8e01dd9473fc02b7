"""Follows one newcomer's adaptation, step by step."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from core.data.corpus import Corpus, Newcomer, Pair
from core.systems.persona import Persona, Score, mean_loss
from core.systems.system import System

_NOTICEABLE = 0.002  # nats per token; a smaller rise in the held-out loss is a flat curve


@dataclass(frozen=True)
class Snapshot:
    """What a persona does, without its weights."""

    step: int
    support_loss: float
    held_out: tuple[Score, ...]
    reply: str

    @property
    def held_out_loss(self) -> float:
        return mean_loss(self.held_out)


@dataclass(frozen=True)
class Probe:
    """The pairs to score, and the message to answer."""

    support: Sequence[Pair]
    held_out: Sequence[Pair]
    query: str
    seed: int
    strength: float = 1.0

    def __call__(self, persona: Persona) -> Snapshot:
        reply = persona.reply(self.query, seed=self.seed, strength=self.strength)
        scores = tuple(persona.score(self.held_out))
        return Snapshot(persona.step, persona.loss(self.support), scores, reply)


def verdict(blank: Snapshot, snapshots: Sequence[Snapshot]) -> str:
    """What the steps did, in words. `blank` is the same system told nothing of the speaker."""
    best, last = min(snapshots, key=lambda snapshot: snapshot.held_out_loss), snapshots[-1]
    change = perplexity_change(best.held_out_loss, blank.held_out_loss)
    found = (
        f"Held-out loss is lowest at step {best.step}, where perplexity is {change} when the model "
        "knows nothing of this speaker."
    )
    if last.held_out_loss <= best.held_out_loss + _NOTICEABLE:
        return found
    if last.support_loss < best.support_loss:
        return f"{found} Later steps overfit the support set."
    return (
        f"{found} Later steps diverge: the support loss rises too, so the step size is too large."
    )


def perplexity_change(loss: float, baseline: float) -> str:
    """How one loss's perplexity compares with another's, as in "2.1% lower than"."""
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
    theirs = system.embeddings(newcomer.friends)
    own = system.persona(newcomer, steps=0).embedding
    if theirs is None or own is None:
        return None
    cosines = theirs @ own / (np.linalg.norm(theirs, axis=1) * np.linalg.norm(own)).clip(1e-12)
    return [float(cosine) for cosine in cosines]


def later_replies(corpus: Corpus, speaker: str) -> tuple[tuple[Pair, ...], int]:
    """The replies to score a speaker on, and how many earlier ones can be a support set.

    A newcomer has held-out replies. A training speaker's latest stand in, though models saw them.
    """
    count = len(corpus.rows(speaker))
    if held_out := corpus.held_out(speaker):
        return held_out, count
    earlier = max(count - corpus.shots, count // 2)
    return corpus.history(speaker)[earlier:], earlier
