"""Masks e-mail addresses and phone numbers before a corpus is stored.

Digits are judged by their shape, by the words around them, and by whether `phonenumbers` finds
them valid in a country that the export itself suggests. That library alone won't do: told no
country it finds few numbers, and told all of them it takes most other numbers too.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache, partial
from itertools import pairwise

import phonenumbers
import pyarrow as pa
import pyarrow.compute as pc
from phonenumbers import PhoneNumber, PhoneNumberFormat

from core.importing import data_of

_EMAIL = r"[\p{Latin}\w.%+-]+@[\p{Latin}\w-]+(?:\.[\w-]+)*\.[A-Za-z]{2,}"
_LOOKALIKES = str.maketrans(  # each for one character, so that places in the text stay the same
    "\u2010\u2011\u2012\u2013\u2014\u2212\uff0d\uff0b\uff08\uff09\uff0e\0", "-------+(). "
)
_INTERNATIONAL = r"\+ ?\(?[1-9](?:[ .()-]{0,3}\d){6,14}"
_KNOWN = {kind: "|".join(patterns) for kind, patterns in data_of(__file__).items()}
_POSSIBLE = r"\d(?:[ -]?\d){6,12}"  # a phone number only if the words before it say so
# A number's edges. A chat's *, _ and ~ are edges, and so is a comma between two numbers of a list.
_START = r"(?<![A-Za-z0-9])(?<![A-Za-z0-9]_)(?<!\d[.,:/-])"
_END = r"(?![A-Za-z0-9%]|_[A-Za-z0-9]|[.:-]\d|,\d{1,3}(?![ .-]?\d))"
_SURE_SHAPE, _LIKELY_SHAPE, _POSSIBLE_SHAPE, _ANY_SHAPE = (
    re.compile(f"{_START}(?:{shape}){_END}")
    for shape in (_KNOWN["sure"], _KNOWN["likely"], _POSSIBLE, r"[+(]?\d(?:[ ()./-]{0,2}\d){3,15}")
)
_OTHER_NUMBER = re.compile(
    r"[0-3]?\d([ ./-])[0-3]?\d\1(19|20)\d\d\b|(19|20)\d\d([ ./-]?)[01]?\d\4[0-3]?\d\b"  # a date
    r"|[0-3]?\d([./-])[0-3]?\d\5\d\d( |$)|(19|20)\d\d ?- ?(19|20)\d\d$"
    r"|[012]\d[0-5][05]-[012]\d[0-5][05]( |$)"  # opening hours
    r"|\d+(-\d+){2,}-\d$"  # an ISBN, with its check digit
    r"|\+?\d+\.\d+$|\+ ?\d{1,3}([ .]\d{3})*[ .]000$"  # a decimal, or a gain in thousands
)
_CALLING = re.compile(
    rf"(?i)(\b({_KNOWN['calling']})\b|{_KNOWN['calling_anywhere']})[^\d\0]{{0,20}}$"
    r"|\0[^\w\0]*(or|and|/|,)[^\w\0]*$"  # or another phone number, in a list
)
_COUNTING = re.compile(
    rf"(?i)\b({_KNOWN['counting']})\b[^\w\0]{{0,3}}((number|no|nr|is|was|of|at|are)\W{{1,3}}){{0,2}}$"
    r"|([#=] ?|\w[/-])$"
)
# What stands before money, in arithmetic, and in the middle of an IBAN.
_SIGN = re.compile(r"([$€£¥₹^] ?|\d\*|\d \* |\b[A-Z]{2}\d\d( [A-Z\d]{4})* )$")
_UNIT = re.compile(rf"(?i)\*\d| \* \d| ?(?:[€$£元^=]|(?:{_KNOWN['units']})\b)")
_CUE = 40  # characters before a number in which words about it are looked for
_COUNTRIES = 10  # the most that are taken from the texts, beside those of the members' own numbers


class Phones:
    """Masks the phone numbers in the texts of one community."""

    def __init__(self, members: Iterable[str] = (), texts: pa.Array | None = None) -> None:
        """Infer the community's countries from +numbers in its members' names and in `texts`."""
        own = [number for name in members if "+" in name for number in _international(name)]
        written = [] if texts is None else texts.filter(pc.match_substring(texts, "+")).to_pylist()
        named = Counter(_region(number) for text in written for number in _international(text))
        regions = Counter(map(_region, own)) + Counter(dict(named.most_common(_COUNTRIES)))
        self._regions = [region for region, _ in regions.most_common()]
        self._own = {digits for number in own for digits in _dialled(number)}
        # A few small countries have numbers of under seven digits. Elsewhere those are counts.
        home = self._regions and phonenumbers.PhoneMetadata.metadata_for_region(self._regions[0])
        self._fewest_digits = min([7, *home.mobile.possible_length]) if home and home.mobile else 7

    def masked(self, texts: pa.Array) -> pa.Array:
        digits = r"\p{Nd}(?:[^\p{L}\p{Nd}]{0,3}\p{Nd}){%d}" % (self._fewest_digits - 1)  # noqa: UP031
        return rewritten(texts, digits, self._masked)

    def _masked(self, text: str) -> str:
        """Replace each phone number in a text with [phone], trying the surest patterns first."""
        # A copy in ASCII digits, in which each number that is found is blanked with NULs.
        plain = re.sub(r"[^\D0-9]", lambda digit: str(int(digit[0])), text.translate(_LOOKALIKES))
        spans = []
        # Each function gives the length of the phone number that a match begins with, or 0.
        for shape, phone_in in (
            (_ANY_SHAPE, self._known),
            (_SURE_SHAPE, _sure),
            (_LIKELY_SHAPE, partial(_probable, signs=1)),
            (_POSSIBLE_SHAPE, partial(_probable, signs=2)),
        ):
            at = 0
            while match := shape.search(plain, at):
                start, at = match.span()
                around = plain[max(start - _CUE, 0) : start], plain[at : at + _CUE]
                before, after = (words.replace("_", " ") for words in around)  # as in _order 12_
                if length := phone_in(match[0], before, after):
                    spans.append((start, at := start + length))
                    plain = plain[:start] + "\0" * length + plain[at:]
                elif shape is _ANY_SHAPE and (count := re.match(r"\d\d? (?=\S{4})", match[0])):
                    at = start + count.end()  # as in "flat 2 9870540123"
        for start, end in sorted(spans, reverse=True):
            text = f"{text[:start]}[phone]{text[end:]}"
        return text

    def _known(self, digits: str, before: str, after: str) -> int:
        """Count the characters of the phone number that `digits` starts with, or return 0.

        It must be a member's own number, or valid in one of the community's countries. `before`
        and `after` are the text around `digits`.
        """
        for end in reversed([group.end() for group in re.finditer(r"\d(?=[ /]|$)", digits)]):
            number, rest = digits[:end], digits[end:] + after
            if _digits(number).lstrip("0") in self._own:
                return end
            if not _is_ruled_out(number, before, rest):
                regions = self._regions if len(_digits(number)) >= 7 else self._regions[:1]
                for national in filter(None, (_national(number, region) for region in regions)):
                    # "256 512 1024" is valid in America, but is not written as they write it.
                    if number == national or not _is_arithmetic(number):
                        return end
        return 0


def mask_addresses(texts: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(texts, _EMAIL, "[email]")


def mask_built_in(texts: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(mask_addresses(texts), _KNOWN["built_in"], "[phone]")


def rewritten(texts: pa.Array, pattern: str, rewrite: Callable[[str], str]) -> pa.Array:
    """Apply `rewrite` to the texts that match a regex, which Arrow finds faster than Python."""
    if isinstance(texts, pa.ChunkedArray):
        return pa.chunked_array([rewritten(c, pattern, rewrite) for c in texts.chunks], texts.type)
    chosen = pc.match_substring_regex(texts, pattern)
    changed = pa.array(map(rewrite, texts.filter(chosen).to_pylist()), texts.type)
    return pc.replace_with_mask(texts, chosen, changed)


def _sure(number: str, before: str, after: str) -> int:
    return 0 if _OTHER_NUMBER.match(number) else len(number)


def _probable(number: str, before: str, after: str, signs: int) -> int:
    """Return `len(number)` if it shows at least `signs` signs of being a phone number, else 0.

    A word such as "call" before it is one sign, and digits that are not round are another. A date,
    an amount or a count always gives 0.
    """
    is_phone = bool(_CALLING.search(before)) + (not _is_arithmetic(number)) >= signs
    return len(number) if is_phone and not _is_ruled_out(number, before, after) else 0


def _is_ruled_out(number: str, before: str, after: str) -> bool:
    """Whether a number is a date, an amount or a count, going by its shape and the words near."""
    if _OTHER_NUMBER.match(number) or _SIGN.search(before) or _UNIT.match(after):
        return True
    return bool(_COUNTING.search(before) and not _CALLING.search(before))


def _is_arithmetic(number: str) -> bool:
    """Whether a number is round, such as 500000 or 256 512 1024, or a series such as 01 02 03."""
    parts = [int(part) for part in re.findall(r"\d+", number)]
    if len(parts) == 1:
        n = parts[0]
        return n % 100_000 == 0 or min(n.bit_count(), (n + 1).bit_count()) == 1
    steady = len(parts) > 2 and len({b - a for a, b in pairwise(parts)}) == 1
    is_round = all(n % 10 == 0 or n % 16 == 0 or n % 25 == 0 for n in parts)
    return steady or (is_round and " " in number and not number.startswith("0"))


def _international(text: str) -> Iterable[PhoneNumber]:
    for written in re.findall(_INTERNATIONAL, text.translate(_LOOKALIKES)):
        with suppress(phonenumbers.NumberParseException):
            number = phonenumbers.parse(written)
            if phonenumbers.is_possible_number(number) and not _OTHER_NUMBER.match(written):
                yield number


def _region(number: PhoneNumber) -> str:
    exact = phonenumbers.region_code_for_number(number)
    return exact or phonenumbers.region_code_for_country_code(number.country_code or 0)


def _dialled(number: PhoneNumber) -> set[str]:
    """A number's digits as they are dialled from abroad and at home, without leading zeros."""
    national = _digits(phonenumbers.format_number(number, PhoneNumberFormat.NATIONAL)).lstrip("0")
    return {national, f"{number.country_code}{number.national_number}", str(number.national_number)}


@lru_cache(2**16)
def _national(number: str, region: str) -> str:
    """Write a number in a region's national format, or return "" if it is not valid there."""
    for match in phonenumbers.PhoneNumberMatcher(number, region):
        if match.raw_string == number:
            return phonenumbers.format_number(match.number, PhoneNumberFormat.NATIONAL)
    return ""


def _digits(text: str) -> str:
    return re.sub(r"\D", "", text)
