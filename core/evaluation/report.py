"""Stored results as users ask for them: a table of their own choice, a DataFrame, or JSON.

Nothing here needs torch, and bundled scores can be shown without their corpus.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from core.errors import UserError
from core.evaluation import formats, sweeps, tables, tabulation
from core.evaluation.formats import Cell, Score, Table
from core.evaluation.intervals import Difference
from core.evaluation.metrics import LOSSES, MATCHES, METRICS, chance, rivals
from core.evaluation.result import shared_text
from core.evaluation.results import Results, load
from core.evaluation.seeds import pooled
from core.importing.sources import require_split
from core.systems.condition import Condition
from core.systems.hyperparameters import hyperparameters
from core.systems.recipe import PAST_THE_PAPER
from core.systems.recipes import PRETRAINED, SMALL, listed, recipe_of
from core.wording import counted
from core.workspace import exports, runs

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Selection:
    """A user's choice of systems (rows) and metrics (columns), and any baseline to test against."""

    results: Results  # whose `replies` are the rows, in their order
    metrics: Sequence[str]
    against: str | None
    note: str  # says so, if likelihoods are of only some replies

    def differences(self, label: str) -> dict[str, Difference]:
        """A row's scores minus those of `against`, for the metrics on which the two compare."""
        if not self.against or label == self.against:
            return {}
        row, rival = self.results.replies[label], self.results.replies[self.against]
        shared = self.results.shared_metrics(label, self.against)
        return {metric: row.minus(rival, metric) for metric in self.metrics if metric in shared}

    def table(self, key: str = "results") -> Table:
        """The table for a paper: each column's best in bold, and stars from the paired test."""
        results, notes = self.results, ["The best of a column is in bold."]
        labels = list(results.replies)
        columns = tabulation.scores(results, labels, self.metrics, self.against or "")
        tokenizers = {results.origin(label).tokenizer for label in results.labels("ppl")}
        for metric, column in zip(self.metrics, columns.values(), strict=True):
            if metric == "ppl" and len(tokenizers) > 1:
                notes.append("The perplexities are over different tokens: compare bits per byte.")
            else:
                _mark_best(column, METRICS[metric].better)
        if self.against:
            notes.append(f"Each row is tested against {results.name(self.against)}.")
        if {*MATCHES} & {*self.metrics}:
            notes.append(tabulation.matches_note(results, labels))
        caption, note = f"Results on {title(results)}", " ".join(filter(None, [*notes, self.note]))
        return tabulation.by_system(results, key, caption, labels, columns, note=note)

    def write(self, path: Path) -> None:
        """Export the table to a `.tex` or `.csv` file. The file's stem becomes the LaTeX label."""
        if path.suffix.lower() not in formats.SUFFIXES:
            raise UserError(f"A table is written as .tex or .csv, and not as {path.name}.")
        exports.write("a table", [self.table(path.stem).export_file(path)])

    def frame(self) -> pd.DataFrame:
        """The selection as a DataFrame, whose columns `friendshot.results` describes."""
        import pandas as pd  # slow to import, and no command needs it

        rows = {}
        for label, result in self.results.replies.items():
            row: dict[str, Any] = {"name": self.results.name(label)}
            for metric in (metric for metric in self.metrics if metric in result.metrics):
                estimate = vars(result.estimate(metric)).items()
                row |= {f"{metric}_{part}".removesuffix("_value"): x for part, x in estimate}
            for metric, difference in self.differences(label).items():
                row |= {f"{metric}_difference": difference.value, f"{metric}_p": difference.p}
            rows[label] = row | {"signature": self.results.origin(label).signature}
        parts = ["", "_low", "_high", *(["_difference", "_p"] if self.against else [])]
        parts += ["_sd"] * any(result.seeds for result in self.results.replies.values())
        columns = ["name", *(m + part for m in self.metrics for part in parts), "signature"]
        return pd.DataFrame([*rows.values()], pd.Index([*rows], name="system"), columns)


