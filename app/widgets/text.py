"""Draws text on a page. Users' text is escaped here, and never passes through Markdown."""

import math
import re
import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from html import escape
from pathlib import Path, PurePath
from typing import Any

import streamlit as st

from app import access, glossary
from core.data.corpus import Pair
from core.errors import Unusable, UserError

_NOTICED = 0.05  # nats: a smaller change in a word's likelihood is not marked
_COMMAND = re.compile(r"`([^`]+)`")


def load_styles() -> None:
    add_styles(Path(__file__).with_name("styles.css").read_text("utf-8"))


def add_styles(css: str) -> None:
    """Add CSS to the page. Without the span, Streamlit would add it after what it styles."""
    st.html(f'<style>{css}</style><span class="fs-styles"></span>')


def run_script(name: str) -> None:
    """Run one of this folder's scripts in the browser. It may run again on a later page."""
    script = Path(__file__).with_name(name).read_text("utf-8")
    st.html(f"<script>{script}</script>", unsafe_allow_javascript=True)


def run_javascript(code: str) -> None:
    """Run code in the browser, if there is any. Call this in every run, so that it keeps its place.

    An element that only some runs draw shifts all that follows it, and Streamlit then shows those
    twice until the run ends.
    """
    place = st.empty()
    if code:  # the random comment makes the same code run again on the next call
        script = f"<script>{code} // {secrets.token_hex()}</script>"
        place.html(script, unsafe_allow_javascript=True)


def download(label: str, content: Callable[[], str], name: str, key: str) -> None:
    """Draw a button that downloads the file `name`. `content` makes its text on each click."""

    def encoded() -> bytes:
        # With the mark, a spreadsheet reads it as UTF-8.
        return content().encode("utf-8-sig" if name.endswith(".csv") else "utf-8")

    options: dict[str, Any] = {"icon": ":material/download:", "type": "tertiary"}
    st.download_button(label, encoded, name, key=f"{key} {name}", on_click="ignore", **options)


def figures(values: Mapping[str, str]) -> None:
    """Draw a row of large figures, each above its name."""
    cells = (
        f"<div><b>{escape(value)}</b><span>{glossary.glossed(name)}</span></div>"
        for name, value in values.items()
    )
    st.html(f'<div class="fs-figures">{"".join(cells)}</div>')


@contextmanager
def explained() -> Iterator[None]:
    """Show a `UserError` in this block as a message, and go on with the page below the block."""
    try:
        yield
    except UserError as error:
        if isinstance(error, Unusable) and not access.read_only():
            notice(f"{error.problem} Run this, then reload the page:")
            st.code(error.command, language="bash", wrap_lines=True)
        else:
            notice(explanation(error))


def explanation(error: UserError) -> str:
    """An error's message. A visitor can run no command, and gets no sentence that has one."""
    return access.for_reader(str(error)) or "That is not available here."


def model_name(model: str) -> str:
    """The last part of a language model's name, as a folder's says where its owner keeps things."""
    return PurePath(model).name


def notice(message: str) -> None:
    st.html(f'<p class="fs-notice" role="alert">{with_code(message)}</p>')


def intro(title: str, sentence: str) -> None:
    st.html(f'<div class="fs-intro"><h1>{escape(title)}</h1><p>{_prose(sentence)}</p></div>')


def lead(answer: str) -> None:
    """Draw the answer that a page or a view opens with, in a sentence or two."""
    st.html(f'<p class="fs-lead">{_prose(answer)}</p>')


def note(sentence: str) -> None:
    """Draw a caption in small print."""
    st.html(f'<p class="fs-small">{_prose(sentence)}</p>')


def heading(title: str, note: str = "") -> None:
    glossed = f"<bdi>{glossary.glossed(title)}</bdi>"
    st.html(f'<div class="fs-heading"><h2>{glossed}</h2><p>{_prose(note)}</p></div>')


def with_code(message: str) -> str:
    """HTML for one of our own messages, in which a command stands between backticks."""
    return _COMMAND.sub(r"<code>\1</code>", said(access.for_reader(message)))


def _prose(sentence: str) -> str:
    """HTML for one of our own sentences, with its commands as code and its terms explained."""
    glossed = glossary.glossed(access.for_reader(sentence))
    return _COMMAND.sub(r"<code>\1</code>", f"<bdi>{glossed}</bdi>")


def said(message: str) -> str:
    """HTML for a message, in its own direction of writing."""
    return f"<bdi>{escape(message)}</bdi>"


def exchange(query: str, response_html: str) -> str:
    """HTML for a message and the reply to it, as two bubbles."""
    asked = f'<p class="fs-query">{said(query)}</p>' if query else ""
    return f'<div class="fs-pair">{asked}<p class="fs-response">{response_html}</p></div>'


def answer(name: str, reply_html: str = "", source: str = "", busy: bool = False) -> str:
    """HTML for a reply, under who gave it and with what. It is `busy` until it is whole."""
    return (
        f'<div class="fs-pair fs-answer" aria-busy="{str(busy).lower()}"><span class="fs-small">'
        f"<b>{said(name)}</b> <bdi>{glossary.glossed(source)}</bdi></span>"
        f'<p class="fs-response">{reply_html}</p></div>'
    )


def exchanges(pairs: Iterable[Pair]) -> str:
    return "".join(exchange(pair.query, said(pair.response)) for pair in pairs)


def friend(name: str, facts: Sequence[tuple[str, str]], history: Iterable[Pair], open: bool) -> str:
    """HTML for a friend's name and figures, which unfolds to show their replies."""
    cells = "".join(f"<span>{escape(fact)} <b>{escape(value)}</b></span>" for fact, value in facts)
    state = " open" if open else ""
    return (
        f'<details class="fs-friend"{state}><summary><b>{said(name)}</b>'
        f'<span class="fs-facts">{cells}</span></summary><div>{exchanges(history)}</div></details>'
    )


def marked(changes: Iterable[tuple[str, float]]) -> str:
    """HTML for words, each marked by the log of how many times likelier it became."""
    words = []
    for word, gain in changes:
        bare = word.lstrip()
        space = word[: len(word) - len(bare)]
        kind = "fs-up" if gain > _NOTICED else "fs-down" if gain < -_NOTICED else "fs-same"
        times = math.exp(min(gain, 20))
        words.append(
            f'{space}<span class="{kind}" style="--strength:{min(abs(gain), 1):.2f}" '
            f'title="{times:.2f} times as likely" tabindex="0">{escape(bare)}</span>'
        )
    return f"<bdi>{''.join(words).strip()}</bdi>"
