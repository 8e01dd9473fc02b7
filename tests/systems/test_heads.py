"""The pretrained backbone: the paper's systems as heads on a frozen language model."""

import json
import shutil

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

from core.data.episodes import Sampler
from core.errors import UserError
from core.lm.llama import FastStep
from core.lm.model import LanguageModel
from core.lm.states import open_reader
from core.models import sampling
from core.settings import resolve
from core.systems.model_system import ModelSystem
from core.systems.persona import stream_together
from core.systems.recipes import RECIPES, listed, on_backbone, plain_label
from core.workspace.runs import Card
from friendshot import Newcomer, Pair, load_corpus, load_system
from tests.learning.reference import fast_loss
from tests.lm.test_families import PAIRS, saved
from tests.support import MICRO, build, configure, set_flags, train, weights, workspace_with

pytestmark = pytest.mark.xdist_group("heads")
HEADS = [name for name in listed(backbone="pretrained") if RECIPES[name].twin]


@pytest.fixture(scope="module", autouse=True)
def reading_in_fp32():
    """These tests hold two ways to one result to each other, closer than bf16 or int8 rounds."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("core.lm.states.pick_dtype", lambda *_: torch.float32)
        yield


@pytest.fixture(scope="module")
def systems(town, tiny_lm, tmp_path_factory):
    with workspace_with(town, tmp_path_factory.mktemp("heads")):
        corpus = load_corpus("town")
        for name in HEADS:
            train(corpus, name, lm=tiny_lm, head_lr=0.2)  # so that they differ after four steps
        return {name: load_system(corpus, name, device="cpu") for name in HEADS}


@pytest.fixture
def passes(monkeypatch):
    """How many texts each pass of the language model has read."""
    counts = []

    def count(owner, method, name, texts):
        def counted(self, *given):
            result = method(self, *given)
            counts.append((name, len(given[texts])))
            return result

        monkeypatch.setattr(owner, method.__name__, counted)

    count(LanguageModel, LanguageModel.read, "read", 0)
    count(LanguageModel, LanguageModel.extend, "extend", 0)
    count(FastStep, FastStep.__call__, "step", 1)
    return counts


def first(system, **known):
    return system.persona(system.corpus.newcomer(system.corpus.newcomers[0], **known))


def untrained(town, model, **changes):
    changes |= {"lm": model}
    card = Card("transformer-head", "town", "", resolve(MICRO | changes))
    return ModelSystem(card, town, None, build(town, card.system, **changes)).persona(Newcomer())


def sampled_losses(persona, pair, monkeypatch):
    """The losses of a reply's tokens, by the probabilities that they are sampled with."""
    (example,) = persona.encode([pair])
    forced, losses = iter(example.target.tolist()), []

    def sample(logits, *_):
        losses.append(-logits[0].log_softmax(0)[token := next(forced)].item())
        return torch.tensor([token])

    with monkeypatch.context() as patch:
        patch.setattr(sampling, "sample", sample)
        patch.setattr(type(persona), "_banned", lambda self, logits, *_: logits)
        persona.reply(pair.query)
    return losses


def test_table_1s_eight_transformers_and_table_2s_five_have_a_head():
    assert len(HEADS) == 13 and on_backbone("seq2seq", "pretrained") == "seq2seq"
    assert on_backbone(" PAML:seed1@3shots", "pretrained") == "paml-head:seed1@3shots"
    assert plain_label("paml-head:seed1@3shots") == "paml:seed1@3shots"
    with pytest.raises(UserError, match="small or pretrained"):
        on_backbone("paml", "large")


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("llama", {}),
        ("gemma2", {"sliding_window": 6, "final_logit_softcapping": 2.0}),
        ("granite", {"logits_scaling": 4.0}),
        ("lfm2", {"full_attn_idxs": [1]}),
        ("gpt_neo", {"attention_types": [[["global", "local"], 1]], "window_size": 6}),
    ],
)
def test_an_untrained_head_is_the_language_model_of_any_family(
    town, home, tmp_path, monkeypatch, family, options
):
    model = saved(tmp_path, family, **options)
    persona = untrained(load_corpus("town"), model, head_vocabulary=20, max_tokens=16)
    reader = persona.model.backbone.reader
    examples, own = persona.encode(PAIRS), AutoModelForCausalLM.from_pretrained(model)
    labels = np.concatenate([example.target for example in examples])
    assert {*np.isin(labels, reader.common)} == {True, False}
    for example, score in zip(examples, persona.score(PAIRS), strict=True):
        text, target = np.append(reader.prompt(example), example.target), example.target
        logits = own(torch.tensor(text)[None]).logits[0, -len(target) - 1 : -1].detach()
        logits = reader.tokenizer.line_ends.along(logits, target)
        expected = -logits.log_softmax(1)[range(len(target)), target]
        assert score.losses == pytest.approx(expected.tolist(), abs=0.01)
    written = sampled_losses(persona, PAIRS[2], monkeypatch)
    assert written == pytest.approx(persona.score(PAIRS)[2].losses, abs=0.02)
    assert persona.replies(PAIRS, range(3)) == [
        persona.reply(pair.query, seed=n) for n, pair in enumerate(PAIRS)
    ]


