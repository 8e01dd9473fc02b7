"""All the stored scores of a corpus, each labelled by the run that it belongs to."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TypeVar

import pyarrow as pa

from core import settings, workspace
from core.data.corpus import Corpus
from core.download import VOICE_MODEL
from core.errors import Unusable, UserError
from core.evaluation import store
from core.evaluation.origin import Origin, signature
from core.evaluation.plan import WITH_TURNS, evaluation_settings
from core.evaluation.result import Result
from core.evaluation.store import File
from core.evaluation.sweeps import Sweep
from core.importing.sources import load_corpus, stored_corpora
from core.systems.condition import Condition
from core.systems.recipes import RECIPES, listed, on_backbone, plain_label, recipe_of, title
from core.workspace import runs
from core.workspace.runs import Card, Run

T = TypeVar("T")
_DIGITS = 8  # of a digest, which name scores that no run has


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
    seeds: dict[str, list[tuple[int, str]]] = field(default_factory=dict)  # as in `store.Seeds`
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
        if condition.run == _model_as_run(origin):  # its title has the model
            condition = replace(condition, run=None)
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
        one, other = (self.replies[label] for label in (labels[0], labels[-1]))
        if one.cuts_otherwise(other) and not (one.read_whole & other.read_whole).any():
            return [metric for metric in shared if metric not in ("ppl", "bpb")]
        return [metric for metric in shared if metric != "ppl" or same_tokens]

    def seeds_note(self, labels: Iterable[str]) -> str:
        """A sentence that says which of them are means over training seeds, if any are."""
        seeds = {s: self.replies[s].seeds for s in labels if s in self.replies}
        named = "; ".join(f"{self.name(s)} ({len(its)})" for s, its in seeds.items() if its)
        return named and f"Means over training seeds, which their intervals count too: {named}."

    def signatures(self, labels: Iterable[str]) -> list[str]:
        """The one signature of a table that has these labels."""
        runs = dict.fromkeys(str(Condition.parse(label).plain) for label in labels)
        return [signature(self.origins[run] for run in runs)]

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
            results.replies[str(label)] = replace(
                Result.from_table(table), cut_at=file.origin.max_tokens
            )
        else:
            getattr(results, file.kind)[str(label)] = file.table()
    for record in store.series(results.corpus, "seeds", store.Seeds):
        results.seeds[record.system] = record.signatures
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
    defaults = {file.origin.system: file.origin for file, label in own if not label.run}
    other_seeds = set[str]()
    for record in list(store.series(corpus, "seeds", store.Seeds)):
        if default := defaults.get(record.system):
            (store.bundled_folder(corpus) / "seeds" / f"{record.system}.json").unlink(True)
            series = (file.origin for file, _ in own if in_one_series(file.origin, default))
            run_ids = {origin.run_id for origin in series}
            kept = replace(record, signatures=[r for r in record.signatures if r[1] in run_ids])
            if default.run_id in dict(kept.signatures).values():
                other_seeds |= {run_id for _, run_id in kept.signatures} - {default.run_id}
                store.write_series(corpus, "seeds", record.system, asdict(kept), bundled=True)
    for old in list(store.files(corpus, own=False)):
        default = defaults.get(old.origin.system)
        if default and not (old.origin.agrees_with(default) or old.origin.run_id in other_seeds):
            old.path.unlink()
    for file, label in own:
        if not label.run or file.origin.run_id in other_seeds:
            store.write_bundled(corpus, file, _completed(opened, file), default=not label.run)
    return store.bundled_folder(corpus) if defaults else None


def in_one_series(one: Origin, other: Origin) -> bool:
    """Whether two runs were trained and tuned alike, but for their seeds."""
    alike = (one.system, one.search) == (other.system, other.search)
    return alike and not settings.differences([one.settings, other.settings])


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
    for system, groups in _by_origin(corpus, fingerprint).items():
        default = _default_group(corpus, fingerprint, groups, defaults.get(system))
        named_cards, taken = list(_named_cards(corpus, system)), set[str]()
        for files in groups:
            origin = files[0].origin
            of_runs = [n for n, card in named_cards if n not in taken and origin.is_of(card)]
            spare = [file.bundled_as for file in files if file.bundled]
            spare += [_model_as_run(origin)] * recipe_of(system).chooses_lm
            spare += [origin.run_id[:_DIGITS], origin.id[:_DIGITS]]
            names = of_runs or [next(name for name in spare if name not in taken)]
            taken.update(names)
            run, latest = None if files is default else names[0], dict[object, File]()
            for file in files:
                if latest.setdefault((file.kind, file.condition), file) is file:
                    yield file, replace(file.condition, run=run), names


def _by_origin(corpus: str, fingerprint: str | None) -> dict[str, list[list[File]]]:
    """Each system's current files, in groups of one origin. Both come latest first.

    A group that has only controls comes last, so that it never takes a run's name from its scores.
    """
    by_system: dict[str, list[list[File]]] = {}
    for file in store.files(corpus):
        origin = file.origin
        # An outside system can't be measured again, so its scores never go out of date.
        ours = origin.system in RECIPES
        today = evaluation_settings(origin.system)
        current = not ours or origin.evaluation in (today, today.removesuffix(WITH_TURNS))
        if current and fingerprint in (None, origin.fingerprint):
            groups = by_system.setdefault(origin.system, [])
            fitting = (g for g in groups if all(f.origin.agrees_with(origin) for f in g))
            if group := next(fitting, None):
                group.append(file)
            else:
                groups.append([file])
    for groups in by_system.values():
        groups.sort(key=lambda g: all(f.kind != "replies" or f.condition.control for f in g))
    return by_system


def _named_cards(corpus: str, system: str) -> Iterator[tuple[str, Card]]:
    """Each name of a run of the system, with that run's card."""
    for run in runs.saved_runs(corpus, system):
        with suppress(UserError):
            card = run.card()
            yield from ((n, card) for n in run.names if runs.named_run(corpus, system, n) == run)


def _default_group(
    corpus: str, fingerprint: str | None, groups: Sequence[list[File]], chosen: Run | None
) -> list[File] | None:
    """The latest scores of the run which the bare id means.

    Without any run, they are the latest of all, and for `voice` those on its default model.
    """
    try:
        run = chosen or runs.default_run(corpus, groups[0][0].origin.system, fingerprint)
        card = run.card() if run and run.finished else None
    except Unusable:  # nobody can tell which scores are those of a damaged run
        return None
    if card:
        return next((files for files in groups if files[0].origin.is_of(card)), None)
    return next((files for files in groups if files[0].origin.lm == VOICE_MODEL), groups[0])


def _model_as_run(origin: Origin) -> str:
    """The name for the scores of `voice` on another model than its default."""
    return re.sub(r"[^\w-]", "_", origin.lm_title.lower())
