"""A study's report: Table 3's mean ratings, paired tests, rater agreement and attention checks."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any, NamedTuple

import pandas as pd

from core import wording
from core.evaluation import latex
from core.evaluation.formats import Cell, Score, Table, as_json, p_value
from core.evaluation.intervals import Difference, Estimate
from core.evaluation.metrics import METRICS
from core.study import ratings, statistics
from core.study.questions import COLUMNS, LEGEND, SCALE_ENDS
from core.study.store import PRACTICE, Study

_OUTCOMES = {"a": 1, "b": -1, "tie": 0, "bad": 0}
_TITLES = COLUMNS | {"preference": "Preference"}
SIGNIFICANT = 0.05


@dataclass
class Report:
    """A study's results, as tables for people and as `data` for JSON."""

    notes: list[str]  # what holds for all the tables
    data: dict[str, Any]
    tables: list[Table] = field(default_factory=list)

    def text(self) -> str:
        tables = (replace(table, note=table.explanation).text() for table in self.tables)
        return "\n\n".join(["\n".join(self.notes), *tables])

    def latex(self) -> str:
        notes = r"\noindent " + latex.fragment([latex.tex(" ".join(self.notes))])
        return "\n".join([notes, *(table.latex() for table in self.tables)])

    def alone(self, table: Table) -> Table:
        """This report's table with `table`'s key, plus the report's notes, to export by itself."""
        own = next((own for own in self.tables if own.key == table.key), replace(table, rows=[]))
        return replace(own, note=" ".join([*self.notes, own.note]).strip())


def report(study: Study) -> Report:
    """Work out the report from the ratings that the study has now."""
    rows = pd.DataFrame(ratings.rows(study), columns=ratings.COLUMNS).astype({"identical": bool})
    rows["counts"] = rows[["check", "skipped", "excluded"]].isna().all(axis=1)
    # The export has an answer once for each system that wrote the item, and has the unseen ties.
    answers = rows[~rows["identical"]].drop_duplicates(["rater", "position"])
    counted, names = rows[rows["counts"]], {s: facts["name"] for s, facts in study.systems.items()}
    data: dict[str, Any] = {
        "study": study.name,
        "protocol": vars(study.protocol),
        "checkpoints": study.systems,
        "ratings": int(answers["counts"].sum()),
        "identical_ties": int(counted["identical"].sum()),
        "raters": list(_raters(study, answers)),
        "systems": {},
    }
    made = Report(_notes(study, answers, counted, data), data)
    if len(counted):
        add_scores = _add_preferences if study.protocol.mode == "pairwise" else _add_scales
        comparisons = add_scores(made, names, counted, _metrics(study))
        _add_tests(made, names, comparisons)
        _add_agreement(made, answers[answers["counts"]], list(comparisons))
        _add_correlations(made, comparisons)
    made.tables.append(_raters_table(data["raters"]))
    return replace(made, data=as_json(data))


class _Comparison(NamedTuple):
    """The answers to one question, arranged for the paired tests and for the correlations."""

    gaps: dict[tuple[str, str], pd.DataFrame]  # for two systems, each rater's `gap` on each sample
    items: pd.DataFrame  # the mean `rating` of each item, beside its automatic scores


