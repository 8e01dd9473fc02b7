"""Opens a system by its name: `pcm-ta` for its default run, or `pcm-ta:tag` or `pcm-ta:3`."""

from collections.abc import Iterable
from contextlib import suppress

import torch

from core import download
from core.data.corpus import Corpus
from core.errors import Unusable, UserError
from core.kernels.device import pick_device
from core.learning import checkpoint
from core.learning.checkpoint import Checkpoint
from core.systems import building
from core.systems.condition import Condition
from core.systems.model_system import ModelSystem
from core.systems.recipes import (
    PRETRAINED,
    listed,
    on_backbone,
    recipe,
    recipe_of,
    refuse_unused_lm,
)
from core.systems.retrieval import Retrieval
from core.systems.system import System
from core.systems.voice import Voice
from core.workspace import runs
from core.workspace.runs import Run


def load_system(
    corpus: Corpus,
    system: str = "pcm-ta",
    *,
    backbone: str = "small",
    device: str = "auto",
    lm: str | None = None,
) -> System:
    """Open a system: by its id for the default run, or as `id:run` with a run's tag or number.

    With `backbone="pretrained"`, a Transformer of the paper is a head on a frozen language model.
    `lm` is the language model of `voice`: a name on the Hugging Face hub, or a folder.
    """
    label = on_backbone(system, backbone)
    run, system = locate(corpus, label), Condition.parse(label).system
    refuse_unused_lm(lm, recipe(system).takes_any_lm)
    if recipe(system).takes_any_lm:
        return Voice.on(corpus, system, lm, device)
    return open_run(corpus, run, device) if run else Retrieval.on(corpus, system)


def label_of(run: Run) -> str:
    return str(Condition(run.system, run.names[0]))


def locate(corpus: Corpus, label: str) -> Run | None:
    """The run that a label names. A floor has none."""
    named = Condition.parse(label)
    system = named.system
    if named.control:
        raise UserError(f"Name the system as {named.plain}. A control belongs to the newcomer.")
    if named.run:
        recipe(system)
        return runs.named_run(corpus.name, system, named.run)
    if recipe(system).writer:
        return None
    if not (saved := runs.saved_runs(corpus.name, system)):
        corpus.require_split()
        problem = f"{system} has not been trained on {corpus.name}"
        if runs.saved_runs(corpus.name, head := on_backbone(system, PRETRAINED)):
            problem += f" with the small backbone, only with the pretrained one, as {head}"
        raise Unusable(f"{problem}.", corpus.name, system)
    # Opening one that was made for another version of the corpus will say so.
    return runs.default_run(corpus.name, system, corpus.fingerprint) or saved[0]


@torch.inference_mode(False)
def open_run(corpus: Corpus, run: Run, device: str) -> ModelSystem:
    saved, entry = read(corpus, run), recipe(run.system)
    if (wanted := saved.card.revision) and download.revision(
        lm := saved.card.config["lm"]
    ) != wanted:
        raise run.unusable(f"was trained on another revision of {lm} ({wanted})")
    model = building.build(entry, entry.config(saved.card.config), corpus, saved.tokenizer)
    try:
        model.load_state_dict(saved.weights, strict=entry.has_weights)
    except RuntimeError as error:
        raise run.unusable("has weights that don't fit its card") from error
    model.move(pick_device(device))
    system = ModelSystem(saved.card, corpus, run, model)
    return system.for_batches() if model.backbone.always_batched else system


def read(corpus: Corpus, run: Run) -> Checkpoint:
    saved = checkpoint.read(run)
    if saved.card.fingerprint != corpus.fingerprint:
        raise run.unusable(f"was made for another corpus, or another version of {corpus.name}")
    if saved.card.system != run.system:
        raise run.unusable(f"holds another system, not {run.system}")
    if not recipe(run.system).has_code_of(saved.card.config):
        raise run.unusable("was trained before its plug-in's code changed")
    return saved


def trained_systems(corpus: Corpus) -> list[str]:
    """The ids of the systems that have a checkpoint, whether or not it is sound."""
    return [system for system in listed(backbone=None) if runs.saved_runs(corpus.name, system)]


def _other_runs(corpus: Corpus, system: str) -> list[str]:
    """The labels, as in `pcm-ta:seed1`, of a system's finished runs beside its default one."""
    labels = []
    with suppress(Unusable):  # opening the system will name the damage
        default = runs.default_run(corpus.name, system, corpus.fingerprint)
        for run in runs.saved_runs(corpus.name, system):
            if run != default and run.finished and run.card().fingerprint == corpus.fingerprint:
                labels.append(label_of(run))
    return list(dict.fromkeys(labels))


def with_other_runs(corpus: Corpus, systems: Iterable[str]) -> list[str]:
    """Each id, and after it the labels of its other runs."""
    return [label for system in systems for label in (system, *_other_runs(corpus, system))]


def usual_label(corpus: Corpus, label: str) -> str:
    """The spelling that `with_other_runs` has for a run, whichever of its names is given."""
    named = Condition.parse(label)
    if not (named.run and (run := locate(corpus, label))):
        return str(named)
    return named.system if run == locate(corpus, named.system) else label_of(run)


def can_reply(corpus: Corpus, label: str) -> bool:
    """Whether a system has what it needs: a checkpoint, and any model that has to be downloaded."""
    try:
        run = locate(corpus, label)
        model = recipe_of(label).language_model(run.card().config if run else {})
    except UserError:
        return False
    return not model or download.is_here(model)


def bundle(corpus: Corpus, label: str) -> Run:
    """Copy a finished run of the workspace into `checkpoints/`, in the compact form."""
    run = locate(corpus, label)
    if not run or run.bundled or not run.finished:
        system = Condition.parse(label).system
        raise Unusable(f"{label} is no finished run of the workspace.", corpus.name, system)
    target, saved = Run(corpus.name, run.system), read(corpus, run)
    with suppress(Unusable):
        if target.card().digest == saved.card.digest:  # it was only tuned again
            target.write_card(saved.card)
            return target
    checkpoint.store_dependants_whole(target.folder)
    checkpoint.write(target, saved, compact=True)
    if (start := recipe(run.system).start) and Run(corpus.name, start).has_checkpoint:
        checkpoint.store_difference(target.folder, Run(corpus.name, start).folder)
    if log := run.log():
        target.write_log(log)
    return target
