"""Models of a few dozen tokens, which need no corpus."""

from types import SimpleNamespace
from unittest.mock import patch

import torch

from core.data.tokenizer import END
from core.models.backbone import TiedTable
from core.models.conditioning import ConditioningModule
from core.models.pcm import Model
from core.systems.recipes import RECIPES
from tests.learning.reference import TextbookWeights
from tests.support import configure


def small_model(system, vocabulary, **shape):
    """The system's conversation model in double precision, and its own weights."""
    recipe, config = RECIPES[system], configure(**shape)
    rng = torch.Generator().manual_seed(0)
    tokenizer = SimpleNamespace(size=vocabulary, end=END)
    with patch("core.models.backbone.corpus_tokenizer", return_value=tokenizer):
        backbone = TiedTable(None, config, "", rng)
    conditioning = recipe.conditioning.load() if recipe.conditioning else ConditioningModule
    network = recipe.network.load()(backbone, conditioning, config, rng)
    model = Model(backbone, network).double()
    return model, TextbookWeights({weight: weight for weight in model.parameters()})
