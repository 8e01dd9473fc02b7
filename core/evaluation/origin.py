"""One record of all that a score depends on, and the signature that it prints as."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Any

from core.evaluation.metrics import LOSSES
from core.systems.hyperparameters import hyperparameters
from core.systems.recipe import OUTSIDE
from core.systems.recipes import RECIPES, recipe_of
from core.workspace.runs import Card

DIGITS = 8  # of a digest, where people read it
_METRICS_VERSION = 1  # raise it when a metric's statistics change, so that stored ones are redone
# Stored scores of `lm-prompt` and `lm-friends` say whether they were made with the earlier turns.
WITH_TURNS = "|turns"
# Neither of these settings changes a score once the weights are given.
_IDLE_SETTINGS = ("preset", "seed")


@dataclass(frozen=True)
class Origin:
    """The provenance of some scores: all that a table needs, as the weights may be long gone.

    An empty string stands for what the system lacks, or what was not recorded with its scores.
    """

    system: str
    name: str
    fingerprint: str  # of the corpus
    digest: str  # of the weights, or of the code of a system that has none
    alpha: float
    inner_steps: int
    processors: dict[str, float]
    evaluation: str  # as `evaluation_settings` gave them
    preset: str
    settings: dict[str, Any]  # the run's hyperparameters
    parameters: int
    tokenizer: str  # perplexities compare only where this is the same
    bound: bool  # whether the perplexity is only an upper bound
    lm: str = ""  # the pretrained language model
    revision: str = ""  # of that model's weights
    lm_version: str = ""  # of all the model's files, with its configuration and tokenizer
    sampling: str = ""
    precision: str = ""
    search: int = 0  # the version of the search that tuned the run
    version: str = ""  # of Friendshot; `evaluation` changes when a release outdates scores

    @property
    def title(self) -> str:
        """The name in tables, with `voice`'s model, or "+bias" as the paper has no logit bias."""
        if recipe_of(self.system).is_voice:
            return f"{self.name} ({self.lm_title})"
        biased = "logit_bias" in self.processors
        return self.name.removesuffix("+bias") + "+bias" if biased else self.name

    @property
    def lm_title(self) -> str:
        """The last part of the language model's name. A folder's whole path is private."""
        return PurePath(self.lm).name

    @property
    def earlier_turns(self) -> bool:
        """Whether the system read the conversation before each query when it was scored."""
        recipe = recipe_of(self.system)
        if recipe.marks_turns:
            return self.evaluation.endswith(WITH_TURNS)
        return recipe.earlier_turns and recipe.group != OUTSIDE  # which are only offered them

    @property
    def is_current(self) -> bool:
        """Whether the scores were made with today's evaluation settings and any plug-in's code."""
        if self.system not in RECIPES:  # an outside system can't be measured again
            return True
        today = evaluation_settings(self.system)
        same_way = self.evaluation in (today, today.removesuffix(WITH_TURNS))
        return same_way and RECIPES[self.system].has_code_of(self.settings)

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
        """A digest of everything that sets these scores apart, for use in their files' names."""
        settings = sorted(each for each in self.settings.items() if each[0] not in _IDLE_SETTINGS)
        return _digest([[self.run_id, self.lm, settings], *self.details])

    @property
    def run_id(self) -> str:
        """A digest of the system, corpus, weights, tuned values and evaluation settings.

        It is coarser than `id`, and is how `store.Seeds` refers to a run.
        """
        tuned = float(self.alpha), self.inner_steps, sorted(self.processors.items())
        return _digest([self.system, self.fingerprint, self.digest, tuned, self.evaluation])

    @property
    def details(self) -> tuple[str, ...]:
        """The fields that older scores may lack, which are compared only if both have them."""
        return self.revision, self.lm_version, self.sampling, self.precision

    def agrees_with(self, other: "Origin") -> bool:
        """Whether two origins have one model and evaluation, in every field that both recorded."""
        details = zip(self.details, other.details, strict=True)
        settings = (self.settings.keys() & other.settings.keys()).difference(_IDLE_SETTINGS)
        return (
            (self.run_id, self.lm) == (other.run_id, other.lm)
            and all(one == another for one, another in details if one and another)
            and all(self.settings[name] == other.settings[name] for name in settings)
        )

    def bounds(self, metric: str) -> bool:
        """Whether the score on this metric is only an upper bound."""
        return self.bound and metric in LOSSES

    def is_of(self, card: Card) -> bool:
        """Whether these are scores of the run that has this card."""
        lm = recipe_of(card.system).language_model(card.config) or ""
        return self.agrees_with(replace(self, lm=lm, **card_fields(card)))

    def fields(self) -> dict[str, str]:
        """The parts of the signature, by name."""
        tuned = {"steps": self.inner_steps, "alpha": self.alpha} if self.inner_steps else {}
        model = self.lm_title + f"@{self.lm_version[:DIGITS]}" * bool(self.lm_version)
        evaluation = (part.partition(":") for part in self.evaluation.split("|"))
        return {
            "system": self.system,
            "weights" if self.preset else "code": self.digest[:DIGITS],
            "tuned": ",".join(f"{n}={v:g}" for n, v in (tuned | self.processors).items()),
            "lm": model,
            "precision": self.precision or "unrecorded" * bool(self.sampling),
            "sampling": self.sampling,
            "max_tokens": str(self.max_tokens or ""),
            "corpus": self.fingerprint[:DIGITS],
            **{name: value or "yes" for name, _, value in evaluation},
            "version": self.version,
        }


def signature(origins: Iterable[Origin]) -> str:
    """One `name:value|…` line for these origins. Where they differ, values are joined by "/".

    The system, its weights or code, and its tuned values are left out unless all origins are alike.
    """
    each = [origin.fields() for origin in origins]
    several = any(fields != each[0] for fields in each)
    left_out = ("system", "weights", "code", "tuned") if several else ()
    names = dict.fromkeys(name for fields in each for name in fields if name not in left_out)
    values = {n: dict.fromkeys(filter(None, (fields.get(n) for fields in each))) for n in names}
    return "|".join(f"{name}:{'/'.join(seen)}" for name, seen in values.items() if seen)


def card_fields(card: Card) -> dict[str, Any]:
    """The fields of an `Origin` that a run's card decides."""
    settings = {}
    if card.config:  # which a system with nothing to train lacks
        settings = {"preset": card.config["preset"], **hyperparameters(card.system, card.config)}
    weights = {"system": card.system, "digest": card.digest, "revision": card.revision}
    tuned = {"alpha": card.alpha, "inner_steps": card.inner_steps, "processors": card.processors}
    return {**weights, **tuned, "fingerprint": card.fingerprint, "settings": settings}


def evaluation_settings(system: str) -> str:
    """The part of a score's signature that says how Friendshot measures that system today."""
    entry = recipe_of(system)
    effort, turns = entry.effort, WITH_TURNS if entry.marks_turns else ""
    matched = "all" if effort.matched_replies is None else effort.matched_replies
    return f"metrics:{_METRICS_VERSION}|replies:{effort.sampled_replies}|matched:{matched}{turns}"


def _digest(parts: list[Any]) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:12]
