"""Puts handles in place of members' names, in text that is about to leave the workspace.

A corpus keeps its text as typed, for its owner and for the models. `Corpus.redactor` knows its
members, and every export, visitor's page and rater's page takes its text through that.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, chain

import regex

from core.data.handles import HANDLE
from core.data.words import UNSPACED

SOMEONE = "[name]"  # stands for a name that gets no handle, as when several members have it

_BY_CHARACTER = f"[{UNSPACED}\uac00-\ud7a3]"  # Korean has spaces, but joins particles to a name
# A handle or a mask is one token, so that a member called Wren doesn't spoil `calm-wren-12`.
_TOKEN = regex.compile(
    rf"{HANDLE}|\[(?:name|phone|email)\]|{_BY_CHARACTER}|(?:(?!{_BY_CHARACTER})[\pL\pM\pN])+"
)
_WITHIN_NAME = regex.compile("[ ._'\u2019-]{0,2}")
# Words that a contact's label or a login may have, and that name nobody.
_NOT_NAMES = frozenset(
    """the an and or of to in on at by for from with not no yes ok is it am are was be did me my we
    our you your he his she her they this that what just new old mr mrs ms dr prof bsky social com
    org net plc""".split()
)
# Names that are everyday words too. In lower case, they are taken for the word.
_ALSO_WORDS = frozenset(
    """will may mark bill hope grace joy rose dawn faith art pat rob sue ray rich frank grant chase
    drew jack max miles penny summer sky june april august guy don so do can man long young
    white black brown green gray grey king day hall hill wood stone bell price page park cook
    baker best love little good house field bush rice west north mum mom dad boss baby work home
    school office mobile phone friend team de la le el al da di du del van von der den""".split()
)

# The endings that a name takes, as in "Oleks Auto" and "Ивану". Russian's replace a last vowel.
_LATIN_ENDINGS = "s owi em ovi lle lla lta nak nek".split()
_CYRILLIC_ENDINGS = "а я у ю е и ы і о ь ом ем ой ей ым ою ові".split()  # noqa: RUF001
_PREFIXES = {"Hebrew": "לושבמ", "Arabic": "لوب"}  # "to", "and" and the like are joined to a name
_UMLAUTS = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue", "ø": "oe", "å": "aa"})
_STROKES = str.maketrans("\u0131łøđ", "ilod")  # the letters that Unicode does not take apart

Words = tuple[str, ...]


class Redactor:
    """Replaces whole names, first names and surnames, whatever their letter case and accents."""

    def __init__(self, members: Iterable[tuple[str, str]]) -> None:
        """Index every form of each name. `members` yields (name, handle)."""
        whole: dict[Words, str] = {}
        parts: dict[Words, str] = {}
        self._in_any_case: set[Words] = set()
        for name, handle in members:
            spellings = {name, name.lower().translate(_UMLAUTS)}
            for form, is_whole, in_any_case in chain.from_iterable(map(_forms, spellings)):
                known = whole if is_whole else parts
                known[form] = handle if known.get(form, handle) == handle else SOMEONE
                if in_any_case:
                    self._in_any_case.add(form)
        self._handles = parts | whole  # "Ann" is Ann, even beside an Ann Lee
        self._first_words = {form[0] for form in self._handles}
        self._words = {word for form in self._handles for word in form}
        self._longest = max(map(len, self._handles), default=0)

    def __call__(self, text: str) -> str:
        return self.pieces([text])[0] if self._handles else text

    def without_handles(self, text: str) -> str:
        """Replace each member's name with "[name]", so that not even a handle tells who it was."""
        for start, end, _ in reversed(list(self._names_in(text))):
            text = text[:start] + SOMEONE + text[end:]
        return text

    def pieces(self, pieces: Sequence[str]) -> list[str]:
        """Redact a text that comes in pieces, such as tokens, of which a name may span several.

        The handle goes into the piece in which the name begins.
        """
        text = "".join(pieces)
        if not (names := list(self._names_in(text))):
            return list(pieces)
        characters = list(text)
        for start, end, handle in names:
            characters[start:end] = [handle, *[""] * (end - start - 1)]
        ends = list(accumulate(map(len, pieces)))
        return ["".join(characters[a:b]) for a, b in zip([0, *ends], ends, strict=False)]

    def _names_in(self, text: str) -> Iterator[tuple[int, int, str]]:
        """Find each name in a text, as its start, end and handle. The longest at a place wins."""
        if text.isascii():
            typed = re.findall("[a-z0-9]+", text.lower())
            if self._first_words.isdisjoint([*typed, *map(_undecorated, typed)]):
                return  # as most texts do, and this is the quick way to tell
        tokens, done = list(_TOKEN.finditer(text)), 0
        folded = (_folded(token[0]) for token in tokens)
        words = [word if word in self._words else _undecorated(word) for word in folded]
        for first, token in enumerate(tokens):
            if first < done or words[first] not in self._first_words:
                continue
            last = first
            while last + 1 < min(first + self._longest, len(tokens)):
                if not _WITHIN_NAME.fullmatch(text[tokens[last].end() : tokens[last + 1].start()]):
                    break
                last += 1
            for end in range(last + 1, first, -1):
                form = tuple(words[first:end])
                if form in self._handles and (form in self._in_any_case or not token[0].islower()):
                    yield token.start(), tokens[end - 1].end(), self._handles[form]
                    done = end
                    break


