"""Builds stored corpora from users' exports, from downloads and from generated communities."""

import tomllib
from pathlib import Path
from typing import Any


def data_of(path: str | Path) -> dict[str, Any]:
    """Load a module's words or patterns from the TOML file beside it, given its `__file__`."""
    return tomllib.loads(Path(path).with_suffix(".toml").read_text("utf-8"))
