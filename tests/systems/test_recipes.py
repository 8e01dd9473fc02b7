"""Every system trains and answers, and differs from the others as its recipe says."""

import itertools
import pickle
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy.sparse import csr_array

from core import parts, settings
from core.data.graph import Graph, Neighbourhood
from core.data.tokens import Retriever, TrainingTokens, corpus_tokenizer
from core.evaluation.trace import friend_similarity
from core.learning import speaker_vectors
from core.learning.supervised import _kl_weight
from core.models.head import fit_bias_map
from core.systems import loading, validation
from core.systems.recipes import RECIPES
from friendshot import load_system
from tests.support import build, configure, train, weights

pytestmark = pytest.mark.xdist_group("recipes")
READS = {
    "": "rlm",
    "query": "transformer seq2seq pooled pooled-rnn",
    "query context": "rlmt dcgm-1 dcgm-2 sden",
    "query support": "transformer-f transformer-wide-f paml",
    "query support friends": """speaker-f-sn vhucm-f-sn pcm-ta pcm-ta-no-selfemb pcm-ta-no-ns
        pcm-ta-no-gcn pcm-ta-no-ns-gcn pcm-ta-rag pcm-ta-inner pcm-ta-bias friend-memory""",
}
EXPECTED = {name: set(what.split()) for what, who in READS.items() for name in who.split()}


def test_every_small_system_is_checked_here():
    models = {s for s, recipe in RECIPES.items() if recipe.backbone is parts.TIED_TABLE}
    assert {s for s in models if not s.endswith("-start")} == set(EXPECTED)


@pytest.mark.parametrize("name", EXPECTED)
def test_each_system_trains_and_reads_what_it_should(home, town, name):
    train(town, name)
    system, speaker = load_system(town, name), town.newcomers[0]

    def loss(change=None, **options):
        pairs = [replace(pair, **change or {}) for pair in town.held_out(speaker)]
        return system.persona(town.newcomer(speaker, **options)).loss(pairs)

    changed = {
        "query": loss({"query": "what?"}),
        "context": loss({"context": ("hello", "the train was late")}),
        "support": loss(shots=1),
        "friends": loss(friends="strangers"),
    }
    assert {what for what, value in changed.items() if value != loss()} == EXPECTED[name]
    has_embeddings = friend_similarity(system, town.newcomer(speaker)) is not None
    assert has_embeddings == ("friends" in EXPECTED[name] and name != "friend-memory")
    bare = system.persona(town.newcomer(speaker, shots=0, friends="none"))
    assert bare.reply("", context=["hi"], seed=1) == bare.reply("", context="hi", seed=1)
    sent = pickle.loads(pickle.dumps(system))  # as to an evaluating process
    assert sent.persona(town.newcomer(speaker)).loss(town.held_out(speaker)) == loss()


@pytest.mark.parametrize("name", ["speaker-f-sn", "vhucm-f-sn"])
def test_a_newcomers_vector_starts_at_the_friends_mean_and_alone_is_tuned(home, town, name):
    train(town, name)
    system, newcomer = load_system(town, name), town.newcomer(town.newcomers[0])
    first, second = system.adapt(newcomer, steps=1, alpha=0.1)
    assert first.embedding == pytest.approx(system.embeddings(newcomer.friends).mean(0), abs=1e-6)
    assert second.loss(newcomer.support) < first.loss(newcomer.support)
    assert all(torch.equal(key, value) for key, value in second.state.weights.values.items())


@pytest.mark.parametrize(("name", "moves"), [("pcm-ta", False), ("pcm-ta-inner", True)])
def test_only_one_ablation_adapts_the_ta(home, town, name, moves):
    train(town, name)
    first, second = load_system(town, name).adapt(town.newcomer(town.newcomers[0]), steps=1)
    assert (first.embedding != second.embedding).any() == moves


