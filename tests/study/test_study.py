"""A study's design and store, and its statistics on worked examples and simulated raters."""

import csv
import io
import json
import math
import sqlite3
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from core import removal
from core.cli import main
from core.errors import UserError
from core.importing.sources import load_corpus
from core.study import freezing, protocol, ratings, statistics, store
from core.study.protocol import Protocol
from core.study.rater import BadLink, Rater
from core.study.report import report
from core.workspace import passphrase
from core.workspace.passphrase import is_local_visit
from tests.study.simulation import QUALITY, raters, simulate
from tests.support import invented_study

pytestmark = pytest.mark.xdist_group("study")


@given(st.integers(1, 7), st.integers(1, 7), st.integers(7, 12))
def test_every_item_gets_its_ratings_and_loads_differ_by_one_speaker_at_most(
    count, per_item, speakers
):
    wanted = Protocol(
        "c", ["a", "b"], "scales", speakers, 2 * speakers, count, min(per_item, count)
    )
    blocks = [[protocol.Item("reply", 0, ["q"], [text], {}) for text in "xyz"]] * speakers
    dealt = [list(protocol.schedule(wanted, blocks, rater)) for rater in range(count)]
    assert set(Counter(task for tasks in dealt for task in tasks).values()) == {
        min(per_item, count)
    }
    assert len({task for tasks in dealt for task in tasks}) == 3 * speakers
    assert max(map(len, dealt)) - min(map(len, dealt)) <= 3


def test_identical_replies_are_rated_once_and_count_for_both(home):
    study = invented_study("s", {"a": "same", "b": "same", "c": "other"}, speakers=2, raters=2)
    first, second = ([r.task(n) for n in range(r.progress()[1])] for r in raters(study))
    assert len(first) == 1 + 2 * (2 * 2 + 2 + 2) and first != second
    assert sorted(map(str, first)) == sorted(map(str, second))
    simulate(study)
    found = report(study).data["systems"]
    assert found["a"] == found["b"] != found["c"]


def test_saving_twice_or_at_once_keeps_one_rating_and_a_revoked_link_saves_none(home):
    study = invented_study("s", {"a": "x", "b": "y"}, "pairwise", speakers=2, raters=2)
    rater, other = raters(study)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: rater.save(1, {"preference": "a"}, 5.0), range(8)))
    rater.save(1, {"preference": "bad"}, 1.0, "=cmd()")
    (row,) = ratings.rows(study)
    assert (row["preference"], row["seconds"], row["comment"]) == ("bad", 5.0, "=cmd()")
    assert next(csv.DictReader(io.StringIO(ratings.as_csv(study))))["comment"] == "'=cmd()"
    assert other.task(1)["answer"] == {} and study.ask("PRAGMA journal_mode")[0][0] == "wal"
    for answer in ({}, {"preference": "c"}, {"preference": ["a"]}):
        with pytest.raises(UserError, match="Answer every question"):
            rater.save(2, answer, 1.0)
    study.revoke(1, renew=True)
    for use in (lambda: rater.save(2, {"preference": "a"}, 1.0), lambda: Rater.find(rater.token)):
        with pytest.raises(BadLink):
            use()
    assert raters(study)[0].progress()[0] == 1


def test_the_scales_find_a_planted_ranking_and_a_careless_rater(home):
    study = invented_study(
        "s", {s: s for s in ("good", "fair", "also", "poor")}, speakers=8, raters=5, per_item=4
    )
    assert report(study).data["systems"] == {} and "No ratings" in report(study).notes[0]
    simulate(study, careless={5})
    before = report(study)
    assert [r["checks_passed"] > 0.8 * r["checks"] for r in before.data["raters"]] == [True] * 4 + [
        False
    ]
    study.exclude(5, "failed 100% of checks")
    found = report(study)
    assert "Rater 5 is excluded: failed 100\\% of checks" in found.latex()
    for system, scores in found.data["systems"].items():
        assert (
            scores["appropriateness"]["low"] < QUALITY[system] < scores["appropriateness"]["high"]
        )
    tests = {(t["a"], t["b"]): t for t in found.data["tests"] if t["scale"] == "appropriateness"}
    assert [pair for pair, test in tests.items() if test["p_holm"] > 0.05] == [("fair", "also")]
    assert found.data["normalised"]["good"]["consistency"]["low"] > 0
    assert found.data["alpha"]["consistency"] > max(0.4, before.data["alpha"]["consistency"])
    assert found.data["correlations"]["appropriateness"]["length"] < -0.5  # planted: the rank
    assert found.data["correlation_counts"]["appropriateness"]["length"] == 8 * 2 * 4
    assert "(n = 64)" in found.text()
    study.exclude(5, None)
    assert report(study).data == before.data


