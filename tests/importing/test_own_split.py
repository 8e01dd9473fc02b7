"""A split of the user's own, from a column, a file or the flags."""

import csv

import pytest

from core.cli import main
from core.importing.sources import load_corpus
from core.importing.synthetic import synthetic

TEST, VALIDATION = {"s1", "s2", "s3", "s4", "s5"}, {"s6", "s7"}


def role_of(speaker):
    return "Test" if speaker in TEST else "dev" if speaker in VALIDATION else "train"


@pytest.fixture
def command(home, tmp_path):
    """Writes a table of pairs with a `split` column, and gives the command that imports it."""

    def command(role_of=role_of):
        messages = list(synthetic(32, 800).messages)
        with (tmp_path / "pairs.csv").open("w", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(["speaker", "query_speaker", "query", "response", "Split"])
            for query, reply in zip(messages[::2], messages[1::2], strict=True):
                speaker = reply.speaker
                writer.writerow([speaker, query.speaker, query.text, reply.text, role_of(speaker)])
        return ["import", str(tmp_path / "pairs.csv"), "--name=c", "--shots=2"]

    return command


def with_role(role):
    corpus = load_corpus("c")
    return {f"s{n}" for n in range(32) if corpus.role(f"s{n}") == role}


@pytest.mark.parametrize("flags", [[], ["--keep-names"]])
def test_a_split_column_is_honoured(command, ask, flags):
    report = ask(*command(), *flags)["report"]
    assert (with_role("test"), with_role("validation")) == (TEST, VALIDATION)
    assert not report["unused_columns"]


@pytest.mark.parametrize(
    "saved",
    [
        "speaker,role\ns1,test\ns2,test\ns9,validation\ns10,train\n",
        "Our split\r\n\r\nSplit;User ID\r\nTEST;S1\r\ntest; s2\r\n;\r\nval;s9\r\n",
        "Our split\ns1\ttest\ns2\ttest\n\ns9\tdev\n",
    ],
)
def test_a_split_file_goes_before_the_column(command, ask, tmp_path, saved):
    (tmp_path / "split.csv").write_text(saved)
    ask(*command(lambda _: "nonsense"), f"--split={tmp_path / 'split.csv'}")
    assert (with_role("test"), with_role("validation")) == ({"s1", "s2"}, {"s9"})


def test_the_flags_go_before_the_column(command, ask):
    made = ask(*command(), "--newcomers=9", "--validation=3", "--split-seed=4")
    assert (len(made["newcomers"]), len(made["validation_newcomers"])) == (6, 3)


def test_what_could_not_be_honoured_is_said(command, ask):
    made = ask(*command(lambda s: "test" if s in TEST else ""), "--shots=8", "--keep-names")
    thin, notes = with_role("unused") & TEST, " ".join(made["report"]["notes"])
    assert thin and with_role("test") == TEST - thin and with_role("validation")
    assert min(thin) in notes and "drawn from the training speakers" in notes


@pytest.mark.parametrize(
    ("saved", "flags", "cause"),
    [
        ("s1,test\ns1,train", [], "s1 is both for test and for training"),
        ("s1,test\ns2,exam", [], "'exam' is no role"),
        ("s1,test\nnobody,test", [], "nobody"),
        ("s1,train", [], "no test speaker"),
        ("s1\ns2", [], "needs two columns"),
        ("s1,test", ["--newcomers=4"], "leave out --newcomers"),
        (None, ["--newcomers=1"], "at least 2"),
        (None, ["--newcomers=4", "--validation=4"], "leave some to test"),
        (None, ["--split=absent.csv"], "absent.csv is not a file"),
    ],
)
def test_a_wrong_split_is_refused_with_its_cause(command, tmp_path, capsys, saved, flags, cause):
    if saved:
        (tmp_path / "split.csv").write_text(saved)
        flags = [*flags, f"--split={tmp_path / 'split.csv'}"]
    assert main([*command(), *flags]) == 1
    assert cause in capsys.readouterr().err
