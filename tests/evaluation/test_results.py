"""From `reproduce` to stored results and tables."""

import csv
import logging
import shutil

import numpy as np
import pytest
import torch

from core import workspace
from core.cli import main
from core.evaluation import embeddings, plan, reproduce, results, scores, trace
from core.evaluation.formats import Score, Table
from core.evaluation.intervals import Difference, Estimate
from core.evaluation.metrics import METRICS
from core.evaluation.tables import curve
from core.importing.sources import load_corpus
from core.importing.store import write_corpus
from core.importing.synthetic import synthetic
from core.systems.condition import Condition
from friendshot import load_system
from tests.support import set_flags, workspace_with

pytestmark = pytest.mark.xdist_group("results")
SETTINGS = set_flags("pcm-ta")
REPRODUCE = ["reproduce", "--corpus", "town", "--systems", "transformer,paml", "pcm-ta", *SETTINGS]


@pytest.fixture(scope="module")
def reproduced(town, tmp_path_factory):
    """A workspace in which REPRODUCE has run."""
    with workspace_with(town, tmp_path_factory.mktemp("reproduced")) as path:
        assert main(REPRODUCE) == 0
    return path


@pytest.fixture
def done(home, reproduced):
    shutil.copytree(reproduced, home, dirs_exist_ok=True)
    return home / "results" / "town"


def test_results_lists_systems_controls_and_gamma(done, ask):
    report = ask("results", "--corpus", "town")
    full = ["transformer", "paml", "pcm-ta", "pcm-ta@community", "pcm-ta@none", "pcm-ta@strangers"]
    assert list(report["systems"]) == full
    for found in report["systems"].values():
        assert found.keys() == METRICS.keys()
        assert all(score["low"] <= score["value"] <= score["high"] for score in found.values())
    assert report["controls"].keys() == {f"{s}@{n}shots" for s in full[1:3] for n in (0, 1, 3)}
    assert report["gamma"].keys() == {"pcm-ta", "pcm-ta@training"}  # nobody has 60 replies to spare
    gamma = report["gamma"]["pcm-ta"]
    assert 1 >= gamma["0"] >= gamma["0.1"] >= gamma["0.2"] > 0
    for label, seen in report["gamma"].items():
        assert report["gamma_hidden"][label]["0"] < seen["0"]


def test_evaluate_computes_what_results_shows(done, ask):
    stored = ask("results", "--corpus", "town", "--compare", "pcm-ta", "paml")
    now = ask("evaluate", "--corpus", "town", "--against", "paml")
    assert now["gamma"] == stored["gamma"]
    for metric, gap in now["difference"].items():
        assert gap == pytest.approx(stored["difference"][metric], rel=1e-3, abs=1e-4)


def test_replies_and_statistics_can_be_sliced_by_speaker(done, town):
    result, speaker = results.load("town").replies["pcm-ta"], town.newcomers[2]
    theirs = result.where(result.speakers == speaker)
    alone = scores.measure(load_system(town), [speaker])
    assert theirs.written == [list(replies) for replies in alone.written]
    assert theirs.estimate("ppl").value == pytest.approx(alone.estimate("ppl").value, rel=1e-4)
    assert set(theirs.friends) == {len(town.friends(speaker))}


def test_the_projection_keeps_neighbours_together(done, town):
    points = results.load("town").projection["pcm-ta"].to_pydict()
    assert points["speaker"] == [*town.training_speakers, *town.newcomers]
    assert sum(points["newcomer"]) == len(town.newcomers)
    h = load_system(town).embeddings(town.training_speakers)
    h, flat = (
        h / np.linalg.norm(h, axis=1, keepdims=True),
        np.c_[points["x"], points["y"]][: len(h)],
    )
    apart = np.linalg.norm(flat[:, None] - flat, axis=2)
    assert np.corrcoef(apart.ravel(), (h @ h.T).ravel())[0, 1] < -0.5


def test_projecting_has_left_torch_its_one_thread(done):
    assert torch.get_num_threads() == 1


def test_gamma_equals_the_papers_count_over_all_draws(done, town):
    system = load_system(town)
    h = dict(zip(town.training_speakers, system.embeddings(town.training_speakers), strict=True))

    def share(speaker):
        own, friends = system.persona(town.newcomer(speaker)).embedding, town.friends(speaker)
        sim = {s: own @ v / np.linalg.norm(own) / np.linalg.norm(v) for s, v in h.items()}
        return np.mean([sim[f] > sim[s] + 0.2 for f in friends for s in h if s not in friends])

    found = curve(embeddings.gamma(system, town.newcomers), hidden=False)[0.2]
    assert found.value == pytest.approx(np.mean(list(map(share, town.newcomers))), abs=1e-3)


