"""`friendshot evaluate`: scores one system and any rival, and stores complete test scores."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from core.data.corpus import Corpus
from core.errors import Stopped, UserError
from core.evaluation import embeddings, empty_controls, plan, replies_file, results, scores, store
from core.evaluation.result import Result
from core.evaluation.results import Results
from core.systems import outside
from core.systems.condition import Condition, split_control
from core.systems.opening import Opener
from core.systems.recipes import PRETRAINED, RECIPES, on_backbone
from core.systems.system import System


@dataclass(frozen=True, kw_only=True)
class Request(Opener):
    """What to score, and how. These are the flags of `friendshot evaluate`."""

    system: str | outside.Writer | None = None  # a label or a callable; by default PCM+TA
    replies: Sequence[Path] = ()  # in place of a system: its files, one for each training seed
    friends: str = "real"  # or a control
    against: str | None = None  # the label of a rival, for a paired test
    quick: bool = False  # measure only likelihoods, and store nothing
    validation: bool = False  # use the validation newcomers, and store nothing
    replace: bool = False  # let an outside system take a name that has other scores
    alpha: float | None = None  # the step size of adaptation, in place of the run's own
    steps: int | None = None  # and the number of its steps

    @property
    def stores(self) -> bool:
        """Whether the scores may be stored: only if they are of every metric on test newcomers."""
        return not (self.quick or self.validation)

    def speakers(self, corpus: Corpus) -> Sequence[str]:
        return corpus.validation_newcomers if self.validation else corpus.newcomers


@dataclass(frozen=True)
class _Entry:
    """One system to score."""

    condition: Condition
    system: System
    files: Sequence[replies_file.Replies] = ()  # its replies, if it wrote them elsewhere
    as_tuned: bool = True  # False if the request overrides the run's α or steps


def evaluate(corpus: Corpus, request: Request) -> Results:
    """Score the requested system and any rival, store what may be stored, and return the results.

    A rival that is an outside system which can't be run here is read from its stored scores.
    """
    stored = _stored_rival(corpus, request)
    entries = _entries(corpus, request, [request.against] if request.against and not stored else [])
    _require_distinct(entries, stored)
    for entry in entries:
        _check(entry, request)
    scored = Results(corpus.name)
    try:
        for entry in entries:
            _score(entry, request, scored)
    except KeyboardInterrupt:
        raise Stopped("Run the same command to go on." if request.endpoint else "") from None
    for entry in entries:
        if isinstance(entry.system, outside.Live):
            entry.system.forget()
    if stored:
        scored.origins = stored.origins | scored.origins
        scored.replies |= stored.replies
    return scored.on(PRETRAINED) if request.backbone == PRETRAINED else scored


def _entries(corpus: Corpus, request: Request, rivals: Sequence[str]) -> list[_Entry]:
    """Open the system that the request names, and then those with the labels `rivals`."""
    entries, labels, opener = [], [*rivals], request
    live: dict[str, System] = {}
    if request.replies or callable(request.system):
        entries, opener = [_given(corpus, request)], replace(request, name=None)
        if not request.replies:  # `against="mine@strangers"` then means this very callable
            live[entries[0].condition.system] = entries[0].system
    else:
        labels.insert(0, request.system or plan.OURS)
    opener.refuse_unused_lm(labels)
    live |= {s: named.open(corpus, resumable=True) for s, named in opener.live(labels).items()}
    for label in labels:
        name, control = split_control(label)
        if system := live.get(name) or live.get(name.lower()):
            entries.append(_Entry(Condition(system.card.system).under(control), system))
        else:
            condition = Condition.parse(on_backbone(label, request.backbone))
            system = opener.load(corpus, str(condition.plain)).for_batches()
            entries.append(_Entry(condition, system))
    first, *others = entries
    if request.friends != "real":
        first = replace(first, condition=first.condition.under(request.friends))
    if request.alpha is not None or request.steps is not None:
        first = _adapting(first, request.steps, request.alpha)
    return [first, *others]


def _given(corpus: Corpus, request: Request) -> _Entry:
    """Make the entry of an outside system that is given as a callable, or as files of replies."""
    system: System
    if callable(request.system) and not request.replies:
        system = outside.from_callable(corpus, request.system, request.name)
        return _Entry(Condition(system.card.system), system)
    if request.system or not request.name:
        raise UserError("--replies needs a --name, and takes no --system.")
    condition = Condition(outside.system_id(request.name))
    files = [replies_file.read(corpus, path, request.speakers(corpus)) for path in request.replies]
    if len({bool(file.scores) for file in files}) > 1:
        raise UserError('Only some of these files have "nll". Give it in all of them, or in none.')
    contents = ["\0".join([*file.texts, *map(repr, file.scores)]) for file in files]
    if len(set(contents)) < len(contents):
        raise UserError("Two of these files hold the same replies. Give each seed's file once.")
    card = outside.card(corpus, request.name, "\1".join(contents).encode())
    if request.friends != "real" and request.stores:
        # A control's replies differ from the system's own, and yet belong to the same version.
        if not (origin := results.load(corpus.name).origins.get(condition.system)):
            raise UserError(f"Score {request.name} with its real friends before its controls.")
        card = replace(card, digest=origin.digest)
    return _Entry(condition, outside.Outside(card, corpus, None, request.name), files)


def _adapting(entry: _Entry, steps: int | None, alpha: float | None) -> _Entry:
    """Override the entry's inner-loop steps or α, and put both in its label to set it apart."""
    if not entry.system.recipe.takes_steps:
        name = entry.condition.system
        raise UserError(f"{name} takes no gradient steps. Leave out --alpha and --steps.")
    card = entry.system.card
    steps = card.inner_steps if steps is None else steps
    alpha = card.alpha if alpha is None else alpha
    system = entry.system.with_card(alpha=alpha, inner_steps=steps)
    run = "+".join(filter(None, [entry.condition.run, f"steps{steps}", f"alpha{alpha:g}"]))
    return _Entry(replace(entry.condition, run=run), system, as_tuned=False)