def test_pairwise_finds_a_planted_ranking_whichever_side_was_shown_first(home):
    systems = {"poor": "poor", "good": "good", "fair": "fair", "twin": "fair"}
    study = invented_study("s", systems, "pairwise", speakers=6, raters=3)
    simulate(study)
    shown = [row for row in ratings.rows(study) if not row["identical"]]
    assert {row["b_shown_first"] for row in shown} == {False, True}
    found = report(study).data
    good, fair, twin, poor = (
        found["systems"][s]["strength"] for s in ("good", "fair", "twin", "poor")
    )
    assert good["low"] > fair["value"] > poor["high"] and twin == pytest.approx(fair, abs=1e-3)
    assert found["systems"]["twin"]["tie"] >= 6 * 2 * 3
    assert all(rater["checks_passed"] == 6 for rater in found["raters"])


@pytest.mark.parametrize("mode", ["scales", "pairwise"])
def test_a_report_stands_at_every_stage_of_rating(home, mode):
    study = invented_study("s", {"a": "x", "b": "y", "c": "z"}, mode, speakers=2, raters=1)
    (rater,) = raters(study)
    answer = {"appropriateness": 3, "consistency": 3, "diversity": 3, "preference": "a"}
    for position in range(1, 13):
        rater.save(position, answer, 1.0, skipped="odd" if position == 2 else None)
        if position in (1, 2, 3, 7, 12):
            found = report(study)
            assert "nan" not in found.text() and json.dumps(found.data, allow_nan=False)
            assert found.latex() and all(table.csv() for table in found.tables)


def test_the_export_has_the_unseen_ties_and_so_reproduces_the_report(home):
    systems = {"good": "good", "fair": "fair", "twin": "fair"}
    study = invented_study("s", systems, "pairwise", speakers=3, raters=3)
    simulate(study)
    study.exclude(3, "too quick")
    exported = list(csv.DictReader(io.StringIO(ratings.as_csv(study))))
    counted = [row for row in exported if not (row["check"] or row["skipped"] or row["excluded"])]
    found = report(study)
    for system, counts in found.data["systems"].items():
        theirs = [row for row in counted if system in (row["system"], row["system_b"])]
        assert counts["tie"] == sum(row["preference"] == "tie" for row in theirs)
        assert counts["wins"] + counts["losses"] + counts["tie"] == len(theirs) == 3 * 2 * 2 * 2
    assert sum(row["identical"] == "True" for row in counted) == found.data["identical_ties"] == 12
    assert found.notes[:4] == [
        "12 ratings by 2 of 3 raters, on 3 of 3 speakers of town.",
        "Of 27 items done, the results leave out 6 attention checks and 9 answers of "
        "excluded raters.",
        "The results also count 12 ties between identical replies, shown to nobody.",
        "Rater 3 is excluded: too quick.",
    ]
    assert all("too quick" in found.alone(table).csv() for table in found.tables)


def test_systems_that_always_write_the_same_tie(home):
    study = invented_study("s", {"a": "same", "b": "same"}, "pairwise", speakers=2, raters=1)
    simulate(study)
    assert report(study).data["systems"]["a"]["identical"] == 4


@pytest.mark.parametrize("speakers", [2, 3])
def test_no_interval_leaves_the_scale_and_two_speakers_get_none(home, speakers):
    study = invented_study("s", {"good": "good", "poor": "poor"}, speakers=speakers, raters=2)
    simulate(study)
    found = report(study)
    scores = [score for system in found.data["systems"].values() for score in system.values()]
    if speakers == 2:
        assert "2 speakers are too few" in found.text() and "±" not in found.text()
    else:
        assert all(1 <= score["low"] < score["high"] <= 5 for score in scores)


