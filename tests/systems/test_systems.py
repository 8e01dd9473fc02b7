import dataclasses
import math
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from core.evaluation.intervals import difference, estimate
from core.evaluation.metrics import METRICS
from core.evaluation.scores import likelihood
from core.evaluation.trace import later_replies, word_changes
from core.systems.persona import stream_together
from friendshot import Newcomer, Pair, Persona, Score, UserError, load_system


def behaviour(system, speaker, **options):
    persona = system.persona(system.corpus.newcomer(speaker), **options)
    return persona.loss(system.corpus.held_out(speaker)), persona.reply("how was the film?")


def test_adapting_from_two_threads_changes_no_shared_weight(system, town):
    before = {name: weight.clone() for name, weight in system.model.state_dict().items()}
    speakers = town.newcomers[:4] * 3
    alone = [behaviour(system, speaker, steps=3) for speaker in speakers]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(2) as pool:
            together = list(pool.map(lambda s: behaviour(system, s, steps=3), speakers))
    finally:
        sys.setswitchinterval(interval)
    assert together == alone
    assert len(set(alone)) == 4
    torch.testing.assert_close(system.model.state_dict(), before, rtol=0, atol=0)
    assert all(weight.grad is None for weight in system.model.parameters())


def test_each_step_fits_the_support_set_better_and_leaves_earlier_personas(system, town):
    newcomer = town.newcomer(town.newcomers[0])
    personas, losses = [], []
    for persona in system.adapt(newcomer, steps=4, alpha=0.03):
        personas.append(persona)
        losses.append(persona.loss(newcomer.support))
    assert [persona.step for persona in personas] == [0, 1, 2, 3, 4]
    assert losses == sorted(set(losses), reverse=True)
    personas[0].embedding[:] = 99
    assert [persona.loss(newcomer.support) for persona in personas] == losses
    with pytest.raises(dataclasses.FrozenInstanceError):
        personas[0].step = 1


def test_adapting_together_equals_adapting_alone(system, town):
    speakers = town.newcomers * 2  # more than one batch
    personas = system.personas([town.newcomer(speaker) for speaker in speakers])
    for speaker, persona in zip(speakers, personas, strict=True):
        assert persona.loss(town.held_out(speaker)) == pytest.approx(
            behaviour(system, speaker)[0], 1e-4
        )


@pytest.mark.parametrize(
    "options", [{"friends": "none"}, {"shots": 0}, {"friends": "none", "shots": 0}]
)
def test_a_newcomer_without_friends_or_support_works(system, town, options):
    speaker = town.newcomers[0]
    persona = system.persona(town.newcomer(speaker, **options), steps=2)
    assert math.isfinite(persona.loss(town.held_out(speaker)))
    assert np.isfinite(persona.embedding).all()
    assert persona.loss(town.held_out(speaker)) != behaviour(system, speaker, steps=2)[0]
    assert persona.reply("hello")


def test_without_support_the_steps_change_nothing(system, town):
    pairs = town.held_out(town.newcomers[0])
    first, *_, last = system.adapt(Newcomer(), steps=3)
    assert first.loss(pairs) == pytest.approx(last.loss(pairs))


@pytest.mark.parametrize("text", ["", " ", "你好 🙂", "word " * 5000, "\udcff"], ids=range(5))
def test_any_message_gets_a_reply_and_a_score(system, text):
    persona = system.persona(Newcomer((Pair(text, text),)))
    assert persona.reply(text, seed=1) == persona.reply(text, seed=1)
    assert math.isfinite(persona.loss([Pair(text, text)]))


