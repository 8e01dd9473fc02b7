"""The commands that make and describe corpora."""

from argparse import Namespace

from core.commands import Report
from core.data import readers, store
from core.data.corpus import Corpus
from core.data.homophily import homophily
from core.data.messages import Source
from core.data.sources import load_corpus
from core.data.synthetic import synthetic


def inspect(args: Namespace) -> Report:
    return _describe(load_corpus(args.corpus), args.newcomers)


def import_(args: Namespace) -> Report:
    return _store(readers.read(args.source, args.format), args)


def synthesize(args: Namespace) -> Report:
    pairs = 40 * args.speakers if args.pairs is None else args.pairs
    return _store(synthetic(args.speakers, pairs, args.homophily, args.seed), args)


def _store(source: Source, args: Namespace) -> Report:
    store.write_corpus(args.name, source, args.shots, args.replace)
    corpus = load_corpus(args.name)
    text, data = _describe(corpus, list_newcomers=False)
    return Report(f"{text}\n\nNext: friendshot train --corpus {corpus.name} --preset tiny", data)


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
        lines.append(alike.verdict)
    else:
        lines.append("  homophily  unknown: too few friends have 20 replies to compare")
    if list_newcomers:
        width = max(len(corpus.handle(speaker)) for speaker in corpus.newcomers)
        lines.append(f"\n{'newcomer':{width}}  friends  id")
        lines += sorted(
            f"{corpus.handle(s):{width}}  {len(corpus.friends(s)):7}  {s}" for s in corpus.newcomers
        )
    return Report("\n".join(lines), data)
