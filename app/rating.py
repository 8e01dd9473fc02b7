"""The page that a rater's link opens. The browser gets one item at a time, and never its system."""

import logging
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from threading import Lock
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


@dataclass
class _Requests:
    """What one tab has asked of the server.

    Streamlit starts a new run while a slow one is still saving, so an old request could otherwise
    be written over a newer one.
    """

    lock: Lock = field(default_factory=Lock)
    latest: int = 0  # the highest id so far
    outcome: dict[str, Any] | None = None  # of the latest that has ended: its id, and any error


def page() -> None:
    token, state = st.query_params["rater"], st.session_state
    requests = state.setdefault("requests", _Requests())
    outcome = requests.outcome  # read first, so that the view is never older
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
    form(
        data=state["shown"][1] | {"outcome": outcome},
        key="rating",
        on_act_change=lambda: _act(token, state["rating"].get("act"), requests),
    )


def _view(rater: Rater) -> dict[str, Any]:
    """The data that the browser's form needs for the item that the rater is at."""
    done, total, first = rater.progress()
    back = st.query_params.get("at", "")[:9]  # set only while they are correcting
    position = min(int(back), first) if back.isascii() and back.isdecimal() else first
    mode = rater.study.protocol.mode
    view = {"position": position, "first": first, "done": done, "total": total}
    if position == total:
        # The report says who wrote what, so only the study's owner is led to it.
        return view | {"report": f"studies?study={rater.token}" if access.is_owner() else None}
    task = rater.task(position)
    return view | {
        "task": task,
        "newSpeaker": rater.begins_speaker(position),
        "questions": list(map(_question, questions.ASKED[task["kind"]])),
        "instructions": questions.INSTRUCTIONS[mode],
        "skips": questions.SKIPS,
        "hint": "" if position else questions.PRACTICE[mode][1],
        "longest": MAX_TEXT,
    }


def _question(question: questions.Question) -> dict[str, Any]:
    options = [
        {"value": value, "label": label, "key": key}
        for (value, label), key in zip(question.options.items(), question.keys, strict=True)
    ]
    return {"name": question.name, "title": question.title, "options": options}


def _act(token: str, request: Any, requests: _Requests) -> None:
    """Carry out a request from the form, unless a newer one has come."""
    if not (isinstance(request, dict) and isinstance(request.get("id"), int)):
        return
    with requests.lock:
        if request["id"] < requests.latest:
            return
        requests.latest, problem = request["id"], ""
        try:
            _save_and_move(Rater.find(token), request)
        except UserError as error:
            problem = _for_rater(error)
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError):
            problem = "That was not a rating."
        requests.outcome = {"id": request["id"], "error": problem}


def _save_and_move(rater: Rater, request: dict[str, Any]) -> None:
    """Save the request's rating, if it has one, and only then go to the item that it asks for."""
    if rating := request["rating"]:
        skipped = rating.get("skipped")
        fields = float(rating["seconds"]), str(rating["comment"]), skipped and str(skipped)
        rater.save(int(request["position"]), dict(rating["answer"]), *fields)
    if request["to"] is None:
        return
    if 0 <= int(request["to"]) < rater.progress()[2]:
        st.query_params["at"] = str(int(request["to"]))
    else:
        st.query_params.pop("at", None)


def _for_rater(error: UserError) -> str:
    """An error in words that a rater may read."""
    if isinstance(error, Unavailable):  # its message names the study, and the name may say too much
        log.error("%s", error)
        return _TROUBLE
    return str(error)


@cache
def _files() -> dict[str, Any]:
    """The form's script and style sheet."""
    folder = Path(__file__).with_name("widgets")
    return {kind: (folder / f"rating.{kind}").read_text("utf-8") for kind in ("js", "css")}
