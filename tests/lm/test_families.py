"""Language models that differ from the default one, as tiny random models of their families."""

import string

import numpy as np
import pytest
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from core import download
from core.errors import UserError
from core.lm.decoding import PaddedBatch
from core.lm.model import open_model
from core.lm.text import open_tokenizer
from core.models import sampling
from friendshot import Pair, load_system
from tests.support import train

pytestmark = pytest.mark.xdist_group("families")
SHAPE = {
    "hidden_size": 16,
    "intermediate_size": 32,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "num_hidden_layers": 2,
    "max_position_embeddings": 300,
    "initializer_range": 0.3,
    "bos_token_id": 0,
    "eos_token_id": 0,
}
# As in Llama 2, a space is ▁ and is dropped from the start of a text. As in Qwen, "?\n" is a token.
TOKENS = ["<s>", "▁", "\n", "?\n", *string.ascii_letters, *string.digits, *string.punctuation]
PAIRS = [Pair("when", "at 5?"), Pair("and then", "no idea"), Pair("well", "what? really?")]


def saved(folder, family, **options):
    vocabulary = {token: number for number, token in enumerate(TOKENS)}
    bpe = Tokenizer(models.BPE(vocabulary, [("?", "\n")]))
    bpe.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="never")
    bpe.decoder = decoders.Metaspace()
    PreTrainedTokenizerFast(tokenizer_object=bpe, bos_token="<s>").save_pretrained(folder)
    torch.manual_seed(0)
    config = AutoConfig.for_model(family, vocab_size=len(TOKENS), **(SHAPE | options))
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    return str(folder)


def prompted(town, model):
    train(town, "lm-prompt", lm=model)
    system = load_system(town, "lm-prompt", device="cpu")
    return system.persona(town.newcomer(town.newcomers[0]))


def plain_log_probs(persona, town, model, example):
    """At each position of the response, by the library's own pass over the whole text."""
    network, support = persona.model.network, town.newcomer(town.newcomers[0]).support
    prompt = network.prompt(persona.encode(support), [])
    text = torch.tensor(np.concatenate([prompt, network.query_lines(example), example.target]))
    with torch.no_grad():
        logits = AutoModelForCausalLM.from_pretrained(model)(text[None]).logits[0]
    return logits[-len(example.target) - 1 : -1].log_softmax(1)


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("mistral", {"sliding_window": 12}),
        (
            "gemma3_text",
            {"sliding_window": 12, "layer_types": ["sliding_attention", "full_attention"]},
        ),
        ("gemma4_text", {"sliding_window": 12, "hidden_size_per_layer_input": 0}),
    ],
)
def test_a_sliding_window_is_kept(town, home, tmp_path, family, options):
    model = saved(tmp_path, family, **options)
    persona = prompted(town, model)
    (example,) = persona.encode(PAIRS[1:2])
    expected = -plain_log_probs(persona, town, model, example)[
        range(len(example.target)), example.target
    ]
    assert persona.score(PAIRS)[1].losses[:-1] == pytest.approx(expected[:-1].tolist(), abs=1e-3)


def test_a_lone_space_can_be_written(tmp_path):
    tokenizer = open_tokenizer(saved(tmp_path, "llama"))
    (tokens,) = tokenizer.encode(["at 5"])
    assert TOKENS.index("▁") in tokens and not set(tokens) & set(tokenizer.banned)
    assert TOKENS.index("<s>") in tokenizer.banned


@pytest.mark.parametrize("setting", ["padding", "truncation", "dropout"])
def test_a_tokenizer_forgets_the_settings_that_it_was_saved_with(tmp_path, setting):
    clean, used = (saved(tmp_path / name, "llama") for name in ("clean", "used"))
    bpe = Tokenizer.from_file(f"{used}/tokenizer.json")
    if setting == "padding":
        bpe.enable_padding(length=16, pad_token="<s>")
    elif setting == "truncation":
        bpe.enable_truncation(2)
    else:
        bpe.model.dropout = 1.0
    bpe.save(f"{used}/tokenizer.json")

    def seen(tokenizer):
        encoded = [*tokenizer.encode(["at 5", "no idea at all"]), tokenizer.exactly("?\n")]
        return [ids.tolist() for ids in encoded], tokenizer.end, tokenizer.digest

    assert seen(open_tokenizer(used)) == seen(open_tokenizer(clean))


