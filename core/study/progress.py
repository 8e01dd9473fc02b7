"""How far a study's raters have got, how careful they were, and which of their answers count."""

import math
from typing import Any

import pandas as pd

from core import wording
from core.evaluation.formats import Cell, Table
from core.study.statistics import MIN_SPEAKERS
from core.study.store import PRACTICE, Study


def raters(study: Study, answers: pd.DataFrame) -> list[dict[str, Any]]:
    """The facts of each rater. `answers` has one row for each item that a rater answered."""
    found = []
    for rater, token, excluded, items in study.ask(
        "SELECT rater, token, excluded, count(*) FROM raters JOIN tasks USING (rater) "
        "WHERE block != ? GROUP BY rater",
        PRACTICE,
    ):
        theirs = answers[answers["rater"] == rater]
        checks = theirs.dropna(subset="check")[lambda rows: rows["skipped"].isna()]
        if study.protocol.mode == "pairwise":
            passed = checks["preference"] == "a"
        else:
            rated = checks.pivot(index="block", columns="check", values="appropriateness")
            rated = rated.reindex(columns=["real", "scrambled"]).dropna()
            passed = rated["real"] > rated["scrambled"]
        found.append(
            {
                "rater": rater,
                "done": len(theirs),
                "items": items,
                "skipped": int(theirs["skipped"].count()),
                "median_seconds": float(theirs["seconds"].astype(float).median()),
                "checks_passed": int(passed.sum()),
                "checks": len(passed),
                "revoked": token is None,
                "excluded": excluded,
            }
        )
    return found


def table(raters: list[dict[str, Any]]) -> Table:
    rows: list[list[Cell]] = [
        [
            str(r["rater"]),
            f"{r['done']} of {r['items']}",
            str(r["skipped"]),
            "n/a" if math.isnan(r["median_seconds"]) else f"{r['median_seconds']:.1f}",
            f"{r['checks_passed']} of {r['checks']}",
            ", ".join(state for state in ("revoked", "excluded") if r[state]),
        ]
        for r in raters
    ]
    columns = ["Rater", "Done", "Skipped", "Median seconds", "Attention checks passed", "State"]
    return Table("raters", "Raters", columns, rows)


def notes(
    study: Study, answers: pd.DataFrame, counted: pd.DataFrame, raters: list[dict[str, Any]]
) -> list[str]:
    """What the results rest on. `counted` has the rows of the export that go into them."""
    exclusions = [
        f"Rater {rater} is excluded: {reason.rstrip('.')}."
        for rater, reason in study.exclusions().items()
    ]
    if counted.empty:
        return ["No ratings count yet, so there are no results.", *_left_out(answers), *exclusions]
    speakers, by = counted["block"].nunique(), counted["rater"].nunique()
    rated = len(answers.index.intersection(counted.index))
    found = [
        f"{wording.counted(rated, 'rating')} by {by} of {wording.counted(len(raters), 'rater')}, "
        f"on {speakers} of {wording.counted(study.protocol.speakers, 'speaker')} of "
        f"{study.protocol.corpus}.",
        *_left_out(answers),
    ]
    if ties := int(counted["identical"].sum()):
        count = wording.counted(ties, "tie")
        found.append(f"The results also count {count} between identical replies, shown to nobody.")
    found += exclusions
    if any(r["done"] < r["items"] and not r["excluded"] for r in raters):
        found.append("Not every rater has finished.")
    if speakers < MIN_SPEAKERS:
        found.append(
            f"{wording.counted(speakers, 'speaker is', 'speakers are')} too few for intervals and "
            f"tests, which take {MIN_SPEAKERS} or more: other speakers may give another order."
        )
    elif by > 1:
        found.append("Intervals allow for both speakers and raters, and few of either widen them.")
    else:
        found.append("Intervals are over speakers. Another rater might rate otherwise.")
    return found


def _left_out(answers: pd.DataFrame) -> list[str]:
    """A sentence on why there are fewer ratings than items done, if there are."""
    kept = answers[answers["excluded"].isna()]
    skipped = kept["skipped"].notna()
    reasons = {
        ("attention check", "attention checks"): kept["check"][~skipped].count(),
        ("skip", "skips"): skipped.sum(),
        ("answer of an excluded rater", "answers of excluded raters"): len(answers) - len(kept),
    }
    parts = [wording.counted(int(count), *words) for words, count in reasons.items() if count]
    done = wording.counted(len(answers), "item")
    return [f"Of {done} done, the results leave out {' and '.join(parts)}."] if parts else []
