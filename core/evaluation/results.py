"""All the stored scores of a corpus, each labelled by the run that it belongs to."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, get_args

import pyarrow as pa

from core import settings, workspace
from core.data.corpus import Corpus
from core.download import VOICE_MODEL
from core.errors import Unusable, UserError
from core.evaluation import store
from core.evaluation.empty_controls import Shortage, stored_shortage
from core.evaluation.metrics import LOSSES
from core.evaluation.origin import DIGITS, Origin
from core.evaluation.plan import Kind
from core.evaluation.result import Result, shared_text
from core.evaluation.store import ScoreFile
from core.evaluation.sweeps import Sweep
from core.importing.sources import load_corpus, stored_corpora
from core.systems.condition import Condition, split_control
from core.systems.recipes import RECIPES, listed, on_backbone, plain_label, recipe_of, title
from core.workspace import runs
from core.workspace.runs import Card, Run


@dataclass
class Results:
    """The scores on one corpus, by label. A bare id, as `pcm-ta`, is always the default run's."""

    corpus: str
    origins: dict[str, Origin] = field(default_factory=dict)  # by run: `pcm-ta`, `pcm-ta:seed1`
    own: set[str] = field(default_factory=set)  # the runs that were evaluated in the workspace
    replies: dict[str, Result] = field(default_factory=dict)
    gamma: dict[str, pa.Table] = field(default_factory=dict)
    projection: dict[str, pa.Table] = field(default_factory=dict)
    strength: dict[str, pa.Table] = field(default_factory=dict)
    # Controls that lacked substitute friends. One that had them for nobody is not in `replies`.
    shortages: dict[str, Shortage] = field(default_factory=dict)
    aliases: dict[str, str] = field(default_factory=dict)  # from other names of a run to its key
    seeds: dict[str, list[tuple[int, str]]] = field(default_factory=dict)  # as in `store.Seeds`
    sweeps: list[Sweep] = field(default_factory=list)
    backbone: str | None = None  # set by `on`

    def on(self, backbone: str) -> "Results":
        """The results of one backbone, in which `pcm-ta` means that backbone's PCM+TA.

        A system that has no head is kept for either backbone. Call `pooled` first, as `seeds` is
        lost.
        """

        def belongs(label: str) -> bool:
            return on_backbone(plain_label(label), backbone) == label

        names = {run: plain_label(run) for run in self.origins if belongs(run)}
        aliases = {plain_label(a): names[run] for a, run in self.aliases.items() if run in names}
        sweeps = [sweep for sweep in self.sweeps if belongs(sweep.system)]
        return replace(self.renamed(names), aliases=aliases, sweeps=sweeps, backbone=backbone)

    def renamed(self, names: Mapping[str, str]) -> "Results":
        """A copy with only the runs in `names` and their controls, relabelled from key to value."""

        def relabelled(by_label: dict[str, Any]) -> Any:
            split = ((*split_control(label), value) for label, value in by_label.items())
            return {under(names[run], control): v for run, control, v in split if run in names}

        by_label = "origins", "shortages", *get_args(Kind)
        scores = {name: relabelled(getattr(self, name)) for name in by_label}
        own = {names[run] for run in self.own if run in names}
        return Results(self.corpus, **scores, own=own, sweeps=self.sweeps, backbone=self.backbone)

    @property
    def outside(self) -> list[str]:
        """The ids of the systems that are known only by their scores."""
        return sorted({origin.system for origin in self.origins.values()} - RECIPES.keys())

    @property
    def shortage_note(self) -> str:
        """Sentences on which controls found no substitute friends, for some or all newcomers."""
        return " ".join(sorted({shortage.sentence for shortage in self.shortages.values()}))

    def find(self, label: str) -> str:
        """A label's key in these results, with any alias of its run resolved. It may be absent."""
        asked = Condition.parse(label)
        run = Condition.parse(self.aliases.get(str(asked.plain), str(asked.plain))).run
        return str(replace(asked, run=run))

    def origin(self, label: str) -> Origin:
        return self.origins[str(Condition.parse(label).plain)]

    def name(self, label: str) -> str:
        """A label's name for people. A system is called what it was called when it was scored."""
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
        return [
            run for system in systems for run, of_system in labels.items() if of_system == system
        ]

    def labels(self, metric: str | None = None) -> list[str]:
        """The labels that have that metric, or any, in the order of the tables."""
        having = [
            label for label, result in self.replies.items() if metric in (None, *result.metrics)
        ]
        scored = (Condition.parse(run).system for run in self.origins)
        order = self.runs(dict.fromkeys([*listed(backbone=None), *scored]))
        return sorted(having, key=lambda s: (order.index(str(Condition.parse(s).plain)), s))

    def without_extra_means(self, labels: Sequence[str]) -> list[str]:
        """These labels, less any mean over seeds whose system's bare id is also among them."""
        means = (label for label in labels if self.replies[label].seeds)
        extra = {mean for mean in means if Condition.parse(mean).system in {*labels} - {mean}}
        return [label for label in labels if label not in extra]

    def shared_metrics(self, *labels: str) -> list[str]:
        """The metrics on which these labels compare. Perplexity needs one tokenizer."""
        first, *others = (self.replies[label].metrics for label in labels)
        shared = [metric for metric in first if all(metric in other for other in others)]
        same_tokens = len({self.origin(label).tokenizer for label in labels}) == 1
        if not shared_text([self.replies[label] for label in labels]).any():
            return [metric for metric in shared if metric not in LOSSES]
        return [metric for metric in shared if metric != "ppl" or same_tokens]

    def unequal_settings(self, labels: Sequence[str]) -> dict[str, str]:
        """The hyperparameters that set each label's run apart. Empty if all were trained alike."""
        differences = settings.differences([self.origin(label).settings for label in labels])
        return dict(zip(labels, differences, strict=False))


