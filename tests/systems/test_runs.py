"""Runs have names, none destroys another, and a figure belongs to the run that it is shown for."""

import logging
import shutil

import pytest

from core import workspace
from core.cli import main
from core.errors import Stopped, UserError
from core.evaluation import results
from core.evaluation.report import describe_runs
from core.kernels import device
from core.learning import checkpoint
from core.study.store import Study
from core.systems import loading
from core.systems.loading import label_of
from core.workspace import runs
from core.workspace.runs import Run
from friendshot import load_system
from tests.support import interrupted, set_flags, train, train_flags

BETTER = {"pooled_steps": 30}
SETTINGS = set_flags("transformer")


def default(town, system="transformer"):
    return load_system(town, system).run


def test_a_tag_or_a_number_names_a_run_wherever_a_system_is_named(home, town, ask):
    first = ask("train", *train_flags("transformer", **BETTER), "--tag", "Long")
    second = ask("train", *train_flags("transformer"))
    assert (first["run"], second["run"]) == ("transformer:long", "transformer:2")
    for label, card in (("long", first), ("1", first), ("2", second)):
        assert load_system(town, f"transformer:{label}").card.digest == card["digest"]
    assert ask("reply", "--corpus=town", "--system=transformer:2", "hi")["reply"]

    labels = ["transformer:long", "transformer:2"]
    now = ask("evaluate", "--corpus=town", "--system", labels[0], "--against", labels[1])
    stored = ask("results", "--corpus=town", "--compare", *labels)
    assert stored["difference"]["bpb"] == pytest.approx(now["difference"]["bpb"], rel=1e-3)
    assert list(ask("results", "--corpus=town")["systems"]) == ["transformer", "transformer:2"]

    ask("study", "create", "s", "--corpus=town", "--systems", "transformer", labels[1], "random")
    assert Study("s").systems[labels[1]]["digest"] == second["digest"]
    listed = ask("runs", "--corpus=town", "--system=transformer")["runs"]
    assert [(r["run"], r["default"], r["settings"]["pooled_steps"]) for r in listed] == [
        ("transformer:2", False, 6),
        ("transformer:long", True, 30),
    ]
    assert listed[1]["validation_loss"] == first["validation_loss"]


@pytest.mark.parametrize("tag", ["7", "bundled", "a:b", "taken"])
def test_a_tag_that_could_mean_another_run_is_refused(home, town, tag):
    train(town, "pooled", tag="taken")
    with pytest.raises(UserError, match=r"tag|name a run"):
        train(town, "pooled", tag=tag)
    assert len(runs.own_runs("town", "pooled")) == 1


def test_a_run_takes_over_only_if_it_is_no_worse_or_is_picked(home, town, ask, monkeypatch, capsys):
    monkeypatch.setattr(workspace, "BUNDLED", home / "bundled")
    train(town, "transformer", **BETTER)
    loading.bundle(town, "transformer")
    shutil.rmtree(home / "runs")

    assert main(["train", *train_flags("transformer")]) == 0
    assert "transformer:bundled stays the default" in capsys.readouterr().out
    assert default(town).bundled
    assert ask("train", *train_flags("transformer", pooled_steps=60))["default"]
    assert default(town).number == 2
    for name, number in (("1", 1), ("bundled", None), ("2", 2)):
        ask("runs", "--corpus=town", f"--default=transformer:{name}")
        assert default(town).number == number


def test_scores_stay_with_their_run(home, town, ask):
    old = train(town)[1]
    before = ask("evaluate", "--corpus=town", "--against=pcm-ta@none")["systems"]
    new = train(town, **BETTER)[1]
    assert list(results.load("town").origins) == ["pcm-ta:1"]
    ask("evaluate", "--corpus=town", "--friends=none")
    report = ask("results", "--corpus=town")
    assert list(report["systems"]) == ["pcm-ta@none", "pcm-ta:1", "pcm-ta:1@none"]
    assert report["systems"]["pcm-ta:1@none"]["bpb"] == pytest.approx(before["pcm-ta@none"]["bpb"])
    digests = {label: origin["digest"] for label, origin in report["checkpoints"].items()}
    assert digests == {"pcm-ta": new.digest, "pcm-ta:1": old.digest}


def test_a_score_from_other_evaluation_settings_is_not_taken_for_current(home, ask, monkeypatch):
    ask("evaluate", "--corpus=town", "--system=random")
    assert results.load("town").replies
    monkeypatch.setattr("core.evaluation.origin._METRICS_VERSION", 2)
    assert not results.load("town").replies


def test_reproduce_inherits_nothing_and_marks_unequal_settings(home, town, ask, caplog, tmp_path):
    train(town, "paml", steps=1, lr=1.0)
    ask("evaluate", "--corpus=town", "--system=paml")
    caplog.clear()
    with caplog.at_level(logging.INFO):
        ask("reproduce", "--corpus=town", "--systems=transformer", *SETTINGS)
    assert caplog.messages[0].startswith("Settings: tiny, ") and "steps=6" in caplog.messages[0]
    assert load_system(town, "transformer").card.config["lr"] != 1.0
    ask("results", "--corpus=town", "--tables", str(tmp_path))
    for name in ("tables.md", "overall.csv", "overall.tex"):
        text = (tmp_path / name).read_text("utf-8-sig")
        assert "tiny, steps=1, lr=1.0" in text and "tiny, steps=6" in text
    ask("study", "create", "s", "--corpus=town", "--systems", "paml", "transformer")
    assert Study("s").systems["paml"]["name"] == "PAML (tiny, steps=1, lr=1.0)"

    report = ask("reproduce", "--corpus=town", "--systems=paml", *SETTINGS)
    assert report["checkpoints"]["paml"]["settings"]["steps"] == 6


def test_extending_a_finished_run_leaves_it_whole(home, town):
    run, card = train(town, "pooled", tag="a")
    with interrupted(at=7), pytest.raises(Stopped):
        train(town, "pooled", resume=True, pooled_steps=60, tag="a")
    assert checkpoint.read(run).card == card == load_system(town, "pooled:a").card
    longer, _ = train(town, "pooled", resume=True, pooled_steps=60)
    assert load_system(town, "pooled:a").run == longer != run
    assert [label_of(each) for each in (run, longer)] == ["pooled:1", "pooled:a"]
    listed = describe_runs("town", "pooled", None)
    assert [row["run"] for row in listed] == ["pooled:a", "pooled:1"]


def test_resume_takes_the_run_that_got_furthest_and_says_so(home, town, caplog):
    for steps in (9, 1):  # a long run, and then a restart without --resume
        with interrupted(at=steps), pytest.raises(Stopped):
            train(town, "pooled", pooled_steps=12)
    train(town, "pooled")
    with caplog.at_level(logging.INFO, "friendshot"):
        run, card = train(town, "pooled", resume=True, pooled_steps=12)
    assert run == Run("town", "pooled", 1) and card.finished
    assert "Resuming pooled:1 from step 9." in caplog.messages


def test_more_processes_than_gpus_is_named_and_threads_never_get_mps(monkeypatch):
    monkeypatch.setattr(device.torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(device.torch.cuda, "is_available", lambda: False)
    assert device.device_for_threads() == "cpu"
    monkeypatch.setattr(device.torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(device.torch.cuda, "device_count", lambda: 2)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    with pytest.raises(UserError, match="4 processes needs a GPU, and this machine has 2"):
        device.pick_device()
