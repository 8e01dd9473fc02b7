"""`python core/train.py` as users run it: from any folder, with signals, and under torchrun."""

import json
import signal
import socket
import sys
import time

import pytest
import torch

from core.learning.checkpoint import read_state
from core.workspace.runs import Run
from tests.support import ROOT, start, train, train_flags, weights

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
SCRIPT = ROOT / "core" / "train.py"


def wait_for(happened, process):
    while not happened():
        assert process.poll() is None, process.communicate()
        time.sleep(0.005)


def finish(process):
    out, errors = process.communicate(timeout=200)
    assert process.returncode == 0, errors
    return json.loads(out)


def test_after_ctrl_c_and_kill_9_a_run_resumes_to_the_weights_of_an_unbroken_one(home, town):
    settings = {"steps": 48, "validations": 12}
    _, unbroken = train(town, **settings)
    folder = home / "runs/town/pcm-ta/2"
    state = folder / "resume.safetensors"
    resume = [SCRIPT, "--corpus", "town", "--device", "cpu", "--resume", "--json"]

    process = start(SCRIPT, *train_flags(**settings), cwd=home)
    wait_for(state.exists, process)
    process.send_signal(signal.SIGINT)
    _, errors = process.communicate(timeout=60)
    step = read_state(Run("town", "pcm-ta", 2)).progress.step
    assert process.returncode == 130
    assert f"Saved at step {step} of 48" in errors and "Traceback" not in errors

    saved, process = state.stat().st_mtime_ns, start(*resume)
    wait_for(lambda: state.stat().st_mtime_ns != saved, process)
    process.kill()
    process.communicate(timeout=60)
    assert 4 <= step < read_state(Run("town", "pcm-ta", 2)).progress.step < 48

    resumed = finish(start(*resume))
    assert (resumed["folder"], resumed["digest"]) == (str(folder), unbroken.digest)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the threads' names from /proc")
def test_leaving_a_cluster_ends_gloos_threads_which_could_abort_the_exit(monkeypatch):
    script = """
import glob, json, torch
from core.learning.cluster import dist, join
meet = dist.init_process_group
dist.init_process_group = lambda kind: meet(kind, store=dist.HashStore(), rank=0, world_size=1)
def threads():
    return sum("gloo" in open(path).read() for path in glob.glob("/proc/self/task/*/comm"))
with join(torch.device("cpu")):
    torch.optim.AdamW([torch.zeros(1, requires_grad=True)])
    inside = threads()
print(json.dumps([inside > 0, threads()]))
"""
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    assert finish(start("-c", script, cwd=ROOT)) == [True, 0]


def test_two_processes_make_the_same_updates_as_one(home, town, monkeypatch):
    settings = {"speakers": 5, "second_order": True}  # shards of three and two
    with monkeypatch.context() as patch:
        patch.setenv("FRIENDSHOT_HOME", str(home / "alone"))
        run, card = train(town, **settings)
        alone = weights(run)

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    report = finish(
        start(*torchrun, f"--master-port={port}", SCRIPT, *train_flags(**settings), "--json")
    )

    # Both runs also trained their start, so this holds its sharding to one process's too.
    torch.testing.assert_close(weights(Run("town", "pcm-ta", 1)), alone, atol=2e-4, rtol=0)
    assert report["validation_loss"] == pytest.approx(card.validation_loss, 1e-4)
