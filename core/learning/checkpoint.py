"""A trained system on disk: safetensors weights beside a JSON card.

The weights' file is named by its digest, and the card, written last, names the file. Whenever a
write stops, the card that stands describes weights that are whole.
"""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load, save
from torch import Tensor

from core.errors import UserError
from core.learning.config import Config
from core.workspace import write_file

FORMAT = 2  # 1 lacks the later settings and card fields, whose defaults stand in
CARD = "card.json"
_SCALE = ".scale"


class BadCheckpoint(Exception):
    """The message says what is wrong, and reads on from "The checkpoint"."""


@dataclass(frozen=True)
class Card:
    system: str
    corpus: str
    fingerprint: str  # of the corpus
    config: Config
    start: str | None  # the digest of the weights that training began from
    parameters: int = 0
    step: int = 0  # at which these weights were the best so far
    validation_loss: float | None = None  # nats per token
    alpha: float = 0.0  # how a newcomer is adapted
    inner_steps: int = 0
    finished: bool = False
    digest: str = ""
    habits: float = 0.0  # how strongly h_s biases the logits
    sharpness: float = 1.0  # times the logits under a memory
    phrases: float = 0.0  # how strongly the corpus's n-grams count under a memory

    @property
    def weights_file(self) -> str:
        return f"weights-{self.digest}.safetensors"


@dataclass(frozen=True)
class Checkpoint:
    card: Card
    tokenizer: str  # its spec; empty for a pretrained model, which has its own
    weights: Mapping[str, Tensor]


def write(folder: Path, checkpoint: Checkpoint, compact: bool = False) -> Card:
    """`compact` keeps a byte for each weight and a scale for each row: a quarter of the size."""
    tensors = {name: weight.detach().cpu() for name, weight in checkpoint.weights.items()}
    parameters = sum(tensor.numel() for tensor in tensors.values())
    if compact:
        rng = torch.Generator().manual_seed(0)
        for name, weight in list(tensors.items()):
            if name.startswith("memory."):  # a few kilobytes, and each weight matters
                continue
            scale = tensors[name + _SCALE] = weight.abs().amax(1, True).clamp(min=1e-12) / 127
            # Rounding to the nearest would undo a short run that began from compact weights.
            rounded = (weight / scale + torch.rand(weight.shape, generator=rng)).floor()
            tensors[name] = rounded.clamp(-127, 127).to(torch.int8)
    spec = torch.tensor(np.frombuffer(checkpoint.tokenizer.encode(), np.uint8))
    content = save(tensors | {"tokenizer": spec})
    card = replace(checkpoint.card, parameters=parameters, digest=_digest(content))
    write_file(folder / card.weights_file, content)
    write_card(folder, card)
    for file in folder.glob("weights-*.safetensors"):
        if file.name != card.weights_file:
            file.unlink()
    return card


def write_card(folder: Path, card: Card) -> None:
    text = json.dumps({"format": FORMAT, **asdict(card)}, indent=2) + "\n"
    write_file(folder / CARD, text.encode())


def read_card(folder: Path) -> Card:
    try:
        fields = json.loads((folder / CARD).read_bytes())
        if fields.pop("format") > FORMAT:
            raise BadCheckpoint("was made by a newer Friendshot")
        card = Card(**fields | {"config": Config(**fields["config"])})
        if not re.fullmatch("[0-9a-f]{16}", card.digest):
            raise ValueError("no digest")
    except (OSError, ValueError, LookupError, TypeError, AttributeError, UserError) as error:
        raise BadCheckpoint(f"has a damaged {CARD}") from error
    return card


def read(folder: Path) -> Checkpoint:
    card = read_card(folder)
    try:
        content = (folder / card.weights_file).read_bytes()
    except OSError as error:
        raise BadCheckpoint(f"is missing its weights ({error.strerror})") from error
    if _digest(content) != card.digest:
        raise BadCheckpoint("has damaged weights")
    tensors = load(content)
    tokenizer = tensors.pop("tokenizer").numpy().tobytes().decode()
    weights = {
        name: tensor * tensors.get(name + _SCALE, 1.0)
        for name, tensor in tensors.items()
        if not name.endswith(_SCALE)
    }
    return Checkpoint(card, tokenizer, weights)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
