"""The Python API that `friendshot` exports. `train`, `evaluate` and `results` match the CLI's."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from core.data.corpus import Corpus, Newcomer, Pair
from core.errors import UserError
from core.importing.sources import load_corpus
from core.kernels.device import pick_device
from core.learning.cluster import join
from core.models.aggregator import Aggregator, SpeakerTable
from core.models.conditioning import ConditioningModule
from core.parts import MAML, Conditioning, Objective, Prior, Processor, Setting
from core.systems import training
from core.systems.condition import Condition
from core.systems.hyperparameters import card_settings, require_read, spelt_for
from core.systems.loading import label_of, load_system
from core.systems.outside import Writer
from core.systems.persona import Attribution, Persona, Score, Share
from core.systems.planning import Request
from core.systems.recipes import on_backbone, recipe, register
from core.systems.system import System
from core.workspace import locks

if TYPE_CHECKING:
    import pandas as pd

__all__ = [
    "MAML",
    "Aggregator",
    "Attribution",
    "Conditioning",
    "ConditioningModule",
    "Corpus",
    "Newcomer",
    "Objective",
    "Pair",
    "Persona",
    "Prior",
    "Processor",
    "Score",
    "Setting",
    "Share",
    "SpeakerTable",
    "System",
    "UserError",
    "evaluate",
    "load_corpus",
    "load_system",
    "register",
    "results",
    "train",
]


def train(
    corpus: Corpus | str,
    system: str = "pcm-ta",
    *,
    backbone: str = "small",
    tag: str | None = None,
    resume: bool = False,
    device: str = "auto",
    **settings: Any,
) -> dict[str, Any]:
    """Train a system, after any pretraining that it lacks, as in `train(corpus, preset="tiny")`.

    Returns the fields of the run's card, plus its label as "run", its "folder", whether it is now
    the system's "default" run, and a "verdict" that says why. Under torchrun, all processes but the
    first return an empty dict.
    """
    named = Condition.parse(on_backbone(system, backbone))
    if recipe(named.system).trainable:  # a mistake should not have to wait for a download
        require_read([(named.system, {})], settings, {})
    changes = spelt_for(named.system, settings)
    request = Request(named.system, changes, tag or named.run, resume)
    with join(pick_device(device)) as cluster, _working_on(corpus) as opened:
        if not cluster.leads:
            logging.getLogger("friendshot").setLevel(logging.WARNING)
        trained = training.train(opened, request, cluster)
    run, card = trained.run, trained.card
    outcome = {"folder": str(run.folder), "run": label_of(run), "default": trained.is_default}
    outcome |= {"verdict": trained.verdict, **asdict(card)}
    return outcome | {"config": card_settings(card.system, card.config)} if cluster.leads else {}


def evaluate(
    corpus: Corpus | str,
    system: str | Writer | None = None,
    *,
    replies: str | Path | Sequence[str | Path] = (),
    against: str | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Score a system on the test newcomers, and return a table like that of `results`.

    `system` is a label or a callable of yours. In its place, `replies` names a file of replies, or
    one for each seed. `against` adds a rival's row and a paired test. The `options` are the other
    flags of `friendshot evaluate`, such as `name`, `friends`, `backbone`, `quick` and `replace`.
    The scores are stored, except with `quick`, `validation`, `alpha` or `steps`.
    """
    from core.evaluation import evaluate as evaluation  # its libraries take seconds to import
    from core.evaluation import report, workers

    paths = list(map(Path, _several(replies)))
    request = evaluation.Request(system=system, replies=paths, against=against, **options)
    with _working_on(corpus) as opened, workers.in_this_process():
        scored = evaluation.evaluate(opened, request)
    labels = list(scored.replies)
    return report.select(scored, labels, against=labels[-1] if against else None).frame()


def results(
    corpus: Corpus | str,
    systems: str | Sequence[str] = (),
    metrics: str | Sequence[str] = (),
    *,
    against: str | None = None,
    backbone: str = "small",
    out: str | Path | None = None,
) -> pd.DataFrame:
    """Give stored scores, with a row for each system, by default all that have been scored.

    The columns are `name`, `signature`, and for each metric, such as `bpb`: its value, `bpb_low`
    and `bpb_high`. `against` adds `bpb_difference` and `bpb_p`, from the paired test with that
    system, and seeds add `bpb_sd`. `out` also writes the table, as a `.tex` or a `.csv` file.
    """
    from core.evaluation import report

    stored = report.stored(corpus if isinstance(corpus, str) else corpus.name, backbone)
    selection = report.select(stored, _several(systems), _several(metrics), against, backbone)
    if out:
        selection.write(Path(out))
    return selection.frame()


@contextmanager
def _working_on(corpus: Corpus | str) -> Iterator[Corpus]:
    """Open a corpus that has a split, and keep it from being replaced or deleted meanwhile."""
    opened = load_corpus(corpus) if isinstance(corpus, str) else corpus
    opened.require_split()
    with locks.using(opened.name):
        opened.require_stored()
        yield opened


def _several(given: str | Path | Sequence[Any]) -> list[Any]:
    return [given] if isinstance(given, str | Path) else list(given)