def test_a_last_mark_counts_alone_and_joined_to_the_line_break(town, home, tmp_path, monkeypatch):
    model = saved(tmp_path, "llama")
    persona = prompted(town, model)
    (example,) = persona.encode(PAIRS[:1])
    p = plain_log_probs(persona, town, model, example).exp()
    mark, joined, end = map(TOKENS.index, ("?", "?\n", "\n"))
    both_spellings = p[-2, joined] + p[-2, mark] * p[-1, end]
    losses = persona.score(PAIRS)[0].losses
    assert sum(losses[-2:]) == pytest.approx(-both_spellings.log().item(), abs=1e-3)

    forced, sampled_from = iter(example.target.tolist()), []

    def sample(logits, *_):
        sampled_from.append(logits[0].log_softmax(0))
        return torch.tensor([next(forced)])

    monkeypatch.setattr(sampling, "sample", sample)
    monkeypatch.setattr(persona.model.backbone, "banned", [])
    assert persona.reply(PAIRS[0].query) == "at 5?"
    assert -sampled_from[-1][end].item() == pytest.approx(losses[-1], abs=1e-3)


def test_a_mixture_of_experts_can_be_meta_trained(town, home, tmp_path):
    model = saved(tmp_path, "mixtral", num_local_experts=2, num_experts_per_tok=1)
    train(town, "lm-pcm-ta", lm=model)
    system = load_system(town, "lm-pcm-ta", device="cpu")
    adapter = dict(zip(system.model.network.slots, system.model.network.lora, strict=True))
    assert [weight.any() for name, weight in adapter.items() if "q_proj.lora_B" in name] == [1, 1]
    assert system.persona(town.newcomer(town.newcomers[0])).reply("hi")


@pytest.mark.parametrize(
    ("family", "options", "kind"),
    [
        ("qwen3_5_text", {}, "linear_attention"),
        ("lfm2", {"full_attn_idxs": [1]}, "conv"),
        ("gpt_neo", {}, "local_attention"),
        ("gemma3n", {}, "per-layer embeddings"),
        ("gemma3n_text", {}, "per-layer embeddings"),
        ("gemma4", {}, "per-layer embeddings"),
        ("gemma4_text", {}, "per-layer embeddings"),
        ("bloom", {}, "no given positions"),
        ("falcon", {"alibi": True}, "no given positions"),
    ],
)
def test_lora_refuses_other_layers_and_says_so_before_any_weights_are_fetched(
    town, home, tmp_path, monkeypatch, family, options, kind
):
    AutoConfig.for_model(family, **options).save_pretrained(tmp_path)
    asked_for = []

    def hub(model, allow_patterns, **_):
        asked_for.extend(allow_patterns)
        return tmp_path

    monkeypatch.setattr("huggingface_hub.snapshot_download", hub)
    assert kind in download.caveat("maker/model") and asked_for == ["config.json"]
    with pytest.raises(UserError, match=kind):
        train(town, "lm-friends", lm=str(tmp_path))
    assert not (home / "runs").exists()


@pytest.mark.parametrize(
    "family", ["mamba", "falcon_mamba", "rwkv", "xlstm", "recurrent_gemma", "minimax", "bart", "t5"]
)
def test_a_model_that_cannot_reply_is_neither_downloaded_nor_trained_on(
    town, home, tmp_path, monkeypatch, refusal, family
):
    AutoConfig.for_model(family).save_pretrained(tmp_path)
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda *_, **__: tmp_path)
    monkeypatch.setattr(download, "size", lambda model: 1)
    monkeypatch.setattr(download, "download", lambda model: pytest.fail("it downloaded"))
    assert "Choose another" in refusal("download", "maker/model", "--yes")
    with pytest.raises(UserError, match="Choose another"):
        train(town, "pcm-ta-head", lm=str(tmp_path))
    assert not (home / "runs").exists()


MAMBA = {"mamba_n_heads": 4, "mamba_d_head": 8, "mamba_d_state": 8, "mamba_chunk_size": 4}
PER_LAYER = {"hidden_size_per_layer_input": 8, "vocab_size_per_layer_input": len(TOKENS)}


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("mamba2", {"num_heads": 4, "n_groups": 1, "chunk_size": 4, "state_size": 8}),
        ("bamba", MAMBA | {"attn_layer_indices": [1]}),
        ("lfm2", {"full_attn_idxs": [1]}),
        ("bloom", {}),
        ("mpt", {}),
        ("gemma4_text", PER_LAYER),
    ],
)
def test_on_a_model_that_heads_accept_generation_gives_the_plain_logits(tmp_path, family, options):
    model = saved(tmp_path, family, **options)
    download.require_usable(model, lora=False)
    lm = open_model(model, torch.float32, torch.device("cpu"))
    long, short = np.arange(1, 9), np.arange(20, 23)
    replies = PaddedBatch(lm, [short, long, short])
    latest = replies.decode(torch.arange(3), torch.tensor([[5], [6], [7]]))
    _, plain = lm.read([np.append(short, 5), np.append(long, 6), np.append(short, 7)], [1] * 3)
    expected = lm.tokenizer.line_ends.merged(plain)
    torch.testing.assert_close(latest.logits, expected, atol=1e-3, rtol=0)
