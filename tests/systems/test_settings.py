"""A setting that a command takes is used, and a card says what was used."""

import json
import logging
from dataclasses import replace

import numpy as np
import pytest

from core import workspace
from core.cli import main
from core.data.corpus import Newcomer
from core.data.tokens import corpus_tokenizer
from core.errors import Stopped, UserError
from core.evaluation import reproduce
from core.settings import resolve
from core.systems import planning, same_text, training
from core.systems.hyperparameters import (
    card_settings,
    hyperparameters,
    require_read,
    run_settings,
    spelt_for,
)
from core.systems.loading import load_system
from core.systems.recipes import RECIPES
from core.workspace import runs
from core.workspace.runs import Run
from tests.support import CPU, MICRO, interrupted, set_flags, train, train_flags

HEAD = ["--corpus=town", "--device=cpu", "--backbone=pretrained"]


@pytest.mark.parametrize(
    ("system", "typed", "spelt"),
    [
        ("pcm-ta", {"lr": 1, "steps": 2}, {"lr": 1, "steps": 2}),
        ("pcm-ta", {"added_lr": 1}, {"added_lr": 1}),
        ("pcm-ta-head", {"lr": 1, "head_width": 8}, {"head_lr": 1, "head_width": 8}),
        ("transformer-f-head", {"lr": 1, "seed": 2}, {"head_lr": 1, "seed": 2}),
        ("pooled", {"lr": 1, "steps": 2}, {"pooled_lr": 1, "pooled_steps": 2}),
        ("sden", {"lr": 1}, {"context_lr": 1}),
        ("friend-memory", {"lr": 1, "dropout": 0}, {"lr": 1, "memory_dropout": 0}),
        ("lm-pcm-ta", {"lr": 1, "projection_lr": 2}, {"lm_meta_lr": 1, "lm_lr": 2}),
        ("lm-friends", {"lr": 1, "steps": 2}, {"lm_lr": 1, "lm_steps": 2}),
        ("lm-friends", {"steps": 1, "lm_steps": 2}, {"steps": 1, "lm_steps": 2}),
    ],
)
def test_a_plain_name_means_the_systems_own_setting(system, typed, spelt):
    assert spelt_for(system, typed) == spelt


def test_a_head_trains_as_it_is_told_and_its_card_says_so(home, tiny_lm, ask, refusal):
    command = ["train", *HEAD, "--system=paml", *set_flags("paml-head", lm=tiny_lm)]
    plain = ask(*command, "--set=lr=1e-4", "--set=second_order=true", "--tag=slow")
    prefixed = ask(*command, "--set=head_lr=1e-4", "--set=head_second_order=true")
    assert plain["digest"] == prefixed["digest"] != ask(*command)["digest"]
    stored = json.loads((Run("town", "paml-head", 1).folder / "card.json").read_text())["config"]
    assert stored == plain["config"]
    assert (stored["head_lr"], stored["head_second_order"]) == (1e-4, True)
    assert not stored.keys() & {"lr", "second_order", "steps", "pooled_steps", "ns_weight"}

    resume = ["train", *HEAD, "--system=paml:slow", "--resume"]
    assert ask(*resume, "--set=lr=1e-4")["digest"] == plain["digest"]
    assert "with head_lr 0.5: that run has 0.0001" in refusal(*resume, "--set=lr=0.5")


def test_reproduce_and_sweeps_give_each_system_its_own_setting(home, town, tiny_lm, ask):
    command = ["reproduce", *HEAD, *set_flags("transformer-head", lm=tiny_lm)]
    (sweep,) = ask(*command, "--systems=transformer", "--sweep=lr=0.01,0.2")["sweeps"]
    cards = [load_system(town, *point["runs"]).card for point in sweep["points"]]
    assert [card.config["head_lr"] for card in cards] == [0.01, 0.2]

    report = ask(*command, *set_flags("rlm"), "--systems", "transformer", "rlm", "--set=lr=0.2")
    assert report["checkpoints"]["transformer"]["digest"] == cards[1].digest
    assert report["checkpoints"]["rlm"]["settings"]["context_lr"] == 0.2


def test_the_bundled_baselines_rate_is_not_taken_for_a_heads(home, town, monkeypatch, caplog):
    def stop(corpus, request, systems):
        changes = systems["pcm-ta-head"]
        assert resolve(changes)["head_lr"] == resolve({})["head_lr"]
        raise KeyboardInterrupt

    monkeypatch.setattr(reproduce, "bundled_settings", lambda _: {"preset": "demo", "lr": 3e-5})
    monkeypatch.setattr(reproduce, "_fill_tables", stop)
    with caplog.at_level(logging.INFO):
        assert main(["reproduce", *HEAD]) == 130
    assert caplog.messages[0].startswith("Settings: demo") and "lr=" not in caplog.messages[0]


