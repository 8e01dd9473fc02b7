"""The paper's Table 3 from a study's ratings, and all that it takes to trust it."""

import json
import math
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any

import pandas as pd

from core.evaluation import latex
from core.evaluation.bootstrap import Difference, Estimate
from core.evaluation.formats import Cell, Score, Table, as_json, p_value
from core.evaluation.metrics import METRICS
from core.study import progress, ratings, statistics
from core.study.questions import COLUMNS, LEGEND, SCALE_ENDS
from core.study.store import Study

_OUTCOMES = {"a": 1, "b": -1, "tie": 0, "bad": 0}
_TITLES = COLUMNS | {"preference": "Preference"}
_SIGNIFICANT = 0.05


@dataclass
class Report:
    notes: list[str] = field(default_factory=list)  # what holds for all the tables
    tables: list[Table] = field(default_factory=list)
    data: dict[str, Any] = field(default_factory=dict)

    def text(self) -> str:
        tables = (replace(table, note=table.explanation).text() for table in self.tables)
        return "\n\n".join(["\n".join(self.notes), *tables])

    def latex(self) -> str:
        notes = r"\noindent " + latex.fragment([latex.tex(" ".join(self.notes))])
        return "\n".join([notes, *(table.latex() for table in self.tables)])

    def alone(self, table: Table) -> Table:
        """This report's version of a table, with the notes that it needs away from the rest."""
        own = next((own for own in self.tables if own.key == table.key), replace(table, rows=[]))
        return replace(own, note=" ".join([*self.notes, own.note]).strip())


def report(study: Study) -> Report:
    everything = pd.DataFrame(ratings.rows(study), columns=ratings.COLUMNS)
    everything = everything.astype({"identical": bool})
    counted = everything[everything[["check", "skipped", "excluded"]].isna().all(axis=1)]
    answers = everything[~everything["identical"]].drop_duplicates(["rater", "position"])
    raters = progress.raters(study, answers)
    found = Report(progress.notes(study, answers, counted, raters))
    found.data = {
        "study": study.name,
        "protocol": vars(study.protocol),
        "checkpoints": study.systems,
        "ratings": len(answers.index.intersection(counted.index)),
        "identical_ties": int(counted["identical"].sum()),
        "raters": raters,
        "systems": {},
    }
    if len(counted):
        analyse = _pairwise if study.protocol.mode == "pairwise" else _scales
        analyse(study, counted, found)
    found.tables.append(progress.table(raters))
    found.data = as_json(found.data)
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
            raw[system][scale] = _score(theirs, scale, SCALE_ENDS)
            normalised[system][scale] = _score(theirs, "z", (-math.inf, math.inf))
        wide = rated.pivot(index=["block", "sample", "rater"], columns="system", values=scale)
        both = (pair for pair in combinations(names, 2) if {*pair} <= {*wide})
        gaps[scale] = {
            (a, b): (wide[a] - wide[b]).dropna().rename("gap").reset_index() for a, b in both
        }
        alphas[scale] = _agreement(once, scale)
        # A set has no sample of its own, and goes with the mean of its replies' scores.
        keys = ["block", "system"] if scale == "diversity" else ["block", "system", "sample"]
        means = rated.astype({"sample": int}).groupby(keys)[scale].mean()
        correlations[scale] = _correlations(_metrics(study).groupby(keys).mean(), means)
    for key, title, table, note in (
        ("human", "Table 3: human evaluation", raw, LEGEND),
        ("normalised", "Ratings in each rater's own standard deviations", normalised, ""),
    ):
        rows = [[names[s], *(_cell(table[s].get(scale)) for scale in COLUMNS)] for s in names]
        found.tables.append(Table(key, title, ["System", *COLUMNS.values()], rows, note=note))
    found.data |= {"systems": raw, "normalised": normalised}
    _add_tests(found, names, gaps)
    _add_checks(found, alphas, correlations)


