"""Training runs: their folders, cards and names, and which one is a system's default.

Runs are numbered, so that a new one never touches an earlier one. Nothing here needs torch.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from filelock import Timeout
from msgspec import ValidationError, convert

from core import settings as all_settings
from core import workspace
from core.errors import Unusable, UserError
from core.settings import Settings
from core.workspace import locks

BUNDLED = "bundled"  # the name of the run that ships with Friendshot
_CARD, _SETTINGS, _LOG = "card.json", "run.json", "metrics.jsonl"
_TAG, _NOT_DEFAULT = "tag", "not-default"  # a file that holds the tag, and one that only marks
DESCRIBING_FILES = (_CARD, _TAG, _NOT_DEFAULT)  # these say which run a label means


@dataclass(frozen=True)
class Card:
    """The description that is stored beside a run's weights: what they are, and how to use them."""

    system: str
    corpus: str
    fingerprint: str  # of the corpus
    config: dict[str, Any]  # the settings that its run used: see `hyperparameters.card_settings`
    start: str | None = None  # the digest of the weights that training began from
    parameters: int = 0
    step: int = 0  # at which these weights were the best so far
    validation_loss: float | None = None  # nats per token
    alpha: float = 0.0  # how a newcomer is adapted
    inner_steps: int = 0
    processors: dict[str, float] = field(default_factory=dict)  # logit processors' tuned values
    search: int = 0  # the version of the search that tuned `alpha`, `inner_steps` and `processors`
    finished: bool = False
    digest: str = ""  # of the weights
    revision: str = ""  # of the pretrained model that they belong to

    @property
    def weights_file(self) -> str:
        return f"weights-{self.digest}.safetensors"


@dataclass(frozen=True)
class Run:
    """One training of a system on a corpus, and the files in its folder."""

    corpus: str
    system: str
    number: int | None = None  # None for the bundled run

    @property
    def bundled(self) -> bool:
        return self.number is None

    @property
    def folder(self) -> Path:
        if self.bundled:
            return workspace.BUNDLED / self.corpus / self.system
        return workspace.runs_folder(self.corpus, self.system) / str(self.number)

    @property
    def state_file(self) -> Path:
        return self.folder / "resume.safetensors"

    @property
    def tag(self) -> str | None:
        file = self.folder / _TAG
        return file.read_text("utf-8") if file.exists() else None

    @property
    def names(self) -> list[str]:
        """The names that may follow the colon in `system:run`, the usual one first."""
        return [BUNDLED] if self.bundled else list(filter(None, [self.tag, str(self.number)]))

    @property
    def name(self) -> str:
        """The NAME in `system:NAME`: `names[0]`, or the number if its tag now means another run."""
        with suppress(UserError):
            if named_run(self.corpus, self.system, self.names[0]) != self:
                return str(self.number)
        return self.names[0]

    @property
    def has_checkpoint(self) -> bool:
        return (self.folder / _CARD).exists()

    @property
    def finished(self) -> bool:
        return self.has_checkpoint and self.card().finished

    def card(self) -> Card:
        try:
            card = convert(workspace.read_record(self.folder / _CARD, "card"), Card)
            all_settings.check(card.config)
            if not re.fullmatch("[0-9a-f]{16}", card.digest):
                raise ValueError("it names no weights")
        except (OSError, ValidationError, ValueError, LookupError, TypeError, UserError) as error:
            cause = f"{error} is missing" if isinstance(error, KeyError) else str(error).rstrip(".")
            raise self.unusable(f"has a {_CARD} that can't be used ({cause})") from error
        return card

    def write_card(self, card: Card) -> None:
        workspace.write_record(self.folder / _CARD, "card", asdict(card))

    def begin(self, fingerprint: str, settings: Settings, tag: str | None = None) -> None:
        """Record a new run's corpus and settings. Only `make_default` makes it the default."""
        workspace.write_file(self.folder / _NOT_DEFAULT, b"")
        if tag:
            workspace.write_file(self.folder / _TAG, tag.encode())
        record = {"fingerprint": fingerprint, "config": settings}
        workspace.write_record(self.folder / _SETTINGS, "run", record)

    def begun_with(self) -> tuple[str, Settings]:
        """Read the (corpus fingerprint, settings) that `begin` recorded."""
        path = self.folder / _SETTINGS
        try:
            record = workspace.read_record(path, "run")
            all_settings.check(record["config"])
            return record["fingerprint"], record["config"]
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise UserError(f"{path} is damaged. Delete that run's folder.") from error

    def log(self) -> list[dict[str, float]]:
        """The lines of the training log. Empty if none is kept."""
        with suppress(OSError, ValueError):
            return list(map(json.loads, (self.folder / _LOG).read_bytes().splitlines()))
        return []

    def write_log(self, lines: Sequence[Mapping[str, float]]) -> None:
        text = "".join(json.dumps(line) + "\n" for line in lines)
        workspace.write_file(self.folder / _LOG, text.encode())

    def unusable(self, problem: str) -> Unusable:
        return Unusable(f"The checkpoint in {self.folder} {problem}.", self.corpus, self.system)


