"""All the stored scores of a corpus, each labelled by the run that it belongs to."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TypeVar

import pyarrow as pa

from core import settings, workspace
from core.data.corpus import Corpus
from core.errors import Unusable, UserError
from core.evaluation import store
from core.evaluation.plan import WITH_TURNS, evaluation_settings
from core.evaluation.result import Result
from core.evaluation.store import File, Origin
from core.evaluation.sweeps import Sweep
from core.importing.sources import load_corpus, stored_corpora
from core.systems.condition import Condition
from core.systems.recipes import RECIPES, listed, on_backbone, plain_label, recipe_of, title
from core.workspace import runs
from core.workspace.runs import Run

T = TypeVar("T")
_DIGITS = 8  # of a signature, which name a run that is gone


@dataclass
class Results:
    """Keys are conditions' labels. A bare id, as in `pcm-ta`, is always the default run's."""

    corpus: str
    origins: dict[str, Origin] = field(default_factory=dict)  # by run: `pcm-ta`, `pcm-ta:seed1`
    own: set[str] = field(default_factory=set)  # the runs that were evaluated in the workspace
    replies: dict[str, Result] = field(default_factory=dict)
    gamma: dict[str, pa.Table] = field(default_factory=dict)
    projection: dict[str, pa.Table] = field(default_factory=dict)
    strength: dict[str, pa.Table] = field(default_factory=dict)
    aliases: dict[str, str] = field(default_factory=dict)  # from other names of a run to its key
    seeds: dict[str, dict[int, str]] = field(default_factory=dict)  # by system: runs' signatures
    sweeps: list[Sweep] = field(default_factory=list)
    backbone: str | None = None  # set by `on`

    def on(self, backbone: str) -> "Results":
        """The results of one backbone, in which `pcm-ta` means that backbone's PCM+TA.

        Systems that have only one form are in both. Pool any seeds first.
        """

        def belongs(label: str) -> bool:
            return on_backbone(plain_label(label), backbone) == label

        def relabelled(by_label: dict[str, T]) -> dict[str, T]:
            return {plain_label(s): value for s, value in by_label.items() if belongs(s)}

        return Results(
            self.corpus,
            relabelled(self.origins),
            {plain_label(run) for run in self.own if belongs(run)},
            relabelled(self.replies),
            relabelled(self.gamma),
            relabelled(self.projection),
            relabelled(self.strength),
            {alias: plain_label(run) for alias, run in relabelled(self.aliases).items()},
            sweeps=[sweep for sweep in self.sweeps if belongs(sweep.system)],
            backbone=backbone,
        )

    @property
    def outside(self) -> list[str]:
        """The ids of the systems that are known only by their scores."""
        return sorted({origin.system for origin in self.origins.values()} - RECIPES.keys())

    def find(self, label: str) -> str:
        """The key of a condition, by whichever of its run's names it is given."""
        asked = Condition.parse(label)
        run = Condition.parse(self.aliases.get(str(asked.plain), str(asked.plain))).run
        return str(replace(asked, run=run))

    def origin(self, label: str) -> Origin:
        return self.origins[str(Condition.parse(label).plain)]

    def name(self, label: str) -> str:
        """For people. A system that has scores is called what it was called then."""
        condition = Condition.parse(label)
        origin = self.origins.get(str(condition.plain))
        if not origin:
            return title(label)
        return condition.title(origin.title + recipe_of(origin.system).mark(self.backbone))

    def runs(self, systems: Iterable[str]) -> list[str]:
        """The labels of these systems' scored runs, each system's default first."""
        labels = {run: Condition.parse(run).system for run in sorted(self.origins)}
        return [run for system in systems for run, its in labels.items() if its == system]

    def labels(self, metric: str | None = None) -> list[str]:
        """Those that have that metric, or any, in the order of the tables."""
        found = [label for label, its in self.replies.items() if metric in (None, *its.metrics)]
        scored = (Condition.parse(run).system for run in self.origins)
        order = self.runs(dict.fromkeys([*listed(backbone=None), *scored]))
        return sorted(found, key=lambda s: (order.index(str(Condition.parse(s).plain)), s))

    def shared_metrics(self, *labels: str) -> list[str]:
        """Those that all of them have. Perplexity is per token, so it needs one tokenizer."""
        first, *others = (self.replies[label].metrics for label in labels)
        shared = [metric for metric in first if all(metric in other for other in others)]
        same_tokens = len({self.origin(label).tokenizer for label in labels}) == 1
        return [metric for metric in shared if metric != "ppl" or same_tokens]

    def seeds_note(self, labels: Iterable[str]) -> str:
        """A sentence that says which of them are means over training seeds, if any are."""
        seeds = {s: self.replies[s].seeds for s in labels if s in self.replies}
        named = "; ".join(f"{self.name(s)} ({len(its)})" for s, its in seeds.items() if its)
        return named and f"Means over training seeds, which their intervals count too: {named}."

    def budgets(self, labels: Sequence[str]) -> dict[str, str]:
        """What sets each one's training apart. Empty if all had the same budget."""
        found = settings.differences([self.origin(label).settings for label in labels])
        return dict(zip(labels, found, strict=False))


