"""The commands that have a system reply, once or in a chat."""

import io
import json
import logging
import secrets
import sys
import textwrap
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from core import download
from core.cli.arguments import DEFAULT_SYSTEM, VOICE
from core.cli.terminal import Report, confirm, from_flags, printable, write
from core.data.corpus import MAX_CHARACTERS, Corpus
from core.errors import NotDownloaded, UserError
from core.importing.sources import load_corpus
from core.settings import Sampling
from core.systems.condition import Condition
from core.systems.opening import Opener
from core.systems.persona import Attribution, Share
from core.systems.recipes import on_backbone, recipe_of
from core.systems.system import System
from core.workspace import runs

log = logging.getLogger("friendshot")
_UNSETTLED = "…\N{REPLACEMENT CHARACTER}"  # end a reply that is cut short, or half a character
_LEAST_SHARE = 0.1  # of a token's probability, for --explain to name its source


def _named_speaker(corpus: Corpus, args: Namespace) -> str:
    return corpus.speakers[corpus.number(args.speaker or corpus.default_speaker)]


def _sampling_options(args: Namespace) -> dict[str, Any]:
    """The keywords of `Persona.reply` that the flags set, checked before any model is loaded."""
    given = args.seed or 0, args.top_k, args.temperature, args.strength, args.copy_limit or None
    return {name: value for name, value in vars(Sampling(*given)).items() if name != "seed"}


def _open_to_reply(corpus: Corpus, label: str, args: Namespace) -> System:
    """Load a built-in system, a callable or a chat server. Refuse flags that it would ignore."""
    opener = from_flags(Opener, args)
    opener.refuse_unused_lm([label])
    if not (named := opener.live([label]).get(label)):
        return opener.load(corpus, label)
    system = named.open(corpus)
    system.refuse_unread(seed=args.seed or 0, **_sampling_options(args))
    return system


def _reply_data(corpus: Corpus, speaker: str, text: str, lm: str) -> dict[str, Any]:
    """The JSON object that --json prints for a reply."""
    return {"reply": text, "speaker": speaker, "handle": corpus.handle(speaker), "lm": lm or None}


def reply(args: Namespace) -> Report:
    corpus = load_corpus(args.corpus)
    speaker = _named_speaker(corpus, args)
    if args.scored:
        return _reply_report(corpus, speaker, *_scored_reply(args, corpus, speaker))
    sampling = _sampling_options(args)
    system = _open_to_reply(corpus, args.system or _usual_system(corpus, args.backbone), args)
    persona = system.persona(system.speaker(speaker, friends=args.friends))
    text = persona.reply(args.text, context=args.context, seed=args.seed, **sampling)
    report = _reply_report(corpus, speaker, text, system.language_model)
    if not args.explain:
        return report
    attributions = persona.explain(args.text, text, strength=args.strength)
    lines = [report.text, "", *(_sources(corpus, each) for each in attributions if each.token)]
    data = report.data | {"attribution": list(map(asdict, attributions))}
    return Report("\n".join(lines), data | {"friend_weights": persona.friend_weights})


def _usual_system(corpus: Corpus, backbone: str) -> str:
    trained = runs.saved_runs(corpus.name, on_backbone(DEFAULT_SYSTEM, backbone))
    return DEFAULT_SYSTEM if trained and corpus.has_split else VOICE


def _reply_report(corpus: Corpus, speaker: str, text: str, lm: str) -> Report:
    lines = f"{corpus.display_name(speaker)}: {text}".splitlines()
    return Report("\n".join(map(printable, lines)), _reply_data(corpus, speaker, text, lm))


def _scored_reply(args: Namespace, corpus: Corpus, speaker: str) -> tuple[str, str]:
    """The reply that evaluation stored for a held-out message, and its language model or ""."""
    from core.analysis.cases import Catalogue  # its libraries take a second to import
    from core.evaluation import results

    if args.lm:
        raise UserError("--scored prints a stored reply, and runs no model. Leave --lm out.")
    condition = Condition.parse(on_backbone(args.system or DEFAULT_SYSTEM, args.backbone))
    label = str(condition if args.friends == "real" else condition.under(args.friends))
    stored = results.load(corpus.name)
    text = Catalogue(corpus, stored).scored_reply(label, speaker, args.text, args.seed)
    if lm := stored.origin(stored.find(label)).lm:
        log.info("%s ran on %s.", condition.system, lm)
    return text, lm


