"""The friends controls, retrieval baselines, the reserved pairs, and how a condition is spelt."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from core.data.episodes import Sampler, reserve
from core.data.graph import Graph
from core.data.tokens import TrainingTokens, corpus_tokenizer
from core.errors import UserError
from core.evaluation import results
from core.evaluation.metrics import means
from core.evaluation.result import Result
from core.systems.condition import Condition
from friendshot import Newcomer, Pair, load_system
from tests.support import train


@given(
    st.sampled_from([None, "3", "seed1"]),
    st.sampled_from(["real", "strangers", "community", "earlier", "none", "0shots", "training"]),
)
def test_a_condition_is_printed_as_it_is_parsed(run, control):
    condition = Condition("pcm-ta", run).under(control)
    assert Condition.parse(str(condition).upper()) == condition
    assert str(condition.plain) == (f"pcm-ta:{run}" if run else "pcm-ta")


def test_the_community_is_non_friends_of_the_same_community_at_both_hops(town, system):
    communities, borrowed = town.graph.communities, 0
    for speaker in town.newcomers:
        newcomer, real = town.newcomer(speaker, friends="community"), town.friends(speaker)
        around = system.neighbourhood(newcomer.friends, newcomer.hidden)
        reached = np.concatenate([around.friends, *around.second])
        assert not np.isin(reached, list(map(town.number, real))).any()
        assert (communities[around.friends] == communities[town.number(speaker)]).all()
        assert len(newcomer.friends) <= len(real)
        borrowed += len(newcomer.friends)
    assert borrowed > len(town.newcomers)


def test_earlier_reads_only_what_was_said_before_the_support_set_ended(home, town):
    train(town, "friend-memory")
    memory, baseline = (load_system(town, name) for name in ("friend-memory", "retrieve-friends"))
    speaker = town.newcomers[0]
    end = town.pairs.response[town.rows(speaker)[town.shots - 1]]

    def read(friends):
        found = memory.persona(town.newcomer(speaker, friends=friends)).memory.memories
        return found.rows[found.speakers[found.author] >= 0]

    assert 0 < read("earlier").max() < end < read("real").max()
    said = [row for f in town.friends(speaker) for row in town.pairs.response[town.rows(f)]]
    early = town.texts(np.array([row for row in said if row < end]))
    persona = baseline.persona(town.newcomer(speaker, friends="earlier"))
    assert {persona.reply("how was the film?", seed=seed) for seed in range(9)} <= set(early)


def test_a_hubs_strangers_take_one_search_for_each_degree():
    hub, ring = 3000, np.arange(3000)
    edges = np.vstack([np.c_[ring[:1000], np.full(1000, hub)], np.c_[ring[::2], ring[1::2]]])
    graph, searches = Graph(edges, hub + 1, hub), []

    class Counting:
        def random(self, size):
            searches.append(size)
            return np.random.default_rng(0).random(size)

    found = graph.strangers(graph.friends(hub), graph.friends(hub), Counting())
    assert len(set(found)) == 1000 and min(found) >= 1000 and len(searches) == 1


def test_a_retrieval_baseline_repeats_a_real_reply_and_has_no_likelihood(town):
    speaker = town.newcomers[0]
    own = Newcomer((Pair("any news of the film?", "loved it"), Pair("我们去公园", "好的")))
    persona = load_system(town, "retrieve-own").persona(own)
    assert (persona.reply("The FILM, then"), persona.reply("公园")) == ("loved it", "好的")
    with pytest.raises(UserError, match="no likelihood"):
        persona.loss(own.support)

    friends = [pair for friend in town.friends(speaker) for pair in town.history(friend)]
    asked = friends[0].query
    reply = load_system(town, "retrieve-friends").persona(town.newcomer(speaker)).reply(asked)
    assert reply in [pair.response for pair in friends if pair.query == asked]

    training = town.texts(town.pairs.response[: town.training_pairs])
    for name in ("random", "retrieve-own", "retrieve-friends"):  # with nothing to retrieve from
        replies = {load_system(town, name).persona(Newcomer()).reply("", seed=n) for n in range(5)}
        assert len(replies) > 1 and replies <= set(training)


def test_a_retrieval_baselines_scores_are_stored_without_its_text(home, ask):
    report = ask("evaluate", "--corpus=town", "--system=retrieve-own", "--against=random")
    assert {"bleu1", "dist2"} <= report["difference"].keys()
    assert not {"ppl", "bpb", "speaker_match"} & report["systems"]["random"].keys()
    assert not any(any(result.written) for result in results.load("town").replies.values())


def result(match, counted, written=()):
    statistics = {"speaker_match": (means(match) * np.array(counted)[:, None])[:, None]}
    return Result(np.repeat(["a", "b"], 2), np.ones(4), statistics, written or [()] * 4)


def test_a_paired_test_uses_the_same_replies_on_both_sides():
    every, firsts = result([1, 0, 1, 0], [1, 1, 1, 1]), result([1, 0, 1, 0], [1, 0, 1, 0])
    assert (every.value("speaker_match"), firsts.value("speaker_match")) == (0.5, 1)
    assert every.minus(firsts, "speaker_match").value == 0
    assert firsts.minus(every, "speaker_match").value == 0


def test_equal_replies_are_counted_where_both_are_stored():
    first, second = (
        result([1] * 4, [1] * 4, [(c, "x") for c in text]) for text in ("abcd", "abzd")
    )
    assert first.same_replies(second) == 3
    assert first.same_replies(result([1] * 4, [1] * 4)) is None


def test_episodes_get_the_pairs_that_no_start_sees(town, monkeypatch):
    tokens, drawn = TrainingTokens(town, corpus_tokenizer(town, 300), 12), []
    examples = tokens.examples
    monkeypatch.setattr(tokens, "examples", lambda rows: drawn.extend(rows) or examples(rows))
    sampler, reserved = Sampler(tokens, 5, None, 0.2), set(reserve(town, 0.2).ravel())
    assert 0.15 < len(reserved) / town.training_pairs <= 0.2
    for step in range(town.training_pairs // 8):
        sampler.pairs(step, 16)
    assert len(set(drawn)) > 0.75 * town.training_pairs and reserved.isdisjoint(drawn)
    drawn.clear()
    for slot in range(20):
        sampler.episode(0, slot, 1, 0.5)
    assert drawn and reserved.issuperset(drawn)


def test_a_start_trains_its_speaker_vectors_and_step_0_is_validated(home, town):
    run, card = train(town, lr=3.0, dropout=0.0)
    assert run.log()[0].keys() == {"step", "validation_loss", "seconds"}
    assert card.step == 0 and card.validation_loss == run.log()[0]["validation_loss"]
    start = load_system(town, "pcm-ta-start")
    assert card.start == start.card.digest and start.card.start is None
    assert start.model.aggregator.vectors.std() > 1.2 * 0.02  # what they began with
