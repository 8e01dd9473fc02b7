"""The base class `System`: given a newcomer, it yields a `Persona` after each adaptation step."""

import hashlib
import math
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from core.data.corpus import Corpus, Friends, Newcomer, Pair
from core.data.graph import Neighbourhood
from core.data.history import History
from core.errors import UserError
from core.systems.persona import Persona
from core.systems.recipe import Recipe
from core.systems.recipes import recipe
from core.workspace.runs import Card, Run

MAX_STEPS = 1000
MAX_SHOTS = 500


@dataclass(frozen=True, eq=False)
class System:
    """A reply method that adapts to newcomers, giving a `Persona` for each. Threads can share it.

    A subclass overrides `steps` if it takes gradient steps, and otherwise `reading`.
    """

    card: Card
    corpus: Corpus = field(repr=False)
    run: Run | None  # None if nothing was trained for it

    has_likelihood = False  # whether its personas can score a reply
    most_shots: ClassVar[float] = MAX_SHOTS

    @property
    def recipe(self) -> Recipe:
        return recipe(self.card.system)

    @property
    def bundled(self) -> bool:
        """Whether the system's run ships with Friendshot, or it has no run at all."""
        return self.run is None or self.run.bundled

    @property
    def parameters(self) -> int:
        """How many weights the system's replies depend on, trained or frozen."""
        return self.card.parameters

    @property
    def language_model(self) -> str:
        """The pretrained model that the system runs on, or an empty text."""
        return self.recipe.language_model(self.card.config) or ""

    @property
    def precision(self) -> str:
        """The number format of the system's model, such as `bf16`. Empty without a model."""
        return ""

    @property
    def sampling(self) -> str:
        """The sampling options of the system's scored replies. Empty without a model."""
        return ""

    def with_card(self, **changes: Any) -> Self:
        """The same system with other values on its card, such as another `alpha`."""
        return replace(self, card=replace(self.card, **changes))

    def speaker(self, speaker: str, friends: Friends = "real") -> Newcomer:
        """A corpus's speaker as a `Newcomer` to chat with: a support set, or all for `voice`."""
        return self.corpus.newcomer(speaker, friends=friends)

    def persona(
        self, newcomer: Newcomer, *, steps: int | None = None, alpha: float | None = None
    ) -> Persona:
        """Adapt to a newcomer. `steps` and `alpha` default to what did best in validation."""
        return deque(self.adapt(newcomer, steps=steps, alpha=alpha), maxlen=1)[0]

    def adapt(
        self, newcomer: Newcomer, *, steps: int | None = None, alpha: float | None = None
    ) -> Iterator[Persona]:
        """Yield the newcomer's persona before the first gradient step, and after each one."""
        return (persona for (persona,) in self.adapt_together([newcomer], steps, alpha))

    def personas(self, newcomers: Sequence[Newcomer]) -> Iterator[Persona]:
        """Yield each newcomer's adapted persona. Several adapt at once, which is quicker."""
        for batch in self.batches(len(newcomers)):
            yield from deque(self.adapt_together(newcomers[batch]), maxlen=1)[0]

    def adapt_together(
        self, newcomers: Sequence[Newcomer], steps: int | None = None, alpha: float | None = None
    ) -> Iterator[Sequence[Persona]]:
        """Adapt to one batch of newcomers, and yield all their personas at each step."""
        steps = self.card.inner_steps if steps is None else steps
        alpha = self.card.alpha if alpha is None else alpha
        if not (0 <= steps <= MAX_STEPS and 0 <= alpha < math.inf):
            raise UserError(f"steps runs from 0 to {MAX_STEPS}, and alpha starts at 0.")
        if any(len(newcomer.support) > self.most_shots for newcomer in newcomers):
            raise UserError(f"A support set can have {MAX_SHOTS} pairs at most.")
        return self.steps(newcomers, steps, alpha)

    def steps(
        self, newcomers: Sequence[Newcomer], steps: int, alpha: float
    ) -> Iterator[Sequence[Persona]]:
        """The hook behind `adapt_together`: yield all personas before any step, and after each."""
        yield list(map(self.reading, newcomers))

    def reading(self, newcomer: Newcomer) -> Persona:
        """Make the newcomer's persona, for a subclass that takes no gradient steps."""
        raise NotImplementedError

    def as_read(self, newcomer: Newcomer, pair: Pair) -> Pair:
        """What the system keeps of a pair. A model truncates a long query and a long response."""
        return pair

    def batches(self, newcomers: int) -> list[slice]:
        """Slices that split this many newcomers into batches that fit in memory together."""
        return [slice(n, n + 1) for n in range(newcomers)]

    def for_batches(self) -> "System":
        """The same system, in the precision that is quickest for many newcomers."""
        return self

    def store_states(self, speakers: Sequence[str]) -> None:
        """For a head, cache the frozen model's hidden states for these newcomers' pairs."""

    def embeddings(self, speakers: Sequence[str]) -> NDArray[np.float32] | None:
        """Training speakers' h_s, a row for each, if the system has any."""
        return None

    def neighbourhood(self, friends: Sequence[str], hidden: Sequence[str] = ()) -> Neighbourhood:
        """Sample the friends, and their friends, whom a system reads. The `hidden` stay out."""
        return self.corpus.graph.around(*map(self.training_numbers, (friends, hidden)))

    def friends(self, newcomer: Newcomer) -> list[str]:
        """The ids of the newcomer's friends who are in the sample that a system reads."""
        return [self.corpus.speakers[n] for n in self.neighbourhood(newcomer.friends).friends]

    def friends_pairs(self, newcomer: Newcomer) -> list[Pair]:
        """The latest pairs of each sampled friend, from before `newcomer.until` if that is set."""
        return History(self.corpus, newcomer.until).latest(self.friends(newcomer))

    def training_numbers(self, speakers: Sequence[str]) -> list[int]:
        """These speakers' numbers in the corpus. One who was not in training is refused."""
        for speaker in speakers:
            if self.corpus.role(speaker) != "training":
                raise UserError(
                    f"{self.corpus.handle(speaker)} was not in training, so the model knows "
                    "nothing of them. Choose from the corpus's training speakers."
                )
        return [self.corpus.number(speaker) for speaker in speakers]


def untrained_card(corpus: Corpus, system: str, version: bytes) -> Card:
    """The card of a system that has no run. Its digest is of `version`, in place of weights."""
    digest = hashlib.sha256(version).hexdigest()[:16]
    return Card(system, corpus.name, corpus.fingerprint, {}, finished=True, digest=digest)
