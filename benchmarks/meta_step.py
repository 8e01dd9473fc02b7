"""Times one meta-training step against its peers: python benchmarks/meta_step.py [--json]"""

import argparse
import json
import sys
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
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
from core.kernels.device import pick_device, pick_dtype, tune_process
from core.learning import maml, optimizer, supervised
from core.learning.cluster import Cluster
from core.learning.step import Step
from core.models.pcm import Model
from core.settings import Config, resolve
from core.systems.loading import build, load_system
from core.systems.recipes import RECIPES

Contender = Callable[[list[Episode]], object]
Name = tuple[str, str]  # the order, and who computes it

ORDERS = {"first_order": False, "second_order": True}
PEERS = {
    "higher": (peers.with_higher, False),
    "higher_bf16": (peers.with_higher, True),
    "vmap": (peers.with_vmap, False),
    "vmap_bf16": (peers.with_vmap, True),
}
ROUNDS = 9  # of ours; the peers take ten times as long
PEER_ROUNDS = 2
TARGET = 1.4  # the most that the median first-order step may take, in plain passes
WARM_UP_STEPS = 6  # of ours, which compile its kernels


@dataclass(frozen=True)
class GradientOnly(Step):
    """A step on given episodes, which stops short of the update, as the peers' do."""

    episodes: list[Episode] = field(kw_only=True)

    def sample_episodes(self) -> list[Episode]:
        return self.episodes

    def update(self, loss: float) -> float:
        self.model.zero_grad()
        return loss


def contenders(sampler: Sampler, config: Config, device: torch.device) -> dict[Name, Contender]:
    """Each lays out its own batches, and finds the gradient. All start from the same weights."""
    dtype, corpus = pick_dtype("auto", device), sampler.tokens.corpus
    plain, with_ta = (build(RECIPES[system], config, corpus) for system in ("paml", "pcm-ta"))
    plain.move(device)
    with_ta.move(device)
    stock = peers.Stock(plain)

    def ours(train_step: Any, model: Model, second_order: bool) -> Contender:
        changed = Config(**vars(config) | {"second_order": second_order})
        update = optimizer.for_episodes(model, changed, dtype)
        parts = model, changed, sampler, update, Cluster(device), dtype
        return lambda episodes: train_step(model, changed, GradientOnly(*parts, episodes=episodes))

    def by_peer(peer: Any, second_order: bool, bf16: bool, episodes: list[Episode]) -> None:
        peer(stock, episodes, config.inner_lr, second_order, bf16)
        stock.zero_grad()

    steps = {("plain", "ours"): ours(supervised.episode_step, plain, False)}
    for order, second in ORDERS.items():
        steps[order, "ours"] = ours(maml.train_step, plain, second)
        steps[order, "ours_with_ta"] = ours(maml.train_step, with_ta, second)
        for name, (peer, bf16) in PEERS.items():
            if not bf16 or dtype == torch.bfloat16:  # emulated bf16 would take many minutes
                steps[order, name] = partial(by_peer, peer, second, bf16)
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


def measure(device: torch.device, with_peers: bool) -> dict[str, Any]:
    config, corpus = RECIPES["paml"].config(resolve({"dropout": 0.0})), load_corpus("chitchat")
    tokenizer = corpus_tokenizer(corpus, config.vocabulary)
    sampler = Sampler(TrainingTokens(corpus, tokenizer, config.max_tokens), seed=0)
    steps = contenders(sampler, config, device)
    steps = {name: step for name, step in steps.items() if with_peers or name[1] not in PEERS}
    reply = adapt_and_reply(corpus, device)

    def batch(number: int) -> list[Episode]:
        drawn = config.negatives, config.cold_share
        return [sampler.episode(number, slot, *drawn) for slot in range(config.speakers)]

    # Warming up compiles kernels. It uses other episodes than are timed, as training would.
    memory, threads = {}, torch.get_num_threads()
    for name, step in steps.items():
        # The profiler sees only this thread's tensors, so ours must not be dealt out to two.
        torch.set_num_threads(threads if name[1] in PEERS else 1)
        memory[name] = peak_megabytes(partial(step, batch(ROUNDS)), device)
        torch.set_num_threads(threads)
        for number in range(0 if name[1] in PEERS else WARM_UP_STEPS):
            step(batch(ROUNDS + 1 + number))

    seconds: dict[Name, list[float]] = {name: [] for name in steps}
    for number in range(ROUNDS):
        print(f"round {number + 1} of {ROUNDS}", end="\r", file=sys.stderr)
        episodes = batch(number)
        for name, step in steps.items():
            if name[1] not in PEERS or number < PEER_ROUNDS:
                seconds[name].append(timed(partial(step, episodes), device))
    both = zip(seconds["first_order", "ours"], seconds["plain", "ours"], strict=True)
    ratios = [ours / plain for ours, plain in both]

    def nested(values: dict[Name, Any]) -> dict[str, Any]:
        names = ("ours", "ours_with_ta", *PEERS)
        by_order = {order: {who: values.get((order, who)) for who in names} for order in ORDERS}
        return {**by_order, "plain": values["plain", "ours"]}

    return {
        **nested({name: median(times) for name, times in seconds.items()}),
        "first_order_over_plain": {
            "median": median(ratios),
            "low": min(ratios),
            "high": max(ratios),
            "target": TARGET,
        },
        "adapt_and_reply": reply,
        "peak_megabytes": nested(memory),
        "rounds": ROUNDS,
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
    print(f"\nplain pass      {result['plain']:7.3f}{result['peak_megabytes']['plain']:19}")
    spread = "{median:.2f} times the plain pass ({low:.2f} to {high:.2f}; the target is {target})"
    print("first order takes", spread.format_map(result["first_order_over_plain"]))
    print(f"adapting to one newcomer and replying takes {result['adapt_and_reply']:.3f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--device", default="auto", choices=["auto", "cpu", "cuda", "mps"])
    parser.add_argument("--no-peers", action="store_true", help="time ours alone")
    args = parser.parse_args()
    warnings.filterwarnings("ignore", module="torch.nn.modules.transformer")
    tune_process()  # as training does; the peers gain from it too
    result = measure(pick_device(args.device), not args.no_peers)
    print(json.dumps(result)) if args.json else show(result)
    if result["first_order_over_plain"]["median"] > TARGET:
        sys.exit("The median is over its target.")
