"""Evaluations on disk: Parquet files that name the weights which they measured."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal

import pyarrow as pa
import pyarrow.parquet as pq

from core import workspace
from core.errors import UserError
from core.evaluation.result import Result
from core.importing.sources import load_corpus, stored_corpora

FORMAT = 2  # 1 lacks `habits`, `sharpness` and `phrases`, whose defaults stand in
Kind = Literal["replies", "gamma", "projection"]
KINDS: tuple[Kind, ...] = ("replies", "gamma", "projection")
_KEY = b"friendshot"


@dataclass(frozen=True)
class Origin:
    """As much of a checkpoint's card as a table needs. The weights may be long gone."""

    system: str
    name: str
    fingerprint: str  # of the corpus
    digest: str  # of the weights
    preset: str
    parameters: int
    alpha: float
    inner_steps: int
    bound: bool  # its perplexity is an upper bound
    habits: float = 0.0
    sharpness: float = 1.0
    phrases: float = 0.0


@dataclass(frozen=True)
class File:
    kind: Kind
    label: str  # a system's id, and after an @ the control, if it is one
    origin: Origin
    path: Path

    @property
    def bundled(self) -> bool:
        return self.path.is_relative_to(workspace.BUNDLED)

    def table(self) -> pa.Table:
        try:
            with pq.ParquetFile(self.path, page_checksum_verification=True) as file:
                return file.read()
        except (OSError, pa.ArrowException) as error:
            raise _damaged(self.path) from error


@dataclass
class Results:
    """All that is known of a corpus, by label."""

    corpus: str
    origins: dict[str, Origin] = field(default_factory=dict)  # by system
    own: set[str] = field(default_factory=set)  # the systems that were evaluated in the workspace
    replies: dict[str, Result] = field(default_factory=dict)
    gamma: dict[str, pa.Table] = field(default_factory=dict)
    projection: dict[str, pa.Table] = field(default_factory=dict)


def write(corpus: str, kind: Kind, label: str, origin: Origin, table: pa.Table) -> None:
    header = json.dumps({"format": FORMAT, **asdict(origin)})
    sink = pa.BufferOutputStream()
    options = {"compression": "zstd", "compression_level": 15, "write_page_checksum": True}
    pq.write_table(table.replace_schema_metadata({_KEY: header}), sink, **options)
    workspace.write_file(_path(corpus, kind, label), sink.getvalue().to_pybytes())


def holds(corpus: str, kind: Kind, label: str, origin: Origin) -> bool:
    """Whether the workspace has this evaluation of these very weights, and it is sound."""
    try:
        file = _open(kind, _path(corpus, kind, label))
        file.table()
        return file.origin == origin
    except UserError:
        return False


def load(corpus: str) -> Results:
    results = Results(workspace.corpus_name(corpus))
    for file in standing(corpus):
        results.origins[file.origin.system] = file.origin
        if not file.bundled:
            results.own.add(file.origin.system)
        table = file.table()
        found = Result.from_table(table) if file.kind == "replies" else table
        getattr(results, file.kind)[file.label] = found
    return results


def standing(corpus: str) -> list[File]:
    """The workspace's files, else the bundled ones. All of a system's are of the same weights."""
    files = [*_files(workspace.results_folder(corpus)), *_files(_bundled(corpus))]
    # Bundled scores open without their corpus, which may be a download away.
    if workspace.corpus_name(corpus) in stored_corpora():
        fingerprint = load_corpus(corpus).fingerprint
        files = [file for file in files if file.origin.fingerprint == fingerprint]
    weights: dict[str, Origin] = {}
    for file in sorted(files, key=lambda f: (f.kind, f.label) != ("replies", f.origin.system)):
        weights.setdefault(file.origin.system, file.origin)
    fitting = [file for file in files if file.origin == weights[file.origin.system]]
    return list({(file.kind, file.label): file for file in reversed(fitting)}.values())


def has_own(corpus: str) -> bool:
    return any(not file.bundled for file in standing(corpus))


def bundle(corpus: str) -> Path:
    """Copy the workspace's results into `checkpoints/`."""
    if not has_own(corpus):
        raise UserError(
            f"The workspace has no results on {corpus}. "
            f"Make them with `friendshot reproduce --corpus {corpus}`."
        )
    for file in standing(corpus):
        workspace.write_file(_bundled(corpus) / file.kind / file.path.name, file.path.read_bytes())
    return _bundled(corpus)


def _files(folder: Path) -> Iterator[File]:
    return (_open(k, path) for k in KINDS for path in sorted((folder / k).glob("*.parquet")))


def _open(kind: Kind, path: Path) -> File:
    try:
        header = json.loads(pq.read_schema(path).metadata[_KEY])
        if header.pop("format") > FORMAT:
            raise UserError(f"{path} was made by a newer Friendshot. Upgrade it.")
        return File(kind, path.stem, Origin(**header), path)
    except (OSError, pa.ArrowException, ValueError, LookupError, TypeError) as error:
        raise _damaged(path) from error


def _damaged(path: Path) -> UserError:
    return UserError(f"{path} is damaged. Delete it; `friendshot reproduce` makes it again.")


def _path(corpus: str, kind: Kind, label: str) -> Path:
    return workspace.results_folder(corpus) / kind / f"{label}.parquet"


def _bundled(corpus: str) -> Path:
    return workspace.BUNDLED / workspace.corpus_name(corpus) / "results"
