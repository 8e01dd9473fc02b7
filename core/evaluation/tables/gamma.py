"""Tables of γ-c, the paper's measure of task embeddings."""

from dataclasses import replace
from typing import Any

import pyarrow as pa

from core.evaluation import plan
from core.evaluation.bootstrap import Estimate, stored_estimate
from core.evaluation.formats import Cell, Score, Table
from core.evaluation.results import Results
from core.evaluation.tables.rows import by_system
from core.systems.recipes import listed

PAPER_MARGINS = (0.0, 0.1, 0.2)


def curve(table: pa.Table, hidden: bool) -> dict[float, Estimate]:
    """γ-c by c."""
    rows = (row for row in table.to_pylist() if row["hidden"] == hidden)
    return {row["c"]: _share(row) for row in rows}


def has_strangers(table: pa.Table) -> bool:
    """γ-c sets friends against strangers, so it says nothing of speakers who have none."""
    if "strangers" not in table.column_names:  # the oldest files have no histograms
        return bool(len(table))
    return any(table["strangers"][0].as_py())


def gamma_labels(results: Results) -> list[str]:
    """Those that have a γ-c: the paper's rows first."""
    labels = dict.fromkeys(
        [*plan.GAMMA, *results.runs(listed(backbone=None)), *sorted(results.gamma)]
    )
    return [
        label for label in labels if label in results.gamma and has_strangers(results.gamma[label])
    ]


def at_paper_margins(results: Results) -> Table:
    rows: dict[str, list[Cell]] = {}
    for label in gamma_labels(results):
        table = results.gamma[label]
        curves = curve(table, False), curve(table, True)
        scores = (Score(points[c], 3) for points in curves for c in PAPER_MARGINS)
        rows[label] = [str(table["speakers"][0]), *scores]
    margins = [f"γ-{c:g}{how}" for how in ("", " hidden") for c in PAPER_MARGINS]
    title = "Table 4: quality of task embeddings, and again with the compared friend hidden"
    made = by_system(results, "gamma", title, ["System", "Speakers", *margins], rows)
    return replace(made, note=made.note and "Of several training seeds, these are the first's.")


def over_margins(results: Results) -> Table:
    margins = [tenths / 10 for tenths in range(10)]
    labels = [label for label in gamma_labels(results) if label in plan.GAMMA]
    budgets, rows = results.budgets(labels), list[list[Cell]]()
    for label in labels:
        for hidden, how in ((False, ""), (True, ", hidden")):
            points = curve(results.gamma[label], hidden)
            name = results.name(label) + how + (f" ({budgets[label]})" if budgets else "")
            rows.append([name, *(Score(points[c], 2) for c in margins)])
    columns = ["System", *(f"{c:g}" for c in margins)]
    return Table("gamma-curves", "γ-c over c", columns, rows, signatures=results.signatures(labels))


def _share(row: dict[str, Any]) -> Estimate:
    return stored_estimate(row["value"], row["low"], row["high"], row["speakers"]).within(0, 1)
