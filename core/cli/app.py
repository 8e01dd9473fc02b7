"""`friendshot app`: starts the Streamlit server, and passes it the command line's options."""

import json
import signal
import subprocess
import sys
from argparse import Namespace
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import Any

from core import download
from core.cli.terminal import from_flags
from core.errors import UserError
from core.importing import optional
from core.importing.sources import load_corpus
from core.study import store
from core.systems.opening import Opener
from core.workspace import BUNDLED, passphrase

_LAUNCH = "--launch"


@dataclass(frozen=True)
class Launch:
    """The options of `friendshot app`, passed as a script argument so no visitor can set them."""

    live: list[dict[str, Any]] = field(default_factory=list)  # the fields of each `outside.Named`
    public: list[str] = field(default_factory=list)  # the corpora of a read-only app
    unblind: bool = False
    lm: str | None = None  # voice's language model, if it is not the default
    setup: bool = False  # the app starts the missing downloads of `friendshot setup`

    @classmethod
    def of(cls, arguments: Sequence[str]) -> "Launch":
        return cls(**json.loads(arguments[1])) if _LAUNCH in arguments[:1] else cls()

    def arguments(self) -> list[str]:
        """The last arguments of `streamlit run`: any public app's limits, then the options."""
        # A visitor gets no traceback, and has no use for the route that takes uploads.
        closed = ["--client.showErrorDetails=none", "--server.maxUploadSize=1"]
        return [*(closed if self.public else []), "--", _LAUNCH, json.dumps(asdict(self))]


def app(args: Namespace) -> None:
    if args.lm:
        download.folder(args.lm)  # report a wrong --lm in the terminal, and not on a page
    launch = Launch(_live(args), _public(args), args.unblind, args.lm, args.setup)
    if args.setup and launch.public:
        raise UserError("A read-only app downloads nothing. Run `friendshot setup` before it.")
    if args.setup and (missing := optional.missing()):
        print(download.notice(missing), "The app opens meanwhile.", flush=True)
    command = [sys.executable, "-m", "streamlit", "run", str(BUNDLED.with_name("app") / "main.py")]
    if args.port is not None:
        command.append(f"--server.port={args.port}")
    if args.host is not None:
        command.append(f"--server.address={args.host}")
        if not (passphrase.is_loopback(args.host) or launch.public):
            print(passphrase.announcement(), flush=True)
    server = subprocess.Popen([*command, *launch.arguments()])
    # Else a `kill` of this process would leave the server running.
    signal.signal(signal.SIGTERM, lambda *_: server.terminate())
    with suppress(KeyboardInterrupt):  # Ctrl-C is how the app is meant to end
        if server.wait():
            raise UserError("The app could not run; Streamlit's reason is above.")


def _live(args: Namespace) -> list[dict[str, Any]]:
    """The callables and chat servers that --system adds, each as a dict of `outside.Named`."""
    live = from_flags(Opener, args).live(args.system)
    if others := [system for system in args.system if system not in live]:
        raise UserError(
            f"--system adds chat or a package.module:name, not {others[0][:80]!r}. "
            "The app has all of Friendshot's own systems, and all stored scores, without it."
        )
    if len({named.id for named in live.values()}) < len(live):
        raise UserError("Two of those systems have one name. Give the first a --name.")
    return list(map(asdict, live.values()))


def _public(args: Namespace) -> list[str]:
    """Check --read-only's flags, and return the corpora that it makes public (none without it)."""
    if not args.read_only:
        if args.corpus or args.unblind:
            raise UserError("--corpus and --unblind are for --read-only. Add that if you mean it.")
        return []
    # A built-in corpus is built now, as no visitor may start that.
    corpora = [load_corpus(name).name for name in args.corpus]
    if not corpora:
        raise UserError("Name the corpora that anyone may read, as in --read-only --corpus plays.")
    if not args.unblind and (studies := store.unfinished(corpora)):
        raise UserError(
            f"Raters have not finished the study {', '.join(studies)}, and the app would show them "
            "which system wrote what. Wait for them, revoke their links, or add --unblind."
        )
    print(f"Anyone who reaches the app can read all of {', '.join(corpora)}.", flush=True)
    return list(dict.fromkeys(corpora))