def _add_scales(
    into: Report, names: dict[str, str], counted: pd.DataFrame, metrics: pd.DataFrame
) -> dict[str, _Comparison]:
    """Add the tables of mean human ratings, raw (Table 3) and z-scored for each rater.

    Returns each scale's data, for the paired tests and the correlations with metrics.
    """
    raw: dict[str, dict[str, Estimate]] = {system: {} for system in names}
    normalised: dict[str, dict[str, Estimate]] = {system: {} for system in names}
    comparisons = {}
    for scale in COLUMNS:
        rated = counted.dropna(subset=scale).fillna({"sample": -1})
        rated = rated.astype({scale: int, "sample": int})
        by_rater = rated.drop_duplicates(["rater", "position"]).groupby("rater")[scale]
        spread = rated["rater"].map(by_rater.std(ddof=0)).replace(0, 1)
        rated["z"] = (rated[scale] - rated["rater"].map(by_rater.mean())) / spread
        for system, own in rated.groupby("system"):
            raw[system][scale] = _without_p(_mean(own, scale).within(*SCALE_ENDS))
            normalised[system][scale] = _without_p(_mean(own, "z"))
        wide = rated.pivot(index=["block", "sample", "rater"], columns="system", values=scale)
        both = (pair for pair in combinations(names, 2) if {*pair} <= {*wide})
        gaps = {(a, b): (wide[a] - wide[b]).dropna().rename("gap").reset_index() for a, b in both}
        # A set has no sample of its own, and goes with the mean of its replies' scores.
        keys = ["block", "system"] if scale == "diversity" else ["block", "system", "sample"]
        means = rated.groupby(keys)[scale].mean()
        comparisons[scale] = _Comparison(gaps, metrics.groupby(keys).mean().assign(rating=means))
    for key, title, table, note in (
        ("human", "Table 3: human evaluation", raw, LEGEND),
        ("normalised", "Ratings in each rater's own standard deviations", normalised, ""),
    ):
        rows = [[names[s], *(_cell(table[s].get(scale)) for scale in COLUMNS)] for s in names]
        into.tables.append(Table(key, title, ["System", *COLUMNS.values()], rows, note=note))
    into.data |= {"systems": raw, "normalised": normalised}
    return comparisons


def _add_preferences(
    into: Report, names: dict[str, str], counted: pd.DataFrame, metrics: pd.DataFrame
) -> dict[str, _Comparison]:
    """Add a pairwise study's table: each system's Bradley-Terry strength, wins and losses."""
    games = counted.rename(columns={"system": "first", "system_b": "second"})
    games = games.astype({"sample": int}).assign(outcome=games["preference"].map(_OUTCOMES))
    swapped = games.rename(columns={"first": "second", "second": "first"})
    sides = pd.concat([games, swapped.assign(outcome=-games["outcome"])], ignore_index=True)
    strengths = statistics.strengths(games, list(names))
    rows: list[list[Cell]] = []
    for system in (system for system in names if system in {*sides["first"]}):
        own = sides[sides["first"] == system]
        outcomes = own["outcome"].map({1: "wins", -1: "losses"}).fillna(own["preference"])
        counts = {kind: int((outcomes == kind).sum()) for kind in ("wins", "losses", "tie", "bad")}
        counts["identical"] = int(own["identical"].sum())
        into.data["systems"][system] = {"strength": strengths[system], **counts}
        rows.append([names[system], _cell(strengths[system]), *map(str, counts.values())])
    columns = ["System", "Bradley-Terry", "Wins", "Losses", "Ties", "Both bad", "Identical"]
    note = "Identical counts the ties between identical replies."
    into.tables.append(Table("human", "Pairwise preferences", columns, rows, True, note))

    by_pair = dict(list(sides.rename(columns={"outcome": "gap"}).groupby(["first", "second"])))
    gaps = {pair: by_pair[pair] for pair in combinations(names, 2) if pair in by_pair}
    # A preference goes with the difference between the two replies' automatic scores.
    means = games.groupby(["block", "sample", "first", "second"])["outcome"].mean()
    metrics = metrics.set_index(["block", "sample", "system"])
    first = metrics.reindex(means.index.droplevel("second")).set_axis(means.index)
    second = metrics.reindex(means.index.droplevel("first")).set_axis(means.index)
    return {"preference": _Comparison(gaps, (first - second).assign(rating=means))}


