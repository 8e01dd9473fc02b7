"""Opens corpora by name, and builds the built-in ones on first use."""

from collections.abc import Callable

from tqdm import tqdm

from core import workspace
from core.data.corpus import Corpus
from core.errors import UserError
from core.importing import plays, store
from core.importing.messages import Source
from core.importing.readers import chitchat, tei
from core.importing.synthetic import synthetic


def _plays() -> Source:
    files = plays.checksums()
    title = f"Downloading the plays ({plays.MEGABYTES} MB)"
    with tqdm(total=len(files), desc=title, unit="play", leave=False) as bar:
        return tei.read(plays.download(plays.URL, files, bar.update))


BUILT_IN: dict[str, Callable[[], Source]] = {
    "chitchat": chitchat.read,
    "plays": _plays,
    "synthetic": synthetic,
}


def stored_corpora() -> list[str]:
    """The corpora in the workspace, which open without building or downloading anything."""
    cards = (workspace.home() / "corpora").glob("*/corpus.json")
    return sorted(card.parent.name for card in cards if card.parent.name[0] != ".")


def load_corpus(name: str = "chitchat") -> Corpus:
    """Open a corpus. A built-in one is built on first use, which for `plays` means a download."""
    folder = workspace.corpus_folder(name)
    if not folder.exists():
        if folder.name not in BUILT_IN:
            known = ", ".join(sorted({*BUILT_IN, *stored_corpora()}))
            raise UserError(
                f"There is no corpus {name}. Choose from {known}, "
                f"or make it with `friendshot import SOURCE --name {name}`."
            )
        with store.lock(name):
            if not folder.exists():  # unless another process built it while this one waited
                store.write_corpus(name, BUILT_IN[folder.name]())
    return Corpus(folder)