def without_last_word(text: str) -> str:
    """Drop the final, possibly unfinished word of streamed text, even if it ends mid-character."""
    return regex.sub(r"(?r)[\pL\pM\pN\ufffd]+\Z", "", text, count=1)


def _forms(name: str) -> Iterator[tuple[Words, bool, bool]]:
    """Yield each form of a name as (its words, is the full name, also matches in lower case)."""
    words = _words(name)
    if not regex.search(r"\pL", name) or not _may_name(words):
        return
    yield words, True, len(words) > 1 or words[0] not in _ALSO_WORDS
    if len(words) > 1:
        yield ("".join(words),), False, True
    # The parts of a login such as happy_little_tree are mostly words.
    is_login = not regex.search(r"\w[ .]|[ .]\w", name)
    for words in [] if is_login else map(_words, name.split()):
        if len(words) > 1 and _may_name(words):  # as in Anne-Marie and O'Brien
            yield from ((form, False, True) for form in (words, ("".join(words),)))
    for part in regex.split(r"[^\pL\pM\pN]+", name):
        if _may_name(words := _words(part)):
            yield words, False, not (is_login or words[0] in _ALSO_WORDS)
            if len(words) > 1:  # a Chinese, Japanese or Korean name ends with the given one
                yield from ((half, False, True) for half in _halves(words))
            else:
                in_any_case = len(part) > 3 and not words[0].isascii()  # "bells" is a word
                yield from ((_words(form), False, in_any_case) for form in _inflected(words[0]))


def _inflected(name: str) -> list[str]:
    """Candidate inflections of a folded one-word name, from fixed affixes for its script."""
    if regex.fullmatch(r"\p{Cyrillic}{3,}", name):
        return [regex.sub("[аяьио]$", "", name) + ending for ending in _CYRILLIC_ENDINGS]
    for script, prefixes in _PREFIXES.items():
        if regex.fullmatch(rf"\p{{{script}}}{{3,}}", name):
            return [prefix + name for prefix in prefixes]
    return [name + ending for ending in _LATIN_ENDINGS if len(name) > 3]


@lru_cache(2**16)
def _undecorated(word: str) -> str:
    """A folded word without the digits of "olek99", or the drawn-out end of "olekkk"."""
    return re.sub(r"(?<=\D{4})\d+$|(?<=(\D))\1{2,}$", "", word)


def _halves(characters: Words) -> list[Words]:
    """The two-character parts of an East Asian name: the last two of three, or both of four."""
    if characters[0] < "\u3040":  # Thai and Lao put a space between the two
        return []
    return {3: [characters[1:]], 4: [characters[:2], characters[2:]]}.get(len(characters), [])


def _may_name(words: Words) -> bool:
    spelt = "".join(words)
    return len(spelt) > 1 and not spelt.isdecimal() and spelt not in _NOT_NAMES


def _words(text: str) -> Words:
    return tuple(map(_folded, _TOKEN.findall(text)))


@lru_cache(2**16)
def _folded(word: str) -> str:
    """The word in lower case, without the accents that people leave out when they type."""
    bare = regex.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", word.casefold()))
    return unicodedata.normalize("NFC", bare).translate(_STROKES)
