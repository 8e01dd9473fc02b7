"""Reads the replies of a system that ran elsewhere, as lines of `{"id", "reply", "nll"}`."""

import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from core.data.corpus import Corpus
from core.data.export import pair_ids
from core.errors import UserError
from core.importing.readers import exports
from core.systems.outside import checked_reply, checked_score
from core.systems.persona import Score
from core.wording import counted

log = logging.getLogger("friendshot")
_NAMED = 5  # ids of each kind in a message


class Replies(NamedTuple):
    """A file's replies and losses, in the order of the newcomers' held-out pairs."""

    texts: list[str]
    scores: list[Score]  # of the real replies; empty if the file has no "nll"


def read(corpus: Corpus, path: Path, speakers: Sequence[str]) -> Replies:
    """Read a file's replies to these newcomers' held-out pairs, and any losses on the real ones.

    An export's `query.jsonl` has the validation and the test newcomers, so a file may answer both.
    """
    if not path.is_file():
        raise UserError(f'There is no file {path}. Give one with lines of {{"id", "reply"}}.')
    (file,) = exports.on_disk(path).files
    replies, uses = dict[str, str](), Counter[str]()
    losses, unused = dict[str, tuple[object, object, str]](), dict[str, None]()
    for number, record in enumerate(file.records(), start=1):
        place = f"record {number} of {path.name}"
        if lacking := [key for key in ("id", "reply") if key not in record]:
            raise UserError(f'There is no "{lacking[0]}" in {place}. Write {{"id", "reply"}}.')
        id = str(record["id"]).strip().lower()
        replies[id] = checked_reply(record["reply"], f"The reply in {place}")
        uses[id] += 1
        used = ["id", "reply"]
        if record.get("nll") is not None:
            losses[id] = record["nll"], record.get("bytes"), place
            used += ["nll", "bytes"]
        unused |= dict.fromkeys(key for key in record if key not in used)

    wanted = _ids(corpus, speakers)
    known = set(_ids(corpus, corpus.validation_newcomers + corpus.newcomers))
    faults = {
        "missing": [id for id in wanted if id not in replies],
        "unknown": [id for id in replies if id not in known],
        "repeated": [id for id, count in uses.items() if count > 1],
    }
    if listed := [_listing(f"{fault} id", ids) for fault, ids in faults.items() if ids]:
        raise UserError(
            f"{path.name} has {'; '.join(listed)}. It needs one reply to each "
            f"{corpus.role(speakers[0])} pair ({len(wanted):,} in all) in the query.jsonl of "
            f"`friendshot export --corpus {corpus.name}`."
        )
    if unused:
        log.warning("%s has %s.", path.name, _listing("unused field", list(unused)))
    unscored = [id for id in wanted if id not in losses]
    if unscored and len(unscored) < len(wanted):
        raise UserError(
            f'{path.name} has an "nll" on some lines, but not for {_listing("id", unscored)}. '
            "Give one on every line, or on none."
        )
    real = [pair.response for speaker in speakers for pair in corpus.held_out(speaker)]
    scores = []
    for id, response in () if unscored else zip(wanted, real, strict=True):
        nats, size, place = losses[id]
        exported = corpus.redactor(response)  # the file's maker saw handles in place of names
        text = exported if size is None else max(exported, response, key=lambda t: len(t.encode()))
        scores.append(checked_score(nats, size, text, f"The nll in {place}"))
    return Replies([replies[id] for id in wanted], scores)


def _ids(corpus: Corpus, speakers: Sequence[str]) -> list[str]:
    return [id for speaker in speakers for id in pair_ids(corpus, speaker, held_out=True)]


def _listing(kind: str, names: Sequence[str]) -> str:
    """Count some names and give the first few, as in "2 missing ids ('a', 'b')"."""
    shown = ", ".join(repr(name[:40]) for name in names[:_NAMED])
    return f"{counted(len(names), kind)} ({shown}{', …' if len(names) > _NAMED else ''})"
