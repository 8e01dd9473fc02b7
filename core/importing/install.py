"""Puts a corpus into the workspace atomically, replacing any corpus of the same name.

The new folder is written as a draft. Two renames then swap it for the old one. If the process dies
between them, the old one is whole under another name, and `_recover` brings it back.
"""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from core import workspace
from core.data import files
from core.data.corpus import Corpus
from core.data.files import Damaged, Member
from core.data.identities import Identities
from core.errors import Option, UserError
from core.wording import counted
from core.workspace import jobs, locks

# Bundled checkpoints and scores go by these names, so no other data may have one.
BUILT_IN_FINGERPRINTS = {
    "chitchat": "6d4633de6470bfeb",
    "classics": "cb0569f926a3c846",
    "plays": "3cda116fcf2d978f",
    "synthetic": "aa16053539937d0f",
    "synthetic-0": "64e36a34cca73ca9",
    "synthetic-25": "de687091d2bd58dd",
    "synthetic-50": "617d6be7051797bf",
    "synthetic-75": "4999dc88219663d0",
    "synthetic-100": "e80b6d5def76ab6d",
}
# A function that is told what a replacement will lose, before it happens. It may raise to stop it.
Confirm = Callable[[list[str]], None]
_RENAME = " Choose another ", Option("name")


def require_free(name: str, replace: bool, shots: int | None = None) -> None:
    """Before a long import, refuse `shots` under 1 and a corpus name that is taken.

    With `replace`, a taken name is refused only while a job or a command is using that corpus.
    """
    if shots is not None and shots < 1:
        raise UserError(Option("shots"), " must be at least 1.")
    name = workspace.corpus_name(name)
    if not (workspace.corpus_folder(name).exists() or set_aside(name).exists()):
        return
    if replace:
        jobs.require_idle(name)
    elif name in BUILT_IN_FINGERPRINTS:
        raise UserError(f"{name} is a built-in corpus, and is here already.", *_RENAME, ".")
    else:
        raise UserError(f"The corpus {name} exists.", *_RENAME, ", or use ", Option("replace"), ".")


def require_own_name(name: str, fingerprint: str | None = None) -> None:
    """Refuse a built-in corpus's name, unless the fingerprint is that very corpus's."""
    name = workspace.corpus_name(name)
    if BUILT_IN_FINGERPRINTS.get(name, fingerprint) != fingerprint:
        raise UserError(
            f"{name} is the name of a built-in corpus, and this is other data.", *_RENAME, "."
        )


@contextmanager
def drafting(name: str) -> Iterator[Path]:
    """Lock a corpus, and yield a temporary folder for its new files, which is deleted on exit."""
    with locks.corpus_lock(name):
        _recover(name)
        try:
            yield draft_folder(name)
        except OSError as error:
            raise workspace.cannot_write(workspace.corpus_folder(name), error) from error
        finally:
            _recover(name)


def swap_in(
    name: str, identities: Identities, replace: bool, confirm: Confirm | None, leaves_out: bool
) -> None:
    """Move the draft folder into the corpus's place, with its `identities`. Use within `drafting`.

    Added members are carried over, and `confirm` is told first of anything that will be lost.
    `leaves_out` says that some people have not consented, so the real names behind the replaced
    data's pseudonyms are deleted, and not backed up.
    """
    folder, draft = workspace.corpus_folder(name), draft_folder(name)
    old, new = _fingerprint(folder), files.read_card(draft).fingerprint
    require_free(name, replace)
    is_other_data = folder.exists() and old != new
    if folder.exists():
        costs = _work_that_stops_fitting(name, leaves_out) if is_other_data else []
        costs += _carry_members(folder, draft, identities)
        if costs and confirm:
            confirm(costs)
        jobs.require_idle(name)  # again, as asking took time
    if is_other_data and old and not leaves_out:
        Identities.set_aside(folder.name, old)
    if identities.ids:
        identities.write_pending(folder.name, new)
    if folder.exists():
        workspace.rename(folder, set_aside(name))
    workspace.rename(draft, folder)
    if is_other_data:
        earlier = Identities.earlier(folder.name) if leaves_out else []
        for path in (Identities.path(folder.name), *earlier):
            path.unlink(missing_ok=True)
        # Or the Data page would say that this data's training had finished.
        shutil.rmtree(workspace.jobs_folder(name), ignore_errors=True)


