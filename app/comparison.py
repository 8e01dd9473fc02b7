"""Has several systems answer one message, for the Compare page. Nothing here draws."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from app import access, models, naming, resources
from app.widgets import text
from core.analysis.cases import Answer
from core.analysis.marks import Mark, Overlaps, attributed
from core.data.corpus import Corpus, Newcomer, Pair
from core.errors import NotDownloaded, Unusable, UserError
from core.evaluation import plan
from core.evaluation.metrics import bits_per_byte
from core.evaluation.result import Result
from core.evaluation.results import Results
from core.settings import Sampling
from core.systems.condition import Condition
from core.systems.loading import trained_systems
from core.systems.outside import Live
from core.systems.persona import Score
from core.systems.recipe import OUTSIDE
from core.systems.recipes import plain_label, recipe_of
from core.systems.system import System

_WEIGHTS_GONE = "Its scores are stored, but its weights are not. To write new replies, train it:"
_NOT_LIVE = (
    "Only its replies to the test newcomers' held-out messages are stored. For others, start "
    "`friendshot app --system package.module:name` or, if it is a plug-in, "
    "`friendshot app --plugin FILE`"
)


@dataclass
class ReplyCard:
    """All that the page shows of one system. It is filled in as the system replies."""

    label: str
    name: str
    scores: Result | None = None  # over all test newcomers
    stored_bits: float | None = None  # per byte of this real reply, when the system was scored
    scored_bytes: int = 0  # how much of the real reply it scored, as most systems cut a long one
    share_read: float = 1  # of the message, as most systems read only the end of a long one
    state: Literal["busy", "done", "stored", "missing"] = "busy"
    reply: Sequence[Mark] | None = None  # as far as it has been generated
    answer: Answer | None = None  # the finished reply, as a pin or an export keeps it
    attribution: Sequence[Mark] = ()  # the reply again, marked by the system's own memory
    system: System | None = None  # that generated the reply
    remedy: str = ""  # why the system can't reply now, and the command that mends that

    @property
    def bits(self) -> float | None:
        """The bits per byte that the system needs for the speaker's real reply."""
        return self.answer.bits_per_byte if self.answer else None

    @property
    def is_papers_method(self) -> bool:
        return Condition.parse(plain_label(self.label)).system == plan.OURS

    def overall(self, metric: str) -> float | None:
        """The system's score over all test newcomers, if it has one on this metric."""
        return self.scores.value(metric) if self.scores and metric in self.scores.metrics else None


