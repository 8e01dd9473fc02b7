"""The sentences that pages open with say what was planted in the figures: wins, ties and losses."""

import re
import sys
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from app.widgets import study_verdicts, verdicts
from core.cli import main
from core.cli.app import Launch
from core.evaluation import results as stored
from core.evaluation import scores, store
from core.evaluation.result import Result
from core.study.report import SIGNIFICANT, report
from core.systems.condition import Condition
from core.systems.recipe import RETRIEVERS, TABLE_1
from core.systems.recipes import listed
from friendshot import load_system
from tests.app.pages import opened, words
from tests.outside import evaluate_flags, lines
from tests.study.simulation import simulate
from tests.support import invented_study, train


@pytest.fixture(scope="module")
def bundled():
    return stored.load("plays").on("small")


def planted(bundled, factors, statistics="likelihood", newcomers=40):
    """Results in which each label has PCM+TA's scores times its factor, and some noise."""
    base = bundled.replies["pcm-ta"]
    base = base.where(np.isin(base.speakers, np.unique(base.speakers)[:newcomers]))
    replies, rng = {}, np.random.default_rng(0)
    for label, factor in factors.items():
        rows, noise = base.statistics[statistics].copy(), rng.normal(0, 0.1, len(base.speakers))
        rows[..., 0] = rows[..., 0] * factor + (noise - noise.mean())[:, None]
        replies[label] = replace(base, statistics={**base.statistics, statistics: rows})
    return replace(bundled, replies=replies)


@pytest.mark.parametrize(
    ("strangers", "nobody", "newcomers", "answer", "evidence"),
    [
        (1.01, 1.01, 40, "Yes, by 3.9%", "3.9% better than with strangers"),
        (1, 1.01, 40, "No more than strangers", "about as well as with strangers"),
        (1.01, 1, 40, "More than strangers, but no more", "about as well as with no friends"),
        (0.99, 1, 40, "No: 4.1%", "% worse than with strangers"),
        (1.01, 1.01, 5, "Too few to tell", "may be luck"),
    ],
)
def test_whether_friends_help(bundled, strangers, nobody, newcomers, answer, evidence):
    factors = {"pcm-ta": 1, "pcm-ta@strangers": strangers, "pcm-ta@none": nobody}
    verdict = verdicts.friends(planted(bundled, factors, newcomers=newcomers))
    assert verdict.answer.startswith(answer) and evidence in verdict.evidence


@pytest.mark.parametrize(
    ("transformer", "answer"), [(1.01, "Yes, by 3.9%"), (1, "Not beyond noise"), (0.99, "No: 4.1%")]
)
def test_whether_the_papers_method_beats_knowing_nobody(bundled, transformer, answer):
    factors = {"pcm-ta": 1, "transformer": transformer, "paml": 0.99}
    verdict = verdicts.method(planted(bundled, factors))
    assert verdict.answer.startswith(answer) and "% worse than PAML" in verdict.evidence
    assert verdicts.method(planted(bundled, {"pcm-ta": 1})) is None


def test_the_best_predictor_may_tie_and_need_not_be_the_papers(bundled):
    def best(**factors):
        results = planted(bundled, {"pcm-ta": 1} | factors)
        return verdicts.prediction(results, list(results.replies), "Of all")

    assert best(paml=1.01).answer == "PCM+TA"
    assert best(paml=1.00001).answer == best(paml=0.99999).answer == "A tie: PCM+TA and PAML"
    assert best(paml=0.99999).evidence.startswith("PAML leads, but its lead over PCM+TA is within")
    lost = best(paml=0.99, transformer=1.01)
    assert lost.answer == "PAML" and "% better than PCM+TA" in lost.evidence


def test_a_run_that_scored_other_text_is_not_called_the_best_predictor(bundled):
    results = planted(bundled, {"pcm-ta": 1, "paml": 1.01, "transformer": 0.5})
    shared = results.shared_metrics
    results.shared_metrics = lambda *labels: [] if "transformer" in labels else shared(*labels)
    verdict = verdicts.prediction(results, list(results.replies), "Of all")
    assert verdict.answer == "PCM+TA" and "leaves out Transformer" in verdict.evidence


def test_a_system_does_not_tie_with_its_own_mean_over_seeds(bundled):
    results, mean = planted(bundled, {"pcm-ta": 1, "paml": 1.01}), "pcm-ta:seeds0+1"
    results.replies[mean] = Result.over_seeds(dict.fromkeys([0, 1], results.replies["pcm-ta"]))
    results.origins = results.origins | {mean: results.origins["pcm-ta"]}
    assert verdicts.prediction(results, list(results.replies), "Of all").answer == "PCM+TA"


