"""Tables of what a gain depends on: the friends, their likeness, and the number of shots."""

from core.evaluation import empty_controls, plan
from core.evaluation.formats import Cell, Score, Table
from core.evaluation.results import Results, load
from core.evaluation.tables.rows import by_system, gain
from core.importing.install import BUILT_IN_FINGERPRINTS
from core.systems.condition import Condition
from core.systems.recipes import listed

SHOTS = (0, 1, 3, 5)
_GAIN = "percent lower perplexity"
_CONTROLS = {
    "strangers": "Over strangers",
    "community": "Over the community",
    "earlier": "Over earlier messages only",
    "none": "Over no friends",
}
_CONTROLS_NOTE = (
    "Strangers are as many as the friends, and as well connected. The community is non-friends "
    "from the newcomer's part of the graph. Earlier messages end where the support set does."
)


def friends(results: Results) -> Table:
    """A control that had nobody is blank, and the note says why."""
    note = f"{_CONTROLS_NOTE} {empty_controls.note(results)}".strip()
    results = empty_controls.without(results)
    rows = {
        run: [gain(results, run, _under(run, control)) for control in _CONTROLS]
        for run in results.runs(listed(backbone=None))
    }
    title = f"Gain from real friends, in {_GAIN}"
    columns = ["System", *_CONTROLS.values()]
    return by_system(results, "friends", title, columns, rows, note=note)


def shots(results: Results) -> Table:
    controls = [*(f"{count}shots" for count in SHOTS), "real"]
    rows = {
        run: [gain(results, _under(run, control), plan.PLAIN) for control in controls]
        for run in results.runs(listed())
        if _under(run, controls[0]) in results.replies
    }
    title = f"Gain over the plain Transformer by number of shots, in {_GAIN}"
    columns = ["System", *map(str, SHOTS), "All"]
    return by_system(results, "shots", title, columns, rows, [plan.PLAIN])


def friend_counts(results: Results) -> Table:
    controls = {_under(plan.OURS, c): _CONTROLS[c] for c in ("strangers", "community")}
    others = {
        s: c
        for s, c in {plan.RIVAL: "Over PAML", **controls}.items()
        if gain(results, plan.OURS, s)
    }
    budgets = results.budgets([plan.OURS, *others]) if others else {}
    rows: list[list[Cell]] = []
    for name, (least, most) in plan.FRIEND_COUNTS.items() if others else ():
        counts = results.replies[plan.OURS].friends
        if (chosen := (least <= counts) & (counts <= most)).any():
            ours = results.replies[plan.OURS].where(chosen)
            gains = (Score(ours.gain(results.replies[s].where(chosen)), 2) for s in others)
            rows.append([name, str(ours.newcomers), *gains])
    columns = ["Friends", "Newcomers", *others.values()]
    if budgets:
        columns.append("Budgets (not equal)")
        rows = [[*row, f"{budgets[plan.OURS]} against {budgets[plan.RIVAL]}"] for row in rows]
    title, labels = f"Gain of PCM+TA by number of friends, in {_GAIN}", [plan.OURS, *others]
    signatures = results.signatures(labels if others else [])
    return Table("friend-counts", title, columns, rows, signatures=signatures)


def dial(results: Results) -> Table:
    rows: list[list[Cell]] = []
    for corpus, share in (
        plan.DIAL.items() if results.replies and results.corpus == plan.DIAL_OF else ()
    ):
        found = load(corpus).on(results.backbone or "small")
        # A workspace may hold other data under that name, from before it was reserved.
        made_for = {origin.fingerprint for origin in found.origins.values()}
        is_ours = corpus not in BUILT_IN_FINGERPRINTS or made_for == {BUILT_IN_FINGERPRINTS[corpus]}
        if is_ours and (lead := gain(found, plan.OURS, plan.RIVAL)):
            budgets = " against ".join(found.budgets([plan.OURS, plan.RIVAL]).values())
            rows.append([f"{share:g}" + (f" ({budgets})" if budgets else ""), lead])
    title = f"Gain of PCM+TA by the share of speakers with their community's dialect, in {_GAIN}"
    return Table("dial", title, ["Dialect share", "Over PAML"], rows)


def _under(label: str, control: str) -> str:
    return str(Condition.parse(label).under(control))
