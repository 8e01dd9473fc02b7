"""Systems from outside Friendshot, which have no entry in the table of recipes.

Such a system is known only by its stored replies, or is live: a Python callable or a server.
"""

import importlib
import importlib.util
import inspect
import logging
import math
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from importlib.machinery import ModuleSpec
from numbers import Real
from pathlib import Path
from typing import Any, Self

from core import workspace
from core.data.corpus import MAX_CHARACTERS, Corpus, Newcomer, Pair
from core.errors import UserError
from core.settings import Sampling
from core.systems import users_code
from core.systems.chat import Chat
from core.systems.persona import Persona, ReplyRequest, Score
from core.systems.recipe import Recipe
from core.systems.recipes import RECIPES, listed, outside_recipe
from core.systems.system import System, untrained_card
from core.workspace.runs import Card

log = logging.getLogger("friendshot")

CHAT = "chat"
_REAL = "real"  # what studies call the speaker's own reply
Writer = Callable[..., str]  # from a newcomer, a message, and any keywords that it declares


@dataclass(frozen=True, eq=False)
class Outside(System):
    """A system from outside Friendshot, known by its replies. Only a `Live` one can generate."""

    name: str  # as it was typed; its id is this in lower case

    @property
    def recipe(self) -> Recipe:
        return outside_recipe(self.name)


@dataclass(frozen=True, eq=False)
class Live(Outside):
    """An outside system that can be run: a callable or a server. A `score` method gives losses."""

    source: str  # as `--system` names it
    writer: Writer
    public: bool = False  # anyone may see its errors
    # The app's visitors share a system, and a user's code need not be safe for threads.
    lock: threading.Lock = field(default_factory=threading.Lock, repr=False)

    def reading(self, newcomer: Newcomer) -> Persona:
        return _LivePersona(self.corpus, self, newcomer)

    @property
    def has_likelihood(self) -> bool:  # type: ignore[override]
        return callable(getattr(self.writer, "score", None))

    @property
    def unread(self) -> dict[str, Any]:
        """The defaults of the sampling options that are not passed to the user's callable.

        Only `seed`, `temperature` and `top_k` are ever passed, and only if it accepts them.
        """
        passed = _keywords(self.writer, 2) & {"seed", "temperature", "top_k"}
        return {name: value for name, value in vars(Sampling()).items() if name not in passed}

    def refuse_unread(self, **sampling: object) -> None:
        """Refuse a sampling option that is set, but that the user's callable would not get."""
        for name, default in self.unread.items():
            if sampling.get(name, default) != default:
                flag = "--" + name.replace("_", "-")
                raise UserError(f"{self.name} does not take {flag}. Leave it out.")

    def forget(self) -> None:
        """Delete the server's answers that were kept so that this evaluation could be resumed."""
        if isinstance(self.writer, Chat):
            self.writer.forget()


@dataclass(frozen=True, eq=False, repr=False)
class _LivePersona(Persona):
    corpus: Corpus
    system: Live
    newcomer: Newcomer

    def generate(self, request: ReplyRequest, others: Sequence[Self]) -> Iterator[list[str]]:
        options, replies = request.sampling, []
        sampling = {"temperature": options.temperature, "top_k": options.top_k}
        for pair, seed in zip(request.pairs, request.seeds, strict=True):
            offered = sampling | {"context": pair.context, "seed": seed}
            reply = self._call(self.system.writer, [pair.query], offered)
            replies.append(checked_reply(reply, f"A reply of {self.system.name}"))
        yield replies

    def score(self, pairs: Sequence[Pair]) -> list[Score]:
        if not self.system.has_likelihood:
            return super().score(pairs)
        scorer, scores = self.system.writer.score, []  # type: ignore[attr-defined]
        for pair in pairs:
            given = self._call(scorer, [pair.query, pair.response], {"context": pair.context})
            nats, size = (sum(given.losses), given.bytes) if type(given) is Score else (given, None)
            scores.append(checked_score(nats, size, pair.response, f"{self.system.name}'s score"))
        return scores

    @cached_property
    def _friends_pairs(self) -> list[Pair]:
        return self.system.friends_pairs(self.newcomer)

    def _call(self, function: Callable, texts: Sequence[str], offered: dict[str, Any]) -> Any:
        """Call the user's code on the newcomer and the texts, with the keywords it declares."""
        system, declared = self.system, _keywords(function, 1 + len(texts))
        wanted = {name: value for name, value in offered.items() if name in declared}
        if "friends_pairs" in declared:
            wanted["friends_pairs"] = self._friends_pairs
        with system.lock, _discreet(system.name, system.public), users_code.running(system.name):
            return function(self.newcomer, *texts, **wanted)


