"""A turn of a chat, for `pretrained.py`: 64 new tokens after a cached prompt, then four replies.

Each contender samples 24 tokens for each reply. Ours does so with all of `voice`'s work on the
logits, and llama.cpp with none.
"""

import json
import shutil
import subprocess
import time
from collections import deque
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import torch

from core.data.corpus import Corpus
from core.lm.decoding import Branches, Prompt
from core.models import sampling
from core.settings import Sampling
from core.systems import guards
from core.systems.voice import Voice

PROMPT, NEW, REPLIES, WRITTEN = 512, 64, 4, 24
_NEVER_ENDS = -1  # no token has that number
Measure = Callable[[], float]


def ours(corpus: Corpus, model: str) -> Measure:
    voice, turns = Voice.on(corpus, "voice", model, "cpu"), count()
    persona = voice.reading(corpus.newcomer(corpus.default_speaker))
    prompt = Prompt(voice.lm, np.arange(PROMPT) % 256)

    def turn() -> float:
        began = time.perf_counter()
        message = prompt.prefill((np.arange(NEW) + next(turns)) % 256)  # one that it has not read
        read = [guards.searchable([message.tokens], voice.tokenizer)] * REPLIES
        replies = Branches(prompt.lm, prompt.cache, [message] * REPLIES, WRITTEN)
        limits = _NEVER_ENDS, WRITTEN, Sampling.top_k, Sampling.temperature
        predictor = partial(persona.next_logits, read, Sampling())
        deque(sampling.generate([predictor], replies, range(REPLIES), *limits), maxlen=0)
        return time.perf_counter() - began

    return turn


@torch.no_grad()
def with_transformers(module: Any) -> Measure:
    ids = torch.arange(PROMPT + NEW)[None] % 256
    cached = module(ids[:, :PROMPT], use_cache=True, logits_to_keep=1).cache
    exactly = {
        "min_new_tokens": WRITTEN,
        "max_new_tokens": WRITTEN,
        "do_sample": True,
        "top_k": Sampling.top_k,
    }

    @torch.no_grad()
    def turn() -> float:
        cache, began = deepcopy(cached), time.perf_counter()
        module(ids[:, PROMPT:-1], cache=cache, logits_to_keep=1)  # once for all the replies
        cache.batch_repeat_interleave(REPLIES)
        mask = torch.ones(REPLIES, PROMPT + NEW, dtype=torch.long)
        module.generate(ids.repeat(REPLIES, 1), attention_mask=mask, cache=cache, **exactly)
        return time.perf_counter() - began

    return turn


def has_llama_cpp() -> bool:
    return all(map(shutil.which, ("llama-bench", "llama-batched-bench")))


def with_llama_cpp(path: Path) -> Measure:
    """Its own benchmarks time the two parts. Each counts with the quicker kind of attention."""

    def run(program: str, *flags: object) -> Any:
        command = [program, "-m", path, "-t", torch.get_num_threads(), *flags]
        done = subprocess.run(list(map(str, command)), capture_output=True, check=True, text=True)
        lines = (done.stdout + done.stderr).splitlines()
        return next(json.loads(line) for line in lines if line.startswith("{"))

    def prefill(flash: int) -> float:
        flags = "-d", PROMPT, "-p", NEW, "-n", 0, "-r", 1, "-fa", flash, "--no-warmup"
        return float(run("llama-bench", *flags, "-o", "jsonl")["avg_ns"]) / 1e9

    def decode(flash: int) -> float:
        # The first token of each reply comes with the prefill.
        flags = "-pps", "-kvu", "-npp", PROMPT + NEW, "-ntg", WRITTEN - 1, "-npl", REPLIES
        options = "-c", 1024, "-fa", ("off", "on")[flash], "--output-format", "jsonl"
        return float(run("llama-batched-bench", *flags, *options)["t_tg"])

    return lambda: sum(min(part(0), part(1)) for part in (prefill, decode))
