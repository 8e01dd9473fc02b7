"""`chat`, and `voice` in the other commands."""

import io
import json
import logging
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from core import download
from core.cli import main
from core.data.corpus import MAX_CHARACTERS
from core.errors import NotDownloaded
from core.evaluation import reproduce
from core.importing.sources import load_corpus
from core.study.store import Study
from core.systems.loading import load_system
from core.systems.persona import Persona
from tests.importing.exports import group_chat
from tests.support import ROOT, start

ECHO = """
def echo(newcomer, message, context):
    return f"{len(message)} {message[:20]} after {len(context)}"

def rude(newcomer, message):
    return "a\\x1b[2Jb\\nc\\x9bd\\u202ee"
"""


@pytest.fixture
def typed(monkeypatch):
    """Sets standard input."""

    def typed(content, terminal=False):
        stdin = io.TextIOWrapper(io.BytesIO(content), "utf-8")
        stdin.isatty = lambda: terminal
        monkeypatch.setattr(sys, "stdin", stdin)
        monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal, raising=False)

    return typed


@pytest.fixture
def chat(typed, capsys, town):
    """Pipes bytes into a chat on `town`, and gives the objects that it printed."""

    def chat(content, *flags):
        typed(content)
        assert main(["chat", "--corpus=town", "--json", *flags]) == 0
        return list(map(json.loads, capsys.readouterr().out.splitlines()))

    return chat


@pytest.fixture
def echo(project):
    (project / "echoes.py").write_text(ECHO)
    return "--system=echoes:echo"


@pytest.fixture
def fetched(monkeypatch, tiny_lm):
    """The models that were downloaded. Each is missing until then, and the tiny one afterwards."""
    models, folder = [], download.folder

    def stand_in(model):
        if model != tiny_lm and model not in models:
            raise NotDownloaded(model)
        return folder(tiny_lm)

    monkeypatch.setattr(download, "folder", stand_in)
    monkeypatch.setattr(download, "download", models.append)
    monkeypatch.setattr(download, "size", lambda model: 3_400_000_000)
    monkeypatch.setattr(download, "caveat", lambda model: "")
    return models


def test_no_test_can_load_the_real_model_of_voice():
    assert not download.is_here(download.VOICE_MODEL)
    code = "from core import download; print(download.is_here(download.VOICE_MODEL))"
    assert start("-c", code, cwd=ROOT).communicate(timeout=100)[0].strip() == "False"


def test_from_a_chat_of_two_to_a_reply(home, tmp_path, tiny_lm, typed, capsys, caplog, ask):
    (tmp_path / "chat.txt").write_text(group_chat(["Ivo Brandt", "Uma Sethi"]), "utf-8")
    assert main(["import", str(tmp_path / "chat.txt"), "--name=club"]) == 0
    _, _, *command = shlex.split(capsys.readouterr().out.splitlines()[-1])
    typed(b"hello\n")
    assert main([*command, "--lm", tiny_lm, "--seed=3"]) == 0
    printed = capsys.readouterr().out
    assert f"voice runs on {tiny_lm}." in caplog.messages

    club = load_corpus("club")
    voice = load_system(club, "voice", lm=tiny_lm)
    assert len(voice.speaker("Uma Sethi").support) == 30
    expected = voice.persona(voice.speaker("Uma Sethi")).reply("hello", seed=3)
    assert printed.startswith("Uma Sethi: ") and printed.count("\n") == 1
    answer = ask("reply", "--corpus=club", "--lm", tiny_lm, "--seed=3", "--explain", "hello")
    assert (answer["reply"], answer["lm"]) == (expected, tiny_lm) and answer["attribution"]


def test_each_turn_has_the_next_seed_and_all_earlier_turns(chat, town, tiny_lm):
    flags = ["--lm", tiny_lm, "--strength=2", "--friends=none", "--top-k=9"]
    first, second = chat(b"hi\n\n  \nand then?", "--seed=5", *flags)
    voice, speaker = load_system(town, "voice", lm=tiny_lm), town.newcomers[0]
    persona, sampling = voice.persona(voice.speaker(speaker, "none")), {"strength": 2, "top_k": 9}
    reply = persona.reply("hi", seed=5, **sampling)
    signed = {"speaker": speaker, "handle": town.handle(speaker), "lm": tiny_lm}
    assert first == {"reply": reply, "seed": 5, **signed}
    assert second["reply"] == persona.reply("and then?", context=["hi", reply], seed=6, **sampling)


