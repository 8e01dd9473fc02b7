"""What several test files share."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import torch

from core.learning import checkpoint
from core.learning.cluster import Cluster
from core.learning.step import Step
from core.settings import resolve
from core.systems import loading, training
from core.systems.hyperparameters import run_settings
from core.systems.planning import Request
from core.systems.recipes import RECIPES

ROOT = Path(__file__).resolve().parent.parent
CPU = Cluster(torch.device("cpu"))

# Smaller than the tiny preset: a run takes about a second.
MICRO = {
    "preset": "tiny",
    "precision": "fp32",
    "vocabulary": 300,
    "width": 16,
    "max_tokens": 12,
    "pooled_steps": 6,
    "pooled_batch": 16,
    "steps": 6,
    "speakers": 4,
    "lm_steps": 2,
    "head_pairs": 160,
    "head_vocabulary": 200,
    "head_width": 16,
    "head_steps": 4,
    "validations": 2,
    "tune": False,
    "dropout": 0.1,
    "pooled_dropout": 0.1,
}


def train(corpus, system="pcm-ta", resume=False, tag=None, **changes):
    """Gives the run and its card."""
    trained = training.train(corpus, Request(system, MICRO | changes, tag, resume), CPU)
    return trained.run, trained.card


@contextmanager
def workspace_with(corpus, path):
    """Until the block ends, the workspace is `path`, which begins with a copy of the corpus."""
    shutil.copytree(corpus.folder, path / "corpora" / corpus.name)
    with patch.dict(os.environ, FRIENDSHOT_HOME=str(path)):
        yield path


@contextmanager
def interrupted(at):
    """Ctrl-C comes during that step of any run."""
    update = Step.update

    def stopping(step, loss):
        if step.number == at:
            step.stop.set()
        return update(step, loss)

    with patch.object(Step, "update", stopping):
        yield


def configure(system="pcm-ta", **changes):
    return RECIPES[system].config(resolve(MICRO | changes))


def build(corpus, system, **changes):
    """A model with random weights."""
    return loading.build(RECIPES[system], configure(system, **changes), corpus)


def set_flags(*systems, **changes):
    """`--set` for the changes, and for those of MICRO that a run of these systems reads."""
    read = {name for system in systems for name in run_settings(system, resolve(MICRO | changes))}
    settings = {name: value for name, value in MICRO.items() if name in read} | changes
    return [f"--set={name}={value}" for name, value in settings.items()]


def train_flags(system="pcm-ta", **changes):
    return [
        "--corpus",
        "town",
        "--system",
        system,
        "--device",
        "cpu",
        *set_flags(system, **changes),
    ]


def start(*arguments, **options):
    """Python in a process of its own, with no help in finding the project."""
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.Popen(command, env=environment, text=True, **pipes | options)


def weights(run):
    return dict(checkpoint.read(run).weights)


def invented_study(name, systems, mode="scales", *, speakers, raters, per_item=None):
    """`systems` has the first word of each one's replies. There are two samples for a speaker."""
    from core.data.corpus import Pair
    from core.study import store
    from core.study.protocol import Block, Protocol, Reply

    def block(n):
        replies = {
            system: [Reply(f"{word} is in order {n}.{k}", 0, {"length": rank}) for k in range(2)]
            for rank, (system, word) in enumerate(systems.items())
        }
        check = Pair("and this?", "check this is in order all the way through")
        return Block(
            str(n), [Pair("你好", f"<b>history</b> {n}")], ["one?", "two?"], replies, check
        )

    protocol = Protocol(
        "town", list(systems), mode, speakers, 2 * speakers, raters, per_item or raters
    )
    names = {system: {"name": system} for system in systems}
    return store.create(name, protocol, list(map(block, range(speakers))), names, "")
