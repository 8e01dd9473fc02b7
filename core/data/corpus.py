"""An opened corpus: its speakers, their pairs, and the graph between them."""

import copy
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal, get_args

import numpy as np
import pyarrow as pa

from core.data.files import CorpusFiles, damaged_members, read_card
from core.data.graph import Graph
from core.data.handles import outsiders_handle, stable_hash, suggestion
from core.data.identities import Identities
from core.data.redaction import Redactor, without_last_word
from core.data.split import Ints
from core.errors import UserError
from core.workspace import locks, migrations

if TYPE_CHECKING:
    import networkx as nx

MAX_CHARACTERS = 100_000  # in one message; a model reads only `max_tokens` of it
Friends = Literal["real", "strangers", "community", "earlier", "none"]
_ARROW = "=>"
# Finds a phone number in an id. Bare digits are more likely a service's own id.
_PHONE_NUMBER = re.compile(r"\+\d(?:\W{0,2}\d){5}|^0\d{8,12}$|^\(?\d+(?:[ ().-]+\d{2,}){2,}$")


@dataclass(frozen=True)
class Pair:
    """A message, and a speaker's reply to it."""

    query: str
    response: str
    context: tuple[str, ...] = ()  # the turns before the query, oldest first


def pairs_from_lines(text: str) -> tuple[Pair, ...]:
    """Read pairs as people type them: on each line "message => reply", or the reply alone."""
    parts = (line.partition(_ARROW) for line in text.splitlines())
    pairs = (Pair(a.strip(), b.strip()) if arrow else Pair("", a.strip()) for a, arrow, b in parts)
    return tuple(pair for pair in pairs if pair.response)


def pairs_to_lines(pairs: Iterable[Pair]) -> str:
    lines = (f"{pair.query.replace(_ARROW, '= >')} {_ARROW} {pair.response}" for pair in pairs)
    return "\n\n".join(" ".join(line.splitlines()) for line in lines)


@dataclass(frozen=True)
class Newcomer:
    """All that a system is told about an unseen speaker: their support set and their friends."""

    support: tuple[Pair, ...] = ()
    friends: tuple[str, ...] = ()  # ids of training speakers
    hidden: tuple[str, ...] = ()  # training speakers who may not count as friends of friends
    until: int | None = None  # others' messages may be read only before this message row


@dataclass(frozen=True)
class PairTable:
    """Every pair, as one array for each column, sorted by speaker (training first), then time."""

    speaker: Ints
    addressee: Ints  # who wrote the query, or -1
    response: Ints  # message rows
    query: Ints  # message rows
    turns: Ints  # how many messages before the query are its context
    held_out: Ints


