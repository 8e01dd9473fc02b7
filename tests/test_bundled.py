"""The checkpoints and results that ship, and the pages of the manual that use them."""

import re

import numpy as np
import pytest

from core import workspace
from core.evaluation import plan, scores, tables
from core.evaluation import results as stored
from core.importing.sources import load_corpus
from core.learning import checkpoint
from core.systems.loading import load_system
from core.systems.recipe import CONTEXT_MODELS, TABLE_1
from core.systems.recipes import RECIPES, listed
from tests.support import ROOT

pytestmark = pytest.mark.xdist_group("bundled")
WEIGHTS = {
    "chitchat": (*listed(TABLE_1, CONTEXT_MODELS), "friend-memory"),
    "plays": ("transformer", "paml", "pcm-ta", "friend-memory"),
}


@pytest.fixture(scope="module")
def chitchat():
    return load_corpus("chitchat")


@pytest.fixture(scope="module")
def results():
    return {corpus: stored.load(corpus) for corpus in (*WEIGHTS, "synthetic")}


@pytest.mark.parametrize("name", WEIGHTS["chitchat"])
def test_the_weights_still_give_the_bundled_statistics(chitchat, results, name):
    """This fails if a change to the data or the model silently outdates the weights."""
    system, speakers = load_system(chitchat, name), chitchat.newcomers[:3]
    kept = results["chitchat"].replies[name]
    kept = kept.where(np.isin(kept.speakers, speakers)).statistics["likelihood"][:, 0]
    now = scores.likelihood(system, speakers).statistics["likelihood"][:, 0]
    assert system.bundled and (now[:, 1:] == kept[:, 1:]).all()
    # Loose enough for statistics that were stored on a processor with bf16.
    assert now[:, 0] == pytest.approx(kept[:, 0], abs=0.4)
    assert now[:, 0].sum() == pytest.approx(kept[:, 0].sum(), rel=0.001)


def test_the_bundled_replies_give_the_bundled_statistics(chitchat, results):
    kept = results["chitchat"].replies["pcm-ta"]
    newcomers = list(map(chitchat.newcomer, chitchat.newcomers))
    first_seed = [replies[:1] for replies in kept.written]
    now = scores.on_text(chitchat, chitchat.newcomers, newcomers, first_seed)
    for name, rows in now.items():
        np.testing.assert_allclose(rows, kept.statistics[name][:, :1], atol=1e-4, err_msg=name)


@pytest.mark.parametrize("corpus", WEIGHTS)
def test_every_system_has_all_its_results(results, corpus):
    found = results[corpus]
    for name in plan.SYSTEMS:
        for kind, label in plan.jobs(name, bool(RECIPES[name].aggregator), shots=10):
            assert label in getattr(found, kind)
        assert found.replies[name].whole and found.replies[name].newcomers == 150


@pytest.mark.parametrize("corpus", WEIGHTS)
def test_the_scored_weights_had_the_same_start_and_settings(results, corpus):
    def card(name):
        return checkpoint.read(workspace.BUNDLED / corpus / name).card

    for name in (*WEIGHTS[corpus], *plan.PRETRAINED):
        start = RECIPES[name].start
        assert card(name).digest == results[corpus].origins[name].digest
        assert card(name).start == (start and card(start).digest)
        assert card(name).config == card("pcm-ta").config


def test_the_transformer_reaches_its_bits_per_byte(results):
    assert 1 < results["chitchat"].replies["transformer"].estimate("bpb").value <= 1.65


def test_the_folder_is_within_its_limit():
    assert sum(file.stat().st_size for file in workspace.BUNDLED.rglob("*")) < 90e6


def test_the_tables_in_the_manual_are_those_of_the_bundled_results(results):
    page = (ROOT / "docs" / "results.md").read_text("utf-8")
    shown = re.findall(r"<!-- (\w+) ([\w-]+) -->\n\n((?:\|.*\n)+)", page)
    made = {(c, t.key): t.markdown() for c, found in results.items() for t in tables.tables(found)}
    assert len(shown) == page.count("<!--") > 0
    for corpus, key, text in shown:
        assert text == made[corpus, key]


@pytest.mark.parametrize("page", ["README.md", "docs/usage.md"])
def test_the_python_example_runs(page, capsys):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    exec(example, {})
    assert re.search(r"[a-z]{2,}", capsys.readouterr().out)


@pytest.mark.parametrize("baseline", ["paml", "transformer-f", "pcm-ta@strangers"])
def test_on_the_plays_friends_put_pcm_ta_ahead_beyond_noise(results, baseline):
    found = results["plays"].replies
    assert found["pcm-ta"].gain(found[baseline]).low > 0


@pytest.mark.parametrize(("corpus", "percent"), [("plays", 8), ("chitchat", 1.5)])
def test_the_friend_memory_is_ahead_of_all_of_table_1(results, corpus, percent):
    found = results[corpus].replies
    assert (
        min(found["friend-memory"].gain(found[name]).value for name in listed(TABLE_1)) >= percent
    )


def test_on_the_plays_lm_friends_owes_some_of_its_lead_to_real_friends(results):
    found = results["plays"].replies
    for other in ("pcm-ta", "lm-prompt", "lm-friends@strangers", "lm-friends@none"):
        assert found["lm-friends"].gain(found[other], "bpb").low > 0
