"""Exports a study's ratings and comments, unblinded: with the systems that wrote each item."""

import csv
import io
import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from core.evaluation.formats import inert
from core.study import questions
from core.study.store import PRACTICE, Study

_OTHER_WAY = {"a": "b", "b": "a"}
_ANSWERS = [question.name for asked in questions.ASKED.values() for question in asked]
COLUMNS = (
    *("rater", "position", "speaker", "block", "item", "sample", "kind", "check"),
    *("system", "system_b", "query", "reply", "reply_b", "b_shown_first", *_ANSWERS),
    *("skipped", "comment", "seconds", "saved", "excluded", "identical"),
)
# How a study's export begins: as CSV, as JSON lines, or as the report in LaTeX.
BEGINNING = r'rater,position,speaker,|\{"rater": \d+, "position":|\\noindent (.*\n)?.*[Rr]ating'
_RATED = "ratings JOIN tasks USING (rater, position) JOIN items USING (block, item)"
# A rater's ties on a speaker count once they have rated a sample of that speaker, or have finished
# the speaker, who may have nothing but ties and the attention check.
_UNSEEN_TIES = """
SELECT * FROM items JOIN blocks USING (block) JOIN (
    SELECT rater, block FROM tasks JOIN items USING (block, item)
    LEFT JOIN ratings USING (rater, position) GROUP BY rater, block
    HAVING count(saved) = count(*) OR sum(saved NOT NULL AND skipped IS NULL AND sample NOT NULL)
) USING (block) JOIN raters USING (rater)
WHERE kind = 'pair' AND json_extract(replies, '$[0]') = json_extract(replies, '$[1]')
ORDER BY rater, block, item
"""


@dataclass(frozen=True)
class Remark:
    """A rater's comment or reason to skip, with the item as they saw it."""

    rater: int
    position: int
    exchanges: list[tuple[str, str]]  # each reply, after the message that it answers
    about: str  # the systems that wrote the item, or what else it is
    answer: str  # as the rater saw it
    text: str
    excluded: bool  # the rater is left out of the report


def rows(study: Study) -> Iterator[dict[str, Any]]:
    """Yield an export row for each rating and each system, or pair of systems, that it counts for.

    A pair of identical replies is shown to nobody, and ties. Those ties come last, marked
    `identical`, so that the rows hold all that the report counts.
    """
    for row in study.records(
        f"SELECT * FROM {_RATED} JOIN blocks USING (block) JOIN raters USING (rater) "
        "WHERE block != ? ORDER BY rater, position",
        PRACTICE,
    ):
        answer = row["answer"] | {"identical": False}
        if row["kind"] == "pair":
            answer["b_shown_first"] = bool(row["swapped"])
        if row["swapped"] and answer.get("preference") in _OTHER_WAY:
            answer["preference"] = _OTHER_WAY[answer["preference"]]
        yield from _by_system(row, answer)
    for row in study.records(_UNSEEN_TIES):
        yield from _by_system(row, {"preference": "tie", "identical": True})


def remarks(study: Study) -> Iterator[Remark]:
    """Every comment and every skip of a study, rater by rater."""
    for row in study.records(
        f"SELECT * FROM {_RATED} JOIN raters USING (rater) "
        "WHERE comment != '' OR skipped NOT NULL ORDER BY rater, position"
    ):
        order = -1 if row["swapped"] else 1
        # Both replies of a pair answer its one message.
        exchanges = list(zip_longest(row["queries"], row["replies"][::order], fillvalue=""))
        about, answer = _about(study, row["key"], order), _in_words(row)
        excluded = row["excluded"] is not None
        yield Remark(
            row["rater"], row["position"], exchanges, about, answer, row["comment"], excluded
        )


def as_jsonl(study: Study) -> str:
    return "".join(json.dumps(row) + "\n" for row in rows(study))


def as_csv(study: Study) -> str:
    file = io.StringIO()
    writer = csv.DictWriter(file, COLUMNS)
    writer.writeheader()
    writer.writerows({name: inert(cell) for name, cell in row.items()} for row in rows(study))
    return file.getvalue()


def _about(study: Study, key: dict[str, Any], order: int) -> str:
    """Name an item's systems, as in "PAML against PCM+TA". An `order` of -1 swaps the sides."""
    if "check" in key or "practice" in key:
        return "an attention check" if "check" in key else "the practice item"
    sides = list(zip(*key["pairs"], strict=True)) if "pairs" in key else [key["systems"]]
    names = ((study.systems[s]["name"] for s in dict.fromkeys(side)) for side in sides[::order])
    return " against ".join(map(" and ".join, names))


def _in_words(rating: dict[str, Any]) -> str:
    """Describe a stored answer, as in "Appropriateness 4 (Fits this message)" or "A is better"."""
    if rating["skipped"]:
        return f"Skipped: {rating['skipped']}"
    if rating["kind"] == "pair":
        return questions.PREFERENCE.options[rating["answer"]["preference"]]
    given = ((q, rating["answer"][q.name]) for q in questions.ASKED[rating["kind"]])
    return ", ".join(f"{q.name.capitalize()} {value} ({q.options[value]})" for q, value in given)


def _by_system(item: dict[str, Any], answer: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The export's rows for one answer: one for each system, or pair, that wrote the item."""
    key, row = item["key"], {name: item.get(name) for name in COLUMNS} | answer
    row |= {"check": key.get("check"), "query": "\n".join(item["queries"])}
    if item["kind"] == "pair":
        row["reply"], row["reply_b"] = item["replies"]
    else:
        row["reply"] = "\n".join(item["replies"])
    for first, second in key.get("pairs") or [(s, None) for s in key.get("systems", [None])]:
        yield row | {"system": first, "system_b": second}
