"""Tunes `voice` on validation newcomers, and makes blind sheets: python benchmarks/voice.py

`likelihood` fits the weights of the pushes, and prints the bits per byte before and after.
`sense` samples replies with each `--with` and prints their style match. It writes them to a sheet,
shuffled with the real ones, for a reader to say of each whether it makes sense.
`scored` makes such a sheet of the replies that were stored when `voice` was scored.
`speakers` asks six speakers the same neutral questions, for a reader to say who gave each reply.
`score` reads a sheet's labels, as lines of `NUMBER LABEL`, against its key.
"""

import argparse
import json
import math
import random
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

sys.path[0] = str(Path(__file__).resolve().parent.parent)

import torch

from core.data.corpus import Corpus, Pair
from core.errors import UserError
from core.evaluation import results, scores
from core.evaluation.plan import reply_seed
from core.importing.sources import load_corpus
from core.kernels.device import tune_process
from core.systems.voice import Voice, VoicePersona, Weights

REAL = "real"
QUESTIONS = (
    "Where have you been all day?",
    "What do you think of him?",
    "Are you hungry?",
    "What shall we do now?",
    "Is something the matter?",
    "Do you like it here?",
    "What do you want?",
    "Can you keep a secret?",
)
Item = tuple[str, str]  # what a reader sees, and what the key says of it


def personas(voice: Voice, speakers: Sequence[str]) -> Iterator[VoicePersona]:
    return (voice.reading(voice.corpus.newcomer(speaker)) for speaker in speakers)


def likelihood(voice: Voice, speakers: Sequence[str]) -> dict[str, Any]:
    """The loss is convex in the two weights, so Newton's method finds them in a few steps."""
    terms, size = [], 0
    for speaker, persona in zip(speakers, personas(voice, speakers), strict=True):
        for pair in voice.corpus.held_out(speaker):
            log_p, *pushes = persona.terms(pair)
            target = persona.target(pair.response)
            terms.append((log_p, torch.stack(pushes), torch.tensor(target)))
            size += voice.tokenizer.byte_count(target)

    def newton(weights: torch.Tensor) -> tuple[float, torch.Tensor]:
        nats, gradient, curvature = 0.0, torch.zeros(2), 1e-3 * torch.eye(2)
        for log_p, pushes, target in terms:
            p = (log_p + weights @ pushes).softmax(1)
            means = p @ pushes.T
            nats -= float(p[range(len(target)), target].log().sum())
            gradient += (means - pushes.T[target]).sum(0)
            curvature += (pushes * p.sum(0)) @ pushes.T - means.T @ means
        return nats / math.log(2) / size, weights - curvature.inverse() @ gradient

    without, _ = newton(torch.zeros(2))
    as_set, fitted = newton(torch.tensor([voice.weights.own, voice.weights.friends]))
    best, fitted = newton(fitted)
    weights = dict(zip(("own", "friends"), fitted.tolist(), strict=True))
    return {"bpb": {"no push": without, "as set": as_set, "fitted": best}, "fitted": weights}


def sense(
    voices: dict[str, Voice], speakers: Sequence[str], rng: random.Random
) -> tuple[list[Item], dict[str, Any]]:
    corpus, items = next(iter(voices.values())).corpus, []
    written = defaultdict[str, list[str]](list)
    for speaker in speakers:  # all variants answer in a row, and so share the model's prefill
        pairs = corpus.held_out(speaker)
        seeds = [reply_seed(speaker, n) for n in range(len(pairs))]
        replies = {REAL: [pair.response for pair in pairs]}
        for name, voice in voices.items():
            replies[name] = next(personas(voice, [speaker])).replies(pairs, seeds)
        for name, texts in replies.items():
            written[name] += texts
            items += [(exchange(p, text), name) for p, text in zip(pairs, texts, strict=True)]
    rng.shuffle(items)
    measured = {name: scores.of_replies(corpus, speakers, texts) for name, texts in written.items()}
    metrics = "style_match", "length"
    return items, {m: {name: each.value(m) for name, each in measured.items()} for m in metrics}


def scored(corpus: Corpus, count: int, rng: random.Random) -> list[Item]:
    """That many of the test messages, each with the stored reply of `voice` and the real one."""
    pairs = [pair for speaker in corpus.newcomers for pair in corpus.held_out(speaker)]
    if not (result := results.load(corpus.name).replies.get("voice")):
        raise UserError(
            f"Score it first: friendshot evaluate --corpus {corpus.name} --system voice"
        )
    items = []
    for row in rng.sample(range(len(pairs)), min(count, len(pairs))):
        pair, reply = pairs[row], result.written[row][0]
        items += [(exchange(pair, reply), "voice"), (exchange(pair, pair.response), REAL)]
    rng.shuffle(items)
    return items


