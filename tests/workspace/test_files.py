"""Who may read the workspace, what an export may replace, and other systems' ways."""

import io
import os
import shutil
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from core import workspace
from core.cli import main
from core.study import store
from core.workspace import jobs, passphrase
from tests.support import ROOT, invented_study, start

posix = pytest.mark.skipif(os.name == "nt", reason="Windows has no modes")


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def open_to_others(folder):
    return {path for path in (folder, *folder.rglob("*")) if mode(path) & 0o077}


def reachable_by_others(path):
    """What others may open: a folder that is closed to them hides all that it holds."""
    if not mode(path) & 0o077:
        return set()
    return {path}.union(*map(reachable_by_others, path.iterdir() if path.is_dir() else ()))


def set_modes(folder, files, folders):
    for path in (folder, *folder.rglob("*")):
        path.chmod(folders if path.is_dir() else files)


@pytest.fixture
def study(home):
    return invented_study("pilot", {"a": "good", "b": "bad"}, speakers=2, raters=2)


@posix
def test_a_new_workspace_is_its_owners_alone(tmp_path, monkeypatch, ask):
    monkeypatch.setenv("FRIENDSHOT_HOME", str(home := tmp_path / "new"))
    ask("synthesize", "--name=c", "--speakers=24", "--shots=2")
    invented_study("pilot", {"a": "good", "b": "bad"}, speakers=2, raters=1)
    passphrase.ticket()
    workspace.write_file(workspace.runs_folder("c", "s") / "1" / "card.json", b"{}")
    assert not open_to_others(home)


@posix
def test_an_existing_workspace_is_closed_but_not_what_else_is_in_its_folder(home, study, ask):
    workspace.write_file(workspace.results_folder("town") / "a" / "b.parquet", b"")

    def reachable_after_a_command():
        set_modes(home, 0o644, 0o755)
        workspace._protect_once.cache_clear()  # as in a new process
        ask("study", "list")
        return reachable_by_others(home)

    assert not reachable_after_a_command()
    users_own = [home / "notes.txt", home / "results" / "thesis.csv"]
    for path in users_own:
        path.write_text("mine")
    assert reachable_after_a_command() == {home, home / "results", *users_own}


