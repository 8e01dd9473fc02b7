"""What a lower precision costs in likelihood: python benchmarks/precision.py

Real replies of validation newcomers are read whole in bf16, and go through the decoding step a
token at a time in fp16 and in int8. Each figure is the percentage by which their bits per byte
are then above those in fp32.
"""

import argparse
import json
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

sys.path[0] = str(Path(__file__).resolve().parent.parent)

import torch
import torch.nn.functional as F

from core import download
from core.data.pretrained_tokenizer import open_tokenizer
from core.errors import UserError
from core.importing.sources import load_corpus
from core.kernels import llama
from core.kernels.small_weights import Linear, in_fp16, in_int8
from core.models import causal_lm

TOKENS = 16  # of each reply


def read_nats(lm: causal_lm.CausalLm, replies: torch.Tensor) -> float:
    """Of all the tokens of `replies`, [texts, tokens], after the first two."""
    _, logits = lm.read(list(replies[:, :-1].numpy()), [TOKENS - 2] * len(replies))
    return float(F.cross_entropy(logits.float(), replies[:, 2:].flatten(), reduction="sum"))


@torch.no_grad()
def written_nats(
    lm: causal_lm.CausalLm, linear: Callable[[torch.Tensor], Linear], replies: torch.Tensor
) -> float:
    """Of the same tokens as `read_nats`."""
    decoder = llama.Decoder(lm.module, linear)
    _, past = lm.prefill(list(replies[:, :1].numpy()))
    cache, total = F.pad(past.cache, (0, 0, 0, TOKENS)), 0.0
    for length in range(2, replies.shape[1]):
        mask = torch.ones_like(replies[:, :length])
        given = replies[:, length - 1, None], mask.sum(1) - 1, mask[:, None]
        logits = decoder.output(decoder.step(cache[..., :length, :], *given))
        total += float(F.cross_entropy(logits, replies[:, length], reduction="sum"))
    return total


def measure(corpus_name: str, model: str, count: int) -> dict[str, float]:
    corpus, cpu = load_corpus(corpus_name), torch.device("cpu")
    lm = causal_lm.load(model, torch.float32, cpu)
    if not llama.fits(lm.module):
        raise UserError(f"{model} is no Llama, and so writes in the precision that it reads in.")
    texts = [pair.response for s in corpus.validation_newcomers for pair in corpus.held_out(s)]
    long = [ids[:TOKENS] for ids in open_tokenizer(model).encode(texts) if len(ids) >= TOKENS]
    replies = torch.stack(list(map(torch.tensor, long[:count]))).long()
    exact = read_nats(lm, replies)
    lower = {
        "bf16": read_nats(causal_lm.load(model, torch.bfloat16, cpu), replies),
        "fp16": written_nats(lm, in_fp16, replies),
        "int8": written_nats(lm, in_int8, replies),
    }
    return {name: round(100 * (nats / exact - 1), 3) for name, nats in lower.items()}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", default="chitchat")
    parser.add_argument("--model", default=download.DEFAULT_MODEL)
    parser.add_argument("--replies", type=int, default=100)
    args = parser.parse_args(arguments)
    try:
        print(json.dumps(measure(args.corpus, args.model, max(1, args.replies))))
    except UserError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
