"""The paper's Table 3 from a study's ratings, and all that it takes to trust it."""

import json
import math
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

import pandas as pd

from core.evaluation.bootstrap import Estimate
from core.evaluation.formats import Cell, Score, Table, tex
from core.evaluation.metrics import METRICS
from core.study import ratings, statistics
from core.study.questions import COLUMNS
from core.study.store import PRACTICE, Study

_OUTCOMES = {"a": 1, "b": -1, "tie": 0, "bad": 0}
_TITLES = COLUMNS | {"preference": "Preference"}


@dataclass
class Report:
    notes: list[str] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    data: dict[str, Any] = field(default_factory=dict)

    def text(self) -> str:
        return "\n\n".join(["\n".join(self.notes), *(table.text() for table in self.tables)])

    def latex(self) -> str:
        notes = f"\\noindent {tex(' '.join(self.notes))}\n"
        return "\n".join([notes, *(table.latex() for table in self.tables)])


def report(study: Study) -> Report:
    everything = pd.DataFrame(ratings.rows(study), columns=ratings.COLUMNS)
    counted = everything[everything[["check", "skipped", "excluded"]].isna().all(axis=1)]
    raters, found = _raters(study, everything), Report()
    count = len(counted.drop_duplicates(["rater", "position"]))
    found.data = {
        "study": study.name,
        "protocol": vars(study.protocol),
        "checkpoints": study.systems,
    }
    found.data |= {"ratings": count, "raters": raters, "systems": {}}
    found.notes.append(
        f"{count:,} ratings by {counted['rater'].nunique()} of {len(raters)} raters, on "
        f"{counted['block'].nunique()} of {study.protocol.speakers} speakers of "
        f"{study.protocol.corpus}."
        if count
        else "No ratings count yet, so there are no results."
    )
    found.notes += [
        f"Rater {r['rater']} is excluded: {r['excluded'].rstrip('.')}."
        for r in raters
        if r["excluded"]
    ]
    if count:
        if any(r["done"] < r["items"] and not r["excluded"] for r in raters):
            found.notes.append("Some raters have not finished.")
        found.notes.append(
            "± is half the 95% interval, which allows for both speakers and raters."
            if counted["rater"].nunique() > 1
            else "± is half the 95% interval over speakers. Others might rate otherwise."
        )
        analyse = _pairwise if study.protocol.mode == "pairwise" else _scales
        analyse(study, counted, found)
    found.tables.append(_raters_table(raters))
    found.data = json.loads(json.dumps(found.data, default=vars), parse_constant=lambda _: None)
    return found


def _scales(study: Study, counted: pd.DataFrame, found: Report) -> None:
    names = {system: facts["name"] for system, facts in study.systems.items()}
    raw: dict[str, dict[str, Estimate]] = {system: {} for system in names}
    normalised: dict[str, dict[str, Estimate]] = {system: {} for system in names}
    gaps, alphas, correlations = {}, {}, {}
    for scale in COLUMNS:
        rated = counted.dropna(subset=scale).astype({scale: int}).fillna({"sample": -1})
        once = rated.drop_duplicates(["rater", "position"])
        habits = once.groupby("rater")[scale]
        spread = rated["rater"].map(habits.std(ddof=0)).replace(0, 1)
        rated = rated.assign(z=(rated[scale] - rated["rater"].map(habits.mean())) / spread)
        for system, theirs in rated.groupby("system"):
            for table, column in ((raw, scale), (normalised, "z")):
                mean = statistics.mean(theirs[column], theirs["block"], theirs["rater"])
                table[system][scale] = Estimate(mean.value, mean.low, mean.high)
        wide = rated.pivot(index=["block", "sample", "rater"], columns="system", values=scale)
        both = (pair for pair in combinations(names, 2) if {*pair} <= {*wide})
        gaps[scale] = {
            (a, b): (wide[a] - wide[b]).dropna().rename("gap").reset_index() for a, b in both
        }
        alphas[scale] = _agreement(once, scale)
        # A set has no sample of its own, and goes with the mean of its replies' scores.
        keys = ["block", "system", *(["sample"] * (scale != "diversity"))]
        means = rated.astype({"sample": int}).groupby(keys)[scale].mean()
        correlations[scale] = _correlations(_metrics(study).groupby(keys).mean(), means)
    for key, title, table in (
        ("human", "Table 3: human evaluation", raw),
        ("normalised", "The same in each rater's own standard deviations", normalised),
    ):
        rows = [[names[s], *(_cell(table[s].get(scale)) for scale in COLUMNS)] for s in names]
        found.tables.append(Table(key, title, ["System", *COLUMNS.values()], rows))
    found.data |= {"systems": raw, "normalised": normalised}
    _add_tests(found, names, gaps)
    _add_checks(found, alphas, correlations)


