"""Exports a corpus as JSON lines and CSV, for other tools. `friendshot import` reads them back."""

import csv
import io
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from core.data.corpus import Corpus
from core.data.handles import stable_hash
from core.data.split import Flags, Quotes
from core.errors import UserError
from core.wording import counted
from core.workspace import exports, privacy

PARTS = ("train", "support", "extra", "query")  # a speaker's pairs are in time order through these
EDGES, README = "edges.csv", "README.md"
EDGE_COLUMNS = ("source", "target")
TITLE = "# Friendshot export"
# A spreadsheet would run a cell that begins like a formula, so such an id gets a quote before it.
_NEEDS_QUOTE = re.compile(r"^(?='*[\s=+@-])")
_README = """{title} of {name}

Fingerprint {fingerprint}. No newcomer's words are in `train.jsonl`.

Where a table of pairs did not say who wrote a query or a turn of context, that was judged by its
text. None there has a newcomer's text, unless a training speaker's reply has it too, as "ok" may.

| File | Lines | Holds |
|---|---|---|
| `train.jsonl` | {train:,} | the training speakers' pairs |
| `support.jsonl` | {support:,} | each newcomer's earliest {shots}: all that a system may know of them |
| `extra.jsonl` | {extra:,} | their pairs between those and the query set, for larger numbers of shots |
| `query.jsonl` | {query:,} | each newcomer's latest {shots}, on which systems are scored |
| `edges.csv` | {edges:,} | friendships, each once. An id that begins like a formula has `'` before it |

Each line of JSON is a pair, and each speaker's are in time order:

| Key | Is |
|---|---|
| `id` | the pair's id, the same on any machine |
| `speaker`, `handle` | who wrote the response, by id and as Friendshot shows them |
| `role` | `training`, `validation` or `test` |
| `context` | up to four turns before the query, oldest first |
| `query`, `response` | a message, and the speaker's reply to it |
| `query_speaker`, `context_speakers` | who wrote those, or null |

Choose settings on the `validation` newcomers. To be scored, write a line of `{{"id", "reply"}}`
for each `test` pair of `query.jsonl`, and run

    friendshot evaluate --corpus {name} --replies FILE --name NAME

For bits per byte, add `"nll"` to each line: minus the natural logarithm of your model's probability
of the pair's whole `response`, exactly as it stands here, and of its end (one end-of-text token or
line break). Count no token of the prompt. It is divided by the UTF-8 bytes of `response`. If you
score only a beginning, leave out the end and give its length as `"bytes"`. Friendshot's systems
score a reply's first 48 tokens, so a paired test uses the replies that both sides scored whole, or
all if both cut them alike.

`friendshot import FOLDER --name NAME` makes a corpus with the same split from this folder.
It holds what people wrote. Unless the corpus keeps real names, members' known names are replaced
by their handles. That is not anonymity: share it only as far as they have agreed.
"""  # noqa: E501


class Written(NamedTuple):
    files: dict[str, int]  # the number of pairs or edges in each
    notes: list[str]  # what the corpus has and the files lack


def write(corpus: Corpus, folder: Path) -> Written:
    """Write a corpus's pairs and edges, redacted, with a README: all of the files or none."""
    corpus = corpus.redacted
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder} is a file. Give --out a folder.")
    lines: dict[str, list[bytes]] = {part: [] for part in PARTS}
    leaked = _leaked(corpus)
    for part, record in _records(corpus, leaked):
        # ASCII, so that it reads the same in any default encoding.
        lines[part].append(json.dumps(record).encode() + b"\n")
    counts, edges = {part: len(lines[part]) for part in PARTS}, _edges(corpus)
    shots = counted(corpus.shots, "pair")
    facts = {"name": corpus.name, "fingerprint": corpus.fingerprint, "shots": shots}
    notes = _notes(corpus, leaked)
    readme = _README.format(title=TITLE, edges=len(edges), **facts, **counts)
    readme += "".join(f"\n{note}\n" for note in notes)
    table = io.StringIO()
    csv.writer(table).writerows([EDGE_COLUMNS, *edges])

    # How each file of an earlier export begins, as only those may be overwritten.
    pair = r'\{"id": "p[0-9a-f]{16}", "speaker": '
    # Anyone's list of edges may begin as ours does, so it takes the README to tell them apart.
    edge = ",".join(EDGE_COLUMNS) + r"\s" if (folder / README).exists() else "$"
    files = [
        exports.Output(folder / README, readme.encode(), TITLE),
        *(exports.Output(folder / f"{p}.jsonl", b"".join(lines[p]), pair) for p in PARTS),
        exports.Output(folder / EDGES, table.getvalue().encode(), edge),
    ]
    exports.write("a corpus", files, privacy.FILE_MODE)
    return Written({f"{part}.jsonl": counts[part] for part in PARTS} | {EDGES: len(edges)}, notes)