def load(corpus: str, defaults: Mapping[str, Run] | None = None) -> Results:
    """Read the current scores of a corpus, the workspace's and the bundled ones.

    `defaults` are runs that stand for their systems here, whatever the usual defaults are.
    """
    results = Results(workspace.corpus_name(corpus))
    opened = _opened(results.corpus)
    for file, label, other_names in _labelled(results.corpus, opened, defaults or {}):
        run = str(label.plain)
        results.origins.setdefault(run, file.origin)
        results.aliases |= {str(replace(label.plain, run=name)): run for name in other_names}
        if not file.bundled:
            results.own.add(run)
        if opened and (lack := stored_shortage(opened.name, opened.fingerprint, label.friends)):
            results.shortages[str(label)] = lack
            if lack.total:
                continue
        scores = file.result(opened) if file.kind == "replies" else file.table()
        getattr(results, file.kind)[str(label)] = scores
    for record in store.series(results.corpus, "seeds", store.Seeds):
        results.seeds[record.system] = record.signatures
    sweeps = sorted(store.series(results.corpus, "sweeps", Sweep), key=lambda sweep: sweep.key)
    results.sweeps = [sweep for sweep in sweeps if not opened or _is_current(sweep, opened)]
    return results


def source_files(corpus: str) -> list[Path]:
    """The workspace's files that `load` depends on, so that a cache can tell when it is stale."""
    every_run = workspace.runs_folder(corpus, "").glob("*/*/*")
    return [
        *workspace.results_folder(corpus).glob("*/*.parquet"),
        *workspace.results_folder(corpus).glob("*/*.json"),
        *workspace.corpus_folder(corpus).glob("*.json"),
        *(path for path in every_run if path.name in runs.DESCRIBING_FILES),
    ]


def bundle(corpus: str) -> Path | None:
    """Copy the default runs' results into `checkpoints/`, and those of their other seeds.

    Bundled scores that these outdate are deleted. Outside systems are left out, as their replies
    may be the corpus's own text. Returns the folder, or None if there was nothing to write.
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
                store.write_series(corpus, "seeds", record.system, kept, bundled=True)
    for old in list(store.files(corpus, own=False)):
        default = defaults.get(old.origin.system)
        if default and not (old.origin.agrees_with(default) or old.origin.run_id in other_seeds):
            old.path.unlink()
    for file, label in own:
        if not label.run or file.origin.run_id in other_seeds:
            table = file.result(opened).table() if file.kind == "replies" else file.table()
            store.write_bundled(corpus, file, table, default=not label.run)
    for origin in defaults.values():
        store.bundle_stages(corpus, origin)
    return store.bundled_folder(corpus) if defaults else None


def in_one_series(one: Origin, other: Origin) -> bool:
    """Whether two runs were trained and tuned alike, but for their seeds."""
    alike = (one.system, one.search) == (other.system, other.search)
    return alike and not settings.differences([one.settings, other.settings])


def _opened(corpus: str) -> Corpus | None:
    """Open the corpus if it is stored. Bundled scores do without, as it may need a download."""
    return load_corpus(corpus) if corpus in stored_corpora() else None


def _is_current(sweep: Sweep, corpus: Corpus) -> bool:
    """Whether a sweep is of this version of the corpus and, as far as is known, of today's code."""
    with suppress(UserError):  # its scores stand without its runs
        first = Condition.parse(sweep.points[0].runs[0])
        card = runs.named_run(corpus.name, first.system, first.run or "").card()
        if not recipe_of(sweep.system).has_code_of(card.config):
            return False
    return sweep.fingerprint == corpus.fingerprint


