"""Removes other users' file permissions from a workspace that is open to them.

Friendshot makes its files and folders for their owner alone, but 0.1.0 did not, and a copy may have
lost its modes. The workspace may be a folder that also holds other things, even a `results` of the
user's own. So only Friendshot's files are changed, and a folder only if it holds no others.
"""

import os
import stat
from contextlib import suppress
from pathlib import Path

FILE_MODE, FOLDER_MODE = 0o600, 0o700
BY_CORPUS = ("corpora", "runs", "results", "pins", "jobs")  # each has a folder for each corpus
ENTRIES = (
    *BY_CORPUS,
    *("studies", "collections", "identities", "downloads", "passphrase", "ticket-key"),
)
_SIGNS_OF_A_CORPUS = ("corpora/*/corpus.json", "runs/*/*/.lock", "jobs/*/job.json")
_OTHER_FILES = (
    *("corpora/.*", "studies/*.sqlite*", "collections/*.sqlite*", "identities/*.json*"),
    *("downloads/plays", "downloads/classics", "passphrase", "ticket-key"),
)
_OTHERS = stat.S_IRWXG | stat.S_IRWXO


def protect(home: Path) -> None:
    """Remove group and world permissions from Friendshot's files, unless `home` has none already.

    A private folder guards all that is inside it, so nothing below a corpus's folder is visited. No
    permission is ever added, so a read-only workspace stays read-only.
    """
    if os.name == "nt":  # it has no modes, and a user's data folder is private already
        return
    with suppress(OSError):  # what can't even be listed will be named by whoever needs it
        if not home.stat().st_mode & _OTHERS:
            return
        signs = (sign for pattern in _SIGNS_OF_A_CORPUS for sign in home.glob(pattern))
        corpora = {sign.relative_to(home).parts[1] for sign in signs}
        ours = {home / kind / corpus for kind in BY_CORPUS for corpus in corpora}
        ours |= {path for pattern in _OTHER_FILES for path in home.glob(pattern)}
        for path in ours:
            _close(path)
        for folder in (*(home / entry for entry in ENTRIES), home):
            if folder.is_dir() and ours.issuperset(folder.iterdir()):
                ours.add(folder)
                _close(folder.resolve())


def _close(path: Path) -> None:
    """Remove a path's group and world permissions. Skip a symlink: it may lead to others' files."""
    with suppress(OSError):  # it is on a read-only disk, or has just been deleted
        facts = path.lstat()
        is_mine = facts.st_uid == os.geteuid() and not stat.S_ISLNK(facts.st_mode)
        if is_mine and facts.st_mode & _OTHERS and not facts.st_mode & stat.S_ISVTX:
            path.chmod(stat.S_IMODE(facts.st_mode) & ~_OTHERS)
