"""One speaker's adaptation as the Adapt page shows it, worked out once for all visitors."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from threading import Lock

from app import models
from core.data.corpus import Newcomer, Pair
from core.errors import NotDownloaded, Unusable
from core.evaluation import trace
from core.evaluation.trace import Curves, Snapshot
from core.settings import Sampling
from core.systems.persona import Diverged, Persona, stream_together
from core.systems.recipes import on_backbone
from core.systems.system import System

_SLOW_STEPS = 2  # shown of a system whose every step goes back through a language model


@dataclass(frozen=True)
class Course:
    """A system's adaptation to one speaker, as far as it has been scored.

    `validation` has the stored curves of the same system on the validation newcomers, if any.
    """

    system: System
    newcomer: Newcomer
    alpha: float
    validation: Curves | None
    snapshots: tuple[Snapshot, ...] = ()
    personas: tuple[Persona, ...] = ()  # one for each snapshot, if they are kept
    replies: tuple[str, ...] = ()  # one for each snapshot, as far as they are generated
    streaming: bool = False  # the replies may yet grow
    blew_up: bool = False  # the step after its last snapshot left the weights unusable

    @property
    def stages(self) -> list[trace.Stage]:
        return [snapshot.stage for snapshot in self.snapshots]

    @property
    def tuned(self) -> Snapshot:
        """The snapshot of the stage at which the system would stop."""
        return self.snapshots[self.stages.index(trace.tuned_stage(self.system, self.stages))]

    def reply_at(self, stage: trace.Stage) -> str:
        """The reply at that stage as a page may show it, or dots until it is generated."""
        if (place := self.stages.index(stage)) >= len(self.replies):
            return "…"
        return self.system.corpus.shown(self.replies[place], unfinished=self.streaming)


def usual_steps(system: System) -> int:
    """How many gradient steps Adapt shows at first: enough to overfit, unless they are slow."""
    return _SLOW_STEPS if system.recipe.effort.slow_steps else trace.steps_to_overfit(system)


def usual_newcomer(system: System, speaker: str) -> Newcomer:
    """The speaker as Adapt first shows them: their support set and their usual friends."""
    corpus = system.corpus
    shots = min(trace.later_replies(corpus, speaker)[1], corpus.shots)
    friends = system.friends(Newcomer(friends=corpus.friends(speaker)))
    return Newcomer(corpus.history(speaker, shots), tuple(friends))


def scored(
    system: System,
    newcomer: Newcomer,
    held_out: tuple[Pair, ...],
    steps: int,
    alpha: float,
    on_support: bool = True,
) -> Iterator[Course]:
    """Adapt a system to a newcomer, and yield the course so far after scoring each stage.

    Stages that another page or the warming has already scored come at once. `on_support=False`
    scores only the held-out replies.
    """
    validation = trace.recorded(system)
    for course in _scoring(system, newcomer, held_out, steps, alpha, on_support):
        yield replace(course, validation=validation)


def answered(course: Course, asked: Pair, sampling: Sampling) -> Iterator[Course]:
    """Generate each stage's reply to a message, and yield the course as the replies grow.

    Replies that were generated before are whole at once.
    """
    system, newcomer, alpha, last = course.system, course.newcomer, course.alpha, course.stages[-1]
    if kept := _kept_replies(system, newcomer, alpha, repr(last), asked, sampling):
        yield replace(course, replies=tuple(kept))
        return
    if system.recipe.shares_passes:
        for generated in stream_together(course.personas, asked, **vars(sampling)):
            yield (course := replace(course, replies=tuple(generated), streaming=True))
        yield replace(course, streaming=False)
    else:
        made_again = trace.personas_by_stage(system, [newcomer], last.count, alpha)
        for persona in course.personas or (persona for _, (persona,) in made_again):
            reply = persona.reply(asked.query, context=asked.context, **vars(sampling))
            yield (course := replace(course, replies=(*course.replies, reply)))
    kept[:] = course.replies


def rivals(own: Course, held_out: tuple[Pair, ...]) -> Iterator[Course]:
    """Yield the courses of PCM+TA, PAML and Transformer+F on `own`'s speaker and backbone.

    Each takes its tuned steps. One that is not trained, or has other tokens, is left out.
    """
    system = own.system
    if not system.recipe.takes_steps or system.recipe.effort.slow_steps:
        return
    for name in (on_backbone(name, system.recipe.backbone_flag) for name in trace.COMPARED):
        if name != system.card.system:
            with suppress(Unusable, NotDownloaded):
                rival = models.system(system.corpus, name)
                tuned = rival.card.inner_steps, rival.card.alpha
                *_, course = scored(rival, own.newcomer, held_out, *tuned, on_support=False)
                if _comparable(course, own):
                    yield course


def warm(system: System, speaker: str) -> Iterator[Course]:
    """Score what Adapt first shows of a speaker, and yield after each stage and each rival."""
    newcomer, (held_out, _) = (
        usual_newcomer(system, speaker),
        trace.later_replies(system.corpus, speaker),
    )
    for course in scored(system, newcomer, held_out, usual_steps(system), system.card.alpha):
        yield course
    yield from rivals(course, held_out)


def _comparable(one: Course, other: Course) -> bool:
    """Whether two courses' losses are over the same tokens, as runs may tokenize otherwise."""
    if one.validation and other.validation and one.validation.tokens != other.validation.tokens:
        return False
    scores = zip(one.snapshots[0].held_out, other.snapshots[0].held_out, strict=True)
    return all(first.tokens == second.tokens for first, second in scores)


class _Scoring:
    """A course that is being scored. Any thread may score its next stage, and all then see it."""

    def __init__(self, begin: Callable[[], Iterator[Course]]) -> None:
        self._begin, self._stages, self._lock = begin, begin(), Lock()
        self._latest: Course | None = None

    def __iter__(self) -> Iterator[Course]:
        seen = None
        while (latest := self._after(seen)) and latest is not seen:
            yield (seen := latest)

    def _after(self, seen: Course | None) -> Course | None:
        """The latest course, after scoring one more stage if the caller has `seen` that one."""
        with self._lock:
            if self._latest is None or self._latest is seen:
                try:
                    self._latest = next(self._stages, self._latest)
                except Exception:  # a generator that has failed would pass for a finished one
                    self._stages, self._latest = self._begin(), None
                    raise
            return self._latest


@models.cached(12)  # fifteen personas of a head take 40 MB
def _scoring(
    system: System,
    newcomer: Newcomer,
    held_out: tuple[Pair, ...],
    steps: int,
    alpha: float,
    on_support: bool,
) -> _Scoring:
    def stage_by_stage() -> Iterator[Course]:
        course = Course(system, newcomer, alpha, None)
        snapshots = trace.follow(system, newcomer, held_out, steps, alpha, on_support)
        try:
            for snapshot, persona in snapshots:
                # A small model's persona is a copy of all its weights, and is quick to make again.
                personas = (*course.personas, persona) if system.recipe.effort.slow else ()
                course = replace(course, snapshots=(*course.snapshots, snapshot), personas=personas)
                yield course
        except Diverged:
            yield replace(course, blew_up=True)

    return _Scoring(stage_by_stage)


@models.cached(500)
def _kept_replies(system: System, *view: object) -> list[str]:
    """The cache's list for one view's replies. It is empty until `answered` has them all."""
    return []
