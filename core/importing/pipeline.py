"""From an export to a stored corpus, with an account of what was read and what was dropped."""

import codecs
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from core.data.corpus import MAX_CHARACTERS
from core.data.split import SHOTS, Choice, Role, TooSmall
from core.errors import UserError
from core.importing import (
    install,
    links,
    masking,
    mentions,
    ordering,
    own_formats,
    own_split,
    spellings,
    store,
)
from core.importing.consent import Consent, honoured
from core.importing.messages import MALFORMED, MISREAD, Message, Source, tidy, tidy_name
from core.importing.pseudonyms import Pseudonyms
from core.importing.readers import exports, follows, formats, roles
from core.importing.readers.exports import Export, File
from core.importing.readers.options import Options
from core.importing.sources import load_corpus

MAX_MESSAGES = 20_000_000


@dataclass(frozen=True)
class Target:
    name: str
    shots: int | None = None  # else those of Friendshot's own export, or the usual number
    replace: bool = False
    keep_names: bool = False
    choice: Choice = field(default_factory=Choice)  # its roles are by real id or name
    confirm: install.Confirm | None = None
    consent: Consent = field(default_factory=Consent)


@dataclass(frozen=True)
class Account:
    format: str
    read: int
    kept: int  # messages, of which several may be joined into one turn
    dropped: dict[str, int]  # by reason
    links: dict[str, int]  # messages that are kept, by what happened to their link
    notes: list[str]
    unused_columns: list[str]

    def lines(self) -> list[str]:
        unused = ", ".join(f"“{column[:60]}”" for column in self.unused_columns)
        return [
            f"Read {self.read:,} messages as {self.format}, and kept {self.kept:,}.",
            *(f"Dropped {count:,} that {reason}." for reason, count in self.dropped.items()),
            *(f"Of those kept, {count:,} {what}." for what, count in self.links.items()),
            *self.notes,
            *([f"Did not use these columns: {unused}."] if unused else []),
        ]


@dataclass(frozen=True)
class Prepared:
    """An export that is ready to be split and stored."""

    turns: pa.Table
    source: Source  # with no messages, and with the rest as it is to be stored
    account: Account


def import_files(
    export: Path | Export,
    target: Target,
    options: Options,
    format: str | None = None,
    graph: Path | Export | None = None,
) -> Account:
    """A failure leaves the workspace as it was."""
    store.require_free(target.name, target.shots, target.replace)
    if isinstance(export, Path):
        own_formats.require_whole_folder(export)
        export = exports.on_disk(export)
    with exports.opened(export, "utf-8") as opened:
        if own_formats.is_stored(opened):
            return _import_stored(opened, target, graph)
        if not format and own_formats.is_exported(opened):
            return _import_exported(
                opened, target, _given_follows(graph, options) if graph else None
            )
    asked = target.keep_names, target.choice, target.consent
    return _store(prepare_files(export, options, format, graph, *asked), target)


def import_source(source: Source, target: Target, format: str) -> Account:
    messages = store.as_table(_tidied(source))
    asked = target.keep_names, target.choice, target.consent
    return _store(_prepare(messages, source, format, *asked), target)


def prepare_files(
    export: Path | Export,
    options: Options,
    format: str | None = None,
    graph: Path | Export | None = None,
    keep_names: bool = False,
    choice: Choice | None = None,
    consent: Consent | None = None,
) -> Prepared:
    """All of an import but the split and the writing."""
    format = format and formats.named(format)
    _require_encoding(options)
    given = _given_follows(graph, options) if graph else None
    export = exports.on_disk(export) if isinstance(export, Path) else export
    with exports.opened(export, options.encoding) as opened:
        format, own, notes = formats.chosen(opened, format)
        try:
            source = formats.READERS[format](own, options)
            messages = store.as_table(_tidied(source))
        except MISREAD as error:
            reason = f"{type(error).__name__}: {str(error)[:100]}"
            raise _not_laid_out(export, format, reason) from error
    if source.dropped[MALFORMED] > len(messages):
        raise _not_laid_out(export, format, "most of its records lack what a message needs")
    guessed = {file.encoding for file in own.files if not options.encoding}
    for encoding in sorted(e for e in guessed if e and not e.lower().startswith("utf")):
        notes.append(f"Took the text for {encoding}. If accents look wrong, name its --encoding.")
    source = replace(source, follows=given or source.follows, notes=[*source.notes, *notes])
    return _prepare(messages, source, format, keep_names, choice or Choice(), consent or Consent())


