"""Other people's systems: files of replies, and live Python objects."""

import json
import math
import statistics
import sys
from importlib import metadata

import pytest

import friendshot
from core import workspace
from core.analysis.cases import Catalogue
from core.evaluation import results, tables
from core.evaluation.metrics import METRICS
from core.systems import outside, users_code
from friendshot import Pair, UserError, load_system
from tests.outside import evaluate_flags, lines
from tests.support import train

ON_TEXT = METRICS.keys() - {"ppl", "bpb", "speaker_match"}
MODULE = """
calls = []

def Repeat(newcomer, message):
    print("thinking")
    return newcomer.support[0].response

def borrow(newcomer, message, friends_pairs, context, seed):
    calls.append((message, context, seed))
    return friends_pairs[0].response if friends_pairs else "nobody"

def broken(newcomer, message):
    return {}[message]

def silent(newcomer, message):
    pass
"""


@pytest.fixture
def module(project):
    (project / "MyMethod.py").write_text(MODULE)


def test_a_file_is_scored_by_id_and_stands_in_the_tables(home, town, tmp_path, ask):
    both = lines(town, speakers=town.validation_newcomers + town.newcomers)
    now = ask(*evaluate_flags(tmp_path / "r.jsonl", both[::-1], "BM25"), "--against", "random")
    found = now["systems"]["bm25"]
    assert found.keys() == ON_TEXT and found["bleu4"]["value"] == pytest.approx(100)
    assert found["style_match"] == now["style_match"]["ceiling"]
    assert now["difference"]["bleu1"]["low"] > 0

    stored = ask("evaluate", "--corpus", "town", "--system", "random", "--against", "BM25")
    gap = -now["difference"]["bleu1"]["value"]
    assert stored["difference"]["bleu1"]["value"] == pytest.approx(gap)
    made = {table.key: table for table in tables.tables(results.load("town"))}
    assert made["overall"].shown()[-1][:2] == ["BM25", "100.00 ±0.00"]
    assert made["likelihood"].shown()[-1][:4] == ["BM25", "", "", ""]


def test_missing_unknown_and_repeated_ids_are_named(home, town, tmp_path, refusal):
    lost, twice, *rest = lines(town)
    records = [twice, twice, {"id": 7, "reply": ""}, *rest]
    said = refusal(*evaluate_flags(tmp_path / "r.jsonl", records))
    assert f"1 missing id ('{lost['id']}'); 1 unknown id ('7'); " in said
    assert f"1 repeated id ('{twice['id']}')" in said
    assert not results.load("town").replies


@pytest.mark.parametrize(
    ("records", "name", "problem"),
    [
        ([], "x", "missing ids"),
        ([{"id": "p", "response": "hi"}], "x", 'no "reply" in record 1'),
        ([{"id": "p", "reply": None}], "x", "has to be text"),
        ([], "Transformer-F", "another --name"),
        ([], "real", "another --name"),
        ([], "../x", "can't name a system"),
    ],
)
def test_a_wrong_file_or_name_is_refused(home, tmp_path, refusal, records, name, problem):
    assert problem in refusal(*evaluate_flags(tmp_path / "r.jsonl", records, name))


def test_a_name_keeps_its_scores_until_they_are_replaced(home, town, tmp_path, ask, refusal):
    path = tmp_path / "r.jsonl"
    first = evaluate_flags(path, lines(town))
    scored = ask(*first)
    path.write_text(path.read_text() + "\n", "utf-16")  # as PowerShell's > writes it
    assert ask(*first) == scored
    second = evaluate_flags(path, lines(town, lambda pair: ""))
    assert "--replace" in refusal(*second)
    assert results.load("town").replies["mine"].value("length") > 0
    ask(*second, "--replace")
    shown = ask("results", "--corpus", "town")["systems"]
    assert list(shown) == ["mine"] and shown["mine"]["length"]["value"] == 0
    json.dumps(shown, allow_nan=False)


def test_an_outside_systems_replies_are_never_bundled(home, town, tmp_path, ask, monkeypatch):
    monkeypatch.setattr(workspace, "BUNDLED", tmp_path / "checkpoints")
    ask(*evaluate_flags(tmp_path / "r.jsonl", lines(town)))
    assert not results.bundle("town") and not workspace.BUNDLED.exists()


def test_a_live_system_keeps_its_case_and_prints_nothing_into_json(home, town, module, ask):
    said = ask("reply", "--corpus", "town", "--system", "MyMethod:Repeat", "hello")
    assert said["reply"] == town.newcomer(town.newcomers[0]).support[0].response