def _pairwise(study: Study, counted: pd.DataFrame, found: Report) -> None:
    names = {system: facts["name"] for system, facts in study.systems.items()}
    games = counted.rename(columns={"system": "first", "system_b": "second"})
    games = games.astype({"sample": int})
    games["outcome"] = games["preference"].map(_OUTCOMES)
    swapped = games.rename(columns={"first": "second", "second": "first"})
    sides = pd.concat([games, swapped.assign(outcome=-games["outcome"])], ignore_index=True)
    strengths = statistics.strengths(games, list(names))
    rows: list[list[Cell]] = []
    for system in (system for system in names if system in {*sides["first"]}):
        theirs = sides[sides["first"] == system]
        outcomes = theirs["outcome"].map({1: "wins", -1: "losses"}).fillna(theirs["preference"])
        counts = {kind: int((outcomes == kind).sum()) for kind in ("wins", "losses", "tie", "bad")}
        counts["identical"] = int(theirs["identical"].sum())
        found.data["systems"][system] = {"strength": strengths[system], **counts}
        rows.append([names[system], _cell(strengths[system]), *map(str, counts.values())])
    columns = ["System", "Bradley-Terry", "Wins", "Losses", "Ties", "Both bad", "Identical"]
    note = "Bradley-Terry is a log-strength. Identical counts the ties between identical replies."
    found.tables.append(Table("human", "Pairwise preferences", columns, rows, True, note))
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
    seen = counted[~counted["identical"]]
    alpha = _agreement(seen.drop_duplicates(["rater", "position"]), "preference")
    _add_checks(found, {"preference": alpha}, {"preference": _correlations(first - second, means)})


def _add_tests(
    found: Report, names: dict[str, str], gaps: dict[str, dict[Any, pd.DataFrame]]
) -> None:
    rows: list[list[Cell]] = []
    found.data["tests"] = []
    for scale, pairs in gaps.items():
        widest = 1 if scale == "preference" else SCALE_ENDS[1] - SCALE_ENDS[0]
        tests = {pair: _mean(g, "gap", (-widest, widest)) for pair, g in pairs.items() if len(g)}
        corrected = statistics.holm([test.p for test in tests.values()])
        for ((a, b), test), holm in zip(tests.items(), corrected, strict=True):
            p = math.nan if math.isnan(test.p) else holm
            found.data["tests"].append({"scale": scale, "a": a, "b": b, **vars(test), "p_holm": p})
            gap = _cell(Estimate(test.value, test.low, test.high))
            starred = p_value(p) + ("*" if p < _SIGNIFICANT else "")
            rows.append([names[a], names[b], _TITLES[scale], gap, p_value(test.p), starred])
    title = "Paired tests, with Holm's correction within each scale"
    columns = ["System", "Minus", "On", "Difference", "p", "Corrected"]
    if any(not math.isnan(test["p"]) for test in found.data["tests"]):
        note = f"* is below {_SIGNIFICANT} after the correction."
        found.tables.append(Table("tests", title, columns, rows, note=note))


def _add_checks(
    found: Report, alphas: dict[str, float], correlations: dict[str, dict[str, float]]
) -> None:
    found.data |= {"alpha": alphas, "correlations": correlations}
    columns = [_TITLES[scale] for scale in alphas]
    rows: list[list[Cell]] = [["Krippendorff's α", *map(_number, alphas.values())]]
    note = "1 is full agreement and 0 is chance. It takes two raters on the same items."
    title = "Agreement between raters"
    found.tables.append(Table("agreement", title, ["Measure", *columns], rows, note=note))
    rows = [
        [
            metric.title,
            *(_number(by_metric.get(name, math.nan)) for by_metric in correlations.values()),
        ]
        for name, metric in METRICS.items()
        if any(name in by_metric for by_metric in correlations.values())
    ]
    title = "Spearman correlation of each automatic metric with the ratings"
    if rows:
        found.tables.append(Table("correlations", title, ["Metric", *columns], rows))


def _mean(rated: pd.DataFrame, column: str, ends: tuple[float, float]) -> Difference:
    """The true mean can't lie beyond the scale's ends, so its interval stops there."""
    return statistics.mean(rated[column], rated["block"], rated["rater"]).within(*ends)


def _score(rated: pd.DataFrame, column: str, ends: tuple[float, float]) -> Estimate:
    mean = _mean(rated, column, ends)
    return Estimate(mean.value, mean.low, mean.high)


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


def _cell(found: Estimate | None) -> Cell:
    # The report's own notes say when the speakers are too few for intervals.
    return Score(found, 2, plain=True) if found else ""


def _number(value: float) -> str:
    return "n/a" if math.isnan(value) else f"{value:z.2f}"