def _add_tests(into: Report, names: dict[str, str], comparisons: dict[str, _Comparison]) -> None:
    """Add the paired test of every two systems on every question."""
    rows: list[list[Cell]] = []
    into.data["tests"] = []
    for scale, (gaps, _) in comparisons.items():
        widest = 1 if scale == "preference" else SCALE_ENDS[1] - SCALE_ENDS[0]
        tests = {p: _mean(g, "gap").within(-widest, widest) for p, g in gaps.items() if len(g)}
        corrected = statistics.holm([test.p for test in tests.values()])
        for ((a, b), test), p in zip(tests.items(), corrected, strict=True):
            into.data["tests"].append({"scale": scale, "a": a, "b": b, **vars(test), "p_holm": p})
            gap, starred = _cell(_without_p(test)), p_value(p) + ("*" if p < SIGNIFICANT else "")
            rows.append([names[a], names[b], _TITLES[scale], gap, p_value(test.p), starred])
    title = "Paired tests, with Holm's correction within each scale"
    columns = ["System", "Minus", "On", "Difference", "p", "Corrected"]
    if any(not math.isnan(test["p"]) for test in into.data["tests"]):
        note = f"* is below {SIGNIFICANT} after the correction."
        into.tables.append(Table("tests", title, columns, rows, note=note))


def _add_agreement(into: Report, answers: pd.DataFrame, scales: list[str]) -> None:
    """Add how far raters agree with each other on each question."""
    alphas = into.data["alpha"] = {}
    for scale in scales:
        given = answers.dropna(subset=scale)[["rater", "block", "item", scale]].to_numpy()
        by_item = [(rater, (block, item), answer) for rater, block, item, answer in given]
        alphas[scale] = statistics.agreement(by_item, ordinal=scale in COLUMNS)
    columns = ["Measure", *(_TITLES[scale] for scale in scales)]
    rows: list[list[Cell]] = [["Krippendorff's α", *map(_number, alphas.values())]]
    note = "1 is full agreement and 0 is chance. It takes two raters on the same items."
    into.tables.append(Table("agreement", "Agreement between raters", columns, rows, note=note))


def _add_correlations(into: Report, comparisons: dict[str, _Comparison]) -> None:
    """Add each automatic metric's correlation with the ratings, over the items that have both."""
    values, counts = {}, {}
    for scale, (_, items) in comparisons.items():
        rated = {name: items[[name, "rating"]].dropna() for name in METRICS if name in items}
        values[scale] = {n: statistics.correlation(r[n], r["rating"]) for n, r in rated.items()}
        counts[scale] = {name: len(both) for name, both in rated.items()}
    into.data |= {"correlations": values, "correlation_counts": counts}
    rows: list[list[Cell]] = [
        [metric.title, *(f"{_number(values[s][name])} (n = {counts[s][name]})" for s in values)]
        for name, metric in METRICS.items()
        if any(by_metric.get(name) for by_metric in counts.values())
    ]
    title = "Spearman correlation of each automatic metric with the ratings"
    columns = ["Metric", *(_TITLES[scale] for scale in comparisons)]
    note = "n is the number of rated replies, sets or pairs behind a figure."
    if rows:
        into.tables.append(Table("correlations", title, columns, rows, note=note))


def _metrics(study: Study) -> pd.DataFrame:
    """A row of automatic scores for each reply. The real reply, their reference, has none."""
    replies = study.records("SELECT metrics, block, sample, system FROM replies")
    return pd.DataFrame(reply.pop("metrics") | reply for reply in replies)


def _mean(rated: pd.DataFrame, column: str) -> Difference:
    """The mean of a column, with its interval and p-value clustered by speaker and by rater."""
    return statistics.mean(rated[column], rated["block"], rated["rater"])


def _without_p(mean: Difference) -> Estimate:
    """A mean as a plain estimate, which a table shows with neither a sign nor a star."""
    return Estimate(mean.value, mean.low, mean.high)


def _cell(estimate: Estimate | None) -> Cell:
    # The report's own notes say when the speakers are too few for intervals.
    return Score(estimate, 2, plain=True) if estimate else ""


def _number(value: float) -> str:
    return "n/a" if math.isnan(value) else f"{value:z.2f}"


