"""Cases, which are queries with several systems' replies, and their search in stored results."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from core.analysis.marks import Mark, Overlaps
from core.data.corpus import Corpus, Pair
from core.data.redaction import SOMEONE
from core.data.split import Ints
from core.errors import UserError
from core.evaluation.intervals import Floats
from core.evaluation.plan import FRIEND_COUNTS, reply_seed
from core.evaluation.results import Results
from core.importing import classics
from core.settings import Sampling
from core.systems.condition import Condition
from core.systems.persona import spoken
from core.systems.recipes import recipe_of

_SHORT_TOKEN = 0.8  # of the mean token's bytes: hardly any long text has shorter ones throughout


@dataclass(frozen=True)
class Answer:
    """One condition's reply in a case, and all that it takes to make that reply again."""

    system: str  # the condition's label
    name: str
    digest: str  # of its weights
    sampling: Sampling | None  # None if only its likelihood was stored, and no reply
    reply: tuple[Mark, ...]
    bits_per_byte: float | None  # of the real reply, if there is one
    run: str | None = None  # the run that a bare label meant, as later training changes the default
    scored: bool = False  # written during the evaluation, in a batch and maybe in lower precision
    source: str | None = None  # how `--system` names it, if it is a live outside system
    lm: str | None = None  # how `--lm` names its language model, if that is not the default

    @property
    def text(self) -> str:
        return "".join(mark.text for mark in self.reply)


@dataclass(frozen=True)
class Case:
    """A message to a speaker, with the real reply, if any, and several systems' answers."""

    corpus: str
    speaker: str
    handle: str
    pair: Pair  # the response is empty for a typed query
    answers: tuple[Answer, ...]
    note: str = ""

    def redacted(self, corpus: Corpus) -> "Case":
        """The case with handles in place of members' names, as it may leave the workspace."""
        if corpus.is_redacted:  # redacting what a visitor typed would tell whose handle is whose
            return replace(self, speaker=corpus.public_id(self.speaker))
        hide = corpus.redactor

        def source(mark: Mark) -> str:
            friend, said, message = mark.source.partition(" said: ")
            if mark.kind == "friend" and corpus.has(friend):  # their handle may be a phone number
                friend = corpus.redacted.handle(friend)
            return hide(friend + said + message)

        def hidden(answer: Answer) -> Answer:
            texts = hide.pieces([mark.text for mark in answer.reply])
            marks = zip(texts, answer.reply, strict=True)
            return replace(answer, reply=tuple(Mark(t, m.kind, source(m)) for t, m in marks))

        speaker = handle = SOMEONE  # a pin may outlive its speaker
        if corpus.has(self.speaker):
            speaker, handle = corpus.public_id(self.speaker), corpus.redacted.handle(self.speaker)
        said, answers = self.pair, tuple(map(hidden, self.answers))
        pair = Pair(hide(said.query), hide(said.response), tuple(map(hide, said.context)))
        return Case(self.corpus, speaker, handle, pair, answers, hide(self.note))


