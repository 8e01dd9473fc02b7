"""The training loop: step, validate, save, and stop safely."""

import math
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from statistics import fmean

from tqdm import tqdm

from core.errors import Stopped, UserError
from core.learning.objectives import Objective
from core.learning.runs import Progress, Run, State
from core.models.pcm import Model

_SAVE_SECONDS = 60  # the most work that a crash can cost, unless saving is slow
_LOG_LINES = 200


class Trainer:
    """`validate` gives the model's loss on validation newcomers; `keep` saves it as the best."""

    def __init__(
        self,
        run: Run,
        state: State,
        model: Model,
        objective: Objective,
        validate: Callable[[], float],
        keep: Callable[[Progress], object],
    ) -> None:
        self._run, self._model, self._objective = run, model, objective
        self._validate, self._keep = validate, keep
        self._cluster = objective.cluster
        self._tokenizer, self.progress = state.tokenizer, state.progress
        self._steps: int = getattr(run.config, objective.steps)
        if getattr(run.config, objective.batch) < self._cluster.size:
            raise UserError(
                f"There are more processes than {objective.batch}. Raise it with --set."
            )
        self._optimizer = objective.optimizer(model)
        self._optimizer.restore(state.optimizer)
        self._next_save = time.monotonic() + _SAVE_SECONDS

    def fit(self, title: str) -> None:
        """Train to the last step. Ctrl-C saves and raises Stopped."""
        progress = self.progress
        with _stop_requests() as stop, self._bar(title) as bar:
            while progress.step < self._steps:
                began = time.monotonic()
                try:
                    if not self.step(stop):
                        self._cluster.from_leader(self._save)
                        raise Stopped(f"Saved at step {progress.step} of {self._steps}.")
                    progress.seconds += time.monotonic() - began
                    self._cluster.from_leader(self._after_step)
                except FloatingPointError:
                    raise UserError(
                        f"The loss is no longer finite after step {progress.step}. The last good "
                        f"checkpoint is intact. Train again with a lower rate, as in "
                        f"--set {self._objective.lr}=1e-4."
                    ) from None
                bar.set_postfix_str(self._status(), refresh=False)
                bar.update()

    def step(self, stop: threading.Event | None = None) -> bool:
        """One update. If any rank was asked to stop, it is dropped whole, and this is False."""
        self._model.zero_grad()
        loss = 0.0
        for piece in self._objective.add_gradients(self._model, self.progress.step):
            loss += piece
            if stop and stop.is_set():
                break
        loss, stopping = self._cluster.sum(loss, bool(stop and stop.is_set()))
        if stopping:
            return False
        if not math.isfinite(loss):
            raise FloatingPointError
        self._cluster.sum_gradients(self._model.parameters())
        self._optimizer.update(self.progress.step, self._steps)
        self.progress.step += 1
        self.progress.unlogged.append(loss)
        return True

    def _after_step(self) -> None:
        progress = self.progress
        validating = self._due(getattr(self._run.config, self._objective.validations))
        if validating or self._due(_LOG_LINES):
            line = {"step": progress.step, "train_loss": fmean(progress.unlogged)}
            if validating:
                line["validation_loss"] = loss = self._validate()
                if progress.best is None or loss < progress.best:
                    progress.best = loss
                    self._keep(progress)
            progress.log.append(line | {"seconds": round(progress.seconds, 1)})
            progress.unlogged.clear()
            self._run.write_log(progress)  # for whoever is watching the curve
        # The state follows the checkpoint, so a run resumed from between them redoes the same one.
        if validating or time.monotonic() > self._next_save:
            self._save()

    def _due(self, times: int) -> bool:
        """True at `times` evenly spaced steps, of which the last step is one."""
        return self.progress.step * times % self._steps < times

    def _save(self) -> None:
        began = time.monotonic()
        weights = self._model.state_dict()
        self._run.write_state(
            State(self.progress, self._tokenizer, weights, self._optimizer.tensors())
        )
        now = time.monotonic()
        self._next_save = now + max(_SAVE_SECONDS, 20 * (now - began))

    def _bar(self, title: str) -> tqdm:
        return tqdm(
            desc=title,
            total=self._steps,
            initial=self.progress.step,
            unit="step",
            smoothing=0.02,
            mininterval=0.2 if sys.stderr.isatty() else 10,  # a log file keeps every redraw
            disable=not self._cluster.leads,
        )

    def _status(self) -> str:
        log, best = self.progress.log, self.progress.best
        status = f"loss {log[-1]['train_loss']:.3f}" if log else ""
        return status if best is None else f"{status}, best validation {best:.3f}"


@contextmanager
def _stop_requests() -> Iterator[threading.Event]:
    """Turns Ctrl-C, or a scheduler's SIGTERM, into a flag, so that no update is left half done."""
    asked = threading.Event()
    in_main = threading.current_thread() is threading.main_thread()
    signals = (signal.SIGINT, signal.SIGTERM) if in_main else ()
    before = {number: signal.signal(number, lambda *_: asked.set()) for number in signals}
    try:
        yield asked
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    if asked.is_set():  # it came after the last step, which is always saved
        raise Stopped("Saved at the last step.")