class Corpus:
    """A stored corpus, opened. It is read-only, and safe to share between threads.

    A speaker is named by id or by handle, and on the importer's machine by their real name too.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.name = folder.name
        self.is_redacted = False
        self.files = CorpusFiles(folder)
        self.shots = self.files.card.shots
        self.fingerprint = self.files.card.fingerprint
        self.withheld_pairs = self.files.card.withheld  # left out, as they answer a newcomer

        speakers = self.files.table("speakers").to_pydict()
        self.members = self.files.members  # who joined later; they come after everyone else
        added = [member["name"] for member in self.members]
        self.speakers: tuple[str, ...] = (*speakers["id"], *added)
        self._handles: list[str] = speakers["handle"] + added
        self._roles: list[str] = speakers["role"] + ["added"] * len(added)
        self._numbers = {handle.casefold(): n for n, handle in enumerate(self._handles)}
        self._numbers |= {speaker: n for n, speaker in enumerate(self.speakers)}
        # Added members go by their own names, and --keep-names keeps phone numbers as ids.
        self._aliases = {
            speaker: outsiders_handle(f"alias-{self.fingerprint}-{n}")
            for n, speaker in enumerate(self.speakers)
            if self._roles[n] == "added" or _PHONE_NUMBER.search(speaker)
        }
        self._numbers |= {alias: self._numbers[id] for id, alias in self._aliases.items()}
        self.training_speakers = self._with_role("training")
        self.validation_newcomers = self._with_role("validation")
        self.newcomers = self._with_role("test")
        self._check_members()

        self.pairs = self._pair_table()
        # Where each speaker's pairs begin in `pairs`, and last where they all end.
        self.starts: Ints = np.searchsorted(self.pairs.speaker, np.arange(len(self.speakers) + 1))
        self.training_pairs = int(self.starts[len(self.training_speakers)])
        stored = np.column_stack(self.files.table("edges").columns)
        new = [(self.number(f), self.number(m["name"])) for m in self.members for f in m["friends"]]
        edges = np.vstack([stored, np.array(new, np.int64).reshape(-1, 2)])
        self.graph = Graph(edges, len(self.speakers), len(self.training_speakers))

    @property
    def has_split(self) -> bool:
        """Whether newcomers are held out. A group too small for that has only training speakers."""
        return bool(self.newcomers)

    def require_split(self) -> None:
        if not self.has_split:
            raise UserError(
                f"{self.name} has no split: it is too small to hold out newcomers, which training "
                f"and scoring need. Talk to its speakers with `friendshot chat --corpus "
                f"{self.name} --speaker NAME`."
            )

    @property
    def default_speaker(self) -> str:
        """The first test newcomer or, without a split, whoever has the most replies."""
        return self.newcomers[0] if self.has_split else self.busiest_speaker

    @property
    def busiest_speaker(self) -> str:
        return self.speakers[int(np.diff(self.starts).argmax())]

    def number(self, speaker: str) -> int:
        """The speaker's index in `speakers`. An unknown one raises UserError, with a suggestion."""
        if (number := self._find(speaker)) is None:
            close = suggestion(speaker, [*self._display_names, *self._handles])
            raise UserError(
                f"{self.name} has no speaker {speaker!r}. {close}"
                f"`friendshot inspect --corpus {self.name} --speakers` lists everyone"
                + (", and `--newcomers` the newcomers." if self.has_split else ".")
            )
        return number

    def has(self, speaker: str) -> bool:
        return self._find(speaker) is not None

    def handle(self, speaker: str) -> str:
        return self._handles[self.number(speaker)]

    def display_name(self, speaker: str) -> str:
        """The speaker's real name on the importer's machine, and elsewhere their handle.

        Only the importer may see it. Whatever is stored, exported or shown to others has handles.
        """
        return self._display_names[self.number(speaker)]

    def public_id(self, speaker: str) -> str:
        """The id to show to others: an alias for a phone number or an added member's name."""
        id = self.speakers[self.number(speaker)]
        return self._aliases.get(id, id)

    @cached_property
    def redactor(self) -> Redactor:
        """A function that puts handles in place of members' names, for text that others see."""

        def handle(id: str) -> str:
            return self.handle(id) if id in self._numbers else outsiders_handle(id)

        names = Identities.of_copy(self.name, self.fingerprint).names
        imported = ((name, handle(id)) for name, id in names.items())
        added = ((member["name"], self._aliases[member["name"]]) for member in self.members)
        return Redactor([*imported, *added])

    @cached_property
    def redacted(self) -> "Corpus":
        """A view of the corpus for others, with no member's name in its texts, ids or handles."""
        view, count = copy.copy(self), len(self.speakers) - len(self.members)
        view.is_redacted, view.redactor, view.redacted = True, self.redactor, view
        view._handles = view._display_names = [  # noqa: SLF001
            self._aliases.get(id, handle)
            for id, handle in zip(self.speakers, self._handles, strict=True)
        ]
        view.speakers = (*self.speakers[:count], *map(self.public_id, self.speakers[count:]))
        view.members = [m | {"name": self.public_id(m["name"])} for m in self.members]
        return view

    def shown(self, reply: str, unfinished: bool = False) -> str:
        """Prepare a generated reply for display. A redacted corpus masks names in it as "[name]".

        Models learn from unredacted text. A name that one says gets no handle, or a visitor could
        make it repeat a name, and so learn whose handle is whose. The last word of an `unfinished`
        reply is held back, as it may be most of a name.
        """
        if not self.is_redacted:
            return reply
        return self.redactor.without_handles(without_last_word(reply) if unfinished else reply)

    @contextmanager
    def while_stored(self) -> Iterator["Corpus"]:
        """Lock the corpus against deletion and replacement, while something made from it is saved.

        Yields it reopened, with any new members. Raises UserError if it is already gone or
        replaced.
        """
        with locks.corpus_lock(self.name):
            self.require_stored()
            yield Corpus(self.folder)

    def require_stored(self) -> None:
        """Refuse a corpus that has been deleted or replaced since it was opened."""
        if not self.folder.exists():
            raise UserError(f"{self.name} has been deleted meanwhile, so nothing was saved.")
        if read_card(self.folder).fingerprint != self.fingerprint:
            raise UserError(f"{self.name} has been replaced meanwhile. Open it again.")

    def role(self, speaker: str) -> str:
        """A speaker's role: `training`, `validation`, `test`, `unused`, or `added` after import."""
        return self._roles[self.number(speaker)]

    def friends(self, speaker: str) -> tuple[str, ...]:
        """The speaker's friends among the training speakers."""
        return tuple(self.speakers[n] for n in self.graph.friends(self.number(speaker)))

    def strangers(self, speaker: str, in_community: bool = False) -> tuple[str, ...]:
        """A fixed control for `friends`: for each friend, a training non-friend of like degree.

        With `in_community` they come from the speaker's own community, which may have fewer.
        """
        number = self.number(speaker)
        rng = np.random.default_rng(stable_hash(self.speakers[number]))
        friends = self.graph.friends(number)
        avoid = np.append(friends, number)
        if in_community:
            communities = self.graph.communities
            avoid = np.append(avoid, np.flatnonzero(communities != communities[number]))
        return tuple(self.speakers[n] for n in self.graph.strangers(friends, avoid, rng))

    def history(self, speaker: str, limit: int | None = None) -> tuple[Pair, ...]:
        """The speaker's first `limit` pairs (by default all), without any that are held out."""
        return tuple(map(self._pair, self.rows(speaker)[:limit]))

    def held_out(self, speaker: str) -> tuple[Pair, ...]:
        """A newcomer's held-out pairs (the query set), on which systems are scored."""
        return tuple(map(self._pair, self.rows(speaker, held_out=True)))

    def newcomer(
        self, speaker: str, *, shots: int | None = None, friends: Friends = "real"
    ) -> Newcomer:
        """What a system may know of a speaker: their first `shots` pairs and their friends.

        `friends` may name a control: "none", "strangers", "community" (strangers from the speaker's
        community) or "earlier" (real friends, but only what they wrote before the support set
        ends).
        """
        if shots is not None and shots < 0:
            raise UserError("The number of shots can't be negative.")
        if friends not in (choices := get_args(Friends)):
            raise UserError(f"friends must be one of {', '.join(choices)}, not {friends!r}.")
        support = self.history(speaker, self.shots if shots is None else shots)
        if friends == "none":
            return Newcomer(support)
        if friends == "strangers":
            return Newcomer(support, self.strangers(speaker))
        if friends == "community":
            return Newcomer(support, self.strangers(speaker, True), hidden=self.friends(speaker))
        if friends == "earlier":  # messages are stored in time order
            replies = self.pairs.response[self.rows(speaker)[: len(support)]]
            return Newcomer(support, self.friends(speaker), until=int(replies.max(initial=0)))
        return Newcomer(support, self.friends(speaker))

    def network(self) -> "nx.Graph[str]":
        """The whole social graph. Nodes are speaker ids, with `handle` and `role`."""
        import networkx as nx

        network: nx.Graph[str] = nx.Graph()
        for speaker, handle, role in zip(self.speakers, self._handles, self._roles, strict=True):
            network.add_node(speaker, handle=handle, role=role)
        network.add_edges_from((self.speakers[a], self.speakers[b]) for a, b in self.graph.edges)
        return network

    def rows(self, speaker: str, held_out: bool = False) -> Ints:
        """The indices in `pairs` of a speaker's history or, with `held_out`, their query set."""
        rows = self.all_rows(self.number(speaker))
        return rows[self.pairs.held_out[rows] == held_out]

    def all_rows(self, number: int) -> Ints:
        """The indices in `pairs` of all pairs, held out or not, of the speaker with this number."""
        return np.arange(self.starts[number], self.starts[number + 1])

    def texts(self, messages: Ints) -> list[str]:
        """The texts of the messages in these rows, redacted if the corpus is."""
        texts = self.stored_texts(messages)
        return list(map(self.redactor, texts)) if self.is_redacted else texts

    def stored_texts(self, messages: Ints) -> list[str]:
        """The unredacted texts of these message rows, as tokenizers and models' caches need."""
        return [self._messages["text"][row].as_py() for row in messages.tolist()]

    def training_messages(self, with_context: bool = False) -> Ints:
        """The sorted message rows of training's queries and responses, and optionally context."""
        end = self.training_pairs
        turn, left = self.pairs.query[:end], self.pairs.turns[:end]
        rows = [self.pairs.response[:end], turn]
        while with_context and len(turn):
            turn, left = self.parents[turn[left > 0]], left[left > 0] - 1
            rows.append(turn)
        return np.unique(np.concatenate(rows))

    def context(self, row: int) -> Ints:
        """The message rows of the turns before the query of the pair at `row`, oldest first."""
        chain = [self.pairs.query[row]]
        for _ in range(self.pairs.turns[row]):
            chain.append(self.parents[chain[-1]])
        return np.array(chain[:0:-1], np.int64)

    @cached_property
    def parents(self) -> Ints:
        """For each stored message, the row of the one that it answers, or -1."""
        return np.asarray(self.files.table("messages", ["parent"])["parent"])

    @cached_property
    def _messages(self) -> pa.Table:
        # Decoded on first use: training needs only token ids, and the text is most of the bytes.
        texts = self.files.table("messages", ["text"])
        replies = (reply for member in self.members for reply in member["replies"])
        added = [text for reply in replies for text in (reply["query"], reply["response"])]
        return pa.concat_tables([texts, pa.table([added], schema=texts.schema)])

    def _find(self, speaker: str) -> int | None:
        """A speaker's number by id, handle, alias, real id or real name. None if unknown."""
        folded = speaker.strip().casefold()
        for key in (speaker, folded, migrations.hashed_id(speaker)):
            if key in self._numbers:
                return self._numbers[key]
        id = self.identities.find(speaker) or ""
        return self._numbers[id] if id in self._numbers else self._by_display_name.get(folded)

    @cached_property
    def _display_names(self) -> list[str]:
        """Each speaker's real name, with their handle after it if it could mean someone else."""
        names = list(self._handles)
        with suppress(UserError):  # a damaged file of names is reported when a name is typed
            shown = self.identities.shown
            uses = Counter(shown[s].casefold() for s in self.speakers if s in shown)
            for number, speaker in enumerate(self.speakers):
                if name := shown.get(speaker):
                    is_clear = uses[name.casefold()] == 1 and name.casefold() not in self._numbers
                    is_clear &= self.identities.find(name) == speaker
                    names[number] = name if is_clear else f"{name} ({names[number]})"
        return names

    @cached_property
    def _by_display_name(self) -> dict[str, int]:
        return {name.casefold(): number for number, name in enumerate(self._display_names)}

    @cached_property
    def identities(self) -> Identities:
        """The real ids and names behind the pseudonyms. Empty outside the importer's workspace."""
        return Identities.read(self.name, self.fingerprint)

    def _check_members(self) -> None:
        names, training = Counter(self.speakers), set(self.training_speakers)
        for member in self.members:
            if names[member["name"]] > 1:
                raise damaged_members(self.folder, f"two people are called {member['name']}")
            if not training.issuperset(member["friends"]):
                reason = f"a friend of {member['name']} is no training speaker"
                raise damaged_members(self.folder, reason)

    def _pair_table(self) -> PairTable:
        """Build `pairs`: the stored pairs, then added members', whose message rows come last."""
        pairs = self.files.table("pairs")
        if self.members:
            speaker = np.array([self.number(m["name"]) for m in self.members for _ in m["replies"]])
            query, zero = len(self.parents) + 2 * np.arange(len(speaker)), np.zeros_like(speaker)
            added = [speaker, zero - 1, query + 1, query, zero, zero > 0]
            pairs = pa.concat_tables([pairs, pa.table(added, schema=pairs.schema)])
        return PairTable(**{name: pairs[name].to_numpy() for name in pairs.column_names})

    def _pair(self, row: int) -> Pair:
        query, response = self.texts(np.array([self.pairs.query[row], self.pairs.response[row]]))
        return Pair(query, response, tuple(self.texts(self.context(row))))

    def _with_role(self, role: str) -> tuple[str, ...]:
        return tuple(speaker for n, speaker in enumerate(self.speakers) if self._roles[n] == role)