class Catalogue:
    """Every held-out reply of the test newcomers, numbered as the results number them."""

    def __init__(self, corpus: Corpus, results: Results) -> None:
        self.corpus, self.results = corpus, results
        # For each row, the speaker and the reply's place among their held-out ones.
        self.places = [(s, n) for s in corpus.newcomers for n in range(len(corpus.rows(s, True)))]

    @cached_property
    def pairs(self) -> list[Pair]:
        return [pair for s in self.corpus.newcomers for pair in self.corpus.held_out(s)]

    def among(self, friends: str | None = None) -> Ints:
        """The rows whose speaker's number of friends is in a range of FRIEND_COUNTS, or all."""
        least, most = FRIEND_COUNTS[friends] if friends else (0, math.inf)
        counts = np.array([len(self.corpus.friends(speaker)) for speaker, _ in self.places])
        return np.flatnonzero((least <= counts) & (counts <= most))

    def labels(self) -> list[str]:
        """The conditions that have something to show of a case: a likelihood or a reply."""
        scored = self.results.replies
        return [
            s for s in self.results.labels() if "bpb" in scored[s].metrics or scored[s].written[0]
        ]

    def in_bits(self, first: str, second: str) -> bool:
        """Whether two conditions both have likelihoods. If not, they are compared by CIDEr."""
        return "bpb" in self.results.shared_metrics(first, second)

    def leads(self, first: str, second: str) -> Floats:
        """For each row, how many bits `first` saves over `second` on the real reply.

        Unless they compare `in_bits`, it is how much higher the CIDEr of its first reply is.
        """
        if not self.in_bits(first, second):
            a, b = (self.results.replies[s].statistics["cider"][:, 0, 0] for s in (first, second))
            return a - b
        a, b = (self.results.replies[s].statistics["likelihood"][:, 0] for s in (first, second))
        per_byte = b[:, 0] / b[:, 2].clip(1) - a[:, 0] / a[:, 2].clip(1)
        # Two tokenizers may cut a long reply at different places.
        return per_byte * np.minimum(a[:, 2], b[:, 2]) / math.log(2)

    def choose(self, labels: Sequence[str], row: int | None = None) -> int:
        """Check labels and a case's row, or find where the first label leads the second most."""
        known = self.labels()
        for label in (label for label in labels if label not in known):
            raise UserError(f"There is no case of {label[:80]!r}. Choose from: {', '.join(known)}.")
        if row is None:
            if len(set(labels[:2])) < 2:
                raise UserError("Name two different systems, or a case by its --number.")
            if not self.results.shared_metrics(*labels[:2]):
                raise UserError("Those two have no score in common. Name a case by its --number.")
            return int(self.leads(*labels[:2]).argmax())
        if not 0 <= row < len(self.places):
            raise UserError(f"Cases are numbered from 0 to {len(self.places) - 1}.")
        return row

    def containing(self, rows: Ints, text: str) -> Ints:
        """The rows whose query, real reply or speaker has the text, in any letter case."""
        wanted = text.strip().casefold()

        def has(row: int) -> bool:
            pair, handle = self.pairs[row], self.corpus.handle(self.places[row][0])
            return wanted in f"{pair.query}\n{pair.response}\n{handle}".casefold()

        return np.array(list(filter(has, rows)), np.int64)

    def stored(self, row: int, label: str, marked: Overlaps) -> Answer:
        """A condition's answer in a row, as it was stored when the condition was evaluated."""
        results, condition = self.results, Condition.parse(label)
        written = results.replies[label].written[row]
        reply = self.corpus.shown(spoken(self.corpus, written[0])) if written else ""
        as_read = partial(self.as_read, label)
        names = (name for name, key in results.aliases.items() if key == str(condition.plain))
        return Answer(
            label,
            results.name(label),
            results.origin(label).digest,
            Sampling(reply_seed(*self.places[row])) if written else None,
            tuple(marked(reply, self.pairs[row].query, recipe_of(label), as_read)),
            results.replies[label].bits_per_byte(row),
            Condition.parse(next(names, label)).run,
            scored=True,
        )

    def as_read(self, label: str, pair: Pair) -> Pair:
        """What a scored system kept of a long pair: the query's end, the reply's start.

        Its tokenizer may be gone, so this is a low estimate from the size of the scored tokens.
        """
        limit, result = self.results.origin(label).max_tokens, self.results.replies[label]
        if recipe_of(label).is_voice or not (limit and "ppl" in result.metrics):
            return pair
        totals = result.statistics["likelihood"].sum((0, 1))  # nats, tokens, bytes
        size = math.ceil((limit - 1) * _SHORT_TOKEN * totals[2] / totals[1])
        kept = pair.query.encode()[-size:], pair.response.encode()[:size]
        return Pair(kept[0].decode(errors="ignore"), kept[1].decode(errors="ignore"))

    def case(self, row: int, labels: Sequence[str]) -> Case:
        """A held-out reply as a case, with the stored answers of these conditions in order."""
        corpus, speaker = self.corpus, self.places[row][0]
        marked = Overlaps(corpus, corpus.newcomer(speaker))
        answers = tuple(self.stored(row, label, marked) for label in dict.fromkeys(labels))
        return Case(corpus.name, speaker, corpus.handle(speaker), self.pairs[row], answers)

    def rows_of(self, speaker: str, query: str) -> list[int]:
        """The rows in which a speaker answers a query, which may be given redacted."""
        hide = self.corpus.redactor
        return [
            row
            for row, (answerer, _) in enumerate(self.places)
            if answerer == speaker and query in (asked := self.pairs[row].query, hide(asked))
        ]

    def scored_reply(self, label: str, speaker: str, query: str, seed: int) -> str:
        """A condition's stored reply to a held-out query. The seed tells apart equal queries."""
        result, system = self.results.replies.get(self.results.find(label)), Condition.parse(label)
        if not result and system.run and system.system in self.results.origins:
            raise UserError(
                f"The scores of {label} are gone, as after `evaluate --replace`. Its export still "
                f"has that reply. For the current scores' reply, use --system={system.system}."
            )
        if not (result and all(result.written)):
            raise UserError(
                f"No replies of {label} on {self.corpus.name} are stored. Score it with "
                "`friendshot evaluate`, or leave --scored out to sample one."
            )
        if not (rows := self.rows_of(speaker, query)):
            raise UserError(
                f"That is no held-out message to {self.corpus.handle(speaker)}, so no reply to it "
                "was scored."
            )
        row = next((row for row in rows if reply_seed(*self.places[row]) == seed), rows[0])
        return spoken(self.corpus, result.written[row][0])


def typical_newcomer(corpus: Corpus) -> str:
    """The test newcomer that the app opens on, if possible with another newcomer within two steps.

    `classics` names its own. Elsewhere it is the one nearest to the median number of friends,
    among those who have any.
    """
    if classics.FIRST_SPEAKER in corpus.newcomers:
        return classics.FIRST_SPEAKER
    linked = [speaker for speaker in corpus.newcomers if corpus.friends(speaker)]
    by_friends = sorted(linked or corpus.newcomers, key=lambda s: len(corpus.friends(s)))
    places = sorted(range(len(by_friends)), key=lambda n: abs(n - len(by_friends) // 2))
    preferred = [by_friends[place] for place in places]
    return next((s for s in preferred if _is_near_a_newcomer(corpus, s)), preferred[0])


def _is_near_a_newcomer(corpus: Corpus, speaker: str) -> bool:
    edges, near = corpus.graph.edges, np.array([corpus.number(speaker)])
    for _ in range(2):
        near = np.unique(edges[np.isin(edges, near).any(axis=1)])
    newcomers = {*corpus.newcomers, *corpus.validation_newcomers} - {speaker}
    return any(corpus.speakers[number] in newcomers for number in near)


def typical_message(messages: Sequence[str]) -> str:
    """The message that the app opens on: one of median length, among the questions if any."""
    ordered = sorted([text for text in messages if "?" in text] or messages, key=len)
    return ordered[(len(ordered) - 1) // 2]
