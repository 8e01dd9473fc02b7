"""The URLs and checksums of `plays`, the Victorian plays of the Digital Lacy Project (CC0)."""

from pathlib import Path

NAME = "plays"
URL = "https://raw.githubusercontent.com/lb42/Lacy/7b7ca12410ed0c487a6d5661ca723dca460e4554/TEI"
MEGABYTES = 20


def files() -> dict[str, tuple[str, str]]:
    """Map each file's name to its address and SHA-256."""
    lines = Path(__file__).with_suffix(".sha256").read_text(encoding="utf-8").splitlines()
    return {name: (f"{URL}/{name}", checksum) for checksum, name in map(str.split, lines)}