def test_without_a_seed_two_chats_differ(chat, echo):
    assert chat(b"hi\n", echo)[0]["seed"] != chat(b"hi\n", echo)[0]["seed"]


def test_bad_bytes_and_an_endless_line_each_get_one_reply(chat, echo, caplog):
    lines = b"\xef\xbb\xbfa\xffb\r\n" + b"x" * (3 * MAX_CHARACTERS) + b"\nbye\n"
    mended, cut, last = chat(lines, echo)
    assert (mended["reply"], mended["lm"]) == ("3 a\ufffdb after 0", None)
    assert cut["reply"].startswith(f"{MAX_CHARACTERS} xxx") and last["reply"] == "3 bye after 4"
    assert "Only the first 100,000" in caplog.text
    assert chat(b"", echo) == []


def test_no_control_character_reaches_the_terminal(town, echo, typed, capsys):
    flags, name = ["--corpus=town", "--system=echoes:rude"], town.handle(town.newcomers[0])
    typed(b"hi\n")
    assert main(["chat", *flags]) == 0
    assert capsys.readouterr().out == f"{name}: a [2Jb c d e\n"
    assert main(["reply", *flags, "hi"]) == 0
    assert capsys.readouterr().out == f"{name}: a [2Jb\nc d e\n"


@pytest.mark.parametrize(
    ("drafts", "pieces"),
    [
        (["So…", "So \ufffd", "So é\x1b", "So é\x1bok…"], ["So", " ", "é ", "ok", "…\n"]),
        (["At 3.", "At…", "At 3.5"], ["At 3.", "5", "\n"]),
        (["No. But", "No."], ["No. But", "…\n"]),
        (["Well ", "Well!"], ["Well ", "\nNAME: Well!\n"]),
    ],
)
def test_a_terminal_gets_a_reply_as_it_grows(town, echo, typed, monkeypatch, drafts, pieces):
    flushed, name = [], town.handle(town.newcomers[0])

    class Terminal(io.StringIO):
        def isatty(self):
            return True

        def flush(self):
            flushed.append(self.getvalue()[len("".join(flushed)) :])

    monkeypatch.setattr(Persona, "stream", lambda *_, **__: iter(drafts))
    monkeypatch.setattr(sys, "stdout", Terminal())
    typed(b"hi\n", terminal=True)
    assert main(["chat", "--corpus=town", echo]) == 0
    assert flushed == [piece.replace("NAME", name) for piece in ["NAME: ", *pieces]]


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("code", [0, 130])
def test_a_chat_answers_at_once_and_ends_with_its_reader_or_ctrl_c(home, ask, code):
    command = ["-m", "core.cli", "chat", "--corpus=town", "--system=retrieve-own", "--json"]
    with start(*command, cwd=ROOT, stdin=subprocess.PIPE) as process:
        print("hi", file=process.stdin, flush=True)
        assert json.loads(process.stdout.readline())["reply"]
        if code:
            process.send_signal(signal.SIGINT)
        else:
            process.stdout.close()
            print("still there?", file=process.stdin, flush=True)
        assert process.wait(60) == code
        assert process.stderr.read().strip() == ("Stopped." if code else "")
    assert ask("delete", "town", "--yes")["deleted"] == "town"


def test_a_missing_model_is_offered_and_a_piped_line_is_no_answer(
    town, fetched, typed, chat, refusal, capsys
):
    command = ["chat", "--corpus=town", "--lm=maker/large"]
    typed(b"yes\n")
    said = refusal("chat", "--corpus=town")
    assert "727 MB from Hugging Face" in said and "Add --yes" in said
    typed(b"no\n", terminal=True)
    assert "3.4 GB" in refusal(*command)
    typed(b"y\n", terminal=True)
    assert "has no speaker" in refusal(*command, "--speaker=nobody")
    assert "strength runs" in refusal(*command, "--strength=99") and not fetched

    typed(b"y\nhello\n", terminal=True)
    assert main(command) == 0 and capsys.readouterr().out.count("\n") == 1
    assert len(chat(b"y\nhello\n", "--lm=maker/other", "--yes")) == 2
    assert fetched == ["maker/large", "maker/other"]


def test_a_model_that_voice_cannot_run_is_not_downloaded(town, fetched, monkeypatch, refusal):
    monkeypatch.setattr(download, "caveat", lambda model: "It has odd layers.")
    assert "odd layers" in refusal("chat", "--corpus=town", "--lm=maker/odd", "--yes")
    assert not fetched