@pytest.mark.parametrize(("mode", "widest"), [("pairwise", 1), ("scales", 4)])
def test_no_difference_has_an_interval_beyond_its_range(home, mode, widest):
    systems = {"good": "good", "fair": "fair", "poor": "poor"}
    study = invented_study("s", systems, mode, speakers=3, raters=2)
    simulate(study)
    tests = report(study).data["tests"]
    assert max(abs(test[end]) for test in tests for end in ("low", "high")) == widest


def test_two_speakers_get_no_p_value_even_after_the_correction(home):
    study = invented_study("s", {"good": "good", "poor": "poor"}, "pairwise", speakers=2, raters=2)
    simulate(study)
    (test,) = report(study).data["tests"]
    assert [test[key] for key in ("low", "high", "p", "p_holm")] == [None] * 4


def test_a_bradley_terry_interval_among_three_speakers_is_students():
    def lower_end(outcomes):
        games = {"first": "a", "second": "b", "outcome": outcomes, "block": [0, 1, 2], "rater": 0}
        return statistics.strengths(pd.DataFrame(games), ["a", "b"])["a"].low

    assert lower_end([1, 1, 1]) < 0  # three wins come by luck once in eight times
    assert lower_end([1, 0, 1]) < 0


def test_a_comment_comes_with_its_item_as_the_rater_saw_it(home):
    study = invented_study("s", {"x": "x", "y": "y"}, "pairwise", speakers=3, raters=1)
    (rater,) = raters(study)
    for position in range(rater.progress()[1]):
        rater.save(position, {"preference": "a"}, 1.0, "hm")
    study.exclude(1, "one answer to all")
    for remark in ratings.remarks(study):
        shown = rater.task(remark.position)["replies"]
        assert [reply for _, reply in remark.exchanges] == shown
        assert (remark.answer, remark.excluded) == ("A is better", True)
        assert remark.about.startswith(("an attention", "the practice", f"{shown[0][0]} against"))


@given(st.sampled_from(protocol.PRESETS), st.integers(1, protocol.MAX_RATERS))
def test_a_preset_works_for_any_number_of_raters(town, name, count):
    wanted = protocol.preset(name, town, ["real", "pcm-ta"], raters=count)
    assert wanted.raters == count and wanted.speakers <= len(town.newcomers)


def test_a_preset_takes_the_heads_where_no_small_system_is_trained(town):
    heads = ["transformer-head", "transformer-f-head", "paml-head", "pcm-ta-head"]
    wanted = protocol.preset("quick", town, ["real", *heads, "random"])
    assert wanted.systems == ["real", "transformer-head", "pcm-ta-head"]


def test_a_preset_refuses_more_samples_than_its_speakers_have(town):
    assert protocol.preset("quick", town, ["real", "pcm-ta"], speakers=3, samples=12).samples == 12
    with pytest.raises(UserError, match="at most 4 samples a speaker"):
        protocol.preset("quick", town, ["real", "pcm-ta"], speakers=3, samples=13)


def test_no_study_is_stored_for_a_corpus_that_was_deleted_while_it_was_made(home):
    town = load_corpus("town")
    wanted = Protocol("town", ["random", "real"], "scales", 1, 2, 1, 1)
    with pytest.raises(UserError, match="has been deleted"):
        freezing.create("late", town, wanted, lambda s: s == "real" and removal.delete("town"))
    assert not store.names()


def test_a_second_request_for_a_new_link_keeps_the_first(home):
    study = invented_study("s", {"a": "x", "b": "y"}, speakers=2, raters=1)
    study.revoke(1)
    study.restore(1)
    given = study.tokens()
    study.restore(1)
    assert study.tokens() == given != {1: None}


def test_krippendorffs_own_example():
    table = ["123321412...", "1233224125.3", ".3332342251.", "12332441251."]
    rated = [(r, i, int(v)) for r, row in enumerate(table) for i, v in enumerate(row) if v != "."]
    assert statistics.agreement(rated, ordinal=False) == pytest.approx(0.743, abs=1e-3)
    assert statistics.agreement(rated, ordinal=True) == pytest.approx(0.815, abs=1e-3)


def test_holm_bradley_terry_and_the_interval_on_worked_examples():
    assert statistics.holm([0.01, 0.04, 0.03]) == pytest.approx([0.03, 0.06, 0.06])
    games = pd.DataFrame(
        {"first": "a", "second": "b", "outcome": [1, 1, 1, -1] * 100, "block": 0, "rater": 0}
    )
    assert statistics.strengths(games, ["a", "b"])["a"].value == pytest.approx(
        math.log(3) / 2, abs=1e-3
    )
    values = [1, 4, 2, 5, 5, 3]
    found, plain = statistics.mean(values, range(6), [0] * 6), stats.ttest_1samp(values, 0)
    assert (found.p, found.low) == pytest.approx((plain.pvalue, plain.confidence_interval().low))


