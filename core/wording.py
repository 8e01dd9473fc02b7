"""Helpers for the English in messages: plurals, lists and speakers' names."""

import re
from collections.abc import Sequence

DRAMA = ("classics", "plays")  # the built-in corpora whose speakers are characters
_CHARACTER = re.compile(r"(?P<name>.+?) \((?P<play>.+)\)(?P<copy>(-\d+)?)")


def counted(count: int, one: str, several: str = "") -> str:
    """A count with its noun: "1 speaker" or "1,200 speakers". `several` is an irregular plural."""
    return f"1 {one}" if count == 1 else f"{count:,} {several or one + 's'}"


def listing(items: Sequence[str]) -> str:
    """The items as a sentence lists them: "a", "a and b", or "a, b and c". Empty for none.

    Three or more are parted by semicolons if any holds a comma, as "PCM+TA, run seed1" does.
    """
    if len(items) > 2 and any(", " in item for item in items):
        return f"{'; '.join(items[:-1])}; and {items[-1]}"
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def some(names: Sequence[str], most: int = 5) -> str:
    """List the first `most` sorted names, each cut to 60 characters, as in "a, b and 3 more"."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(name[:60] for name in sorted(names)[:most]) + more


def name_and_play(corpus: str, name: str) -> tuple[str, str]:
    """Split "Liza (Pygmalion)" into name and play. Outside the drama corpora, the play is ""."""
    parts = _CHARACTER.fullmatch(name) if corpus in DRAMA else None
    return (parts["name"] + parts["copy"], parts["play"].rstrip(",")) if parts else (name, "")


def speaker_name(corpus: str, name: str) -> str:
    """A speaker's name for a sentence, with a character's play: "Liza in “Pygmalion”".

    In the handle's brackets, a title such as Mary Price would read as a person.
    """
    name, play = name_and_play(corpus, name)
    return f"{name} in “{play}”" if play else name