def test_a_head_that_reads_in_bf16_stays_near_fp32(home, tmp_path, monkeypatch):
    found = {}
    for dtype in (torch.float32, torch.bfloat16):
        monkeypatch.setattr("core.lm.states.pick_dtype", lambda *_, dtype=dtype: dtype)
        # A folder for each, as readings are remembered by the model's name.
        model = saved(tmp_path / str(dtype), "llama", hidden_size=32, initializer_range=0.1)
        persona = untrained(load_corpus("town"), model, head_vocabulary=20, max_tokens=16)
        found[dtype] = persona.score(PAIRS)[2].losses
    assert found[torch.bfloat16] != found[torch.float32]
    assert found[torch.bfloat16] == pytest.approx(found[torch.float32], abs=0.03)
    written = sampled_losses(persona, PAIRS[2], monkeypatch)
    assert written == pytest.approx(found[torch.float32], abs=0.05)


@pytest.mark.parametrize("name", [name for name in HEADS if not RECIPES[name].bound])
def test_a_trained_head_samples_as_it_scores(systems, town, monkeypatch, name):
    persona, pair = first(systems[name]), town.held_out(town.newcomers[0])[0]
    assert persona.model.network.out.any()
    expected = persona.score([pair])[0].losses
    assert sampled_losses(persona, pair, monkeypatch) == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("name", HEADS)
def test_a_head_uses_what_its_recipe_says_and_no_more(systems, town, name):
    pairs, entry = town.held_out(town.newcomers[0]), RECIPES[name]
    full, unread, alone = (
        first(systems[name], **known).loss(pairs)
        for known in ({}, {"shots": 0}, {"friends": "none"})
    )
    assert (full != unread, full != alone) == (entry.takes_steps, entry.uses_friends)
    assert systems[name].card.start is None or not entry.objective


@pytest.mark.parametrize("strength", [1.0, 3.0])
def test_heads_write_together_what_each_writes_alone_in_one_pass_a_token(systems, passes, strength):
    personas = list(map(first, systems.values()))
    asked = Pair("how was it?", "")
    options = {"seed": 3, "top_k": 1000, "temperature": 0.1, "strength": strength}
    alone = [persona.reply(asked.query, **options) for persona in personas]
    passes.clear()
    steps = list(stream_together(personas, asked, **options))
    assert steps[-1] == alone and len({*alone}) > 1
    assert passes[0] == ("extend", 1) and len(passes) == len(steps)
    passes.clear()
    assert [*stream_together(personas[:1] * 3, asked, **options)]
    assert {count for _, count in passes} == {1}  # replies that agree are one text


def test_in_the_inner_loop_a_heads_ta_takes_its_share_of_the_step(systems, monkeypatch):
    system = systems["pcm-ta-inner-head"]
    model, newcomer = system.model, system.corpus.newcomer(system.corpus.newcomers[0])

    def moved():
        values = list(system.adapt(newcomer, steps=1, alpha=0.1))[-1].state.weights.values
        return [(values[w] - w).norm() for w in (model.adapted_ta()[-1], model.network.out)]

    ta, network = moved()
    monkeypatch.setattr(model.network, "ta_rate", 1.0)
    assert ta > 0
    torch.testing.assert_close(moved(), [20 * ta, network], rtol=0.01, atol=0)


def test_the_meta_gradient_of_a_head_agrees_with_finite_differences(systems, tiny_lm):
    system = systems["pcm-ta-head"]
    changes = {"lm": tiny_lm, "head_second_order": True, "head_fit_step": 0.0}
    config, model = configure("pcm-ta-head", **changes), system.model
    episodes = [Sampler(system.tokens, 0).episode(0, slot, 2, 1) for slot in range(2)]
    weight, ends = model.network.out, []
    (gradient,) = torch.autograd.grad(fast_loss(model, episodes, config), weight)
    for step in (0.02, -0.04, 0.02):
        weight.data += step * gradient / gradient.norm()
        ends.append(fast_loss(model, episodes, config).item())
    assert (ends[0] - ends[1]) / 0.04 == pytest.approx(gradient.norm().item(), rel=0.03)