def test_intervals_cover_the_truth_when_raters_and_speakers_both_differ():
    rng, (speakers, raters) = np.random.default_rng(0), np.mgrid[:20, :5].reshape(2, -1)
    samples = (
        rng.normal(size=20)[speakers] + rng.normal(size=5)[raters] + rng.normal(size=100)
        for _ in range(200)
    )
    assert (
        0.9 <= np.mean([not statistics.mean(s, speakers, raters).beyond_noise for s in samples]) < 1
    )


def test_the_commands_from_creating_to_deleting(town, trained_run, ask, tmp_path, capsys):
    made = ask("study", "create", "first", "--corpus=town", "--raters=2")
    assert made["protocol"]["systems"][:2] == ["real", "pcm-ta"] and len(set(made["links"])) == 2
    study = store.Study("first")
    assert (
        study.systems["pcm-ta"]["digest"]
        == json.loads((trained_run / "card.json").read_text())["digest"]
    )
    (frozen,) = study.ask(
        "SELECT * FROM replies JOIN blocks USING (block) JOIN items USING (block, sample) WHERE "
        "system = 'pcm-ta' LIMIT 1"
    )
    flags = [
        f"--speaker={frozen['speaker']}",
        f"--seed={frozen['seed']}",
        json.loads(frozen["queries"])[0],
    ]
    assert ask("reply", "--corpus=town", *flags)["reply"] == frozen["text"]
    simulate(study)
    assert ask("study", "report", "first")["ratings"] > 20
    ask("study", "export", "first", f"--out={tmp_path / 'all.jsonl'}")
    assert len((tmp_path / "all.jsonl").read_text().splitlines()) == len(
        ask("study", "export", "first")["ratings"]
    )
    for flags, message in [
        (["create", "first", "--corpus=town"], "exists"),
        (["create", "other", "--corpus=town", "--systems", "real", "paml"], "no replies by 'paml'"),
        (["create", "other", "--corpus=town", "--speakers=99"], "fewer speakers"),
        (["delete", "first"], "Add --yes"),
    ]:
        assert main(["study", *flags]) == 1 and message in capsys.readouterr().err
    with closing(sqlite3.connect(study.path)) as database:
        database.execute("PRAGMA user_version = 99")
    assert main(["study", "report", "first"]) == 1 and "newer" in capsys.readouterr().err
    ask("study", "delete", "first", "--yes")
    assert "first" not in ask("study", "list")["studies"]


@pytest.mark.parametrize(
    ("address", "headers", "local"),
    [
        ("127.0.0.1", {"Host": "localhost:8501", "Origin": "http://localhost:8501"}, True),
        ("::1", {"Host": "[::1]:8501"}, True),
        (None, {"Host": "localhost"}, False),
        ("0.0.0.0", {"Host": "127.0.0.1"}, False),
        ("127.0.0.1", {"Host": "127.0.0.1", "X-Forwarded-For": "127.0.0.1"}, False),
        ("127.0.0.1", {"Host": "127.0.0.1", "Origin": "https://rate.example"}, False),
        ("127.0.0.1", {"Host": "rate.example"}, False),
    ],
)
def test_only_a_direct_visit_on_loopback_is_local(address, headers, local):
    assert is_local_visit(address, headers) == local


def test_a_wrong_passphrase_makes_everyone_wait_and_a_ticket_cannot_be_forged(home, monkeypatch):
    door, secret = passphrase.Door(), passphrase.current()
    assert secret == passphrase.current() and not (home / "passphrase").stat().st_mode & 0o077
    ticket = door.open(secret)
    for attempt, message in (("wrong", "not the passphrase"), (secret, "Wait")):
        with pytest.raises(UserError, match=message):
            door.open(attempt)
    assert passphrase.is_valid(ticket)
    assert not any(map(passphrase.is_valid, ["", "²", f"9{ticket}", passphrase.ticket(until=1)]))
    monkeypatch.setenv(passphrase.VARIABLE, "another")
    assert not passphrase.is_valid(ticket)
