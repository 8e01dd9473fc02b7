"""The reader of Standard Ebooks' plays, and `classics`, on plays written for these tests."""

import hashlib
import threading
from collections import Counter
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import PurePosixPath

import pytest

from core.cli import main
from core.errors import UserError
from core.importing import classics
from core.importing.readers import drama, exports
from core.importing.reading import Reading
from core.importing.sources import load_corpus


def act(*scenes):
    sections = "".join(f"<section><table>{''.join(rows)}</table></section>" for rows in scenes)
    return (
        '<html xmlns="http://www.w3.org/1999/xhtml" xmlns:epub="http://www.idpf.org/2007/ops">'
        f"<body>{sections}</body></html>"
    )


def row(label, speech):
    return f'<tr><td epub:type="z3998:persona">{label}</td><td>{speech}</td></tr>'


def read(folder):
    return list(drama.read_ebooks(exports.on_disk(folder), reading := Reading())), reading


def write(folder, acts):
    for name, content in acts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content, "utf-8")
    return folder


def test_only_what_one_character_says_aloud_is_theirs(tmp_path):
    aside = '<i epub:type="z3998:stage-direction">Aside.</i>'
    scene = [
        row("Ann", f'Is it on {aside}, then\u2060?<a epub:type="noteref">3</a>'),
        f"<tr><td/><td>{aside}</td></tr>",
        row("<abbr>Mr.</abbr> Bob", "<p><span>It is,</span><br/><span>my dear.</span></p>"),
        row("Ann<br/>Bob", "Hurrah!"),
        row("Ann and Bob", "Again!"),
        row("All", "Hush!"),
    ]
    later = [row("ANN\u2019s voice", "Morning."), row("Mr. Bob.", aside)]
    messages, reading = read(write(tmp_path, {"a_the-kettle/act-1.xhtml": act(scene, later)}))
    assert [(m.speaker, m.text, m.reply_to) for m in messages] == [
        ("the-kettle_ann", "Is it on, then?", None),
        ("the-kettle_mr-bob", "It is, my dear.", "the-kettle/0"),
        (None, "Hurrah!", "the-kettle/2"),
        (None, "Again!", "the-kettle/3"),
        (None, "Hush!", "the-kettle/4"),
        ("the-kettle_ann", "Morning.", None),
    ]
    assert list(reading.names.values()) == ["Ann (The Kettle)", "Mr. Bob (The Kettle)"]
    assert not reading.roles


@pytest.mark.parametrize("inside", ["", "src/epub/text/"], ids=["flat", "as cloned"])
def test_a_character_whose_label_changes_is_one_speaker(tmp_path, inside):
    folder = f"george-bernard-shaw_pygmalion/{inside}"
    labels = {"act-1": "The Flower Girl", "act-2": "Liza"}
    acts = {f"{folder}{name}.xhtml": act([row(label, "Yes.")]) for name, label in labels.items()}
    messages, reading = read(write(tmp_path, acts))
    assert [message.speaker for message in messages] == ["pygmalion_liza"] * 2
    assert reading.names == {"pygmalion_liza": "Liza (Pygmalion)"}


def test_the_pinned_files_are_read_in_the_manifests_order(tmp_path):
    paths = sorted(classics.files(), key=lambda path: PurePosixPath(path).parts[0].split("_")[1])
    messages, reading = read(write(tmp_path, {p: act([row("Ann", p)]) for p in paths}))
    assert [message.text for message in messages] == paths
    assert Counter(role for _, role in reading.roles) == {"test": 60, "validation": 20}


def test_the_well_known_characters_are_test_newcomers():
    rows = classics._rows("newcomers.csv")
    well_known = {row["id"]: row["role"] for row in rows if row["well_known"] == "true"}
    assert len(well_known) == 34 and set(well_known.values()) == {"test"}
    assert classics.FIRST_SPEAKER in well_known


def test_a_page_that_is_no_play_is_refused(tmp_path):
    with pytest.raises(UserError, match="no speeches"):
        read(write(tmp_path, {"a_novel/chapter-1.xhtml": act([])}))


def test_downloading_and_importing_give_one_corpus_with_the_listed_split(
    home, tmp_path, monkeypatch
):
    speeches = [row(f"C{n * n // 3 % 5}", f"Line {n}.") for n in range(400)]
    acts = {f"author_play-{number}/act-1.xhtml": act(speeches) for number in range(4)}
    served = write(tmp_path / "served", acts)
    listed = {("play-0_c1", "test"), ("play-1_c1", "validation")}
    monkeypatch.setattr(classics, "roles", lambda: listed)
    plays = {f"play-{number}": classics.Play(f"Play {number}") for number in range(4)}
    monkeypatch.setattr(classics, "plays", lambda: plays)
    handler = partial(SimpleHTTPRequestHandler, directory=served)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        url, digest = f"http://127.0.0.1:{server.server_port}", hashlib.sha256
        files = {p: (f"{url}/{p}", digest(text.encode()).hexdigest()) for p, text in acts.items()}
        monkeypatch.setattr(classics, "files", lambda: files)
        try:
            downloaded = load_corpus("classics")
        finally:
            server.shutdown()
    assert main(["import", str(served), "--name", "copy"]) == 0
    assert load_corpus("copy").fingerprint == downloaded.fingerprint
    assert list(downloaded.newcomers) == ["play-0_c1"]