def test_download_knows_the_model_of_voice_by_that_name(fetched, ask):
    for words in (["Voice"], ["voice"], []):
        ask("download", *words, "--yes")
    assert fetched == [download.VOICE_MODEL, download.DEFAULT_MODEL]


def test_reply_keeps_a_trained_pcm_ta(system, town, ask):
    answer = ask("reply", "--corpus=town", "hi")
    persona = system.persona(town.newcomer(town.newcomers[0]))
    assert (answer["reply"], answer["lm"]) == (persona.reply("hi"), None)


def test_lm_goes_to_the_side_that_is_voice(system, tiny_lm, ask, caplog):
    report = ask("evaluate", "--corpus=town", "--against=voice", "--lm", tiny_lm, "--quick")
    assert list(report["systems"]) == ["pcm-ta", "voice"]
    assert f"voice runs on {tiny_lm}." in caplog.messages


@pytest.mark.parametrize(
    ("command", "remedy"),
    [
        ("reply hi", f"friendshot download {download.VOICE_MODEL}"),
        ("reply --system=random --lm=a/b hi", "--lm is for voice"),
        ("reply --scored --lm=a/b hi", "Leave --lm out"),
        ("chat --system=chat --lm=a/b", "--lm is for voice"),
        ("chat --lm=/no/such/folder", "neither a folder nor"),
        ("chat --seed=-1", "seed starts at 0"),
        ("evaluate --against=random --lm=a/b", "--lm is for voice"),
        ("reproduce --backbone=pretrained --lm=a/b", "--lm is for voice"),
        ("reproduce --lm=a/b", "friendshot download a/b"),
        ("reproduce --systems paml voice", f"friendshot download {download.VOICE_MODEL}"),
        ("app --lm=a/b", "friendshot download a/b"),
        ("train --system=voice", "nothing to train"),
        ("bundle --system=voice", "has no run"),
        ("study create x --systems real voice", f"friendshot download {download.VOICE_MODEL}"),
    ],
)
def test_a_mistake_with_voice_gives_its_remedy_before_any_work(home, refusal, command, remedy):
    assert remedy in refusal(*command.split(), "--corpus=town")
    assert not (home / "runs").exists()


def test_runs_sends_nobody_to_train_voice(home, capsys):
    assert main(["runs", "--corpus=town", "--system=voice"]) == 0
    assert capsys.readouterr().out == "voice needs no training, and has no runs.\n"


@pytest.mark.parametrize(
    ("here", "named", "kept"),
    [
        (download.DEFAULT_MODEL, False, {"lm-friends"}),
        (download.VOICE_MODEL, False, {"voice"}),
        (None, False, set()),
        (None, True, {"voice"}),
    ],
)
def test_reproduce_leaves_out_only_the_systems_whose_model_is_missing(
    home, fetched, tiny_lm, monkeypatch, caplog, here, named, kept
):
    asked, lm = [], tiny_lm if named else None

    def record(corpus, request, systems):
        asked.extend((system, request.lm) for system in systems)
        raise KeyboardInterrupt

    fetched.append(here)
    monkeypatch.setattr(reproduce, "_fill_tables", record)
    with caplog.at_level(logging.INFO):
        assert main(["reproduce", "--corpus=town", *[f"--lm={lm}"] * named]) == 130
    optional = {"voice", "lm-friends"}
    assert {each for each in asked if each[0] in optional} == {(system, lm) for system in kept}
    assert caplog.text.count("Leaving out") == len(optional - kept)


def test_a_study_gives_voice_only_the_support_set(home, town, tiny_lm, ask, monkeypatch):
    monkeypatch.setattr(download, "VOICE_MODEL", tiny_lm)
    size = ["--speakers=1", "--samples=2", "--raters=1"]
    ask("study", "create", "x", "--corpus=town", "--systems", "real", "voice", *size)
    study, voice = Study("x"), load_system(town, "voice")
    assert Path(tiny_lm).name in study.systems["voice"]["name"]
    (frozen,) = study.ask(
        "SELECT * FROM replies JOIN blocks USING (block) JOIN items USING (block, sample) WHERE "
        "system = 'voice' LIMIT 1"
    )
    speaker, query = frozen["speaker"], json.loads(frozen["queries"])[0]
    asked = [pair for pair in town.held_out(speaker) if pair.query == query][:1]
    shots, whole = map(voice.persona, (town.newcomer(speaker), voice.speaker(speaker)))
    seeds = [frozen["seed"]]
    assert shots.replies(asked, seeds) == [frozen["text"]] != whole.replies(asked, seeds)
