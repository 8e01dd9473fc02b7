"""Opens corpora by name, and builds the built-in ones on first use."""

import hashlib
import json
import os
import re
from collections.abc import Callable, Iterator
from datetime import datetime
from http.client import HTTPException
from importlib import resources
from types import ModuleType
from urllib.request import urlopen

from tqdm import tqdm

from core import workspace
from core.data import files
from core.data.corpus import Corpus
from core.data.split import Choice
from core.errors import UserError
from core.importing import classics, install, plays, store
from core.importing.messages import Message, Source
from core.importing.readers import drama, exports, lists
from core.importing.reading import Reading
from core.importing.synthetic import synthetic

_SILENCE = 10  # seconds without a byte, after which the network counts as down


def _chitchat() -> Iterator[Message]:
    """Read the Chit-Chat Challenge corpus (BYU PCCL, MIT licence), from its makers' package."""
    # Not through the package's loader, which decodes with the locale's encoding.
    conversations = json.loads((resources.files("chitchat_dataset") / "dataset.json").read_bytes())
    for conversation, record in conversations.items():
        previous = None
        # A turn is the run of lines that one person sent before the other answered.
        for number, turn in enumerate(record["messages"]):
            text = " ".join(word for line in turn for word in line["text"].split())
            if text:
                id = f"{conversation}/{number}"
                time = datetime.fromisoformat(turn[0]["timestamp"]).timestamp()
                yield Message(id, turn[0]["sender"], text, previous, conversation, time)
                previous = id


def _plays(pins: ModuleType, read: Callable[..., Iterator[Message]]) -> Source:
    """Download any missing files that the module `pins` lists, and parse them with `read`."""
    folder = workspace.home() / "downloads" / pins.NAME
    title = f"Downloading {pins.NAME} ({pins.MEGABYTES} MB)"
    for name, (url, checksum) in tqdm(pins.files().items(), title, unit="file", leave=False):
        path = folder / name
        if not (path.exists() and hashlib.sha256(path.read_bytes()).hexdigest() == checksum):
            workspace.write_file(path, _fetch(url, checksum, pins.NAME))
    messages = list(read(exports.on_disk(folder), reading := Reading(genre="play")))
    roles = lists.by_speaker(sorted(reading.roles), folder.name)
    return Source(messages, reading.names, choice=Choice(roles))


def _fetch(url: str, checksum: str, corpus: str) -> bytes:
    remedy = f"Try again, or import a copy with `friendshot import FOLDER --name {corpus}`."
    try:
        with urlopen(url, timeout=_SILENCE) as response:
            content: bytes = response.read(drama.MAX_BYTES)
    except (OSError, HTTPException) as error:
        raise UserError(f"Can't download {url}: {error}. {remedy}") from error
    if hashlib.sha256(content).hexdigest() != checksum:
        raise UserError(f"{url} does not match its checksum. {remedy}")
    return content


BUILT_IN: dict[str, Callable[[], Source]] = {
    "chitchat": lambda: Source(_chitchat()),
    classics.NAME: lambda: _plays(classics, drama.read_ebooks),
    plays.NAME: lambda: _plays(plays, drama.read_tei),
    "synthetic": synthetic,
}


def stored_corpora() -> list[str]:
    """The corpora in the workspace, which open without building or downloading anything."""
    cards = (workspace.home() / "corpora").glob(f"*/{files.CARD}")
    # One that a killed replacement had set aside comes back when it is opened.
    names = {re.sub(r"^\.(.+)\.old$", r"\1", card.parent.name) for card in cards}
    return sorted(name for name in names if "." not in name)


def load_corpus(name: str = "chitchat") -> Corpus:
    """Open a corpus. A built-in one is built on first use, which for plays means a download."""
    folder = workspace.corpus_folder(name)
    try:
        corpus = Corpus(folder)
    except files.Damaged:
        if not (folder.exists() or folder.name in BUILT_IN or install.set_aside(name).exists()):
            raise _unknown(name) from None
        if folder.exists() and not os.access(folder.parent, os.W_OK):
            raise
        corpus = _open_locked(folder.name)
    corpus.files.seal()
    return corpus


def require_split(name: str) -> None:
    """Refuse an imported corpus that has no split. A built-in one passes without being built."""
    if (name := workspace.corpus_name(name)) not in BUILT_IN and name in stored_corpora():
        load_corpus(name).require_split()


def _open_locked(name: str) -> Corpus:
    """Open a corpus under its lock, first building it if it is built in and not yet stored.

    A corpus that looked missing or damaged may only have been in the middle of a replacement.
    """
    folder = workspace.corpus_folder(name)
    with install.drafting(name) as draft:
        if not folder.exists():
            if name not in BUILT_IN:
                raise _unknown(name)
            store.write_tables(draft, *store.split_into_tables(store.Prepared.of(BUILT_IN[name]())))
            workspace.rename(draft, folder)
        return Corpus(folder)


def _unknown(name: str) -> UserError:
    known = ", ".join(sorted({*BUILT_IN, *stored_corpora()}))
    return UserError(
        f"There is no corpus {name}. Choose from {known}, "
        f"or make it with `friendshot import SOURCE --name {name}`."
    )
