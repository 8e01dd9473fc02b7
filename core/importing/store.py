"""Splits prepared messages, and writes a corpus folder: Parquet tables and `corpus.json`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from core import workspace
from core.data.files import Card, fingerprint
from core.data.handles import handles
from core.data.identities import Identities
from core.data.split import SHOTS, Choice, Quotes, Role, split
from core.importing import install
from core.importing.masking import mask_built_in
from core.importing.messages import TEXT, Source, as_table, rows_among, with_columns


@dataclass(frozen=True)
class Prepared:
    """A community that is masked, in time order and linked: all that is left is to split it."""

    turns: pa.Table  # with the columns of a `Message`
    names: Mapping[str, str]  # display names to use as handles, by speaker id
    follows: Sequence[tuple[str, str]] | None
    choice: Choice
    shots: int
    identities: Identities = field(default_factory=Identities)  # if it has pseudonyms
    leaves_out: bool = False  # some people have not agreed, and no trace of them may be kept
    as_exported: bool = False  # it keeps an export's split, and so every one of its pairs

    @classmethod
    def of(cls, source: Source, shots: int = SHOTS) -> "Prepared":
        """Prepare a `Source`: apply the built-in masking, and sort by time if none is missing."""
        table = as_table(source.messages)
        table = with_columns(table, text=mask_built_in(table["text"]))
        table = table if table["time"].null_count else table.sort_by("time")  # a stable sort
        return cls(table, source.names, source.follows, source.choice, shots)


def write_corpus(
    name: str,
    source: Source,
    shots: int = SHOTS,
    replace: bool = False,
    confirm: install.Confirm | None = None,
) -> None:
    """Mask, split and store a source. A failure leaves the workspace as it was."""
    install.require_free(name, replace, shots)
    write_prepared(name, Prepared.of(source, shots), replace, confirm)


def write_prepared(
    name: str, prepared: Prepared, replace: bool, confirm: install.Confirm | None = None
) -> None:
    """Split and store a prepared community. A failure leaves the workspace as it was."""
    tables, card = split_into_tables(prepared)
    install.require_own_name(name, card.fingerprint)
    with install.drafting(name) as draft:
        write_tables(draft, tables, card)
        install.swap_in(name, prepared.identities, replace, confirm, prepared.leaves_out)


def write_tables(folder: Path, tables: Mapping[str, pa.Table], card: Card) -> None:
    """Write each table as a Parquet file, and `card` as `corpus.json`, with their checksums."""
    contents = {}
    for name, table in tables.items():
        pq.write_table(table, sink := pa.BufferOutputStream(), compression="zstd")
        contents[name] = bytes(sink.getvalue())
        workspace.write_file(folder / f"{name}.parquet", contents[name])
    card.sealed(contents).write(folder)


def split_into_tables(prepared: Prepared) -> tuple[dict[str, pa.Table], Card]:
    """Split the speakers, and return the tables to store, by name, with the corpus's metadata."""
    messages, shots = prepared.turns, prepared.shots
    ids = sorted(messages["speaker"].unique().drop_null().to_pylist())
    known = pa.array(ids, TEXT)
    author = rows_among(messages["speaker"], known)
    parent = rows_among(messages["reply_to"], messages["id"])

    tables, follows = {}, None
    if prepared.follows is not None:
        ends = [pa.array([pair[end] for pair in prepared.follows], TEXT) for end in (0, 1)]
        tables["follows"] = pa.table(ends, ["follower", "followed"])
        follows = np.stack([rows_among(end, known) for end in ends], axis=1)
        follows = follows[(follows >= 0).all(axis=1)]

    quoted = np.asarray(messages["quoted"])
    quotes = Quotes.among(messages["text"], quoted & (author < 0) & (not prepared.as_exported))
    chosen = split(ids, author, parent, follows, quoted, quotes, shots, prepared.choice)

    # Training speakers come first, so that their numbers index a model's table of vectors.
    order = np.argsort(chosen.role, kind="stable")
    number = np.append(np.argsort(order), -1)
    named = handles(ids, prepared.names)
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
        "held_out": chosen.held_out,
    }
    tables |= {
        "messages": messages.drop_columns("quoted").append_column("parent", pa.array(parent)),
        "speakers": pa.table(speakers),
        "pairs": pa.table(pairs).sort_by("speaker"),
        "edges": pa.table({"a": number[chosen.edges[:, 0]], "b": number[chosen.edges[:, 1]]}),
    }
    return tables, Card(shots, fingerprint(tables, shots), chosen.withheld)