@dataclass(frozen=True)
class Named:
    """A live system as the command line names it, before it is opened.

    Only the command line may name one, never a link or a file, as opening it runs its code.
    """

    system: str  # `package.module:name`, or `chat`
    name: str | None = None
    endpoint: str | None = None
    model: str | None = None
    public: bool = False  # it serves a read-only app

    @property
    def title(self) -> str:
        return self.name or _entry_point(self.system)[1] or self.system

    @property
    def id(self) -> str:
        return system_id(self.title)

    def check(self) -> None:
        """Raise UserError for a bad name, endpoint or module path, without importing the module."""
        system_id(self.title)
        if self.system.lower() == CHAT:
            Chat(self.endpoint, self.model)
        else:
            self._module()

    def open(self, corpus: Corpus, resumable: bool = False) -> Live:
        """Import the system, or make its `Chat`. If `resumable`, that caches the replies."""
        writer: Writer
        if self.system.lower() == CHAT:
            answers = workspace.results_folder(corpus.name) / "answers" / self.id
            writer = chat = Chat(self.endpoint, self.model, answers if resumable else None)
            version = chat.version.encode()
        else:
            with _discreet(self.title, self.public):
                module = self._module()
                writer = _imported_writer(module, _entry_point(self.system)[1])
            source = Path(str(module.origin)).read_bytes() if module.has_location else b""
            imported = sorted(users_code.versions(module.name).items())
            version = self.system.encode() + source + "".join(map(repr, imported)).encode()
        described = card(corpus, self.title, version)
        return Live(described, corpus, None, self.title, self.system, writer, self.public)

    def _module(self) -> ModuleSpec:
        """Find the module's spec, also in the working folder. This imports parent packages."""
        name = _entry_point(self.system)[0]
        if str(Path.cwd()) not in sys.path:  # as `python -m` has it, and a script does not
            sys.path.append(str(Path.cwd()))
        with users_code.running(self.system):
            spec = importlib.util.find_spec(name.partition(".")[0])
            spec = spec and importlib.util.find_spec(name)
        if not spec:
            raise UserError(
                f"There is no system {name[:80]!r}, and no such Python module in this folder or "
                f"installed. Choose from: {', '.join([*listed(), CHAT])}."
            )
        return spec


def from_callable(corpus: Corpus, writer: Writer, name: str | None) -> Live:
    """Wrap a Python callable, as from a notebook, as a system that is versioned by its source."""
    name = name or getattr(writer, "__name__", type(writer).__name__)
    function = writer if inspect.isroutine(writer) else type(writer).__call__
    version = ""
    for part in (function, getattr(writer, "score", None)):
        with suppress(OSError, TypeError):  # code that was typed at a prompt has no source
            version += inspect.getsource(part)  # type: ignore[arg-type]
    return Live(card(corpus, name, version.encode()), corpus, None, name, name, writer)


def is_live(system: str) -> bool:
    """Whether `--system` is `chat` or `package.module:name`, and not a run such as `paml:tag`."""
    module, name = _entry_point(system)
    is_path = all(part.isidentifier() for part in (*module.split("."), name))
    return system.lower() == CHAT or (is_path and module.lower() not in (*RECIPES, CHAT))


def _entry_point(path: str) -> tuple[str, str]:
    """The module and the name in `package.module:name`."""
    module, _, name = path.partition(":")
    return module, name


def system_id(name: str) -> str:
    """The id for an outside system of that name. Refuses a built-in or plug-in's id, and `real`."""
    plain = workspace.plain_name(name, "system")
    if plain in (*RECIPES, _REAL):
        raise UserError(f"Friendshot has a system called {plain}. Give yours another --name.")
    return plain


def card(corpus: Corpus, name: str, version: bytes) -> Card:
    """An outside system's card, with a digest of `version` in place of a digest of weights."""
    return untrained_card(corpus, system_id(name), version)


def checked_reply(reply: object, what: str) -> str:
    """Check that an outside system's reply is text within the limit, and make it valid Unicode.

    `what` names the reply in errors.
    """
    if not isinstance(reply, str):
        raise UserError(f"{what} is {repr(reply)[:80]}, and has to be text.")
    if len(reply) > MAX_CHARACTERS:
        raise UserError(f"{what} is over {MAX_CHARACTERS:,} characters long.")
    return reply.encode(errors="replace").decode()  # half of an emoji can't be stored


def checked_score(nats: object, size: object, reply: str, what: str) -> Score:
    """Check an outside system's loss on a real reply, and return it as a `Score`.

    `nats` covers the first `size` bytes, or all if that is None. The system's tokens are unknown,
    so the text counts as one token. `what` names the loss in errors.
    """
    if isinstance(nats, bool) or not (isinstance(nats, Real) and 0 <= float(nats) < math.inf):
        raise UserError(
            f"{what} is {repr(nats)[:80]}, and has to be a number of nats from 0 up: minus the "
            "natural logarithm of the real reply's probability."
        )
    text = reply.encode()
    size = len(text) if size is None else size
    if type(size) is not int or not min(1, len(text)) <= size <= len(text):
        raise UserError(f"{what} covers {repr(size)[:80]} bytes, of a reply that has {len(text)}.")
    return Score((text[:size].decode(errors="replace"),), (float(nats),), size)


def _keywords(function: Callable, positional: int) -> set[str]:
    """The names of the parameters that a function declares after the first `positional`."""
    return set(list(inspect.signature(function).parameters)[positional:])


def _imported_writer(module: ModuleSpec, name: str) -> Writer:
    with users_code.running(module.name):
        writer: Writer | None = getattr(importlib.import_module(module.name), name, None)
    if not callable(writer):
        raise UserError(
            f"{module.origin} has no function or callable object {name[:80]!r}. "
            f"Write one as `def {name[:80]}(newcomer, message):`."
        )
    return writer


@contextmanager
def _discreet(name: str, public: bool) -> Iterator[None]:
    """If `public`, log a UserError and raise a vague one, as it may hold an address or a path."""
    try:
        yield
    except UserError as error:
        if not public:
            raise
        log.warning("%s", error)
        raise UserError(f"{name} could not answer. Try again later.") from None
