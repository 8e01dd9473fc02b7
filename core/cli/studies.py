"""The commands of human evaluation."""

import logging
from argparse import Namespace

from core.cli.terminal import Report, confirm
from core.importing.sources import load_corpus
from core.study import protocol, ratings, store
from core.study.rater import link
from core.study.store import Study
from core.systems.recipes import on_backbone
from core.workspace import exports

log = logging.getLogger("friendshot")
_FORMATS = {".jsonl": "jsonl", ".tex": "latex"}  # by a file's suffix; any other is CSV


def create(args: Namespace) -> Report:
    from core.study import freezing  # imports torch, which takes seconds

    corpus = load_corpus(args.corpus)
    corpus.require_split()
    systems = [on_backbone(name, args.backbone) for name in args.systems] or None
    settings = ("mode", "speakers", "samples", "raters", "ratings_per_item", "seed")
    changes = {name: getattr(args, name) for name in settings} | {"systems": systems}
    available = freezing.available(corpus)
    wanted = protocol.preset(args.protocol, corpus, available, args.backbone, **changes)
    freezing.create(args.name, corpus, wanted, lambda system: log.info("Replies of %s", system))
    return links(args)


def links(args: Namespace) -> Report:
    study = Study(args.name)
    urls = {n: token and link(args.url, token) for n, token in study.tokens().items()}
    wanted = study.protocol
    lines = [
        f"{study.name}: {', '.join(wanted.systems)} on {wanted.size}. "
        f"About {wanted.duration} for each rater.",
        *(f"  rater {number}  {url or 'revoked'}" for number, url in urls.items()),
        "The links work while `friendshot app` runs. For other machines, see its --host.",
    ]
    data = {"study": study.name, "protocol": vars(wanted), "minutes_per_rater": wanted.minutes}
    raters = [{"rater": number, "link": url} for number, url in urls.items()]
    return Report("\n".join(lines), data | {"raters": raters, "links": list(urls.values())})


def list_(args: Namespace) -> Report:
    return Report("\n".join(store.names()) or "There is no study yet.", {"studies": store.names()})


def report(args: Namespace) -> Report:
    from core.study.report import report  # its libraries take seconds to import

    results = report(Study(args.name))
    return Report(results.text(), results.data)


def export(args: Namespace) -> Report:
    study = Study(args.name)
    suffix = args.out.suffix.lower() if args.out else ""
    format = args.format or _FORMATS.get(suffix, "csv")
    if format == "latex":
        from core.study.report import report

        text = report(study).latex()
    else:
        text = (ratings.as_csv if format == "csv" else ratings.as_jsonl)(study)
    if not args.out:
        data = {"study": study.name, "ratings": list(ratings.rows(study))}
        return Report(text.rstrip("\r\n"), data)
    # With the mark, a spreadsheet reads it as UTF-8.
    content = text.encode("utf-8-sig" if format == "csv" else "utf-8")
    exports.write("a study", [exports.Output(args.out, content, ratings.BEGINNING)])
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
    if not args.yes:
        warning = f"This deletes the study {args.name} and all its ratings, for good."
        confirm(warning, name=args.name)
    store.delete(args.name)
    return Report(f"Deleted {args.name}.", {"deleted": args.name})
