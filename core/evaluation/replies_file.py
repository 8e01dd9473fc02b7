"""Reads the replies of a system that ran elsewhere, as lines of `{"id", "reply"}`."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from core.data.corpus import Corpus
from core.data.pair_ids import pair_ids
from core.errors import UserError
from core.importing.readers import exports, files
from core.systems.outside import checked_reply
from core.wording import counted

_NAMED = 5  # ids of each kind in a message


def read(corpus: Corpus, path: Path, speakers: Sequence[str]) -> list[str]:
    """A reply to each held-out pair of these newcomers, in their order.

    An export's `query.jsonl` has the validation and the test newcomers, so a file may answer both.
    """
    if not path.is_file():
        raise UserError(f'There is no file {path}. Give one with lines of {{"id", "reply"}}.')
    (file,) = exports.on_disk(path).files
    replies, uses = dict[str, str](), Counter[str]()
    for number, record in enumerate(files.records(file) if file.size else (), start=1):
        place = f"record {number} of {path.name}"
        if lacking := [key for key in ("id", "reply") if key not in record]:
            raise UserError(f'There is no "{lacking[0]}" in {place}. Write {{"id", "reply"}}.')
        id = str(record["id"]).strip().lower()
        replies[id] = checked_reply(record["reply"], f"The reply in {place}")
        uses[id] += 1

    wanted = _ids(corpus, speakers)
    known = set(_ids(corpus, corpus.validation_newcomers + corpus.newcomers))
    faults = {
        "missing": [id for id in wanted if id not in replies],
        "unknown": [id for id in replies if id not in known],
        "repeated": [id for id, count in uses.items() if count > 1],
    }
    if found := [_listing(fault, ids) for fault, ids in faults.items() if ids]:
        raise UserError(
            f"{path.name} has {'; '.join(found)}. It needs one reply to each of the "
            f"{len(wanted):,} {corpus.role(speakers[0])} pairs in the query.jsonl of "
            f"`friendshot export --corpus {corpus.name}`."
        )
    return [replies[id] for id in wanted]


def _ids(corpus: Corpus, speakers: Sequence[str]) -> list[str]:
    return [id for speaker in speakers for id in pair_ids(corpus, speaker, held_out=True)]


def _listing(fault: str, ids: Sequence[str]) -> str:
    shown = ", ".join(repr(id[:40]) for id in ids[:_NAMED])
    return f"{counted(len(ids), f'{fault} id')} ({shown}{', …' if len(ids) > _NAMED else ''})"
