"""The method works where it must: on communities in which friends share a dialect."""

from dataclasses import replace

import pytest

from core.evaluation.scores import likelihood
from core.importing.sources import load_corpus
from core.systems import recipe, training
from core.systems.loading import load_system
from core.systems.planning import Request
from tests.support import CPU

pytestmark = pytest.mark.xdist_group("friends")
BUDGET = {"preset": "tiny", "steps": 50, "validations": 1}
# Less of the search, for all.
EFFORT = replace(recipe.EFFORTS["small"], alphas=(0.04,), most_steps=3, validation_newcomers=12)
BASELINES = ("paml", "transformer-f")


@pytest.fixture(scope="module")
def scores():
    corpus, found = load_corpus("synthetic"), {}
    speakers = corpus.newcomers[::3]
    for name in (*BASELINES, "pcm-ta"):
        with pytest.MonkeyPatch.context() as patch:
            patch.setitem(recipe.EFFORTS, "small", EFFORT)
            training.train(corpus, Request(name, BUDGET), CPU)
        system = load_system(corpus, name, device="cpu")
        found[name] = likelihood(system, speakers)
    return found | {"strangers": likelihood(system, speakers, "strangers")}


@pytest.mark.parametrize("baseline", BASELINES)
def test_friends_give_a_lead_beyond_noise(scores, baseline):
    assert scores["pcm-ta"].minus(scores[baseline], "ppl").high < 0


@pytest.mark.parametrize("baseline", BASELINES)
def test_strangers_take_the_lead_away(scores, baseline):
    assert scores["strangers"].minus(scores[baseline], "ppl").high > 0
