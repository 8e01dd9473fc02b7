"""Runs an import, from a user's export to a stored corpus, and reports what was dropped."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from core.data.corpus import MAX_CHARACTERS
from core.data.identities import Identities
from core.data.split import SHOTS, Choice, TooSmall
from core.errors import Option, UserError
from core.importing import install, links, masking, own_formats, speakers, store
from core.importing.messages import Message, as_table, has_text, tidy, with_columns
from core.importing.pseudonyms import Pseudonyms
from core.importing.readers import exports, formats, lists
from core.importing.readers.exports import Export
from core.importing.reading import MISREAD, Account, Fate, Options, Reading
from core.importing.sources import load_corpus
from core.importing.speakers import Consent
from core.importing.store import Prepared
from core.wording import counted

MAX_MESSAGES = 20_000_000


@dataclass(frozen=True)
class Target:
    """The name of the corpus that an import is to make, and the user's options for making it."""

    name: str
    shots: int | None = None  # by default a Friendshot export's own, or else `SHOTS`
    replace: bool = False
    keep_names: bool = False
    choice: Choice = field(default_factory=Choice)  # its roles are by real id or name
    confirm: install.Confirm | None = None
    consent: Consent = field(default_factory=Consent)
    spell: Callable[[Option], str] = str  # writes an option's name in the account's notes


def import_files(export: Path | Export, target: Target, options: Options) -> Account:
    """Read an export and store it as a corpus. A failure leaves the workspace as it was."""
    install.require_free(target.name, target.replace, target.shots)
    if isinstance(export, Path):
        own_formats.require_whole_folder(export)
        export = exports.on_disk(export)
    with exports.opened(export) as opened:
        if own_formats.is_stored(opened):
            return _import_stored(opened, target, options)
    return _store(*prepare_files(export, target, options), target)


def import_messages(
    read: Callable[[Reading], Iterator[Message]], target: Target, format: str
) -> Account:
    """Import messages that come from no file, such as those collected from a service."""
    reading = Reading()
    return _store(*_prepare(_table(read(reading), reading), reading, format, target), target)


def prepare_files(export: Export, target: Target, options: Options) -> tuple[Prepared, Account]:
    """Read, order, link and mask an export: all of an import but the split and the writing."""
    follows = lists.follows(options.follows, options) if options.follows else None
    with exports.opened(export, options.encoding) as opened:
        format, own, notes = formats.chosen(opened, options.format)
        read, genre = formats.READERS[format]
        reading = Reading(options, genre)
        try:
            messages = _table(read(own, reading), reading)
        except MISREAD as error:
            reason = f"{type(error).__name__}: {str(error)[:100]}"
            raise _not_laid_out(export, format, reason) from error
    if reading.dropped[Fate.MALFORMED] > len(messages):
        raise _not_laid_out(export, format, "most of its records lack what a message needs")
    detected = {file.encoding for file in own.files if file.encoding and not options.encoding}
    for encoding in sorted(detected):
        notes.append(f"Took the text for {encoding}. If accents look wrong, name its encoding.")
    lost = pc.sum(pc.count_substring(messages["text"], "\ufffd")).as_py()
    if lost and reading.genre != "export":  # an export's were lost by an earlier import
        characters = counted(lost, "character")
        notes.append(f"Put \ufffd for {characters} that could not be read as UTF-8.")
    reading.follows = follows or reading.follows
    reading.notes += notes
    return _prepare(messages, reading, format, target)


def _import_stored(folder: Export, target: Target, options: Options) -> Account:
    """Copy a corpus's own folder into the workspace, unchanged, so that its runs still fit it."""
    with own_formats.drafted(folder, target.name) as corpus:
        if options.follows or _changes_split(target, corpus.shots):
            raise UserError(
                f"{folder.name} is a stored corpus, with its own speakers, split, friends and "
                f"{counted(corpus.shots, 'shot')}. Import it as it is. Then, to change those, "
                "write it out with `friendshot export` and import that."
            )
        install.require_own_name(target.name, corpus.fingerprint)
        identities = Identities.of_copy(target.name.lower(), corpus.fingerprint)
        install.swap_in(target.name, identities, target.replace, target.confirm, leaves_out=False)
    count = len(corpus.files.table("messages", ["parent"]))
    return Account("corpus", count, count, notes=["It is a corpus, and is stored unchanged."])


