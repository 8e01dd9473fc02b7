"""Starts the app."""

import signal
import subprocess
import sys
from argparse import Namespace
from contextlib import suppress

from core import passphrase
from core.addresses import is_loopback
from core.errors import UserError
from core.workspace import BUNDLED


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
