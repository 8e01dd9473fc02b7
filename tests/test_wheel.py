"""The wheel, installed outside the checkout. It borrows this environment's dependencies."""

import os
import shutil
import site
import socket
import subprocess
import sys
import time
import venv
from contextlib import suppress
from urllib.request import urlopen

import pytest
from hatchling.builders.wheel import WheelBuilder

from core.importing.sources import load_corpus
from tests.support import ROOT, train_flags

pytestmark = pytest.mark.xdist_group("bundled")


def test_it_replies_trains_and_serves_and_writes_nothing_into_itself(tmp_path, town):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    venv.create(place := tmp_path / "venv")
    pip = [
        sys.executable,
        "-m",
        "pip",
        f"--python={place}",
        "install",
        "-q",
        "--no-deps",
        "--no-index",
        "--no-compile",
    ]
    settings = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}
    subprocess.run([*pip, wheel], check=True, env=settings)
    (packages,) = place.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(site.getsitepackages()[0])
    for corpus in (town, load_corpus("chitchat")):
        shutil.copytree(corpus.folder, tmp_path / "home" / "corpora" / corpus.name)
    options = {"cwd": tmp_path, "env": settings | {"FRIENDSHOT_HOME": "home"}}

    def files():
        found = (file for file in place.rglob("*") if file.is_file() and file.suffix != ".pyc")
        return {file: file.stat().st_mtime_ns for file in found}

    before, command = files(), place / "bin" / "friendshot"
    assert (
        packages / "app/.streamlit/config.toml" in before
        and packages / "app/widgets/rating.js" in before
    )
    for flags in (["reply", "hello"], ["train", *train_flags("pooled")]):
        assert subprocess.run([command, *flags], check=True, capture_output=True, **options).stdout
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options["env"]["STREAMLIT_SERVER_HEADLESS"] = "true"
    with subprocess.Popen([command, "app", f"--port={port}"], **options) as app:
        while app.poll() is None:
            with suppress(OSError), urlopen(f"http://127.0.0.1:{port}/_stcore/health"):
                break
            time.sleep(0.1)
        assert app.poll() is None
        app.terminate()
    assert files() == before and (tmp_path / "home" / "runs" / "town" / "pooled").exists()
