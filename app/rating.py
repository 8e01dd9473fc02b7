"""The page that a rater's link opens. It is sent one item at a time, and nothing of its origin."""

import logging
from functools import cache
from pathlib import Path
from typing import Any

import streamlit as st

from app import access
from app.widgets import text
from core.errors import UserError
from core.study import questions
from core.study.rater import Rater
from core.study.store import MAX_TEXT, Unavailable

log = logging.getLogger("friendshot")
_TROUBLE = "The server could not reach its store. Please try again in a moment."


def page() -> None:
    token, state = st.query_params["rater"], st.session_state
    try:
        state["shown"] = token, _view(Rater.find(token))
    except UserError as error:
        # The form stays up through a passing fault, so that what was entered is not lost.
        if not (isinstance(error, Unavailable) and state.get("shown", [None])[0] == token):
            text.notice(_for_rater(error))
            return
    form = st.components.v2.component(
        "rating", html='<div class="fs-rating"></div>', isolate_styles=False, **_files()
    )
    data = state["shown"][1] | {"outcome": state.get("outcome")}
    form(data=data, key="rating", on_act_change=lambda: _act(token, state["rating"].get("act")))


def _view(rater: Rater) -> dict[str, Any]:
    done, total, first = rater.progress()
    back = st.query_params.get("at", "")[:9]  # set only while they are correcting
    position = min(int(back), first) if back.isascii() and back.isdecimal() else first
    mode = rater.study.protocol.mode
    view = {"position": position, "first": first, "done": done, "total": total}
    if position == total:
        # The report says who wrote what, so only the study's owner is led to it.
        return view | {"report": f"studies?study={rater.token}" if access.is_owner() else None}
    task = rater.task(position)
    asked = [
        {"name": q.name, "title": q.title, "options": list(q.options.items())}
        for q in questions.ASKED[task["kind"]]
    ]
    instructions = [*questions.INSTRUCTIONS[mode], questions.KEYS[mode]]
    words = {"instructions": instructions, "skips": questions.SKIPS}
    hint = "" if position else questions.PRACTICE[mode][1]
    return view | words | {"task": task, "questions": asked, "hint": hint, "longest": MAX_TEXT}


def _act(token: str, act: Any) -> None:
    """Saves a rating, if one came, and only then moves on."""
    if not isinstance(act, dict):
        return
    outcome = st.session_state["outcome"] = {"id": act.get("id"), "error": ""}
    try:
        rater = Rater.find(token)
        if rating := act.get("rating"):
            skipped = rating.get("skipped")
            fields = float(rating["seconds"]), str(rating["comment"]), skipped and str(skipped)
            rater.save(int(act["position"]), dict(rating["answer"]), *fields)
            outcome["saved"] = True
        if 0 <= int(act["to"]) < rater.progress()[2]:
            st.query_params["at"] = str(int(act["to"]))
        else:
            st.query_params.pop("at", None)
    except UserError as error:
        outcome["error"] = _for_rater(error)
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError):
        outcome["error"] = "That was not a rating."


def _for_rater(error: UserError) -> str:
    if isinstance(error, Unavailable):  # its message names the study, and the name may say too much
        log.error("%s", error)
        return _TROUBLE
    return str(error)


@cache
def _files() -> dict[str, Any]:
    folder = Path(__file__).with_name("widgets")
    return {kind: (folder / f"rating.{kind}").read_text("utf-8") for kind in ("js", "css")}
