"""The commands that describe, generate and change corpora."""

import shlex
from argparse import Namespace
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

from tabulate import tabulate

from core import removal
from core.cli.terminal import Report, can_ask, confirm
from core.data.corpus import Corpus, pairs_from_lines
from core.data.export import write
from core.importing import members, store
from core.importing.reading import Account
from core.importing.sources import load_corpus
from core.importing.synthetic import synthetic
from core.wording import counted
from core.workspace import jobs


def inspect(args: Namespace) -> Report:
    corpus = load_corpus(args.corpus)
    text, data = _describe(corpus)
    if args.newcomers and corpus.has_split:
        rows = [(corpus.display_name(s), len(corpus.friends(s)), s) for s in corpus.newcomers]
        text += _listing(["newcomer", "friends", "id"], sorted(rows))
    if args.speakers:
        data["members"] = everyone = _members(corpus)
        columns = ["name", "replies", "role", "handle", "id"]
        text += _listing(columns, [[person[column] for column in columns] for person in everyone])
    return Report(text, data)


def _members(corpus: Corpus) -> list[dict[str, Any]]:
    """A record for each speaker (id, handle, name, reply count, role), most replies first."""
    everyone: list[dict[str, Any]] = [
        {
            "id": speaker,
            "handle": corpus.handle(speaker),
            "name": corpus.display_name(speaker),
            "replies": int(corpus.starts[number + 1] - corpus.starts[number]),
            "role": corpus.role(speaker),
        }
        for number, speaker in enumerate(corpus.speakers)
    ]
    return sorted(everyone, key=lambda person: -person["replies"])


def _listing(columns: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    alignment = ["right" if isinstance(cell, int) else "left" for cell in rows[0]]
    return "\n\n" + tabulate(rows, columns, "plain", disable_numparse=True, colalign=alignment)


def synthesize(args: Namespace) -> Report:
    pairs = 40 * args.speakers if args.pairs is None else args.pairs
    source = synthetic(args.speakers, pairs, args.dialect_share, args.seed)
    store.write_corpus(args.name, source, args.shots, args.replace, confirm_replacing(args))
    return made(args.name)


def member(args: Namespace) -> Report:
    corpus = load_corpus(args.corpus)
    if args.remove:
        members.remove(corpus, args.name)
        return Report(f"Removed {args.name}.", {"removed": args.name})
    members.add(corpus, args.name, pairs_from_lines("\n".join(args.reply)), args.friends)
    text = f"Added {args.name}. Name them with --speaker, or pick them in the app."
    return Report(text, {"speaker": args.name})


def export(args: Namespace) -> Report:
    corpus = load_corpus(args.corpus)
    written = write(corpus, args.out)
    lines = [f"Wrote {corpus.name} to {args.out}, with a README:"]
    lines += [f"  {name:14}{count:>10,}" for name, count in written.files.items()]
    data = {"corpus": corpus.name, "fingerprint": corpus.fingerprint, "folder": str(args.out)}
    return Report("\n".join(lines + written.notes), data | written._asdict())


def delete(args: Namespace) -> Report:
    holdings = removal.holdings(args.corpus)
    jobs.require_idle(holdings.corpus)
    if not args.yes:
        confirm(_holdings_text("This deletes, for good:", holdings), name=holdings.corpus)
    holdings = removal.delete(holdings.corpus)
    data = {"deleted": holdings.corpus, "items": holdings.items, "notes": holdings.notes}
    return Report(_holdings_text("Deleted:", holdings), data)


def _holdings_text(heading: str, holdings: removal.Holdings) -> str:
    return "\n".join([heading, *(f"  {line}" for line in holdings.lines()), *holdings.notes])


def confirm_replacing(args: Namespace) -> Callable[[list[str]], None]:
    """Make the callback that prints what --replace will lose, and asks at a terminal to confirm."""
    return lambda costs: confirm("\n".join(costs), agreed=args.yes or not can_ask())


def made(name: str, account: Account | None = None) -> Report:
    """Describe a new corpus and its import report (`account`), and suggest the next command."""
    corpus = load_corpus(name)
    text, data = _describe(corpus)
    if not account:  # no pretrained model knows a generated corpus's words
        train = f"friendshot train --corpus {corpus.name} --system friend-memory --preset tiny"
        return Report(f"{text}\n\nNext: {train}", data)
    speaker = corpus.display_name(corpus.busiest_speaker)
    # After a space, a name that begins with a dash would be taken for a flag.
    flag = "--speaker=" if speaker.startswith("-") else "--speaker "
    chat = f"friendshot chat --corpus {corpus.name} {flag}{shlex.quote(speaker)}"
    parts = ["\n".join(account.lines()), text, f"Next: {chat}"]
    return Report("\n\n".join(parts), data | {"report": asdict(account)})


def _describe(corpus: Corpus) -> Report:
    kept = len(corpus.pairs.speaker)
    data = {
        "corpus": corpus.name,
        "fingerprint": corpus.fingerprint,
        "speakers": len(corpus.speakers),
        "pairs": kept + corpus.withheld_pairs,
        "edges": len(corpus.graph.edges),
        "shots": corpus.shots,
        "training_speakers": len(corpus.training_speakers),
        "training_pairs": corpus.training_pairs,
        "withheld_pairs": corpus.withheld_pairs,
        "newcomers": corpus.newcomers,
        "validation_newcomers": corpus.validation_newcomers,
        "homophily": None,
    }
    unused = sum(corpus.role(speaker) == "unused" for speaker in corpus.speakers)
    speakers_by_role = (
        f": {data['training_speakers']:,} for training, {len(corpus.validation_newcomers)} "
        f"validation and {counted(len(corpus.newcomers), 'test newcomer')}"
        + (f", {unused:,} with no reply to train on" if unused else "")
    )
    pairs_by_role = (
        f": {corpus.training_pairs:,} for training, {kept - corpus.training_pairs:,} by "
        f"newcomers, {corpus.withheld_pairs:,} withheld for answering a newcomer"
    )
    lines = [
        f"{corpus.name} (fingerprint {corpus.fingerprint})",
        f"  speakers   {data['speakers']:,}{speakers_by_role if corpus.has_split else ''}",
        f"  pairs      {data['pairs']:,}{pairs_by_role if corpus.has_split else ''}",
        f"  edges      {data['edges']:,}",
        f"  shots      {corpus.shots}",
    ]
    if not corpus.has_split:
        lines.append(
            "  no split   too small to hold out newcomers: chat, but no training or scores"
        )
        return Report("\n".join(lines), data)

    from core.data.homophily import homophily, verdict  # slow to load, so loaded only here

    if alike := homophily(corpus):
        data["homophily"] = alike.ratio
        lines.append(
            f"  homophily  {alike.ratio:.2f}: word similarity {alike.friends:.3f} between friends, "
            f"{alike.strangers:.3f} between strangers, over {counted(alike.edges, 'friendship')}"
        )
    lines.append(verdict(corpus, alike))
    return Report("\n".join(lines), data)
