"""Evaluations on disk: Parquet files, each with the `Origin` of its scores in its header."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args

import pyarrow as pa
import pyarrow.parquet as pq
from msgspec import ValidationError, convert

from core import workspace
from core.data.corpus import Corpus
from core.errors import UserError
from core.evaluation.origin import Origin
from core.evaluation.plan import Kind
from core.evaluation.result import Result
from core.systems.condition import Condition
from core.workspace import migrations
from core.workspace.runs import BUNDLED

Series = Literal["seeds", "sweeps", "stages"]  # a small JSON record describes each
T = TypeVar("T")

_KEY = b"friendshot"  # of our header in a file's metadata
_UNREADABLE = (OSError, pa.ArrowException, ValidationError, ValueError, LookupError, TypeError)


@dataclass(frozen=True)
class Seeds:
    """The runs of a system that `reproduce --seeds` scored."""

    system: str
    signatures: list[tuple[int, str]]  # (seed, `Origin.run_id`) for each run, oldest first


@dataclass(frozen=True)
class ScoreFile:
    """One stored evaluation, whose table is read only when it is wanted."""

    kind: Kind
    condition: Condition  # without a run: which run it belongs to follows from its origin
    origin: Origin
    path: Path

    @property
    def bundled(self) -> bool:
        return self.path.is_relative_to(workspace.BUNDLED)

    @property
    def bundled_as(self) -> str:
        """The name of a bundled file's run: `bundled`, or for another seed `bundled-seed1`."""
        return self.path.stem.replace(str(self.condition), BUNDLED, 1).replace(".", "-")

    def table(self) -> pa.Table:
        try:
            with pq.ParquetFile(self.path, page_checksum_verification=True) as file:
                table = file.read()
        except (OSError, pa.ArrowException) as error:
            raise _damaged(self.path) from error
        if self.kind in ("gamma", "strength"):
            return pa.Table.from_pylist(migrations.curve_rows(table.to_pylist()))
        return table

    def result(self, corpus: Corpus | None = None) -> Result:
        """Read the file as a `Result`. Given the `corpus`, add style match if the file lacks it."""
        result = replace(Result.from_table(self.table()), cut_at=self.origin.max_tokens)
        if not (corpus and result.written[0]) or "style_match" in result.statistics:
            return result
        from core.evaluation.text_metrics import style_match  # its libraries take a second

        speakers = list(dict.fromkeys(result.speakers.tolist()))
        matches = style_match(corpus, speakers, result.written)
        return replace(result, statistics={**result.statistics, **matches})


def write(corpus: str, kind: Kind, control: str, origin: Origin, table: pa.Table) -> None:
    """Store an evaluation in the workspace, in place of any whose origin agrees with `origin`.

    `control` is empty, or spelt as after a label's @: `strangers`, `3shots`.
    """
    label = Condition(origin.system).under(control or "real")
    path = workspace.results_folder(corpus) / kind / f"{label}.{origin.id}.parquet"
    _write(path, origin, table)
    for other in own_files(corpus, kind, f"{label}.*"):
        if other.path != path and other.origin.agrees_with(origin):  # an earlier release's
            other.path.unlink()


def write_bundled(corpus: str, file: ScoreFile, table: pa.Table, default: bool) -> None:
    """Copy scores to `checkpoints/`: those of a system's `default` run, or of another seed."""
    seed = "" if default else f".seed{file.origin.settings['seed']}"
    path = bundled_folder(corpus) / file.kind / f"{file.condition}{seed}.parquet"
    _write(path, file.origin, table)


def bundle_stages(corpus: str, origin: Origin) -> None:
    """Copy to `checkpoints/` any adaptation curves (`trace.Curves`) recorded for these weights."""
    own = workspace.results_folder(corpus) / "stages" / f"{origin.system}.{origin.digest}.json"
    if own.exists():
        path = bundled_folder(corpus) / "stages" / f"{origin.system}.json"
        workspace.write_file(path, own.read_bytes())


def holds(
    corpus: str, kind: Kind, condition: Condition, origin: Origin, sampled: bool = False
) -> bool:
    """Whether the workspace has this very evaluation, undamaged and, if `sampled`, with replies."""
    for file in own_files(corpus, kind, f"{condition}.*"):
        with suppress(UserError):
            if file.origin.agrees_with(origin):
                return file.result().whole if sampled else file.table() is not None
    return False


def add_seed(corpus: str, seed: int, origin: Origin) -> None:
    """Add a run and its training seed to the system's stored `Seeds`, keeping the earlier ones."""
    records = (each for each in series(corpus, "seeds", Seeds) if each.system == origin.system)
    earlier = [run for each in records for run in each.signatures if run[1] != origin.run_id]
    record = Seeds(origin.system, [*dict.fromkeys(earlier), (seed, origin.run_id)])
    write_series(corpus, "seeds", origin.system, record)


def write_series(corpus: str, kind: Series, name: str, record: Any, bundled: bool = False) -> None:
    """Store a dataclass as JSON, in the workspace or in `checkpoints/`."""
    folder = bundled_folder(corpus) if bundled else workspace.results_folder(corpus)
    workspace.write_record(folder / kind / f"{name}.json", kind, asdict(record))


def series(corpus: str, kind: Series, shape: type[T]) -> Iterator[T]:
    """Yield one kind's JSON records as the dataclass `shape`: bundled, then the workspace's."""
    folders = bundled_folder(corpus), workspace.results_folder(corpus)
    for path in (path for folder in folders for path in sorted((folder / kind).glob("*.json"))):
        try:
            yield convert(workspace.read_record(path, kind), shape)
        except _UNREADABLE as error:
            raise _damaged(path) from error


def files(corpus: str, own: bool = True) -> Iterator[ScoreFile]:
    """The stored evaluations: the workspace's, latest first, if `own`, and then the bundled."""
    folders = [workspace.results_folder(corpus)] if own else []
    for folder in (*folders, bundled_folder(corpus)):
        paths = [(k, path) for k in get_args(Kind) for path in (folder / k).glob("*.parquet")]
        paths.sort(key=lambda each: (-each[1].stat().st_mtime_ns, each[1].name))
        yield from (_open(kind, path) for kind, path in paths)


def bundled_folder(corpus: str) -> Path:
    return workspace.BUNDLED / workspace.corpus_name(corpus) / "results"


def own_files(corpus: str, kind: Kind, pattern: str) -> Iterator[ScoreFile]:
    """The workspace's undamaged evaluations whose files' names match a glob pattern."""
    for path in (workspace.results_folder(corpus) / kind).glob(pattern):
        with suppress(UserError):
            yield _open(kind, path)


def _write(path: Path, origin: Origin, table: pa.Table) -> None:
    header, sink = json.dumps(migrations.stamped("result", asdict(origin))), pa.BufferOutputStream()
    options = {"compression": "zstd", "compression_level": 15, "write_page_checksum": True}
    pq.write_table(table.replace_schema_metadata({_KEY: header}), sink, **options)
    workspace.write_file(path, sink.getvalue().to_pybytes())


def _open(kind: Kind, path: Path) -> ScoreFile:
    try:
        header = json.loads(pq.read_schema(path).metadata[_KEY])
        origin = convert(migrations.upgraded("result", header, path), Origin)
        return ScoreFile(kind, Condition.parse(path.stem.partition(".")[0]), origin, path)
    except _UNREADABLE as error:
        raise _damaged(path) from error


def _damaged(path: Path) -> UserError:
    return UserError(f"{path} is damaged. Delete it, and `reproduce` or `evaluate` it again.")
