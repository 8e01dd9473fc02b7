"""The TEI reader and the download, on little plays written for these tests."""

import hashlib
import re
import tempfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from xml.sax.saxutils import escape

import pytest
from hypothesis import given
from hypothesis import strategies as st

from core import download
from core.cli import main
from core.errors import UserError
from core.importing import plays
from core.importing.readers import drama, exports
from core.importing.reading import Reading
from core.importing.sources import BUILT_IN, load_corpus, stored_corpora


def play(body, header=""):
    return (
        f'<TEI xmlns="http://www.tei-c.org/ns/1.0">{header}<text><body>{body}</body></text></TEI>'
    )


def read(content):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "P1.xml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return list(drama.read_tei(exports.on_disk(path), reading := Reading())), reading.names


SAMPLE = play(
    """<div>
      <sp who="#ann"><speaker>Ann.</speaker>
        <p>Is the <hi>ket</hi>tle<stage>(aside)</stage>on?</p></sp>
      <stage>Enter Bob.</stage>
      <sp who="#bob"><l>It is,</l><l>café au lait.</l></sp>
      <sp who="#ann #bob"><p>Hurrah!</p></sp>
      <sp who="#Misc"><p>Hush!</p></sp>
    </div><div><sp who="#ann"><p>Morning.</p></sp></div>""",
    """<teiHeader><titleStmt><title>The Kettle: a farce</title></titleStmt>
    <person xml:id="ann"><persName>Ann, a cook</persName></person></teiHeader>""",
)


def test_a_speech_answers_the_one_before_it_in_its_scene():
    messages, names = read(SAMPLE)
    assert [(m.speaker, m.text, m.reply_to) for m in messages] == [
        ("P1_ann", "Is the kettle on?", None),
        ("P1_bob", "It is, café au lait.", "P1/0"),
        (None, "Hurrah!", "P1/1"),
        (None, "Hush!", "P1/2"),
        ("P1_ann", "Morning.", None),
    ]
    assert names == {"P1_ann": "Ann (The Kettle)"}


@pytest.mark.parametrize(
    "saved",
    [
        SAMPLE.replace("\n", "\r\n").encode("utf-8-sig"),
        SAMPLE.encode("utf-16"),
        ('<?xml version="1.0" encoding="windows-1252"?>' + SAMPLE).encode("cp1252"),
        SAMPLE.replace(' xmlns="http://www.tei-c.org/ns/1.0"', "").replace("#", ""),
    ],
    ids=["windows", "utf-16", "declared", "bare"],
)
def test_other_ways_of_saving_a_play_read_the_same(saved):
    assert read(saved) == read(SAMPLE)


@given(st.lists(st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1), min_size=1))
def test_any_words_are_read_as_written(lines):
    messages, _ = read(play("".join(f'<sp who="#a"><p>{escape(x)}</p></sp>' for x in lines)))
    assert [message.text for message in messages] == lines


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (SAMPLE[:-20], "not well-formed"),
        (play("<p>Prose.</p>"), "no speeches"),
        (play("<div>" * 300 + "</div>" * 300), "depth"),
    ],
    ids=["cut short", "prose", "deep"],
)
def test_a_file_that_is_no_play_is_refused_with_the_cause(content, cause):
    with pytest.raises(UserError, match=cause):
        read(content)


def test_a_play_cannot_pull_in_another_file(tmp_path):
    (other := tmp_path / "other.txt").write_text("private")
    doctype = f'<!DOCTYPE TEI [<!ENTITY x SYSTEM "{other.as_uri()}">]>'
    with pytest.raises(UserError, match="not well-formed"):
        read(doctype + play('<sp who="#a"><p>&x;</p></sp>'))


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """Serves a few plays on loopback, in place of the pinned ones."""
    (folder := tmp_path / "served").mkdir()
    for number in range(4):
        speeches = (f'<sp who="#c{n * n // 3 % 5}"><p>Line {n}.</p></sp>' for n in range(400))
        (folder / f"L{number}.xml").write_text(play(f"<div>{''.join(speeches)}</div>"))
    sums = {f.name: hashlib.sha256(f.read_bytes()).hexdigest() for f in sorted(folder.iterdir())}
    handler = partial(SimpleHTTPRequestHandler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        pins = {
            name: (f"http://127.0.0.1:{server.server_port}/{name}", sums[name]) for name in sums
        }
        monkeypatch.setattr(plays, "files", lambda: pins)
        yield folder
        server.shutdown()


def test_downloading_and_importing_give_one_fingerprint(home, mirror):
    assert main(["import", str(mirror), "--name", "copy"]) == 0
    assert load_corpus("plays").fingerprint == load_corpus("copy").fingerprint


def test_a_changed_file_is_refused_and_the_download_goes_on_later(home, mirror):
    good = (mirror / "L2.xml").read_bytes()
    (mirror / "L2.xml").write_bytes(good + b" ")
    with pytest.raises(UserError, match="does not match its checksum"):
        load_corpus("plays")
    (mirror / "L2.xml").write_bytes(good)
    (mirror / "L0.xml").unlink()  # already fetched, so not asked for again
    assert load_corpus("plays").newcomers


def test_a_failed_download_names_the_way_round(home, mirror):
    (mirror / "L0.xml").unlink()
    with pytest.raises(UserError, match=r"404.*friendshot import"):
        load_corpus("plays")


@pytest.fixture
def models(monkeypatch, mirror):
    """The names of the pretrained models that have been fetched. The mirror has the classics."""
    fetched = []
    monkeypatch.setattr(download, "download", fetched.append)
    monkeypatch.setattr(download, "is_here", fetched.__contains__)
    monkeypatch.setitem(BUILT_IN, "classics", BUILT_IN["plays"])
    return fetched


def test_setup_says_all_sizes_first_and_gets_the_classics_and_both_models_once(
    home, models, ask, caplog
):
    assert ask("setup") == ask("setup") == {"missing": []}
    assert "classics" in stored_corpora()
    assert models == [download.DEFAULT_MODEL, download.VOICE_MODEL]
    assert re.findall(r"([\d.]+) [MG]B", caplog.messages[0]) == ["14", "272", "727", "1.0"]


def test_setup_goes_on_without_what_it_cannot_get(home, mirror, models, capsys):
    (mirror / "L0.xml").unlink()
    assert main(["setup"]) == 0 and len(models) == 2
    assert "without the classic plays. The app opens on another" in capsys.readouterr().out
