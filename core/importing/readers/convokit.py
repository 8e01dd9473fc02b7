"""A ConvoKit corpus: utterances.jsonl, or the older utterances.json."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from core.importing.messages import Message, Source, tidy_name
from core.importing.readers import files, reddit, times
from core.importing.readers.exports import Export
from core.importing.readers.options import Options
from core.importing.readers.rows import plain


def read(export: Export, options: Options) -> Source:
    def message(said: dict[str, Any]) -> Message:
        speaker, time = tidy_name(_either(said, "speaker", "user") or ""), None
        with suppress(ValueError, OverflowError):  # it may be anything at all
            time = times.seconds(said.get("timestamp"))
        # Its writer spells the first with a hyphen, and its manual with an underscore.
        links = _either(said, "reply-to", "reply_to"), _either(said, "conversation_id", "root")
        found = Message(plain(said["id"]), speaker, plain(said["text"]), *links, time)
        return reddit.screened(found, source)  # many of its corpora come from Reddit

    def messages() -> Iterator[Message]:
        # A folder may have the same utterances in both forms, of which the newer sorts last.
        for file in {f.path.parent: f for f in export.listing(".jsonl", ".json")}.values():
            yield from source.each(files.records(file), message)

    source = Source(messages())
    return source


def _either(record: dict[str, Any], first: str, second: str) -> str | None:
    return plain(record.get(first, record.get(second))) or None