def _sources(corpus: Corpus, attribution: Attribution) -> str:
    """A line of --explain: a token and the sources of its probability, with small ones summed."""

    def source(share: Share) -> str:
        who = f" {printable(corpus.display_name(share.speaker))}" if share.speaker else ""
        quote = f" {textwrap.shorten(share.message, 40)!r}" if share.message else ""
        return f"{share.share:.0%} {share.source}{who}{quote}"

    sources = [source(share) for share in attribution.shares if share.share >= _LEAST_SHARE]
    rest = sum(share.share for share in attribution.shares if share.share < _LEAST_SHARE)
    if rest >= _LEAST_SHARE:
        sources.append(f"{rest:.0%} smaller sources")
    return f"{attribution.token!r:14} " + ", ".join(sources)


def chat(args: Namespace) -> None:
    if isinstance(sys.stdin, io.TextIOWrapper):  # before any of it is read
        encoding = None if sys.stdin.isatty() else "utf-8-sig"
        sys.stdin.reconfigure(encoding=encoding, errors="replace")
    corpus, sampling = load_corpus(args.corpus), _sampling_options(args)
    speaker, label = _named_speaker(corpus, args), args.system or VOICE
    try:
        system = _open_to_reply(corpus, label, args)
    except NotDownloaded as missing:
        offer = download.offer(missing.model)
        if offer.caveat and recipe_of(label).is_voice:
            raise UserError(offer.caveat) from None
        confirm(download.notice([offer]), args.yes)
        offer.fetch()
        system = _open_to_reply(corpus, label, args)
    persona = system.persona(system.speaker(speaker, friends=args.friends))
    name = printable(corpus.display_name(speaker))
    first_seed = secrets.randbelow(2**30) if args.seed is None else args.seed

    turns: list[str] = []
    for seed, message in enumerate(_messages(name), first_seed):
        asked = {"context": turns, "seed": seed, **sampling}
        if sys.stdout.isatty() and not args.json:
            reply = _stream(name, persona.stream(message, **asked))
        else:
            reply = persona.reply(message, **asked)
            data = _reply_data(corpus, speaker, reply, system.language_model)
            line = json.dumps(data | {"seed": seed}) if args.json else f"{name}: {printable(reply)}"
            if not write(line + "\n"):
                return
        turns += [message, reply]


def _messages(name: str) -> Iterator[str]:
    """Yield the non-blank lines of standard input. At a terminal, prompt to write to `name`."""
    prompt = "You: " if sys.stdin and sys.stdin.isatty() else ""
    if prompt:
        print(f"Write to {name}. Ctrl-C ends the chat.", file=sys.stderr)
    while sys.stdin:
        print(prompt, end="", file=sys.stderr, flush=True)
        if not (line := sys.stdin.readline(MAX_CHARACTERS)):
            break
        if len(line) == MAX_CHARACTERS and not line.endswith("\n"):
            # It still gets its reply, which a program on the other end may be waiting for.
            log.warning("Only the first %s characters of a line are read.", f"{MAX_CHARACTERS:,}")
            while (rest := sys.stdin.readline(MAX_CHARACTERS)) and not rest.endswith("\n"):
                pass
        if line.strip():
            yield line.strip()
    if prompt:
        print(file=sys.stderr)


def _stream(name: str, drafts: Iterator[str]) -> str:
    """Print a reply as it grows, and return it. Each draft is the whole reply so far."""
    write(f"{name}: ")
    shown = reply = ""
    for reply in drafts:
        if (settled := printable(reply).rstrip(_UNSETTLED)).startswith(shown):
            write(settled.removeprefix(shown))
            shown = settled
    whole = printable(reply)
    # A terminal can't be relied on to erase what is shown.
    if whole.startswith(shown):
        write(f"{whole.removeprefix(shown)}\n")
    elif shown.startswith(whole.rstrip(_UNSETTLED)):  # it ran out of tokens, and was cut back
        write("…\n")
    else:
        write(f"\n{name}: {whole}\n")
    return reply
