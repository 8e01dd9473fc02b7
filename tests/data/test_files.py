"""A corpus opens as it was written, or says what is damaged."""

import json
import random
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from core.data import files
from core.data.corpus import Corpus, Pair
from core.data.tokens import corpus_tokenizer
from core.errors import UserError
from core.importing import members
from core.importing.sources import load_corpus
from core.importing.store import write_corpus
from core.importing.synthetic import synthetic


@pytest.fixture
def folder(home):
    return home / "corpora" / "town"


def edit(path, **changes):
    record = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({key: value for key, value in record.items() if value != "absent"}))


def seen(corpus):
    people = [(s, corpus.handle(s), corpus.role(s), corpus.friends(s)) for s in corpus.speakers]
    tables = [corpus.files.table("pairs"), corpus.files.table("messages", ["text", "parent"])]
    return people, corpus.shots, tables


@pytest.mark.parametrize("checksums", [True, False], ids=["with checksums", "first release"])
def test_a_flipped_bit_is_named_or_changes_nothing(folder, town, checksums):
    if not checksums:
        edit(folder / "corpus.json", checksums="absent")
    rng, named, expected = random.Random(0), 0, seen(town)
    for path in sorted(folder.glob("*.parquet")) * 16:
        whole = path.read_bytes()
        flipped = bytearray(whole)
        flipped[rng.randrange(len(whole))] ^= 1 << rng.randrange(8)
        path.write_bytes(flipped)
        try:
            assert seen(Corpus(folder)) == expected
        except files.Damaged as error:
            named += 1
            assert path.name in str(error) or not checksums
        path.write_bytes(whole)
    assert named == 80 if checksums else named > 40


def test_a_card_without_checksums_is_checked_once_and_then_has_them(folder, town, monkeypatch):
    edit(folder / "corpus.json", checksums="absent")
    assert seen(load_corpus("town")) == seen(town)
    monkeypatch.setattr(files, "fingerprint", None)
    assert load_corpus("town").files.card == town.files.card


def test_a_changed_handle_is_found_without_checksums(folder):
    edit(folder / "corpus.json", checksums="absent")
    speakers = pq.read_table(folder / "speakers.parquet").to_pydict()
    speakers["handle"][3] += "x"
    pq.write_table(pa.table(speakers), folder / "speakers.parquet")
    with pytest.raises(UserError, match="damaged"):
        load_corpus("town")


@pytest.mark.parametrize("checksums", [{}, {"checksums": "absent"}])
@pytest.mark.parametrize(
    "change",
    [
        {"shots": 3},
        {"shots": "4"},
        {"shots": "absent"},
        {"withheld": None},
        {"fingerprint": "0" * 16},
        {"fingerprint": []},
        {"format": "1"},
        {"format": -(10**12)},
    ],
    ids=str,
)
def test_an_edited_card_is_named(folder, change, checksums):
    edit(folder / "corpus.json", **change, **checksums)
    with pytest.raises(UserError, match=r"damaged .*corpus\.json"):
        load_corpus("town")


@pytest.mark.parametrize(
    "change",
    [
        {"name": 7},
        {"name": "s1"},
        {"name": "\ud83d"},
        {"replies": "hello"},
        {"replies": [{"query": None, "response": 1}]},
        {"friends": None},
        {"friends": ["nobody"]},
    ],
    ids=ascii,
)
def test_a_wrong_member_is_named(folder, change):
    members.add(load_corpus("town"), "Zoe", [Pair("hi", "aye")], [])
    edit(folder / "members.json", members=[load_corpus("town").members[0] | change])
    with pytest.raises(UserError, match=r"members\.json is damaged"):
        load_corpus("town")


def test_a_junk_or_newer_corpus_says_so(folder):
    (folder / "pairs.parquet").write_bytes(b"junk")
    with pytest.raises(UserError, match="damaged"):
        load_corpus("town")
    (folder / "corpus.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(UserError, match="newer Friendshot"):
        load_corpus("town")


def test_a_loaded_corpus_keeps_its_own_text_and_tokens(folder, town):
    old = load_corpus("town")
    write_corpus("town", synthetic(48, 1200, seed=1), shots=4, replace=True)
    assert old.history(old.newcomers[0]) == town.history(town.newcomers[0])
    assert corpus_tokenizer(old, 300).spec == corpus_tokenizer(town, 300).spec
    assert corpus_tokenizer(load_corpus("town"), 300).spec != corpus_tokenizer(town, 300).spec
    assert corpus_tokenizer(old, 300).spec == corpus_tokenizer(town, 300).spec
    shutil.rmtree(folder)
    assert corpus_tokenizer(old, 310).spec and not folder.exists()


def test_a_damaged_cache_is_made_again(folder):
    corpus = load_corpus("town")
    assert corpus.files.cached("x", lambda: b"first") == corpus.files.cached("x", None)
    (path,) = folder.glob("cache/x.*")
    path.write_bytes(path.read_bytes().replace(b"first", b"firsu"))
    assert corpus.files.cached("x", lambda: b"again") == b"again"
