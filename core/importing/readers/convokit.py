"""A ConvoKit corpus: utterances.jsonl, or the older utterances.json."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from core.importing.messages import Message, Source
from core.importing.readers import files, reddit, times
from core.importing.readers.options import Options
from core.importing.readers.rows import plain


def find(path: Path) -> list[Path]:
    return [f for f in files.listing(path, ".jsonl", ".json") if f.stem.lower() == "utterances"]


def read(path: Path, options: Options) -> Source:
    def messages() -> Iterator[Message]:
        for file in find(path)[-1:] if path.is_dir() else [path]:
            for said in files.records(file, options.encoding):
                speaker, text = _either(said, "speaker", "user"), plain(said["text"])
                # Many of its corpora come from Reddit.
                if reason := reddit.unusable(speaker, text):
                    source.dropped[reason] += 1
                    continue
                time = None
                with suppress(ValueError, OverflowError):  # it may be anything at all
                    time = times.seconds(said.get("timestamp"))
                # Its writer spells the first with a hyphen, and its manual with an underscore.
                links = (
                    _either(said, "reply-to", "reply_to"),
                    _either(said, "conversation_id", "root"),
                )
                yield Message(plain(said["id"]), speaker, text, *links, time)

    source = Source(messages())
    return source


def _either(record: dict[str, Any], first: str, second: str) -> str | None:
    return plain(record.get(first, record.get(second))) or None
