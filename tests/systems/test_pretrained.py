"""The pretrained systems: on a tiny random model, and once on the real one."""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch

from core import download
from core.cli import main
from core.data.episodes import Sampler
from core.errors import UserError
from core.evaluation import results, scores, store
from core.evaluation.origin import WITH_TURNS
from core.evaluation.tabulation import by_system
from core.importing.sources import load_corpus
from core.lm.model import LanguageModel
from core.models import lora
from core.models.weights import cross_entropy
from friendshot import Newcomer, Pair, load_system
from tests.learning.reference import fast_loss
from tests.support import build, configure, train, train_flags

PRETRAINED = ("lm-prompt", "lm-pcm-ta", "lm-friends")
pytestmark = pytest.mark.xdist_group("memory")


@pytest.fixture(scope="module")
def systems(town, tiny_lm):
    for name in PRETRAINED:
        train(town, name, lm=tiny_lm, lm_lr=0.02, lm_meta_lr=0.02, tune=True)
    return {name: load_system(town, name, device="cpu") for name in PRETRAINED}


def first(system, **known):
    return system.persona(system.corpus.newcomer(system.corpus.newcomers[0], **known))


@pytest.mark.parametrize("name", ["lm-prompt", "lm-friends"])
def test_packed_scores_are_those_of_pefts_own_model_on_the_whole_text(
    systems, town, tiny_lm, monkeypatch, name
):
    from peft import LoraConfig, inject_adapter_in_model
    from transformers import AutoModelForCausalLM

    monkeypatch.setattr(lora, "_PASS", 40)  # so that the pairs take several passes
    persona = replace(first(systems[name], friends="none"), memory=None, processors=())
    network, pairs = persona.model.network, town.held_out(town.newcomers[0])
    rank = systems[name].config.lm_rank
    adapter = LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear")
    plain = inject_adapter_in_model(adapter, AutoModelForCausalLM.from_pretrained(tiny_lm))
    plain.load_state_dict(dict(zip(network.slots, network.lora, strict=True)), strict=False)
    prompt = network.prompt(persona.encode(town.newcomer(town.newcomers[0]).support), [])
    for example, score in zip(persona.encode(pairs), persona.score(pairs), strict=True):
        text = torch.tensor(np.concatenate([prompt, network.query_lines(example), example.target]))
        logits = plain(text[None]).logits[0, -len(example.target) - 1 : -1]
        losses = torch.nn.functional.cross_entropy(logits, text[-len(logits) :], reduction="none")
        assert score.losses == pytest.approx(losses.tolist(), abs=1e-3)


def test_training_also_scores_the_prompt_after_its_title(systems, town, tiny_lm):
    from transformers import AutoModelForCausalLM

    persona = first(systems["lm-prompt"])
    network, support = (
        persona.model.network,
        persona.encode(town.newcomer(town.newcomers[0]).support),
    )
    text, title = torch.tensor(network.prompt(support, []))[None], len(network._tokenizer.title)
    labels = text.index_fill(1, torch.arange(title), -100)
    expected = AutoModelForCausalLM.from_pretrained(tiny_lm)(text, labels=labels).loss.item()
    read = network.read_prompt(persona.state.weights, support, [])
    found = cross_entropy(read.logits, read.labels).mean()
    assert found.item() == pytest.approx(expected, abs=1e-3)
    assert not len(persona.state.weights.labels)


@pytest.mark.parametrize("name", PRETRAINED)
def test_replies_are_the_same_alone_together_streamed_and_in_threads(systems, name):
    persona, queries = first(systems[name]), ["hi", "how was the film?", "", "<|end|>\n你好", "hi"]
    alone = [persona.reply(query, seed=n) for n, query in enumerate(queries)]
    assert persona.replies([Pair(query, "") for query in queries], range(5)) == alone
    assert len(set(alone)) > 1 and not any("\n" in reply for reply in alone)
    with ThreadPoolExecutor(2) as pool:
        streams = list(pool.map(lambda n: [*persona.stream(queries[n], seed=n)], range(5)))
    assert [stream[-1] for stream in streams] == alone and len(streams[0]) > 1