@dataclass
class Comparison:
    """One message to one speaker, which any system can be asked to answer."""

    corpus: Corpus
    speaker: str
    pair: Pair  # the message, with its earlier turns and its real reply if it has those
    sampling: Sampling
    results: Results  # every run's stored scores and replies
    pooled: Results  # the chosen backbone's scores, with seeds averaged, as Results shows them

    @property
    def newcomer(self) -> Newcomer:
        return self.corpus.newcomer(self.speaker)

    @property
    def overlaps(self) -> Overlaps:
        return resources.overlaps(self.corpus, self.newcomer)

    def generate(self, batch: Sequence[ReplyCard]) -> Iterator[None]:
        """Generate these systems' replies into their cards, and yield whenever they have grown.

        A system that can't reply gets its stored reply instead, or only the reason.
        """
        cards, systems = [], []
        for card in batch:
            try:
                systems.append(self._open(card.label))
                cards.append(card)
            except UserError as error:
                self._fall_back(card, error)
        if not cards:
            return
        try:
            for replies in models.replies(systems, self.newcomer, self.pair, self.sampling):
                for card, reply in zip(cards, replies, strict=True):
                    card.reply = [Mark(reply)]
                yield
            for card, system, reply in zip(cards, systems, replies, strict=True):
                self._finish(card, system, reply)
        except UserError as error:
            if len(cards) == 1:
                self._fall_back(cards[0], error)
                return
            for card in cards:  # one system's failure must not cost the others their replies
                yield from self.generate([card])

    def blank_card(self, label: str) -> ReplyCard:
        """A system's card before it has replied."""
        plain, stored = plain_label(label), self._stored_answer(label)
        # Voice's scored name has a language model in it, which need not be the one that runs now.
        name = naming.system_name(plain, None if recipe_of(label).is_voice else self.pooled)
        stored_bits = stored.bits_per_byte if stored else None
        return ReplyCard(label, name, self.pooled.replies.get(plain), stored_bits)

    def can_answer(self, label: str) -> bool:
        """Whether a system can generate a reply, or has a stored one to this message."""
        if label in models.live() or self._stored_answer(label):
            return True
        return label not in self.results.outside and models.can_reply(self.corpus, label)

    def missing_models(self, labels: Iterable[str]) -> set[str]:
        """The language models that these systems need, and that are not downloaded."""
        missing = set()
        for label in labels:
            if label in models.live() or models.can_reply(self.corpus, label):
                continue  # opening it would take a while, and find nothing missing
            try:
                self._open(label)
            except UserError as error:
                if isinstance(error, NotDownloaded):
                    missing.add(error.model)
        return missing

    def why_not_ready(self, label: str) -> str | None:
        """What keeps a system from opening, and the remedy. None if it opens."""
        try:
            self._open(label)
        except UserError as error:
            return self._remedy(label, error)
        return None

    def _open(self, label: str) -> System:
        if label in self.results.outside and label not in models.live():
            raise UserError(_NOT_LIVE)
        return models.system(self.corpus, label)

    def _finish(self, card: ReplyCard, system: System, reply: str) -> None:
        """Mark the words of a whole reply, score the real one, and record how both were made."""
        score, card.attribution = _score_and_attribution(system, self.speaker, self.pair, reply)
        bits = bits_per_byte(sum(score.losses), score.bytes) if score else None
        card.scored_bytes = score.bytes if score else 0
        card.share_read = self._share(system.as_read(self.newcomer, self.pair))
        marks = tuple(models.shared_words(system, self.newcomer, self.pair.query, reply))
        run, digest = system.run.name if system.run else None, system.card.digest
        name, scored = self.results.name(card.label), self.results.origins.get(card.label)
        answer = Answer(card.label, name, digest, self.sampling, marks, bits, run)
        if isinstance(system, Live):
            sampling = replace(self.sampling, **system.unread)
            answer = replace(answer, sampling=sampling, source=system.source)
            if scored and scored.digest != digest:  # the scores are of another version of its code
                card.scores = None
        elif system.recipe.is_voice:
            if scored and scored.lm != system.language_model:  # the scores are of another model
                card.scores, answer = None, replace(answer, name=card.name)
            if lm := access.launch().lm:
                answer = replace(answer, lm=text.model_name(lm) if access.read_only() else lm)
        card.state, card.system, card.answer, card.reply = "done", system, answer, marks

    def _fall_back(self, card: ReplyCard, error: UserError) -> None:
        """Fill the card of a system that can't generate, with its stored reply if there is one."""
        card.remedy = self._remedy(card.label, error)
        card.answer = self._stored_answer(card.label)
        card.state = "stored" if card.answer else "missing"
        card.reply = card.answer.reply if card.answer else None
        if card.answer:
            catalogue = resources.catalogue(self.corpus, self.results)
            card.share_read = self._share(catalogue.as_read(card.label, self.pair))
        if card.bits is not None:
            likelihoods = self.results.replies[card.label].statistics["likelihood"]
            card.scored_bytes = int(likelihoods[self._row, 0, 2])

    def _share(self, read: Pair) -> float:
        """The share of the message that a system read. Tokenizers change white space only."""
        kept, whole = (len("".join(pair.query.split())) for pair in (read, self.pair))
        return kept / whole if kept < whole else 1

    @property
    def _row(self) -> int:
        """The row of this held-out message in every system's stored scores."""
        place = self.speaker, self.corpus.held_out(self.speaker).index(self.pair)
        return resources.catalogue(self.corpus, self.results).places.index(place)

    def _stored_answer(self, label: str) -> Answer | None:
        """The reply that a system gave to this message when it was scored, if there is one."""
        held_out = self.corpus.held_out(self.speaker)
        is_scored = label in self.results.replies and self.speaker in self.corpus.newcomers
        if not (is_scored and self.pair in held_out):
            return None
        catalogue = resources.catalogue(self.corpus, self.results)
        answer = catalogue.stored(self._row, label, self.overlaps)
        return answer if answer.sampling else None

    def _remedy(self, label: str, error: UserError) -> str:
        """An error as a card words it, with any command between backticks."""
        if access.read_only() or not isinstance(error, Unusable):
            return text.explanation(error).replace("`.", "`")  # a command gets a line of its own
        is_gone = label in self.results.replies and label not in trained_systems(self.corpus)
        return f"{_WEIGHTS_GONE if is_gone else error.problem} `{error.command}`"


def in_batches(cards: Sequence[ReplyCard], pcm_ta_first: bool) -> list[list[ReplyCard]]:
    """Split cards into the batches that generate together, and put the quickest batch first.

    Heads share each pass of their language model, so they are one batch, and any other system is a
    batch by itself. With `pcm_ta_first`, PCM+TA goes ahead alone, so that one card is filled while
    the other systems still adapt to a new speaker.
    """
    ahead = next((card for card in cards if card.is_papers_method and pcm_ta_first), None)
    others = [card for card in cards if card is not ahead]
    heads = [card for card in others if recipe_of(card.label).shares_passes]
    alone = [[card] for card in others if not recipe_of(card.label).shares_passes]
    batches = sorted(filter(None, [heads, *alone]), key=_slowness)
    return [[ahead], *batches] if ahead else batches


def _slowness(batch: Sequence[ReplyCard]) -> tuple[bool, ...]:
    """A key that sorts batches from the quickest to the slowest."""
    recipe = recipe_of(batch[0].label)
    return (
        recipe.effort.slow,  # it runs a pretrained language model
        recipe.effort.slow and not recipe.shares_passes,
        recipe.is_voice,  # voice has a larger model to load
        recipe.group == OUTSIDE,
        recipe.takes_steps,  # gradient steps take longer than prefilling a prompt
    )


@models.cached(500)
def _score_and_attribution(
    system: System, speaker: str, pair: Pair, reply: str
) -> tuple[Score | None, list[Mark]]:
    """A system's losses on the real reply, and which words of `reply` its memory gave."""
    persona = models.persona(system, system.corpus.newcomer(speaker))
    score = persona.score([pair])[0] if pair.response and system.has_likelihood else None
    attributions = persona.explain(pair.query, reply) if system.recipe.memory else []
    return score, attributed(system.corpus, attributions)
