"""Merges the slips of a hand-typed column, such as one "ada " or "ADA." among many "Ada"."""

import unicodedata
from collections import defaultdict

import pyarrow as pa
import pyarrow.compute as pc

from core.importing.store import rows_among

# A spelling is a slip if the usual one is so many times as common. If not, it may be someone else.
_RARER = 3


def merged(values: pa.ChunkedArray, what: str, notes: list[str]) -> pa.ChunkedArray:
    """`what` the values are, in the plural, is for the notes that say what was done."""
    counts = pc.value_counts(values.drop_null())
    spellings = counts.field("values").to_pylist()
    count = dict(zip(spellings, counts.field("counts").to_pylist(), strict=True))
    alike = defaultdict(list)
    for spelling in spellings:
        alike[unicodedata.normalize("NFKC", spelling).casefold().rstrip(".")].append(spelling)
    usual = {s: max(group, key=count.__getitem__) for group in alike.values() for s in group}
    others = [s for s in spellings if usual[s] != s]
    slips = {s: usual[s] for s in others if _RARER * count[s] <= count[usual[s]]}
    apart = [s for s in others if s not in slips]
    for found, done in ((list(slips), "Merged"), (apart, "Kept apart")):
        if found:
            notes.append(
                f"{done} {what} that are spelt almost alike, such as “{found[0][:40]}” and "
                f"“{usual[found[0]][:40]}” ({len(found):,} in all)."
            )
    if not slips:
        return values
    rows = rows_among(values, counts.field("values"))
    mended = pa.array([slips.get(s, s) for s in spellings], values.type)
    return pa.chunked_array([mended.take(pa.array(rows, mask=rows < 0))])
