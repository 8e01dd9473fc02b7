"""Starts the app as the README says, and a browser to visit it with."""

import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from playwright.sync_api import Browser, Playwright

ROOT = Path(__file__).resolve().parent.parent


class Server:
    """It runs in the workspace, and gets no help in finding the checkout."""

    def __init__(self, home: Path, arguments: Sequence[str] = ()) -> None:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.address, self.log = f"http://127.0.0.1:{self.port}", home / f"app-{self.port}.log"
        # An empty cache, so that it does not matter whether the pretrained model is downloaded.
        self._settings = {"FRIENDSHOT_HOME": str(home), "HF_HUB_CACHE": str(home / "hub")}
        self._home, self._arguments = home, arguments
        self.start()

    def start(self) -> None:
        flags = [f"--server.port={self.port}", "--server.headless=true", *self._arguments]
        command = [sys.executable, "-m", "streamlit", "run", str(ROOT / "app/main.py"), *flags]
        settings = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"} | self._settings
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                command, cwd=self._home, env=settings, stdout=log, stderr=log
            )
        while self.process.poll() is None:
            with suppress(ConnectionError), socket.create_connection(("127.0.0.1", self.port)):
                return
            time.sleep(0.02)
        raise RuntimeError(self.log.read_text())

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()


def chromium(playwright: Playwright, *flags: str) -> Browser:
    names = ("chromium", "chromium-browser", "google-chrome")
    return playwright.chromium.launch(
        executable_path=next(filter(None, map(shutil.which, names)), None), args=flags
    )
