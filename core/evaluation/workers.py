"""Spreads the evaluation of newcomers over worker processes.

A small model's matrix products are so quick that a second thread gains next to nothing, whether it
splits them or waits for the GIL. A second process has no such trouble.
"""

import json
import multiprocessing
import os
import pickle
import signal
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from itertools import chain
from multiprocessing.connection import Connection
from multiprocessing.queues import Queue
from pathlib import Path
from threading import Thread
from typing import TypeVar

import torch
from tqdm import tqdm

from core import workspace
from core.data.corpus import Newcomer
from core.errors import UserError
from core.kernels.device import tune_process
from core.systems.model_system import ModelSystem
from core.systems.persona import Persona
from core.systems.system import System
from core.systems.users_code import load_plugins

R = TypeVar("R")
# What to do with a newcomer's number and each system's persona of them. It must pickle.
Work = Callable[[int, Sequence[Persona]], R]

_most = ContextVar("most", default=4)  # processes, of about a gigabyte each
_WORTH_IT = 8  # batches; a process takes seconds to start
_job: Callable[[slice], Iterator]  # in a worker


@contextmanager
def in_this_process() -> Iterator[None]:
    """A context without worker processes, which would rerun a script or lack a notebook's code."""
    token = _most.set(1)
    try:
        yield
    finally:
        _most.reset(token)


def each_newcomer(
    systems: Sequence[System],
    newcomers: Sequence[Sequence[Newcomer]],
    work: Work[R],
    journal: Path | None = None,
) -> list[R]:
    """Call `work` with each newcomer's index and adapted personas, and list the outcomes in order.

    `newcomers` is [system][newcomer]. Worker processes are used only for a small model on the CPU.
    A `journal` is a file that keeps the outcomes until all are done, so that a second call resumes.
    """
    system, job = systems[0], partial(_do, systems, newcomers, work)
    batches = system.batches(len(newcomers[0]))
    count = min(torch.get_num_threads(), _most.get()) if len(batches) >= _WORTH_IT else 1

    def gather(done: Iterable[Iterable[R]]) -> list[R]:
        shown = chain.from_iterable(done), "Scoring", len(newcomers[0])
        return list(tqdm(*shown, leave=False, disable=None, unit="newcomer"))

    if journal:
        return gather([_journalled(job, batches, journal)])
    on_cpu = isinstance(system, ModelSystem) and system.model.device.type == "cpu"
    if count < 2 or not on_cpu or system.recipe.effort.slow:
        return gather(map(job, batches))
    context = multiprocessing.get_context("spawn")  # OpenMP does not survive a fork
    lifeline, held = context.Pipe(duplex=False)
    # As an argument, the job would make each worker wait for the one before it to import torch.
    # As a file, it would leave the corpus's text on the disk if this process were killed.
    copies, pickled = context.Queue(), pickle.dumps(job)
    copies.cancel_join_thread()
    for _ in range(count):
        copies.put(pickled)
    given = copies, torch.get_num_threads() // count, lifeline
    with ProcessPoolExecutor(count, context, _start, given) as pool, lifeline, held:
        try:
            # Not `map`, whose cancelled futures make Python 3.11 print a traceback on Ctrl-C.
            futures = [pool.submit(_batch, batch) for batch in batches]
            done = gather(future.result() for future in futures)
        except BrokenProcessPool:
            advice = "If memory ran out, use fewer, as with OMP_NUM_THREADS=1."
            raise UserError(f"One of {count} evaluating processes died. {advice}") from None
        pool.shutdown()
    return done


def _journalled(
    job: Callable[[slice], Iterator[R]], batches: Sequence[slice], journal: Path
) -> Iterator[R]:
    """Yield the outcomes saved in the journal, then compute, save and yield the rest.

    The journal is deleted once all are done.
    """
    done: list[R] = []
    with suppress(OSError, ValueError):  # what is lost is only done again
        done = json.loads(journal.read_bytes())
    yield from done
    for batch in batches:
        for outcome in job(slice(max(batch.start, len(done)), batch.stop)):
            done.append(outcome)
            workspace.write_file(journal, json.dumps(done).encode())
            yield outcome
    journal.unlink(missing_ok=True)


def _do(
    systems: Sequence[System], newcomers: Sequence[Sequence[Newcomer]], work: Work[R], batch: slice
) -> Iterator[R]:
    """Adapt every system to one batch of the newcomers, and yield `work`'s outcome for each."""
    by_system = (s.personas(told[batch]) for s, told in zip(systems, newcomers, strict=True))
    for number, personas in enumerate(zip(*by_system, strict=True), batch.start):
        yield work(number, personas)


def _start(copies: Queue, threads: int, lifeline: Connection) -> None:
    """Set up a worker: it takes a copy of the job, and ends when its parent does."""
    global _job
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to report

    def follow_parent() -> None:
        with suppress(EOFError, OSError):
            lifeline.recv()  # returns once the parent has given up, or was killed
        os._exit(1)

    Thread(target=follow_parent, daemon=True).start()
    tune_process()
    torch.set_num_threads(threads)
    load_plugins()
    _job = pickle.loads(copies.get())


def _batch(batch: slice) -> list:
    return list(_job(batch))
