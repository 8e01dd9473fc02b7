"""Marks the words that a reply shares with the query or with someone's history, as in Figure 2."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from core.data.corpus import Corpus, Newcomer, Pair
from core.data.graph import FAN_OUT
from core.data.words import UNSPACED
from core.evaluation.text_metrics import lexicon
from core.systems.recipe import Recipe
from core.wording import speaker_name

if TYPE_CHECKING:
    from core.systems.persona import Attribution, Share

KINDS = {"query": "the query", "own": "the speaker's history", "friend": "a friend's history"}
_WORD = re.compile(rf"[{UNSPACED}]|[^\W{UNSPACED}]+(?:['\u2019][^\W{UNSPACED}]+)*")
_PER_FRIEND = 40  # latest replies; a hub's whole history has nearly every word
_GROUPS = {"own": "own", "heard": "own", "query": "query"}  # all other sources are friends
_NOTABLE = 0.4  # of a token's probability


class Mark(NamedTuple):
    """A stretch of a reply, and where else its words were said."""

    text: str
    kind: str = ""  # one of KINDS, or none
    source: str = ""  # the message that has it, and whose that is


class Overlaps:
    """Marks a reply's words that are in the query, a newcomer's replies, or their friends'.

    A word that is in several is credited to the first of those.
    """

    def __init__(self, corpus: Corpus, newcomer: Newcomer) -> None:
        self._content, everyday = lexicon(corpus).content, lexicon(corpus).everyday
        self._support = newcomer.support
        said: dict[str, tuple[str, str]] = {}
        for friend in reversed(newcomer.friends[: FAN_OUT[0]]):  # so that the first is quoted
            texts = corpus.texts(corpus.pairs.response[corpus.rows(friend)[-_PER_FRIEND:]])
            name = speaker_name(corpus.name, corpus.handle(friend))
            for text in reversed(texts):
                said |= self._index(text, "friend", f"{name} said: {text}")
        # Some friend has said nearly every everyday word, so those would tell nothing.
        self._friends = {w: source for w, source in said.items() if w not in everyday}

    def __call__(
        self,
        reply: str,
        query: str,
        writer: Recipe | None = None,
        as_read: Callable[[Pair], Pair] = lambda whole: whole,
    ) -> list[Mark]:
        """Split a reply into marks. No mark credits a history that the `writer` never reads.

        Nor does one credit what the writer cut from a long pair: `as_read` gives what it kept.
        """
        known = dict(self._friends) if not writer or writer.uses_friends else {}
        for pair in reversed(self._support) if not writer or writer.adaptation else ():
            known |= self._index(as_read(pair).response, "own", f"They said: {pair.response}")
        known |= self._index(as_read(Pair(query, "")).query, "query", f"The query: {query}")
        marks, done = [], 0
        for term, start, end in self._terms(reply):
            if term in known:
                start = max(start, done)
                marks += [Mark(reply[done:start]), Mark(reply[start:end], *known[term])]
                done = end
        return [mark for mark in (*marks, Mark(reply[done:])) if mark.text]

    def _index(self, text: str, kind: str, source: str) -> dict[str, tuple[str, str]]:
        """From each term of a text to the kind and the source of its mark."""
        return {term: (kind, source) for term, *_ in self._terms(text)}

    def _terms(self, text: str) -> Iterator[tuple[str, int, int]]:
        """A text's content words, or pairs of characters in unspaced scripts, with their spans."""
        for match in _WORD.finditer(text):
            word, (start, end) = match[0].lower().replace("\u2019", "'"), match.span()
            if not re.fullmatch(f"[{UNSPACED}]", word):
                if self._content([word]):
                    yield word, start, end
            elif re.fullmatch(f"[{UNSPACED}]{{2}}", pair := text[start : end + 1]):
                yield pair, start, end + 1


def attributed(
    corpus: Corpus, tokens: Iterable["Attribution"], name_of: Callable[[str], str] | None = None
) -> list[Mark]:
    """Mark the tokens of a reply that owe much of their probability to a memory or word counts.

    Friends go by their handles, unless there is a `name_of`.
    """

    def line(share: "Share") -> str:
        name = (name_of or corpus.handle)(share.speaker) if share.speaker else ""
        who = name and f" {speaker_name(corpus.name, name)}"
        quote = f": {corpus.shown(share.message)}" if share.message else ""
        return f"{share.share:.0%} {share.source}{who}{quote}"

    marks = []
    for each in (each for each in tokens if each.token):
        given = dict.fromkeys(KINDS, 0.0)
        for share in (share for share in each.shares if share.source != "model"):
            given[_GROUPS.get(share.source, "friend")] += share.share
        kind = max(given, key=lambda k: given[k]) if sum(given.values()) >= _NOTABLE else ""
        bare, source = each.token.lstrip(), "\n".join(map(line, each.shares[:3]))
        marks += [Mark(each.token.removesuffix(bare)), Mark(bare, kind, source)]
    return [mark for mark in marks[1:] if mark.text]