def test_states_are_read_once_for_all_and_any_file_of_them_may_be_lost(
    home, tiny_lm, passes, caplog
):
    def fresh_run(name):
        open_reader.cache_clear()
        passes.clear()
        run = train(load_corpus("town"), name, lm=tiny_lm)[0]
        return weights(run), sum(count for _, count in passes) - 1  # one finds the logits' scale

    with caplog.at_level("INFO", "friendshot"):
        before, read = fresh_run("paml-head")
    assert read >= MICRO["head_pairs"] - 8 and "MB in" in caplog.text
    assert fresh_run("pcm-ta-head")[1] == 0

    (folder,) = (home / "corpora" / "town" / "cache").glob("states-*")
    damaged, cut_short = sorted(folder.iterdir())
    damaged.write_bytes(damaged.read_bytes()[:-900] + bytes(900))
    cut_short.write_bytes(cut_short.read_bytes()[:-900])
    after, read_again = fresh_run("paml-head")
    assert read_again == read
    torch.testing.assert_close(after, before, atol=0.02, rtol=0)

    shutil.rmtree(folder)
    open_reader.cache_clear()
    assert first(load_system(load_corpus("town"), "paml", backbone="pretrained")).reply("hi")
    assert not folder.exists()


def test_limited_episodes_come_in_passes_that_swap_their_sets(systems, town):
    sampler = Sampler(systems["paml-head"].tokens, 0, most_pairs=80)

    def targets(examples):
        return tuple(example.target.tobytes() for example in examples)

    drawn = [sampler.episode(step, slot, 1, 1, batch=5) for step in range(4) for slot in range(5)]
    sets = [(targets(episode.support), targets(episode.query)) for episode in drawn]
    assert len({*sets[:10]}) == 10 and {*sets[10:]} == {pair[::-1] for pair in sets[:10]}
    assert sorted(targets(sampler.episode_pairs())) == sorted(sum(sum(sets[:10], ()), ()))


def test_a_head_refuses_another_revision_of_its_model(home, tiny_lm, tmp_path):
    model, corpus = shutil.copytree(tiny_lm, tmp_path / "lm"), load_corpus("town")
    run, card = train(corpus, "transformer-head", lm=str(model))
    assert json.loads((run.folder / "card.json").read_text())["revision"] == card.revision != ""
    changed = AutoModelForCausalLM.from_pretrained(model)
    changed.lm_head.weight.data += 1
    changed.save_pretrained(model)
    with pytest.raises(UserError, match="another revision"):
        load_system(corpus, "transformer", backbone="pretrained")


def test_every_command_takes_the_backbone_and_keeps_the_two_apart(home, tiny_lm, ask, refusal):
    head, town = ["--backbone", "pretrained"], ["--corpus", "town"]
    flags = set_flags("paml-head", lm=tiny_lm)
    ask("reproduce", *town, "--systems", "paml", "seq2seq", *set_flags("paml"))
    assert "--backbone pretrained" in refusal("results", *town, *head)
    assert "pretrained backbone" in refusal("study", "create", "none", *town, *head)
    assert ask("train", *town, "--system=paml", *flags, *head)["run"] == "paml-head:1"
    made = ask("reproduce", *town, "--systems", "pcm-ta,paml", *flags, *head)
    small, large = ask("results", *town), ask("results", *town, *head)
    assert made["systems"] == large["systems"] and large["backbone"] == "pretrained"
    assert {*small["systems"]} == {"seq2seq", "paml"} == {*large["systems"]} - {"pcm-ta"}
    assert small["systems"]["paml"] != large["systems"]["paml"] and "pcm-ta" in large["gamma"]
    assert small["systems"]["seq2seq"] == large["systems"]["seq2seq"]
    assert [row["strength"] for row in large["strength"]["pcm-ta"]] == [0, 1, 2, 3, 5]
    table = (home / "results" / "town" / "tables-pretrained").glob("*.md")
    assert "Seq2Seq (small)" in "".join(file.read_text() for file in table)

    scored = ask("evaluate", *town, *head, "--quick", "--against", "paml")
    assert scored["systems"]["paml"]["ppl"] == pytest.approx(
        large["systems"]["paml"]["ppl"], abs=1e-3
    )
    compared = ask("results", *town, *head, "--compare", "pcm-ta", "paml")
    assert compared["difference"]["ppl"] == pytest.approx(scored["difference"]["ppl"], abs=1e-3)
    across = ask("results", *town, "--compare", "paml-head", "paml")["difference"]
    assert "bpb" in across and "ppl" not in across

    persona = first(load_system(load_corpus("town"), backbone="pretrained"))
    assert ask("reply", "hi", *town, *head)["reply"] == persona.reply("hi")
    study = ask("study", "create", "s", *town, *head, "--systems", "real", "paml", "--raters", "1")
    assert study["protocol"]["systems"] == ["real", "paml-head"]
