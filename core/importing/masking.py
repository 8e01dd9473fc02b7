"""Masks e-mail addresses and phone numbers before a corpus is stored.

The patterns are ours and not a phone-number library's. A library needs to be told the country, and
its tables change between releases, so the same file would not give the same corpus everywhere.
"""

import re
from collections.abc import Callable
from itertools import pairwise

import pyarrow as pa
import pyarrow.compute as pc

_EMAIL = r"[\p{Latin}\w.%+-]+@[\p{Latin}\w-]+(?:\.[\w-]+)*\.[A-Za-z]{2,}"
_LOOKALIKES = str.maketrans(  # each for one character, so that places in the text stay the same
    "\u2010\u2011\u2012\u2013\u2014\u2212\uff0d\uff0b\uff08\uff09\uff0e", "-------+()."
)
_SEVEN_DIGITS = r"\p{Nd}(?:[^\p{L}\p{Nd}]{0,3}\p{Nd}){6}"
# Nothing but a phone number is written like these.
_SURE = [
    r"\+ ?\(?[1-9](?:[ .()-]{0,3}\d){7,14}",  # international
    r"(?:1[ .-]?)?(?:\(\d{3}\)[ .-]?|\d{3}[.-])\d{3}[ .-]\d{4}",  # North American
    r"(?:1[ .-]?)?(?:\(\d{3}\) ?\d{7}|\d{3} \d{3}-\d{4})",
    r"(?:[78][ -]?)?(?:\(\d{3}\)|\d{3})[ -]?\d{3}-\d\d-\d\d",  # Russian
    r"\(\d\d\) ?9? ?\d{4}-\d{4}|\d\d 9\d{4}-\d{4}",  # Brazilian
    r"\(0\d{1,4}\)(?:[ -]?\d){6,8}",  # with an area code in brackets
]
# These are mostly phone numbers, but can also be sizes, counts or the numbers of orders.
_LIKELY = [
    r"(?:1[ .-]?)?[2-9]\d\d(?: \d{3} |[ .-]\d{3}|[2-9]\d\d[ .-]?)\d{4}",  # North American
    r"1[3-9]\d[ -]?\d{4}[ -]?\d{4}",  # Chinese mobile
    r"[6-9]\d{4}[ -]\d{5}",  # Indian mobile
    r"[78][ -]?9\d\d[ -]?\d{3}[ -]?\d\d[ -]?\d\d",  # Russian mobile
    r"0\d(?:\.\d\d){4}",  # French
    r"00[1-9](?:[ -]?\d){9,13}",  # international
    r"0[1-9](?:[ /-]?\d){7,10}",  # national, with a leading zero
]
_POSSIBLE = r"\d(?:[ -]?\d){6,12}"  # a phone number only if the words before it say so
_START, _END = r"(?<![A-Za-z0-9_])(?<!\d[.,:/-])", r"(?![A-Za-z0-9_%]|[.,:-]\d)"
_SHAPES = [
    re.compile(f"{_START}(?:{'|'.join(shapes)}){_END}") for shapes in (_SURE, _LIKELY, [_POSSIBLE])
]
_OTHER_NUMBER = re.compile(
    r"\d\d?([ ./-])\d\d?\1(19|20)\d\d\b|(19|20)\d\d([./-])\d\d?\4\d\d?\b"  # it opens with a date
    r"|\d\d?([./-])\d\d?\5\d\d( |$)|(19|20)\d\d ?- ?(19|20)\d\d$"
    r"|[012]\d[0-5][05]-[012]\d[0-5][05]( |$)"  # opening hours
    r"|\+?\d+\.\d+$|\+ ?\d{1,3}([ .]\d{3})*[ .]000$"  # a decimal, or a gain in thousands
)
_CALLING = re.compile(
    r"(\b(call|ring|dial|te?xt|sms|tel|telephone|phone|mobile?|cell|fax|whats ?app|signal|viber"
    r"|(reach|contact) (me|us|him|her|them)|(my|his|her|their|our|your|new) (number|num|no)"
    r"|handy\w*|telefo\w+|teléfono|téléphone|móvil|celular|тел|телефон|звони\w*)\b"
    r"|电话|手机|電話|手機|전화|wa\.me/)\D{0,20}$|\[phone\]\W*(or|and|/)\W*$",
    re.IGNORECASE,
)
_COUNTING = re.compile(
    r"(\b(order|invoice|ticket|tracking|ref|reference|id|isbn|serial|account|build|version|seed"
    r"|code|error|sizes?|dimensions?|scores?|total|population|timestamp|epoch|max|limit|prime|sum"
    r"|overflows?|offset|value|result|equals?|port|pid|job|issue|commit|sku|barcode|订单号?)\b"
    r"\W{0,3}((number|no|is|was|of|at|are)\W{1,3}){0,2}|[#$€£¥₹=*^] ?|\w[/-])$",
    re.IGNORECASE,
)
_UNIT = re.compile(
    r" ?(?:[€$£元*^=]|(?:bytes?|bits?|[kmgt]i?b|ms|ns|seconds|rows|tokens|people|views|points|km"
    r"|dollars|euros|usd|eur|times|years)\b)",
    re.IGNORECASE,
)
_CUE = 40  # characters before a number in which words about it are looked for
# The bundled checkpoints belong to the built-in corpora's very text, so this must never change.
_BUILT_IN_PHONE = "|".join(
    [
        r"\+\d(?:[ .()-]{0,2}\d){7,14}\b",
        r"(?:\b1[ .-]?)?(?:\(\d{3}\)|\b\d{3}[ .-])[ .-]?\d{3}[ .-]?\d{4}\b",
        r"\b1?[2-9]\d\d[2-9]\d\d[ .-]?\d{4}\b",
        r"\b1[3-9]\d[ -]?\d{4}[ -]?\d{4}\b",
        r"(?:\(0\d{1,4}\)|\b0[1-9]\d?)(?:[ -]?\d){7,9}\b",
        r"\b0\d(?:\.\d\d){4}\b",
    ]
)


