"""The search on validation newcomers, and tuning a run again without training it."""

from dataclasses import replace

import numpy as np
import pytest

from core import workspace
from core.evaluation import scores
from core.systems import validation
from core.systems.loading import bundle, locate
from core.systems.recipe import SPEAKER_BIAS
from friendshot import load_corpus, load_system
from tests.support import MICRO, train, workspace_with

pytestmark = pytest.mark.xdist_group("tuning")


@pytest.fixture(scope="module")
def head(town, tiny_lm, tmp_path_factory):
    with workspace_with(town, tmp_path_factory.mktemp("tuning")):
        corpus = load_corpus("town")
        train(corpus, "pcm-ta-head", lm=tiny_lm)
        return load_system(corpus, "pcm-ta-head")


@pytest.mark.parametrize(
    ("alpha", "steps", "weight"), [(0.8, 7, 0), (0.0125, 1, 0.25), (0.1, 2, 2)]
)
def test_a_heads_search_finds_a_best_that_lies_outside_its_first_grid(
    head, monkeypatch, alpha, steps, weight
):
    def loss(card):
        gaps = np.log2(card.alpha / alpha), card.inner_steps - steps
        return 1 + np.square([*gaps, card.processors.get(SPEAKER_BIAS, 1) - weight]).sum()

    def curve(system, tried, most):
        return [loss(replace(system.card, alpha=tried, inner_steps=n + 1)) for n in range(most)]

    monkeypatch.setattr(validation, "_curve", curve)
    monkeypatch.setattr(validation, "_loss", lambda system: loss(system.card))
    card = validation.tune(replace(head, card=replace(head.card, validation_loss=None)))
    assert (card.alpha, card.inner_steps) == (pytest.approx(alpha), steps)
    assert card.processors == {SPEAKER_BIAS: weight} and card.validation_loss == 1


def test_the_weight_scales_what_h_s_adds_to_the_logits_and_leaves_the_model_as_it_is(head):
    corpus = head.corpus
    newcomer, pairs = (
        corpus.newcomer(corpus.newcomers[0], shots=0),
        corpus.held_out(corpus.newcomers[0]),
    )

    def logits(**processors):
        system = replace(head, card=replace(head.card, processors=processors))
        persona = system.persona(newcomer, steps=0)
        return persona.logits(persona.encode(pairs))[0]

    without, half, whole = logits(speaker_bias=0), logits(speaker_bias=0.5), logits()
    assert (whole - without).abs().max() > 0.01
    np.testing.assert_allclose(half, (without + whole) / 2, atol=1e-3)


def test_reproduce_tunes_a_run_of_an_earlier_search_and_trains_nothing(
    home, tiny_lm, ask, tmp_path, monkeypatch
):
    monkeypatch.setattr(workspace, "BUNDLED", tmp_path / "checkpoints")
    monkeypatch.setattr(validation, "_tune_steps", lambda s: s.with_card(inner_steps=2))
    corpus, settings = load_corpus("town"), MICRO | {"lm": tiny_lm, "tune": True}
    run, card = train(corpus, "paml-head", **settings)
    run.write_card(replace(card, search=0, inner_steps=1))
    shipped = bundle(corpus, "paml-head")
    (weights,) = shipped.folder.glob("weights-*")
    content, digest = weights.read_bytes(), shipped.card().digest
    workspace.rename(home / "runs", tmp_path / "runs")

    flags = [f"--set={name}={settings[name]}" for name in head_settings(settings)]
    for _ in range(2):
        made = ask(
            "reproduce", "--corpus=town", "--systems=paml-head", "--backbone=pretrained", *flags
        )
        assert locate(corpus, "paml-head").number == 1
    assert (made["checkpoints"]["paml"]["digest"], made["checkpoints"]["paml"]["inner_steps"]) == (
        digest,
        2,
    )
    assert bundle(corpus, "paml-head").card().inner_steps == 2 and weights.read_bytes() == content


def head_settings(settings):
    shared = ("preset", "precision", "max_tokens", "lm", "tune")
    return [name for name in settings if name in shared or name.startswith("head_")]


def test_heads_that_are_measured_together_score_as_each_does_alone_and_go_on_after_a_stop(
    head, home, monkeypatch
):
    muted = replace(head, card=replace(head.card, processors={SPEAKER_BIAS: 0}, inner_steps=3))
    speakers, examine, examined = head.corpus.newcomers[:3], scores._examine, []
    alone = [scores.measure(system, speakers) for system in (head, muted)]
    alone.append(scores.likelihood(head, speakers, "none"))
    jobs = [scores.Job(head), scores.Job(muted), scores.Job(head, "none", sampled=False)]

    def stopping(*given):
        examined.append(given[-2])
        if examined == [0, 1]:
            raise KeyboardInterrupt
        return examine(*given)

    monkeypatch.setattr(scores, "_examine", stopping)
    with pytest.raises(KeyboardInterrupt):
        scores.measure_together(jobs, speakers, resumable=True)
    together = scores.measure_together(jobs, speakers, resumable=True)
    assert examined == [0, 1, 1, 2] and not list(home.glob("results/town/unfinished/*"))
    assert alone[0].written != alone[1].written
    for one, other in zip(alone, together, strict=True):
        assert one.written == other.written
        for name, statistics in one.statistics.items():
            np.testing.assert_allclose(other.statistics[name], statistics, atol=1e-3)
