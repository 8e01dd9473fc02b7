"""The checkpoints and results that ship, and the pages of the manual that use them.

The tests that are marked `release` hold the manual's conclusions, which an honest retraining may
overturn. `make release-check` runs them, and `make test` does not.
"""

import re

import numpy as np
import pytest

from core import download, workspace
from core.cli import main
from core.errors import UserError
from core.evaluation import plan, scores
from core.evaluation import results as stored
from core.evaluation.reproduce import bundled_settings
from core.evaluation.seeds import pooled
from core.importing.sources import load_corpus
from core.settings import resolve
from core.systems.condition import Condition
from core.systems.hyperparameters import hyperparameters
from core.systems.loading import load_system
from core.systems.recipe import ABLATIONS, CONTEXT_MODELS, RETRIEVERS, TABLE_1
from core.systems.recipes import RECIPES, listed
from core.workspace.runs import BUNDLED, named_run
from docs import figures
from tests.support import ROOT

pytestmark = pytest.mark.xdist_group("bundled")
WEIGHTS = {
    "chitchat": (*listed(TABLE_1, CONTEXT_MODELS), "friend-memory"),
    "plays": ("transformer", "transformer-f", "paml", "pcm-ta", "friend-memory"),
}
IN_PAPER = {"chitchat": listed(TABLE_1), "plays": listed(TABLE_1, ABLATIONS)}
PRETRAINED = [name for name in listed() if RECIPES[name].effort.slow_steps]
HEADS = {
    corpus: [name for name in listed(*groups, backbone="pretrained") if RECIPES[name].twin]
    for corpus, groups in [
        ("chitchat", (TABLE_1, ABLATIONS)),
        ("plays", (TABLE_1, ABLATIONS)),
        ("classics", (TABLE_1,)),
    ]
}
NEWCOMERS = {"chitchat": 150, "plays": 150, "classics": 60}


@pytest.fixture(scope="module")
def chitchat():
    return load_corpus("chitchat")


