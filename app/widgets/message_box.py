"""The chat's box, which loses no message however busy the page is.

Of the messages that `st.chat_input` sends before the page has run again, only the last arrives.
"""

from dataclasses import dataclass, field
from pathlib import Path

import streamlit as st

from app import link
from app.widgets import text

_HTML = (
    '<form class="fs-box"><p role="status" class="fs-small"></p>'
    '<textarea rows="1" dir="auto" enterkeyhint="send" aria-label="Message" '
    'placeholder="Say something"></textarea><button>Send</button></form>'
)
_SCRIPT = Path(__file__).with_suffix(".js").read_text("utf-8")


@dataclass
class _Inbox:
    received: list[str] = field(default_factory=list)  # ids, as a message may come more than once
    waiting: list[str] = field(default_factory=list)  # messages that are not yet in the view


def messages(key: str, most: int) -> list[str]:
    """Draw the box at the foot of the window, and give all that was said, oldest first.

    The messages are in the link under `key`.
    """
    inbox: _Inbox = st.session_state.setdefault("inbox", _Inbox())
    said = link.texts(key, [], most=most)
    if inbox.waiting:
        # A new run can end this one at any call to Streamlit, and there is none between these two.
        link.put(**{key: said + inbox.waiting})
        inbox.waiting = []
        said = link.texts(key, [], most=most)
    if not link.fits(key):
        text.notice("This chat is too long for a link, so a reload or Back would lose it.")
    data = {"received": inbox.received, "room": most - len(said), "longest": link.MAX_TEXT}
    full = f"A chat has {most} turns at most. Clear it to go on."
    box = st.components.v2.component("message_box", html=_HTML, js=_SCRIPT, isolate_styles=False)
    with st.bottom:
        box(data=data | {"full": full}, key="box", on_sent_change=lambda: _receive(inbox, most))
    return said


def _receive(inbox: _Inbox, most: int) -> None:
    """Put the messages that the browser sent in the inbox, but for those that it has already."""
    sent = st.session_state["box"].get("sent")
    for message in sent[:most] if isinstance(sent, list) else []:
        match message:
            case {"id": str(id), "text": str(typed)} if id[:64] not in inbox.received:
                inbox.received = [*inbox.received[-most:], id[:64]]
                # Half of a surrogate pair, which a browser lets through, can't be put in a link.
                inbox.waiting.append(typed[: link.MAX_TEXT].encode(errors="replace").decode())
