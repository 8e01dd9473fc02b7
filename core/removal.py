"""Deletes a corpus and all that was made from it, as when its speakers withdraw their consent."""

import shutil
from dataclasses import dataclass, field
from pathlib import Path

from core import workspace
from core.data.identities import Identities
from core.errors import UserError
from core.importing import install
from core.importing.sources import BUILT_IN, stored_corpora
from core.study import store as studies
from core.wording import some
from core.workspace import jobs, locks


@dataclass
class Holdings:
    """All that the workspace stores for one corpus: its files, runs, results, studies and so on."""

    corpus: str
    items: dict[str, list[str]] = field(default_factory=dict)  # names, by their kind
    paths: list[Path] = field(default_factory=list)  # in the order in which they are deleted
    notes: list[str] = field(default_factory=list)  # what deleting does not reach

    def lines(self) -> list[str]:
        return [f"{kind}: {some(names, 12)}" for kind, names in self.items.items()]

    def add(self, kind: str, names: list[str], *paths: Path) -> None:
        """Add those of `paths` that exist and, if any does, list `names` under `kind`."""
        if present := [path for path in paths if path.exists() or path.is_symlink()]:
            self.paths += present
            if names:
                self.items[kind] = names


def holdings(name: str) -> Holdings:
    """List what the workspace has of a corpus, without opening it, as it may be damaged."""
    name, home = workspace.corpus_name(name), workspace.home()
    held = Holdings(name)
    held.add("runs", workspace.run_names(name), home / "runs" / name)
    for kind in ("results", "pins"):
        held.add(kind, _files(home / kind / name), home / kind / name)
    held.add("jobs", [name], workspace.jobs_folder(name))
    held.add("collections", [name], *(home / "collections").glob(f"{name}.sqlite*"))
    study_names = _studies(held)
    logs = (log for study in study_names for log in (home / "studies").glob(f"{study}.sqlite-*"))
    held.add("studies", study_names, *map(studies.path, study_names), *logs)
    identities = Identities.path(name)
    drafts = identities.parent.glob(f".{identities.name}.*")
    held.add("real ids", [identities.name], identities, *drafts)
    folders = install.draft_folder(name), install.set_aside(name), workspace.corpus_folder(name)
    held.add("corpus", [name], *folders)
    if not held.paths:
        known = f" It has: {', '.join(stored_corpora())}." if stored_corpora() else ""
        raise UserError(f"The workspace has nothing of a corpus {name}.{known}")

    links = (path for path in held.paths if path.is_symlink())
    held.notes += [f"{link} is a link. What it leads to stays: {link.resolve()}" for link in links]
    if name in BUILT_IN:
        held.notes.append(f"{name} is built in: it is made again when it is next used.")
    elif name not in install.BUILT_IN_FINGERPRINTS and (workspace.BUNDLED / name).exists():
        held.notes.append(f"What `bundle` copied stays: {workspace.BUNDLED / name}")
    return held


def delete(name: str) -> Holdings:
    """Delete a corpus and all made from it, and return the list. Safe to rerun if interrupted."""
    holdings(name)  # a wrong name must not leave a lock file behind
    with locks.corpus_lock(name):
        jobs.require_idle(name)
        held = holdings(name)
        for path in held.paths:
            try:
                if path in (install.set_aside(name), workspace.corpus_folder(name)):
                    # Renamed first, so that nobody finds half a corpus.
                    workspace.rename(path, install.draft_folder(name))
                    _remove(install.draft_folder(name))
                else:
                    _remove(path)
            except OSError as error:
                raise UserError(
                    f"Can't delete {error.filename or path}: {error.strerror or error}. Mend that, "
                    f"and delete {held.corpus} again."
                ) from error
    return held


def _studies(held: Holdings) -> list[str]:
    """The names of the studies on the corpus. One that can't be read gets a note in `held`."""
    study_names = []
    for name in studies.names():
        try:
            if workspace.corpus_name(studies.Study(name).protocol.corpus) == held.corpus:
                study_names.append(name)
        except (UserError, ValueError, TypeError):
            held.notes.append(
                f"The study {name} can't be read, so it stays. If it is of {held.corpus}, run "
                f"`friendshot study delete {name}`."
            )
    return study_names


def _files(folder: Path) -> list[str]:
    files = (path for path in folder.rglob("[!.]*") if path.is_file())
    return sorted(path.relative_to(folder).as_posix() for path in files)


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
