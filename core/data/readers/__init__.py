"""One reader for each format. Each turns a file or folder into a `Source`."""

from collections.abc import Callable
from pathlib import Path

from core.data.messages import Source
from core.data.readers import tei
from core.errors import UserError

READERS: dict[str, Callable[[Path], Source]] = {"tei": tei.read}


def read(path: Path, format: str = "tei") -> Source:
    if format.lower() not in READERS:
        raise UserError(f"Unknown format {format!r}. Choose from: {', '.join(READERS)}.")
    if not path.exists():
        raise UserError(f"{path} does not exist. Give a file or a folder to import.")
    return READERS[format.lower()](path)
