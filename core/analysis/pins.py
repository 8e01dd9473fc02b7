"""Stores pinned cases. Each is a JSON file with all its text, and so outlives the weights."""

import hashlib
import json
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import msgspec

from core import workspace
from core.analysis.cases import Case
from core.data.corpus import Corpus
from core.errors import UserError

MAX_NOTE = 2000  # characters


def identity(case: Case) -> str:
    """A digest of a case's exchange and replies, whatever their order and the note."""
    replies = sorted((answer.system, answer.digest, answer.text) for answer in case.answers)
    facts = json.dumps([case.corpus, case.speaker, asdict(case.pair), replies])
    return hashlib.sha256(facts.encode()).hexdigest()[:16]


def pin(corpus: Corpus, case: Case) -> None:
    """Store a case of this corpus, over any earlier pin of it, unless the corpus is gone."""
    if len(case.note) > MAX_NOTE:
        raise UserError(f"A note can have {MAX_NOTE:,} characters at most.")
    with corpus.while_stored():
        path = _find(case) or _folder(case.corpus) / f"{identity(case)}.json"
        workspace.write_record(path, "pin", asdict(case))


def unpin(corpus: str, stem: str) -> None:
    (_folder(corpus) / f"{stem}.json").unlink(missing_ok=True)


def note(case: Case) -> str:
    """The note of a case's pin. Empty if it is not pinned."""
    path = _find(case)
    return read(path).note if path else ""


def pinned(corpus: str) -> list[Path]:
    """The files of a corpus's pins, latest first."""
    return sorted(_folder(corpus).glob("*.json"), key=lambda path: -path.stat().st_mtime_ns)


def read(path: Path) -> Case:
    try:
        return msgspec.convert(workspace.read_record(path, "pin"), Case)
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise UserError(f"The pin {path} is damaged. Delete it.") from error


def _find(case: Case) -> Path | None:
    wanted = identity(case)
    for path in pinned(case.corpus):
        with suppress(UserError):  # a damaged pin is reported where the pins are listed
            if identity(read(path)) == wanted:
                return path
    return None


def _folder(corpus: str) -> Path:
    return workspace.home() / "pins" / workspace.corpus_name(corpus)
