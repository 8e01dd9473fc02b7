"""Opens a system by its label: `pcm-ta` for its default run, or `pcm-ta:tag` or `pcm-ta:3`."""

from collections.abc import Iterable
from contextlib import suppress

import torch

from core import download
from core.data.corpus import Corpus
from core.errors import Unusable, UserError
from core.kernels.device import pick_device
from core.learning import checkpoint
from core.learning.checkpoint import Checkpoint
from core.models.aggregator import Aggregator
from core.models.conditioning import ConditioningModule
from core.models.memory import MemoryNetworks
from core.models.pcm import Model
from core.settings import Config
from core.systems.condition import Condition
from core.systems.model_system import ModelSystem
from core.systems.recipe import PRETRAINED, Recipe
from core.systems.recipes import listed, on_backbone, recipe, recipe_of, refuse_unused_lm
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
    refuse_unused_lm(lm, [label])
    if recipe(system).is_voice:
        return Voice.on(corpus, system, lm, device)
    return open_run(corpus, run, device) if run else Retrieval.on(corpus, system)


def label_of(run: Run) -> str:
    return str(Condition(run.system, run.name))


def locate(corpus: Corpus, label: str) -> Run | None:
    """Find the run that a label names, or return None for a system that has nothing to train.

    Raises UserError if there is no such run, or if the label has a control.
    """
    named = Condition.parse(label)
    system = named.system
    if named.control:
        raise UserError(f"Name the system as {named.plain}. A control belongs to the newcomer.")
    if not (recipe(system).trainable or named.run):
        return None
    if named.run:
        return runs.named_run(corpus.name, system, named.run)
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
    card, config = saved.card, entry.config(saved.card.config)
    if card.revision and card.revision != download.revision(config.lm):
        raise run.unusable(f"was trained on another revision of {config.lm} ({card.revision})")
    model = build(entry, config, corpus, saved.tokenizer)
    try:
        model.load_state_dict(saved.weights, strict=entry.has_weights)
    except RuntimeError as error:
        raise run.unusable("has weights that don't fit its card") from error
    model.move(pick_device(device))
    system = ModelSystem(card, corpus, run, model)
    return system.for_batches() if model.backbone.always_batched else system


def build(recipe: Recipe, config: Config, corpus: Corpus, tokenizer: str | None = None) -> Model:
    """Make a recipe's model with its initial weights, which are the same for the same seed.

    `tokenizer` is that of a checkpoint whose weights are to be loaded. Without one, the model is
    new, and so the corpus gives it a tokenizer and any initial speaker vectors.

    `core/parts.py` names the class that each part loads. A head's backbone is `FrozenStates` and
    its network `Head`, and a small model's are by default `TiedTable` and `Transformer`.
    """
    rng, speakers = torch.Generator().manual_seed(config.seed), len(corpus.training_speakers)
    backbone = recipe.backbone.load()(corpus, config, tokenizer or "", rng)
    conditioning = recipe.conditioning.load() if recipe.conditioning else ConditioningModule
    with torch.random.fork_rng(devices=[]):  # a plug-in's ordinary modules draw from torch's own
        torch.default_generator.manual_seed(config.seed)
        network = recipe.network.load()(backbone, conditioning, config, rng)
        if recipe.wide:
            as_many_as = Aggregator(speakers, config, rng)
            network.widen(sum(weight.numel() for weight in as_many_as.parameters()), rng)
        aggregator = recipe.prior.load()(speakers, config, rng) if recipe.prior else None
        memory = MemoryNetworks(rng) if recipe.memory else None
        model = Model(
            backbone, network, aggregator, memory, recipe.self_embedding, recipe.adapts_ta
        )
        if recipe.objective and recipe.objective.inner_step:
            model.inner_step = recipe.objective.inner_step(list(model.phi()), config)
    if recipe.biases_logits:
        network.bias_by(aggregator)
    for weight in model.conversation_weights():
        weight.requires_grad_(config.lr > 0)
    if aggregator and not config.vector_lr and (recipe.on_episodes or not recipe.objective):
        aggregator.vectors.requires_grad_(False)
    if aggregator and recipe.vectors and tokenizer is None:
        aggregator.vectors.data.copy_(recipe.vectors.load()(corpus, config, model))
    return model


def read(corpus: Corpus, run: Run) -> Checkpoint:
    """Read a run's checkpoint. Raises Unusable if its corpus, system or plug-in's code differs."""
    saved = checkpoint.read(run)
    if saved.card.fingerprint != corpus.fingerprint:
        raise run.unusable(f"was made for another corpus, or another version of {corpus.name}")
    if saved.card.system != run.system:
        raise run.unusable(f"holds another system, not {run.system}")
    if not recipe(run.system).has_code_of(saved.card.config):
        raise run.unusable("was trained before its plug-in's code changed")
    return saved


def trained_systems(corpus: Corpus) -> list[str]:
    """The ids of the systems that have a checkpoint on this corpus, even a damaged or stale one."""
    return [system for system in listed(backbone=None) if runs.saved_runs(corpus.name, system)]


def with_other_runs(corpus: Corpus, systems: Iterable[str]) -> list[str]:
    """Each id, and after it the labels of its other finished runs, as in `pcm-ta:seed1`."""
    labels = []
    for system in systems:
        labels.append(system)
        with suppress(Unusable):  # opening the system will name the damage
            default = runs.default_run(corpus.name, system, corpus.fingerprint)
            for run in runs.saved_runs(corpus.name, system):
                if run != default and run.finished and run.card().fingerprint == corpus.fingerprint:
                    labels.append(label_of(run))
    return list(dict.fromkeys(labels))


def usual_label(corpus: Corpus, label: str) -> str:
    """The canonical label of a run: the bare id for a default run, else `id:tag` or `id:number`."""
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
    """Copy a finished run of the workspace into `checkpoints/`, compactly, and return the copy."""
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
