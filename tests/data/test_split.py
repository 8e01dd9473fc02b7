"""No word of a newcomer may reach training. Each message here is a word found nowhere else."""

import random
import tempfile
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, reject
from hypothesis import strategies as st

from core.data.episodes import Sampler
from core.data.retrieval import Retriever
from core.data.tokenizer import Tokenizer
from core.data.tokens import TrainingTokens, corpus_tokenizer
from core.errors import UserError
from core.importing.messages import Message, Source
from core.importing.sources import load_corpus
from core.importing.store import write_corpus
from tests.support import train, weights


def community(seed, speakers=24, with_follows=False):
    """Threads with branches, self-replies, lines by nobody, and links to missing messages."""
    rng = random.Random(seed)
    people = [f"p{n}" for n in range(speakers)]
    messages = []
    for thread in range(speakers * 5):
        group, ids = [*rng.sample(people, rng.randint(2, 3)), None], [rng.choice([None, "gone"])]
        for _ in range(rng.randint(2, 12)):
            id = f"m{len(messages)}"
            speaker = rng.choices(group, [9] * (len(group) - 1) + [1])[0]
            parent = ids[-1] if rng.random() < 0.8 else rng.choice(ids)
            messages.append(Message(id, speaker, id, parent, f"t{thread}"))
            ids.append(id)
    follows = [(a, b) for a in people for b in people if rng.random() < 0.5]
    return Source(messages, follows=follows if with_follows else None)


@contextmanager
def built(source, shots):
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("FRIENDSHOT_HOME", folder)
        try:
            write_corpus("c", source, shots)
        except UserError:
            reject()
        yield load_corpus("c")


def everyone_new(corpus):
    return corpus.newcomers + corpus.validation_newcomers


def words(pairs):
    return {text for pair in pairs for text in (pair.query, pair.response, *pair.context)}


def written_by(source, speakers):
    return {message.text for message in source.messages if message.speaker in speakers}


sources = st.builds(community, st.integers(0, 10**6), st.integers(12, 30), st.booleans())
shots = st.integers(1, 4)


@given(sources, shots)
def test_no_training_pair_has_a_newcomers_words(source, shots):
    with built(source, shots) as corpus:
        secret = written_by(source, everyone_new(corpus))
        seen = words(pair for s in corpus.training_speakers for pair in corpus.history(s))
        assert secret and seen and not secret & seen


@given(sources, shots)
def test_neither_tokenizer_nor_batches_read_a_newcomers_words(source, shots):
    read = []
    real = Tokenizer.train

    def spy(texts, size):
        read.extend(texts)
        return real(read, size)

    with built(source, shots) as corpus, pytest.MonkeyPatch.context() as patch:
        patch.setattr(Tokenizer, "train", spy)
        tokenizer = corpus_tokenizer(corpus, 300)
        tokens = TrainingTokens(corpus, tokenizer, 24, context=True)
        sampler = Sampler(tokens, 0, Retriever(tokens))
        episodes = [sampler.episode(0, slot, 5, 0.5) for slot in range(20)]
        examples = sampler.pairs(0, 10**6) + [x for e in episodes for x in e.support + e.query]
        batched = {tokenizer.decode(side) for example in examples for side in example[:2]}
        beside = {tokenizer.decode(text) for x in examples for text in x.context + x.retrieved}

        assert batched == set(read)
        assert not (batched | beside) & written_by(source, everyone_new(corpus))
        for e in episodes:
            met = [[e.speaker], e.negatives, e.neighbourhood.friends, *e.neighbourhood.second]
            assert np.concatenate(met).max() < len(corpus.training_speakers)
            assert not {x.target.tobytes() for x in e.support} & {
                x.target.tobytes() for x in e.query
            }


@given(sources, shots)
def test_newcomers_have_an_early_support_set_a_late_query_set_and_a_friend(source, shots):
    with built(source, shots) as corpus:
        assert not set(corpus.newcomers) & set(corpus.validation_newcomers)
        for speaker in everyone_new(corpus):
            newcomer, held_out = corpus.newcomer(speaker), corpus.held_out(speaker)
            order = [int(pair.response[1:]) for pair in corpus.history(speaker) + held_out]
            assert order == sorted(set(order))
            assert len(newcomer.support) == len(held_out) == shots
            assert newcomer.support == corpus.history(speaker)[:shots]
            assert newcomer.friends and set(newcomer.friends) <= set(corpus.training_speakers)


@given(sources, shots)
def test_a_held_out_reply_is_in_nobodys_history(source, shots):
    with built(source, shots) as corpus:
        answers = {pair.response for s in everyone_new(corpus) for pair in corpus.held_out(s)}
        assert not answers & words(pair for s in corpus.speakers for pair in corpus.history(s))


@given(st.builds(community, st.integers(0, 10**6)), shots)
def test_an_edge_needs_replies_both_ways_that_are_not_held_out(source, shots):
    with built(source, shots) as corpus:
        answers = {pair.response for s in everyone_new(corpus) for pair in corpus.held_out(s)}
        author = {message.id: message.speaker for message in source.messages}
        replied = {
            (m.speaker, author.get(m.reply_to))
            for m in source.messages
            if m.id not in answers and m.reply_to not in answers
        }
        assert all({(a, b), (b, a)} <= replied for a, b in corpus.network().edges)


@given(st.builds(community, st.integers(0, 10**6), with_follows=st.just(True)))
def test_with_follows_friends_are_exactly_the_mutual_ones(source):
    with built(source, 2) as corpus:
        follows = set(source.follows)
        for a in everyone_new(corpus):
            mutual = {b for b in corpus.training_speakers if {(a, b), (b, a)} <= follows}
            assert set(corpus.friends(a)) == mutual


def test_rewriting_what_newcomers_said_changes_no_trained_weight(home):
    """The check on every route at once, including any that the tests above don't know of."""
    source = community(0)
    write_corpus("before", source, shots=3)
    before = load_corpus("before")
    new = everyone_new(before)
    messages = [m._replace(text="zq " * 9) if m.speaker in new else m for m in source.messages]
    write_corpus("after", replace(source, messages=messages), shots=3)

    # With one validation, the newcomers can't even choose among checkpoints.
    runs = [train(load_corpus(name), validations=1) for name in ("before", "after")]
    assert runs[0][1].validation_loss != runs[1][1].validation_loss
    torch.testing.assert_close(weights(runs[0][0]), weights(runs[1][0]), rtol=0, atol=0)


def test_a_community_too_small_is_told_what_it_lacks(home):
    with pytest.raises(UserError, match="lower --shots"):
        write_corpus("small", community(0, speakers=12), shots=50)
    assert not (home / "corpora" / "small").exists()
