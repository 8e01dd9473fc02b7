"""Edits to a speaker's friends and support set, which What if makes and a link takes to Chat."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import streamlit as st

from app import access, link
from app.widgets import controls
from core.data.corpus import Corpus, Newcomer, Pair, pairs_from_lines, pairs_to_lines
from core.data.graph import FAN_OUT
from core.errors import UserError
from core.systems.system import MAX_SHOTS
from core.wording import listing

VISITORS_PAIRS = 30  # that a system reads of a speaker in a read-only app
_REMEMBERED = 100  # edits of a speaker that Undo can take back


@dataclass(frozen=True)
class Version:
    """A speaker as the editor shows them."""

    friends: tuple[str, ...]  # handles
    support: str


@dataclass
class Draft:
    """One speaker's edits in one tab, with the history that Undo and Redo go through.

    A browser that is behind keeps sending the values of another speaker, or of an earlier version.
    So a draft's widgets have keys of their own, a new one whenever their value is changed for them,
    and only what differs from a widget's own last value counts as an edit.
    """

    name: str
    real: Version
    now: Version
    # Each edit's description, and the version that reversing it gives.
    done: list[tuple[str, Version]] = field(default_factory=list)
    undone: list[tuple[str, Version]] = field(default_factory=list)
    _redraws: Counter[str] = field(default_factory=Counter)
    _last_values: dict[str, Any] = field(default_factory=dict)  # by the widget's key

    def key(self, widget: str) -> str:
        """The key of a button, or of the widget for the version's field of this name."""
        key = f"{widget} {self.name} {self._redraws[widget]}"
        self._last_values.setdefault(key, getattr(self.now, widget, None))
        return key

    def pick_friends(self, key: str, name: Callable[[str], str]) -> None:
        """Take in what was dropped from or added to the widget. `name` is for the description."""
        before, after = self._last_values[key], tuple(st.session_state[key])
        self._last_values[key] = after
        dropped = [friend for friend in before if friend not in after]
        added = [friend for friend in after if friend not in (*before, *self.now.friends)]
        kept = [friend for friend in self.now.friends if friend not in dropped]
        parts = (("dropping", dropped), ("adding", added))
        said = (f"{verb} {listing(list(map(name, whom)))}" for verb, whom in parts if whom)
        self.edit(" and ".join(said), key, friends=(*kept, *added)[: FAN_OUT[0]])

    def type_support(self, key: str) -> None:
        """Take in the text of the widget, if it was typed in."""
        if (typed := st.session_state[key]) != self._last_values[key]:
            self._last_values[key] = typed
            self.edit("editing the support set", key, support=typed)

    def edit(self, description: str, source: str | None, **changes: Any) -> None:
        """Change fields of the version. `source` is the key of the widget that shows the change."""
        if (edited := replace(self.now, **changes)) != self.now:
            self.done = [*self.done, (description, self.now)][-_REMEMBERED:]
            self.undone.clear()
            self._show(edited, source)

    def undo(self) -> None:
        self._reverse(self.done, self.undone)

    def redo(self) -> None:
        self._reverse(self.undone, self.done)

    def _reverse(self, source: list[tuple[str, Version]], into: list[tuple[str, Version]]) -> None:
        """Take back the last edit in `source`, and record it in `into`."""
        if source:  # the button may be pressed again before it is disabled
            description, version = source.pop()
            into.append((description, self.now))
            self._show(version)

    def _show(self, version: Version, source: str | None = None) -> None:
        """Make a version current, and give a new key to each widget that has to be redrawn."""
        for name, value in vars(version).items():
            if value != getattr(self.now, name) and self.key(name) != source:
                self._redraws[name] += 1
        self.now = version


def draft(corpus: Corpus, speaker: str, real: Newcomer) -> Draft:
    """Get this tab's draft of a speaker. The URL follows it, and a new link counts as an edit."""
    drafts: dict[tuple[str, str], Draft] = st.session_state.setdefault("drafts", {})
    original = Version(tuple(handles(corpus, real.friends)), pairs_to_lines(real.support))
    blank = Draft(f"draft {len(drafts)}", original, original)
    current = drafts.setdefault((corpus.fingerprint, speaker), blank)
    if not (is_new_link := link.is_linked("support")):
        link.put(friends=list(current.now.friends), support=current.now.support)
    linked = Version(tuple(handles(corpus, friends(corpus, real))), typed_support(real))
    if is_new_link:
        current.edit("what the link changed", None, **vars(linked))
    return current


def unedited(corpus: Corpus, speaker: str) -> Newcomer:
    """A speaker's support set, and the sample of their friends that takes part."""
    known = corpus.newcomer(speaker)
    taking_part = corpus.graph.around(list(map(corpus.number, known.friends))).friends
    return Newcomer(known.support, tuple(corpus.speakers[n] for n in taking_part))


def handles(corpus: Corpus, speakers: Sequence[str]) -> list[str]:
    return list(map(corpus.handle, speakers))[: FAN_OUT[0]]


def friends(corpus: Corpus, real: Newcomer, scope: Hashable = None) -> tuple[str, ...]:
    """The ids of the friends that the link has under `friends`."""
    allowed = set(map(corpus.handle, corpus.training_speakers)).__contains__
    chosen = link.texts("friends", handles(corpus, real.friends), scope, allowed, FAN_OUT[0])
    return tuple(corpus.speakers[corpus.number(handle)] for handle in chosen)


def typed_support(real: Newcomer, scope: Hashable = None) -> str:
    """The text that the link has under `support`."""
    return link.text("support", pairs_to_lines(real.support), scope)


def support(typed: str, real: Newcomer) -> tuple[Pair, ...]:
    """Parse a typed support set, and refuse one that is past the limits."""
    if typed == (usual := pairs_to_lines(real.support)):
        return real.support
    controls.require_within(typed, len(usual) + access.limit(20_000, 3000), "The support set")
    pairs = pairs_from_lines(typed)
    if len(pairs) > (most := max(access.limit(MAX_SHOTS, VISITORS_PAIRS), len(real.support))):
        raise UserError(f"A support set can have {most} pairs at most.")
    return pairs
