"""What a change to a newcomer does to the perplexity of their real replies, and why."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from core.data import homophily
from core.data.corpus import Corpus, Newcomer
from core.evaluation.trace import perplexity_change
from core.systems.persona import Persona
from core.systems.system import System

# Nats per token, or 0.2% in perplexity. One speaker's few replies vary far more than that by luck.
_NEGLIGIBLE = 0.002
_DISTRUSTED = 0.05  # a memory takes next to nothing from a friend whom it trusts less


@dataclass(frozen=True)
class Effects:
    """Losses in nats per token, on a speaker's held-out replies."""

    edited: float
    real: float
    without_friends: float
    knowing_nothing: float

    def figures(self) -> dict[str, str]:
        """The real newcomer's perplexity, and each other one with its change from that."""
        others = {
            "As edited": self.edited,
            "Without friends": self.without_friends,
            "Knowing nothing": self.knowing_nothing,
        }
        return {"As they are": f"{math.exp(self.real):.2f}"} | {
            f"{name}: {math.expm1(loss - self.real):+z.2%}": f"{math.exp(loss):.2f}"
            for name, loss in others.items()
        }


def unedited(corpus: Corpus, speaker: str) -> Newcomer:
    """A speaker's support set, and the sample of their friends that takes part."""
    known = corpus.newcomer(speaker)
    taking_part = corpus.graph.around(list(map(corpus.number, known.friends))).friends
    return Newcomer(known.support, tuple(corpus.speakers[n] for n in taking_part))


def why_unmeasured(system: System, speaker: str) -> str | None:
    """The reason why there are no figures for this speaker, if there are none."""
    corpus = system.corpus
    if not system.has_likelihood:
        return f"{system.recipe.name} only writes text, so it has no perplexity."
    if corpus.held_out(speaker):
        return None
    if not corpus.has_split:
        return f"{corpus.name} has no split, so no reply is held out to measure on."
    if corpus.role(speaker) == "training":
        cause = "is a training speaker, so the model has seen all their replies"
    else:
        cause = "member was added later, and all their replies are in the support set"
    return f"This {cause}. None is left to measure on: pick a test newcomer."


def effects(real: Newcomer, edited: Newcomer, loss: Callable[[Newcomer], float]) -> Effects:
    """`loss` is the held-out loss of a system that is told of that newcomer."""
    return Effects(loss(edited), loss(real), loss(Newcomer(real.support)), loss(Newcomer()))


def explanation(
    found: Effects,
    system: System,
    real: Newcomer,
    persona: Persona,
    alike: homophily.Homophily | None,
) -> str:
    """The figures in words. `persona` is that of the real newcomer."""
    recipe, sentences = system.recipe, []
    if abs(found.edited - found.real) >= _NEGLIGIBLE:
        change = perplexity_change(found.edited, found.real)
        sentences.append(f"With your changes, perplexity is {change} without them.")
    elif found.edited != found.real:
        sentences.append("Your changes move perplexity too little to matter.")
    if not recipe.uses_friends:
        ignored = "friends" if recipe.adaptation else "both friends and the support set"
        sentences.append(f"{recipe.name} ignores {ignored}.")
    elif not real.friends:
        sentences.append("They have no friends among the training speakers.")
    elif abs(found.real - found.without_friends) >= _NEGLIGIBLE:
        change = perplexity_change(found.real, found.without_friends)
        sentences.append(f"With their real friends, perplexity is {change} with none.")
    else:
        trust = persona.friend_weights.values()
        cause = ": its memory trusts none of them" if trust and max(trust) < _DISTRUSTED else ""
        sentences.append(f"Their friends make a negligible difference{cause}.")
        sentences.append(homophily.verdict(system.corpus, alike))
    return " ".join(sentences)