@pytest.mark.parametrize("name", PRETRAINED)
def test_each_reads_the_support_set_and_only_two_read_friends(systems, town, name):
    known = [{}, {"shots": 0}, {"friends": "none"}]
    full, unread, alone = (
        first(systems[name], **k).loss(town.held_out(town.newcomers[0])) for k in known
    )
    assert math.isfinite(unread) and full != unread
    assert (full != alone) == (name != "lm-prompt")


def test_the_latest_earlier_turns_stand_before_the_query_with_the_sides_in_turn(systems):
    persona = first(systems["lm-prompt"])
    network, tokenizer = persona.model.network, persona.model.backbone.tokenizer

    def lines(*turns):
        (example,) = persona.encode([Pair("q", "", turns)])
        return tokenizer.decode(network.query_lines(example))

    assert lines("a", "b") == "Them: aMe: bThem: qMe:" and lines("b") == "Me: bThem: qMe:"
    assert lines(*["a long turn that goes on and on"] * 9, "b").endswith("onMe: bThem: qMe:")


@pytest.mark.parametrize("name", PRETRAINED)
def test_all_but_the_papers_method_read_the_earlier_turns(systems, name):
    persona, reads = first(systems[name]), name != "lm-pcm-ta"
    assert (persona.loss([Pair("q", "yes", ("a",))]) != persona.loss([Pair("q", "yes")])) == reads
    assert scores.origin(systems[name]).earlier_turns == reads


def test_scores_from_without_the_earlier_turns_stay_and_are_told_apart(home, town, tiny_lm):
    train(town, "lm-prompt", lm=tiny_lm)
    system = load_system(town, "lm-prompt")
    table, now = scores.likelihood(system, town.newcomers[:2]).table(), scores.origin(system)
    before = replace(now, evaluation=now.evaluation.removesuffix(WITH_TURNS))
    store.write("town", "replies", "", before, table)
    assert not results.load("town").origin("lm-prompt").earlier_turns
    store.write("town", "replies", "", now, table)
    found = results.load("town")
    assert found.origin("lm-prompt").earlier_turns and len(found.replies) == 2
    shown = by_system(found, "", "", list(found.replies), {"x": ["x", "x"]})
    assert shown.note == "These read the earlier turns: LM prompt."


def test_tuning_gives_a_random_model_the_corpuss_ngrams_and_they_lower_its_loss(systems, town):
    tuned, pairs = systems["lm-friends"], town.held_out(town.newcomers[0])
    plain = replace(tuned, card=replace(tuned.card, processors={}))
    assert first(tuned).loss(pairs) < first(plain).loss(pairs)
    assert systems["lm-prompt"].card.processors == {}


def test_a_personas_prompt_is_read_once(systems, monkeypatch):
    persona, lengths, step = first(systems["lm-friends"]), [], LanguageModel._step

    def counted(self, cache, inputs, *rest):
        lengths.append(len(inputs))
        return step(self, cache, inputs, *rest)

    monkeypatch.setattr(LanguageModel, "_step", counted)
    persona.reply("hi")
    assert max(lengths) < 20 < len(persona.state.weights.cache)


def test_a_long_prompt_drops_friends_and_then_the_oldest_pairs_but_never_the_query(systems):
    persona = first(systems["lm-friends"])
    network, tokenizer = persona.model.network, persona.model.backbone.tokenizer
    friends = tokenizer.encode(["best friend", "worst friend"])
    pairs = [Pair(f"q{n}", f"r{n}") for n in range(60)]

    def shown(count):
        prompt = network.prompt(persona.encode(pairs[:count]), friends)
        assert len(prompt) + 2 * network.max_tokens < 200
        return tokenizer.decode(prompt)

    prompts = list(map(shown, range(20)))
    states = [("worst" in p, "best" in p, " r0" in p) for p in prompts[1:]]
    assert states[0] == (True,) * 3 and states[-1] == (False,) * 3
    assert all(state == tuple(sorted(state)) for state in states) and " r18" in prompts[-1]
    crowded = systems["lm-friends"].persona(Newcomer(tuple(pairs)))
    assert crowded.loss([Pair("one", "yes")]) != crowded.loss([Pair("two", "yes")])


