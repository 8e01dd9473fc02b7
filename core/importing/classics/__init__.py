"""The files and split of `classics`, well-known plays as Standard Ebooks publishes them (CC0).

`manifest.csv` has each file's commit and checksum, and `plays.toml` the titles and the characters
whose labels change. `newcomers.csv` has the split, whose newcomers are well known or drawn by lot.
"""

import csv
from functools import cache
from pathlib import Path

import msgspec

NAME = "classics"
URL = "https://raw.githubusercontent.com/standardebooks"
MEGABYTES = 14
# The app opens on Falstaff, whose scores are near the test newcomers' means and flatter no system.
FIRST_SPEAKER = "henry-iv-part-i_falstaff"
_FOLDER = Path(__file__).parent


class Play(msgspec.Struct):
    title: str
    labels: dict[str, list[str]] = {}  # a character's name, and the other labels of their speeches


@cache
def plays() -> dict[str, Play]:
    return msgspec.toml.decode((_FOLDER / "plays.toml").read_bytes(), type=dict[str, Play])


def roles() -> set[tuple[str, str]]:
    """The split: each newcomer's id, with "test" or "validation"."""
    return {(row["id"], row["role"]) for row in _rows("newcomers.csv")}


def files() -> dict[str, tuple[str, str]]:
    """Map each file's path in the downloaded folder to its address and SHA-256."""
    return {
        f"{repo}/{Path(path).name}": (f"{URL}/{repo}/{commit}/{path}", checksum)
        for repo, commit, path, checksum in (row.values() for row in _rows("manifest.csv"))
    }


def _rows(name: str) -> list[dict[str, str]]:
    return list(csv.DictReader((_FOLDER / name).read_text("utf-8").splitlines()))
