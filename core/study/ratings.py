"""Reads a study's ratings out, unblinded."""

import csv
import io
import json
from collections.abc import Iterator
from typing import Any

from core.study import questions
from core.study.store import PRACTICE, Study

_OTHER_WAY = {"a": "b", "b": "a"}
_ANSWERS = [question.name for asked in questions.ASKED.values() for question in asked]
COLUMNS = (
    *(
        "rater",
        "position",
        "speaker",
        "block",
        "item",
        "sample",
        "kind",
        "check",
        "system",
        "system_b",
    ),
    *("query", "reply", "reply_b", "b_shown_first", *_ANSWERS),
    *("skipped", "comment", "seconds", "saved", "excluded"),
)
# How a study's export begins: as CSV, as JSON lines, or as the report in LaTeX.
BEGINNING = r'rater,position,speaker,|\{"rater": \d+, "position":|\\noindent .*[Rr]atings'


def rows(study: Study) -> Iterator[dict[str, Any]]:
    """One for each rating and each system, or pair of systems, that it counts for."""
    for row in study.ask(
        "SELECT * FROM ratings JOIN tasks USING (rater, position) JOIN items USING (block, item) "
        "JOIN blocks USING (block) JOIN raters USING (rater) WHERE block != ? ORDER BY rater, "
        "position",
        PRACTICE,
    ):
        key, answer, replies = (json.loads(row[name]) for name in ("key", "answer", "replies"))
        found = {name: dict(row).get(name) for name in COLUMNS} | answer
        found |= {"check": key.get("check"), "query": "\n".join(json.loads(row["queries"]))}
        if row["kind"] == "pair":
            found |= {
                "reply": replies[0],
                "reply_b": replies[1],
                "b_shown_first": bool(row["swapped"]),
            }
            if row["swapped"]:
                found["preference"] = _OTHER_WAY.get(found["preference"], found["preference"])
        else:
            found["reply"] = "\n".join(replies)
        for first, second in key.get("pairs") or [(s, None) for s in key.get("systems", [None])]:
            yield found | {"system": first, "system_b": second}


def as_jsonl(study: Study) -> str:
    return "".join(json.dumps(row) + "\n" for row in rows(study))


def as_csv(study: Study) -> str:
    file = io.StringIO()
    writer = csv.DictWriter(file, COLUMNS)
    writer.writeheader()
    writer.writerows({name: _inert(cell) for name, cell in row.items()} for row in rows(study))
    return file.getvalue()


def _inert(cell: object) -> object:
    """A spreadsheet would run text that begins like a formula."""
    risky = isinstance(cell, str) and (
        cell.lstrip().startswith(tuple("=+-@")) or cell.startswith(("\t", "\r"))
    )
    return f"'{cell}" if risky else cell
