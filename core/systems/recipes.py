"""The table of systems. No other code branches on a system's id."""

from dataclasses import dataclass, replace

import torch

from core.errors import UserError
from core.learning.config import Config
from core.learning.objectives import Objective, Pooled, Supervised
from core.models.aggregator import Aggregator
from core.models.pcm import Model
from core.models.transformer import Transformer


@dataclass(frozen=True)
class Recipe:
    name: str  # as in the paper
    summary: str
    start: str | None = "pooled"  # the system whose weights it starts from
    objective: type[Objective] | None = Objective  # None keeps the start's weights
    adapts: bool = True  # takes gradient steps on a newcomer's support set
    aggregator: bool = False
    self_embedding: bool = False

    def starts_from(self, config: Config) -> str | None:
        """None is a random start."""
        return self.start if config.from_pooled or not self.objective else None

    def build(self, config: Config, vocabulary: int, speakers: int) -> Model:
        """A model with random weights, the same for the same seed."""
        rng = torch.Generator().manual_seed(config.seed)
        shape = config.width, config.layers, config.heads, config.max_tokens
        transformer = Transformer(vocabulary, *shape, rng)
        aggregator = Aggregator(speakers, config.width, rng) if self.aggregator else None
        return Model(transformer, aggregator, self.self_embedding)


_OURS = Recipe(
    "PCM+TA",
    "MAML, with a prior from the newcomer's friends and their own replies.",
    aggregator=True,
    self_embedding=True,
)

RECIPES = {
    "pcm-ta": _OURS,
    "pcm-ta-no-selfemb": replace(
        _OURS,
        name="PCM+TA\N{MINUS SIGN}SelfEmb",
        summary="MAML, with a prior from the newcomer's friends alone.",
        self_embedding=False,
    ),
    "paml": Recipe("PAML", "MAML: weights that were trained to be adapted. It ignores friends."),
    "transformer-f": Recipe(
        "Transformer+F",
        "The Transformer, fine-tuned on the support set. It ignores friends.",
        start="transformer",
        objective=None,
    ),
    "transformer": Recipe(
        "Transformer", "One set of weights for every speaker.", objective=Supervised, adapts=False
    ),
    "pooled": Recipe(
        "Pooled start",
        "The Transformer that the other systems start from.",
        start=None,
        objective=Pooled,
        adapts=False,
    ),
}


def recipe(system: str) -> Recipe:
    if system not in RECIPES:
        raise UserError(f"There is no system {system[:80]!r}. Choose from: {', '.join(RECIPES)}.")
    return RECIPES[system]
