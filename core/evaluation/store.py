"""Evaluations on disk: Parquet files, each under the signature of all that its scores depend on."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args

import pyarrow as pa
import pyarrow.parquet as pq
from msgspec import ValidationError, convert

from core import workspace
from core.errors import UserError
from core.evaluation.plan import WITH_TURNS, Kind
from core.systems.condition import Condition
from core.systems.recipe import OUTSIDE
from core.systems.recipes import recipe_of
from core.workspace import migrations
from core.workspace.runs import BUNDLED, Card

Series = Literal["seeds", "sweeps"]  # of runs; a small JSON record describes each
T = TypeVar("T")

_KEY = b"friendshot"  # of our header in a file's metadata


@dataclass(frozen=True)
class Origin:
    """What was scored, and how. It says all that a table needs, as the weights may be long gone."""

    system: str
    name: str
    fingerprint: str  # of the corpus
    digest: str  # of the weights
    alpha: float
    inner_steps: int
    processors: dict[str, float]
    evaluation: str  # its settings
    preset: str
    settings: dict[str, Any]  # those that make up its budget
    parameters: int
    tokenizer: str  # perplexities compare only where this is the same
    bound: bool  # its perplexity is an upper bound

    @property
    def title(self) -> str:
        """The paper has no output bias, so a run that has one never goes by the paper's name."""
        biased = "logit_bias" in self.processors
        return self.name.removesuffix("+bias") + "+bias" if biased else self.name

    @property
    def earlier_turns(self) -> bool:
        """Whether the system read the conversation before each query when it was scored."""
        how = recipe_of(self.system)
        if how.inside_lm:
            return self.evaluation.endswith(WITH_TURNS)
        return how.earlier_turns and how.group != OUTSIDE  # which are only offered them

    @property
    def signature(self) -> str:
        return signature(self, self.evaluation)


@dataclass(frozen=True)
class Seeds:
    """The runs of a system that `reproduce --seeds` scored."""

    system: str
    signatures: list[tuple[int, str]]  # each after its seed


def signature(scored: Card | Origin, evaluation: str) -> str:
    """A digest of the weights, their tuned options, the corpus and the evaluation's settings."""
    options = float(scored.alpha), scored.inner_steps, sorted(scored.processors.items())
    parts = scored.system, scored.fingerprint, scored.digest, options, evaluation
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:12]


@dataclass(frozen=True)
class File:
    kind: Kind
    condition: Condition  # without a run: which run it belongs to follows from its signature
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
                return file.read()
        except (OSError, pa.ArrowException) as error:
            raise _damaged(self.path) from error


def write(corpus: str, kind: Kind, control: str, origin: Origin, table: pa.Table) -> None:
    """`control` is spelt as it is after an @, or is empty."""
    label = Condition(origin.system).under(control or "real")
    path = workspace.results_folder(corpus) / kind / f"{label}.{origin.signature}.parquet"
    _write(path, origin, table)


def write_bundled(corpus: str, file: File, table: pa.Table, default: bool) -> None:
    """Beside a system's default run, `checkpoints/` has only the scores of its other seeds."""
    seed = "" if default else f".seed{file.origin.settings['seed']}"
    path = bundled_folder(corpus) / file.kind / f"{file.condition}{seed}.parquet"
    _write(path, file.origin, table)


def holds(corpus: str, kind: Kind, condition: Condition, origin: Origin) -> bool:
    """Whether the workspace has this very evaluation, and it is sound."""
    for path in (workspace.results_folder(corpus) / kind).glob(f"{condition}.*"):
        try:
            file = _open(kind, path)
            if file.origin.signature == origin.signature and file.table() is not None:
                return True
        except UserError:
            continue
    return False


def other_versions(corpus: str, origin: Origin) -> list[File]:
    """The workspace's scores of that system on this very corpus, under any other signature."""
    paths = (workspace.results_folder(corpus) / "replies").glob(f"{origin.system}[.@]*")
    found = (_open("replies", path) for path in paths)
    same_corpus = (file for file in found if file.origin.fingerprint == origin.fingerprint)
    return [file for file in same_corpus if file.origin.signature != origin.signature]


def write_series(
    corpus: str, kind: Series, name: str, record: dict[str, Any], bundled: bool = False
) -> None:
    content = json.dumps(migrations.stamped(kind, record), indent=1)
    folder = bundled_folder(corpus) if bundled else workspace.results_folder(corpus)
    workspace.write_file(folder / kind / f"{name}.json", content.encode())


def series(corpus: str, kind: Series, shape: type[T]) -> Iterator[T]:
    """The bundled records, and then the workspace's."""
    folders = bundled_folder(corpus), workspace.results_folder(corpus)
    for path in (path for folder in folders for path in sorted((folder / kind).glob("*.json"))):
        try:
            yield convert(migrations.upgraded(kind, json.loads(path.read_bytes()), path), shape)
        except (OSError, ValidationError, ValueError, LookupError, TypeError) as error:
            raise _damaged(path) from error


def files(corpus: str, own: bool = True) -> Iterator[File]:
    """The workspace's, latest first, if they are wanted, and then the bundled ones."""
    folders = [workspace.results_folder(corpus)] if own else []
    for folder in (*folders, bundled_folder(corpus)):
        found = [(k, path) for k in get_args(Kind) for path in (folder / k).glob("*.parquet")]
        found.sort(key=lambda each: (-each[1].stat().st_mtime_ns, each[1].name))
        yield from (_open(kind, path) for kind, path in found)


def bundled_folder(corpus: str) -> Path:
    return workspace.BUNDLED / workspace.corpus_name(corpus) / "results"


def _write(path: Path, origin: Origin, table: pa.Table) -> None:
    header, sink = json.dumps(migrations.stamped("result", asdict(origin))), pa.BufferOutputStream()
    options = {"compression": "zstd", "compression_level": 15, "write_page_checksum": True}
    pq.write_table(table.replace_schema_metadata({_KEY: header}), sink, **options)
    workspace.write_file(path, sink.getvalue().to_pybytes())


def _open(kind: Kind, path: Path) -> File:
    try:
        header = migrations.upgraded(
            "result", json.loads(pq.read_schema(path).metadata[_KEY]), path
        )
        return File(
            kind, Condition.parse(path.stem.partition(".")[0]), convert(header, Origin), path
        )
    except (
        OSError,
        pa.ArrowException,
        ValidationError,
        ValueError,
        LookupError,
        TypeError,
    ) as error:
        raise _damaged(path) from error


def _damaged(path: Path) -> UserError:
    return UserError(f"{path} is damaged. Delete it, and `reproduce` or `evaluate` it again.")
