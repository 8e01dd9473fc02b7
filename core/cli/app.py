"""Starts the app."""

import signal
import subprocess
import sys
from argparse import Namespace
from contextlib import suppress

from core.addresses import is_loopback
from core.cli.command import Commands
from core.errors import UserError
from core.workspace import BUNDLED, passphrase


def add_commands(commands: Commands) -> None:
    sub = commands.add("app", serve, "open the app in a browser")
    sub.add_argument("--port", type=int, help="default: 8501, or the next free one")
    sub.add_argument(
        "--host", help="listen there, as 0.0.0.0 for other machines; a passphrase is then asked"
    )


def serve(args: Namespace) -> None:
    command = [sys.executable, "-m", "streamlit", "run", str(BUNDLED.with_name("app") / "main.py")]
    if args.port is not None:
        command.append(f"--server.port={args.port}")
    if args.host is not None:
        command.append(f"--server.address={args.host}")
        if not is_loopback(args.host):
            print(passphrase.announcement(), flush=True)
    server = subprocess.Popen(command)
    # Else a `kill` of this process would leave the server running.
    signal.signal(signal.SIGTERM, lambda *_: server.terminate())
    with suppress(KeyboardInterrupt):  # Ctrl-C is how the app is meant to end
        if server.wait():
            raise UserError("The app could not run; Streamlit's reason is above.")
