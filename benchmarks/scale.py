"""A corpus of the paper's size, and the paper's model: python benchmarks/scale.py [--json]

Everything is made in a temporary workspace. It needs a POSIX system, to read peak memory.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))


from core.data.episodes import Sampler
from core.data.tokens import TrainingTokens, corpus_tokenizer
from core.importing.sources import load_corpus
from core.importing.store import write_corpus
from core.importing.synthetic import synthetic
from core.settings import resolve
from core.systems.recipes import RECIPES

SIZES = {"small": (2_890, 202_000), "large": (28_900, 2_020_000)}  # speakers, pairs
CONFIG = RECIPES["pcm-ta"].config(resolve({}))
STEPS, WARM_UP = 40, 10


def open_for_training(name: str) -> Sampler:
    """The first time, this trains the tokenizer and encodes the text."""
    corpus = load_corpus(name)
    tokenizer = corpus_tokenizer(corpus, CONFIG.vocabulary)
    return Sampler(TrainingTokens(corpus, tokenizer, CONFIG.max_tokens), seed=0)


def in_own_process(*arguments: str | Path) -> tuple[float, float, str]:
    """Seconds, peak resident gigabytes, and output."""
    began = time.monotonic()
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE, text=True) as child:
        assert child.stdout
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"This failed: {arguments}")
    unit = 1 if sys.platform == "darwin" else 1024
    return time.monotonic() - began, usage.ru_maxrss * unit / 1e9, output


def step_seconds() -> dict[str, float]:
    """Whole PCM+TA steps, with sampling and the update, on the two corpora in turn."""
    from core.kernels.device import pick_device, pick_dtype, tune_process
    from core.learning import maml, optimizer
    from core.learning.cluster import Cluster
    from core.learning.step import Step
    from core.systems.loading import build

    tune_process()
    device = pick_device()

    def stepper(name: str) -> Callable[[int], float]:
        model, dtype = (
            build(RECIPES["pcm-ta"], CONFIG, load_corpus(name)),
            pick_dtype("auto", device),
        )
        model.move(device)
        update = optimizer.for_episodes(model, CONFIG, dtype)
        parts = model, CONFIG, open_for_training(name), update, Cluster(device), dtype

        def step(number: int) -> float:
            began = time.perf_counter()
            maml.train_step(model, CONFIG, Step(*parts, number))
            return time.perf_counter() - began

        return step

    steppers = {name: stepper(name) for name in SIZES}
    rounds = [{name: step(number) for name, step in steppers.items()} for number in range(STEPS)]
    return {name: median(times[name] for times in rounds[WARM_UP:]) for name in SIZES}


def paper_preset(steps: int) -> dict[str, float]:
    """The real command, with its validation and its checkpoint."""
    flags = f"--corpus large --preset paper --steps {steps} --set validations=1 --json".split()
    _, gigabytes, output = in_own_process(ROOT / "core" / "train.py", *flags)
    report = json.loads(output)
    last = json.loads(Path(report["folder"], "metrics.jsonl").read_text().splitlines()[-1])
    return {
        "parameters": report["parameters"],
        "speakers_in_a_step": report["config"]["speakers"],
        "step_seconds": last["seconds"] / steps,
        "gigabytes": gigabytes,
    }


def measure(paper_steps: int) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for name, (speakers, pairs) in SIZES.items():
        print(f"Preparing {pairs:,} pairs", file=sys.stderr)
        seconds, gigabytes, _ = in_own_process(__file__, "--prepare", name)
        result[name] = {
            "speakers": speakers,
            "pairs": pairs,
            "prepare_seconds": seconds,
            "prepare_gigabytes": gigabytes,
            "reopen_seconds": in_own_process(__file__, "--reopen", name)[0],
        }
    if paper_steps:
        result["paper_preset"] = paper_preset(paper_steps)
    for name, seconds in step_seconds().items():
        result[name]["step_seconds"] = seconds
    result["large"]["step_ratio"] = (
        result["large"]["step_seconds"] / result["small"]["step_seconds"]
    )
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--paper-steps", type=int, default=2, help="default: 2; 0 skips them")
    parser.add_argument("--prepare", choices=SIZES, help=argparse.SUPPRESS)
    parser.add_argument("--reopen", choices=SIZES, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.prepare:
        write_corpus(args.prepare, synthetic(*SIZES[args.prepare]))
    if name := args.prepare or args.reopen:
        open_for_training(name).episode(0, 0, CONFIG.negatives, 0.5)
        return
    with tempfile.TemporaryDirectory() as os.environ["FRIENDSHOT_HOME"]:
        result = measure(args.paper_steps)
    if args.json:
        print(json.dumps(result))
        return
    for part, figures in result.items():
        print(part.replace("_", " "))
        for label, value in figures.items():
            print(f"  {label.replace('_', ' '):20}{round(value, 3):>14,}")


if __name__ == "__main__":
    main()
