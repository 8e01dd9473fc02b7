"""No word of a newcomer may reach training. Each message here is a word found nowhere else."""

import random
import tempfile
from collections import Counter
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, reject
from hypothesis import strategies as st

from core.data import export
from core.data.episodes import Sampler
from core.data.export import pair_ids
from core.data.split import Choice, Role
from core.data.tokenizer import Tokenizer
from core.data.tokens import Retriever, TrainingTokens, corpus_tokenizer
from core.errors import UserError
from core.importing import pipeline
from core.importing.messages import Message, Source
from core.importing.reading import Options
from core.importing.sources import load_corpus
from core.importing.store import write_corpus
from core.importing.synthetic import synthetic
from core.learning.checkpoint import read_state
from tests.support import train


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


def kept_from_training(source, corpus):
    named = {s for s, role in source.choice.roles.items() if role != Role.TRAINING}
    return written_by(source, {*everyone_new(corpus), *named})


communities = st.builds(community, st.integers(0, 10**6), st.integers(12, 30), st.booleans())
drawn = st.builds(Choice, newcomers=st.none() | st.integers(2, 8), seed=st.integers(0, 99))
named = st.dictionaries(
    st.sampled_from([f"p{n}" for n in range(1, 12)]), st.sampled_from(Role), max_size=6
).map(lambda roles: Choice({"p0": Role.TEST, **roles}))
sources = st.builds(replace, communities, choice=drawn | named)
shots = st.integers(1, 4)


@given(sources, shots)
def test_no_training_pair_has_a_newcomers_words(source, shots):
    with built(source, shots) as corpus:
        secret = kept_from_training(source, corpus)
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
        assert not (batched | beside) & kept_from_training(source, corpus)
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
            assert newcomer.friends or source.choice.roles
            assert set(newcomer.friends) <= set(corpus.training_speakers)


@given(sources, shots)
def test_a_held_out_reply_is_in_nobodys_history(source, shots):
    with built(source, shots) as corpus:
        answers = {pair.response for s in everyone_new(corpus) for pair in corpus.held_out(s)}
        assert not answers & words(pair for s in corpus.speakers for pair in corpus.history(s))


@given(st.builds(replace, st.builds(community, st.integers(0, 10**6)), choice=drawn | named), shots)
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


@given(communities, named, shots)
def test_a_named_newcomer_has_that_role_unless_they_have_too_few_replies(source, choice, shots):
    with built(replace(source, choice=choice), shots) as corpus:
        out = {speaker for speaker, role in choice.roles.items() if role != Role.TRAINING}
        author = {message.id: message.speaker for message in source.messages}
        replies = Counter(
            m.speaker for m in source.messages if author.get(m.reply_to, "p0") not in out
        )
        for speaker in filter(corpus.has, out):
            role = choice.roles[speaker] if replies[speaker] >= 2 * shots else Role.UNUSED
            assert corpus.role(speaker) == role.name.lower()
        assert corpus.validation_newcomers and set(corpus.newcomers) <= out


@given(sources, shots)
def test_an_export_imports_again_with_the_same_split(source, shots):
    def seen(corpus):
        roles = corpus.training_speakers, corpus.validation_newcomers, corpus.newcomers
        pairs = [
            (corpus.handle(s), corpus.history(s), corpus.held_out(s), pair_ids(corpus, s, True))
            for speakers in roles
            for s in speakers
        ]
        return corpus.shots, roles, pairs, set(map(frozenset, corpus.network().edges))

    with built(source, shots) as corpus, tempfile.TemporaryDirectory() as folder:
        export.write(corpus, Path(folder))
        pipeline.import_files(Path(folder), pipeline.Target("again"), Options())
        assert seen(load_corpus("again")) == seen(corpus)


def test_the_numbers_of_newcomers_are_exact_and_the_seed_picks_who(home):
    found = []
    for choice in (Choice(newcomers=24), Choice(newcomers=24, validation=8, seed=1)):
        write_corpus("c", replace(synthetic(72, 1800), choice=choice), shots=3, replace=True)
        found.append(load_corpus("c"))
    assert [(len(c.newcomers), len(c.validation_newcomers)) for c in found] == [(18, 6), (16, 8)]
    assert set(everyone_new(found[0])) != set(everyone_new(found[1]))
    with pytest.raises(UserError, match=r"Found only \d+ of the 70 newcomers"):
        write_corpus("d", replace(synthetic(72, 1800), choice=Choice(newcomers=70)), shots=3)


def test_rewriting_what_newcomers_said_changes_no_trained_weight(home):
    """The check on every route at once, including any that the tests above don't know of."""
    source = community(0)
    write_corpus("before", source, shots=3)
    before = load_corpus("before")
    new = everyone_new(before)
    messages = [m._replace(text="zq " * 9) if m.speaker in new else m for m in source.messages]
    write_corpus("after", replace(source, messages=messages), shots=3)

    runs = [train(load_corpus(name), validations=1) for name in ("before", "after")]
    assert runs[0][1].validation_loss != runs[1][1].validation_loss
    # The last step's weights, as validation newcomers may choose between those and the start's.
    torch.testing.assert_close(*(read_state(run).weights for run, _ in runs), rtol=0, atol=0)


def test_a_community_too_small_is_told_what_it_lacks(home):
    with pytest.raises(UserError, match="lower --shots"):
        write_corpus("small", community(0, speakers=12), shots=50)
    assert not (home / "corpora" / "small").exists()