def test_a_live_system_gets_what_it_declares_under_each_control(home, town, module, ask):
    flags = ["--system", "MyMethod:borrow", "--name", "B", "--against", "MyMethod:borrow@none"]
    assert list(ask("evaluate", "--corpus", "town", *flags)["systems"]) == ["b", "b@none"]
    found = results.load("town").replies
    assert {reply for (reply,) in found["b@none"].written} == {"nobody"}
    assert {reply for (reply,) in found["b"].written} - {"nobody"}
    asked = [(p.query, p.context) for s in town.newcomers for p in town.held_out(s)]
    calls = sys.modules["MyMethod"].calls[: len(asked)]
    assert [call[:2] for call in calls] == asked and len({call[2] for call in calls}) == len(asked)


@pytest.mark.parametrize(
    ("system", "problem"),
    [
        ("MyMethod:broken", "MyMethod.py, line 13"),
        ("MyMethod:silent", "is None, and has to be text"),
        ("MyMethod:calls", "no function or callable object 'calls'"),
        ("nowhere.near:reply", "no such Python module"),
        ("PAML:seed1", "paml has no run 'seed1'"),
    ],
)
def test_a_live_system_that_fails_says_why(home, module, refusal, system, problem):
    assert problem in refusal("reply", "--corpus", "town", "--system", system, "hello")


def test_a_sampling_flag_that_a_function_does_not_declare_is_refused(home, module, ask, refusal):
    flags = ["reply", "--corpus=town", "--system=MyMethod:borrow", "hello"]
    for flag in ("--top-k", "--temperature", "--strength", "--copy-limit"):
        assert f"does not take {flag}" in refusal(*flags, flag, "2")
    ask(*flags, "--seed=7", "--top-k=5", "--strength=1.0")  # as a kept case's command has them
    assert sys.modules["MyMethod"].calls == [("hello", (), 7)]


def test_an_edit_to_an_imported_module_makes_another_version(home, project, ask, refusal):
    (project / "wording.py").write_text("REPLY = 'yes'")
    (project / "mine.py").write_text(
        "def say(newcomer, message):\n    import wording\n    return wording.REPLY"
    )
    flags = ["evaluate", "--corpus=town", "--system=mine:say"]
    ask(*flags, "--against=mine:say@none")
    ask(*flags, "--against=say@none")
    (project / "wording.py").write_text("REPLY = 'no'")
    del sys.modules["wording"]
    assert "add --replace" in refusal(*flags)
    assert "another version" in refusal(*flags, "--replace", "--against=say@none")
    assert set(map(tuple, results.load("town").replies["say"].written)) == {("yes",)}
    ask(*flags, "--replace")
    stored = results.load("town").replies
    assert list(stored) == ["say"] and set(map(tuple, stored["say"].written)) == {("no",)}


def test_imports_are_followed_through_the_users_code_and_none_is_run(project, monkeypatch):
    sources = {
        "kit/__init__.py": "from . import first",
        "kit/first.py": "import os.path, json, numpy.linalg, friendshot, core.errors, absent",
        "kit/entry.py": "def f():\n    from .parts.lazy import g\n    import_module('by_name')",
        "kit/parts/lazy.py": "from ..entry import f\nfrom .. import second\nimport unfinished",
        "kit/second.py": "raise SystemExit",
        "kit/unused.py": "",
        "by_name.py": "from . import nothing",
        "unfinished.py": "def (",
    }
    (project / "kit" / "parts").mkdir(parents=True)
    for name, source in sources.items():
        (project / name).write_text(source)
    monkeypatch.syspath_prepend(project)
    versions = users_code.versions("kit.entry")
    assert versions.pop("numpy") == f"numpy=={metadata.version('numpy')}"
    own = {"kit", "kit.first", "kit.second", "kit.parts.lazy", "by_name", "unfinished"}
    assert versions.keys() == own and not own & sys.modules.keys()


def test_no_stored_name_imports_a_system(home, town, module, refusal, monkeypatch):
    monkeypatch.syspath_prepend(".")
    assert outside.is_live("MyMethod:borrow")
    with pytest.raises(UserError, match="no system"):
        load_system(town, "MyMethod:borrow")
    refusal("study", "create", "s", "--corpus", "town", "--systems", "real", "MyMethod:borrow")
    assert not {"MyMethod", "mymethod"} & sys.modules.keys()


def with_losses(corpus, system, friends="real", cut=True):
    """Lines with one of our systems' losses. Unless `cut`, they claim to be of the whole reply."""
    scores = [
        score
        for speaker in corpus.newcomers
        for score in system.persona(corpus.newcomer(speaker, friends=friends)).score(
            corpus.held_out(speaker)
        )
    ]
    return [
        line | {"nll": sum(score.losses)} | ({"bytes": score.bytes} if cut else {})
        for line, score in zip(lines(corpus), scores, strict=True)
    ]


