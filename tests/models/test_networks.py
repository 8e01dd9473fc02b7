"""What holds for every network, and what makes each one itself."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.distributions import Normal, kl_divergence

from core.data.tokenizer import Example
from core.kernels.packing import pack
from core.models.recurrent import BiGru
from core.models.sampling import Unfinished
from core.models.weights import Inputs, Weights, cross_entropy
from core.systems.recipes import RECIPES
from tests.models.small import small_model

WIDTH, LENGTH = 8, 12
KINDS = [
    "rlm",
    "rlmt",
    "dcgm-1",
    "dcgm-2",
    "sden",
    "seq2seq",
    "speaker-f-sn",
    "vhucm-f-sn",
    "pcm-ta-rag",
]
PREFIXES = torch.randn(3, WIDTH, generator=torch.Generator().manual_seed(1)).double()

tokens = st.lists(st.integers(2, 29), max_size=14).map(lambda ids: np.array(ids, np.int64))
examples = st.builds(
    lambda example, retrieved: example._replace(retrieved=tuple(retrieved)),
    st.builds(Example.cut, tokens, tokens, st.just(LENGTH), st.lists(tokens, max_size=3)),
    st.lists(tokens, max_size=2),
)


def build(kind):
    return small_model(kind, 30, width=WIDTH, max_tokens=LENGTH)


def losses(model, weights, speakers, prefix=PREFIXES, layout=None):
    batch = pack(speakers, dtype=layout)
    logits, kl = model.logits(Inputs(weights, batch, prefix[: len(speakers)]))
    return cross_entropy(logits, batch.labels[batch.share > 0]) + kl


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=10)
@given(st.lists(st.lists(examples, min_size=1, max_size=3), min_size=1, max_size=3))
def test_a_pair_scores_the_same_alone_and_in_a_batch(kind, speakers):
    model, weights = build(kind)
    alone = [
        torch.cat([losses(model, weights, [[x]], PREFIXES[n : n + 1]) for x in theirs])
        for n, theirs in enumerate(speakers)
    ]
    together = losses(model, weights, speakers, layout=torch.bfloat16)
    torch.testing.assert_close(together, torch.cat(alone))
    loss = model.loss(Inputs(weights, pack(speakers), PREFIXES[: len(speakers)]))
    torch.testing.assert_close(loss, sum(theirs.mean() for theirs in alone))
    assert all(g is not None for g in torch.autograd.grad(loss, list(model.parameters())))


@pytest.mark.parametrize("kind", [kind for kind in KINDS if not RECIPES[kind].bound])
@settings(max_examples=10)
@given(st.lists(examples, min_size=2, max_size=3))
def test_decoding_step_by_step_equals_scoring(kind, batch):
    model, weights = build(kind)
    with torch.no_grad():
        decode = model.network.prefill(Inputs(weights, pack([batch]), PREFIXES[:1]))
        fed, numbers = torch.tensor(batch[-1].target), torch.arange(len(batch))
        unstarted = Unfinished(numbers, torch.zeros(len(batch), 0, dtype=torch.long))
        steps = [decode(unstarted)[-1]]
        for length in range(1, len(fed)):
            last = Unfinished(numbers[-1:], fed[None, :length])
            steps.append(decode(last)[0])
    whole, _ = model.network(Inputs(weights, pack([batch[-1:]]), PREFIXES[:1]))
    torch.testing.assert_close(torch.stack(steps), whole[: len(fed)])


@given(st.lists(st.integers(1, 5), min_size=1, max_size=4).map(np.array))
def test_the_gru_equals_torchs(lengths):
    rng = torch.Generator().manual_seed(0)
    ours, theirs = BiGru(3, 4, rng), nn.GRU(3, 4, bias=False, bidirectional=True)
    theirs.load_state_dict(dict(zip(theirs.state_dict(), ours.parameters(), strict=True)))
    x = torch.randn(lengths.sum(), 3, generator=rng)
    weights = Weights({weight: weight for weight in ours.parameters()})
    states, last = ours(weights, x, lengths.cumsum() - lengths, lengths)
    expected = [theirs(sequence) for sequence in x.split(lengths.tolist())]
    torch.testing.assert_close(states, torch.cat([each for each, _ in expected]))
    torch.testing.assert_close(last, torch.stack([end.ravel() for _, end in expected]))


@pytest.mark.parametrize(
    ("kind", "tells"),
    [
        ("rlm", ""),
        ("seq2seq", "message words roles"),
        ("dcgm-1", "message context"),
        ("dcgm-2", "message context roles"),
        ("rlmt", "message context roles words turns"),
        ("sden", "message context roles words turns"),
    ],
)
def test_what_each_recurrent_model_can_tell_apart(kind, tells):
    changes = {
        "message": ([[2, 3], [4, 5]], [6, 8]),
        "context": ([[2, 3], [4, 8]], [6, 7]),
        "roles": ([[2, 3], [6, 7]], [4, 5]),  # the last turn and the message change places
        "words": ([[2, 3], [4, 5]], [7, 6]),
        "turns": ([[4, 5], [2, 3]], [6, 7]),
    }

    def scored(context, message):
        turns = list(map(np.array, context))
        return losses(*build(kind), [[Example.cut(np.array(message), np.arange(9, 12), 9, turns)]])

    before = scored([[2, 3], [4, 5]], [6, 7])
    noticed = {name for name, new in changes.items() if (scored(*new) - before).abs().max() > 1e-12}
    assert noticed == set(tells.split())


@pytest.mark.parametrize(("kind", "reaches"), [("pcm-ta", False), ("speaker-f-sn", True)])
def test_a_speaker_vector_reaches_every_decoder_step_without_the_encoder(kind, reaches):
    model, weights = build(kind)
    model.network.decoder[0].cross_out.data.zero_()
    pair = [[Example.cut(np.arange(2, 5), np.arange(5, 11), LENGTH)]]
    changed = losses(model, weights, pair) != losses(model, weights, pair, PREFIXES[1:])
    assert changed.tolist() == [reaches] * 7


def test_vhucms_loss_adds_the_kl_from_a_prior_that_depends_on_the_speaker():
    model, weights = build("vhucm-f-sn")
    batch = pack([[Example.cut(np.arange(2, 5), np.arange(5, 9), LENGTH)]])
    network, latent = model.network, model.network.conditioning
    x, y = network._embed(weights, batch.source, batch.target)
    encoded, _ = network._encode_queries(Inputs(weights, batch, PREFIXES[:1]), x, y)
    speaker = PREFIXES[:1] * WIDTH**0.5
    query = batch.source.mean(encoded)
    mean, log_std = latent.gaussian(weights, "prior", query, speaker)
    assert not torch.allclose(mean, latent.gaussian(weights, "prior", query, -speaker)[0])

    shift, spread = latent.gaussian(weights, "posterior", query, speaker, batch.target.mean(y))
    posterior = Normal(mean + log_std.exp() * shift, (log_std + spread).exp())
    kl = kl_divergence(posterior, Normal(mean, log_std.exp())).sum()
    bound, plain = (model.loss(Inputs(weights, batch, PREFIXES[:1]), kl_weight=k) for k in (1, 0))
    assert (bound - plain).item() == pytest.approx(kl.item() / 5) and kl > 0


def test_vhucm_writes_from_the_prior_and_never_sees_the_response():
    model, weights = build("vhucm-f-sn")
    example = Example.cut(np.arange(2, 5), np.arange(5, 9), LENGTH)

    def first_state(example, seed):
        decode = model.network.prefill(
            Inputs(weights, pack([[example]]), PREFIXES[:1], seeds=[seed])
        )
        return decode(Unfinished(torch.arange(1), torch.zeros(1, 0, dtype=torch.long)))

    assert torch.equal(
        first_state(example, 0), first_state(example._replace(target=np.arange(2, 4)), 0)
    )
    assert not torch.equal(first_state(example, 0), first_state(example, 1))


def test_widening_adds_parameters_and_at_first_changes_nothing():
    model, weights = build("pcm-ta")
    batch = pack([[Example.cut(np.arange(2, 5), np.arange(5, 9), LENGTH)]])
    before, size = model.loss(Inputs(weights, batch)), sum(w.numel() for w in model.parameters())
    model.network.widen(320, torch.Generator())
    model.double()
    loss = model.loss(
        Inputs(type(weights)({weight: weight for weight in model.parameters()}), batch)
    )
    assert loss == before and sum(weight.numel() for weight in model.parameters()) == size + 320
    assert torch.autograd.grad(loss, model.network.encoder[0].wider["down"])[0].any()
