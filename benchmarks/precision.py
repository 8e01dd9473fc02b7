"""What writing with smaller weights costs in likelihood: python benchmarks/precision.py

Real replies of validation newcomers go through the decoding step a token at a time. Each figure
is the percentage by which their bits per byte are then above those in fp32.
"""

import argparse
import json
import sys
from collections.abc import Callable, Sequence
from functools import partial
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


@torch.no_grad()
def nats(
    lm: causal_lm.CausalLm, linear: Callable[[torch.Tensor], Linear], replies: torch.Tensor
) -> float:
    """Of all the tokens of `replies`, [texts, tokens], after the first two."""
    decoder = llama.Decoder(lm.module, linear)
    _, past = lm.prefill(list(replies[:, :1].numpy()))
    cache, total = F.pad(past.cache, (0, 0, 0, TOKENS)), 0.0
    for length in range(2, replies.shape[1]):
        mask = torch.ones_like(replies[:, :length])
        _, logits = decoder.step(cache[..., :length, :], mask, replies[:, length - 1])
        total += float(F.cross_entropy(logits, replies[:, length], reduction="sum"))
    return total


def measure(corpus_name: str, model: str, count: int) -> dict[str, float]:
    corpus, lm = load_corpus(corpus_name), causal_lm.load(model, torch.float32, torch.device("cpu"))
    if not llama.fits(lm.module):
        raise UserError(f"{model} is no Llama, and so writes in the precision that it reads in.")
    texts = [pair.response for s in corpus.validation_newcomers for pair in corpus.held_out(s)]
    long = [ids[:TOKENS] for ids in open_tokenizer(model).encode(texts) if len(ids) >= TOKENS]
    replies = torch.stack(list(map(torch.tensor, long[:count]))).long()
    exact = nats(lm, lambda weight: partial(F.linear, weight=weight), replies)
    smaller = {"fp16": in_fp16, "int8": in_int8}
    return {
        name: round(100 * (nats(lm, its, replies) / exact - 1), 3) for name, its in smaller.items()
    }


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