def _labelled(
    corpus: str, opened: Corpus | None, defaults: Mapping[str, Run]
) -> Iterator[tuple[ScoreFile, Condition, list[str]]]:
    """Yield the latest current score file for each label and kind, the label, and the run's names.

    Scores whose run is gone, or was scored again since, are named as they were bundled, by
    `voice`'s language model, or by a digest.
    """
    fingerprint = opened.fingerprint if opened else None
    for system, groups in _by_origin(corpus, fingerprint).items():
        default = _default_group(corpus, fingerprint, groups, defaults.get(system))
        named_cards, taken = list(_named_cards(corpus, system)), set[str]()
        for files in groups:
            origin = files[0].origin
            of_runs = [n for n, card in named_cards if n not in taken and origin.is_of(card)]
            spare = [file.bundled_as for file in files if file.bundled]
            spare += [_model_as_run(origin)] * recipe_of(system).is_voice
            spare += [origin.run_id[:DIGITS], origin.id[:DIGITS]]
            names = of_runs or [next(name for name in spare if name not in taken)]
            taken.update(names)
            run, latest = None if files is default else names[0], dict[object, ScoreFile]()
            for file in files:
                if latest.setdefault((file.kind, file.condition), file) is file:
                    yield file, replace(file.condition, run=run), names


def _by_origin(corpus: str, fingerprint: str | None) -> dict[str, list[list[ScoreFile]]]:
    """Group each system's up-to-date score files by the run and the settings that made them.

    `fingerprint` keeps only that version of the corpus. The latest come first, but a group with
    only controls comes last, so that a run's name goes to its main scores.
    """
    by_system: dict[str, list[list[ScoreFile]]] = {}
    for file in store.files(corpus):
        origin = file.origin
        if origin.is_current and fingerprint in (None, origin.fingerprint):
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
    corpus: str, fingerprint: str | None, groups: Sequence[list[ScoreFile]], chosen: Run | None
) -> list[ScoreFile] | None:
    """Among one system's groups of files, find the latest of the run which its bare id means.

    Without any run, that is the latest of all, and for `voice` the one on its default model.
    """
    system = groups[0][0].origin.system
    if system not in RECIPES:  # its runs can't be read without its plug-in
        return _first_seed(corpus, groups)
    try:
        run = chosen or runs.default_run(corpus, system, fingerprint)
        card = run.card() if run and run.finished else None
    except Unusable:  # nobody can tell which scores are those of a damaged run
        return None
    if card:
        return next((files for files in groups if files[0].origin.is_of(card)), None)
    return next((files for files in groups if files[0].origin.lm == VOICE_MODEL), groups[0])


def _first_seed(corpus: str, groups: Sequence[list[ScoreFile]]) -> list[ScoreFile]:
    """The group with the lowest seed among those trained like the latest, else the latest group."""
    records = store.series(corpus, "seeds", store.Seeds)
    seeds = {run_id: seed for record in records for seed, run_id in record.signatures}
    alike = (files for files in groups if in_one_series(files[0].origin, groups[0][0].origin))
    return min(alike, key=lambda files: seeds.get(files[0].origin.run_id, math.inf))


def under(run: str, control: str) -> str:
    """The label of a run under a control, as in `pcm-ta:seed1@strangers`."""
    return str(Condition.parse(run).under(control))


def _model_as_run(origin: Origin) -> str:
    """A run name for `voice`'s scores, made from its language model's name."""
    return re.sub(r"[^\w-]", "_", origin.lm_title.lower())
