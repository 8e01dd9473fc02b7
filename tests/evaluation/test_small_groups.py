"""What is shown for a small group: no finding from few speakers, and no control with nobody."""

import json
import random
from dataclasses import asdict, replace
from itertools import combinations

import numpy as np
import pyarrow as pa
import pytest

from core import workspace
from core.cli import main
from core.data.homophily import homophily, verdict
from core.evaluation import embeddings, empty_controls, results, scores, store, sweeps, tables
from core.evaluation.formats import TOO_FEW, Score
from core.evaluation.result import Result
from core.evaluation.tables import curve
from core.importing.messages import Message
from core.importing.sources import load_corpus
from core.importing.store import write_corpus
from core.importing.synthetic import synthetic
from core.systems.loading import load_system
from core.workspace import migrations
from tests.app.pages import opened, words
from tests.support import train, workspace_with

pytestmark = pytest.mark.xdist_group("small groups")
NARROW = {"value": 0.5, "low": 0.49, "high": 0.51}  # a stored interval


def chat(name, speakers, friendships, replies=60, seed=0):
    """A corpus of random words, in which friends answer each other."""
    rng, messages = random.Random(seed), []
    for n in range(speakers * replies):
        pair = rng.sample(rng.choice(friendships), 2)
        query, reply = (" ".join(f"w{rng.randrange(3000)}" for _ in range(3)) for _ in pair)
        messages.append(Message(f"q{n}", f"s{pair[0]}", query, None, f"c{n}"))
        messages.append(Message(f"r{n}", f"s{pair[1]}", reply, f"q{n}", f"c{n}"))
    follows = [(f"s{a}", f"s{b}") for pair in friendships for a, b in (pair, pair[::-1])]
    write_corpus(name, replace(synthetic(8, 8), messages=messages, follows=follows), shots=4)
    return load_corpus(name)


def everyone(speakers):
    return list(combinations(range(speakers), 2))


def ring(speakers):
    return [(n, (n + step) % speakers) for n in range(speakers) for step in (1, 2)]


@pytest.fixture(scope="module")
def club(town, tmp_path_factory):
    """All are friends. PCM+TA is scored with its controls, and has intervals on disk."""
    with workspace_with(town, tmp_path_factory.mktemp("club")):
        corpus = chat("club", 14, everyone(14))
        train(corpus)
        system = load_system(corpus, "pcm-ta")
        origin, speakers = scores.origin(system), corpus.newcomers
        for friends in ("real", "strangers", "community", "none"):
            table = scores.measure(system, speakers, friends).table()
            store.write("club", "replies", friends, origin, table)
        store.write("club", "gamma", "", origin, embeddings.gamma(system, speakers))
        rows = [{"strength": 1.0, "newcomers": 2, "style_match": NARROW, "bpb": NARROW}]
        store.write("club", "strength", "", origin, pa.Table.from_pylist(rows))
        assert len(speakers) == 2
        yield corpus


def test_json_has_null_for_what_two_speakers_cannot_give(club, capsys):
    def strict(*flags):
        assert main(["results", "--corpus=club", "--json", *flags]) == 0
        return json.loads(capsys.readouterr().out, parse_constant=pytest.fail)

    report = strict()
    estimates = [*report["systems"]["pcm-ta"].values()]
    estimates += [report["strength"]["pcm-ta"][0][metric] for metric in ("style_match", "bpb")]
    gaps = strict("--compare", "pcm-ta", "pcm-ta@none")["difference"].values()
    assert {e[end] for e in (*estimates, *gaps) for end in ("low", "high")} == {None}
    assert {gap["p"] for gap in gaps} == {None} and None not in {e["value"] for e in estimates}
    assert (report["rivals"], report["chance"]) == (1, 0.5)


@pytest.mark.parametrize(("speakers", "interval"), [(5, ""), (6, "[0.49, 1.00]")])
def test_a_stored_interval_of_gamma_takes_six_speakers_and_ends_at_one(speakers, interval):
    row = {"hidden": False, "c": 0.0, "speakers": speakers, **NARROW, "high": 1.2}
    stored = pa.Table.from_pylist(migrations.curve_rows([row]))
    assert Score(curve(stored, False)[0], 2).interval() == interval


