"""Puts a model together from the parts that its recipe holds."""

import torch

from core.data.corpus import Corpus
from core.models.aggregator import Aggregator
from core.models.conditioning import ConditioningModule
from core.models.memory import MemoryNetworks
from core.models.pcm import Model
from core.settings import Config
from core.systems.recipe import Recipe


def build(recipe: Recipe, config: Config, corpus: Corpus, tokenizer_spec: str = "") -> Model:
    """A model with random weights, the same for the same seed."""
    rng, speakers = torch.Generator().manual_seed(config.seed), len(corpus.training_speakers)
    backbone = recipe.backbone.load()(corpus, config, tokenizer_spec, rng)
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
    return model


def start_vectors(recipe: Recipe, config: Config, corpus: Corpus, model: Model) -> None:
    """Give the speaker vectors of a model that has no start the values that its recipe asks for."""
    if model.aggregator and recipe.vectors:
        model.aggregator.vectors.data.copy_(recipe.vectors.load()(corpus, config, model))
