"""A rater's access to a study. It never reveals systems, attention checks or others' ratings."""

import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from core.errors import UserError
from core.study import questions, store
from core.study.store import MAX_TEXT, Study, Unavailable

_LONGEST = 3600  # seconds on one item


class BadLink(UserError):
    def __init__(self) -> None:
        super().__init__(
            "This link does not work, or no longer does. Ask its sender for a new one."
        )


def link(base: str, token: str) -> str:
    return f"{base.rstrip('/')}/?rater={token}"


@dataclass(frozen=True)
class Rater:
    """One rater of one study. Their tasks have positions from 0, which is the practice item."""

    study: Study
    number: int
    token: str

    @classmethod
    def find(cls, token: str) -> "Rater":
        """Find the rater with this token in any study of the workspace, or raise `BadLink`."""
        trouble = None
        for name in store.names() if re.fullmatch("[0-9a-f]{32}", token) else ():
            try:
                study = Study(name)
                for (number,) in study.ask("SELECT rater FROM raters WHERE token = ?", token):
                    return cls(study, number, token)
            except UserError as error:  # one damaged study must not stop the others
                trouble = Unavailable(str(error))
        raise trouble or BadLink

    def progress(self) -> tuple[int, int, int]:
        """(tasks done, tasks in all, position of the first unanswered one or else the total)."""
        ((done, total, first),) = self.study.ask(
            "SELECT count(saved), count(*), min(CASE WHEN saved IS NULL THEN position END) "
            "FROM tasks LEFT JOIN ratings USING (rater, position) WHERE rater = ?",
            self.number,
        )
        return done, total, total if first is None else first

    def task(self, position: int) -> dict[str, Any]:
        """What the rater sees at a position, with what they have answered there, if anything."""
        query = (
            "SELECT kind, history, queries, replies, answer, skipped, ifnull(comment, '') comment, "
            "swapped FROM tasks JOIN items USING (block, item) JOIN blocks USING (block) "
            "LEFT JOIN ratings USING (rater, position) WHERE rater = ? AND position = ?"
        )
        if not (task := next(self.study.records(query, self.number, position), None)):
            raise UserError("There is no such item.")
        if task.pop("swapped"):
            task["replies"].reverse()
        return task

    def begins_speaker(self, position: int) -> bool:
        """Whether this task is about another speaker than the one before it."""
        query = "SELECT DISTINCT block FROM tasks WHERE rater = ? AND position IN (?, ?)"
        return len(self.study.ask(query, self.number, position - 1, position)) > 1

    def save(
        self,
        position: int,
        answer: Mapping[str, Any],
        seconds: float,
        comment: str = "",
        skipped: str | None = None,
    ) -> None:
        """Store a rating. Saving a position again corrects it, and keeps the first `seconds`."""
        asked = questions.ASKED[self.task(position)["kind"]]
        kept = {} if skipped else {q.name: answer.get(q.name) for q in asked}
        answered = (type(kept[q.name]) in (int, str) and kept[q.name] in q.options for q in asked)
        if not (skipped or all(answered)):
            raise UserError("Answer every question, or skip this item.")
        if max(len(comment), len(skipped or "")) > MAX_TEXT:
            raise UserError(f"A comment can have {MAX_TEXT:,} characters at most.")
        seconds = min(max(seconds, 0), _LONGEST) if math.isfinite(seconds) else 0
        comment = comment.encode(errors="replace").decode()  # a browser can send half an emoji
        # Through the token, so that a link which was revoked a moment ago writes nothing.
        saved = self.study.ask(
            "INSERT INTO ratings (rater, position, answer, skipped, comment, seconds) "
            "SELECT rater, ?, ?, ?, ?, ? FROM raters WHERE token = ? ON CONFLICT DO UPDATE SET "
            "answer = excluded.answer, skipped = excluded.skipped, comment = excluded.comment, "
            "saved = CURRENT_TIMESTAMP RETURNING rater",
            *(position, json.dumps(kept), skipped or None, comment, seconds, self.token),
        )
        if not saved:
            raise BadLink