def own_runs(corpus: str, system: str) -> list[Run]:
    """A system's runs in the workspace, latest first, even if they have no checkpoint yet."""
    names = (f.parent.name for f in workspace.runs_folder(corpus, system).glob(f"*/{_SETTINGS}"))
    numbers = sorted((int(name) for name in names if name.isdecimal()), reverse=True)
    return [Run(corpus, system, number) for number in numbers]


def saved_runs(corpus: str, system: str) -> list[Run]:
    """The runs that have a checkpoint: the workspace's, latest first, and then the bundled one."""
    return [run for run in (*own_runs(corpus, system), Run(corpus, system)) if run.has_checkpoint]


def next_run(corpus: str, system: str) -> Run:
    """The system's next `Run`, numbered above all its folders. Nothing is written yet."""
    names = (folder.name for folder in workspace.runs_folder(corpus, system).glob("*"))
    return Run(corpus, system, max((int(n) for n in names if n.isdecimal()), default=0) + 1)


def named_run(corpus: str, system: str, name: str) -> Run:
    """Find a run with a checkpoint by tag, number or "bundled", or raise UserError.

    Of runs that share a tag, as one that extends another does, the latest finished one wins.
    """
    saved = saved_runs(corpus, system)
    if named := [run for run in saved if name in run.names]:
        return next((run for run in named if run.finished), named[0])
    known = ", ".join(f"{system}:{run.name}" for run in saved)
    advice = f"Choose from: {known}." if saved else "It has not been trained."
    raise UserError(f"{system} has no run {name[:80]!r} on {corpus}. {advice}")


def default_run(corpus: str, system: str, fingerprint: str | None) -> Run | None:
    """The run that a system's id means without ":RUN", among those with this corpus fingerprint.

    That is the latest finished run which was made the default, else the bundled one, else any
    finished one, else an unfinished one, else None. A `fingerprint` of None matches any. A damaged
    card is reported and not passed over, as another run would then pass for the user's own.
    """
    runs = sorted(saved_runs(corpus, system), key=lambda r: (r.folder / _NOT_DEFAULT).exists())
    unfinished = []
    for run in runs:
        card = run.card()
        if fingerprint in (None, card.fingerprint):
            if card.finished:
                return run
            unfinished.append(run)
    return next(iter(unfinished), None)


def make_default(chosen: Run) -> None:
    """Make this run its system's default, by marking each later run as not the default."""
    for run in own_runs(chosen.corpus, chosen.system):
        if run == chosen:
            (run.folder / _NOT_DEFAULT).unlink(missing_ok=True)
            break
        workspace.write_file(run.folder / _NOT_DEFAULT, b"")


def choose_default(corpus: str, system: str, name: str, fingerprint: str | None) -> None:
    """Make the named run the default, if it is finished and of this version of the corpus."""
    run = named_run(corpus, system, name)
    if not run.finished or fingerprint not in (None, run.card().fingerprint):
        raise UserError(f"{system}:{name} is no finished run on this version of {corpus}.")
    make_default(run)


def checked_tag(tag: str) -> str:
    tag = workspace.plain_name(tag, "run")
    if tag.isdecimal() or tag == BUNDLED:
        raise UserError(f"{tag!r} can't be a tag, as it would name another run. Add a letter.")
    return tag


@contextmanager
def only_writer(corpus: str, system: str) -> Iterator[None]:
    """Lock a system's runs for this process, or refuse if another one is training it."""
    folder = workspace.runs_folder(corpus, system)
    try:
        workspace.make_folder(folder)
        held = locks.lock(folder / ".lock").acquire(blocking=False)
    except Timeout:
        raise UserError(
            f"Another run is training {system} on {corpus} in {folder}. Wait for it, stop it, "
            "or give this one another FRIENDSHOT_HOME."
        ) from None
    except OSError as error:
        raise workspace.cannot_write(folder, error) from error
    with held:
        for draft in folder.glob("*/.*.draft"):  # left by a run that was killed while it wrote
            draft.unlink()
        yield
