"""Seeds, sweeps, and adaptation other than a run's own."""

import logging
import shutil
import statistics

import numpy as np
import pytest

from core import workspace
from core.cli import main
from core.evaluation import plan, results, scores
from core.evaluation.metrics import means
from core.evaluation.result import Result
from core.evaluation.seeds import pooled
from core.settings import resolve
from core.systems import planning, training
from core.systems.loading import load_system, locate
from core.systems.recipe import Recipe
from tests.app.pages import opened, words
from tests.support import MICRO, set_flags, train, workspace_with

pytestmark = pytest.mark.xdist_group("series")
SETTINGS = set_flags("transformer-f")
REPRODUCE = ["reproduce", "--corpus", "town", *SETTINGS]
SEEDS = [*REPRODUCE, "--systems", "transformer", "transformer-f", "random", "--seeds", "0", "1,2"]


@pytest.fixture(scope="module")
def seeded_home(town, tmp_path_factory):
    with workspace_with(town, tmp_path_factory.mktemp("seeded")) as path:
        assert main(SEEDS) == 0
    return path


@pytest.fixture
def seeded(home, seeded_home):
    shutil.copytree(seeded_home, home, dirs_exist_ok=True)


def simulated(rng, seed_sd, count):
    """A system with no edge: its seeds differ by luck, and so do its 40 speakers."""
    speakers = np.arange(40).astype(str)

    def run():
        values = rng.normal(0, seed_sd) + rng.normal(0, 1, len(speakers))
        return Result(speakers, np.ones(40, int), {"length": means(values)[:, None]}, [()] * 40)

    return Result.over_seeds({seed: run() for seed in count})


@pytest.mark.parametrize("others", [range(3), range(3, 7)])
@pytest.mark.parametrize("seed_sd", [0, 1])
def test_the_paired_test_is_seldom_fooled_by_lucky_seeds_or_speakers(seed_sd, others):
    rng = np.random.default_rng(0)
    gaps = [
        simulated(rng, seed_sd, range(3)).minus(simulated(rng, seed_sd, others), "length")
        for _ in range(150)
    ]
    assert np.mean([gap.beyond_noise for gap in gaps]) < 0.1
    assert all(gap.beyond_noise == (gap.p < 0.05) for gap in gaps)


def test_the_paired_test_finds_an_edge_that_every_seed_has():
    base = simulated(np.random.default_rng(0), 1, range(3))
    ahead = {"length": base.statistics["length"] + [0.1, 0]}
    gap = Result(base.speakers, base.friends, ahead, base.written, base.seeds).minus(base, "length")
    assert (gap.low, gap.high) == pytest.approx((0.1, 0.1))


def test_results_give_the_mean_and_sd_of_the_seeds(seeded, town, ask):
    labels = ["transformer:seed0", "transformer:seed1", "transformer:seed2"]
    each = [scores.likelihood(load_system(town, s), town.newcomers).value("ppl") for s in labels]
    report = ask("results", "--corpus", "town")
    assert list(report["systems"]) == ["transformer", "transformer-f", "random"]
    found = report["systems"]["transformer"]["ppl"]
    assert found["value"] == pytest.approx(statistics.mean(each), rel=1e-3)
    assert found["sd"] == pytest.approx(statistics.stdev(each), rel=0.05)
    assert report["seeds"]["transformer-f@3shots"] == [0, 1, 2]
    assert "sd" not in report["systems"]["random"]["bleu1"]

    pair = ask("results", "--corpus", "town", "--compare", "transformer", labels[0])
    assert pair["difference"]["ppl"]["value"] == pytest.approx(found["value"] - each[0], rel=0.05)
    assert locate(town, "transformer") == locate(town, labels[0])


def test_bundled_seeds_give_the_same_means_until_a_user_has_a_run_of_their_own(
    seeded, home, ask, tmp_path, monkeypatch
):
    monkeypatch.setattr(workspace, "BUNDLED", tmp_path / "checkpoints")
    before = ask("results", "--corpus", "town")
    ask("bundle", "--corpus", "town", "--private", "--results")
    shutil.rmtree(home / "results")
    shutil.rmtree(home / "runs")
    assert ask("results", "--corpus", "town")["seeds"] == before["seeds"]
    assert ask("results", "--corpus", "town")["systems"] == before["systems"]
    assert not pooled(results.load("town")).own
    ask(*REPRODUCE, "--systems", "transformer", "--set", "seed=7")
    assert "transformer" not in ask("results", "--corpus", "town")["seeds"]


