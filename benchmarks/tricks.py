"""What each speed trick gains: python benchmarks/tricks.py [training threads bf16 generation]

A small case is run with each trick and without it, in turn. That is on one thread and in fp32,
unless the trick is about threads or bf16. The figures are medians of processor seconds, which other
work on the machine disturbs less than the clock's. `threads` still needs two idle cores.
"""

import json
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import count
from pathlib import Path
from statistics import median
from typing import Any
from unittest.mock import patch

sys.path[0] = str(Path(__file__).resolve().parent.parent)

import numpy as np
import torch
import torch.nn.functional as F

from benchmarks.meta_step import WARM_UP_STEPS, GradientOnly, peak_megabytes
from benchmarks.pretrained import MESSAGE, head
from core import download
from core.data.corpus import Corpus
from core.data.episodes import Sampler
from core.data.tokens import TrainingTokens
from core.importing.sources import load_corpus
from core.kernels import threads
from core.kernels.device import pick_dtype, tune_process
from core.kernels.packing import pack
from core.learning import maml, optimizer
from core.learning.cluster import Cluster
from core.lm import llama
from core.lm.decoding import PaddedBatch, Prompt
from core.lm.model import open_model
from core.models import weights
from core.settings import resolve
from core.systems.loading import build
from core.systems.persona import stream_together
from core.systems.recipes import RECIPES

CPU, ROUNDS, SPEAKERS, TOKENS = torch.device("cpu"), 5, 8, 8
Work = Callable[[], object]
Figures = Iterator[tuple[str, dict[str, float] | None]]


def seconds(work: Work, change: AbstractContextManager | None = None) -> float:
    with change or nullcontext():
        began = time.process_time()
        work()
        return time.process_time() - began


def compared(with_it: Work, without: Work, change: Any = None) -> dict[str, float]:
    """The medians after a round to warm up. `change` is a patch that takes the trick away."""
    _, *rounds = ((seconds(with_it), seconds(without, change)) for _ in range(ROUNDS + 1))
    return dict(zip(("with", "without"), map(median, zip(*rounds, strict=True)), strict=True))


def meta_step(corpus: Corpus, dtype: torch.dtype = torch.float32, **changes: Any) -> Work:
    """The gradient of one first-order step of PAML, at the `demo` preset.

    In bf16, each call has new episodes, as in training, since it is new shapes that cost time.
    """
    config = RECIPES["paml"].config(resolve({"speakers": SPEAKERS, **changes}))
    model = build(RECIPES["paml"], config, corpus)
    sampler = Sampler(TrainingTokens(corpus, model.backbone.tokenizer, config.max_tokens), 0)
    parts = (
        model,
        config,
        sampler,
        optimizer.for_episodes(model, config, dtype),
        Cluster(CPU),
        dtype,
    )
    numbers = count(step=int(dtype == torch.bfloat16))

    def step() -> float:
        number = next(numbers)
        episodes = [sampler.episode(number, slot, 1, 1) for slot in range(SPEAKERS)]
        return maml.train_step(model, config, GradientOnly(*parts, episodes=episodes))

    return step


def in_training(corpus: Corpus) -> Figures:
    step = meta_step(corpus)
    before = median(seconds(step) for _ in range(ROUNDS))
    tune_process()  # which can't be undone, so the two are not run in turn
    yield "kept_memory", {"with": median(seconds(step) for _ in range(ROUNDS)), "without": before}
    yield "speakers_at_once", compared(step, meta_step(corpus, speakers_at_once=1))

    def whole_logits(self: weights.Weights, table: Any, x: torch.Tensor, batch: Any) -> Any:
        logits = self.linear(table, x, batch.target.spans)
        return weights.cross_entropy(logits, batch.labels) @ batch.share.float()

    def own_gradients(*given: Any) -> weights.SpeakerWeights:
        adapted = shared_gradient(*given)
        moved = {k: (adapted.values[k] - phi).detach() + phi for k, phi in adapted.leaves.items()}
        return weights.SpeakerWeights(moved)

    shared_gradient = maml.adapt
    yield "one_outer_gradient", compared(step, step, patch.object(maml, "adapt", own_gradients))
    unchunked = patch.object(weights.SpeakerWeights, "output_loss", whole_logits)
    yield "chunked_loss", compared(step, step, unchunked)
    with unchunked:
        megabytes = peak_megabytes(step, CPU)
    yield "chunked_loss_megabytes", {"with": peak_megabytes(step, CPU), "without": megabytes}


def on_two_threads(corpus: Corpus) -> Figures:
    """Without the trick, torch splits each product between the two threads."""
    tune_process()
    torch.set_num_threads(2)
    step, unsplit = meta_step(corpus), patch.object(threads, "_THREADS", SPEAKERS + 1)
    figures = compared(step, step, unsplit)
    torch.set_num_threads(1)
    yield "two_threads", figures


def in_bf16(corpus: Corpus) -> Figures:
    """Gives null on a processor without bf16, where oneDNN is not used and training avoids bf16."""
    if pick_dtype("auto", CPU) != torch.bfloat16:
        yield "few_shapes", None
        return
    tune_process()
    rounded, exact = (meta_step(corpus, torch.bfloat16) for _ in range(2))
    unrounded = patch.object(maml, "pack", lambda pairs, device, dtype: pack(pairs, device))
    for _ in range(WARM_UP_STEPS):  # a run soon has all the rounded shapes compiled
        rounded()
        seconds(exact, unrounded)
    yield "few_shapes", compared(rounded, exact, unrounded)


def in_generation(corpus: Corpus) -> Figures:
    lm, text = open_model(download.DEFAULT_MODEL, torch.float32, CPU), np.arange(100, 356)

    def decode() -> None:
        replies = PaddedBatch(lm, [text[:4]])
        for length in range(TOKENS + 1):
            replies.decode(torch.arange(1), torch.tensor(text[None, :length]))

    yield "fast_step", compared(decode, decode, patch.object(lm, "has_fast_step", False))
    with patch.object(llama, "in_fp16", lambda weight: partial(F.linear, weight=weight)):
        in_fp32 = llama.FastStep(lm.module)
    yield "fp16", compared(decode, decode, patch.object(type(lm), "fast_step", in_fp32))

    prompt = Prompt(lm, text[:128])
    cached = partial(lm.prefill, [prompt.cache], [text[128:144]], [1])
    yield "prompt_cache", compared(cached, partial(lm.prefill, [], [text[:144]], [1]))

    newcomer, settings = corpus.newcomer(corpus.newcomers[0], shots=0), resolve({"max_tokens": 4})
    names = "transformer-head", "paml-head", "speaker-f-sn-head", "pcm-ta-head"
    personas = [head(corpus, name, settings).persona(newcomer) for name in names]
    together = partial(stream_together, personas, MESSAGE)
    yield (
        "heads_together",
        compared(lambda: deque(together()), lambda: [p.reply(MESSAGE.query) for p in personas]),
    )


CASES = {
    "training": in_training,  # first, as it begins before the allocator is tuned
    "threads": on_two_threads,
    "bf16": in_bf16,
    "generation": in_generation,
}


def main() -> None:
    if unknown := set(sys.argv[1:]) - set(CASES):
        sys.exit(f"There is no case {min(unknown)!r}. Choose from: {', '.join(CASES)}.")
    torch.set_num_threads(1)
    corpus, chosen = load_corpus("chitchat"), sys.argv[1:] or CASES
    figures = {
        trick: pair and {name: round(figure, 3) for name, figure in pair.items()}
        for case, measure in CASES.items()
        if case in chosen
        for trick, pair in measure(corpus)
    }
    print(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main()
