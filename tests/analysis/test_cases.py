"""Cases, slices and verdicts say what was measured, and an export's commands give its replies."""

import shlex
import shutil

import pytest

from core.analysis import figure, pins, standings
from core.analysis.cases import Catalogue
from core.cli import main
from core.evaluation import results, scores, store
from friendshot import load_system
from tests.outside import evaluate_flags, lines
from tests.support import train, workspace_with


@pytest.fixture(scope="module")
def scored_home(town, tmp_path_factory):
    """A workspace with scores of three systems and some controls, and no longer any weights."""
    with workspace_with(town, tmp_path_factory.mktemp("scored")) as path:
        for name in ("pcm-ta", "paml", "transformer"):
            train(town, name)
            system = load_system(town, name)
            measured = {"": scores.measure(system, town.newcomers)}
            if name == "pcm-ta":
                measured["strangers"] = scores.measure(system, town.newcomers, "strangers")
                measured["0shots"] = scores.likelihood(system, town.newcomers, shots=0)
            for control, result in measured.items():
                store.write("town", "replies", control, scores.origin(system), result.table())
    shutil.rmtree(path / "runs")
    return path


@pytest.fixture
def catalogue(town, scored_home, monkeypatch):
    monkeypatch.setenv("FRIENDSHOT_HOME", str(scored_home))
    return Catalogue(town, results.load("town"))


def test_a_case_has_exactly_the_conditions_picked_and_its_commands_give_its_replies(catalogue, ask):
    labels = ["pcm-ta@0shots", "pcm-ta@strangers", "paml"]
    case, stored = catalogue.case(5, labels), catalogue.results.replies
    assert [answer.system for answer in case.answers] == labels
    assert [a.bits_per_byte for a in case.answers] == [stored[s].bits_per_byte(5) for s in labels]
    assert case.answers[0].reply == () and "PCM+TA, 0 shots" in figure.table(case)
    pins.pin(catalogue.corpus, case)
    assert pins.read(pins.pinned("town")[0]) == case

    commands = [line[2:] for line in figure.latex(case).splitlines() if "friendshot reply" in line]
    for command, label in zip(commands, labels[1:], strict=True):
        *flags, _, query = shlex.split(command, comments=True)[1:]
        assert ask(*flags, query)["reply"] == stored[label].written[5][0]


def test_gains_by_shots_give_both_sides_as_many(catalogue):
    def compared(*labels):
        return [found[:2] for found in standings.by_shots(catalogue.results, *labels).values()]

    assert compared("pcm-ta", "paml") == [("pcm-ta", "paml")]
    assert compared("pcm-ta@strangers", "transformer") == [("pcm-ta@strangers", "transformer")]
    assert compared("transformer", "pcm-ta")[0] == ("transformer", "pcm-ta@0shots")


def test_a_command_whose_scores_were_replaced_names_the_remedy(home, town, tmp_path, refusal):
    def score(reply, *flags):
        replies = lines(town, lambda pair: reply)
        assert main([*evaluate_flags(tmp_path / "r.jsonl", replies, "Mine"), *flags]) == 0

    score("first")
    (command,) = figure.commands(Catalogue(town, results.load("town")).case(0, ["mine"]))
    score("second", "--replace")
    said = refusal(*shlex.split(command, comments=True)[1:])
    assert "--replace" in said and "use --system=mine." in said


def test_the_leader_loses_no_paired_test_where_replies_are_cut_differently(home, town, tmp_path):
    def score(name, loss_of):
        replies = lines(town, lambda pair: pair.response)
        for number, line in enumerate(replies):
            line |= loss_of(len(line["reply"].encode()), is_long=number % 2)
        assert main(evaluate_flags(tmp_path / f"{name}.jsonl", replies, name)) == 0

    score("whole", lambda size, is_long: {"nll": size * (0.2 if is_long else 1.2)})
    score("cut", lambda size, is_long: {"nll": 3.0, "bytes": 3} if is_long else {"nll": size * 1.0})
    stored = results.load("town")
    assert stored.replies["whole"].value("bpb") < stored.replies["cut"].value("bpb")
    assert standings.leaders(stored, ["whole", "cut"], "bpb") == ["cut"]
