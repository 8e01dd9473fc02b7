"""Replacing a corpus loses nothing unasked, and no other data gets a built-in name."""

import dataclasses
import io
import os
import shutil
import sys
from itertools import count
from pathlib import Path

import pytest

from core import workspace
from core.cli import main
from core.data.corpus import Pair
from core.data.identities import Identities
from core.errors import UserError
from core.importing import bluesky, install, members, store
from core.importing.sources import load_corpus, stored_corpora
from core.importing.synthetic import synthetic
from core.workspace import jobs, locks

REPLACE = ["synthesize", "--name=town", "--speakers=48", "--pairs=1200", "--shots=4", "--replace"]


def replace(seed=1, speakers=48, **options):
    store.write_corpus("town", synthetic(speakers, 1200, seed=seed), 4, True, **options)


def add(name, *friends):
    members.add(load_corpus("town"), name, [Pair("hi", "aye")], friends)


def test_a_corpus_is_replaced_only_when_asked(home, town):
    with pytest.raises(UserError, match="--replace"):
        store.write_corpus("Town", synthetic(48, 1200, seed=1), shots=4)
    assert load_corpus("town").fingerprint == town.fingerprint
    replace()
    assert load_corpus("town").fingerprint != town.fingerprint


def test_a_failed_write_leaves_the_old_corpus(home, town, monkeypatch):
    def full(*args):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(UserError, match="No space left"):
        replace()
    assert stored_corpora() == ["town"]
    assert load_corpus("town").fingerprint == town.fingerprint


def test_a_kill_at_any_point_leaves_the_old_corpus_or_the_new(home, town, tmp_path, monkeypatch):
    """A copy of the workspace, taken before each change to it, is what a kill there would leave."""
    add("Zoe")
    prepared = store.Prepared.of(synthetic(48, 1200, seed=1), shots=4)
    prepared = dataclasses.replace(prepared, identities=Identities({"Real Ann": "s1"}))
    moments, number = [], count()

    def copying(change):
        def changed(*args, **options):
            moments.append(shutil.copytree(home, tmp_path / f"killed {next(number)}"))
            return change(*args, **options)

        return changed

    with monkeypatch.context() as patch:
        for owner, name in ((Path, "replace"), (os, "unlink"), (os, "rmdir")):
            patch.setattr(owner, name, copying(getattr(owner, name)))
        store.write_prepared("town", prepared, replace=True)
    new, found = load_corpus("town").fingerprint, []
    assert any(not (moment / "corpora" / "town").exists() for moment in moments)
    for moment in moments:
        monkeypatch.setenv("FRIENDSHOT_HOME", str(moment))
        assert stored_corpora() == ["town"] and load_corpus("town").has("Zoe")
        found.append(load_corpus("town").fingerprint)
        assert load_corpus("town").has("Real Ann") == (found[-1] == new)
    assert set(found) == {town.fingerprint, new}
    assert found == sorted(found, key=new.__eq__)


def test_members_stay_as_far_as_they_fit_and_the_rest_is_said_first(home, town):
    add("Zoe", *town.training_speakers)
    add("s50")
    before, said = load_corpus("town").members, []
    replace(seed=0, confirm=said.extend)
    assert load_corpus("town").members == before and not said

    def confirm(costs):
        assert load_corpus("town").fingerprint == town.fingerprint
        said.extend(costs)

    workspace.write_file(card := workspace.runs_folder("town", "paml") / "1" / "card.json", b"")
    replace(speakers=60, confirm=confirm)
    new = load_corpus("town")
    staying = set(town.training_speakers) & set(new.training_speakers)
    assert set(new.friends("Zoe")) == staying and len(new.members) == 1 and card.exists()
    lost = len(town.training_speakers) - len(staying)
    for cost, words in zip(said, ["paml/1", f"Zoe will lose {lost} of", "s50 will"], strict=True):
        assert words in cost
    assert said[0].endswith(f"first copy {new.folder}.")


def test_a_damaged_corpus_is_mended_by_replacing_it_and_keeps_its_members(home):
    add("Zoe")
    (home / "corpora" / "town" / "corpus.json").write_text("junk")
    replace(seed=0)
    assert load_corpus("town").has("Zoe")


@pytest.mark.parametrize(
    ("typed", "flags", "replaced"),
    [(None, [], True), ("\n", [], False), ("y\n", [], True), ("", ["--yes"], True)],
)
def test_only_a_terminal_is_asked(home, town, monkeypatch, capsys, typed, flags, replaced):
    workspace.write_file(workspace.results_folder("town") / "scores", b"")
    monkeypatch.setattr(sys, "stdin", io.StringIO(typed))
    for stream in (sys.stdin, sys.stderr):
        monkeypatch.setattr(stream, "isatty", lambda: typed is not None, raising=False)
    assert (main([*REPLACE, "--seed=1", *flags]) == 0) == replaced
    assert "results of town will not fit" in capsys.readouterr().err
    assert (load_corpus("town").fingerprint != town.fingerprint) == replaced


@pytest.mark.parametrize("command", [[*REPLACE, "--seed=1"], ["delete", "town", "--yes"]])
def test_a_corpus_at_work_is_neither_replaced_nor_deleted(home, town, monkeypatch, capsys, command):
    def refused(words):
        return main(command) == 1 and words in capsys.readouterr().err

    workspace.make_folder(runs := workspace.runs_folder("town", "paml"))
    with locks.lock(runs / ".lock"):
        assert refused("paml is training")
    with locks.using("town"):
        assert refused(f"process {os.getpid()}")
    monkeypatch.setattr(jobs.subprocess, "Popen", lambda *_, **__: None)
    jobs.start("town", ["paml"], "tiny")
    assert refused("A job is training")
    assert load_corpus("town").fingerprint == town.fingerprint
    (workspace.jobs_folder("town") / "exit").write_text("0")
    assert main(command) == 0 and jobs.status("town") is None


@pytest.mark.parametrize("name", ["ChitChat", "plays", "synthetic", "synthetic-0", "synthetic-100"])
def test_a_built_in_name_is_refused_for_other_data(home, capsys, name):
    assert main([*REPLACE, f"--name={name}"]) == 1
    assert "built-in" in capsys.readouterr().err and stored_corpora() == ["town"]


def test_a_built_in_name_is_refused_before_anything_is_collected(home, monkeypatch, capsys):
    monkeypatch.setattr(bluesky, "collection", None)
    assert main(["collect", "bluesky", "someone.test", "--name=plays"]) == 1
    assert "built-in" in capsys.readouterr().err


def test_a_built_in_name_takes_its_own_data(home, ask):
    made = ask("synthesize", "--name=synthetic-25", "--homophily=0.25")
    assert made["fingerprint"] == install.BUILT_IN_FINGERPRINTS["synthetic-25"]
    assert set(ask("results", "--corpus=synthetic-25")["systems"]) == {"paml", "pcm-ta"}


def test_every_bundled_corpus_has_its_name_kept():
    bundled = {folder.name for folder in workspace.BUNDLED.iterdir() if folder.is_dir()}
    assert bundled == install.BUILT_IN_FINGERPRINTS.keys()