def stored(corpus: str, backbone: str = SMALL) -> Results:
    """Load a corpus's results. If `backbone` has none, raise a UserError on how to make them."""
    results = load(corpus)
    command = f"friendshot reproduce --corpus {results.corpus}"
    if not (results.replies or results.sweeps):
        require_split(results.corpus)
        raise UserError(
            f"There are no results on {results.corpus}. Make them with `{command}`, or for one "
            "system with `evaluate`."
        )
    if backbone == PRETRAINED and backbone not in {
        recipe_of(run).backbone_flag for run in results.origins
    }:
        raise UserError(
            f"There are no results on {results.corpus} with the pretrained backbone. Make them "
            f"with `{command} --backbone pretrained`."
        )
    return results


def select(
    results: Results,
    systems: Sequence[str] = (),
    metrics: Sequence[str] = (),
    against: str | None = None,
    backbone: str = SMALL,
) -> Selection:
    """Choose the rows and columns of a table.

    By default they are all the backbone's runs with no control, and every metric that any has.
    """
    if not systems:
        shown = pooled(results).on(backbone)
        systems = [label for label in shown.labels() if label in shown.origins]
    against = against and str(Condition.parse(against))
    chosen = only(results, [*systems, *filter(None, [against])], backbone)
    rows = list(chosen.replies.values())
    known = [metric for metric in METRICS if any(metric in row.metrics for row in rows)]
    asked = list(dict.fromkeys(_metric(name, known) for name in metrics))
    shared, note = shared_text(rows), tabulation.shared_text_note(rows)
    if not shared.any():
        if {*asked} & {*LOSSES}:
            raise UserError(f"{note} Choose other metrics or systems.")
        known = [metric for metric in known if metric not in LOSSES]
    metrics = asked or known
    chosen.replies = {s: row.counting("likelihood", shared) for s, row in chosen.replies.items()}
    return Selection(chosen, metrics, against, note if {*metrics} & {*LOSSES} else "")


def only(results: Results, labels: Sequence[str], backbone: str = SMALL) -> Results:
    """The results of these labels, in order, averaged over any seeds. Refuses unknown labels."""
    means = pooled(results)
    if backbone != SMALL:  # otherwise both stay, so that `paml-head` can be tested against `paml`
        results, means = results.on(backbone), means.on(backbone)
    chosen = Results(results.corpus, backbone=results.backbone)
    for asked in map(Condition.parse, labels):
        label = str(asked)
        source = means if label in means.replies else results  # one seed's run has its own name
        if (key := source.find(label)) not in source.replies:
            if shortage := results.shortages.get(key) or means.shortages.get(label):
                raise UserError(shortage.sentence)
            known = ", ".join(dict.fromkeys([*results.labels(), *means.labels()]))
            raise UserError(f"There is no result for {label[:80]!r}. Choose from: {known}.")
        chosen.replies[label] = source.replies[key]
        chosen.origins[str(asked.plain)] = source.origin(key)
        if key in source.gamma:
            chosen.gamma[label] = source.gamma[key]
    if not chosen.replies:
        raise UserError(f"No system has been scored on the test newcomers of {results.corpus}.")
    return chosen


def title(results: Results, split: str = "test") -> str:
    """What the scores are of, as in "plays, 150 test newcomers"."""
    if not results.replies:
        return results.corpus
    newcomers = next(iter(results.replies.values())).newcomers
    return f"{results.corpus}, {counted(newcomers, f'{split} newcomer')}"


def export(results: Results, every: Sequence[Table], folder: Path) -> None:
    """Write the tables that have rows to a folder, and delete earlier exports of the others.

    Results that hold only sweeps delete nothing from an export of the same corpus.
    """
    made = [table for table in every if table.rows]
    keys = {*(table.key for table in every), *sweeps.exported(folder)}
    # A sweep by itself is only a part of its corpus's results, and outdates none of the rest.
    adding = not results.replies and formats.holds_tables(folder, results.corpus)
    absent = set() if adding else keys - {table.key for table in made}
    formats.write(folder, title(results), made, sorted(absent))