@posix
def test_a_read_only_workspace_can_be_read(home, study):
    code = """if True:
        import os, sys, core.cli
        commands = [["study", "report", "pilot"], ["inspect", "--corpus=town"]]
        assert not any(map(core.cli.main, commands))  # imports what they need, while it may
        if os.geteuid() == 0:  # no mode holds root back
            os.setuid(65534)
        os.environ["FRIENDSHOT_HOME"] = sys.argv[1]
        assert not any(map(core.cli.main, commands))"""
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(home, folder, dirs_exist_ok=True)
        set_modes(Path(folder), 0o444, 0o555)
        for path in (folder, *Path(folder).rglob("*")):
            os.chown(path, os.geteuid() or 65534, -1)
        process = start("-c", code, folder, cwd=ROOT)
        printed, errors = process.communicate(timeout=100)
        assert process.returncode == 0, errors
        assert printed[: len(printed) // 2] * 2 == printed
        assert not any(mode(path) & 0o222 for path in Path(folder).rglob("*"))


@posix
@pytest.mark.parametrize(("name", "kept"), [("r.csv", 0o600), ("r.jsonl", 0o664), ("r.tex", 0o640)])
def test_an_export_replaces_an_earlier_one_and_keeps_its_mode(study, tmp_path, ask, name, kept):
    if name != "r.tex":
        study.ask("INSERT INTO ratings (rater, position, answer) VALUES (1, 1, '{}')")
    ask("study", "export", "pilot", f"--out={tmp_path / name}")
    (tmp_path / name).chmod(kept)
    ask("study", "export", "pilot", f"--out={tmp_path / name}")
    assert mode(tmp_path / name) == kept and (tmp_path / name).stat().st_size


def test_an_export_replaces_nothing_else(home, study, tmp_path, capsys):
    (thesis := tmp_path / "thesis.csv").write_text("years,of,work")
    (link := tmp_path / "link.csv").symlink_to(study.path)
    before = study.path.read_bytes()
    log = Path(f"{study.path}-wal")
    for out in (study.path, link, log, home / "passphrase", thesis, tmp_path):
        assert main(["study", "export", "pilot", f"--out={out}"]) == 1
        assert "another place" in capsys.readouterr().err
    assert (study.path.read_bytes(), thesis.read_text()) == (before, "years,of,work")
    assert not log.exists() and store.Study("pilot").tokens()


def test_tables_replace_only_tables(home, tmp_path):
    command = ["results", "--corpus=synthetic", f"--tables={tmp_path / 'out'}"]
    assert main(command) == main(command) == 0
    mine, *others = sorted((tmp_path / "out").glob("*.tex"))
    mine.write_text(r"\section{Mine}")
    others[0].unlink()
    assert main(command) == 1
    assert mine.read_text() == r"\section{Mine}" and not others[0].exists()


def test_tables_of_another_corpus_go_and_all_else_stays(home, tmp_path):
    out, fresh = tmp_path / "out", tmp_path / "fresh"
    assert main(["results", "--corpus=chitchat", f"--tables={out}"]) == 0
    assert main(["results", "--corpus=synthetic", f"--tables={fresh}"]) == 0
    outdated = {path.name for path in out.iterdir()} - {path.name for path in fresh.iterdir()}
    assert {"context.csv", "context.tex", "beyond.tex"} <= outdated
    (out / "context.csv").rename(out / "context-chitchat.csv")
    (out / "context.tex").write_text(r"\section{Mine}")
    for name in ("sweep-paml-lr.csv", "sweep-paml-lr-old.csv"):
        (out / name).write_text("lr,Run,Bits per byte,Bits per byte low,Bits per byte high")
    (downloads := tmp_path / "downloads").mkdir()
    (downloads / "beyond.tex").write_bytes((out / "beyond.tex").read_bytes())

    for folder, kept in (
        (out, {"context-chitchat.csv", "context.tex", "sweep-paml-lr-old.csv"}),
        (downloads, {"beyond.tex"}),
    ):
        assert main(["results", "--corpus=synthetic", f"--tables={folder}"]) == 0
        assert {p.name for p in folder.iterdir()} == {p.name for p in fresh.iterdir()} | kept


def test_a_write_waits_for_a_reader_that_holds_the_file(home, monkeypatch):
    refusals, replace = [PermissionError(13, "Access is denied")] * 3, Path.replace

    def as_on_windows(old, new):
        if refusals:
            raise refusals.pop()
        return replace(old, new)

    monkeypatch.setattr(Path, "replace", as_on_windows)
    monkeypatch.setattr(workspace, "RENAME_SECONDS", 60)
    workspace.write_file(home / "runs" / "metrics.jsonl", b"new")
    assert (home / "runs" / "metrics.jsonl").read_bytes() == b"new"


def test_a_job_on_windows_has_no_console_to_close(home, monkeypatch):
    started = {}
    monkeypatch.setattr(subprocess, "CREATE_NO_WINDOW", 0x08000000, raising=False)
    monkeypatch.setattr(subprocess, "Popen", lambda _, **options: started.update(options))
    jobs.start("town", ["paml"], "tiny")
    assert started["creationflags"] == 0x08000000


def test_redirected_output_is_utf8_whatever_the_code_page(home, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252", newline="\r\n"))
    assert main(["member", "小明🙂", "--corpus=town", "--reply=hi"]) == 0
    printed = sys.stdout.buffer.getvalue().decode()
    assert "小明🙂" in printed and "\r" not in printed


@pytest.mark.parametrize("name", ["İzmir", "İ" * 64, "हिन्दी", "ΟΔΟΣ"])
def test_a_corpus_can_be_found_by_the_name_that_it_reports(name):
    stored = workspace.corpus_name(name)
    assert workspace.corpus_name(stored) == stored
