"""Both paths are held to finite differences, and the fast one to the reference."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np
import pytest
import torch
from scipy.sparse import csr_array
from torch.utils._python_dispatch import TorchDispatchMode

from core.data.episodes import Sampler
from core.data.graph import Neighbourhood
from core.data.tokens import Retriever, TrainingTokens, corpus_tokenizer
from core.kernels import chunked_loss, threads
from core.kernels.packing import pack
from core.learning import maml, speaker_vectors
from core.models.aggregator import Aggregator
from core.models.pcm import prefix
from core.models.weights import Inputs
from core.settings import Config
from tests import support as shared
from tests.learning import reference
from tests.learning.reference import TextbookWeights, fast_loss, fitted_task, unrolled_loss

SYSTEMS = ["paml", "pcm-ta", "pcm-ta-no-selfemb", "pcm-ta-rag", "pcm-ta-inner"]
NOBODY = Neighbourhood(np.arange(0), ())


def settings(**changes):
    return shared.configure(**{"layers": 2, "inner_lr": 0.2} | changes)


CONFIG = settings()


@pytest.fixture(scope="module")
def sampler(town):
    tokens = TrainingTokens(town, corpus_tokenizer(town, 300), CONFIG.max_tokens)
    return Sampler(tokens, 0, Retriever(tokens))


@pytest.fixture(scope="module")
def episodes(sampler):
    """A trained speaker, one posed as a newcomer, one without friends, and one without support."""
    warm, cold, lonely, silent = (sampler.episode(0, slot, 3, slot % 2) for slot in range(4))
    return [warm, cold, replace(lonely, neighbourhood=NOBODY), replace(silent, support=[])]


def build(system, town):
    return shared.build(town, system, layers=2).double()


def gradients(model, loss):
    return [g.to_dense() for g in torch.autograd.grad(loss, list(model.parameters()))]


def flat(tensors):
    return torch.cat([tensor.ravel() for tensor in tensors])


@pytest.mark.parametrize(
    ("system", "path"),
    [("pcm-ta", unrolled_loss), *((system, fast_loss) for system in SYSTEMS)],
    ids=lambda value: getattr(value, "__name__", value),
)
def test_the_meta_gradient_agrees_with_finite_differences(path, system, town, episodes):
    model, config = build(system, town), settings(second_order=True, inner_steps=2)
    found = gradients(model, path(model, episodes, config))
    rng, weights = torch.Generator().manual_seed(0), list(model.parameters())
    starts = [weight.data for weight in weights]
    for _ in range(3):
        # All weights move at once, each so that its share of the slope is of the same size.
        nudges = [
            torch.randn(g.shape, generator=rng).double() / g.norm().clamp(1e-3) for g in found
        ]
        ends = []
        for length in (1e-9, -1e-9):
            for weight, start, nudge in zip(weights, starts, nudges, strict=True):
                weight.data = start + length * nudge
            ends.append(path(model, episodes, config).item())
        slope = (flat(found) @ flat(nudges)).item()
        assert (ends[0] - ends[1]) / 2e-9 == pytest.approx(slope, abs=1e-4)


def test_first_order_is_the_query_gradient_at_the_adapted_weights(town, episodes):
    model, episode = build("paml", town), episodes[0]
    config = settings(dropout=0.0)
    found = gradients(model, unrolled_loss(model, [episode], config))
    second = unrolled_loss(model, [episode], settings(dropout=0.0, second_order=True))
    assert not torch.allclose(flat(found), flat(gradients(model, second)), atol=1e-3)

    def loss(examples):
        return model.loss(Inputs(TextbookWeights(model.phi()), pack([examples])))

    loss(episode.support).backward()
    torch.optim.SGD(model.parameters(), CONFIG.inner_lr).step()
    torch.testing.assert_close(found, gradients(model, loss(episode.query)))


@pytest.mark.parametrize("inner_steps", [1, 3])
@pytest.mark.parametrize("second_order", [False, True], ids=["first", "second"])
@pytest.mark.parametrize("system", SYSTEMS)
def test_the_fast_path_equals_the_reference(system, second_order, inner_steps, town, episodes):
    model = build(system, town)
    config = settings(second_order=second_order, inner_steps=inner_steps)
    slow, quick = (path(model, episodes, config) for path in (unrolled_loss, fast_loss))
    torch.testing.assert_close(quick, slow, rtol=1e-10, atol=0)
    torch.testing.assert_close(
        gradients(model, quick), gradients(model, slow), rtol=1e-7, atol=1e-9
    )


@pytest.mark.parametrize("second_order", [False, True], ids=["first", "second"])
def test_two_threads_find_the_reference_gradient(second_order, town, episodes, request):
    model, config = build("pcm-ta", town), settings(second_order=second_order)
    expected, shares = unrolled_loss(model, episodes, config), []

    def loss(some):
        shares.append((len(some), torch.get_num_threads()))
        return fast_loss(model, some, config)

    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(2)
    assert threads.backward(
        loss, episodes, list(model.parameters()), torch.float64
    ) == pytest.approx(expected.item())
    found = [weight.grad.to_dense() for weight in model.parameters()]
    torch.testing.assert_close(found, gradients(model, expected), rtol=1e-7, atol=1e-9)
    assert model.aggregator.vectors.grad.is_sparse
    assert shares == [(2, 1), (2, 1)]
    with ThreadPoolExecutor(1) as later:
        assert torch.get_num_threads() == later.submit(torch.get_num_threads).result() == 2


@pytest.mark.parametrize("second_order", [False, True], ids=["first", "second"])
def test_bf16_points_the_same_way(second_order, town, episodes):
    model = build("pcm-ta", town).float()
    config = settings(second_order=second_order, inner_lr=0.02)
    exact = flat(gradients(model, unrolled_loss(model, episodes, config)))
    rough = flat(gradients(model, fast_loss(model, episodes, config, torch.bfloat16)))
    assert (rough - exact).norm() < 0.1 * exact.norm()


def test_bf16_does_not_round_small_inner_steps_away(town, episodes):
    model, support = build("paml", town).float(), pack([episodes[0].support])

    def movement(dtype):
        loop = maml.inner_loop(model, model.phi(dtype), support, None, alpha=1e-3)
        first, *_, last = (flat(w.values.values()).float() for w in islice(loop, 6))
        return last - first

    exact = movement(torch.float32)
    assert movement(torch.bfloat16) @ exact / (exact @ exact) == pytest.approx(1, abs=0.15)


def test_the_inner_loop_moves_all_of_phi_and_leaves_the_ta_alone(town, episodes):
    model, support = build("pcm-ta", town), pack([episodes[0].support])
    before = {name: weight.clone() for name, weight in model.state_dict().items()}
    task = fitted_task(model, episodes[0], CONFIG)
    h = task.h()
    _, quick = islice(maml.inner_loop(model, model.phi(), support, task, CONFIG.inner_lr), 2)
    for adapted in (quick.of(0), reference.inner_loop(model, support, task, CONFIG)):
        assert torch.equal(task.h(adapted), h)
        assert set(adapted.values) == set(model.conversation_weights())
        assert not any(torch.equal(key, value) for key, value in adapted.values.items())
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert all(weight.grad is None for weight in model.parameters())


def test_only_self_embedding_reads_the_support_set(town, episodes):
    def h(system, support):
        model = build(system, town)
        task = fitted_task(model, replace(episodes[0], support=support), CONFIG)
        return task.h()

    one, other = episodes[0].support, episodes[1].support
    assert torch.equal(h("pcm-ta-no-selfemb", one), h("pcm-ta-no-selfemb", other))
    assert not torch.allclose(h("pcm-ta", one), h("pcm-ta", other))


def test_fitting_the_speaker_vector_lowers_the_support_loss(town, episodes):
    model, support = build("pcm-ta", town), pack([episodes[1].support])
    weights, losses = TextbookWeights(model.phi()), []
    for config in (settings(fit_step=0.0), settings(fit_step=0.1)):
        task = fitted_task(model, episodes[1], config)
        losses.append(model.loss(Inputs(weights, support, prefix(task, weights))))
    assert losses[1] < losses[0]


def test_speaker_vectors_start_from_the_speakers_own_words(town):
    tokenizer = corpus_tokenizer(town, 300)
    tokens, speaker = TrainingTokens(town, tokenizer, 12), town.training_speakers[3]
    wrote = np.concatenate(tokenizer.encode([pair.response for pair in town.history(speaker)]))
    counts = tokens.word_counts().toarray()
    assert counts[3].tolist() == np.bincount(wrote, minlength=300).tolist()

    counts[7] = counts[3]
    tokens.word_counts = lambda: csr_array(counts)
    vectors = speaker_vectors.from_words(tokens, build("paml", town).backbone.embedding.detach())
    assert torch.cdist(vectors, vectors)[3].lt(0.01).nonzero().ravel().tolist() == [3, 7]


def test_the_aggregator_and_equation_1_on_a_worked_example():
    aggregator = Aggregator(5, Config(width=1), torch.Generator())
    for weight, value in zip(aggregator.matrices(), [2.0, 3.0, 5.0, 7.0, 11.0], strict=True):
        weight.data.fill_(value)
    aggregator.vectors.data = torch.tensor([[0.1], [0.2], [-0.3], [0.4], [9.0]])
    around = aggregator.gather([Neighbourhood(np.array([0, 1]), (np.array([2, 3]), np.arange(0)))])
    h = aggregator(torch.tensor([[0.05]]), around)

    own = np.tanh(2 * 0.05 + 3 * 0.15)
    friends = (np.tanh(2 * 0.1 + 3 * 0.05) + np.tanh(2 * 0.2)) / 2
    assert h.item() == pytest.approx(5 * own + 7 * friends)
    near = np.log1p(np.exp(-np.array([0.1, 0.2]) * h.item())).mean()
    far = np.log1p(np.exp(np.array([-0.3, 0.4]) * h.item())).mean()
    loss = aggregator.negative_sampling_loss(h, around, np.array([[2, 3]]))
    assert loss.item() == pytest.approx(near + far)

    loss.backward()
    assert aggregator.vectors.grad.coalesce().indices().tolist() == [[0, 1, 2, 3]]


@pytest.mark.parametrize("second_order", [False, True], ids=["first", "second"])
def test_the_fast_path_never_holds_a_batchs_logits(second_order, town, sampler, monkeypatch):
    rows = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            if isinstance(result, torch.Tensor) and result.ndim == 2 and result.shape[1] == 300:
                rows.append(len(result))
            return result

    monkeypatch.setattr(chunked_loss, "_LOGITS", 1)
    model, batch = build("pcm-ta", town), [sampler.episode(0, slot, 3, 1) for slot in range(16)]
    with Watch():
        fast_loss(model, batch, settings(second_order=second_order)).backward()
    assert max(rows) <= 256 < sum(len(pair.target) for e in batch for pair in e.query)