def as_json(results: Results, all_systems: bool = False) -> Any:
    """The results as `--json` prints them.

    Controls that have only likelihoods go under "controls", and not "systems". The exceptions are
    the friend controls of systems past the paper, and all of them if `all_systems` is set.
    """
    data: dict[str, Any] = {"corpus": results.corpus, "backbone": results.backbone or "small"}
    data |= {"systems": {}, "controls": {}}
    for label in results.labels():
        result = results.replies[label]
        scores = {metric: result.estimate(metric) for metric in result.metrics}
        condition = Condition.parse(label)
        headline = condition.system in listed(PAST_THE_PAPER) and condition.shots is None
        is_system = all_systems or headline or result.whole or not condition.control
        data["systems" if is_system else "controls"][label] = scores
        if result.longest_run is not None:
            data.setdefault("longest_run", {})[label] = result.longest_run
        if result.seeds:
            data.setdefault("seeds", {})[label] = result.seeds
        count = result.newcomers
        data |= {"newcomers": count, "rivals": rivals(count), "chance": chance(count)}
    if results.sweeps:
        data["sweeps"] = list(map(asdict, results.sweeps))
    data["style_match"] = tables.style_bounds(results)
    data |= {"gamma": {}, "gamma_hidden": {}, "gamma_curves": {}, "strength": {}}
    for label in tables.gamma_labels(results):
        speakers = results.gamma[label]["speakers"][0].as_py()
        for key, hidden in (("gamma", False), ("gamma_hidden", True)):
            curve = tables.curve(results.gamma[label], hidden)
            data[key][label] = {f"{c:g}": curve[c].value for c in tables.PAPER_MARGINS}
            data["gamma_curves"].setdefault(label, []).extend(
                {"hidden": hidden, "c": c, "speakers": speakers, **vars(curve[c])} for c in curve
            )
    for label, table in results.strength.items():
        newcomers = table["newcomers"][0].as_py()
        data["strength"][label] = [
            {"strength": strength, "newcomers": newcomers, "style_match": match, "bpb": bits}
            for strength, (match, bits) in tables.over_strengths(table).items()
        ]
    data["checkpoints"] = {
        run: asdict(origin) | {"signature": origin.signature, "earlier_turns": origin.earlier_turns}
        for run, origin in results.origins.items()
    }
    return formats.as_json(data)


def describe_runs(corpus: str, system: str, fingerprint: str | None) -> list[dict[str, Any]]:
    """A row for each run of a system, as `runs --json` prints it.

    Given the corpus's `fingerprint`, runs on its other versions are marked as such.
    """
    try:
        default = runs.default_run(corpus, system, fingerprint)
    except UserError:
        default = None
    rows = []
    for run in dict.fromkeys([*runs.own_runs(corpus, system), *runs.saved_runs(corpus, system)]):
        row: dict[str, Any] = {"run": str(Condition(system, run.name)), "number": run.number}
        row |= {"folder": str(run.folder), "default": False}
        row |= {"validation_loss": None, "settings": {}}
        try:
            card = run.card() if run.has_checkpoint else None
            made_for, used = (card.fingerprint, card.config) if card else run.begun_with()
            row["settings"] = {"preset": used["preset"], **hyperparameters(system, used)}
        except UserError:
            rows.append(row | {"state": "damaged"})
            continue
        state = "finished" if run.finished else "unfinished"
        row["state"] = state if fingerprint in (None, made_for) else "for another version"
        row["default"] = run == default and run.finished
        rows.append(row | {"validation_loss": card and card.validation_loss})
    return rows


def _metric(name: str, known: Sequence[str]) -> str:
    """The id of a metric given by id or title, as `BLEU-4`. One that is not `known` is refused."""

    def letters(text: str) -> str:
        return re.sub(r"[\W_]", "", text.lower())

    for metric in METRICS:
        if letters(name) in (letters(metric), letters(METRICS[metric].title)):
            if metric in known:
                return metric
            raise UserError(f"None of these systems has {metric}. Choose from: {', '.join(known)}.")
    raise UserError(f"There is no metric {name[:80]!r}. Choose from: {', '.join(known)}.")


def _mark_best(column: list[Cell], better: int) -> None:
    """Mark, in place, a column's best score and any that rounds the same, if it has two or more."""
    scores = {n: cell for n, cell in enumerate(column) if isinstance(cell, Score)}
    merits = {n: better * round(score.estimate.value, score.digits) for n, score in scores.items()}
    for n, score in scores.items():
        if better and len(scores) > 1 and merits[n] == max(merits.values()):
            column[n] = replace(score, best=True)
