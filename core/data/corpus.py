"""An opened corpus: its speakers, their pairs, and the graph between them."""

import difflib
import json
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from core.data.graph import Graph
from core.data.handles import hidden_id, stable_hash
from core.data.split import Ints
from core.errors import UserError
from core.workspace import migrations

if TYPE_CHECKING:
    import networkx as nx

MEMBERS = "members.json"
MAX_CHARACTERS = 100_000  # in one message; a model reads only `max_tokens` of it
Friends = Literal["real", "strangers", "none"]


@dataclass(frozen=True)
class Pair:
    query: str
    response: str
    context: tuple[str, ...] = ()  # the turns before the query, oldest first


@dataclass(frozen=True)
class Newcomer:
    """All that a system is told about a speaker it has never seen."""

    support: tuple[Pair, ...] = ()
    friends: tuple[str, ...] = ()  # ids of training speakers


@dataclass(frozen=True)
class PairTable:
    """Every pair, sorted by speaker and then by time. Training speakers' pairs come first."""

    speaker: Ints
    addressee: Ints  # who wrote the query, or -1
    response: Ints  # message rows
    query: Ints
    turns: Ints
    held_out: Ints


class Corpus:
    """Read-only, and safe to share between threads. A speaker is named by id or by handle."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.name = folder.name
        try:
            stored = json.loads((folder / "corpus.json").read_bytes())
            card = migrations.upgraded("corpus", stored, f"The corpus {self.name}")
            self.shots: int = card["shots"]
            self.fingerprint: str = card["fingerprint"]
            self.withheld_pairs: int = card["withheld"]  # they answer a newcomer
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise self._damaged(error) from error

        speakers = self._read("speakers").to_pydict()
        self.members = self._read_members()  # who joined later; they come after everyone else
        joined = range(len(speakers["id"]), len(speakers["id"]) + len(self.members))
        for column in ("id", "handle"):
            speakers[column] += [member["name"] for member in self.members]
        speakers["role"] += ["added"] * len(joined)
        self.speakers: tuple[str, ...] = tuple(speakers["id"])
        self._handles: list[str] = speakers["handle"]
        self._roles: list[str] = speakers["role"]
        self._numbers = {handle.casefold(): n for n, handle in enumerate(self._handles)}
        self._numbers |= {speaker: n for n, speaker in enumerate(self.speakers)}
        self.training_speakers = self._with_role("training")
        self.validation_newcomers = self._with_role("validation")
        self.newcomers = self._with_role("test")

        pairs = self._read("pairs")
        if self.members:
            pairs = pa.concat_tables([pairs, self._members_pairs(joined).cast(pairs.schema)])
        self.pairs = PairTable(**{name: pairs[name].to_numpy() for name in pairs.column_names})
        self.starts: Ints = np.searchsorted(self.pairs.speaker, np.arange(len(self.speakers) + 1))
        self.training_pairs = int(self.starts[len(self.training_speakers)])
        edges = np.stack([column.to_numpy() for column in self._read("edges").columns], axis=1)
        added = [
            (self.number(f), self.number(m["name"])) for m in self.members for f in m["friends"]
        ]
        edges = np.vstack([edges, np.array(added, np.int64).reshape(-1, 2)])
        self.graph = Graph(edges, len(self.speakers), len(self.training_speakers))

    def number(self, speaker: str) -> int:
        """A speaker's row in the tables."""
        if (number := self._find(speaker)) is None:
            close = difflib.get_close_matches(speaker[:200], self._handles, n=1)
            raise UserError(
                f"{self.name} has no speaker {speaker!r}. "
                + (f"Did you mean {close[0]}? " if close else "")
                + f"`friendshot inspect --corpus {self.name} --newcomers` lists the newcomers."
            )
        return number

    def has(self, speaker: str) -> bool:
        return self._find(speaker) is not None

    def handle(self, speaker: str) -> str:
        return self._handles[self.number(speaker)]

    def role(self, speaker: str) -> str:
        """`training`, `validation`, `test`, `unused`, or `added` for a later member."""
        return self._roles[self.number(speaker)]

    def friends(self, speaker: str) -> tuple[str, ...]:
        """The speaker's friends among the training speakers."""
        return tuple(self.speakers[n] for n in self.graph.friends(self.number(speaker)))

    def strangers(self, speaker: str) -> tuple[str, ...]:
        """The control for `friends`: as many others, each about as well connected."""
        number = self.number(speaker)
        rng = np.random.default_rng(stable_hash(self.speakers[number]))
        friends = self.graph.friends(number)
        found: list[int] = []
        for friend in friends:
            other = self.graph.stranger(friend, np.array([number, *friends, *found]), rng)
            if other is not None:
                found.append(other)
        return tuple(self.speakers[n] for n in found)

    def history(self, speaker: str, limit: int | None = None) -> tuple[Pair, ...]:
        """The speaker's pairs, earliest first, without any that are held out."""
        return tuple(map(self._pair, self.rows(speaker)[:limit]))

    def held_out(self, speaker: str) -> tuple[Pair, ...]:
        """A newcomer's query set: the replies that systems are scored on."""
        return tuple(map(self._pair, self.rows(speaker, held_out=True)))

    def newcomer(
        self, speaker: str, *, shots: int | None = None, friends: Friends = "real"
    ) -> Newcomer:
        """What a system may know of a speaker: their earliest replies and their friends."""
        if shots is not None and shots < 0:
            raise UserError("The number of shots can't be negative.")
        choices = {"real": self.friends, "strangers": self.strangers, "none": lambda _: ()}
        if friends not in choices:
            raise UserError(f"friends must be one of {', '.join(choices)}, not {friends!r}.")
        support = self.history(speaker, self.shots if shots is None else shots)
        return Newcomer(support, choices[friends](speaker))

    def network(self) -> "nx.Graph[str]":
        """The whole social graph. Nodes are speaker ids, with `handle` and `role`."""
        import networkx as nx

        network: nx.Graph[str] = nx.Graph()
        for speaker, handle, role in zip(self.speakers, self._handles, self._roles, strict=True):
            network.add_node(speaker, handle=handle, role=role)
        network.add_edges_from((self.speakers[a], self.speakers[b]) for a, b in self.graph.edges)
        return network

    def rows(self, speaker: str, held_out: bool = False) -> Ints:
        """Where a speaker's pairs are in `pairs`."""
        number = self.number(speaker)
        rows = np.arange(self.starts[number], self.starts[number + 1])
        return rows[self.pairs.held_out[rows] == held_out]

    def texts(self, messages: Ints) -> list[str]:
        return [self._messages["text"][row].as_py() for row in messages.tolist()]

    def training_messages(self) -> Ints:
        """The rows of every query and response that training may read."""
        end = self.training_pairs
        return np.union1d(self.pairs.query[:end], self.pairs.response[:end])

    def context(self, row: int) -> Ints:
        """The rows of the messages before a pair's query, oldest first."""
        chain = [self.pairs.query[row]]
        for _ in range(self.pairs.turns[row]):
            chain.append(self._parents[chain[-1]])
        return np.array(chain[:0:-1], np.int64)

    def training_context(self) -> Ints:
        """The rows of every earlier turn that training may read."""
        end = self.training_pairs
        turn, left, found = self.pairs.query[:end], self.pairs.turns[:end], []
        while len(turn):
            turn, left = self._parents[turn[left > 0]], left[left > 0] - 1
            found.append(turn)
        return np.unique(np.concatenate(found))

    @cached_property
    def _parents(self) -> Ints:
        parents: Ints = self._read("messages", ["parent"])["parent"].to_numpy()
        return parents

    @cached_property
    def _messages(self) -> pa.Table:
        # Read on first use: training needs only token ids, and the text is most of the bytes.
        texts = self._read("messages", ["text"])
        added = [
            pair[part]
            for m in self.members
            for pair in m["replies"]
            for part in ("query", "response")
        ]
        return pa.concat_tables([texts, pa.table([added], schema=texts.schema)])

    def _find(self, speaker: str) -> int | None:
        """Also by the id that a speaker had before they were given a pseudonym."""
        if speaker in self._numbers:
            return self._numbers[speaker]
        return self._numbers.get(speaker.strip().casefold(), self._numbers.get(hidden_id(speaker)))

    def _read_members(self) -> list[dict[str, Any]]:
        path = self.folder / MEMBERS
        try:
            if not path.exists():
                return []
            saved = migrations.upgraded("members", json.loads(path.read_bytes()), path)
            return [
                {k: member[k] for k in ("name", "replies", "friends")}
                for member in saved["members"]
            ]
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise UserError(
                f"{path} is damaged. Delete it, and add those members again."
            ) from error

    def _members_pairs(self, numbers: range) -> pa.Table:
        speaker = np.repeat(numbers, [len(member["replies"]) for member in self.members])
        query, zero = len(self._parents) + 2 * np.arange(len(speaker)), np.zeros_like(speaker)
        columns = [speaker, zero - 1, query + 1, query, zero, zero > 0]
        return pa.table(columns, [field.name for field in fields(PairTable)])

    def _pair(self, row: int) -> Pair:
        query, response = self.texts(np.array([self.pairs.query[row], self.pairs.response[row]]))
        return Pair(query, response, tuple(self.texts(self.context(row))))

    def _with_role(self, role: str) -> tuple[str, ...]:
        return tuple(s for s, its in zip(self.speakers, self._roles, strict=True) if its == role)

    def _read(self, table: str, columns: list[str] | None = None) -> pa.Table:
        try:
            with pq.ParquetFile(self.folder / f"{table}.parquet") as file:
                return file.read(columns)
        except (OSError, pa.ArrowException) as error:
            raise self._damaged(error) from error

    def _damaged(self, error: Exception) -> UserError:
        return UserError(
            f"The corpus {self.name} is damaged ({error}). Delete {self.folder}: a built-in "
            "corpus is then rebuilt, and one of your own can be imported again."
        )