def given_roles(split: Path | Export, options: Options) -> dict[str, Role]:
    """Reads a table of speakers and their roles."""
    file = _one_file(split, options, "speakers and their roles")
    return roles.by_speaker(roles.read(file), file.name)


def _given_follows(graph: Path | Export, options: Options) -> list[tuple[str, str]]:
    return follows.read(_one_file(graph, options, "who follows whom"), options)


def _one_file(table: Path | Export, options: Options, of: str) -> File:
    _require_encoding(options)
    if isinstance(table, Path) and not table.is_file():
        raise UserError(f"{table} is not a file. Give a table of {of}.")
    (file,) = (exports.on_disk(table) if isinstance(table, Path) else table).files
    return replace(file, encoding=options.encoding)


def _require_encoding(options: Options) -> None:
    try:
        "".encode(codecs.lookup(options.encoding or "utf-8").name)  # not every codec is for text
    except LookupError:
        raise UserError(
            f"There is no encoding {options.encoding!r}. Try utf-8 or cp1252."
        ) from None


def _import_stored(folder: Export, target: Target, graph: Path | Export | None) -> Account:
    contents, count = own_formats.read_stored(folder, target.name)
    is_changed = graph or target.consent or target.choice != Choice()
    if is_changed or target.shots not in (None, contents.card.shots):
        raise UserError(
            f"{folder.name} is a stored corpus, with its own speakers, split, friends and "
            f"{contents.card.shots} shots. Import it as it is. Then, to change those, write it "
            "out with `friendshot export` and import that."
        )
    install.require_own_name(target.name, contents.card.fingerprint)
    install.install(target.name, contents, target.replace, target.confirm)
    note = "It is a corpus already, and is stored unchanged."
    return Account("corpus", count, count, {}, {}, [note], [])


def _import_exported(
    folder: Export, target: Target, graph: list[tuple[str, str]] | None
) -> Account:
    try:
        source, shots = own_formats.read_exported(folder)
        messages = store.as_table(_within_limits(source.messages))
    except MISREAD as error:
        raise _not_laid_out(folder, "Friendshot", str(error)[:100]) from error
    read, names = len(messages), _ids_by_name(_writers(messages), source)
    if target.consent:
        messages, _ = honoured(messages, source, target.consent, names)
        messages = messages.filter(pc.not_equal(messages["text"], ""))
    ids, source.follows = _writers(messages), graph or source.follows
    choice = own_split.chosen(source, target.choice, ids, names)
    stored = Source((), source.names, _follows(source, ids, names), choice=choice)
    is_resplit = target.consent or target.choice != Choice() or target.shots not in (None, shots)
    stored.as_exported = bool(source.split) and not is_resplit
    dropped = dict(+source.dropped)
    account = Account("friendshot", read, len(messages), dropped, {}, source.notes, [])
    return _store(Prepared(messages, stored, account), replace(target, shots=target.shots or shots))


def _not_laid_out(export: Export, format: str, reason: str) -> UserError:
    return UserError(
        f"{export.name} is not laid out as a {format} export ({reason}). If it is something else, "
        "name its --format."
    )


def _within_limits(messages: Iterable[Message]) -> Iterator[Message]:
    for count, message in enumerate(messages, start=1):
        if count > MAX_MESSAGES:
            raise UserError(f"There are over {MAX_MESSAGES:,} messages. Take a part of them.")
        if len(message.text) > MAX_CHARACTERS:
            raise UserError(
                f"The message that begins {message.text[:40]!r} has over {MAX_CHARACTERS:,} "
                "characters. Shorten or remove it."
            )
        yield message


def _tidied(source: Source) -> Iterator[Message]:
    """A message that has no text stays, as a gap."""
    empty = 0
    for message in _within_limits(source.messages):
        text = message.text if source.fiction else tidy(message.text)
        empty += not text
        yield message if text == message.text else message._replace(text=text)
    source.dropped["have no text"] += empty - source.gaps