def test_lm_prompt_gets_its_own_bits_per_byte_as_an_outside_system(home, town, tiny_lm, tmp_path):
    train(town, "lm-prompt", lm=tiny_lm, prompt_tokens=100)
    system = load_system(town, "lm-prompt", device="cpu")

    class Wrapped:
        def __call__(self, newcomer, message):
            return "hi"

        def score(self, newcomer, message, reply, context):
            return system.persona(newcomer).score([Pair(message, reply, context)])[0]

    live = friendshot.evaluate(town, Wrapped(), against="lm-prompt", quick=True)
    evaluate_flags(tmp_path / "r.jsonl", with_losses(town, system))
    filed = friendshot.evaluate(town, replies=tmp_path / "r.jsonl", name="filed")
    own = friendshot.evaluate(town, "lm-prompt", quick=True).bpb.item()
    assert [*live.bpb, *filed.bpb] == pytest.approx([own] * 3, rel=1e-4)
    assert math.isnan(live.ppl["wrapped"]) and "ppl" not in filed


def test_losses_of_whole_replies_are_paired_on_the_replies_that_ours_read_whole(
    home, town, tmp_path, ask
):
    train(town, "transformer", max_tokens=20)
    records = with_losses(town, load_system(town, "transformer"), cut=False)
    ask(*evaluate_flags(tmp_path / "r.jsonl", records), "--against=transformer")
    pair = ask("results", "--corpus=town", "--compare", "mine", "transformer")
    assert pair["systems"]["mine"]["bpb"]["value"] < pair["systems"]["transformer"]["bpb"]["value"]
    assert pair["difference"]["bpb"]["value"] == pytest.approx(0, abs=1e-4)
    frame = friendshot.results(town, ["mine", "transformer"])
    assert frame.bpb["mine"] == pytest.approx(frame.bpb["transformer"], rel=1e-4)
    catalogue = Catalogue(town, results.load("town"))
    assert catalogue.in_bits("mine", "transformer")
    assert catalogue.case(0, ["mine"]).answers[0].bits_per_byte > 0


def test_files_are_seeds_and_take_controls(home, town, tmp_path, ask, refusal, caplog):
    def flags(*losses):
        paths = [tmp_path / f"{nats}.jsonl" for nats in losses]
        for path, nats in zip(paths, losses, strict=True):
            evaluate_flags(path, [line | {"nll": nats, "ppl": 1} for line in lines(town)])
        return ["evaluate", "--corpus=town", "--name=mine", "--replies", *map(str, paths)]

    assert "real friends before" in refusal(*flags(40), "--friends=none")
    assert "same replies" in refusal(*flags(10, 10))
    ask(*flags(10, 30))
    assert "1 unused field ('ppl')" in caplog.text
    ask(*flags(40), "--friends=none")
    assert "--replace" in refusal(*flags(50), "--friends=none")
    shown = ask("results", "--corpus=town")
    bits = shown["systems"]["mine"]["bpb"]
    assert shown["seeds"] == {"mine": [0, 1]}
    assert bits["sd"] == pytest.approx(bits["value"] / 2**0.5)
    (row,) = tables.friends(results.load("town")).rows
    assert row[-1].estimate.value == pytest.approx(
        100 * (1 - statistics.geometric_mean([10, 30]) / 40)
    )


@pytest.mark.parametrize(
    ("first", "others", "problem"),
    [
        ({"nll": -3.5}, {"nll": 1}, "minus the natural logarithm"),
        ({"nll": math.nan}, {"nll": 1}, "record 1 of r.jsonl"),
        ({"nll": [1, 2]}, {"nll": 1}, "number of nats"),
        ({"nll": 1, "bytes": 10**6}, {"nll": 1}, "covers 1000000 bytes"),
        ({}, {"nll": 1}, "but not for 1 id"),
    ],
)
def test_a_wrong_loss_is_refused(home, town, tmp_path, refusal, first, others, problem):
    records = [line | (others if n else first) for n, line in enumerate(lines(town))]
    assert problem in refusal(*evaluate_flags(tmp_path / "r.jsonl", records))


def test_losses_with_no_whole_reply_in_common_are_refused_with_the_cause(
    home, town, tmp_path, ask, refusal
):
    train(town, "transformer", max_tokens=2)
    records = [line | {"nll": 30} for line in lines(town)]
    ask(*evaluate_flags(tmp_path / "r.jsonl", records), "--against=transformer")
    both = ["results", "--corpus=town", "--systems", "mine", "transformer"]
    assert "no reply is whole in both" in refusal(*both, "--metrics=bpb")
    assert "bpb" not in ask(*both)["systems"]["transformer"]
