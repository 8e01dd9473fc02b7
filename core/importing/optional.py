"""The two downloads that the app is better with, and can do without: the plays and a model."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from core import download
from core.importing import plays, sources


@dataclass(frozen=True)
class Download:
    name: str
    host: str
    megabytes: int
    without: str  # a sentence on what the app does in its absence
    fetch: Callable[[], object]  # raises UserError

    def __str__(self) -> str:
        return f"{self.name} ({self.megabytes} MB from {self.host})"


def missing() -> list[Download]:
    """Those that are not here yet. Finding that out uses no network."""
    found = []
    if plays.NAME not in sources.stored_corpora():
        fetch = partial(sources.load_corpus, plays.NAME)
        without = "The app opens on chitchat."
        found.append(Download("the plays", "GitHub", plays.MEGABYTES, without, fetch))
    if download.has_extra() and not download.is_here(download.DEFAULT_MODEL):
        name, without = "the pretrained model", "Only the small models can reply."
        model = partial(download.download, download.DEFAULT_MODEL)
        megabytes = download.MEGABYTES[download.DEFAULT_MODEL]
        found.append(Download(name, "Hugging Face", megabytes, without, model))
    return found