def load(corpus: str, defaults: Mapping[str, Run] | None = None) -> Results:
    """`defaults` are runs that stand for their systems here, whatever the usual defaults are."""
    results = Results(workspace.corpus_name(corpus))
    opened = _opened(results.corpus)
    for file, label, other_names in _labelled(results.corpus, opened, defaults or {}):
        run = str(label.plain)
        results.origins.setdefault(run, file.origin)
        results.aliases |= {str(replace(label.plain, run=name)): run for name in other_names}
        if not file.bundled:
            results.own.add(run)
        if file.kind == "replies":
            table = file.table() if file.bundled else _completed(opened, file)
            results.replies[str(label)] = Result.from_table(table)
        else:
            getattr(results, file.kind)[str(label)] = file.table()
    for record in store.series(results.corpus, "seeds", store.Seeds):
        results.seeds[record.system] = dict(record.signatures)
    sweeps = store.series(results.corpus, "sweeps", Sweep)
    results.sweeps = [its for its in sweeps if not opened or its.fingerprint == opened.fingerprint]
    return results


def source_files(corpus: str) -> list[Path]:
    """The workspace's files that `load` depends on, for whoever caches what it gives."""
    every_run = workspace.runs_folder(corpus, "").glob("*/*/*")
    return [
        *workspace.results_folder(corpus).glob("*/*.parquet"),
        *workspace.results_folder(corpus).glob("*/*.json"),
        *workspace.corpus_folder(corpus).glob("*.json"),
        *(path for path in every_run if path.name in runs.DESCRIBING_FILES),
    ]


def bundle(corpus: str) -> Path | None:
    """Copy the default runs' results into `checkpoints/`, and those of their other seeds.

    An outside system's stay out, as its replies may be the corpus's own text.
    Gives the folder, if there was anything to write.
    """
    opened = _opened(corpus)
    own = [
        (file, label)
        for file, label, _ in _labelled(corpus, opened, {})
        if label.system in RECIPES and not file.bundled
    ]
    defaults = {file.origin.system: file.origin.signature for file, label in own if not label.run}
    wanted = {*defaults.values()}
    for record in store.series(corpus, "seeds", store.Seeds):
        if defaults.get(record.system) in (signatures := dict(record.signatures).values()):
            wanted.update(signatures)
            store.write_series(corpus, "seeds", record.system, asdict(record), bundled=True)
    for old in list(store.files(corpus, own=False)):
        if old.origin.system in defaults and old.origin.signature not in wanted:
            old.path.unlink()
    for file, label in own:
        if file.origin.signature in wanted:
            store.write_bundled(corpus, file, _completed(opened, file), default=not label.run)
    return store.bundled_folder(corpus) if defaults else None


def _opened(corpus: str) -> Corpus | None:
    """Bundled scores open without their corpus, which may be a download away."""
    return load_corpus(corpus) if corpus in stored_corpora() else None


def _lacks_style_match(table: pa.Table) -> bool:
    has_replies = "written" in table.column_names and len(table["written"][0]) > 0
    return has_replies and "style_match" not in table.column_names


def _completed(corpus: Corpus | None, file: File) -> pa.Table:
    """Its table. Where that has replies but no style match, this is worked out from them."""
    table = file.table()
    if not (corpus and _lacks_style_match(table)):
        return table
    from core.evaluation import style_match  # its libraries take a second to import

    result = Result.from_table(table)
    return style_match.added(corpus, result, result.written).table()


def _labelled(
    corpus: str, opened: Corpus | None, defaults: Mapping[str, Run]
) -> Iterator[tuple[File, Condition, list[str]]]:
    """Each current file, its label, and all the names of the runs that it belongs to."""
    fingerprint = opened.fingerprint if opened else None
    by_system: dict[str, dict[tuple[str, str, Condition], File]] = {}
    for file in store.files(corpus):
        origin = file.origin
        # An outside system can't be measured again, so its scores never go out of date.
        ours = origin.system in RECIPES
        today = evaluation_settings(origin.system)
        current = not ours or origin.evaluation in (today, today.removesuffix(WITH_TURNS))
        if current and fingerprint in (None, origin.fingerprint):
            key = origin.signature, file.kind, file.condition
            by_system.setdefault(origin.system, {}).setdefault(key, file)
    for system, files in by_system.items():
        found = list(files.values())
        names = _run_names(corpus, system, found[0].origin.evaluation)
        default = _default_signature(corpus, fingerprint, found, defaults.get(system))
        for file in found:
            its = file.origin.signature
            shipped = (f.bundled_as for f in found if f.bundled and f.origin.signature == its)
            known = names.get(its) or [next(shipped, its[:_DIGITS])]
            yield file, replace(file.condition, run=None if its == default else known[0]), known


def _run_names(corpus: str, system: str, evaluation: str) -> dict[str, list[str]]:
    """From a signature to the names of the runs that have it. Equal weights share their scores."""
    names: dict[str, list[str]] = {}
    for run in runs.saved_runs(corpus, system):
        with suppress(UserError):
            means_it = [n for n in run.names if runs.named_run(corpus, system, n) == run]
            names.setdefault(store.signature(run.card(), evaluation), []).extend(means_it)
    return names


def _default_signature(
    corpus: str, fingerprint: str | None, files: Sequence[File], chosen: Run | None
) -> str | None:
    """That of the run which the bare id means. Without any weights, that of the latest scores."""
    origin = files[0].origin
    try:
        run = chosen or runs.default_run(corpus, origin.system, fingerprint)
        if run and run.finished:
            return store.signature(run.card(), origin.evaluation)
    except Unusable:  # nobody can tell which scores are those of a damaged run
        return None
    scored = (file for file in files if file.kind == "replies" and not file.condition.control)
    return next(scored, files[0]).origin.signature