def _raters(study: Study, answers: pd.DataFrame) -> Iterator[dict[str, Any]]:
    """Yield each rater's progress, speed and attention checks, from one row for each answer."""
    for rater, token, excluded, items in study.ask(
        "SELECT rater, token, excluded, count(*) FROM raters JOIN tasks USING (rater) "
        "WHERE block != ? GROUP BY rater",
        PRACTICE,
    ):
        own = answers[answers["rater"] == rater]
        checks = own.dropna(subset="check")[lambda rows: rows["skipped"].isna()]
        if study.protocol.mode == "pairwise":
            passed = checks["preference"] == "a"
        else:
            rated = checks.pivot(index="block", columns="check", values="appropriateness")
            rated = rated.reindex(columns=["real", "scrambled"]).dropna()
            passed = rated["real"] > rated["scrambled"]
        yield {
            "rater": rater,
            "done": len(own),
            "items": items,
            "skipped": int(own["skipped"].count()),
            "median_seconds": float(own["seconds"].astype(float).median()),
            "checks_passed": int(passed.sum()),
            "checks": len(passed),
            "revoked": token is None,
            "excluded": excluded,
        }


def _raters_table(raters: list[dict[str, Any]]) -> Table:
    rows: list[list[Cell]] = [
        [
            str(r["rater"]),
            f"{r['done']} of {r['items']}",
            str(r["skipped"]),
            "n/a" if math.isnan(r["median_seconds"]) else f"{r['median_seconds']:.1f}",
            f"{r['checks_passed']} of {r['checks']}" if r["checks"] else "none yet",
            ", ".join(state for state in ("revoked", "excluded") if r[state]),
        ]
        for r in raters
    ]
    columns = ["Rater", "Done", "Skipped", "Median seconds", "Attention checks passed", "State"]
    return Table("raters", "Raters", columns, rows)


def _notes(
    study: Study, answers: pd.DataFrame, counted: pd.DataFrame, data: dict[str, Any]
) -> list[str]:
    """The report's opening sentences: how much was rated, what is left out, and caveats.

    `counted` has the export's rows that go into the results.
    """
    raters, protocol = data["raters"], study.protocol
    excluded = study.exclusions().items()
    exclusions = [f"Rater {rater} is excluded: {why.rstrip('.')}." for rater, why in excluded]
    if counted.empty:
        return ["No ratings count yet, so there are no results.", *_left_out(answers), *exclusions]
    speakers, active = counted["block"].nunique(), counted["rater"].nunique()
    notes = [
        f"{wording.counted(data['ratings'], 'rating')} by {active} of "
        f"{wording.counted(len(raters), 'rater')}, on {speakers} of "
        f"{wording.counted(protocol.speakers, 'speaker')} of {protocol.corpus}.",
        *_left_out(answers),
    ]
    if data["identical_ties"]:
        ties = wording.counted(data["identical_ties"], "tie")
        notes.append(f"The results also count {ties} between identical replies, shown to nobody.")
    notes += exclusions
    if any(r["done"] < r["items"] and not r["excluded"] for r in raters):
        notes.append("Not every rater has finished.")
    if speakers < statistics.MIN_SPEAKERS:
        notes.append(
            f"{wording.counted(speakers, 'speaker is', 'speakers are')} too few for intervals and "
            f"tests, which take {statistics.MIN_SPEAKERS} or more: others may give another order."
        )
    elif active > 1:
        notes.append("Intervals allow for both speakers and raters, and few of either widen them.")
    else:
        notes.append("Intervals are over speakers. Another rater might rate otherwise.")
    return notes


def _left_out(answers: pd.DataFrame) -> list[str]:
    """A sentence that counts the checks, skips and excluded answers, or [] if there are none."""
    kept = answers[answers["excluded"].isna()]
    skipped = kept["skipped"].notna()
    reasons = {
        ("attention check", "attention checks"): kept["check"][~skipped].count(),
        ("skip", "skips"): skipped.sum(),
        ("answer of an excluded rater", "answers of excluded raters"): len(answers) - len(kept),
    }
    parts = [wording.counted(int(count), *words) for words, count in reasons.items() if count]
    done = wording.counted(len(answers), "item")
    return [f"Of {done} done, the results leave out {wording.listing(parts)}."] if parts else []
