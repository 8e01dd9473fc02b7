"""Turns a source into a corpus folder: Parquet tables beside a JSON card."""

import hashlib
import json
import shutil
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from filelock import FileLock

from core import workspace
from core.data.handles import handles, stable_hash
from core.data.split import Ints, Part, Role, split
from core.errors import UserError
from core.importing.masking import mask
from core.importing.messages import Message, Source
from core.workspace import migrations

_TEXT = pa.large_string()
_SCHEMA = pa.schema(zip(Message._fields, [_TEXT] * 5 + [pa.float64(), pa.bool_()], strict=True))


def lock(name: str) -> FileLock:
    """Held while a corpus is written, so that a second process waits for it."""
    folder = workspace.corpus_folder(name)
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise workspace.cannot_write(folder, error) from error
    return FileLock(folder.with_name(f".{folder.name}.lock"), is_singleton=True)


def require_free(name: str, shots: int, replace: bool) -> None:
    if shots < 1:
        raise UserError("--shots must be at least 1.")
    if workspace.corpus_folder(name).exists() and not replace:
        raise UserError(f"The corpus {name} exists. Choose another --name, or add --replace.")


def write_corpus(name: str, source: Source, shots: int = 10, replace: bool = False) -> None:
    """Mask, split and store a source. A failure leaves the workspace as it was."""
    require_free(name, shots, replace)
    write_messages(name, message_table(source.messages), source, shots, replace)


def write_messages(
    name: str, messages: pa.Table, source: Source, shots: int, replace: bool
) -> None:
    """`write_corpus`, with a `message_table` in place of the source's own messages."""
    tables, withheld = _tables(messages, source, shots)
    folder = workspace.corpus_folder(name)
    draft, old = (folder.with_name(f".{folder.name}.{end}") for end in ("draft", "old"))
    with lock(name):
        if old.exists() and not folder.exists():
            old.rename(folder)  # a crash fell between the two renames below
        require_free(name, shots, replace)
        fingerprint = _fingerprint(tables, shots)
        card = {"shots": shots, "fingerprint": fingerprint, "withheld": withheld}
        try:
            for leftover in (draft, old):
                shutil.rmtree(leftover, ignore_errors=True)
            _write(draft, tables, migrations.stamped("corpus", card))
            if folder.exists():
                folder.rename(old)
            draft.rename(folder)
            shutil.rmtree(old, ignore_errors=True)
        except OSError as error:
            raise workspace.cannot_write(folder, error) from error
        finally:
            shutil.rmtree(draft, ignore_errors=True)


def _write(folder: Path, tables: dict[str, pa.Table], card: dict[str, object]) -> None:
    folder.mkdir()
    for name, table in tables.items():
        pq.write_table(table, folder / f"{name}.parquet", compression="zstd")
    workspace.write_file(folder / "corpus.json", json.dumps(card, indent=2).encode())


def message_table(messages: Iterable[Message]) -> pa.Table:
    """Masked, and in time order."""
    batches = []
    stream = iter(messages)
    while rows := list(islice(stream, 50_000)):
        columns = dict(zip(Message._fields, zip(*rows, strict=True), strict=True))
        text = mask(pa.array(columns["text"], _TEXT))
        batches.append(pa.record_batch({**columns, "text": text}, schema=_SCHEMA))
    table = pa.Table.from_batches(batches, _SCHEMA)
    return table if table["time"].null_count else table.sort_by("time")  # a stable sort


def rows_among(values: pa.Array, among: pa.Array) -> Ints:
    return np.asarray(pc.index_in(values, value_set=among).fill_null(-1), dtype=np.int64)


def _tables(messages: pa.Table, source: Source, shots: int) -> tuple[dict[str, pa.Table], int]:
    """The corpus's tables, and how many pairs the split withheld from them."""
    if pc.count_distinct(messages["id"]).as_py() != len(messages):
        twice = next(row for row in pc.value_counts(messages["id"]) if row["counts"].as_py() > 1)
        raise UserError(f"Two messages have the id {twice['values']}. Remove the duplicate.")
    ids = sorted(messages["speaker"].unique().drop_null().to_pylist())
    known = pa.array(ids, _TEXT)
    author = rows_among(messages["speaker"], known)
    parent = rows_among(messages["reply_to"], messages["id"].combine_chunks())

    tables, follows = {}, None
    if source.follows is not None:
        ends = [pa.array([pair[end] for pair in source.follows], _TEXT) for end in (0, 1)]
        tables["follows"] = pa.table(ends, ["follower", "followed"])
        follows = np.stack([rows_among(end, known) for end in ends], axis=1)
        follows = follows[(follows >= 0).all(axis=1)]

    # Lots come from a hash, as a random generator's stream may change between NumPy releases.
    lots = np.array([stable_hash(f"lot {speaker}") >> 1 for speaker in ids], dtype=np.int64)
    chosen = split(author, parent, follows, lots, shots, np.asarray(messages["quoted"]))

    # Training speakers come first, so that their numbers index a model's table of vectors.
    order = np.argsort(chosen.role, kind="stable")
    number = np.append(np.argsort(order), -1)
    named = handles(ids, source.names)
    speakers = {
        "id": [ids[s] for s in order],
        "handle": [named[ids[s]] for s in order],
        "role": [Role(role).name.lower() for role in chosen.role[order]],
    }
    query = parent[chosen.response]
    pairs = {
        "speaker": number[author[chosen.response]],
        "addressee": number[author[query]],
        "response": chosen.response,
        "query": query,
        "turns": chosen.turns,
        "held_out": chosen.part == Part.HELD_OUT,
    }
    tables |= {
        "messages": messages.drop_columns("quoted").append_column("parent", pa.array(parent)),
        "speakers": pa.table(speakers),
        "pairs": pa.table(pairs).sort_by("speaker"),
        "edges": pa.table({"a": number[chosen.edges[:, 0]], "b": number[chosen.edges[:, 1]]}),
    }
    return tables, chosen.withheld


def _fingerprint(tables: dict[str, pa.Table], shots: int) -> str:
    """A digest of all that a model can see. It ignores file names, handles and Parquet's bytes."""
    digest = hashlib.sha256(str(shots).encode())
    columns = [tables["messages"][name] for name in ("text", "parent")]
    columns += [tables["speakers"][name] for name in ("id", "role")]
    for column in columns + tables["pairs"].columns + tables["edges"].columns:
        for start in range(0, len(column), 100_000):
            digest.update(json.dumps(column.slice(start, 100_000).to_pylist()).encode())
    return digest.hexdigest()[:16]
