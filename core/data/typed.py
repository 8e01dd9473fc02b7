"""A support set as people type it: a line for each pair."""

from collections.abc import Iterable

from core.data.corpus import Pair

ARROW = "=>"


def pairs_from_lines(text: str) -> tuple[Pair, ...]:
    """A line is "message => reply", or the reply alone."""
    parts = (line.partition(ARROW) for line in text.splitlines())
    pairs = (Pair(a.strip(), b.strip()) if arrow else Pair("", a.strip()) for a, arrow, b in parts)
    return tuple(pair for pair in pairs if pair.response)


def pairs_to_lines(pairs: Iterable[Pair]) -> str:
    lines = (f"{pair.query.replace(ARROW, '= >')} {ARROW} {pair.response}" for pair in pairs)
    return "\n\n".join(" ".join(line.splitlines()) for line in lines)
