"""The commands that make a corpus from other people's data."""

from argparse import Namespace
from dataclasses import replace

from core.cli.corpora import confirm_replacing, made
from core.cli.terminal import Report
from core.data.split import Choice
from core.errors import Stopped, UserError
from core.importing import bluesky, install, pipeline
from core.importing.readers import lists
from core.importing.reading import Options
from core.importing.speakers import Consent


def import_(args: Namespace) -> Report:
    columns = {}
    for mapping in args.column:
        role, _, name = mapping.partition("=")
        if not name.strip():
            raise UserError(
                f"--column takes a role and a name, as in speaker=Author, not {mapping!r}."
            )
        columns[role.strip().lower().replace("-", "_")] = name
    options = Options(
        columns, args.dates, args.encoding, args.format, args.follows, args.undirected
    )
    roles = lists.split(args.split, options) if args.split else {}
    choice = Choice(roles, args.newcomers, args.validation, args.split_seed)
    consent = Consent(args.only or (), args.without or ())
    target = replace(_target(args), choice=choice, consent=consent)
    account = pipeline.import_files(args.source, target, options)
    return made(args.name, account)


def collect(args: Namespace) -> Report:
    install.require_own_name(args.name)
    install.require_free(args.name, args.replace, args.shots)
    with bluesky.collection(args.name, args.service or bluesky.SERVICE) as collection:
        try:
            collection.walk(args.handles, args.speakers, args.posts)
        except KeyboardInterrupt:
            raise Stopped("Run the same command to go on.") from None
        account = pipeline.import_messages(collection.read, _target(args), "bluesky")
    account.notes.append(f"What was fetched, with real names, is in {bluesky.path(args.name)}.")
    return made(args.name, account)


def _target(args: Namespace) -> pipeline.Target:
    return pipeline.Target(
        args.name, args.shots, args.replace, args.keep_names, confirm=confirm_replacing(args)
    )
