import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from core.data.tokenizer import END, START, Example
from core.kernels import chunked_loss
from core.kernels.packing import pack
from core.models.sampling import Unfinished, generate, sample
from core.models.weights import Dropout, Inputs
from tests.models.small import small_model

WIDTH, LENGTH = 16, 20
MODEL, WEIGHTS = small_model("pcm-ta", 50, width=WIDTH, layers=2, max_tokens=LENGTH)
NETWORK, TABLE = MODEL.network, MODEL.backbone.embedding
PREFIXES = torch.randn(4, WIDTH, generator=torch.Generator().manual_seed(1)).double()

tokens = st.lists(st.integers(2, 49), max_size=25).map(lambda ids: np.array(ids, np.int64))
examples = st.builds(Example.cut, tokens, tokens, st.just(LENGTH))


def torch_layer(ours, kind):
    theirs = kind(WIDTH, 2, 4 * WIDTH, 0.0, norm_first=True, bias=False, dtype=torch.float64)
    weights = {
        "self_attn.in_proj_weight": ours.qkv,
        "self_attn.out_proj.weight": ours.out,
        "linear1.weight": ours.up,
        "linear2.weight": ours.down,
    }
    if kind is nn.TransformerDecoderLayer:
        weights["multihead_attn.in_proj_weight"] = torch.cat([ours.cross_q, ours.cross_kv])
        weights["multihead_attn.out_proj.weight"] = ours.cross_out
    theirs.load_state_dict(theirs.state_dict() | weights)
    return theirs


ENCODER = [torch_layer(layer, nn.TransformerEncoderLayer) for layer in NETWORK.encoder]
DECODER = [torch_layer(layer, nn.TransformerDecoderLayer) for layer in NETWORK.decoder]


def textbook_logits(example, prefix):
    """One pair through torch's own layers, with no packing and no cache."""

    def embed(ids):
        return TABLE[torch.tensor(ids)] * WIDTH**0.5 + NETWORK.positions[: len(ids)]

    x, y = embed(example.source), embed(np.append(START, example.target[:-1]))
    x[0] += prefix * WIDTH**0.5
    for layer in ENCODER:
        x = layer(x)
    future = torch.ones(len(y), len(y), dtype=torch.bool).triu(1)
    for layer in DECODER:
        y = layer(y, F.layer_norm(x, [WIDTH]), future)
    return F.layer_norm(y, [WIDTH]) @ TABLE.T


@pytest.mark.parametrize("layout", [torch.float32, torch.bfloat16], ids=["tight", "tiled"])
@given(st.lists(st.lists(examples, max_size=5), min_size=1, max_size=4))
def test_a_packed_batch_scores_as_torchs_layers_score_each_pair(layout, speakers):
    expected = 0.0
    for theirs, prefix in zip(speakers, PREFIXES, strict=False):
        if theirs:
            logits = torch.cat([textbook_logits(example, prefix) for example in theirs])
            labels = torch.tensor(np.concatenate([example.target for example in theirs]))
            expected += F.cross_entropy(logits, labels).item()
    batch = pack(speakers, dtype=layout)
    assert MODEL.loss(Inputs(WEIGHTS, batch, PREFIXES[: len(speakers)])).item() == pytest.approx(
        expected, 1e-10
    )


@given(st.lists(examples, min_size=1, max_size=4))
def test_cached_decoding_equals_uncached(batch):
    with torch.no_grad():
        decode = NETWORK.prefill(Inputs(WEIGHTS, pack([batch]), PREFIXES[:1]))
        fed = torch.tensor(np.array([np.resize(example.target, LENGTH) for example in batch]))
        so_far = (Unfinished(torch.arange(len(batch)), fed[:, :n]) for n in range(LENGTH))
        steps = list(map(decode, so_far))
    for example, cached in zip(batch, torch.stack(steps, dim=1), strict=True):
        uncached = textbook_logits(example, PREFIXES[0])
        torch.testing.assert_close(cached[: len(uncached)] @ TABLE.T, uncached)


def test_a_reply_depends_on_its_seed_and_not_on_the_rest_of_the_batch():
    batch = [Example.cut(np.arange(2, n), np.arange(0), LENGTH) for n in (2, 5, 19)]

    def replies(some, seeds):
        predictor = MODEL.predictor(Inputs(WEIGHTS, pack([some]), seeds=seeds))
        written = [*generate([predictor], None, seeds, END, LENGTH, 50, 3.0)][-1].tolist()
        return [[token for token in reply if token != END] for reply in written]

    together = replies(batch, [1, 2, 3])
    assert together == [replies([batch[n]], [n + 1])[0] for n in range(3)]
    assert together != replies(batch, [4, 5, 6])


def test_sampling_follows_the_softmax_of_the_top_k():
    logits = torch.tensor([0.0, 2.0, -1.0, 1.0, 0.5])
    noise = torch.rand(40_000, 5, generator=torch.Generator().manual_seed(0))
    shares = sample(logits.expand(40_000, -1), noise, 3, 0.7).bincount(minlength=5) / 40_000
    expected = (logits.where(logits > 0.1, -torch.inf) / 0.7).softmax(0)
    torch.testing.assert_close(shares, expected, atol=0.01, rtol=0)
    assert shares[0] == shares[2] == 0


def test_dropout_drops_its_share_and_keeps_the_mean():
    side = pack(
        [[Example.cut(np.arange(n, n + 19), np.arange(0), LENGTH) for n in range(50)]]
    ).source
    dropout, ones = Dropout(0.25), torch.ones(len(side.ids), 99)
    kept = dropout(side, ones)
    assert not torch.equal(kept, dropout(side, ones))
    assert (kept == 0).float().mean() == pytest.approx(0.25, abs=0.01)
    assert kept.mean() == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("shape", [(7, 3), (2, 7, 3)], ids=["shared", "for each speaker"])
def test_the_chunked_loss_has_two_right_derivatives_across_chunks(shape, monkeypatch):
    monkeypatch.setattr(chunked_loss, "_LOGITS", 1)  # 256 rows at a time
    torch.manual_seed(0)
    x, table = (torch.randn(s, dtype=torch.float64, requires_grad=True) for s in [(600, 3), shape])
    labels, share = torch.randint(7, (600,)), torch.rand(600).double()
    spans = (slice(0, 300), slice(300, 600))

    def loss(x, table):
        return chunked_loss.chunked_loss(x, table, table, labels, share, spans)

    assert torch.autograd.gradcheck(loss, (x, table), fast_mode=True)
    assert torch.autograd.gradgradcheck(loss, (x, table), fast_mode=True)


def test_a_token_too_unlikely_for_the_precision_still_has_a_finite_loss():
    x, table = torch.tensor([[1.0]]), torch.tensor([[200.0], [0.0]])
    loss = chunked_loss.chunked_loss(x, table, table, torch.tensor([1]), torch.ones(1), ())
    assert 80 < loss.item() <= 200
