"""The friend memory: what it reads, what it says of a reply, and what it refuses to write."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from core.data.memories import BLANK, FRIEND, OWN, preceding
from core.data.tokenizer import Tokenizer, cut_cleanly
from core.evaluation import text_metrics
from core.systems.guards import ban, searchable
from core.systems.loading import locate
from friendshot import Newcomer, Pair, load_system
from tests.support import train, weights

pytestmark = pytest.mark.xdist_group("memory")


@pytest.fixture(scope="module")
def memory(town):
    train(town, "friend-memory", steps=16)
    return load_system(town, "friend-memory", device="cpu")


@pytest.fixture(scope="module")
def persona(memory, town):
    return memory.persona(town.newcomer(town.newcomers[0]))


def test_it_takes_no_step_and_leaves_the_pooled_model_as_it_is(memory, town):
    assert [p.step for p in memory.adapt(town.newcomer(town.newcomers[0]), steps=5)] == [0]
    ours, pooled = (weights(locate(town, name)) for name in ("friend-memory", "pooled"))
    torch.testing.assert_close({name: ours[name] for name in pooled}, pooled, rtol=0, atol=0)


def test_joint_training_moves_the_model_too(home, town):
    ours = weights(train(town, "friend-memory", joint_lr=1e-3)[0])
    pooled = weights(locate(town, "pooled"))
    assert not any(torch.equal(ours[name], pooled[name]) for name in pooled)


def test_its_own_and_its_friends_replies_each_lower_the_loss(memory, town):
    def loss(**known):
        personas = memory.personas([town.newcomer(s, **known) for s in town.newcomers])
        return np.mean(
            [p.loss(town.held_out(s)) for p, s in zip(personas, town.newcomers, strict=True)]
        )

    assert loss() < loss(friends="none") < loss(friends="none", shots=0)


def test_a_speaker_who_poses_as_a_newcomer_is_in_no_friends_memory(memory, town):
    number = 0
    around = town.graph.sample(number, 25, np.random.default_rng(0))
    memories = memory.archive.memories([], around, number)
    pairs = town.pairs
    own, answers = (pairs.response[column == number] for column in (pairs.speaker, pairs.addressee))
    assert len(answers) and len(memories.rows) and (memories.kinds == FRIEND).any()
    assert not np.isin(memories.rows, [*own, *answers]).any()


def test_shares_add_up_and_cite_messages_that_have_the_token(persona, town):
    pair = town.held_out(town.newcomers[0])[0]
    found = persona.explain(pair.query, pair.response)
    assert tuple(each.token for each in found) == persona.score([pair])[0].tokens
    cited = [(each.token, share) for each in found for share in each.shares if share.speaker]
    assert {"friend", "friend of a friend"} <= {share.source for _, share in cited}
    for each in found:
        assert sum(share.share for share in each.shares) == pytest.approx(1)
    for token, share in cited:
        assert token.strip() in share.message
        assert share.message in [pair.response for pair in town.history(share.speaker)]
    assert set(persona.friend_weights) == set(town.friends(town.newcomers[0]))
    assert all(0 < weight <= 1 for weight in persona.friend_weights.values())


def test_a_word_that_only_the_speaker_said_is_put_down_to_them(memory):
    persona = memory.persona(Newcomer((Pair("hi", "a ЖЖ"),)))
    shares = persona.explain("hi", "a ЖЖ")[-2].shares
    assert {(share.source, share.message) for share in shares} == {("model", None), ("own", "a ЖЖ")}


def test_sampling_uses_the_probabilities_that_scoring_does(persona, monkeypatch):
    from core.models import sampling

    seen, pick = [], sampling.sample

    def spy(logits, *rest):
        token = pick(logits, *rest)
        seen.append((int(token), float(logits[0, token])))
        return token

    monkeypatch.setattr(sampling, "sample", spy)
    *_, last = persona.stream("how was the film?", seed=3)
    tokens, probabilities = zip(*seen, strict=True)
    assert last == persona.reply("how was the film?", seed=3)
    (example,) = persona.encode([Pair("how was the film?", "")])
    logits, positions, _ = persona.logits([example._replace(target=np.array(tokens))])
    with torch.no_grad():
        whole = persona.memory(logits, positions)
    assert whole[range(len(tokens)), tokens].tolist() == pytest.approx(probabilities, abs=1e-3)


def test_a_long_verbatim_run_is_blocked_unless_the_limit_is_lifted(memory):
    persona = memory.persona(Newcomer((Pair("hi", "0123456789"),) * 4))
    # A memory that drowns out the model would recite.
    parrot = replace(
        persona, memory=replace(persona.memory, model_weight=persona.memory.model_weight * 0)
    )
    assert (persona.memory.memories.kinds[0], len(persona.friend_weights)) == (OWN, 0)
    recited = parrot.reply("", top_k=1, copy_limit=None)
    assert "0123456" in recited
    limited = parrot.reply("", top_k=1, copy_limit=3)
    assert not any(recited[at : at + 4] in limited for at in range(6))


@given(st.lists(st.lists(st.integers(0, 3), min_size=1, max_size=5), min_size=1, max_size=4))
def test_a_token_never_sees_into_the_message_before(messages):
    found = preceding(np.concatenate(messages), np.array(list(map(len, messages)))).tolist()
    padded = ([BLANK] * 3 + message for message in messages)
    assert found == [row[at : at + 3][::-1] for row in padded for at in range(len(row) - 3)]


@given(*[st.lists(st.sampled_from(["a", "b", "ab"]), max_size=7)] * 3)
def test_the_longest_run_is_that_of_a_plain_search(reply, first, second):
    runs = [reply[a:b] for a in range(len(reply)) for b in range(a + 1, len(reply) + 1)]
    found = [r for r in runs for t in (first, second) for n in range(7) if t[n : n + len(r)] == r]
    measured = text_metrics.longest_runs([reply], [[text_metrics.searchable([first, second])]])
    assert measured[0, 0] == max(map(len, found), default=0)


@pytest.mark.parametrize(
    ("cut", "whole"),
    [
        ("Yes! It was 3.5 or", "Yes!"),
        ("it goes on, and o", "it goes on, and…"),
        ("好的。我们", "好的。"),
        (" \t ", ""),
    ],
)
def test_a_reply_that_runs_out_ends_at_a_sentence_or_a_word(cut, whole):
    assert cut_cleanly(cut) == whole


def test_the_command_explains_a_reply(memory, ask):
    found = ask("reply", "--corpus=town", "--system=friend-memory", "--explain", "hello")
    assert found["friend_weights"] and found["attribution"][0]["shares"][0]["share"] > 0


@pytest.mark.parametrize(
    ("said", "next", "allowed"),
    [
        ("I don't go and I don", "'t", True),
        ("I don't go and I don't", " go", False),
        ("I don't go and I don't", " know", True),
        ("'t" * 6, "'t", False),
    ],
)
def test_a_loop_is_broken_between_words_unless_it_has_none(said, next, allowed):
    tokenizer = Tokenizer.train(["I don't go and I don't know"], 300)
    (tokens,) = tokenizer.encode([f"so {said}".replace(" '", "'") + next])
    assert tokenizer.pieces(tokens.tolist())[-1] == next
    logits = torch.zeros(1, tokenizer.size)
    ban(logits, tokens[None, :-1], tokenizer, "", None)
    assert logits[0, tokens[-1]].isfinite() == allowed


@pytest.mark.parametrize(
    ("pieces", "allowed"),
    [
        ([" I", " don", "'t", " know"], False),
        ([" i", " Don", "'t", " know"], False),
        ([" I", " don", "'t", " Know"], False),
        ([" I", " don", "'t", " ", "k"], False),
        ([" d", "on", "'t", " know"], False),
        ([" don", "\N{RIGHT SINGLE QUOTATION MARK}", "t", " know"], False),
        ([" I", " don", "'t", " go"], True),
        ([" go", " don", "'t", " know"], True),
        ([" don", "'t", " know", " go"], True),  # that word begins the next message
    ],
)
def test_a_copy_is_stopped_whatever_its_case_and_its_tokens(pieces, allowed):
    spellings = ["I don't know", "i Don Know", "go d,on\N{RIGHT SINGLE QUOTATION MARK}t"]
    tokenizer = Tokenizer.train(spellings, 400)
    texts = [tokenizer.pieces([token])[0] for token in range(tokenizer.size)]
    tokens = np.array([texts.index(piece) for piece in pieces])
    read = tokenizer.encode(["I don't know", "go on"])
    logits = torch.zeros(1, tokenizer.size)
    ban(logits, tokens[None, :-1], tokenizer, searchable(read, tokenizer), 3)
    assert logits[0, tokens[-1]].isfinite() == allowed


@given(st.text("aZ 好é\N{REPLACEMENT CHARACTER}", min_size=3, max_size=12))
def test_a_message_in_any_script_cannot_be_recited(message):
    tokenizer = Tokenizer.train(["a Z"], 260)
    (tokens,) = tokenizer.encode([message])
    logits = torch.zeros(1, tokenizer.size)
    ban(logits, tokens[None, :-1], tokenizer, searchable([tokens], tokenizer), 1)
    assert logits[0, tokens[-1]].isinf()