def pair_ids(corpus: Corpus, speaker: str, held_out: bool = False) -> list[str]:
    """The ids of a speaker's history or held-out pairs, by which a file of replies names them.

    An id is a digest of the pair and its place. So it is the same on any machine and after an
    export is imported, and replies to other data can't be taken for replies to this.
    """
    corpus = corpus.redacted  # or an id would let a guess at a name in the pair be tested
    rows, speaker = corpus.rows(speaker, held_out), corpus.public_id(speaker)
    queries = corpus.texts(corpus.pairs.query[rows])
    responses = corpus.texts(corpus.pairs.response[rows])
    # The letter keeps a spreadsheet from reading an id as a number.
    return [
        f"p{stable_hash(json.dumps([speaker, held_out, place, *pair])):016x}"
        for place, pair in enumerate(zip(queries, responses, strict=True))
    ]


def speaker_in(cell: str) -> str:
    """The speaker id in a cell of `edges.csv`, less any quote that kept it from being a formula."""
    return cell[1:] if cell.startswith("'") and _NEEDS_QUOTE.match(cell) else cell


def _leaked(corpus: Corpus) -> Flags:
    """A mask of training messages that repeat a newcomer's text, as older imports let them."""
    messages = corpus.files.table("messages", ["speaker", "text", "conversation"])
    replies = corpus.pairs.response[: corpus.training_pairs]
    # Only a table of pairs, whose every row is a conversation, repeats texts without their author.
    # In a play, a line without an author is spoken in chorus.
    if len(messages["conversation"].take(replies).unique()) < len(replies):
        return np.zeros(len(messages), dtype=bool)
    newcomers = {*corpus.newcomers, *corpus.validation_newcomers}
    by_newcomer = np.array([author in newcomers for author in messages["speaker"].to_pylist()])
    quotes = Quotes.among(messages["text"], np.asarray(messages["speaker"].is_null()))
    leaked = quotes.of_newcomers(by_newcomer, replies, corpus.parents)
    return leaked & np.isin(np.arange(len(leaked)), corpus.training_messages(with_context=True))


def _notes(corpus: Corpus, leaked: Flags) -> list[str]:
    """Sentences on what the corpus has and its export lacks."""
    notes = ["The members who were added later are left out."] if corpus.members else []
    if not corpus.has_split:
        notes.append(
            f"{corpus.name} has no split, as it is too small to hold out newcomers: all its pairs "
            "are in train.jsonl, and there is no query set to be scored on."
        )
    if leaked.any():
        notes.append(
            f"Queries and turns of context that repeat a newcomer's words ({leaked.sum():,}) are "
            f"left out of train.jsonl, but models that are trained on {corpus.name} itself read "
            "them. To mend that, import its table again with --replace."
        )
    return notes


def _records(corpus: Corpus, leaked: Flags) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each exported pair as (its file's name in `PARTS`, its JSON record)."""
    authors = corpus.files.table("messages", ["speaker"])["speaker"].to_pylist()
    authors = [author and corpus.public_id(author) for author in authors]
    for speaker in corpus.training_speakers + corpus.validation_newcomers + corpus.newcomers:
        role = corpus.role(speaker)
        who = {"speaker": corpus.public_id(speaker), "handle": corpus.handle(speaker), "role": role}
        rows = [*corpus.rows(speaker), *corpus.rows(speaker, held_out=True)]
        ids = pair_ids(corpus, speaker) + pair_ids(corpus, speaker, held_out=True)
        for place, (id, row) in enumerate(zip(ids, rows, strict=True)):
            turns = np.append(corpus.context(row), corpus.pairs.query[row])
            part = "support" if place < corpus.shots else "extra"
            if corpus.pairs.held_out[row]:
                part = "query"
            elif role == "training":  # a leaked turn goes, and with it all that came before
                part, turns = "train", turns[np.flatnonzero(leaked[turns]).max(initial=-1) + 1 :]
            if len(turns):
                *context, query, reply = corpus.texts(np.append(turns, corpus.pairs.response[row]))
                *earlier, asker = (authors[turn] for turn in turns)
                said = {"context": context, "query": query, "response": reply}
                writers = {"query_speaker": asker, "context_speakers": earlier}
                yield part, {"id": id} | who | said | writers


def _edges(corpus: Corpus) -> list[list[str]]:
    edges = corpus.graph.edges
    edges = edges[edges.max(axis=1) < len(corpus.speakers) - len(corpus.members)]
    ids = [_NEEDS_QUOTE.sub("'", corpus.public_id(speaker)) for speaker in corpus.speakers]
    return [[ids[a], ids[b]] for a, b in edges]
