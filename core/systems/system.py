"""A trained system: given a newcomer, it yields a persona after each adaptation step."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from core.data.corpus import Corpus, Newcomer
from core.data.graph import Neighbourhood
from core.data.tokenizer import Tokenizer
from core.errors import UserError
from core.learning import fast
from core.learning.checkpoint import Card
from core.learning.task_embedding import task_embedding
from core.models.batched import SharedWeights
from core.models.packing import Batch, pack
from core.models.pcm import Model
from core.systems.persona import Persona, encode
from core.systems.recipes import RECIPES, Recipe

MAX_STEPS = 1000
MAX_SHOTS = 500


@dataclass(frozen=True, eq=False)
class System:
    """Read-only, and safe to share between threads."""

    card: Card
    corpus: Corpus = field(repr=False)
    _model: Model = field(repr=False)
    _tokenizer: Tokenizer = field(repr=False)
    bundled: bool = False  # shipped with Friendshot, not trained in the workspace
    _dtype: torch.dtype | None = field(default=None, repr=False)

    @property
    def recipe(self) -> Recipe:
        return RECIPES[self.card.system]

    def persona(
        self, newcomer: Newcomer, *, steps: int | None = None, alpha: float | None = None
    ) -> Persona:
        """Adapt to a newcomer. `steps` and `alpha` default to what did best in validation."""
        return deque(self.adapt(newcomer, steps=steps, alpha=alpha), maxlen=1)[0]

    def adapt(
        self, newcomer: Newcomer, *, steps: int | None = None, alpha: float | None = None
    ) -> Iterator[Persona]:
        """The persona before the first gradient step, and after each one."""
        return (personas[0] for personas in self._adapt([newcomer], steps, alpha))

    def personas(self, newcomers: Sequence[Newcomer]) -> Iterator[Persona]:
        """`persona` for each newcomer, but faster, as several adapt at once."""
        size = self.card.config.speakers_at_once
        for start in range(0, len(newcomers), size):
            yield from deque(self._adapt(newcomers[start : start + size]), maxlen=1)[0]

    @torch.no_grad()
    def embeddings(self, speakers: Sequence[str]) -> NDArray[np.float32] | None:
        """Training speakers' h_s, a row for each, if the system has any."""
        aggregator = self._model.aggregator
        if not aggregator or not speakers:
            return None
        own = aggregator.lookup(np.array(self._training_numbers(speakers)))
        around = aggregator.survey([self._around(self.corpus.friends(s)) for s in speakers])
        h: Tensor = aggregator(own * self._model.self_embedding, around)
        return h.cpu().numpy()

    @torch.inference_mode(False)  # adapting needs gradients, whatever mode the caller is in
    @torch.enable_grad()
    def _adapt(
        self, newcomers: Sequence[Newcomer], steps: int | None = None, alpha: float | None = None
    ) -> Iterator[list[Persona]]:
        steps = self.card.inner_steps if steps is None else steps
        alpha = self.card.alpha if alpha is None else alpha
        if not (0 <= steps <= MAX_STEPS and 0 <= alpha < math.inf):
            raise UserError(f"steps runs from 0 to {MAX_STEPS}, and alpha starts at 0.")
        if any(len(newcomer.support) > MAX_SHOTS for newcomer in newcomers):
            raise UserError(f"A support set can have {MAX_SHOTS} pairs at most.")
        model, tokenizer = self._model, self._tokenizer
        examples = [encode(tokenizer, n.support, model.backbone.max_tokens) for n in newcomers]
        support = pack(examples, model.device, self._dtype)
        phi = {key: value.detach() for key, value in model.phi(self._dtype).items()}
        h = self._task_embedding(newcomers, support, SharedWeights(phi))
        with torch.no_grad():
            prefix = model.prefix(h)
        own = [[None] * len(newcomers) if rows is None else rows.split(1) for rows in (h, prefix)]
        loop = fast.inner_loop(model, phi, support, prefix, alpha)
        for step, weights in enumerate(islice(loop, steps + 1 if self.recipe.adapts else 1)):
            yield [
                Persona(step, model.backbone, tokenizer, weights.of(speaker), *rows)
                for speaker, rows in enumerate(zip(*own, strict=True))
            ]

    def _task_embedding(
        self, newcomers: Sequence[Newcomer], support: Batch, weights: SharedWeights
    ) -> Tensor | None:
        model = self._model
        if not model.aggregator:
            return None
        with torch.no_grad():
            around = model.aggregator.survey([self._around(n.friends) for n in newcomers])
        blank = around.vectors.new_zeros(len(newcomers), model.backbone.width)
        fit_step = self.card.config.fit_step
        return task_embedding(model, weights, support, blank, around, fit_step).detach()

    def _around(self, friends: Sequence[str]) -> Neighbourhood:
        return self.corpus.graph.around(self._training_numbers(friends))

    def _training_numbers(self, speakers: Sequence[str]) -> list[int]:
        for speaker in speakers:
            if self.corpus.role(speaker) != "training":
                raise UserError(
                    f"{self.corpus.handle(speaker)} was not in training, so the model knows "
                    "nothing of them. Choose from the corpus's training speakers."
                )
        return [self.corpus.number(speaker) for speaker in speakers]