def mask(texts: pa.Array) -> pa.Array:
    return mask_phones(mask_addresses(texts))


def mask_addresses(texts: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(texts, _EMAIL, "[email]")


def mask_phones(texts: pa.Array) -> pa.Array:
    return rewritten(texts, _SEVEN_DIGITS, _without_phones)


def mask_built_in(texts: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(mask_addresses(texts), _BUILT_IN_PHONE, "[phone]")


def rewritten(texts: pa.Array, pattern: str, rewrite: Callable[[str], str]) -> pa.Array:
    """Only the texts that have the pattern go through Python, which is far slower than RE2."""
    if isinstance(texts, pa.ChunkedArray):
        return pa.chunked_array([rewritten(c, pattern, rewrite) for c in texts.chunks], texts.type)
    chosen = pc.match_substring_regex(texts, pattern)
    changed = pa.array(map(rewrite, texts.filter(chosen).to_pylist()), texts.type)
    return pc.replace_with_mask(texts, chosen, changed)


def _without_phones(text: str) -> str:
    for doubt, shape in enumerate(_SHAPES):
        plain = re.sub(r"[^\D0-9]", lambda digit: str(int(digit[0])), text.translate(_LOOKALIKES))
        masked, done = "", 0
        for found in shape.finditer(plain):
            masked += text[done : found.start()]
            done = found.end()
            is_phone = _is_phone(found[0], masked[-_CUE:], plain[done : done + _CUE], doubt)
            masked += "[phone]" if is_phone else text[found.start() : done]
        text = masked + text[done:]
    return text


def _is_phone(number: str, before: str, after: str, doubt: int) -> bool:
    """`doubt` is 0 for a shape that is sure, 1 for one that is likely, and 2 for any other."""
    if _OTHER_NUMBER.match(number):
        return False
    if doubt == 0:
        return True
    if _UNIT.match(after) or (_COUNTING.search(before) and not before.endswith("wa.me/")):
        return False
    if doubt == 2:
        return bool(_CALLING.search(before)) and not _is_arithmetic(number)
    return bool(_CALLING.search(before)) or not _is_arithmetic(number)


def _is_arithmetic(number: str) -> bool:
    """Whether it is round, in tens or in twos, or a series such as 256 512 1024 or 01 02 03 04."""
    parts = [int(part) for part in re.findall(r"\d+", number)]
    if len(parts) == 1:
        n = parts[0]
        return n % 100_000 == 0 or min(n.bit_count(), (n + 1).bit_count()) == 1
    steady = len(parts) > 2 and len({b - a for a, b in pairwise(parts)}) == 1
    is_round = all(n % 10 == 0 or n % 16 == 0 or n % 25 == 0 for n in parts)
    return steady or (is_round and " " in number and not number.startswith("0"))