def test_every_table_says_why_it_has_no_interval_and_matches_give_their_chance(club):
    made = {table.key: table for table in tables.tables(results.load("club"))}
    for table in made.values():
        assert not any(score.interval() or score.marks for score in table.scores)
        assert all(TOO_FEW in form for form in (table.text(), table.markdown(), table.csv()))
    for key in ("style", "likelihood", "strength"):
        assert "over 1 rival, so chance is 0.5." in made[key].note


def test_a_control_with_nobody_is_blank_with_the_reason(club, ask, refusal):
    report = ask("results", "--corpus=club")
    assert list(report["systems"]) == ["pcm-ta", "pcm-ta@none"] and "pcm-ta" not in report["gamma"]
    assert report["empty_controls"].keys() == {"pcm-ta@strangers", "pcm-ta@community"}
    (table,) = (table for table in tables.tables(results.load("club")) if table.key == "friends")
    assert list(map(bool, table.rows[0][1:])) == [False, False, False, True]
    reason = report["empty_controls"]["pcm-ta@strangers"]
    assert "every training speaker is their friend" in reason and reason in table.note
    assert reason in refusal("results", "--corpus=club", "--compare", "pcm-ta", "pcm-ta@strangers")
    case = ["case", "--corpus=club", "--out=case.tex", "--systems", "pcm-ta", "pcm-ta@strangers"]
    assert "no case of 'pcm-ta@strangers'" in refusal(*case)


def test_the_pages_say_so_too(club, monkeypatch):
    monkeypatch.setattr("app.access.is_owner", lambda: True)
    assert "has nobody" in words(opened("results", corpus="club", view="Do friends help?"))
    page = opened("results", corpus="club", view="Two systems")
    assert TOO_FEW in words(page) and "n/a" in words(page)
    assert not any("strangers" in option for box in page.selectbox for option in box.options)
    assert "nobody here has both" in words(opened("embeddings", corpus="club"))


def test_a_control_with_nobody_for_some_newcomers_counts_them(town, monkeypatch):
    assert empty_controls.shortage(town, town.newcomers, "strangers") is None
    monkeypatch.setattr(type(town), "strangers", lambda _, s, __: town.newcomers[0] != s)
    sentence, total = empty_controls.shortage(town, town.newcomers, "community")
    assert "nobody for 1 of the 9 newcomers" in sentence and not total


@pytest.mark.parametrize(
    ("speakers", "friendships", "replies", "cause"),
    [
        (14, everyone(14), 60, "All the training speakers are friends"),
        (9, ring(9)[::2], 60, "fewer than 10 friendships"),
        (30, ring(30), 14, "Too few friends have 20 replies"),
    ],
)
def test_the_verdict_gives_the_true_cause_and_no_figure(
    home, speakers, friendships, replies, cause
):
    corpus = chat("chat", speakers, friendships, replies)
    assert homophily(corpus) is None and cause in verdict(corpus, None)


def test_a_chat_of_random_words_is_not_told_that_friends_help(home):
    corpora = [chat(f"chat{seed}", 16, ring(16), seed=seed) for seed in range(12)]
    lucky = [(c, alike) for c in corpora if (alike := homophily(c)) and alike.ratio >= 1.1]
    assert lucky and all("may be luck" in verdict(*pair) for pair in lucky)


@pytest.mark.parametrize(("newcomers", "tested"), [(3, False), (10, True)])
def test_a_sweep_shows_only_sound_intervals_whenever_it_was_stored(home, newcomers, tested):
    def scored(nats):
        rows = np.c_[nats + np.arange(newcomers) / 100, np.ones((newcomers, 2))][:, None]
        speakers = np.arange(newcomers).astype(str)
        return {"run": Result(speakers, np.ones(newcomers, int), {"likelihood": rows}, [])}

    def stored(record):
        path = workspace.results_folder("town") / "sweeps" / "paml.lr.json"
        workspace.write_file(path, json.dumps(record | {"format": 1}).encode())
        return next(store.series("town", "sweeps", sweeps.Sweep)).table().text()

    origins = [results.load("synthetic").origins["paml"]]
    record = asdict(sweeps.compared("lr", origins, {1: scored(1), 2: scored(2)}))
    record["intervals"] = "jackknife"
    assert "NaN" not in json.dumps(record) and ("*" in stored(record)) == tested
    del record["intervals"]
    record["points"][1]["gain"] = {"value": -9, "low": -10, "high": -8, "p": 0.0005}
    text = stored(record)
    assert "*" not in text and "±" not in text and "n/a" in text
    assert ("too narrow" if tested else TOO_FEW) in text