def _changes_split(target: Target, shots: int | None) -> bool:
    """Whether `target` asks for other people, newcomers or `shots` than the data came with."""
    return bool(target.consent) or target.choice != Choice() or target.shots not in (None, shots)


def _not_laid_out(export: Export, format: str, reason: str) -> UserError:
    problem = f"{export.name} is not laid out as a {format} export ({reason})."
    return UserError(f"{problem} If it is something else, choose it with ", Option("format"), ".")


def _table(messages: Iterable[Message], reading: Reading) -> pa.Table:
    """Collect messages in an Arrow table, refusing too many or too long ones.

    Real people's texts are tidied. Empty messages are counted as dropped, but stay as gaps.
    """

    def checked() -> Iterator[Message]:
        for count, message in enumerate(messages, start=1):
            if count > MAX_MESSAGES:
                raise UserError(f"There are over {MAX_MESSAGES:,} messages. Take a part of them.")
            if len(message.text) > MAX_CHARACTERS:
                raise UserError(
                    f"The message that begins {message.text[:40]!r} has over {MAX_CHARACTERS:,} "
                    "characters. Shorten or remove it."
                )
            yield message._replace(text=tidy(message.text)) if reading.is_personal else message

    table = as_table(checked())
    reading.dropped[Fate.EMPTY] += int((~has_text(table)).sum()) - reading.gaps
    return table


def _prepare(
    messages: pa.Table, reading: Reading, format: str, target: Target
) -> tuple[Prepared, Account]:
    """Sort messages, drop repeats and those without consent, mask them, and link the replies.

    Personal data gets pseudonyms, unless `target.keep_names`. Returns the messages with their
    follows and choice of split, and the import's counts.
    """
    if reading.genre == "table":
        messages = speakers.with_slips_mended(messages, "speaker", reading.notes)
        messages = speakers.with_slips_mended(messages, "conversation", reading.notes)
    messages = links.in_time_order(links.without_repeats(messages, reading), reading)
    # The names of those who are left out are needed too, to hide them where they are mentioned.
    names = speakers.ids_by_name(messages, reading)
    messages, left_out = speakers.with_consent(messages, reading, target.consent, names)
    if not (kept := int(has_text(messages).sum())):
        counts = reading.account(format, 0).lines(with_notes=False)
        raise UserError(f"There are no messages to keep. {' '.join(counts)}")
    if reading.genre != "export":  # an export already gives every known author
        messages = links.with_quotes_traced(messages)
    ids = speakers.writers(messages)
    follows = speakers.follows(reading, ids, names)
    choice = speakers.split_choice(reading, target.choice, ids, names)

    # Texts are masked one by one, before a run of them is joined.
    texts, shown, pseudonyms = messages["text"], reading.names, None
    if reading.genre == "play":  # so that importing the plays gives the built-in corpus
        texts = masking.mask_built_in(texts)
    elif reading.is_personal and target.keep_names:
        texts = Pseudonyms(ids, names, left_out).only_for_left_out(texts, reading.names)
        shown = {id: id for id in ids} | reading.names
    elif reading.is_personal:
        pseudonyms = Pseudonyms(ids, names, left_out)
        texts = pseudonyms.in_texts(texts)
        reading.notes.append("Speakers have pseudonyms, in mentions too. That is not anonymity.")
    prepared = Prepared(
        links.linked(with_columns(messages, text=texts), reading),
        shown,
        follows,
        choice,
        shots=target.shots or reading.shots or SHOTS,
        as_exported=bool(reading.shots) and not _changes_split(target, reading.shots),
        leaves_out=bool(left_out),
    )
    return pseudonyms.in_tables(prepared) if pseudonyms else prepared, reading.account(format, kept)


def _store(prepared: Prepared, account: Account, target: Target) -> Account:
    """Store a corpus, and return `account` with any notes on the split added.

    One too small to split is stored without a split, or refused if the user had asked for one.
    """
    try:
        store.write_prepared(target.name, prepared, target.replace, target.confirm)
    except TooSmall as error:
        if prepared.choice != Choice():  # a split that was asked for is never given up
            raise UserError(*error.args, " ", " ".join(account.lines(with_notes=False))) from None
        _store(replace(prepared, choice=Choice(no_split=True)), account, target)
        account.notes.append(error.worded(target.spell))
    if prepared.choice.roles:
        account.notes.extend(speakers.split_notes(load_corpus(target.name), prepared.choice.roles))
    return account
