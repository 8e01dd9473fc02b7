"""Masks e-mail addresses and phone numbers before a corpus is stored.

The patterns are ours and not a phone-number library's: a library's tables change between releases,
which would change corpus fingerprints and orphan every checkpoint. They run on RE2, in linear time.
"""

import pyarrow as pa
import pyarrow.compute as pc

_EMAIL = r"[\p{Latin}\w.%+-]+@[\p{Latin}\w-]+(?:\.[\w-]+)*\.[A-Za-z]{2,}"
_PHONE = "|".join(
    [
        r"\+\d(?:[ .()-]{0,2}\d){7,14}\b",  # international
        r"(?:\b1[ .-]?)?(?:\(\d{3}\)|\b\d{3}[ .-])[ .-]?\d{3}[ .-]?\d{4}\b",  # North American
        r"\b1?[2-9]\d\d[2-9]\d\d[ .-]?\d{4}\b",  # the same, run together
        r"\b1[3-9]\d[ -]?\d{4}[ -]?\d{4}\b",  # Chinese mobile
        r"(?:\(0\d{1,4}\)|\b0[1-9]\d?)(?:[ -]?\d){7,9}\b",  # national, with a leading zero
        r"\b0\d(?:\.\d\d){4}\b",  # French
    ]
)


def mask(texts: pa.Array) -> pa.Array:
    texts = pc.replace_substring_regex(texts, _EMAIL, "[email]")
    return pc.replace_substring_regex(texts, _PHONE, "[phone]")