def test_likelihoods_alone_are_measured_first_and_the_rest_by_a_later_call(home, seeded_home, ask):
    shutil.copytree(seeded_home / "runs", home / "runs")
    quick = ask(*SEEDS, "--likelihood-only")
    assert set(quick["systems"]["transformer-f"]) == {"ppl", "bpb"}
    assert not quick["controls"] and "random" not in quick["systems"]
    whole = ask(*SEEDS)["systems"]
    assert "bleu1" in whole["transformer-f"]
    assert whole["transformer-f"]["ppl"] == pytest.approx(quick["systems"]["transformer-f"]["ppl"])
    assert ask(*SEEDS, "--likelihood-only")["systems"] == whole


def test_a_mean_of_likelihoods_stands_beside_a_default_run_that_has_every_metric(
    home, seeded_home, ask
):
    shutil.copytree(seeded_home / "runs", home / "runs")
    command = [*REPRODUCE, "--systems", "transformer"]
    before = ask(*command)["systems"]["transformer"]
    after = ask(*command, "--seeds", "0,1,2", "--likelihood-only")
    assert after["systems"]["transformer"] == before
    assert after["seeds"] == {"transformer:seeds0+1+2": [0, 1, 2]}
    pair = ask("results", "--corpus=town", "--compare", "transformer:seeds0+1+2", "transformer")
    assert set(pair["difference"]) == {"ppl", "bpb"}


def test_a_second_call_has_nothing_left_to_do(seeded, ask, caplog):
    with caplog.at_level(logging.INFO):
        assert ask(*SEEDS)["systems"] == ask("results", "--corpus", "town")["systems"]
    assert len(caplog.messages) == 1


def test_a_later_seed_joins_the_mean_and_other_settings_leave_it_alone(seeded, ask):
    ask(*REPRODUCE, "--systems", "transformer", "--seeds", "3")
    assert ask("results", "--corpus", "town")["seeds"]["transformer"] == [0, 1, 2, 3]
    ask(*REPRODUCE, "--systems", "transformer", "--set", "steps=3", "--seeds", "0", "1")
    means = ask("results", "--corpus", "town")["seeds"]
    assert (means["transformer"], means["transformer:seeds0+1"]) == ([0, 1, 2, 3], [0, 1])


def test_a_mean_does_not_pass_for_a_default_run_with_other_settings(seeded, ask):
    ask(*REPRODUCE, "--systems", "transformer", "--set", "steps=3", "--seeds", "1")
    ask("runs", "--corpus", "town", "--default", "transformer:seed1-2")
    ask(*SEEDS)
    found = pooled(results.load("town")).replies
    assert not found["transformer"].seeds and found["transformer:seeds0+1+2"].seeds == (0, 1, 2)


def test_a_sweep_names_its_runs_and_reads_no_test_newcomer(seeded, town, ask, monkeypatch):
    read, held_out = set(), type(town).held_out
    with monkeypatch.context() as patch:
        patch.setattr(type(town), "held_out", lambda c, s: read.add(s) or held_out(c, s))
        (sweep,) = ask(*REPRODUCE, "--systems", "transformer", "--sweep", "LR=0.02,1e-9")["sweeps"]
    assert read == set(town.validation_newcomers)
    worse, best = sweep["points"]
    assert sweep["best"] == best["value"] == 0.02 and best["runs"] == ["transformer:lr0_02"]
    assert worse["gain"]["value"] < 0 == best["gain"]["value"]
    alone = scores.likelihood(load_system(town, *best["runs"]), town.validation_newcomers)
    assert best["scores"]["bpb"]["value"] == pytest.approx(alone.value("bpb"), rel=1e-3)
    assert locate(town, plan.PLAIN).names[0] == "seed0"
    assert ask("results", "--corpus", "town")["sweeps"] == [sweep]

    monkeypatch.setattr("app.access.is_owner", lambda: True)
    page = opened("results", corpus="town", view="Seeds and sweeps")
    assert "transformer:lr0_02" in words(page) and "mean of 3" in words(page)
    assert len(page.get("plotly_chart")) == 1


