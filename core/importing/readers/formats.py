"""Maps each format's name to its reader, and recognises the format of an export."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from core.errors import Option, UserError
from core.importing import data_of, own_formats
from core.importing.messages import Message
from core.importing.readers import (
    discord,
    drama,
    messenger,
    reddit,
    rows,
    slack,
    table,
    telegram,
    weibo,
    whatsapp,
)
from core.importing.readers.columns import TABLE_ADVICE
from core.importing.readers.exports import Export, File
from core.importing.reading import Genre, Reading
from core.wording import some

READERS: dict[str, tuple[Callable[[Export, Reading], Iterator[Message]], Genre]] = {
    "table": (table.read, "table"),
    "pairs": (partial(table.read, kinds=["pairs"]), "table"),
    "messages": (partial(table.read, kinds=["messages"]), "table"),
    "whatsapp": (whatsapp.read, "chat"),
    "messenger": (messenger.read, "chat"),
    "slack": (slack.read, "chat"),
    "discord": (discord.read, "chat"),
    "telegram": (telegram.read, "chat"),
    "reddit": (reddit.read, "threads"),
    "convokit": (reddit.read_convokit, "threads"),
    "weibo": (weibo.read, "threads"),
    "tei": (drama.read_tei, "play"),
    "standardebooks": (drama.read_ebooks, "play"),
    "friendshot": (own_formats.read_exported, "export"),
}
_SIGNS = data_of(__file__)
_BINARY = (".parquet", *rows.SHEETS, *weibo.SUFFIXES)
_OF_ONE_KIND = {"weibo": weibo.SUFFIXES, "table": rows.SUFFIXES, "tei": (".xml",)}  # by suffix


def chosen(export: Export, format: str | None = None) -> tuple[str, Export, list[str]]:
    """Recognise the format, unless given. Returns (format, files to read, notes on the rest)."""
    if format := format and format.lower():
        format = "table" if f".{format}" in rows.SUFFIXES else format
        if format not in READERS:
            raise UserError(f"Unknown format {format[:40]!r}. Choose from: {', '.join(READERS)}.")
    elif own_formats.is_exported(export):
        return "friendshot", export, []
    if not any(file.size for file in export.files):
        raise UserError(f"{export.name} is empty. Export it again.")
    kinds = {file: _kind(file, export.folder) for file in export.files}
    if format in (None, "whatsapp"):
        _require_not_foreign(kinds)
    format = format or _recognised(export, kinds)
    own = [file for file, kind in kinds.items() if kind == format]
    # Slack keeps its users in files of other kinds, and a damaged play must not pass unnoticed.
    if not own or format in ("slack", "tei", "standardebooks"):
        return format, export, []
    suffixes, notes = {file.suffix for file in own}, []
    others = [f for f, kind in kinds.items() if kind != format and (kind or f.suffix in suffixes)]
    if others and format != "convokit":  # whose other files describe the corpus
        notes.append(f"Did not read what is no {format} export: {some([f.name for f in others])}.")
    return format, replace(export, files=own), notes


def _require_not_foreign(kinds: dict[File, str | None]) -> None:
    """Refuse a known format that has no reader, unless the file is an attachment of an export.

    `kinds` has each file's recognised format, or None.
    """
    is_unknown = not any(kinds.values())
    suspects = [file for file, kind in kinds.items() if is_unknown or kind == "whatsapp"]
    for file in [f for f in suspects if f.suffix not in _BINARY][:20]:
        head = file.head()
        for what, patterns in _SIGNS["foreign"].items():
            if any(re.match(pattern, head) for pattern in patterns):
                raise UserError(
                    f"{file.name} is {what}, which Friendshot does not read. {TABLE_ADVICE}"
                )


def _recognised(export: Export, kinds: dict[File, str | None]) -> str:
    """Name an export's format, by the recognised file in the shallowest folder, or else by suffix.

    Deeper files may be attachments. An export of no readable format is refused.
    """
    for file in sorted(kinds, key=lambda file: len(file.path.parts)):
        if kind := kinds[file]:
            return kind
        for pattern, what in _SIGNS["unread"].items():
            if re.fullmatch(pattern, file.name.lower()):
                raise UserError(f"{file.name} is {what}")
    suffixes = {file.suffix for file in export.files}
    if format := next((f for f, own in _OF_ONE_KIND.items() if suffixes & {*own}), None):
        return format
    if suffixes & {".html", ".htm"}:
        raise UserError(
            f"{export.name} is a web page, which Friendshot does not read. Telegram, Messenger and "
            "DiscordChatExporter can each export JSON in place of HTML."
        )
    raise UserError(
        f"Can't tell the format of {export.name}. If it is one of these, choose that with ",
        Option("format"),
        f": {', '.join(READERS)}. If not, Friendshot has no reader for it. {TABLE_ADVICE}",
    )


def _kind(file: File, in_folder: bool) -> str | None:
    """The format that a file's name or first characters identify, or None."""
    if file.name.lower() in ("utterances.json", "utterances.jsonl"):
        return "convokit"
    if in_folder and slack.is_day(file):
        return "slack"
    if file.suffix == ".db" and file.path.stem == "weibodata":
        return "weibo"
    try:
        return _kind_by_content(file)
    except UserError:
        # An attachment may be anything. But a packed file is a dump, and must not be passed over.
        if in_folder and not file.is_packed:
            return None
        raise


def _kind_by_content(file: File) -> str | None:
    if file.suffix == ".txt" and whatsapp.layout(file):
        return "whatsapp"
    if file.suffix == ".xml" and re.search(r"<(\w+:)?(TEI|teiCorpus)\b", file.head()):
        return "tei"
    if file.suffix == ".xhtml" and drama.CHARACTER in file.head():
        return "standardebooks"
    if file.suffix in rows.JSON or (file.path.suffix == ".zst" and not file.suffix):
        keys = set(re.findall(r'(?<!\\)"([\w-]+)"\s*:', file.head()))
        fitting = (f for f, sets in _SIGNS["keys"].items() if any(map(keys.issuperset, sets)))
        return next(fitting, None)
    return None
