"""Merges the slips of a hand-typed column, such as one "ada " or "ADA." among many "Ada"."""

import unicodedata
from collections import defaultdict

import pyarrow as pa
import pyarrow.compute as pc

# A spelling is a slip if the usual one is so many times as common. If not, it may be someone else.
_RARER = 3


def key(spelling: str) -> str:
    """What the ways of typing a name have in common."""
    return unicodedata.normalize("NFKC", spelling).casefold().rstrip(".")


def merged(values: pa.ChunkedArray, what: str, notes: list[str]) -> pa.ChunkedArray:
    """`what` the values are, in the plural, is for the notes that say what was done."""
    counts = pc.value_counts(values.filter(pc.match_substring_regex(values, r"\pL")))
    spellings = counts.field("values").to_pylist()
    count = dict(zip(spellings, counts.field("counts").to_pylist(), strict=True))
    alike = defaultdict(list)
    for spelling in spellings:
        alike[key(spelling)].append(spelling)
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
    slip = pc.index_in(values, value_set=pa.array(slips, values.type))
    return pc.coalesce(pa.array(slips.values(), values.type).take(slip), values)
