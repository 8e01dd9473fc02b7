"""A benchmark means something only if its contenders do the same work."""

from dataclasses import replace

import pytest
import torch

from benchmarks import meta_step, peers
from core.data.episodes import Sampler
from core.data.tokens import TrainingTokens, corpus_tokenizer
from core.learning import fast
from core.learning.config import configure
from core.systems.recipes import RECIPES
from tests.support import MICRO

pytestmark = pytest.mark.filterwarnings("ignore:enable_nested_tensor")


@pytest.mark.parametrize("second_order", [False, True], ids=["first", "second"])
@pytest.mark.parametrize("peer", [peers.with_higher, peers.with_vmap], ids=["higher", "vmap"])
def test_a_peer_finds_our_meta_gradient(town, peer, second_order):
    config = replace(configure(MICRO), second_order=second_order, max_tokens=30, dropout=0.0)
    sampler = Sampler(TrainingTokens(town, corpus_tokenizer(town, 300), 30), seed=0)
    episodes = [sampler.episode(0, slot, 1, 1) for slot in range(3)]
    model = RECIPES["paml"].build(config, 300, 0).double()
    stock = peers.Stock(model.backbone)

    peer(stock, episodes, config.inner_lr, second_order, bf16=False)
    fast.meta_loss(model, episodes, config).backward()
    torch.testing.assert_close(stock.embedding.grad, model.backbone.embedding.grad)
    ours, theirs = model.backbone.encoder[0].up, stock.body.encoder.layers[0].linear1.weight
    torch.testing.assert_close(theirs.grad, ours.grad)


def test_peak_memory_is_the_most_held_at_once():
    def work():
        for _ in range(3):
            torch.empty(10**7).add(1)  # 40 MB, twice

    assert meta_step.peak_megabytes(work, torch.device("cpu")) == 80
