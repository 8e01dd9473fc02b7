"""Times a loaded system's replies: python benchmarks/reply_latency.py [--systems S ...]"""

import argparse
import json
import sys
import time
from pathlib import Path
from statistics import median

sys.path[0] = str(Path(__file__).resolve().parent.parent)

import friendshot

SPEAKERS = 9


def measure(corpus: friendshot.Corpus, name: str) -> dict[str, float]:
    """Medians over newcomers. The first one only loads the weights, and is not counted."""
    system, rows = friendshot.load_system(corpus, name), []
    for speaker in corpus.newcomers[: SPEAKERS + 1]:
        first, second = corpus.held_out(speaker)[:2]
        began = time.perf_counter()
        persona = system.persona(corpus.newcomer(speaker))
        times = [time.perf_counter() - began for _ in persona.stream(first.query)]
        began = time.perf_counter()
        next(persona.stream(second.query))
        rows.append((times[0], times[-1], time.perf_counter() - began))
    keys = ("first_token_new_speaker", "whole_reply_new_speaker", "first_token_after")
    return {key: round(median(row[n] for row in rows[1:]), 3) for n, key in enumerate(keys)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--corpus", default="chitchat")
    parser.add_argument(
        "--systems", nargs="+", default=["friend-memory", "lm-prompt", "lm-friends"]
    )
    args = parser.parse_args()
    corpus, found = friendshot.load_corpus(args.corpus), {}
    for name in args.systems:
        try:
            found[name] = measure(corpus, name)
        except friendshot.UserError as error:
            print(error, file=sys.stderr)
    print(json.dumps(found, indent=None if args.json else 2))


if __name__ == "__main__":
    main()
