"""Finds the checkpoint that stands for a system, and opens it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch

from core import workspace
from core.data.corpus import Corpus
from core.errors import Unusable
from core.learning import checkpoint
from core.learning.checkpoint import BadCheckpoint, Card, Checkpoint
from core.learning.config import SHAPE, configure
from core.learning.device import pick_device
from core.learning.runs import LOG, run_folders
from core.systems.recipes import RECIPES, recipe
from core.systems.system import System


def load_system(corpus: Corpus, system: str = "pcm-ta", *, device: str = "auto") -> System:
    """The latest finished run in the workspace, else the bundled one, else an unfinished run."""
    return open_system(corpus, system, locate(corpus, system), device)


@torch.inference_mode(False)
def open_system(corpus: Corpus, system: str, folder: Path, device: str) -> System:
    saved = read(corpus, system, folder)
    how, config = recipe(system), saved.card.config
    tokenizer = how.tokenizer(config, saved.tokenizer)
    model = how.build(config, tokenizer.size, len(corpus.training_speakers))
    try:
        model.load_state_dict(saved.weights, strict=how.trained)
    except RuntimeError as error:
        problem = f"The checkpoint in {folder} has weights that don't fit its card."
        raise Unusable(problem, corpus.name, system) from error
    model.move(pick_device(device))
    return System(saved.card, corpus, model, tokenizer, folder == _bundled(corpus, system))


def trained_systems(corpus: Corpus) -> list[str]:
    """The systems that have a checkpoint, whether or not it is sound."""
    return [system for system in RECIPES if folders(corpus, system)]


def folders(corpus: Corpus, system: str) -> list[Path]:
    """Every folder with a checkpoint of the system: the workspace's, latest first, then ours."""
    recipe(system)
    places = [*run_folders(corpus.name, system), _bundled(corpus, system)]
    return [folder for folder in places if (folder / checkpoint.CARD).exists()]


def locate(corpus: Corpus, system: str) -> Path:
    candidates = folders(corpus, system)
    if not candidates:
        raise Unusable(f"{system} has not been trained on {corpus.name}.", corpus.name, system)
    fitting = []
    for folder in candidates:
        # A damaged card is reported, not passed over: another run would pass for the user's own.
        with _explained(corpus, system, folder):
            card = checkpoint.read_card(folder)
        if card.fingerprint == corpus.fingerprint:
            if card.finished:
                return folder
            fitting.append(folder)
    return (fitting or candidates)[0]


def card(corpus: Corpus, system: str) -> Card:
    """That of the checkpoint which stands for the system."""
    return checkpoint.read_card(locate(corpus, system))


def matching(corpus: Corpus, system: str, changes: Mapping[str, Any]) -> Path | None:
    """The latest sound and finished checkpoint that has these settings."""
    wanted, names = configure(changes), ("preset", *SHAPE, *changes)
    for folder in folders(corpus, system):
        with suppress(BadCheckpoint, Unusable):
            card = checkpoint.read_card(folder)
            if card.finished and all(getattr(card.config, n) == getattr(wanted, n) for n in names):
                read(corpus, system, folder)
                return folder
    return None


def read(corpus: Corpus, system: str, folder: Path) -> Checkpoint:
    with _explained(corpus, system, folder):
        saved = checkpoint.read(folder)
        _check(saved.card, corpus, system)
    return saved


def bundle(corpus: Corpus, system: str) -> Path:
    """Copy the workspace's finished run into `checkpoints/`, in the compact form."""
    folder, target = locate(corpus, system), _bundled(corpus, system)
    saved = read(corpus, system, folder)
    if folder == target or not saved.card.finished:
        raise Unusable(f"The workspace has no finished run of {system}.", corpus.name, system)
    checkpoint.write(target, saved, compact=True)
    if (folder / LOG).exists():
        workspace.write_file(target / LOG, (folder / LOG).read_bytes())
    return target


def _check(card: Card, corpus: Corpus, system: str) -> None:
    if card.fingerprint != corpus.fingerprint:
        raise BadCheckpoint(f"was made for another corpus, or another version of {corpus.name}")
    if card.system != system:
        raise BadCheckpoint(f"holds another system, not {system}")


def _bundled(corpus: Corpus, system: str) -> Path:
    return workspace.BUNDLED / corpus.name / system


@contextmanager
def _explained(corpus: Corpus, system: str, folder: Path) -> Iterator[None]:
    try:
        yield
    except BadCheckpoint as error:
        raise Unusable(f"The checkpoint in {folder} {error}.", corpus.name, system) from error