def _pairwise(study: Study, counted: pd.DataFrame, found: Report) -> None:
    names = {system: facts["name"] for system, facts in study.systems.items()}
    rated = counted.rename(columns={"system": "first", "system_b": "second"}).astype(
        {"sample": int}
    )
    # Identical replies were shown to nobody. They tie, for each rater of that speaker.
    same = [
        (row["block"], row["sample"], *pair, "tie")
        for row in study.ask("SELECT * FROM items WHERE sample IS NOT NULL")
        if len({*json.loads(row["replies"])}) == 1
        for pair in json.loads(row["key"])["pairs"]
    ]
    ties = pd.DataFrame(same, columns=["block", "sample", "first", "second", "preference"])
    ties = ties.astype({"block": int, "sample": int}).merge(
        rated[["block", "rater"]].drop_duplicates()
    )
    games = pd.concat([rated[ties.columns], ties], ignore_index=True)
    games["outcome"] = games["preference"].map(_OUTCOMES)
    swapped = games.rename(columns={"first": "second", "second": "first"})
    sides = pd.concat([games, swapped.assign(outcome=-games["outcome"])], ignore_index=True)
    strengths = statistics.strengths(games, list(names))
    rows: list[list[Cell]] = []
    for system in (system for system in names if system in {*sides["first"]}):
        theirs = sides[sides["first"] == system]
        outcomes = theirs["outcome"].map({1: "wins", -1: "losses"}).fillna(theirs["preference"])
        counts = {kind: int((outcomes == kind).sum()) for kind in ("wins", "losses", "tie", "bad")}
        found.data["systems"][system] = {"strength": strengths[system], **counts}
        rows.append([names[system], _cell(strengths[system]), *map(str, counts.values())])
    columns = ["System", "Bradley-Terry", "Wins", "Losses", "Ties", "Both bad"]
    found.tables.append(Table("human", "Pairwise preferences", columns, rows))
    by_pair = dict(list(sides.rename(columns={"outcome": "gap"}).groupby(["first", "second"])))
    _add_tests(
        found,
        names,
        {"preference": {p: by_pair[p] for p in combinations(names, 2) if p in by_pair}},
    )
    means = games.groupby(["block", "sample", "first", "second"])["outcome"].mean()
    metrics = _metrics(study).set_index(["block", "sample", "system"])
    first, second = (
        metrics.reindex(means.index.droplevel(by)).set_axis(means.index)
        for by in ("second", "first")
    )
    alpha = _agreement(counted.drop_duplicates(["rater", "position"]), "preference")
    _add_checks(found, {"preference": alpha}, {"preference": _correlations(first - second, means)})


def _add_tests(
    found: Report, names: dict[str, str], gaps: dict[str, dict[Any, pd.DataFrame]]
) -> None:
    rows: list[list[Cell]] = []
    found.data["tests"] = []
    for scale, pairs in gaps.items():
        tests = {
            p: statistics.mean(g["gap"], g["block"], g["rater"]) for p, g in pairs.items() if len(g)
        }
        corrected = statistics.holm([test.p for test in tests.values()])
        for ((a, b), test), p in zip(tests.items(), corrected, strict=True):
            found.data["tests"].append({"scale": scale, "a": a, "b": b, **vars(test), "p_holm": p})
            gap = _cell(Estimate(test.value, test.low, test.high))
            rows.append(
                [
                    names[a],
                    names[b],
                    _TITLES[scale],
                    gap,
                    _number(test.p, 3),
                    f"{p:.3f}" + "*" * (p < 0.05),
                ]
            )
    title = "Paired tests, with Holm's correction within each scale"
    found.tables.append(
        Table("tests", title, ["System", "Minus", "On", "Difference", "p", "Corrected"], rows)
    )