def test_the_meta_gradient_over_lora_agrees_with_finite_differences(systems, town, tiny_lm):
    system = systems["lm-pcm-ta"]
    changes = {"lm": tiny_lm, "second_order": True, "lm_inner_lr": 0.3}
    config, model = configure("lm-pcm-ta", **changes), build(town, "lm-pcm-ta", **changes)
    model.load_state_dict(system.model.state_dict())
    episodes = [Sampler(system.tokens, 0).episode(0, slot, 2, 0.5) for slot in range(2)]
    weight = model.network.lora[1]
    (gradient,) = torch.autograd.grad(fast_loss(model, episodes, config), weight)
    ends = []
    for step in (2e-3, -4e-3):
        weight.data += step * gradient / gradient.norm()
        ends.append(fast_loss(model, episodes, config).item())
    assert (ends[0] - ends[1]) / 4e-3 == pytest.approx(gradient.norm().item(), rel=0.03)


def test_training_moves_the_adapters_and_an_evaluation_has_every_metric(systems, town):
    for name in ("lm-pcm-ta", "lm-friends"):
        assert systems[name].model.network.lora[1].abs().max() > 0
    result = scores.measure(systems["lm-friends"], town.newcomers[:3])
    assert result.whole and result.statistics["speaker_match"][:, 0, 1].sum() == 3
    assert (
        scores.origin(systems["lm-prompt"]).parameters > systems["lm-prompt"].card.parameters == 0
    )


def test_nothing_downloads_unasked_and_the_size_comes_first(home, monkeypatch, capsys):
    monkeypatch.setattr(download, "download", lambda model: pytest.fail("it downloaded"))
    monkeypatch.setattr(download, "caveat", lambda model: "")
    monkeypatch.setattr(download, "size", lambda model: 269_000_000)
    assert main(["train", *train_flags("lm-friends", lm="nobody/nothing")]) == 1
    assert "`friendshot download nobody/nothing`" in capsys.readouterr().err
    assert main(["download", "nobody/nothing"]) == 1
    assert "269 MB" in capsys.readouterr().err
    assert not (home / "runs").exists()


def test_a_folder_that_is_no_model_is_named(town, home, tmp_path):
    with pytest.raises(UserError, match="not a language model"):
        train(town, "lm-prompt", lm=str(tmp_path))


def test_on_the_real_model_the_bundled_adapter_gives_its_scores_and_a_reply():
    try:
        assert download.is_here(download.DEFAULT_MODEL) or download.download(download.DEFAULT_MODEL)
    except UserError as error:
        pytest.skip(str(error))
    corpus = load_corpus("chitchat")
    speaker, stored = corpus.newcomers[0], results.load("chitchat").replies["lm-friends"]
    persona = load_system(corpus, "lm-friends").persona(corpus.newcomer(speaker))
    nats, tokens, _ = stored.statistics["likelihood"][:3].sum((0, 1))
    # Loose enough for a processor that reads in bf16.
    assert persona.loss(corpus.held_out(speaker)[:3]) == pytest.approx(nats / tokens, abs=0.03)
    assert persona.reply("What are you studying?")


def test_one_reply_is_written_in_the_precision_that_scores_are(home, town, tiny_lm):
    train(town, "lm-prompt", lm=tiny_lm, precision="bf16")
    persona = first(load_system(town, "lm-prompt", device="cpu"))
    assert persona.state.weights.cache.layers[0][0].dtype == torch.bfloat16 and persona.reply(
        "Hello?"
    )