def downloaded(name, request, tmp_path_factory):
    """In a workspace of its own, as other tests need one that lacks it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FRIENDSHOT_HOME", str(tmp_path_factory.mktemp(name)))
        if folder := request.config.getoption(f"--{name}"):
            assert main(["import", folder, "--name", name]) == 0
        try:
            return load_corpus(name)
        except UserError as error:
            pytest.skip(str(error))


@pytest.fixture(scope="module")
def plays(request, tmp_path_factory):
    return downloaded("plays", request, tmp_path_factory)


@pytest.fixture(scope="module")
def classics(request, tmp_path_factory):
    return downloaded("classics", request, tmp_path_factory)


@pytest.fixture(scope="module")
def bundled():
    return {corpus: stored.load(corpus) for corpus in (*HEADS, "synthetic")}


@pytest.fixture(scope="module")
def results(bundled):
    return {corpus: found.on("small") for corpus, found in bundled.items()}


@pytest.fixture(scope="module")
def heads(bundled):
    return {corpus: pooled(bundled[corpus]).on("pretrained") for corpus in WEIGHTS}


@pytest.mark.parametrize(
    ("corpus", "label"), [(c, s) for c in WEIGHTS for s in (*WEIGHTS[c], "pcm-ta@strangers")]
)
def test_the_weights_still_give_the_bundled_statistics(request, results, corpus, label):
    """This fails if a change to the data or the model silently outdates the weights."""
    condition = Condition.parse(label)
    system = load_system(request.getfixturevalue(corpus), condition.system)
    speakers, kept = system.corpus.newcomers[:3], results[corpus].replies[label]
    kept = kept.where(np.isin(kept.speakers, speakers)).statistics["likelihood"][:, 0]
    now = scores.likelihood(system, speakers, condition.friends).statistics["likelihood"][:, 0]
    assert system.bundled and (now[:, 1:] == kept[:, 1:]).all()
    # Loose enough for statistics that were stored on a processor with bf16.
    assert now[:, 0] == pytest.approx(kept[:, 0], abs=0.4)
    assert now[:, 0].sum() == pytest.approx(kept[:, 0].sum(), rel=0.001)


@pytest.mark.release
def test_scored_afresh_on_the_plays_pcm_ta_beats_its_rivals_and_itself_among_strangers(plays):
    ours, speakers = load_system(plays, "pcm-ta"), plays.newcomers[::4]
    with_friends = scores.likelihood(ours, speakers)
    assert not ours.card.processors
    assert with_friends.gain(scores.likelihood(ours, speakers, "strangers")).low > 0
    for rival in ("paml", "transformer-f"):
        assert with_friends.gain(scores.likelihood(load_system(plays, rival), speakers)).low > 0


@pytest.mark.parametrize("corpus", HEADS)
def test_on_the_real_model_the_heads_still_give_the_bundled_statistics(request, bundled, corpus):
    if not download.is_here(download.DEFAULT_MODEL):
        pytest.skip("needs `friendshot download`")
    opened = request.getfixturevalue(corpus)
    speakers, found = opened.newcomers[:1], bundled[corpus].replies
    for name in HEADS[corpus]:
        kept = found[name].where(np.isin(found[name].speakers, speakers))
        now = scores.likelihood(load_system(opened, name), speakers)
        assert now.value("bpb") == pytest.approx(kept.value("bpb"), rel=0.004), name


@pytest.mark.parametrize("corpus", HEADS)
def test_the_heads_have_equal_budgets_and_all_their_scores(bundled, corpus):
    found = bundled[corpus]
    assert not found.unequal_settings(HEADS[corpus])
    for name in HEADS[corpus]:
        card = named_run(corpus, name, BUNDLED).card()
        assert found.origins[name].is_of(card) and card.search == RECIPES[name].effort.search
        assert hyperparameters(name, card.config) == hyperparameters(name, resolve({}))
        assert found.replies[name].whole and found.replies[name].newcomers == NEWCOMERS[corpus]
        for kind, condition in plan.jobs(name, shots=10):
            if kind != "strength" or corpus == "plays":  # as docs/results.md says
                assert str(condition) in getattr(found, kind)


@pytest.mark.parametrize("corpus", HEADS)
def test_voice_and_the_retrieval_baselines_have_all_their_scores(bundled, corpus):
    for name in ("voice", *listed(RETRIEVERS)):
        for _, condition in plan.jobs(name, shots=10):
            result = bundled[corpus].replies[str(condition)]
            assert result.newcomers == NEWCOMERS[corpus]
            assert name == "voice" or not any(result.written)  # which would be the corpus's text


@pytest.mark.release
def test_on_chitchat_pcm_ta_is_not_behind_paml_beyond_noise(results):
    found = results["chitchat"].replies
    assert found["pcm-ta"].gain(found["paml"]).high > 0


@pytest.mark.release
def test_pcm_tas_head_leads_both_baselines_on_the_plays(heads):
    found = heads["plays"].replies
    for rival in ("paml", "transformer-f"):
        gain = found["pcm-ta"].gain(found[rival])
        assert gain.value >= 1.5 and gain.low > 0
        assert 0 < found["pcm-ta"].same_replies(found[rival]) < 1500


@pytest.mark.release
def test_on_chitchat_friends_do_pcm_tas_head_no_harm(heads):
    found = heads["chitchat"].replies
    assert found["pcm-ta"].gain(found["pcm-ta@none"]).high > 0
    for rival in ("transformer", "transformer-f", "transformer-wide-f", "paml"):
        assert found["pcm-ta"].gain(found[rival]).value > -0.5


@pytest.mark.release
def test_no_ablations_head_has_diverged(heads):
    found = heads["plays"].replies
    for name in listed(ABLATIONS):
        assert found[name].gain(found["transformer"]).low > 0, name


def test_the_bundled_replies_give_the_bundled_statistics(chitchat, results):
    kept = results["chitchat"].replies["pcm-ta"]
    newcomers = list(map(chitchat.newcomer, chitchat.newcomers))
    first_seed = [replies[:1] for replies in kept.written]
    now = scores.on_text(chitchat, chitchat.newcomers, newcomers, first_seed)
    for name, rows in now.items():
        np.testing.assert_allclose(rows, kept.statistics[name][:, :1], atol=1e-4, err_msg=name)


@pytest.mark.parametrize("corpus", WEIGHTS)
def test_every_system_is_scored_on_all_newcomers(results, corpus):
    unscored = {"pcm-ta-bias", *(listed(ABLATIONS) if corpus == "chitchat" else ())}
    for name in {*listed()} - unscored:
        found = results[corpus].replies[name]
        assert found.whole and found.newcomers == 150 and "style_match" in found.metrics


@pytest.mark.parametrize("corpus", WEIGHTS)
def test_the_papers_systems_have_equal_budgets_and_no_output_bias(results, corpus):
    found = results[corpus]
    assert not found.unequal_settings(IN_PAPER[corpus])
    assert not any(found.origins[name].processors for name in IN_PAPER[corpus])


@pytest.mark.parametrize("corpus", WEIGHTS)
def test_the_small_systems_have_all_their_controls(results, corpus):
    for name in {*IN_PAPER[corpus], *WEIGHTS[corpus], *listed(RETRIEVERS)}:
        for kind, condition in plan.jobs(name, shots=10):
            assert str(condition) in getattr(results[corpus], kind)


@pytest.mark.parametrize("corpus", WEIGHTS)
def test_the_scores_are_those_of_the_bundled_weights(results, corpus):
    for name in (*WEIGHTS[corpus], *PRETRAINED):
        card = named_run(corpus, name, BUNDLED).card()
        assert card.digest == results[corpus].origins[name].digest


@pytest.mark.parametrize(("corpus", "changes"), [("plays", {}), ("chitchat", {"lr": 3e-5})])
def test_reproduce_takes_the_settings_of_the_bundled_baselines(corpus, changes):
    assert bundled_settings(corpus) == {"preset": "demo", **changes}


@pytest.mark.parametrize("name", listed(TABLE_1))
def test_no_run_on_chitchat_needs_a_setting_of_its_own(chitchat, name):
    bundled = named_run("chitchat", name, BUNDLED).card().config
    usual = resolve({}, chitchat.training_pairs) | RECIPES[name].fixed
    assert hyperparameters(name, bundled) == hyperparameters(name, usual)


def test_training_pcm_ta_on_the_plays_by_default_has_the_bundled_budget():
    bundled = named_run("plays", "pcm-ta", BUNDLED).card().config
    assert hyperparameters("pcm-ta", bundled) == hyperparameters("pcm-ta", resolve({}))


@pytest.mark.release
def test_the_transformer_reaches_its_bits_per_byte(results):
    assert 1 < results["chitchat"].replies["transformer"].estimate("bpb").value <= 1.65


def test_the_folder_is_within_its_limit():
    assert sum(file.stat().st_size for file in workspace.BUNDLED.rglob("*")) < 110e6


def test_the_tables_in_the_manual_are_those_of_the_bundled_results():
    page = figures.PAGE.read_text("utf-8")
    blanked, count = re.subn(r"(?s)-->\n\n\|.*?<!-- end", "--><!-- end", page)
    assert 2 * count == page.count("<!--") > 0
    assert figures.with_tables(blanked) == page


def test_the_figures_in_the_manual_show_the_bundled_results(tmp_path):
    def labels(file):
        return re.findall(r">([^<>]+)</text>", file.read_text("utf-8"))

    figures.draw(tmp_path)
    for name in ("gains.svg", "friends.svg"):
        assert labels(tmp_path / name) == labels(figures.ASSETS / name) != []


@pytest.mark.parametrize("page", ["README.md", "docs/usage.md"])
def test_the_python_example_runs(page, capsys):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    exec(example, {})
    assert re.search(r"[a-z]{2,}", capsys.readouterr().out)


@pytest.mark.parametrize(
    ("corpus", "percent", "closer"),
    [("plays", 8, {"pcm-ta", "pcm-ta-no-selfemb"}), ("chitchat", 1.5, {"transformer-wide-f"})],
)
@pytest.mark.release
def test_the_friend_memory_is_ahead_of_all_of_table_1(results, corpus, percent, closer):
    """It leads all beyond noise, and all but the `closer` ones by that many percent."""
    found = results[corpus].replies
    gains = {name: found["friend-memory"].gain(found[name]) for name in listed(TABLE_1)}
    assert min(gain.low for gain in gains.values()) > 0
    assert min(gain.value for name, gain in gains.items() if name not in closer) >= percent


@pytest.mark.release
def test_on_the_plays_lm_friends_owes_some_of_its_lead_to_real_friends(results):
    found = results["plays"].replies
    for other in ("pcm-ta", "lm-prompt", "lm-friends@strangers", "lm-friends@none"):
        assert found["lm-friends"].gain(found[other], "bpb").low > 0
