"""Scores systems now, and stores the scores that may stand in the tables."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from core.data.corpus import Corpus
from core.errors import UserError
from core.evaluation import embeddings, empty_controls, replies_file, scores, store
from core.evaluation.results import Results
from core.systems import outside
from core.systems.condition import Condition
from core.systems.model_system import ModelSystem
from core.systems.system import System


@dataclass(frozen=True)
class Entry:
    """One system to score."""

    condition: Condition
    system: System
    written: Sequence[str] | None = None  # its replies, if it wrote them elsewhere
    as_tuned: bool = True  # False if it adapts otherwise than its run does

    @classmethod
    def from_file(cls, corpus: Corpus, path: Path, name: str, validation: bool) -> "Entry":
        condition = Condition(outside.system_id(name))
        written = replies_file.read(corpus, path, _speakers(corpus, validation))
        card = outside.card(corpus, name, "\0".join(written).encode())
        return cls(condition, outside.Outside(card, corpus, None, name), written)

    def adapting(self, steps: int | None, alpha: float | None) -> "Entry":
        """With other steps or another step size, and a label that can't pass for the run's."""
        if not self.system.recipe.takes_steps:
            name = self.condition.system
            raise UserError(f"{name} takes no gradient steps. Leave out --alpha and --steps.")
        card = self.system.card
        steps = card.inner_steps if steps is None else steps
        alpha = card.alpha if alpha is None else alpha
        system = replace(self.system, card=replace(card, alpha=alpha, inner_steps=steps))
        run = "+".join(filter(None, [self.condition.run, f"steps{steps}", f"alpha{alpha:g}"]))
        return Entry(replace(self.condition, run=run), system, as_tuned=False)


def evaluate(
    corpus: Corpus, entries: Sequence[Entry], quick: bool, validation: bool, replacing: bool
) -> Results:
    """`quick` measures only likelihoods. `replacing` lets an outside system take a used name."""
    keep, speakers = not (quick or validation), _speakers(corpus, validation)
    for entry in entries:
        _check(entry, quick)
        lack = empty_controls.shortage(corpus, tuple(speakers), entry.condition.friends)
        if lack and lack.total:
            raise UserError(lack.sentence)
        if keep and not replacing and _superseded(entry.system):
            raise UserError(
                f"{corpus.name} has scores of another {entry.condition.system}, or of another "
                "version of it. Give this one another --name, or add --replace."
            )
    found = Results(corpus.name)
    for entry in entries:
        condition, system = entry.condition, entry.system
        label, origin = str(condition), scores.origin(system)
        found.origins[str(condition.plain)] = origin
        if entry.written is None:
            measure = scores.likelihood if quick else scores.measure
            result = measure(system, speakers, condition.friends)
            found.replies[label] = replace(result, cut_at=origin.max_tokens)
        else:
            found.replies[label] = scores.of_replies(corpus, speakers, entry.written)
        with_gamma = system.recipe.prior and not (condition.control or quick)
        if with_gamma and isinstance(system, ModelSystem):
            found.gamma[label] = embeddings.gamma(system, speakers)
        if keep and system.card.finished and entry.as_tuned:
            table = found.replies[label].table()
            store.write(corpus.name, "replies", condition.control, origin, table)
            if label in found.gamma:
                store.write(corpus.name, "gamma", "", origin, found.gamma[label])
            for file in _superseded(system):
                file.path.unlink()
    return found


def _speakers(corpus: Corpus, validation: bool) -> Sequence[str]:
    return corpus.validation_newcomers if validation else corpus.newcomers


def _check(entry: Entry, quick: bool) -> None:
    condition, system = entry.condition, entry.system
    if condition.shots is not None or condition.training_speakers:
        raise UserError(f"`friendshot reproduce` measures {condition}, and `results` shows it.")
    if condition.friends == "earlier" and not system.recipe.reads_friends_messages:
        raise UserError(f"{condition.system} reads no message of a friend, earlier or later.")
    if quick and not system.has_likelihood:
        raise UserError(f"{condition.system} has no likelihood. Leave out --quick.")


def _superseded(system: System) -> list[store.File]:
    """An outside system has no runs to tell its versions apart, so a name holds only one."""
    if not isinstance(system, outside.Outside):
        return []
    return store.other_versions(system.corpus.name, scores.origin(system))