def test_without_the_ns_loss_no_stranger_is_pushed_away(home, town, monkeypatch):
    def moved(name):
        with monkeypatch.context() as patch:  # so that the step is kept, whatever it does
            losses = itertools.count(0, -1)
            patch.setattr(validation, "loss", lambda system: float(next(losses)))
            patch.setitem(
                settings.DECLARED, "negatives", replace(settings.DECLARED["negatives"], default=200)
            )  # also where no run reads it
            run, _ = train(town, name, steps=1, speakers=1)
        before, after = (weights(r) for r in (loading.locate(town, f"{name}-start"), run))
        return (after["aggregator.vectors"] != before["aggregator.vectors"]).any(1).float().mean()

    assert moved("pcm-ta-no-gcn") > 0.9 and 0 < moved("pcm-ta-no-ns-gcn") < 0.5


def test_without_the_gcn_it_is_a_plain_mean(town):
    table = build(town, "pcm-ta-no-gcn").aggregator
    around = table.gather([Neighbourhood(np.array([1, 3]), (np.array([2]), np.array([4])))])
    torch.testing.assert_close(
        table(table.vectors[:1], around)[0], table.vectors[[0, 1, 3]].mean(0)
    )


def test_the_wide_transformer_has_pcm_tas_parameter_count(town):
    def counts(name):
        return sum(weight.numel() for weight in build(town, name, width=192).parameters())

    assert counts("transformer-wide-f") == pytest.approx(counts("pcm-ta"), rel=0.001)
    assert counts("transformer-wide-f") > 1.1 * counts("transformer")


def test_retrieval_finds_a_friends_answer_to_the_same_query_but_none_to_the_speaker(town):
    tokens = TrainingTokens(town, corpus_tokenizer(town, 300), 200)
    retrieve, row = Retriever(tokens), town.rows(town.training_speakers[2])[0]
    (example,) = tokens.examples([row])

    def found(friends, speaker=None):
        (result,) = retrieve([example], np.array(friends, int), speaker)
        return [reply.tolist() for reply in result.retrieved]

    answer = example.target[:-1].tolist()
    assert found([2, 5])[0] == answer
    assert answer not in found([5]) + found([2, 5], town.pairs.addressee[row])
    assert found([]) == []


def test_the_kl_weight_rises_to_one():
    steps = (SimpleNamespace(number=number) for number in (0, 25, 50, 99))
    assert [_kl_weight(configure(steps=100), step) for step in steps] == [0, 0.5, 1, 1]


def test_node2vec_puts_communities_together(town):
    vectors = speaker_vectors.from_graph(town, configure(width=16, seed=0), None)
    community = torch.tensor([int(speaker[1:]) % 2 for speaker in town.training_speakers])
    cosines = F.cosine_similarity(vectors, vectors[:, None], dim=2).fill_diagonal_(-1)
    assert (community[cosines.argmax(1)] == community).float().mean() > 0.9
    assert cosines[community == community[:, None]].mean() > 0.3


def test_walks_follow_edges_with_node2vecs_probabilities():
    # From 0 to 1, a walk may go back to 0, to 2, which is beside 0, or out to 3. 4 is alone.
    graph = Graph(np.array([[0, 1], [1, 2], [0, 2], [1, 3]]), 5, 5)
    paths = speaker_vectors.walks(graph, np.array([0] * 4000 + [4]), np.random.default_rng(0))
    third = paths[paths[:, 1] == 1, 2]
    assert np.bincount(third) / len(third) == pytest.approx([0.25, 0, 0.25, 0.5], abs=0.03)
    assert set(paths[-1]) == {4}


def test_the_output_bias_leans_towards_what_speakers_with_such_an_embedding_say():
    embeddings = np.repeat(np.eye(2, dtype=np.float32), 5, axis=0)
    counts = csr_array(np.repeat([[30, 0, 30], [0, 30, 30]], 5, axis=0))
    first, second = fit_bias_map(embeddings, counts)
    assert first[0] > 0 > first[1] and second[1] > 0 > second[0]
    assert first[2] == pytest.approx(0, abs=1e-5)  # what all say alike is the model's business
