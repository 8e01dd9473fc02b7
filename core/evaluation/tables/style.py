"""Tables of style match: by system, and by persona strength."""

from dataclasses import replace

import pyarrow as pa

from core.evaluation import plan
from core.evaluation.bootstrap import Estimate, stored_estimate
from core.evaluation.formats import Cell, Score, Table
from core.evaluation.metrics import METRICS, chance_note
from core.evaluation.results import Results
from core.evaluation.tables.rows import by_system, cells, matches_note, minus

_STYLE_NOTE = (
    "How often a reply is written more like its speaker's real ones than like a rival's. "
    "The Transformer knows nothing of the speaker, and so is the floor."
)
_STRENGTH_NOTE = (
    "On up to 30 test newcomers. Bits per byte are what the replies cost the same system when it "
    "knows nobody, so lower is more fluent."
)


def style_bounds(results: Results) -> dict[str, Estimate]:
    """Style match's `ceiling`, the real replies', and its `floor`, as far as they are known."""
    labels = results.labels("style_match")
    bounds = {"ceiling": results.replies[labels[0]].real} if labels else {}
    if plan.PLAIN in labels:
        bounds["floor"] = results.replies[plan.PLAIN]
    return {bound: result.estimate("style_match") for bound, result in bounds.items()}


def style_match(results: Results) -> Table:
    metric = "style_match"
    rows = {
        label: [*cells(results, label, [metric]), minus(results, label, plan.PLAIN, metric)]
        for label in sorted(results.labels(metric), key=lambda label: label != plan.PLAIN)
    }
    columns = ["System", "Style match", "Minus the Transformer"]
    note = f"{_STYLE_NOTE} {matches_note(results, rows)}"
    table = by_system(
        results,
        "style",
        "Style match, from text alone",
        columns,
        rows,
        note=note,
    )
    if not rows:
        return table
    ceiling = Score(style_bounds(results)["ceiling"], METRICS[metric].digits)
    first: list[Cell] = ["Real replies (ceiling)", ceiling, *[""] * (len(table.columns) - 2)]
    return replace(table, rows=[first, *table.rows])


def over_strengths(table: pa.Table) -> dict[float, tuple[Estimate, Estimate]]:
    """Style match and bits per byte, by persona strength."""
    return {
        row["strength"]: (
            stored_estimate(**row["style_match"], speakers=row["newcomers"]),
            stored_estimate(**row["bpb"], speakers=row["newcomers"]),
        )
        for row in table.to_pylist()
    }


def strength(results: Results) -> Table:
    rows: list[list[Cell]] = [
        [results.name(label), f"{strength:g}", Score(match, 3), Score(bits, 3)]
        for label, table in sorted(results.strength.items())
        for strength, (match, bits) in over_strengths(table).items()
    ]
    columns = ["System", "Strength", "Style match", "Bits per byte of its replies"]
    title = "Speaker consistency and fluency by persona strength"
    counts = {table["newcomers"][0].as_py() for table in results.strength.values()}
    note = " ".join([_STRENGTH_NOTE, *dict.fromkeys(map(chance_note, counts))])
    signatures = results.signatures(results.strength)
    return Table("strength", title, columns, rows, note=note, signatures=signatures)
