"""The commands that train and use systems."""

import logging
from argparse import Namespace
from dataclasses import asdict
from typing import Any

from core.commands import Report
from core.data.corpus import Corpus
from core.data.sources import load_corpus
from core.evaluation import likelihood
from core.evaluation.bootstrap import Measure, estimate
from core.learning.cluster import join
from core.learning.config import configure, parse_setting
from core.learning.device import pick_device, tune_process
from core.learning.objectives import Objective
from core.systems import loading, training
from core.systems.recipes import recipe
from core.systems.system import System

log = logging.getLogger("friendshot")


def train(args: Namespace) -> Report | None:
    length = (recipe(args.system).objective or Objective).steps
    flags = {"preset": args.preset, length: args.steps, "seed": args.seed}
    changes = {name: value for name, value in flags.items() if value is not None}
    changes |= map(parse_setting, args.set)
    configure(changes)  # a mistake should not have to wait for a download
    tune_process()
    with join(pick_device(args.device)) as cluster:
        if not cluster.leads:
            log.setLevel(logging.WARNING)
        corpus = load_corpus(args.corpus)
        folder, card = training.train(corpus, args.system, changes, cluster, args.resume)
    text = f"Trained {card.system} on {card.corpus}: {folder}\n"
    text += f"Validation loss {card.validation_loss:.4f} nats per token"
    if card.step:
        text += f", with the weights of step {card.step}"
    if card.inner_steps:
        text += f". Adaptation: alpha {card.alpha}, steps {card.inner_steps}"
    return Report(text + ".", {"folder": str(folder), **asdict(card)}) if cluster.leads else None


def reply(args: Namespace) -> Report:
    corpus = load_corpus(args.corpus)
    speaker = corpus.speakers[corpus.number(args.speaker or corpus.newcomers[0])]
    persona = _load(corpus, args.system, args.device).persona(
        corpus.newcomer(speaker, friends=args.friends)
    )
    text = persona.reply(args.text, seed=args.seed, top_k=args.top_k, temperature=args.temperature)
    handle = corpus.handle(speaker)
    return Report(f"{handle}: {text}", {"reply": text, "speaker": speaker, "handle": handle})


def evaluate(args: Namespace) -> Report:
    from core.evaluation.scores import measure  # its libraries would slow `reply` down

    corpus = load_corpus(args.corpus)
    speakers = corpus.validation_newcomers if args.validation else corpus.newcomers
    wanted = [(args.system, args.friends)]
    if args.against:
        other, _, friends = args.against.partition("@")
        wanted.append((other, friends or "real"))
        corpus.newcomer(speakers[0], friends=wanted[1][1])  # refuses a wrong word before any work
    systems = {name: _load(corpus, name, args.device) for name, _ in wanted}
    labels = [name if friends == "real" else f"{name}@{friends}" for name, friends in wanted]
    found = [
        likelihood.measures(likelihood.statistics(systems[name], speakers, friends))
        if args.quick
        else measure(systems[name], speakers, friends)
        for name, friends in wanted
    ]

    def scores(*compared: dict[str, Measure]) -> dict[str, dict[str, float]]:
        return {
            name: asdict(estimate(each.score, *(one[name].rows for one in compared)))
            for name, each in compared[0].items()
        }

    table = {label: scores(one) for label, one in zip(labels, found, strict=True)}
    data: dict[str, Any] = {"systems": table, "newcomers": len(speakers)}
    if args.against:
        data["difference"] = scores(*found)
        table = table | {"difference": data["difference"]}
    kind = "validation" if args.validation else "test"
    title = f"{corpus.name}, {len(speakers)} {kind} newcomers, with 95% intervals"
    rows = [["", *table]] + [
        [name, *("{value:.4f} [{low:.4f}, {high:.4f}]".format_map(c[name]) for c in table.values())]
        for name in found[0]
    ]
    lines = (f"{name:15}" + "".join(f"{cell:30}" for cell in cells) for name, *cells in rows)
    return Report("\n".join([title, *map(str.rstrip, lines)]), data)


def bundle(args: Namespace) -> Report:
    folder = loading.bundle(load_corpus(args.corpus), args.system)
    return Report(f"Wrote {folder}", {"folder": str(folder)})


def _load(corpus: Corpus, name: str, device: str) -> System:
    system = loading.load_system(corpus, name, device=device)
    if not system.card.finished:
        log.warning("Using step %d of an unfinished run of %s.", system.card.step, name)
    return system
