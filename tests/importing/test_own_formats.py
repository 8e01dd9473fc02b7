"""An export, and a corpus's own folder, are imported as they are."""

import csv
import json
import shutil
from dataclasses import replace

import pytest

from core.cli import main
from core.data.corpus import Pair
from core.data.export import pair_ids
from core.importing import members
from core.importing.messages import Source
from core.importing.sources import load_corpus, stored_corpora
from core.importing.store import write_corpus
from core.importing.synthetic import synthetic


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.fixture
def out(home, tmp_path, ask, town):
    members.add(load_corpus("town"), "Zoe", [Pair("hi", "aye")], town.training_speakers[:1])
    ask("export", "--corpus=town", f"--out={tmp_path / 'out'}")
    return tmp_path / "out"


def test_an_export_has_each_pair_once_and_no_added_member(out, town):
    speaker = town.newcomers[0]
    for name, pairs, ids in (
        ("support", town.newcomer(speaker).support, pair_ids(town, speaker)[:4]),
        ("query", town.held_out(speaker), pair_ids(town, speaker, held_out=True)),
    ):
        own = [line for line in lines(out / f"{name}.jsonl") if line["speaker"] == speaker]
        assert tuple(Pair(x["query"], x["response"], tuple(x["context"])) for x in own) == pairs
        assert [(x["id"], x["role"]) for x in own] == [(id, "test") for id in ids]
    assert len(lines(out / "train.jsonl")) == town.training_pairs
    assert sum(len(lines(file)) for file in out.glob("*.jsonl")) == len(town.pairs.speaker)
    assert not any("Zoe" in file.read_text() for file in out.iterdir())


def test_an_export_replaces_only_an_export(out, tmp_path, home):
    assert main(["export", "--corpus=town", f"--out={out}"]) == 0
    for name, text in (("README.md", "# Mine"), ("edges.csv", "source,target\n1,2")):
        (theirs := tmp_path / f"with {name}").mkdir()
        (theirs / name).write_text(text)
        assert main(["export", "--corpus=town", f"--out={theirs}"]) == 1
        assert [file.read_text() for file in theirs.iterdir()] == [text]
    assert main(["export", "--corpus=town", f"--out={home / 'corpora' / 'town'}"]) == 1


def test_an_id_like_a_formula_stays_text_and_comes_back(home, tmp_path, ask):
    def odd(id):
        return ["=", "'=", "'", "@"][int(id[1:]) % 4] + id

    source = synthetic(24, 600)
    messages = [m._replace(speaker=odd(m.speaker)) for m in source.messages]
    write_corpus("odd", Source(messages, follows=[(odd(a), odd(b)) for a, b in source.follows]), 2)
    ask("export", "--corpus=odd", f"--out={tmp_path / 'odd'}")
    rows = csv.reader((tmp_path / "odd" / "edges.csv").read_text().splitlines())
    assert not any(cell[0] in "=@" for row in rows for cell in row)
    ask("import", str(tmp_path / "odd"), "--name=again")
    assert load_corpus("again").network().edges == load_corpus("odd").network().edges


def test_an_export_is_not_masked_or_renamed_again(out, ask, town):
    report = ask("import", str(out), "--name=again", "--format=friendshot")["report"]
    again, speaker = load_corpus("again"), town.newcomers[0]
    assert again.newcomers == town.newcomers and again.held_out(speaker) == town.held_out(speaker)
    assert again.handle(speaker) == town.handle(speaker) and not report["dropped"]


def test_an_export_can_be_split_anew(out, ask):
    made = ask("import", str(out), "--name=again", "--newcomers=4", "--shots=2")
    assert (len(made["newcomers"]), made["shots"]) == (3, 2)


@pytest.mark.parametrize("zipped", [False, True])
def test_a_corpus_s_folder_is_imported_whole(out, home, tmp_path, ask, town, zipped):
    folder = home / "corpora" / "town"
    replace(town.files.card, checksums=None).write(folder)
    source = shutil.make_archive(tmp_path / "sent", "zip", folder) if zipped else folder
    assert ask("import", str(source), "--name=theirs")["fingerprint"] == town.fingerprint
    assert load_corpus("theirs").has("Zoe")


def test_what_can_t_be_imported_as_it_is_says_what_to_do(out, home, capsys):
    def refusal(source, *flags):
        assert main(["import", str(source), "--name=x", *flags]) == 1
        assert stored_corpora() == ["town"]
        return capsys.readouterr().err

    folder = home / "corpora" / "town"
    assert "friendshot export" in refusal(folder, "--shots=2")
    assert "built-in" in refusal(folder, "--name=plays")
    assert "the folder that holds it" in refusal(folder / "messages.parquet")
    (folder / "pairs.parquet").write_bytes(b"junk")
    assert "town is damaged (pairs.parquet" in refusal(folder)
    (out / "support.jsonl").write_text('{"speaker": 7}')
    assert "Pair 1 of support.jsonl" in refusal(out)
    (out / "edges.csv").unlink()
    assert "lacks edges.csv" in refusal(out)
