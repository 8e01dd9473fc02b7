"""Times one meta-training step against its peers: python benchmarks/meta_step.py [--json]"""

import argparse
import json
import sys
import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import accumulate
from pathlib import Path
from statistics import median
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import torch

from benchmarks import peers
from core.data.corpus import Corpus
from core.data.episodes import Episode, Sampler
from core.data.tokens import TrainingTokens, corpus_tokenizer
from core.importing.sources import load_corpus
from core.learning import fast, lanes
from core.learning.config import Config
from core.learning.device import pick_device, pick_dtype, tune_process
from core.models.transformer import Transformer
from core.systems.loading import load_system
from core.systems.recipes import RECIPES

Step = Callable[[list[Episode]], object]
Name = tuple[str, str]  # the order, and who computes it

ORDERS = {"first_order": False, "second_order": True}
PEERS = {
    "higher": (peers.with_higher, False),
    "higher_bf16": (peers.with_higher, True),
    "vmap": (peers.with_vmap, False),
    "vmap_bf16": (peers.with_vmap, True),
}
SECONDS = 140  # no round starts that would end later than this
WARM_UP_SECONDS = 1.5


def contenders(corpus: Corpus, config: Config, device: torch.device) -> dict[Name, Step]:
    """Each lays out its own batches, and finds the gradient. All start from the same weights."""
    dtype, steps = pick_dtype("auto", device), dict[Name, Step]()
    plain, with_ta = (
        RECIPES[system].build(config, config.vocabulary, len(corpus.training_speakers))
        for system in ("paml", "pcm-ta")
    )
    plain.move(device)
    with_ta.move(device)
    assert isinstance(plain.backbone, Transformer)
    stock = peers.Stock(plain.backbone)

    def add(name: Name, model: torch.nn.Module, find_gradient: Step) -> None:
        def step(episodes: list[Episode]) -> None:
            find_gradient(episodes)
            model.zero_grad()

        steps[name] = step

    def ours(model: Any, second_order: bool, episodes: list[Episode]) -> None:
        settings = replace(config, second_order=second_order)
        loss = partial(fast.meta_loss, model, config=settings, dtype=dtype)
        lanes.add_gradient(model, loss, episodes, dtype)

    def floor(episodes: list[Episode]) -> None:
        def loss(some: list[Episode]) -> torch.Tensor:
            return fast.supervised_loss(plain, [e.support + e.query for e in some], dtype)

        lanes.add_gradient(plain, loss, episodes, dtype)

    add(("plain", "floor"), plain, floor)
    for order, second in ORDERS.items():
        add((order, "ours"), plain, partial(ours, plain, second))
        add((order, "ours_with_ta"), with_ta, partial(ours, with_ta, second))
        for name, (peer, bf16) in PEERS.items():
            if not bf16 or dtype == torch.bfloat16:  # emulated bf16 would take many minutes
                options = {"alpha": config.inner_lr, "second_order": second, "bf16": bf16}
                add((order, name), stock, partial(peer, stock, **options))  # type: ignore[arg-type]
    return steps


def timed(work: Callable[[], object], device: torch.device) -> float:
    began = time.perf_counter()
    work()
    if device.type != "cpu":
        torch.accelerator.synchronize()
    return time.perf_counter() - began


def peak_megabytes(work: Callable[[], object], device: torch.device) -> int:
    """The most that the work's tensors take at any moment."""
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        work()
    assert profile and profile.kineto_results
    events = [e for e in profile.kineto_results.events() if e.name() == "[memory]"]
    events = [e for e in events if e.device_type().name.lower() == device.type]
    sizes = (event.nbytes() for event in sorted(events, key=lambda event: event.start_ns()))
    return round(max(accumulate(sizes), default=0) / 1e6)


def adapt_and_reply(corpus: Corpus, device: torch.device) -> float:
    system = load_system(corpus, "pcm-ta", device=device.type)

    def work(speaker: str) -> str:
        return system.persona(corpus.newcomer(speaker)).reply(corpus.held_out(speaker)[0].query)

    return median(timed(partial(work, speaker), device) for speaker in corpus.newcomers[:21])


def measure(device: torch.device) -> dict[str, Any]:
    began, config, corpus = time.monotonic(), Config(dropout=0.0), load_corpus("chitchat")
    tokenizer = corpus_tokenizer(corpus, config.vocabulary)
    sampler = Sampler(TrainingTokens(corpus, tokenizer, config.max_tokens), seed=0)
    steps = contenders(corpus, config, device)
    reply = adapt_and_reply(corpus, device)

    def batch(number: int) -> list[Episode]:
        draw = partial(sampler.episode, negatives=config.negatives, cold_share=config.cold_share)
        return [draw(number, slot) for slot in range(config.speakers)]

    # Warming up compiles kernels. It uses other episodes than are timed, as training would.
    memory, threads = {}, torch.get_num_threads()
    for name, step in steps.items():
        until, number = time.monotonic() + WARM_UP_SECONDS, 1000
        # The profiler sees only this thread's tensors, so ours must not be dealt out to lanes.
        torch.set_num_threads(threads if name[1] in PEERS else 1)
        memory[name] = peak_megabytes(partial(step, batch(number)), device)
        torch.set_num_threads(threads)
        while time.monotonic() < until:
            step(batch(number := number + 1))

    rounds: list[dict[Name, float]] = []
    while not rounds or time.monotonic() - began + sum(rounds[-1].values()) < SECONDS:
        episodes = batch(len(rounds))
        rounds.append(
            {name: timed(partial(step, episodes), device) for name, step in steps.items()}
        )
        print(f"round {len(rounds)}", end="\r", file=sys.stderr)

    def nested(values: dict[Name, Any]) -> dict[str, Any]:
        names = ("ours", "ours_with_ta", *PEERS)
        by_order = {order: {who: values.get((order, who)) for who in names} for order in ORDERS}
        return {**by_order, "plain": values["plain", "floor"]}

    return {
        **nested({name: median(times[name] for times in rounds) for name in steps}),
        "adapt_and_reply": reply,
        "peak_megabytes": nested(memory),
        "rounds": len(rounds),
        "device": str(device),
        "threads": threads,
        "dtype": str(pick_dtype("auto", device)).removeprefix("torch."),
    }


def show(result: dict[str, Any]) -> None:
    print(
        "{device}, {threads} threads, ours in {dtype}; medians of {rounds} rounds".format_map(
            result
        )
    )
    for order in ORDERS:
        print(f"\n{order.replace('_', ' '):16}seconds   x ours   peak MB")
        for who, seconds in result[order].items():
            if seconds:
                ratio, memory = (
                    seconds / result[order]["ours"],
                    result["peak_megabytes"][order][who],
                )
                print(f"  {who:14}{seconds:7.3f}{ratio:9.2f}{memory:10}")
    ratio = result["first_order"]["ours"] / result["plain"]
    print(f"\nplain pass      {result['plain']:7.3f}{result['peak_megabytes']['plain']:19}")
    print(f"first order takes {ratio:.2f} times the plain pass")
    print(f"adapting to one newcomer and replying takes {result['adapt_and_reply']:.3f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--device", default="auto", choices=["auto", "cpu", "cuda", "mps"])
    args = parser.parse_args()
    warnings.filterwarnings("ignore", module="torch.nn.modules.transformer")
    tune_process()  # as training does; the peers gain from it too
    result = measure(pick_device(args.device))
    print(json.dumps(result)) if args.json else show(result)
