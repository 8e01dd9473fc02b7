"""Where a pretrained language model's files are. Only `download` ever fetches them."""

import importlib.util
from pathlib import Path
from typing import Any

from core.errors import NotDownloaded, UserError

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M"
# No pickles, and none of the exports for other runtimes that a repository may keep in folders.
_FILES: dict[str, Any] = {
    "allow_patterns": ["*.json", "*.safetensors", "*.txt", "*.model"],
    "ignore_patterns": ["*/*"],
}


def folder(model: str) -> Path:
    """`model` is a folder, or a name on the Hugging Face hub."""
    if not all(map(importlib.util.find_spec, ("transformers", "peft"))):
        raise UserError(
            "The pretrained systems need the extra `lm`. "
            'In Friendshot\'s folder, run `pip install ".[lm]"`.'
        )
    if Path(model).expanduser().is_dir():
        return Path(model).expanduser()
    from huggingface_hub import snapshot_download

    try:
        found = Path(snapshot_download(model, local_files_only=True, **_FILES))
    except OSError:
        raise NotDownloaded(model) from None
    except ValueError:
        raise UserError(f"{model[:200]!r} is neither a folder nor a model's name.") from None
    if not any(found.glob("*.safetensors")):  # a download was cut short
        raise NotDownloaded(model)
    return found


def is_here(model: str) -> bool:
    try:
        return bool(folder(model))
    except UserError:
        return False


def size(model: str) -> int:
    """The bytes that `download` would fetch."""
    files = _fetch(model, dry_run=True)
    if not any(file.filename.endswith(".safetensors") for file in files):
        raise UserError(f"{model} has no safetensors weights. Choose another model.")
    return sum(file.file_size for file in files if file.will_download)


def download(model: str) -> Path:
    return Path(_fetch(model))


def _fetch(model: str, **options: Any) -> Any:
    from huggingface_hub import snapshot_download

    try:
        return snapshot_download(model, **_FILES, **options)
    except Exception as error:  # the hub's client raises its HTTP library's errors too
        reason = str(error).strip().partition("\n")[0]
        raise UserError(
            f"Can't get {model[:200]} from Hugging Face ({reason}). Check the name and the network."
        ) from error