def exchange(pair: Pair, reply: str) -> str:
    turns = [*(f"B: {turn}" for turn in pair.context[-1:]), f"A: {pair.query}", f"B: {reply}"]
    return "\n".join(" ".join(turn.split()) for turn in turns)


def who_said_it(
    voice: Voice, speakers: Sequence[str], rng: random.Random
) -> tuple[str, list[Item]]:
    corpus, introduction, items = voice.corpus, "", list[Item]()
    for letter, speaker, persona in zip(
        "ABCDEF", speakers, personas(voice, speakers), strict=False
    ):
        said = (" ".join(pair.response.split())[:300] for pair in corpus.newcomer(speaker).support)
        introduction += f"Speaker {letter} has said:\n" + "".join(f"- {s}\n" for s in said) + "\n"
        seeds = [reply_seed(speaker, n) for n in range(len(QUESTIONS))]
        replies = persona.replies([Pair(question, "") for question in QUESTIONS], seeds)
        items += [(reply, letter) for reply in replies]
    rng.shuffle(items)
    return introduction, items


def write_sheet(path: Path, introduction: str, items: Sequence[Item]) -> None:
    numbered = (f"#{number}\n{text}\n" for number, (text, _) in enumerate(items, start=1))
    path.write_text(introduction + "\n".join(numbered), "utf-8")
    path.with_suffix(".key").write_text(json.dumps([key for _, key in items]), "utf-8")


def score(sheet: Path) -> dict[str, Any]:
    """For each key, the share of its items that are labelled `yes`, or with the key itself."""
    keys = json.loads(sheet.with_suffix(".key").read_text("utf-8"))
    lines = sheet.with_suffix(".labels").read_text("utf-8").splitlines()
    hits = defaultdict[str, list[bool]](list)
    for number, label in (line.split() for line in lines if line.strip()):
        key = keys[int(number) - 1]
        for group in (key, "all"):
            hits[group].append(label in ("yes", key))
    return {key: {"share": sum(h) / len(h), "of": len(h)} for key, h in sorted(hits.items())}


def variants(corpus: Corpus, args: argparse.Namespace) -> dict[str, Voice]:
    voice = Voice.on(corpus, "voice", args.lm, "auto")

    def variant(text: str) -> Voice:
        changes = (change.split("=") for change in text.split(",") if change)
        weights = Weights(**{name: float(value) for name, value in changes})
        return replace(voice, weights=weights)

    return {text or "voice": variant(text) for text in args.variants or [""]}


def run(args: argparse.Namespace) -> dict[str, Any]:
    if args.task == "score":
        return score(args.sheet)
    corpus, rng = load_corpus(args.corpus), random.Random(0)
    if args.task == "scored":
        write_sheet(args.sheet, "", items := scored(corpus, 10 * args.newcomers, rng))
        return {"items": len(items)}
    voices = variants(corpus, args)
    speakers = args.speakers or corpus.validation_newcomers[args.skip :][: args.newcomers]
    if args.task == "likelihood":
        return {name: likelihood(voice, speakers) for name, voice in voices.items()}
    if args.task == "speakers":
        write_sheet(args.sheet, *who_said_it(next(iter(voices.values())), speakers, rng))
        return {"speakers": speakers[:6]}
    items, figures = sense(voices, speakers, rng)
    write_sheet(args.sheet, "", items)
    return figures


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["likelihood", "sense", "scored", "speakers", "score"])
    parser.add_argument("--corpus", default="chitchat")
    parser.add_argument("--lm")
    parser.add_argument("--newcomers", type=int, default=10, help="how many, of validation's")
    parser.add_argument("--skip", type=int, default=0, help="the first so many of those")
    parser.add_argument("--speakers", nargs="+", help="these speakers in their place")
    about = "other weights, as in push=0.5,min_p=0.3; repeat it to compare"
    parser.add_argument("--with", dest="variants", action="append", help=about)
    parser.add_argument("--sheet", type=Path, default=Path("sheet.txt"))
    tune_process()
    try:
        print(json.dumps(run(parser.parse_args(arguments))))
    except UserError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