@pytest.mark.parametrize(
    ("command", "problem"),
    [
        ("train --set secnod_order=true", "Did you mean second_order?"),
        ("train --set learning_rate=1", "Did you mean lr or"),
        ("train --set head_lr=1", "with --backbone pretrained. Did you mean lr or"),
        ("train --set added_lr=1", "No run of pcm-ta reads added_lr"),
        ("train --preset paper --set pooled_steps=9", "Did you mean steps?"),
        ("train --steps 5 --set steps=6", "both 5 and 6"),
        ("train --system transformer --set second_order=true", "reads second_order"),
        ("train --system pcm-ta-no-ns --set ns_weight=1", "always has ns_weight=0"),
        ("train --system friend-memory --set lr=1", "Did you mean joint_lr or"),
        ("train --system lm-prompt --steps 5", "reads lm_steps"),
        ("train --system lm-pcm-ta --set dropout=0.5", "reads dropout"),
        ("train --system pcm-ta-head --set pooled_steps=9", "Did you mean head_steps?"),
        ("train --system pcm-ta-head --set vector_lr=1", "always has vector_lr=0"),
        ("train --backbone pretrained --set lr=1 --set head_lr=2", "both 1.0 and 2.0"),
        ("train --backbone pretrained --steps 5 --set steps=6", "both 6 and 5"),
        ("reproduce --systems paml random --set ns_weight=0", "paml, random reads ns_weight"),
        ("reproduce --backbone pretrained --set lr=1 --set head_lr=2", "both 1.0 and 2.0"),
        ("reproduce --backbone pretrained --set head_lr=1 --sweep lr=2,3", "varies head_lr"),
        ("reproduce --backbone pretrained --sweep pooled_lr=1,2", "Did you mean head_lr?"),
        ("reproduce --systems paml --set seed=7 --seeds 0 1", "varies seed"),
    ],
)
def test_a_setting_that_would_be_ignored_is_refused_before_any_work(
    home, refusal, command, problem
):
    assert problem in refusal(*command.split(), "--corpus=town")
    assert not (home / "runs").exists()


@pytest.mark.parametrize(
    ("systems", "typed"),
    [
        (["pcm-ta"], {"pooled_lr": 1.0, "start_vector_lr": 1.0}),
        (["transformer-f"], {"lr": 1.0, "validations": 1}),
        (["lm-friends"], {"steps": 1, "lm_steps": 2, "pooled_steps": 3}),
        (["pcm-ta-head"], {"lr": 1.0, "head_lr": 1.0, "from_pooled": False}),
        (["paml", "paml-head"], {"lr": 1.0, "head_lr": 2.0}),
        (["pcm-ta-no-ns", "pcm-ta"], {"ns_weight": 2.0}),
    ],
)
def test_a_setting_is_taken_if_any_run_or_start_reads_it(systems, typed):
    require_read([(system, {}) for system in systems], typed, {})
    used = [run_settings(system, resolve(spelt_for(system, typed))) for system in systems]
    assert all(any(value in each.values() for each in used) for value in typed.values())


@pytest.mark.parametrize(
    "name", ["pcm-ta-no-selfemb", "speaker-f-sn", "rlm", "paml-head", "lm-pcm-ta", "lm-friends"]
)
def test_what_a_card_leaves_out_has_no_bearing_on_the_weights(
    home, town, tiny_lm, monkeypatch, name
):
    _, card = train(town, name, lm=tiny_lm)
    others = {
        key: (not value) if isinstance(value, bool) else 2 * value if value >= 1 else value / 2
        for key, value in resolve(MICRO).items()
        # Where a card lacks these two, they only shift a random stream and choose a kernel.
        if not isinstance(value, str) and key not in ("negatives", "second_order")
    }
    config = type(RECIPES[name]).config

    def tampered(recipe, settings):
        return config(recipe, others | settings)

    monkeypatch.setattr(type(RECIPES[name]), "config", tampered)
    assert train(town, name, lm=tiny_lm)[1].digest == card.digest


def test_every_bundled_card_opens_and_keeps_its_hyperparameters_when_it_is_written_again():
    folders = [card.parent for card in workspace.BUNDLED.glob("*/*/card.json")]
    assert folders
    for folder in folders:
        card = Run(folder.parent.name, folder.name).card()
        kept = card_settings(card.system, card.config)
        assert hyperparameters(card.system, kept) == hyperparameters(card.system, card.config)
        assert RECIPES[card.system].config(kept).max_tokens == card.config["max_tokens"]