def _add_checks(
    found: Report, alphas: dict[str, float], correlations: dict[str, dict[str, float]]
) -> None:
    found.data |= {"alpha": alphas, "correlations": correlations}
    columns = [_TITLES[scale] for scale in alphas]
    rows: list[list[Cell]] = [["Krippendorff's α", *map(_number, alphas.values())]]
    found.tables.append(Table("agreement", "Agreement between raters", ["Measure", *columns], rows))
    rows = [
        [
            metric.title,
            *(_number(by_metric.get(name, math.nan)) for by_metric in correlations.values()),
        ]
        for name, metric in METRICS.items()
        if any(name in by_metric for by_metric in correlations.values())
    ]
    title = "Spearman correlation of each automatic metric with the ratings"
    found.tables += [Table("correlations", title, ["Metric", *columns], rows)] * bool(rows)


def _agreement(once: pd.DataFrame, scale: str) -> float:
    items = zip(once["block"], once["item"], strict=True)
    return statistics.agreement(
        [*zip(once["rater"], items, once[scale], strict=True)], scale in COLUMNS
    )


def _metrics(study: Study) -> pd.DataFrame:
    """The real reply has none: it is their reference."""
    rows = study.ask("SELECT block, sample, system, metrics FROM replies")
    return pd.DataFrame(
        {k: row[k] for k in ("block", "sample", "system")} | json.loads(row["metrics"])
        for row in rows
    )


def _correlations(metrics: pd.DataFrame, means: pd.Series) -> dict[str, float]:
    both = metrics.join(means.rename("rating"), how="inner").dropna()
    return {m: statistics.correlation(both[m], both["rating"]) for m in METRICS if m in both}


def _raters(study: Study, everything: pd.DataFrame) -> list[dict[str, Any]]:
    found, once = [], everything.drop_duplicates(["rater", "position"])
    for rater, token, excluded, items in study.ask(
        "SELECT rater, token, excluded, count(*) FROM raters JOIN tasks USING (rater) "
        "WHERE block != ? GROUP BY rater",
        PRACTICE,
    ):
        theirs = once[once["rater"] == rater]
        checks = theirs.dropna(subset="check")[lambda rows: rows["skipped"].isna()]
        if study.protocol.mode == "pairwise":
            passed = checks["preference"] == "a"
        else:
            rated = checks.pivot(index="block", columns="check", values="appropriateness")
            rated = rated.reindex(columns=["real", "scrambled"]).dropna()
            passed = rated["real"] > rated["scrambled"]
        found.append(
            {"rater": rater, "done": len(theirs), "items": items}
            | {
                "skipped": int(theirs["skipped"].count()),
                "median_seconds": float(theirs["seconds"].astype(float).median()),
            }
            | {"checks_passed": int(passed.sum()), "checks": len(passed)}
            | {"revoked": token is None, "excluded": excluded}
        )
    return found


def _raters_table(raters: list[dict[str, Any]]) -> Table:
    rows: list[list[Cell]] = [
        [
            str(r["rater"]),
            f"{r['done']} of {r['items']}",
            str(r["skipped"]),
            _number(r["median_seconds"], 1),
            f"{r['checks_passed']} of {r['checks']}",
            ", ".join(state for state in ("revoked", "excluded") if r[state]),
        ]
        for r in raters
    ]
    columns = ["Rater", "Done", "Skipped", "Median seconds", "Attention checks passed", "State"]
    return Table("raters", "Raters", columns, rows)


def _cell(found: Estimate | None) -> Cell:
    if not found:
        return ""
    return _number(found.value) if math.isnan(found.low) else Score(found, 2)


def _number(value: float, digits: int = 2) -> str:
    return "n/a" if math.isnan(value) else f"{value:z.{digits}f}"