def _recover(name: str) -> None:
    """Delete the draft, and finish or undo an interrupted swap. Needs the corpus's lock."""
    folder, draft, old = workspace.corpus_folder(name), draft_folder(name), set_aside(name)
    shutil.rmtree(draft, ignore_errors=True)
    if old.exists():
        # It is renamed before it is removed, so that half of it can never be brought back.
        workspace.rename(old, draft if folder.exists() else folder)
        if draft.is_symlink():
            draft.unlink()
        shutil.rmtree(draft, ignore_errors=True)
    Identities.settle(folder.name, _fingerprint(folder) or "")


def draft_folder(name: str) -> Path:
    folder = workspace.corpus_folder(name)
    return folder.with_name(f".{folder.name}.draft")


def set_aside(name: str) -> Path:
    """The folder to which the old corpus is renamed while a new one takes its place."""
    folder = workspace.corpus_folder(name)
    return folder.with_name(f".{folder.name}.old")


def _work_that_stops_fitting(name: str, loses_identities: bool) -> list[str]:
    """Return a warning that a corpus's runs and results won't fit new data, or [] if none exist."""
    runs = workspace.run_names(name)
    work = [f"runs ({', '.join(runs)})"] if runs else []
    if any(path.is_file() for path in workspace.results_folder(name).rglob("*")):
        work.append("results")
    if not work:
        return []
    needed = str(workspace.corpus_folder(name))
    if loses_identities and Identities.path(name).exists():
        needed += f" and, for its real names, {Identities.path(name)}"
    return [
        f"The {' and '.join(work)} of {workspace.corpus_name(name)} will not fit the new corpus. "
        f"They stay in the workspace, but need the old one: to keep that, first copy {needed}."
    ]


def _fingerprint(folder: Path) -> str | None:
    try:
        return files.read_card(folder).fingerprint
    except Damaged:
        return None


def _carry_members(folder: Path, draft: Path, identities: Identities) -> list[str]:
    """Copy the old corpus's added members to the draft, and return warnings of what is lost."""
    try:
        members = files.read_members(folder)
    except Damaged:
        return [f"The added members will be lost, as {folder / files.MEMBERS} is damaged."]
    if not members:
        return []
    new, costs = Corpus(draft), []
    kept = list(new.members)
    training = _new_ids({f for m in members for f in m["friends"]}, folder, new, identities)
    for member in members:
        name = member["name"]
        if member in kept:
            continue
        if new.has(name) or new.has(identities.find(name) or name):
            costs.append(f"The member {name} will be lost: the new data has someone of that name.")
            continue
        friends = sorted(training[friend] for friend in member["friends"] if friend in training)
        if lost := len(member["friends"]) - len(friends):
            costs.append(
                f"The member {name} will lose {lost} of {counted(len(member['friends']), 'friend')}"
                ": only the new training speakers can be friends."
            )
        kept.append(Member(name=name, replies=member["replies"], friends=friends))
    files.write_members(draft, kept)
    return costs


def _new_ids(old: set[str], folder: Path, new: Corpus, identities: Identities) -> dict[str, str]:
    """Map speaker ids of the corpus in `folder` to the same people's ids in the corpus `new`.

    Only those in `old` who are training speakers of `new` are mapped.
    """
    fingerprint = _fingerprint(folder)
    if fingerprint == new.fingerprint:
        return {id: id for id in old.intersection(new.training_speakers)}
    try:
        before = Identities.read(folder.name, fingerprint or new.fingerprint).people(old)
    except UserError:
        return {}
    now = {person: id for id, person in identities.people(new.training_speakers).items()}
    return {id: now[person] for id, person in before.items() if person in now}
