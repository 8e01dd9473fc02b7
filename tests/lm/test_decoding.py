"""Each quick way through the language model gives the logits of the library's plain pass."""

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

from core.lm import decoding
from core.lm.model import open_model
from tests.lm.test_families import saved

CPU = torch.device("cpu")


@pytest.mark.parametrize(
    ("family", "dtype", "options"),
    [
        ("llama", torch.float16, {"num_attention_heads": 4}),
        ("llama", torch.float32, {"num_attention_heads": 4}),
        ("mistral", torch.float32, {"sliding_window": 6}),
        ("gpt2", torch.float32, {}),
    ],
)
def test_texts_after_one_prompt_get_the_librarys_logits(
    tmp_path, monkeypatch, family, dtype, options
):
    monkeypatch.setattr(decoding, "_CHUNK", 7)
    model, beginning = saved(tmp_path, family, **options), np.arange(4, 24)
    module, lm = AutoModelForCausalLM.from_pretrained(model), open_model(model, dtype, CPU)

    def plain(*parts):
        logits = module(torch.tensor(np.concatenate([beginning, *parts]))[None]).logits[0]
        return lm.tokenizer.line_ends.merged(logits.detach())

    prompt = decoding.Prompt(lm, beginning)
    texts = [np.arange(30, 39), np.arange(50, 53), np.array([30, 31, 32, 60])]
    read, reply = list(map(prompt.prefill, texts)), np.arange(61, 71)
    along = prompt.logits_along(read[2], reply)
    torch.testing.assert_close(along, plain(texts[2], reply[:-1])[-10:], atol=0.02, rtol=0)

    replies = decoding.Branches(lm, prompt.cache, [read[0], read[1], read[0]], 3)
    replies.decode(torch.arange(3), torch.tensor([[5], [6], [7]]))
    latest = replies.decode(torch.tensor([1, 2]), torch.tensor([[6, 8], [7, 9]]))
    expected = torch.stack([plain(texts[1], [6, 8])[-1], plain(texts[0], [7, 9])[-1]])
    torch.testing.assert_close(latest.logits, expected, atol=0.02, rtol=0)


def test_llamas_fast_step_gives_the_librarys_logits_in_a_padded_batch(tmp_path):
    shape = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 8}
    lm = open_model(saved(tmp_path, "llama", initializer_range=0.1, **shape), torch.float32, CPU)
    for name, weight in lm.module.named_parameters():
        if "norm" in name:  # a new model's gains are all 1, and could be left out unseen
            weight.data = torch.linspace(0.5, 1.5, len(weight))
    texts = [np.arange(4, 30), np.arange(40, 70)]
    replies = decoding.PaddedBatch(lm, [text[:-20] for text in texts])
    written = torch.tensor(np.array([text[-20:] for text in texts]))
    for length in range(21):
        latest = replies.decode(torch.arange(2), written[:, :length])
    _, plain = lm.read(texts, [1, 1])
    expected, within = lm.tokenizer.line_ends.merged(plain), 0.02 * plain.std().item()
    assert lm.has_fast_step
    torch.testing.assert_close(latest.logits, expected, atol=within, rtol=0)


def test_lora_weights_on_the_shared_model_act_as_pefts_own_and_in_that_call_alone(tmp_path):
    from peft import LoraConfig, inject_adapter_in_model

    model, text = saved(tmp_path, "gpt2"), np.arange(4, 12)  # whose layers are transposed
    options = {"target_modules": "all-linear", "init_lora_weights": False, "fan_in_fan_out": True}
    plain = AutoModelForCausalLM.from_pretrained(model)
    frozen = plain(torch.tensor(text)[None]).logits[0].detach()
    peft = inject_adapter_in_model(LoraConfig(r=2, lora_alpha=4, **options), plain).eval()
    lora = {name: weight for name, weight in peft.named_parameters() if "lora_" in name}
    lm = open_model(model, torch.float32, CPU)
    for weights, expected in ((lora, peft(torch.tensor(text)[None]).logits[0]), (None, frozen)):
        (read,) = lm.prefill([], [text], [len(text)], weights)
        torch.testing.assert_close(read.last.logits, expected, atol=1e-4, rtol=0)