def test_a_second_sweep_stands_beside_the_first_unless_it_has_all_its_runs(home, ask):
    def swept(*flags):
        ask(*REPRODUCE, "--systems", "transformer", "--sweep", *flags)
        return [[p.value for p in sweep.points] for sweep in results.load("town").sweeps]

    assert swept("lr=0.01,0.02") == [[0.01, 0.02]]
    assert swept("lr=0.02,0.03") == [[0.01, 0.02], [0.02, 0.03]]
    assert swept("lr=0.01,0.02,0.03")[0] == [0.01, 0.02, 0.03]
    ask("results", "--corpus=town", f"--tables={home.parent / 'out'}")
    for name in ("sweep-transformer-lr.csv", "sweep-transformer-lr.2.csv"):
        assert "precision:fp32" in (home.parent / "out" / name).read_text("utf-8")


def test_a_run_is_not_reused_if_its_start_on_another_backbone_had_other_settings(
    home, town, tiny_lm
):
    changes = {"lm": tiny_lm, "prompt_tokens": 100}
    run, _ = train(town, "lm-friends", **changes)

    def matching(**more):
        return planning.matching(town, "lm-friends", resolve(MICRO | changes | more))

    assert matching() == run and matching(pooled_steps=3) is matching(steps=3) is None


def test_the_best_of_a_sweep_is_the_default_if_there_was_none(home, town, ask):
    ask(*REPRODUCE, "--systems", "transformer", "--sweep", "lr=1e-9,0.02")
    assert locate(town, "transformer").names[0] == "lr0_02"


def test_a_sweep_is_outdated_by_an_edit_of_its_code_and_outlives_its_runs(home, ask, monkeypatch):
    ask(*REPRODUCE, "--systems", "transformer", "--sweep", "lr=0.01,0.02")
    monkeypatch.setattr(Recipe, "has_code_of", lambda *_: False)
    assert not results.load("town").sweeps
    shutil.rmtree(home / "runs")
    assert results.load("town").sweeps


def test_an_interrupted_sweep_leaves_its_best_so_far_as_the_default(home, town, monkeypatch):
    sweep = [*REPRODUCE, "--systems", "transformer", "--sweep", "lr=1e-9,1e-4,0.02"]
    train = training.train

    def stopping(corpus, request, cluster):
        if request.changes["lr"] == 0.02:
            raise KeyboardInterrupt
        return train(corpus, request, cluster)

    with monkeypatch.context() as patch:
        patch.setattr(training, "train", stopping)
        assert main(sweep) != 0
    assert locate(town, "transformer").names[0] == "lr0_0001"
    assert main(sweep) == 0
    assert locate(town, "transformer").names[0] == "lr0_02"


@pytest.mark.parametrize(
    ("flags", "problem"),
    [
        (["--sweep", "ns_weight"], "some values"),
        (["--sweep", "ns_weight=1,1.0"], "two values or more"),
        (["--sweep", "ns_weight=1,-1"], "can't be -1"),
        (["--sweep", "ns_weight=0,1", "--systems", "paml"], "no bearing on paml"),
        (["--seeds", "0", "x"], "a whole number"),
    ],
)
def test_a_wrong_series_is_refused_before_any_training(home, refusal, flags, problem):
    assert problem in refusal(*REPRODUCE, *flags)
    assert not (home / "runs").exists()


def test_other_adaptation_never_passes_for_the_runs_own(seeded, home, ask, refusal):
    def stored():
        return {path: path.stat().st_mtime_ns for path in home.glob("results/town/*/*")}

    before, evaluate = stored(), ["evaluate", "--corpus", "town", "--system"]
    ((label, found),) = ask(*evaluate, "transformer-f", "--steps", "0")["systems"].items()
    assert label == "transformer-f:steps0+alpha0.1" and stored() == before
    plain = results.load("town").replies["transformer"].value("bpb")
    assert found["bpb"]["value"] == pytest.approx(plain, rel=1e-3)
    pair = ask(*evaluate, "transformer-f", "--quick", "--alpha=0.5", "--against", "transformer-f")
    assert pair["difference"]["bpb"]["value"] != 0
    assert "no gradient steps" in refusal(*evaluate, "transformer", "--alpha", "0.1")
    assert "alpha starts at 0" in refusal(*evaluate, "transformer-f", "--alpha", "nan")
