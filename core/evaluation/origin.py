"""One record of all that a score depends on, and the signature that it prints as."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from core.evaluation.plan import WITH_TURNS
from core.systems.hyperparameters import hyperparameters
from core.systems.recipe import OUTSIDE
from core.systems.recipes import recipe_of
from core.workspace.runs import Card

_DIGITS = 8  # of a digest in a signature
# Neither changes a score once the weights are given.
_IDLE_SETTINGS = ("preset", "seed")


@dataclass(frozen=True)
class Origin:
    """What was scored, and how: all that a table needs, as the weights may be long gone.

    An empty text stands for what the system lacks, or what was not recorded with its scores.
    """

    system: str
    name: str
    fingerprint: str  # of the corpus
    digest: str  # of the weights, or of the code of a system that has none
    alpha: float
    inner_steps: int
    processors: dict[str, float]
    evaluation: str  # its settings
    preset: str
    settings: dict[str, Any]  # its hyperparameters
    parameters: int
    tokenizer: str  # perplexities compare only where this is the same
    bound: bool  # its perplexity is an upper bound
    lm: str = ""  # the pretrained language model
    revision: str = ""  # of that model's weights
    lm_version: str = ""  # of all its files, the configuration and the tokenizer among them
    sampling: str = ""
    precision: str = ""
    search: int = 0  # as on the card
    version: str = ""  # of Friendshot; `evaluation` changes when a release outdates scores

    @property
    def title(self) -> str:
        """The system's name in tables. With an output bias, which the paper lacks, it says so."""
        if recipe_of(self.system).takes_any_lm:
            return f"{self.name} ({self.lm_title})"
        biased = "logit_bias" in self.processors
        return self.name.removesuffix("+bias") + "+bias" if biased else self.name

    @property
    def lm_title(self) -> str:
        """The last part of the model's name, as a folder's says where its owner keeps things."""
        return PurePath(self.lm).name

    @property
    def earlier_turns(self) -> bool:
        """Whether the system read the conversation before each query when it was scored."""
        recipe = recipe_of(self.system)
        if recipe.marks_turns:
            return self.evaluation.endswith(WITH_TURNS)
        return recipe.earlier_turns and recipe.group != OUTSIDE  # which are only offered them

    @property
    def own_sampling(self) -> bool:
        """Whether the replies are sampled otherwise than the paper's top-k."""
        return recipe_of(self.system).own_sampling

    @property
    def max_tokens(self) -> int:
        """How many tokens of a real reply were scored, or 0 if that is not known."""
        return recipe_of(self.system).scored_tokens(self.settings)

    @property
    def signature(self) -> str:
        """The record in one line, as in `system:paml|weights:0f3a…|precision:fp32|…`."""
        return signature([self])

    @property
    def id(self) -> str:
        """A digest of all that tells these scores from others, which names their files."""
        return _digest([self._identity, *self.details])

    @property
    def run_id(self) -> str:
        """A digest of the tuned weights, the corpus and the evaluation. Series list runs by it."""
        return _digest([self.system, self.fingerprint, self.digest, _tuned(self), self.evaluation])

    def agrees_with(self, other: "Origin") -> bool:
        """Whether both are of one model, scored in one way, as far as each was recorded."""
        details = map(_agree, self.details, other.details)
        same_run = (self.run_id, self.lm) == (other.run_id, other.lm)
        return same_run and all(details) and _same_settings(self.settings, other.settings)

    def is_of(self, card: Card) -> bool:
        """Whether these are scores of the run that has this card."""
        weights = [(each.system, each.fingerprint, each.digest) for each in (self, card)]
        return (
            weights[0] == weights[1]
            and _tuned(self) == _tuned(card)
            and self.lm == (recipe_of(card.system).language_model(card.config) or "")
            and _agree(self.revision, card.revision)
            and _same_settings(self.settings, hyperparameters(card.system, card.config))
        )

    def fields(self) -> dict[str, str]:
        """The parts of the signature, by name."""
        tuned = {"steps": self.inner_steps, "alpha": self.alpha} if self.inner_steps else {}
        model = self.lm_title + f"@{self.lm_version[:_DIGITS]}" * bool(self.lm_version)
        evaluation = (part.partition(":") for part in self.evaluation.split("|"))
        return {
            "system": self.system,
            "weights" if self.preset else "code": self.digest[:_DIGITS],
            "tuned": ",".join(f"{n}={v:g}" for n, v in (tuned | self.processors).items()),
            "lm": model,
            "precision": self.precision or "unrecorded" * bool(self.sampling),
            "sampling": self.sampling,
            "max_tokens": str(self.max_tokens or ""),
            "corpus": self.fingerprint[:_DIGITS],
            **{name: value or "yes" for name, _, value in evaluation},
            "version": self.version,
        }

    @property
    def _identity(self) -> tuple[str, str, list[tuple[str, Any]]]:
        settings = (each for each in self.settings.items() if each[0] not in _IDLE_SETTINGS)
        return self.run_id, self.lm, sorted(settings)

    @property
    def details(self) -> tuple[str, ...]:
        """The parts that a record may lack. A missing one agrees with any value."""
        return self.revision, self.lm_version, self.sampling, self.precision


def signature(origins: Iterable[Origin]) -> str:
    """One line for a table's systems. A part in which they differ lists each value once.

    What belongs to a single run is left out if there are several.
    """
    each = [origin.fields() for origin in origins]
    left_out = ("system", "weights", "code", "tuned") if len(each) > 1 else ()
    names = dict.fromkeys(name for fields in each for name in fields if name not in left_out)
    values = {n: dict.fromkeys(filter(None, (fields.get(n) for fields in each))) for n in names}
    return "|".join(f"{name}:{'/'.join(seen)}" for name, seen in values.items() if seen)


def _tuned(scored: Card | Origin) -> tuple[float, int, list[tuple[str, float]]]:
    return float(scored.alpha), scored.inner_steps, sorted(scored.processors.items())


def _agree(one: str, other: str) -> bool:
    return one == other or not (one and other)


def _same_settings(one: dict[str, Any], other: dict[str, Any]) -> bool:
    return all(one[n] == other[n] for n in one.keys() & other.keys() if n not in _IDLE_SETTINGS)


def _digest(parts: list[Any]) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:12]