def test_a_mean_over_seeds_is_no_rival_in_style_either(bundled):
    results, mean = planted(bundled, {"pcm-ta": 3, "paml": 1}, "style_match"), "pcm-ta:seeds0+1"
    results.replies[mean] = Result.over_seeds(dict.fromkeys([0, 1], results.replies["pcm-ta"]))
    results.origins = results.origins | {mean: results.origins["pcm-ta"]}
    assert verdicts.likeness(results).answer == "PCM+TA"


def test_a_run_is_not_taken_for_a_mean_by_its_tag(bundled):
    tagged = "pcm-ta:seedsman"
    results = planted(bundled, {"pcm-ta": 1, "paml": 1.01, tagged: 0.98})
    results.origins = results.origins | {tagged: results.origins["pcm-ta"]}
    verdict = verdicts.prediction(results, list(results.replies), "Of all")
    assert verdict.answer == "PCM+TA, run seedsman"


def test_repeating_real_replies_does_not_count_as_sounding_like_the_speaker(bundled):
    results = planted(bundled, {"pcm-ta": 1, "paml": 2, "retrieve-own": 3}, "style_match")
    verdict = verdicts.likeness(results)
    assert verdict.answer == "PAML" and "Retrieve own, which only repeats" in verdict.evidence
    guessing = planted(bundled, {"pcm-ta": 0.5}, "style_match")
    assert verdicts.likeness(guessing).answer == "None beats guessing"


def test_voices_win_on_classics_comes_with_its_advantages():
    verdict = verdicts.likeness(stored.load("classics").on("pretrained"))
    assert "the leader has a larger language model and the earlier turns." in verdict.evidence


def test_results_says_whose_table_it_shows_and_how_to_read_it():
    page = opened("results", corpus="chitchat", backbone="small")
    assert page.selectbox("table").options[0] == "The paper's main comparison (Table 1)"
    above_table = words(page).partition("Table 1, on chitchat")[0]
    assert "Learning from My Friends" in above_table and "Each row is a system" in above_table
    assert "Table 1" not in above_table


def test_a_duel_names_its_losses(bundled):
    results = planted(bundled, {"pcm-ta": 1, "paml": 2}, "style_match")
    said = verdicts.duel(results, "pcm-ta", "paml")
    assert "about as well as PAML" in said and "wins on none; it loses on Style match" in said


@pytest.mark.parametrize(("factor", "is_behind"), [(1.01, True), (0.99, False)])
def test_a_system_that_is_behind_by_an_upper_bound_may_do_better(bundled, factor, is_behind):
    results = planted(bundled, {"pcm-ta": 1, "vhucm-f-sn": factor})
    said = [
        verdicts.duel(results, "pcm-ta", "vhucm-f-sn"),
        verdicts.duel(results, "vhucm-f-sn", "pcm-ta"),
        verdicts.prediction(results, list(results.replies), "Of all").evidence,
    ]
    assert ["VHUCM+F+SN may do better" in each for each in said] == [is_behind] * 3


def test_cases_says_that_a_system_with_an_upper_bound_may_lose_fewer():
    page = opened("cases", corpus="chitchat", backbone="small", a="pcm-ta", b="vhucm-f-sn")
    assert "VHUCM+F+SN may do better" in words(page)


def test_a_rising_validation_loss_and_a_tally_of_cases():
    logs = {
        name: [{"validation_loss": loss} for loss in losses]
        for name, losses in {"Early": [3, 2, 2.5], "Late": [3, 2, 1]}.items()
    }
    assert "lowest point for Early, " in verdicts.training(logs)
    assert "latest step for Late" in verdicts.training({"Late": logs["Late"]})
    said = verdicts.tally(np.array([2, 1, -3, 0.01]), "A", "B", in_bits=True)
    assert said.endswith("than B in 2 of 4 cases (50%). It loses 1, and ties in 1.")


@pytest.mark.parametrize(
    ("systems", "mode", "speakers", "answer"),
    [
        ("good poor", "scales", 8, "good"),
        ("fair also poor", "scales", 8, "No clear winner"),
        ("poor good", "pairwise", 8, "good"),
        ("poor good", "pairwise", 2, "Too few to tell"),
    ],
)
def test_who_won_a_study(home, systems, mode, speakers, answer):
    study = invented_study("s", {s: s for s in systems.split()}, mode, speakers=speakers, raters=4)
    assert study_verdicts.winners(report(study).data, SIGNIFICANT) == []
    simulate(study)
    assert study_verdicts.winners(report(study).data, SIGNIFICANT)[0].answer == answer