def _stored_rival(corpus: Corpus, request: Request) -> Results | None:
    """The rival's stored scores, if it is an outside system that this command can't run."""
    if not request.against:
        return None
    rival = Condition.parse(request.against)
    if rival.run or rival.system in RECIPES or (rival.system == outside.CHAT and request.endpoint):
        return None
    if callable(request.system) and rival.system == _given(corpus, request).condition.system:
        return None
    stored, label = results.load(corpus.name), str(rival)
    if label not in stored.replies:
        return None
    if not request.stores:
        raise UserError(f"Only test replies of {label} are stored: no --quick or --validation.")
    origins, replies = {rival.system: stored.origin(label)}, {label: stored.replies[label]}
    return Results(corpus.name, origins, replies=replies)


def _require_distinct(entries: Sequence[_Entry], stored: Results | None) -> None:
    """Refuse two different systems of one name, whose scores would be mixed up."""
    first, last = entries[0], entries[-1]
    if first.condition.plain == last.condition.plain and first.system.card != last.system.card:
        raise UserError(f"Both are called {first.condition.system}. Give the first a --name.")
    if not stored:
        return
    if str(first.condition) in stored.replies:
        raise UserError(f"Both are called {first.condition}. Give the new one another --name.")
    namesake = stored.origins.get(first.condition.system)
    if namesake and namesake.digest != first.system.card.digest:
        raise UserError(
            f"The scores of {', '.join(stored.replies)} are of another version of "
            f"{first.condition.system}. Give this one another --name, or score both anew: name "
            "the control as --system does."
        )


def _check(entry: _Entry, request: Request) -> None:
    """Refuse what can't be measured or would replace other scores, before any work is done."""
    condition, system, corpus = entry.condition, entry.system, entry.system.corpus
    if condition.shots is not None or condition.training_speakers:
        raise UserError(f"`friendshot reproduce` measures {condition}, and `results` shows it.")
    if condition.friends == "earlier" and not system.recipe.reads_friends_messages:
        raise UserError(f"{condition.system} reads no message of a friend, earlier or later.")
    if request.quick and not (system.has_likelihood or any(file.scores for file in entry.files)):
        raise UserError(f"{condition.system} has no likelihood. Leave out --quick.")
    lack = empty_controls.shortage(corpus, request.speakers(corpus), condition.friends)
    if lack and lack.total:
        raise UserError(lack.sentence)
    if not request.stores or request.replace:
        return
    if _superseded(system):
        raise UserError(
            f"{corpus.name} has scores of another {condition.system}, or of another "
            "version of it. Give this one another --name, or add --replace."
        )
    from_files = entry.files and condition.control
    if from_files and store.holds(corpus.name, "replies", condition, scores.origin(system)):
        raise UserError(f"{corpus.name} has scores of {condition}. Add --replace to replace them.")


def _score(entry: _Entry, request: Request, into: Results) -> None:
    """Measure one system, and add its scores to `into`.

    They are also stored if the request allows it, the run is finished, and its α and steps are the
    tuned ones. That deletes the scores of an outside system's other versions.
    """
    condition, system, corpus = entry.condition, entry.system, entry.system.corpus
    label, origin, speakers = str(condition), scores.origin(system), request.speakers(corpus)
    if entry.files:
        by_seed = (scores.of_replies(corpus, speakers, *file) for file in entry.files)
        result = Result.over_seeds(dict(enumerate(by_seed)))
    else:
        measure = scores.likelihood if request.quick else scores.measure
        result = measure(system, speakers, condition.friends)
    into.origins[str(condition.plain)], into.replies[label] = origin, result
    if system.recipe.prior and not (condition.control or request.quick):
        into.gamma[label] = embeddings.gamma(system, speakers)
    if request.stores and system.card.finished and entry.as_tuned:
        store.write(corpus.name, "replies", condition.control, origin, result.table())
        if label in into.gamma:
            store.write(corpus.name, "gamma", "", origin, into.gamma[label])
        for file in _superseded(system):
            file.path.unlink()


def _superseded(system: System) -> list[store.ScoreFile]:
    """The score files of an outside system's other versions, as each name keeps only one."""
    if not isinstance(system, outside.Outside):
        return []
    origin = scores.origin(system)
    files = store.own_files(system.corpus.name, "replies", f"{origin.system}[.@]*")
    same_corpus = (file for file in files if file.origin.fingerprint == origin.fingerprint)
    return [file for file in same_corpus if not file.origin.agrees_with(origin)]
