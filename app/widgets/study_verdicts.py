"""The answers that a study's report opens with, worked out from people's ratings."""

from collections.abc import Mapping
from typing import Any

from app.widgets.verdicts import Verdict
from core.study.protocol import REAL
from core.wording import listing

# For each measure in a study's report: the scale of its paired tests, and the question.
_RATED = {
    "consistency": ("consistency", "Who sounds most like the speaker?"),
    "appropriateness": ("appropriateness", "Who answers the message best?"),
    "diversity": ("diversity", "Whose replies vary most?"),
    "strength": ("preference", "Whom do raters prefer?"),
}
_NAMED = 3  # systems whose figures a study's verdict gives


def winners(report: Mapping[str, Any], significant: float) -> list[Verdict]:
    """Who won each of a study's measures, from its report's JSON.

    A lead is clear if its corrected p against every other system is below `significant`.
    """
    names = {system: facts["name"] for system, facts in report["checkpoints"].items()}
    tests = {(t["scale"], frozenset([t["a"], t["b"]])): t for t in report.get("tests", ())}
    verdicts = []
    for measure, (scale, question) in _RATED.items():
        values = {
            s: own[measure]["value"] for s, own in report["systems"].items() if measure in own
        }
        # The real reply is a yardstick, unless it is the only rival.
        ranked = [system for system in values if system != REAL or len(names) == 2]
        if len(ranked) < 2:
            continue
        best, *others = ranked = sorted(ranked, key=lambda system: -values[system])
        p_values = {s: tests.get((scale, frozenset([best, s])), {}).get("p_holm") for s in others}
        close = [names[other] for other, p in p_values.items() if p is None or p >= significant]
        if all(p is None for p in p_values.values()):
            answer, doubt = "Too few to tell", "With so few speakers rated, that order may be luck."
        elif close:
            answer, doubt = (
                "No clear winner",
                f"{names[best]} is not clearly ahead of {listing(close)}.",
            )
        else:
            answer, doubt = names[best], "Its lead is beyond noise."
        shown = dict.fromkeys([*ranked[:_NAMED], *values.keys() & {REAL}])
        unit = "Bradley-Terry strength" if measure == "strength" else "Mean rating, from 1 to 5"
        figures = "; ".join(f"{names[system]} {values[system]:z.2f}" for system in shown)
        verdicts.append(Verdict(question, answer, f"{unit}: {figures}. {doubt}"))
    return verdicts
