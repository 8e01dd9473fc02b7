"""The training loop: step, validate, save, and stop safely."""

import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from statistics import fmean

from tqdm import tqdm

from core.errors import Stopped
from core.learning.checkpoint import Progress, State, write_state
from core.learning.step import Interrupted, Step
from core.models.pcm import Model
from core.settings import Config
from core.workspace.runs import Run

_SAVE_SECONDS = 60  # the most work that a crash can cost, unless saving is slow
_SAVE_SHARE = 1 / 20  # of the time, at most, goes to saving
_LOG_LINES = 200  # in a run


@dataclass
class Trainer:
    """Carries out a run's steps, and logs, validates and saves it on the way."""

    run: Run
    state: State  # where the run stood when this process took it up
    step: Step  # what all steps share: the model, its data, its optimizer and the processes
    train_step: Callable[[Model, Config, Step], float]  # the objective's code
    validate: Callable[[], float]  # the model's loss on validation newcomers
    keep: Callable[[Progress], object]  # saves the model as the best so far

    def __post_init__(self) -> None:
        self.progress, self.steps = self.state.progress, self.step.config.steps
        self.step.optimizer.restore(self.state.optimizer)
        self._next_save = time.monotonic() + _SAVE_SECONDS

    def fit(self) -> None:
        """Train to the last step. Ctrl-C saves and raises Stopped.

        A loss that is not finite raises FloatingPointError, and leaves the checkpoint as it was.
        """
        progress, cluster = self.progress, self.step.cluster
        with _stop_requests(self.step.stop), self._bar() as bar:
            if progress.start and not progress.step and progress.best is None:
                cluster.from_leader(self._validate_start)
            while progress.step < self.steps:
                began, step = time.monotonic(), replace(self.step, number=progress.step)
                try:
                    progress.unlogged.append(self.train_step(step.model, step.config, step))
                except Interrupted:
                    cluster.from_leader(self._save)
                    raise Stopped(f"Saved at step {progress.step} of {self.steps}.") from None
                for name, value in step.logged.items():
                    progress.unlogged_values.setdefault(name, []).append(value)
                progress.step += 1
                progress.seconds += time.monotonic() - began
                cluster.from_leader(self._after_step)
                bar.set_postfix_str(self._status(), refresh=False)
                bar.update()

    def _validate_start(self) -> None:
        """Validate the initial weights, so that a run never keeps worse ones than it began with."""
        with suppress(FloatingPointError):  # adaptation may diverge now, and not after training
            loss = self._validate_and_keep()
            self.progress.log.append({"step": 0, "validation_loss": loss, "seconds": 0.0})

    def _validate_and_keep(self) -> float:
        loss = self.validate()
        if self.progress.best is None or loss < self.progress.best:
            self.progress.best = loss
            self.keep(self.progress)
        return loss

    def _after_step(self) -> None:
        progress = self.progress
        validating = self._due(self.step.config.validations)
        if validating or self._due(_LOG_LINES):
            line = {name: fmean(values) for name, values in progress.unlogged_values.items()}
            line |= {"step": progress.step, "train_loss": fmean(progress.unlogged)}
            if validating:
                line["validation_loss"] = self._validate_and_keep()
            progress.log.append(line | {"seconds": round(progress.seconds, 1)})
            progress.unlogged, progress.unlogged_values = [], {}
            self.run.write_log(progress.log)  # for whoever is watching the curve
        # The state is saved after the checkpoint, so a crash between them only repeats some steps.
        if validating or time.monotonic() > self._next_save:
            self._save()

    def _due(self, times: int) -> bool:
        """Whether this is one of `times` evenly spaced steps, of which the last step is one."""
        return self.progress.step * times % self.steps < times

    def _save(self) -> None:
        began, step = time.monotonic(), self.step
        tensors = step.model.state_dict(), step.optimizer.tensors()
        write_state(self.run, State(self.progress, self.state.tokenizer, *tensors))
        now = time.monotonic()
        self._next_save = now + max(_SAVE_SECONDS, (now - began) / _SAVE_SHARE)

    def _bar(self) -> tqdm:
        return tqdm(
            desc=f"{self.run.system} on {self.run.corpus}",
            total=self.steps,
            initial=self.progress.step,
            unit="step",
            smoothing=0.02,
            mininterval=0.2 if sys.stderr.isatty() else 10,  # a log file keeps every redraw
            disable=not self.step.cluster.leads,
        )

    def _status(self) -> str:
        log, best = self.progress.log, self.progress.best
        status = f"loss {log[-1]['train_loss']:.3f}" if log and log[-1]["step"] else ""
        return status if best is None else f"{status}, best validation {best:.3f}"


@contextmanager
def _stop_requests(asked: threading.Event) -> Iterator[None]:
    """Make Ctrl-C and SIGTERM only set `asked`, so that no update is left half done.

    Raises Stopped if the `with` block ends normally with `asked` set.
    """
    in_main = threading.current_thread() is threading.main_thread()
    signals = (signal.SIGINT, signal.SIGTERM) if in_main else ()
    before = {number: signal.signal(number, lambda *_: asked.set()) for number in signals}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    if asked.is_set():  # it came after the last step, which is always saved
        raise Stopped("Saved at the last step.")
