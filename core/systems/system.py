"""A trained system: given a newcomer, it yields a persona after each adaptation step."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np
import torch
from numpy.typing import NDArray

from core.data.corpus import Corpus, Newcomer, Pair
from core.data.graph import Neighbourhood
from core.data.memories import Archive
from core.data.split import Ints
from core.data.tokenizer import Example, Tokenizer
from core.data.tokens import TrainingTokens
from core.errors import UserError
from core.learning import fast, habits, speaker_vectors
from core.learning.checkpoint import Card
from core.learning.device import pick_dtype
from core.learning.objectives import Objective
from core.learning.task_embedding import fit_vector
from core.models.batched import SharedWeights
from core.models.packing import Batch, pack
from core.models.pcm import Model, Task, prefix
from core.models.phrases import Phrases
from core.models.weights import Weights
from core.systems.persona import Persona, encode
from core.systems.recipes import RECIPES, Recipe

if TYPE_CHECKING:  # scikit-learn takes a second to import
    from core.data.retrieval import Retriever

MAX_STEPS = 1000
MAX_SHOTS = 500
_AT_ONCE = 256  # speakers in the aggregator, whose cost grows with the square of that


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

    def for_batches(self) -> "System":
        """The same in the precision of its training, if this machine is fast in it.

        bf16 compiles a kernel for each new shape, which pays only over many newcomers.
        """
        return replace(self, _dtype=pick_dtype(self.card.config.precision, self._model.device))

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
        return self._personas(newcomers, (), None)

    def embeddings(self, speakers: Sequence[str]) -> NDArray[np.float32] | None:
        """Training speakers' h_s, a row for each, if the system has any."""
        if not self._model.aggregator or not speakers:
            return None
        around = [self.neighbourhood(self.corpus.friends(speaker)) for speaker in speakers]
        return self.trained_embeddings(speakers, around)

    def neighbourhood(self, friends: Sequence[str]) -> Neighbourhood:
        return self.corpus.graph.around(self._training_numbers(friends))

    @torch.no_grad()
    def trained_embeddings(
        self, speakers: Sequence[str], around: Sequence[Neighbourhood]
    ) -> NDArray[np.float32]:
        """`embeddings`, with these neighbourhoods for the speakers' own."""
        table = self._model.aggregator
        assert table
        own = table.lookup(np.array(self._training_numbers(speakers))) * self._model.self_embedding
        parts = (slice(start, start + _AT_ONCE) for start in range(0, len(speakers), _AT_ONCE))
        return torch.cat([table(own[p], table.survey(around[p])) for p in parts]).cpu().numpy()

    def newcomer_embeddings(
        self, newcomers: Sequence[Newcomer], around: Sequence[Neighbourhood]
    ) -> NDArray[np.float32]:
        """Their personas' embeddings, with these neighbourhoods for their own."""
        steps = 0 if self.recipe.adapts == "model" else None  # such steps leave h_s alone
        found = [persona.embedding for persona in self._personas(newcomers, around, steps)]
        return np.array(found, np.float32)

    @property
    def _at_once(self) -> int:
        return int(getattr(self.card.config, (self.recipe.objective or Objective).at_once))

    def _personas(
        self, newcomers: Sequence[Newcomer], around: Sequence[Neighbourhood], steps: int | None
    ) -> Iterator[Persona]:
        size = self._at_once
        for part in (slice(start, start + size) for start in range(0, len(newcomers), size)):
            yield from deque(self._adapt(newcomers[part], steps, None, around[part]), maxlen=1)[0]

    @torch.inference_mode(False)  # adapting needs gradients, whatever mode the caller is in
    @torch.enable_grad()
    def _adapt(
        self,
        newcomers: Sequence[Newcomer],
        steps: int | None = None,
        alpha: float | None = None,
        around: Sequence[Neighbourhood] = (),
    ) -> Iterator[list[Persona]]:
        steps = self.card.inner_steps if steps is None else steps
        alpha = self.card.alpha if alpha is None else alpha
        if not (0 <= steps <= MAX_STEPS and 0 <= alpha < math.inf):
            raise UserError(f"steps runs from 0 to {MAX_STEPS}, and alpha starts at 0.")
        if any(len(newcomer.support) > MAX_SHOTS for newcomer in newcomers):
            raise UserError(f"A support set can have {MAX_SHOTS} pairs at most.")
        model = self._model
        around = around or [self.neighbourhood(newcomer.friends) for newcomer in newcomers]
        encoders = [partial(self._encode, theirs.friends) for theirs in around]
        examples = [read(n.support) for read, n in zip(encoders, newcomers, strict=True)]
        if self.recipe.reads:
            yield list(map(self._reader, newcomers, encoders, examples, around))
            return
        loop = self._steps(pack(examples, model.device, self._dtype), around, alpha)
        for step, (weights, task) in enumerate(
            islice(loop, steps + 1 if self.recipe.adapts else 1)
        ):
            with torch.no_grad():
                both = task.h(weights) if task else None, prefix(task, weights)
            own = [[None] * len(newcomers) if rows is None else rows.split(1) for rows in both]
            personas = (
                Persona(step, model.backbone, self._tokenizer, read, weights.of(speaker), h, given)
                for speaker, (read, h, given) in enumerate(zip(encoders, *own, strict=True))
            )
            yield [self._with_habits(persona, self.card.habits) for persona in personas]

    @torch.no_grad()
    def _reader(
        self,
        newcomer: Newcomer,
        encoder: Callable[[Sequence[Pair]], list[Example]],
        support: list[Example],
        around: Neighbourhood,
    ) -> Persona:
        """A persona that has read the support set, and taken no step."""
        model, memory, cite, retrieved = self._model, None, None, []
        if model.memory:
            memories = self._archive.memories(support, around)
            memory = replace(model.memory(memories), sharpness=self.card.sharpness)
            cite = partial(self._archive.cite, memories, newcomer.support)
            wanted = self.card.config.prompt_replies * model.backbone.pretrained
            retrieved = memories.most_like_own(wanted)
        weights = model.backbone.read(Weights(model.phi(self._dtype)), support, retrieved)
        persona = Persona(
            0, model.backbone, self._tokenizer, encoder, weights, None, None, memory, cite
        )
        return self._with_phrases(persona, self.card.phrases)

    def _with_phrases(self, persona: Persona, strength: float) -> Persona:
        if not (strength and persona._memory):
            return persona
        blend = partial(self._phrases.blend, strength=strength)
        return replace(persona, _memory=replace(persona._memory, blend=blend))

    @cached_property
    def _phrases(self) -> Phrases:
        replies = self.corpus.pairs.response[: self.corpus.training_pairs]
        return Phrases(*self._tokens.joined(replies), self._tokenizer.size)

    def _with_habits(self, persona: Persona, strength: float) -> Persona:
        if not strength or persona._h is None:
            return persona
        bias = strength * persona._h.float() @ self._habits
        return replace(persona, _weights=Weights(persona._weights.values, bias))

    @cached_property
    def _habits(self) -> torch.Tensor:
        counts = self._tokens.word_counts()
        busiest = np.argsort(-counts.sum(1), kind="stable")[: habits.MOST_SPEAKERS]
        h = self.embeddings([self.corpus.speakers[number] for number in busiest])
        assert h is not None
        return habits.fit(h, counts[busiest]).to(self._model.device)

    @cached_property
    def _tokens(self) -> TrainingTokens:
        return TrainingTokens(self.corpus, self._tokenizer, self.card.config.max_tokens)

    @cached_property
    def _archive(self) -> Archive:
        return Archive(self._tokens)

    def _steps(
        self, support: Batch, around: Sequence[Neighbourhood], alpha: float
    ) -> Iterator[tuple[Weights, Task | None]]:
        """The weights and the task before the first step, and after each one."""
        model, task = self._model, None
        phi = {key: value.detach() for key, value in model.phi(self._dtype).items()}
        fit = partial(fit_vector, model, SharedWeights(phi), support)
        if table := model.aggregator:
            with torch.no_grad():
                friends = table.survey(around)
            task = Task(table, table.newcomer_start(friends), friends)
            while self.recipe.adapts == "vector":
                yield Weights(phi), task
                task = fit(task, alpha * speaker_vectors.LENGTH)
            task = fit(task, self.card.config.fit_step * model.self_embedding)
        for weights in fast.inner_loop(model, phi, support, task, alpha):
            yield weights, task

    def _encode(self, friends: Ints, pairs: Sequence[Pair]) -> list[Example]:
        examples = encode(self._tokenizer, pairs, self._model.backbone)
        return self.retriever(examples, friends) if self.retriever else examples

    @cached_property
    def retriever(self) -> "Retriever | None":
        if not self._model.backbone.reads_retrieved:
            return None
        from core.data.retrieval import Retriever

        return Retriever(self._tokens)

    def _training_numbers(self, speakers: Sequence[str]) -> list[int]:
        for speaker in speakers:
            if self.corpus.role(speaker) != "training":
                raise UserError(
                    f"{self.corpus.handle(speaker)} was not in training, so the model knows "
                    "nothing of them. Choose from the corpus's training speakers."
                )
        return [self.corpus.number(speaker) for speaker in speakers]
