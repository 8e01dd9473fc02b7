"""The built-in logit processors. Each gives a persona a function that reweights its logits."""

from functools import lru_cache, partial

import numpy as np
from torch import Tensor

from core.models.counts import corpus_ngrams
from core.models.head import fit_bias_map
from core.systems.model_system import ModelPersona, ModelSystem, Process

_MOST_SPEAKERS = 4000  # the busiest, to whom the logit bias is fitted


def logit_bias(system: ModelSystem, persona: ModelPersona, strength: float) -> Process:
    """Bias the logits towards the words that speakers with the persona's h_s say."""
    h = persona.state.h
    assert h is not None
    bias = strength * h.float() @ _bias_map(system).to(h.device)
    return lambda logits, positions: logits + bias


def sharpness(system: ModelSystem, persona: ModelPersona, strength: float) -> Process:
    """Multiply the logits by a factor, which softens a model that is surer than it should be."""
    return lambda logits, positions: strength * logits.float()


def ngrams(system: ModelSystem, persona: ModelPersona, strength: float) -> Process:
    """Blend the logits with a 4-gram model of the corpus."""
    tokens = system.tokens
    model = corpus_ngrams(tokens.corpus, tokens.tokenizer, tokens.max_tokens)
    return partial(model.blend, strength=strength)


@lru_cache(2)
def _bias_map(system: ModelSystem) -> Tensor:
    counts = system.tokens.word_counts()
    busiest = np.argsort(-counts.sum(1), kind="stable")[:_MOST_SPEAKERS]
    h = system.embeddings([system.corpus.speakers[number] for number in busiest])
    assert h is not None
    return fit_bias_map(h, counts[busiest])
