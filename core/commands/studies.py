"""The commands of human evaluation."""

import logging
import sys
from argparse import Namespace

from core import workspace
from core.commands import Report
from core.errors import UserError
from core.study import protocol, ratings, store
from core.study.rater import link
from core.study.store import Study

log = logging.getLogger("friendshot")


def create(args: Namespace) -> Report:
    from core.data.sources import load_corpus
    from core.study import freezing  # only this command needs torch

    store.require_free(args.name)
    corpus = load_corpus(args.corpus)
    systems = args.systems and [name for names in args.systems for name in names.split(",") if name]
    settings = ("mode", "speakers", "samples", "raters", "ratings_per_item", "seed")
    changes = {name: getattr(args, name) for name in settings} | {"systems": systems}
    wanted = protocol.preset(args.protocol, corpus.name, freezing.available(corpus), **changes)
    if args.speakers is None and args.samples is None:
        wanted = protocol.fitted(wanted, len(corpus.newcomers), corpus.shots)
    frozen = freezing.freeze(corpus, wanted, lambda system: log.info("Replies of %s", system))
    store.create(args.name, wanted, *frozen, corpus.fingerprint)
    return links(args)


def links(args: Namespace) -> Report:
    study = Study(args.name)
    found = {n: token and link(args.url, token) for n, token in study.tokens().items()}
    wanted = study.protocol
    lines = [
        f"{study.name}: {', '.join(wanted.systems)} on {wanted.samples} samples of "
        f"{wanted.speakers} speakers. About {wanted.duration} for each rater.",
        *(f"  rater {number}  {url or 'revoked'}" for number, url in found.items()),
        "The links work while `friendshot app` runs. For other machines, see its --host.",
    ]
    data = {"study": study.name, "protocol": vars(wanted), "minutes_per_rater": wanted.minutes}
    raters = [{"rater": number, "link": url} for number, url in found.items()]
    return Report("\n".join(lines), data | {"raters": raters, "links": list(found.values())})


def list_(args: Namespace) -> Report:
    return Report("\n".join(store.names()) or "There is no study yet.", {"studies": store.names()})


def report(args: Namespace) -> Report:
    from core.study.report import report  # its libraries take seconds to import

    found = report(Study(args.name))
    return Report(found.text(), found.data)


def export(args: Namespace) -> Report:
    study = Study(args.name)
    by_suffix = (
        {".jsonl": "jsonl", ".tex": "latex"}.get(args.out.suffix.lower()) if args.out else None
    )
    format = args.format or by_suffix or "csv"
    if format == "latex":
        from core.study.report import report

        text = report(study).latex()
    else:
        text = (ratings.as_csv if format == "csv" else ratings.as_jsonl)(study)
    if not args.out:
        return Report(
            text.rstrip("\r\n"), {"study": study.name, "ratings": list(ratings.rows(study))}
        )
    # With the mark, a spreadsheet reads it as UTF-8.
    workspace.write_file(args.out, text.encode("utf-8-sig" if format == "csv" else "utf-8"))
    return Report(f"Wrote {args.out}", {"study": study.name, "file": str(args.out)})


def revoke(args: Namespace) -> Report:
    Study(args.name).revoke(args.rater, args.renew)
    return links(args)


def exclude(args: Namespace) -> Report:
    Study(args.name).exclude(args.rater, None if args.undo else args.reason or "")
    text = f"Rater {args.rater} {'counts again' if args.undo else 'is excluded'}."
    return Report(text, {"rater": args.rater, "excluded": not args.undo})


def delete(args: Namespace) -> Report:
    if not store.path(args.name).exists():
        Study(args.name)  # says which there are
    question = f"This deletes the study {args.name} and all its ratings, for good."
    if not args.yes:
        if not sys.stdin.isatty():
            raise UserError(f"{question} Add --yes if you mean it.")
        print(question, "Type its name to go on: ", end="", file=sys.stderr, flush=True)
        if sys.stdin.readline().strip() != args.name:
            raise UserError("Nothing was deleted.")
    store.delete(args.name)
    return Report(f"Deleted {args.name}.", {"deleted": args.name})
