"""Explains the terms of `terms.py` where a page mentions them, and writes the manual's glossary."""

import re
from collections.abc import Iterable
from html import escape

import streamlit as st

from app.terms import SECTIONS, Term
from core.evaluation.metrics import METRICS
from core.systems.recipes import RECIPES, plain_label

_TERMS = [term for section in SECTIONS.values() for term in section]
_BY_SPELLING = {
    spelling.casefold(): term
    for term in _TERMS
    for spelling in (term.name, *term.spellings, term.id)
    if spelling
}


def _mentions(terms: Iterable[Term]) -> re.Pattern[str]:
    """A pattern for a term in a sentence, or for a command in backticks, which stays unmarked.

    A spelling in lower case may also open a sentence. The longest wins, so that "PCM+TA" is not
    taken for "PCM".
    """
    spellings: set[str] = set()
    for term in terms:
        for spelling in (term.name, *term.spellings):
            spellings |= {spelling, spelling[0].upper() + spelling[1:]}
        if term.id in METRICS:
            spellings.add(term.name.lower())
    longest_first = sorted(spellings, key=lambda spelling: (-len(spelling), spelling))
    return re.compile(rf"`[^`]+`|(?<![\w+])(?:{'|'.join(map(re.escape, longest_first))})(?![\w+])")


_MENTION = _mentions(term for term in _TERMS if not term.everyday)


def meaning(term: str) -> str:
    """Plain text that explains a term, as for a widget's `help`. An unknown term is a KeyError.

    `term` is any of its spellings, a metric's id, or a system's label, such as `paml-head@none`.
    """
    return _look_up(term).meaning


def marked(label: str, term: str) -> str:
    """HTML for `label`, which shows what `term` means when it is pointed at, tapped or focused."""
    about = escape(meaning(term))
    return f'<span class="fs-term" tabindex="0" aria-description="{about}">{escape(label)}</span>'


def glossed(text: str) -> str:
    """HTML for plain text, in which the first mention of each term explains itself.

    An everyday word, such as "head", is marked only if it is the whole text, as in a column's name.
    """
    if text.casefold() in _BY_SPELLING:
        return marked(text, text)
    parts, explained, end = [], set[Term](), 0
    for mention in _MENTION.finditer(text):
        term = _BY_SPELLING.get(mention[0].casefold())
        if term and term not in explained:
            explained.add(term)
            parts += [escape(text[end : mention.start()]), marked(mention[0], mention[0])]
            end = mention.end()
    return "".join(parts) + escape(text[end:])


def terms(*names: str) -> None:
    """Draw a short list of terms with their meanings, as under a figure."""
    entries = (
        f"<div><dt>{escape(term.name)}</dt> <dd>{escape(term.meaning)}</dd></div>"
        for term in dict.fromkeys(map(_look_up, names))
    )
    st.html(f'<dl class="fs-terms">{"".join(entries)}</dl>')


def manual() -> str:
    """The text of docs/glossary.md."""
    lines = [
        "# Glossary",
        "",
        "The app shows these same words wherever a term has a dotted line under it.",
        "[Method](method.md) and [Metrics](metrics.md) have the exact definitions.",
        "`python -m app.glossary` writes this page from `app/terms.py`.",
    ]
    for title, section in SECTIONS.items():
        lines += ["", f"## {title}", "", "| Term | Meaning |", "|---|---|"]
        for term in section:
            name = f"{term.name} (`{term.id}`)" if term.id else term.name
            lines.append(f"| {name} | {term.meaning} |")
    return "\n".join(lines) + "\n"


def _look_up(term: str) -> Term:
    if term.casefold() in _BY_SPELLING:
        return _BY_SPELLING[term.casefold()]
    system = re.split("[:@]", term)[0]
    return _BY_SPELLING[plain_label(system) if system in RECIPES else term]


if __name__ == "__main__":
    print(manual(), end="")
