"""From an export to a stored corpus, with an account of what was read and what was dropped."""

import codecs
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa

from core.data.corpus import MAX_CHARACTERS
from core.data.handles import hidden_id
from core.data.split import TooSmall
from core.errors import UserError
from core.importing import links, pseudonyms, store
from core.importing.messages import Message, Source, ids_by_name
from core.importing.readers import files, follows, formats
from core.importing.readers.options import Options

MAX_MESSAGES = 20_000_000
_CONTROLS = re.compile(r"[\x00-\x08\x0e-\x1b\x7f]")  # they would steer a terminal


@dataclass(frozen=True)
class Target:
    name: str
    shots: int = 10
    replace: bool = False
    keep_names: bool = False


@dataclass(frozen=True)
class Account:
    format: str
    read: int
    kept: int
    dropped: dict[str, int]  # by reason
    links: dict[str, int]  # messages that are kept, by what happened to their link
    notes: list[str]

    def lines(self) -> list[str]:
        return [
            f"Read {self.read:,} messages as {self.format}, and kept {self.kept:,}.",
            *(f"Dropped {count:,} that {reason}." for reason, count in self.dropped.items()),
            *(f"Of those kept, {count:,} {what}." for what, count in self.links.items()),
            *self.notes,
        ]


def import_files(
    path: Path,
    target: Target,
    options: Options,
    format: str | None = None,
    graph: Path | None = None,
) -> Account:
    """A failure leaves the workspace as it was."""
    format = format and formats.named(format)
    if not path.exists():
        raise UserError(f"{path} does not exist. Give a file or a folder to import.")
    try:
        codecs.lookup(options.encoding or "utf-8")
    except LookupError:
        raise UserError(
            f"There is no encoding {options.encoding!r}. Try utf-8 or cp1252."
        ) from None
    store.require_free(target.name, target.shots, target.replace)
    given = follows.read(graph, options) if graph else None
    with files.unpacked(path) as unpacked:
        format = format or formats.recognise(unpacked)
        try:
            source = formats.READERS[format](unpacked, options)
            messages = store.message_table(_cleaned(source))
        except (LookupError, TypeError, AttributeError, ValueError, OverflowError) as error:
            raise UserError(
                f"{path.name} is not laid out as a {format} export ({type(error).__name__}: "
                f"{str(error)[:100]}). If it is something else, name its --format."
            ) from error
    return _store(messages, replace(source, follows=given or source.follows), target, format)


def import_source(source: Source, target: Target, format: str) -> Account:
    return _store(store.message_table(_cleaned(source)), source, target, format)


def _cleaned(source: Source) -> Iterator[Message]:
    for count, message in enumerate(source.messages, start=1):
        if count > MAX_MESSAGES:
            raise UserError(f"There are over {MAX_MESSAGES:,} messages. Take a part of them.")
        if len(message.text) > MAX_CHARACTERS:
            raise UserError(
                f"The message that begins {message.text[:40]!r} has over {MAX_CHARACTERS:,} "
                "characters. Shorten or remove it."
            )
        text = " ".join(_CONTROLS.sub("", message.text).split())
        if not (text.isascii() or source.fiction):  # JSON can hold half an emoji
            text = unicodedata.normalize("NFC", text.encode(errors="ignore").decode())
        if text:
            yield message if text == message.text else message._replace(text=text)
        else:
            source.dropped["have no text"] += 1


def _store(messages: pa.Table, source: Source, target: Target, format: str) -> Account:
    messages = links.without_repeats(messages, source.dropped)
    dropped, notes = dict(source.dropped), list(source.notes)
    if not len(messages):
        why = "".join(f" {count:,} {reason}." for reason, count in dropped.items())
        raise UserError(f"Read as {format}, there are no messages to keep.{why}")
    if 0 < (untimed := messages["time"].null_count) < len(messages):
        notes.append(
            f"{untimed:,} messages have no time, so the order of the rows stands in for all."
        )
    messages, mended = links.linked(links.with_quotes_traced(messages), source.chat)
    aliases = {name: id for id, name in source.names.items()} | source.aliases
    graph, names = _follows(messages, source, aliases, notes), source.names
    if not (target.keep_names or source.fiction):
        messages, names = pseudonyms.hide(messages, aliases), {}
        graph = graph and [(hidden_id(a), hidden_id(b)) for a, b in graph]
        notes.append("Speakers have pseudonyms, in mentions too. That is not anonymity.")
    elif not source.fiction:
        names = {id: id for id in messages["speaker"].unique().drop_null().to_pylist()} | names
    account = Account(
        format, len(messages) + sum(dropped.values()), len(messages), dropped, dict(mended), notes
    )
    try:
        store.write_messages(
            target.name, messages, Source((), names, graph), target.shots, target.replace
        )
    except TooSmall as error:
        raise UserError(
            " ".join([str(error), *account.lines()[: 1 + len(dropped) + len(mended)]])
        ) from None
    return account


def _follows(
    messages: pa.Table, source: Source, aliases: dict[str, str], notes: list[str]
) -> list[tuple[str, str]] | None:
    """By id, though a file may have names, in any letter case."""
    if not source.follows:
        return None if source.follows is None else []
    ids = messages["speaker"].unique().drop_null().to_pylist()
    known = ids_by_name(ids, aliases) | dict(zip(ids, ids, strict=True))
    named = (
        [known.get(end) or known.get(end.casefold()) for end in pair] for pair in source.follows
    )
    found = [(a, b) for a, b in named if a and b]
    if not found:
        raise UserError(
            "The follows name nobody who wrote a message: they have "
            f"{source.follows[-1][0][:40]!r}, where the messages have {ids[0][:40]!r}. Use the "
            "same ids in both."
        )
    notes.append(
        f"Kept {len(found):,} of {len(source.follows):,} follows: those between two speakers."
    )
    return found
