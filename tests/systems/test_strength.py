"""Persona strength: base + strength × (persona - base), among plausible tokens."""

import math

import pytest
import torch

from core.errors import UserError
from core.models import sampling
from friendshot import Newcomer, Pair, load_system
from tests.support import train

QUERIES = ["hi", "how was the film?", "what now", "and you?"]


def first_log_probs(persona, monkeypatch, strength):
    seen, pick = [], sampling.sample
    with monkeypatch.context() as patch:
        patch.setattr(sampling, "sample", lambda *given: seen.append(given[0][0]) or pick(*given))
        persona.reply(QUERIES[1], strength=strength)
    return seen[0].log_softmax(0)


def test_the_probabilities_are_the_formulas_among_plausible_tokens(town, system, monkeypatch):
    persona = system.persona(town.newcomer(town.newcomers[0]), steps=3, alpha=0.3)
    own = first_log_probs(persona, monkeypatch, 1)
    base = first_log_probs(system.persona(Newcomer()), monkeypatch, 1)
    found, plausible = first_log_probs(persona, monkeypatch, 3), own > own.max() + math.log(0.1)
    assert torch.equal(found.isfinite(), plausible) and 1 < plausible.sum() < len(own) - 2
    expected = (base + 3 * (own - base))[plausible].log_softmax(0)
    torch.testing.assert_close(found[plausible], expected, atol=1e-4, rtol=0)


def test_a_token_that_the_reply_has_is_not_made_likelier_again():
    def fixed(*probabilities):
        return lambda replies: torch.tensor([probabilities]).log()

    def ratios_after(*written):
        replies = sampling.Unfinished(None, torch.tensor([written], dtype=torch.long))
        (logits,) = sampling.contrast(fixed(0.4, 0.4, 0.2), fixed(0.2, 0.4, 0.4), 3, replies)
        return (logits - logits[1]).exp().tolist()

    assert ratios_after() == ratios_after(2) == pytest.approx([4, 1, 0.125])
    assert ratios_after(0, 2, 0) == pytest.approx([1, 1, 0.125])


def test_zero_is_the_system_that_knows_nobody(town, system):
    persona = system.persona(town.newcomer(town.newcomers[0]), steps=3, alpha=0.3)
    pairs, seeds = [Pair(query, "") for query in QUERIES], range(len(QUERIES))
    base = system.persona(Newcomer()).replies(pairs, seeds)
    assert persona.replies(pairs, seeds, strength=0) == base != persona.replies(pairs, seeds)


@pytest.mark.parametrize("name", ["friend-memory", "seq2seq", "vhucm-f-sn", "lm-prompt"])
def test_a_strong_reply_is_the_same_alone_together_and_streamed(town, home, tiny_lm, name):
    train(town, name, lm=tiny_lm)
    persona = load_system(town, name, device="cpu").persona(town.newcomer(town.newcomers[0]))
    alone = [persona.reply(query, seed=n, strength=3) for n, query in enumerate(QUERIES)]
    assert persona.replies([Pair(query, "") for query in QUERIES], range(4), strength=3) == alone
    assert all(alone) and [*persona.stream(QUERIES[0], strength=3)][-1] == alone[0]


@pytest.mark.parametrize("strength", [-1, 11, math.nan])
def test_a_strength_out_of_range_is_refused(town, system, strength):
    with pytest.raises(UserError, match="from 0 to 10"):
        system.persona(Newcomer()).reply("hi", strength=strength)