def test_a_run_of_format_4_resumes_and_matches_and_its_new_card_is_short(home, town):
    _, unbroken = train(town, "transformer")
    with interrupted(at=4), pytest.raises(Stopped):
        train(town, "transformer")
    everything = resolve(MICRO)
    for path in (*home.glob("runs/town/*/*/card.json"), *home.glob("runs/town/*/*/run.json")):
        path.write_text(
            json.dumps(json.loads(path.read_text()) | {"format": 4, "config": everything})
        )
    assert planning.matching(town, "transformer", everything).card().config == everything
    assert train(town, "transformer", resume=True)[1] == unbroken


def test_a_card_that_lacks_a_setting_of_its_run_does_not_get_the_default(home, town):
    run, card = train(town, "pooled")
    run.write_card(replace(card, config={k: v for k, v in card.config.items() if k != "heads"}))
    with pytest.raises(UserError, match="heads is missing"):
        load_system(town, "pooled")


def likelihoods(lengths, limit, bytes_per_token=4):
    """Of replies of so many tokens, whose first ones cost the most."""
    tokens = np.minimum(np.array(lengths) + 1, limit)
    return np.stack([np.log(1.0 + tokens), tokens, np.minimum(lengths, limit) * bytes_per_token], 1)


def total_bits_per_byte(rows):
    nats, _, size = rows.sum(0)
    return same_text.bits_per_byte(nats, size)


def test_runs_that_cut_replies_differently_compare_on_those_that_none_cut():
    lengths = [2, 3, 5, 7, 8, 40]
    short, long = likelihoods(lengths, 8), likelihoods(lengths, 48)
    assert total_bits_per_byte(short) > 1.5 * total_bits_per_byte(long)
    shared = same_text.shared_replies([short, long], [8, 48])
    assert shared.tolist() == [True] * 3 + [False] * 3
    assert total_bits_per_byte(short[shared]) == total_bits_per_byte(long[shared])
    assert same_text.shared_replies([short, short * [2, 1, 1]], [8, 8]).all()

    finer = likelihoods([2 * n for n in lengths], 12, bytes_per_token=2)
    assert (same_text.shared_replies([likelihoods(lengths, 12), finer], [12, 12]) == shared).all()
    with pytest.raises(UserError, match="only 1 of 6"):
        same_text.shared_replies([likelihoods(lengths, 4), long], [4, 48])


@pytest.mark.parametrize("changes", [{"max_tokens": 64}, {"vocabulary": 600}])
def test_the_default_is_chosen_on_the_same_text(home, town, changes):
    pairs = [pair for speaker in town.validation_newcomers for pair in town.held_out(speaker)]
    encoded = corpus_tokenizer(town, MICRO["vocabulary"]).encode([p.response for p in pairs])
    limit = sorted(map(len, encoded))[-3]
    whole = [pair for pair, ids in zip(pairs, encoded, strict=True) if len(ids) + 1 < limit]
    train(town, "pooled", max_tokens=limit)
    request = planning.Request("pooled", MICRO | {"max_tokens": limit} | changes)
    trained = training.train(town, request, CPU)

    def bits_per_byte(label):
        scores = load_system(town, label).persona(Newcomer()).score(whole)
        size = sum(len(pair.response.encode()) for pair in whole)
        return sum(sum(score.losses) for score in scores) / np.log(2) / size

    new, old = bits_per_byte("pooled:2"), bits_per_byte("pooled:1")
    assert f"{new:.4f} bits per byte on the {len(whole)} of {len(pairs)}" in trained.verdict
    assert f"against {old:.4f}" in trained.verdict and trained.is_default == (new <= old)


def test_a_run_that_cuts_most_replies_does_not_become_the_default(home, town, ask):
    train(town, "pooled", max_tokens=64)
    assert not ask("train", *train_flags("pooled", max_tokens=3, pooled_steps=60))["default"]
    assert runs.default_run("town", "pooled", town.fingerprint).number == 1


def test_a_sweep_compares_its_runs_on_the_same_text(home, ask, refusal):
    flags = [flag for flag in set_flags("pooled", vocabulary=600) if "max_tokens" not in flag]
    # With no rate to speak of, the runs differ only in where they cut a reply.
    command = ["reproduce", "--corpus=town", "--systems=pooled", *flags, "--set=lr=1e-12"]
    (sweep,) = ask(*command, "--sweep=max_tokens=11,64")["sweeps"]
    short, long = (point["scores"]["bpb"]["value"] for point in sweep["points"])
    assert short == pytest.approx(long, abs=1e-4)
    assert "can't be compared" in refusal(*command, "--sweep=max_tokens=3,64")
