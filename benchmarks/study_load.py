"""Twenty raters at once, and `kill -9` along the way: python benchmarks/study_load.py

A process saves ratings as the rating page does, and reports each one as soon as it is saved. It is
killed at random moments. The raters then send again whatever they had not heard back about.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path[0] = str(Path(__file__).resolve().parent.parent)

from core.data.corpus import Pair
from core.study import store
from core.study.protocol import Block, Protocol, Reply
from core.study.rater import Rater

RATERS, EACH, KILLS = 20, 100, 5


def answer(rater: int, position: int) -> dict[str, str]:
    return {"preference": ("a", "b", "tie", "bad")[(rater + position) % 4]}


def write(pending: dict[str, list[int]]) -> None:
    def rate(token: str) -> None:
        for position in pending[token]:
            rater = Rater.find(token)
            rater.save(position, answer(rater.number, position), 1.0)
            os.write(1, f"{rater.number} {position}\n".encode())

    with ThreadPoolExecutor(RATERS) as pool:
        list(pool.map(rate, pending))


def create() -> store.Study:
    replies = {s: [Reply(f"{s} {n}") for n in range(9)] for s in "ab"}
    block = Block("someone", [], ["query"] * 9, {**replies}, Pair("query", "a real reply"))
    protocol = Protocol("none", ["a", "b"], "pairwise", 10, 90, RATERS, RATERS)
    return store.create("load", protocol, [block] * 10, {s: {"name": s} for s in "ab"}, "")


def run() -> dict[str, float]:
    study, rng, began = create(), random.Random(0), time.perf_counter()
    acknowledged: set[tuple[int, ...]] = set()
    lost: set[tuple[int, ...]] = set()
    kills = 0
    for _ in range(KILLS + 1):
        pending = {
            token: [p for p in range(1, EACH + 1) if (rater, p) not in acknowledged]
            for rater, token in study.tokens().items()
        }
        command = [sys.executable, __file__, "--write", json.dumps(pending)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as writer:
            assert writer.stdout
            last = rng.randrange(100, 300) if kills < KILLS else -1
            for count, line in enumerate(writer.stdout):
                acknowledged.add(tuple(map(int, line.split())))
                if count == last:
                    writer.kill()
                    kills += 1
        rows = study.ask("SELECT rater, position, answer FROM ratings")
        lost |= acknowledged - {(r, p) for r, p, given in rows if json.loads(given) == answer(r, p)}
    copies = Counter((rater, position) for rater, position, _ in rows)
    return {
        "raters": RATERS,
        "kills": kills,
        "acknowledged": len(acknowledged),
        "lost": len(lost),
        "duplicated": copies.total() - len(copies),
        "seconds": round(time.perf_counter() - began, 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--write", type=json.loads, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.write:
        write(args.write)
        return
    with tempfile.TemporaryDirectory() as home:
        os.environ["FRIENDSHOT_HOME"] = home
        found = run()
    print(json.dumps(found) if args.json else "\n".join(f"{k:14}{v}" for k, v in found.items()))


if __name__ == "__main__":
    main()
