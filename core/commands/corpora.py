"""The commands that make and describe corpora."""

from argparse import Namespace
from dataclasses import asdict

from core.commands import Report
from core.data import importing, members, store
from core.data.corpus import Corpus
from core.data.homophily import homophily, verdict
from core.data.readers.options import Options
from core.data.sources import load_corpus
from core.data.synthetic import synthetic
from core.data.typed import pairs_from_lines
from core.errors import Stopped, UserError


def inspect(args: Namespace) -> Report:
    return _describe(load_corpus(args.corpus), args.newcomers)


def import_(args: Namespace) -> Report:
    columns = {}
    for mapping in args.column:
        role, _, name = mapping.partition("=")
        if not name.strip():
            raise UserError(
                f"--column takes a role and a name, as in speaker=Author, not {mapping!r}."
            )
        columns[role.strip().lower().replace("-", "_")] = name
    options = Options(columns, args.dates, args.encoding, args.undirected)
    account = importing.import_files(args.source, _target(args), options, args.format, args.follows)
    return _made(args.name, account)


def collect(args: Namespace) -> Report:
    from core.collect import bluesky

    store.require_free(args.name, args.shots, args.replace)
    with bluesky.collection(args.name, args.service) as collection:
        try:
            collection.walk(args.handles, args.speakers, args.posts)
        except KeyboardInterrupt:
            raise Stopped("Run the same command to go on.") from None
        account = importing.import_source(collection.source(), _target(args), "bluesky")
    account.notes.append(f"What was fetched, with real names, is in {bluesky.path(args.name)}.")
    return _made(args.name, account)


def synthesize(args: Namespace) -> Report:
    pairs = 40 * args.speakers if args.pairs is None else args.pairs
    source = synthetic(args.speakers, pairs, args.homophily, args.seed)
    store.write_corpus(args.name, source, args.shots, args.replace)
    return _made(args.name)


def member(args: Namespace) -> Report:
    corpus = load_corpus(args.corpus)
    if args.remove:
        members.remove(corpus, args.name)
        return Report(f"Removed {args.name}.", {"removed": args.name})
    members.add(corpus, args.name, pairs_from_lines("\n".join(args.reply)), args.friends)
    text = f"Added {args.name}. Name them with --speaker, or pick them in the app."
    return Report(text, {"speaker": args.name})


def _target(args: Namespace) -> importing.Target:
    return importing.Target(args.name, args.shots, args.replace, args.keep_names)


def _made(name: str, account: importing.Account | None = None) -> Report:
    corpus = load_corpus(name)
    text, data = _describe(corpus, list_newcomers=False)
    parts = [
        text,
        f"Next: friendshot train --corpus {corpus.name} --system friend-memory --preset tiny",
    ]
    if account:
        parts.insert(0, "\n".join(account.lines()))
        data["report"] = asdict(account)
    return Report("\n\n".join(parts), data)


def _describe(corpus: Corpus, list_newcomers: bool) -> Report:
    alike = homophily(corpus)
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
        "homophily": alike and alike.ratio,
    }
    unused = sum(corpus.role(speaker) == "unused" for speaker in corpus.speakers)
    lines = [
        f"{corpus.name} (fingerprint {corpus.fingerprint})",
        f"  speakers   {data['speakers']:,}: {data['training_speakers']:,} for training, "
        f"{len(corpus.validation_newcomers)} validation and {len(corpus.newcomers)} test newcomers"
        + (f", {unused:,} with no reply to train on" if unused else ""),
        f"  pairs      {data['pairs']:,}: {corpus.training_pairs:,} for training, "
        f"{kept - corpus.training_pairs:,} by newcomers, "
        f"{corpus.withheld_pairs:,} withheld as they answer a newcomer",
        f"  edges      {data['edges']:,}",
        f"  shots      {corpus.shots}",
    ]
    if alike:
        lines.append(
            f"  homophily  {alike.ratio:.2f}: word similarity {alike.friends:.3f} between friends, "
            f"{alike.strangers:.3f} between strangers, over {alike.edges:,} friendships"
        )
    lines.append(verdict(corpus, alike))
    if list_newcomers:
        width = max(len(corpus.handle(speaker)) for speaker in corpus.newcomers)
        lines.append(f"\n{'newcomer':{width}}  friends  id")
        lines += sorted(
            f"{corpus.handle(s):{width}}  {len(corpus.friends(s)):7}  {s}" for s in corpus.newcomers
        )
    return Report("\n".join(lines), data)