def _prepare(
    messages: pa.Table,
    source: Source,
    format: str,
    keep_names: bool,
    asked: Choice,
    consent: Consent,
) -> Prepared:
    if source.tabular:
        speakers = spellings.merged(messages["speaker"], "speakers", source.notes)
        rooms = spellings.merged(messages["conversation"], "conversations", source.notes)
        messages = store.with_columns(messages, speaker=speakers, conversation=rooms)
    messages = ordering.in_time_order(ordering.without_repeats(messages, source), source)
    # The names of those who are left out are needed too, to hide them where they are mentioned.
    names = _ids_by_name(_writers(messages), source)
    messages, left_out = honoured(messages, source, consent, names)
    written, dropped = pc.not_equal(messages["text"], ""), dict(+source.dropped)
    if not (kept := pc.sum(written).as_py()):
        why = "".join(f" {count:,} {reason}." for reason, count in dropped.items())
        raise UserError(f"Read as {format}, there are no messages to keep.{why}")
    messages = links.with_quotes_traced(messages)
    ids = _writers(messages)
    pseudonyms = None if keep_names or source.fiction else Pseudonyms(ids, names)
    graph, choice = _follows(source, ids, names), own_split.chosen(source, asked, ids, names)

    # Texts are masked one by one, before a run of them is joined.
    messages = store.with_columns(messages, text=_masked(messages["text"], source, pseudonyms))
    turns, mended = links.linked(messages, source.chat)
    if pseudonyms:
        turns, graph = pseudonyms.in_tables(turns), graph and pseudonyms.in_follows(graph)
        choice = replace(choice, roles={pseudonyms.ids[s]: r for s, r in choice.roles.items()})
        identities = pseudonyms.identities(source.names, left_out)
        stored = Source((), {}, graph, identities=identities, choice=choice)
        source.notes.append("Speakers have pseudonyms, in mentions too. That is not anonymity.")
    else:
        shown = source.names if source.fiction else {id: id for id in ids} | source.names
        stored = Source((), shown, graph, choice=choice)
    read = kept + sum(dropped.values())
    account = Account(
        format, read, kept, dropped, dict(mended), source.notes, source.unused_columns
    )
    return Prepared(turns, stored, account)


def _masked(texts: pa.ChunkedArray, source: Source, pseudonyms: Pseudonyms | None) -> pa.Array:
    if source.fiction:  # so that importing the plays gives the built-in corpus
        return masking.mask_built_in(texts)
    # An address is no mention, but a mention may be of a phone number.
    rewrite = pseudonyms.in_text if pseudonyms else partial(mentions.unmarked, names=source.names)
    texts = masking.rewritten(masking.mask_addresses(texts), mentions.SIGNS, rewrite)
    return masking.mask_phones(texts)


def _writers(messages: pa.Table) -> list[str]:
    """The ids of those who wrote any text, as they first appear."""
    speakers = messages["speaker"].filter(pc.not_equal(messages["text"], ""))
    return list(speakers.unique().drop_null().to_pylist())


def _ids_by_name(ids: list[str], source: Source) -> dict[str, str]:
    """The keys are case-folded. Where one speaker's alias is another's id, the id wins."""
    named = [
        *((name, id) for id, name in source.names.items()),
        *source.aliases.items(),
        *((id, id) for id in (*source.names, *ids)),
    ]
    return {tidy_name(name).casefold(): id for name, id in named}


def _follows(source: Source, ids: list[str], names: dict[str, str]) -> list[tuple[str, str]] | None:
    """By id, though a file may have names, in any letter case."""
    if not source.follows:
        return None if source.follows is None else []
    speakers = set(ids)
    typed = {spellings.key(name): id for name, id in names.items()}
    named = (
        [end if end in speakers else typed.get(spellings.key(end), "") for end in pair]
        for pair in source.follows
    )
    found = [(a, b) for a, b in named if a in speakers and b in speakers]
    # People who are left out take their follows with them, which may be all that there were.
    if not found and not any(
        {*map(spellings.key, pair)} <= typed.keys() for pair in source.follows
    ):
        raise UserError(
            "The follows name nobody who wrote a message: they have "
            f"{source.follows[-1][0][:40]!r}, where the messages have {ids[0][:40]!r}. Use the "
            "same ids in both."
        )
    source.notes.append(
        f"Kept {len(found):,} of {len(source.follows):,} follows: those between two speakers."
    )
    return found


def _store(prepared: Prepared, target: Target) -> Account:
    account, source, shots = prepared.account, prepared.source, target.shots or SHOTS
    try:
        store.write_messages(
            target.name, prepared.turns, source, shots, target.replace, target.confirm
        )
    except TooSmall as error:
        if source.choice == Choice():  # a split that was asked for is never given up
            unsplit = replace(source, choice=Choice(no_split=True))
            _store(replace(prepared, source=unsplit), target)
            account.notes.append(str(error))
            return account
        told = replace(account, notes=[]).lines()
        raise UserError(" ".join([str(error), *told])) from None
    if source.choice.roles:
        account.notes.extend(own_split.account(load_corpus(target.name), source.choice.roles))
    return account
