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
USE = """if True:
    import sys, time, friendshot.core.cli
    assert "torch" not in sys.modules
    from friendshot import *
    from friendshot.core.workspace import jobs
    assert load_system(load_corpus("town"), "pooled").persona(Newcomer()).reply("hi")
    jobs.start("town", ["no-such-system"], "tiny")
    while jobs.status("town").state == "running":
        time.sleep(0.1)
    assert "There is no system" in jobs.status("town").doing, jobs.status("town")
"""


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
        packages / "friendshot/app/.streamlit/config.toml" in before
        and packages / "friendshot/app/widgets/rating.js" in before
    )
    assert {path.name for path in packages.iterdir() if not path.suffix} == {"friendshot"}
    for flags in (["--version"], ["reply", "hello"], ["train", *train_flags("pooled")]):
        assert subprocess.run([command, *flags], check=True, capture_output=True, **options).stdout
    for name in ("core", "app"):  # the user's own, which come first on the path
        (tmp_path / f"{name}.py").write_text("raise ImportError('not ours')")
    subprocess.run([place / "bin" / "python", "-c", USE], check=True, **options)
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