def test_it_writes_three_formats_with_the_same_figures(done, ask):
    bleu = ask("results", "--corpus", "town")["systems"]["paml"]["bleu1"]
    with (done / "tables" / "overall.csv").open(encoding="utf-8-sig", newline="") as file:
        (row,) = (row for row in csv.DictReader(file) if row["System"] == "PAML")
    assert [float(row[f"BLEU-1{end}"]) for end in ("", " low", " high")] == list(bleu.values())
    cell = Score(Estimate(**bleu), 2).text()
    assert cell.startswith(f"{bleu['value']:.2f} ")
    assert f"| PAML | {cell} |" in (done / "tables" / "tables.md").read_text("utf-8")
    figure, interval = cell.replace("±", r"$\pm$").split(" ", 1)
    assert rf"{figure} & {{\scriptsize {interval}}}" in (done / "tables" / "overall.tex").read_text(
        "ascii"
    )


def test_cells_mark_bounds_and_significance_and_latex_is_escaped():
    row = ["A_b⁺ & 5%", Score(Estimate(2, 1, 4), 1, True), Score(Difference(-2, -3, -1, 0.01), 0)]
    table = Table("key", "Table 9: γ by α", ["System", "x", "y"], [row])
    assert table.markdown().endswith("| A_b⁺ & 5% | ≤2.0 [1.0, 4.0] | -2 ±1\\* |\n")
    assert table.latex().isascii() and r"A\_b$^+$ \& 5\%" in table.latex()


def test_an_interrupted_reproduction_does_only_what_is_left(done, monkeypatch, capsys, caplog):
    lost = [next(done.glob(f"replies/{label}.*")) for label in ("paml@1shots", "pcm-ta@none")]
    before = [path.read_bytes() for path in lost]
    lost[0].unlink()
    lost[1].write_bytes(before[1][:-50])
    assert main(["results", "--corpus", "town"]) == 1
    assert f"{lost[1]} is damaged" in capsys.readouterr().err

    def interrupt(*_, **__):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(scores, "on_text", interrupt)
        assert main(REPRODUCE) == 130
    assert "Run the same command" in capsys.readouterr().err
    caplog.clear()
    with caplog.at_level(logging.INFO):
        assert main(REPRODUCE) == 0
    assert caplog.messages[1:] == ["[3/3] town: scores of pcm-ta@none"]
    assert [path.read_bytes() for path in lost] == before


def test_results_for_another_version_of_the_corpus_are_not_shown(done):
    write_corpus("town", synthetic(speakers=48, pairs=1200, seed=1), shots=4, replace=True)
    assert not results.load("town").replies


def test_bundled_results_stand_in_until_the_workspace_has_its_own(done, tmp_path, monkeypatch, ask):
    monkeypatch.setattr(workspace, "BUNDLED", tmp_path / "checkpoints")
    before = ask("results", "--corpus", "town")
    ask("bundle", "--corpus", "town", "--private", "--results")
    shutil.rmtree(done)
    assert ask("results", "--corpus", "town") == before
    assert trace.recorded(load_system(load_corpus("town"), "paml"))
    ask("evaluate", "--corpus", "town", "--system", "paml")
    assert results.load("town").own == {"paml"}


def test_the_dial_trains_on_a_corpus_for_each_homophily(home, ask, monkeypatch):
    made = []
    monkeypatch.setattr(plan, "jobs", lambda system, *_: [("replies", Condition(system))])
    monkeypatch.setattr(plan, "DIAL_OF", "town")
    monkeypatch.setattr(plan, "DIAL", {"town-0": 0.0, "town-100": 1.0})
    monkeypatch.setattr(
        reproduce, "synthetic", lambda homophily: made.append(homophily) or synthetic(48, 2400)
    )
    ask("reproduce", "--corpus", "town", "--systems", "paml", "pcm-ta", *SETTINGS)
    rows = (home / "results" / "town" / "tables" / "dial.csv").read_text("utf-8").splitlines()
    assert made == [0, 1] and [row.split(",")[0] for row in rows[1:]] == ["0", "1"]
    assert "Signature: " in rows[1]
