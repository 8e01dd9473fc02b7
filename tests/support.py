"""What several test files share."""

import os
import subprocess
import sys
from pathlib import Path

import torch

from core.learning import checkpoint
from core.learning.cluster import Cluster
from core.systems import training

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
    "validations": 2,
    "tune": False,
    "dropout": 0.1,
    "pooled_dropout": 0.1,
}


def train(corpus, system="pcm-ta", resume=False, **changes):
    return training.train(corpus, system, MICRO | changes, CPU, resume)


def train_flags(system="pcm-ta", **changes):
    settings = [f"--set={name}={value}" for name, value in (MICRO | changes).items()]
    return ["--corpus", "town", "--system", system, "--device", "cpu", *settings]


def start(*arguments, **options):
    """Python in a process of its own, with no help in finding the project."""
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.Popen(command, env=environment, text=True, **pipes | options)


def weights(folder):
    return dict(checkpoint.read(folder).weights)
