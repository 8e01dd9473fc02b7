"""Starts the app."""

import subprocess
import sys
from argparse import Namespace
from contextlib import suppress

from core.errors import UserError
from core.workspace import BUNDLED


def serve(args: Namespace) -> None:
    command = [sys.executable, "-m", "streamlit", "run", str(BUNDLED.with_name("app") / "main.py")]
    if args.port is not None:
        command += ["--server.port", str(args.port)]
    with suppress(KeyboardInterrupt):  # Ctrl-C is how the app is meant to end
        if subprocess.run(command, check=False).returncode:
            raise UserError("The app could not run; Streamlit's reason is above.")