def test_what_if_does_not_promise_what_it_has_just_denied(town, trained_run, monkeypatch):
    def answer(loss):
        speaker = next(befriended)  # a new one each time, as losses are cached
        monkeypatch.setattr("app.models.persona", lambda _, newcomer: Scored(newcomer, loss))
        return words(opened("what_if", corpus="town", system="pcm-ta", speaker=speaker))

    class Scored:
        def __init__(self, newcomer, loss):
            self.loss = lambda pairs: loss if newcomer.friends else 4.0
            self.friend_weights = {town.training_speakers[0]: 0.001}

    befriended = filter(town.friends, town.validation_newcomers)
    monkeypatch.setattr("app.models.replies", lambda *_: [["hello"]])
    said = answer(4.0001)
    assert "negligible" in said and "trusts none of them" in said and "to learn" not in said
    said = answer(3.95)
    assert "Their real friends help" in said and "5.1% worse, by perplexity" in said
    assert "Their real friends hurt" in answer(4.05)
    speaker = town.training_speakers[0]
    page = opened("what_if", corpus="town", system="pcm-ta", speaker=speaker)
    assert "is a training speaker" in words(page)


def test_a_visitor_is_told_to_run_no_command(home, town, monkeypatch):
    train(town)
    assert main(["evaluate", "--corpus=town", "--system=pcm-ta"]) == 0
    arguments = Launch(public=["town"]).arguments()
    monkeypatch.setattr(sys, "argv", ["main.py", *arguments[arguments.index("--") + 1 :]])
    for view in ("Persona strength", "Seeds and sweeps"):
        said = words(opened("results", corpus="town", view=view))
        assert "friendshot " not in said and re.search("not measured|No system here", said)


def test_two_systems_with_nothing_in_common_say_so(home, town, tmp_path):
    train(town)
    system = load_system(town, "pcm-ta")
    likelihoods = scores.likelihood(system, town.newcomers).table()
    store.write("town", "replies", "", scores.origin(system), likelihoods)
    assert main(evaluate_flags(tmp_path / "r.jsonl", lines(town, lambda _: "hi"), "Mine")) == 0
    for name, view in [("results", {"view": "Two systems"}), ("cases", {})]:
        assert "no metric in common" in words(opened(name, corpus="town", **view))


def test_training_draws_a_term_that_an_objective_logged(town, monkeypatch):
    log = [{"step": n, "seconds": n, "train_loss": 1, "contrast": 1 / n} for n in (1, 2)]
    monkeypatch.setattr("core.analysis.standings.training_log", lambda corpus, system: log)
    said = words(opened("results", corpus="town", view="Training"))
    assert said.count("As its objective logged it") == 1 and "contrast As its" in said


def test_data_says_what_else_a_system_needs_trained(town):
    page = opened("data", corpus="town", train='["friend-memory"]')
    assert "Pooled start, for Friend memory" in words(page)


@pytest.mark.parametrize("backbone", ["pretrained", "small"])
def test_the_pages_cope_with_only_table_1s_heads_retrieval_and_voice(monkeypatch, backbone):
    """As `classics` has them. The scores are those of other corpora, which are quicker to open."""
    kept = {*listed(TABLE_1, RETRIEVERS, backbone="pretrained"), "voice"} - {"seq2seq"}

    def only_those(name):
        results = stored.load(name)
        for labelled in (results.origins, results.replies, results.gamma, results.strength):
            for label in [s for s in labelled if Condition.parse(s).system not in kept]:
                del labelled[label]
        return results

    monkeypatch.setattr("app.resources.results", cache(only_those))
    views = ("Scores", "Two systems", "Do friends help?", "Style match", "Persona strength")
    shown = {"corpus": "plays", "backbone": backbone}
    said = {view: words(opened("results", view=view, **shown)) for view in views}
    assert "Who sounds most like the speaker? Voice" in said["Scores"]
    if backbone == "pretrained":
        assert "the paper's method, predicts their replies" in said["Scores"]
        assert "PCM+TA predicts the real replies" in said["Two systems"]
    else:
        assert all("scored only with the pretrained backbone" in each for each in said.values())
    cases = words(opened("cases", corpus="chitchat", backbone=backbone))
    assert "PCM+TA (pretrained) predicts the real reply better than PAML (pretrained)" in cases
