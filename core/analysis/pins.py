"""Pinned cases: a JSON file each, whole in itself, so that it outlives the weights behind it."""

import hashlib
import json
from dataclasses import asdict, replace
from pathlib import Path

from core import workspace
from core.analysis.cases import Answer, Case, Sampling
from core.analysis.marks import Mark
from core.data.corpus import Pair
from core.errors import UserError
from core.workspace import migrations

MAX_NOTE = 2000  # characters


def pin(case: Case) -> None:
    """Pinning the same case again changes its note."""
    if len(case.note) > MAX_NOTE:
        raise UserError(f"A note can have {MAX_NOTE:,} characters at most.")
    name = hashlib.sha256(repr(replace(case, note="")).encode()).hexdigest()[:16]
    content = json.dumps(migrations.stamped("pin", asdict(case)), indent=1)
    workspace.write_file(_folder(case.corpus) / f"{name}.json", content.encode())


def pinned(corpus: str) -> list[Path]:
    """Latest first."""
    return sorted(_folder(corpus).glob("*.json"), key=lambda path: -path.stat().st_mtime_ns)


def read(path: Path) -> Case:
    try:
        fields = migrations.upgraded("pin", json.loads(path.read_bytes()), path)
        pair = Pair(**fields["pair"] | {"context": tuple(fields["pair"]["context"])})
        fields |= {"pair": pair, "answers": tuple(map(_answer, fields["answers"]))}
        return Case(**fields)
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise UserError(f"The pin {path} is damaged. Delete it.") from error


def _answer(fields: dict) -> Answer:
    reply = tuple(Mark(*mark) for mark in fields["reply"])
    fields |= {"sampling": Sampling(**fields["sampling"]), "reply": reply}
    return Answer(**fields)


def _folder(corpus: str) -> Path:
    return workspace.home() / "pins" / workspace.corpus_name(corpus)