@pytest.mark.parametrize("mode", [torch.inference_mode, torch.no_grad])
def test_it_adapts_whatever_mode_the_caller_is_in(system, town, mode):
    with mode():
        found = behaviour(load_system(town, device="cpu"), town.newcomers[0])
        assert not torch.is_grad_enabled()
    assert found == behaviour(system, town.newcomers[0])


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda s, new: s.persona(new, alpha=1e38, steps=3).reply("hi"), "diverged"),
        (lambda s, new: s.persona(new, alpha=1e38, steps=3).loss(new.support), "diverged"),
        (lambda s, new: s.persona(new, alpha=math.nan), "alpha"),
        (lambda s, new: s.persona(new, steps=-1), "steps"),
        (lambda s, new: s.persona(new).reply("hi", top_k=0), "top-k"),
        (lambda s, new: s.persona(new).reply("x" * 100_001), "Shorten"),
        (lambda s, new: s.persona(Newcomer(new.support * 200)), "at most"),
        (lambda s, new: s.persona(Newcomer(friends=s.corpus.newcomers[:1])), "not in training"),
    ],
)
def test_a_mistake_is_named(system, town, mistake, message):
    with pytest.raises(UserError, match=message):
        mistake(system, town.newcomer(town.newcomers[0]))


def test_the_metrics_on_a_worked_example():
    totals = np.array([4 * math.log(8), 4, 6])  # four tokens of three bits, over six bytes
    assert METRICS["ppl"].of_run(totals) == pytest.approx(8)
    assert METRICS["bpb"].of_run(totals) == pytest.approx(2)


def test_statistics_count_the_bytes_that_were_scored(system, town):
    speaker = town.newcomers[0]
    scores = system.persona(town.newcomer(speaker)).score(town.held_out(speaker))
    read = ["".join(score.tokens).removeprefix(" ") for score in scores]
    assert all(map(str.startswith, (pair.response for pair in town.held_out(speaker)), read))
    counted = likelihood(system, [speaker]).statistics["likelihood"][:, 0, 2]
    assert counted.tolist() == [len(text.encode()) for text in read]


@pytest.mark.parametrize("seed", range(3))
def test_intervals_have_the_textbook_width_and_pairing_cancels_the_speakers_spread(seed):
    values = np.random.default_rng(seed).normal(5, 2, 400)
    rows = np.stack([values, np.ones(400)], axis=1)

    def mean(totals):
        return totals[..., 0] / totals[..., 1]

    alone = estimate(mean, rows)
    assert alone.value == pytest.approx(values.mean())
    assert alone.high - alone.low == pytest.approx(2 * 1.96 * values.std() / 20, rel=0.1)
    paired = difference(mean, rows + np.array([0.01, 0]), rows)
    assert dataclasses.astuple(paired) == pytest.approx((0.01, 0.01, 0.01, 0))


def test_tokens_join_into_words_and_their_gains_add_up():
    tokens = (" I", "'m", " fi", "ne", "!", "", "猫", "狗", "")
    before, after = Score(tokens, (3.0,) * 9, 0), Score(tokens, (2.0,) * 9, 0)
    expected = [(" I'm", 2), (" fine", 2), ("!", 1), ("猫", 2), ("狗", 1)]
    assert list(word_changes(before, after)) == expected


def test_a_training_speakers_later_replies_are_apart_from_their_support(town):
    speaker = town.training_speakers[0]
    later, earlier = later_replies(town, speaker)
    assert later and town.history(speaker, earlier) + later == town.history(speaker)


@pytest.mark.parametrize(
    ("sampled", "read"),
    [
        ("(L. C.) Sit down, sir ( .)", "Sit down, sir"),
        ("Come here (coming down, r. c.), my dear. [Reads.] No!", "Come here, my dear. No!"),
        ("(aside). What a fool", "What a fool"),
        ("Take it (giving", "Take it"),
        ("( )", "…"),
        ("... and so on", "... and so on"),
    ],
)
def test_people_read_no_stage_direction_on_the_plays_but_tables_score_it(sampled, read):
    class Saying(Persona):
        def __init__(self, name):
            self.corpus = SimpleNamespace(name=name)

        def generate(self, request, others):
            ends = range(1, len(sampled)) if request.streamed else ()
            yield from ([sampled[:end]] for end in (*ends, None))

    play, chat, asked = Saying("plays"), Saying("town"), Pair("well?", "")
    assert play.reply("well?") == read and chat.reply("well?") == sampled
    assert not {*"()[]"} & {*"".join(play.stream("well?"))}
    assert [*stream_together([play, chat], asked)][-1] == [read, sampled]
    assert play.replies([asked], [0]) == [sampled]
