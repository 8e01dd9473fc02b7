"""From a table, as people really save it, to a corpus."""

import gzip
import json
import re
import tempfile
import zipfile
from datetime import datetime
from itertools import pairwise

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from core.cli import main
from core.evaluation import scores
from core.importing import pipeline
from core.importing.pipeline import Target, import_files
from core.importing.readers import exports, table
from core.importing.reading import Options, Reading
from core.importing.sources import load_corpus, stored_corpora
from friendshot import UserError, load_system
from tests.importing.exports import CHINESE, HEADER, SPEAKERS, delimited, messages
from tests.support import train

ROWS = [HEADER, *messages()]


@pytest.fixture
def load(home, tmp_path):
    def load(content, file="chat.csv", shots=3, keep_names=False, follows=None, **options):
        path, graph = tmp_path / file, follows and tmp_path / "graph.csv"
        if callable(content):
            content(path)
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        if follows:
            graph.write_text(follows)
        target = Target("mine", shots, True, keep_names)
        load.account = import_files(path, target, Options(follows=graph, **options))
        return load_corpus("mine")

    return load


def dated(spelling):
    return [HEADER, *([*r[:4], datetime.fromisoformat(r[4]).strftime(spelling)] for r in ROWS[1:])]


def workbook(path):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet()
    for row in [["Our chat"], [], HEADER]:
        sheet.append(row)
    for id, speaker, text, parent, time in ROWS[1:]:
        sheet.append(
            [int(id), speaker, text, int(parent) if parent else None, datetime.fromisoformat(time)]
        )
        sheet.cell(sheet.max_row, 3).data_type = "s"
    book.save(path)


def zipped(path, name="export/chat.csv", content=None):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=9) as archive:
        archive.writestr(name, content or delimited(ROWS))
        archive.writestr("__MACOSX/export/._chat.csv", b"\0\5")


def with_password(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("chat.csv", delimited(ROWS))
        archive.getinfo("chat.csv").flag_bits |= 1


RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS[1:]]
SAVED = {
    "excel.csv": ("sep=;\r\n" + delimited(ROWS, ";", "\r\n")).encode("cp1252"),
    "marked.csv": delimited(ROWS).encode("utf-8-sig"),
    "unicode.txt": delimited(ROWS, "\t", "\r\n").encode("utf-16"),
    "titled.CSV": delimited(
        [
            ["Our chat"],
            [],
            [" ID", "Speaker ", "TEXT", "Reply To", "Time"],
            *ROWS[1:9],
            [""] * 5,
            HEADER[:0],
            *ROWS[9:],
        ]
    ),
    "reordered.csv": delimited([row[::-1] for row in [HEADER, *ROWS[:0:-1]]]),
    "pandas.csv": delimited([HEADER, *([*r[:3], r[3] and f"{r[3]}.0", r[4]] for r in ROWS[1:])]),
    "unquoted.tsv": "".join("\t".join(row) + "\n" for row in ROWS),
    "twice.csv": delimited([*ROWS, *ROWS[:30]]),
    "day-first.csv": delimited(dated("%d/%m/%Y %H:%M")),
    "month-first.csv": delimited(dated("%m/%d/%y %I:%M %p")),
    "words.csv": delimited(dated("%b %d, %Y %H:%M")),
    "lines.jsonl": "\n\n".join(map(json.dumps, RECORDS)).encode("utf-16"),
    "array.json": json.dumps(RECORDS, indent=1),
    "packed.csv.gz": gzip.compress(delimited(ROWS).encode()),
    "table.parquet": lambda path: pq.write_table(pa.Table.from_pylist(RECORDS), path),
    "book.xlsx": workbook,
    "export.zip": zipped,
}


@pytest.mark.parametrize("file", SAVED)
def test_a_file_as_really_saved_gives_the_clean_corpus(load, file):
    assert load(SAVED[file], file).fingerprint == load(delimited(ROWS)).fingerprint


@given(
    st.lists(
        st.text(st.characters(codec="utf-8", categories=["L", "P", "Zs"]), min_size=1).filter(
            str.strip
        ),
        min_size=1,
        max_size=5,
    ),
    st.sampled_from(",;\t|"),
)
def test_any_text_survives_any_separator(tmp_path_factory, texts, separator):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    rows = [["speaker", "text"], *(["a", text.strip()] for text in texts)]
    path.write_text(delimited(rows, separator), "utf-8-sig")
    assert [m.text for m in table.read(exports.on_disk(path), Reading())] == [
        text.strip() for text in texts
    ]


def test_ids_and_texts_stay_what_they_are(load):
    corpus = load(delimited(ROWS), keep_names=True)
    assert sorted(corpus.speakers) == sorted(SPEAKERS) and corpus.handle("007") == "007"
    stored = pq.read_table(corpus.folder / "messages.parquet")["text"].to_pylist()
    assert stored == [row[2] for row in ROWS[1:]]


def test_pseudonyms_leave_no_name_in_the_corpus(load):
    rows = [
        HEADER,
        *(
            [f"m{r[0]}", r[1], "hi @user3, and @Stranger", r[3] and f"m{r[3]}", r[4]]
            for r in ROWS[1:]
        ),
    ]
    corpus = load(delimited(rows), follows="user1,user2\nUSER2,user1")
    stored = str([pq.read_table(file).to_pydict() for file in corpus.folder.glob("*.parquet")])
    assert not any(name in stored for name in ("user", "Stranger", "m17"))
    assert f"hi @{corpus.handle('user3')}, and @" in stored


def test_the_account_says_what_was_dropped_and_mended(load):
    odd = [
        ["a", "", "x", ""],
        ["b", "x", " ", ""],
        ["c", "x", "y", "gone"],
        ["d", "x", "y", "e"],
        ["e", "y", "z", "d"],
    ]
    load(delimited([*ROWS, *([*row, "2025-01-01"] for row in odd)]))
    assert (load.account.read, load.account.kept) == (405, 403)
    assert load.account.dropped == {"have no speaker": 1, "have no text": 1}
    assert load.account.links["answer a message that is not there"] == 1
    assert load.account.links["lost a link that led back to themselves"] == 1


def test_without_links_a_message_answers_the_one_before_unless_an_hour_has_passed(load):
    # Ten minutes pass between messages, so none are joined.
    rows = [HEADER, *messages()]
    for row in rows[1:]:
        minutes = (int(row[0]) - 1) % 20 * 10
        row[4] = f"{row[4][:11]}{10 + minutes // 60}:{minutes % 60:02}"
    unlinked = [[r[1], r[2], r[4]] for r in rows]
    assert load(delimited(unlinked)).fingerprint == load(delimited(ROWS)).fingerprint


def pair_rows(*columns):
    rows = messages(count=600)
    text = lambda row: f"{row[2]}, as number {row[0]} of many"  # noqa: E731
    found = [
        {
            "speaker": c[1],
            "query": text(b),
            "response": text(c),
            "query_speaker": b[1],
            "context": json.dumps([text(a)]),
        }
        for a, b, c in zip(rows, rows[1:], rows[2:], strict=False)
        if b[1] != c[1]
    ]
    return [columns, *([row[column] for column in columns] for row in found)]


def test_a_pair_table_has_a_pair_for_each_row(load):
    rows = pair_rows("speaker", "query", "response", "query_speaker", "context")
    corpus = load(delimited(rows))
    assert len(corpus.pairs.speaker) + corpus.withheld_pairs == len(rows) - 1
    assert len(corpus.graph.edges) and corpus.pairs.turns.max() == 1


def test_a_corpus_without_a_graph_says_so_leaks_nothing_and_runs(load, capsys):
    corpus = load(delimited(pair_rows("speaker", "query", "response")))
    held_out = {pair.response for s in corpus.newcomers for pair in corpus.held_out(s)}
    assert not len(corpus.graph.edges) and held_out.isdisjoint(
        corpus.texts(corpus.training_messages())
    )
    assert main(["inspect", "--corpus=mine"]) == 0 and "has no graph" in capsys.readouterr().out
    for name in ("pcm-ta", "vhucm-f-sn", "friend-memory"):
        train(corpus, name, steps=2)
        assert main(["evaluate", "--corpus=mine", f"--system={name}"]) == 0


def test_chinese_goes_from_import_to_metrics_and_marks(load):
    from core.analysis.marks import Overlaps

    corpus = load(delimited([HEADER, *messages(CHINESE)]).encode("gb18030"))
    speaker = corpus.newcomers[0]
    pairs, newcomer = corpus.held_out(speaker), corpus.newcomer(speaker, friends="none", shots=0)
    assert all(pair.response.split()[0] in CHINESE for pair in pairs)
    found = scores.on_text(corpus, [speaker], [newcomer], [[pair.response] for pair in pairs])
    assert found["bleu"][:, 0, 3].min() > 0  # runs of four characters match
    marks = Overlaps(corpus, newcomer)("想吃火锅了", "我们去吃火锅吧")
    assert "".join(mark.text for mark in marks if mark.kind == "query") == "吃火锅"


def test_a_corpus_too_small_is_told_which_shots_would_do(load):
    assert not load(delimited(ROWS), shots=40).has_split
    shots = int(re.search(r"12 speakers reply.*--shots (\d+) would do", load.account.notes[-1])[1])
    assert load(delimited(ROWS), shots=shots).newcomers
    assert not load(delimited(ROWS), shots=shots + 1).has_split


def test_a_page_can_call_the_options_in_an_account_by_its_own_labels(home):
    export = exports.in_memory([("a.csv", delimited(ROWS).encode())])
    target = Target("labelled", 40, replace=True, spell=lambda option: option.value or "“Shots”")
    assert re.search(
        r"lower “Shots”: \d+ would do", import_files(export, target, Options()).notes[-1]
    )


def test_follows_make_the_graph_and_a_one_way_list_is_asked_about(load):
    ring = "".join(f"{a};{b}\n" for a, b in pairwise(SPEAKERS))
    with pytest.raises(UserError, match="--undirected"):
        load(delimited(ROWS), follows=ring)
    corpus = load(
        delimited(ROWS), follows=f"Follower;Followed\n{ring}", undirected=True, keep_names=True
    )
    ends = [[SPEAKERS.index(corpus.speakers[n]) for n in edge] for edge in corpus.graph.edges]
    assert len(ends) > 8 and all(abs(a - b) == 1 for a, b in ends)


def test_columns_can_be_mapped(home, tmp_path, ask):
    (path := tmp_path / "chat.csv").write_text(
        delimited([["id", "Who", "Said", "reply_to", "time"], *ROWS[1:]]), "utf-8"
    )
    flags = ["--column", "speaker=who", "--column", "text=Said", "--shots=3"]
    assert ask("import", str(path), "--name=mine", *flags)["report"]["kept"] == 400
    assert main(["import", str(path), "--name=mine", *flags]) == 1  # it is not replaced unasked


REFUSED = {
    "It has: Who, Said": ("a.csv", "Who,Said\na,b"),
    "can be read two ways": ("a.csv", delimited(dated("%d/%m/%Y")[:99])),
    "'soon' in row 2 of a.csv is not a time": ("a.csv", "speaker,text,time\na,b,soon"),
    "Row 2 of a.csv has more cells": ("a.csv", "speaker,text\na,well, maybe"),
    "Line 3 of a.csv has a stray quote": ("a.csv", 'speaker,text\na,b\na,"oh\nb,no'),
    "rounded by a spreadsheet": ("a.csv", "speaker,text\n1.23457E+17,b"),
    "Two different messages have the id 1": ("a.csv", "id,speaker,text\n1,a,b\n1,c,d"),
    "over 100,000 characters": ("a.csv", "speaker,text\na," + "b" * (pipeline.MAX_CHARACTERS + 1)),
    "a.jsonl nests deeper": ("a.jsonl", '{"a":' * 10**5),
    "a.json nests deeper": ("a.json", "[" * 10**6),
    "Line 2 of a.jsonl is not JSON": ("a.jsonl", '{"speaker": "a", "text": "b"}\n{"spe'),
    "Can't unpack": ("a.zip", "PK"),
    "Can't unpack chat.csv.*password": ("a.zip", with_password),
    "as Parquet": ("a.parquet", "PAR1"),
    "Can't tell the format": ("a.pdf", "%PDF"),
    "not laid out as a discord export": ("a.json", '{"guild": 1, "channel": 1, "messages": [1]}'),
    "over 500 times its size": ("a.zip", lambda path: zipped(path, "a.csv", b"0" * (10**8 + 1))),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_bad_file_is_named_and_leaves_nothing_behind(load, home, message):
    file, content = REFUSED[message]
    before = sorted(home.rglob("*"))
    with pytest.raises(UserError, match=message.replace("+", r"\+")):
        load(content, file)
    assert sorted(home.rglob("*")) == before and stored_corpora() == ["town"]


def test_an_archive_is_read_in_place_so_no_kill_can_leave_it_on_disk(load, tmp_path, monkeypatch):
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    on_disk, tidy = [], pipeline.tidy

    def watched(text):
        on_disk.extend(temporary.iterdir())
        return tidy(text)

    monkeypatch.setattr(pipeline, "tidy", watched)
    load(lambda path: zipped(path, f"../../..{tmp_path}/escaped.csv"), "a.zip")
    assert load.account.kept == 400 and not on_disk and not (tmp_path / "escaped.csv").exists()


def test_a_later_member_can_be_spoken_as_without_training_again(home, ask):
    town = load_corpus("town")
    train(town, steps=2)
    friends = [town.handle(speaker) for speaker in town.training_speakers[:2]]
    ask(
        "member",
        "Zoë B",
        "--corpus=town",
        "--reply=hi => ahoy, me@example.com",
        "--reply=aye",
        "--friends",
        *friends,
    )
    grown = load_corpus("town")
    assert (grown.fingerprint, grown.newcomers) == (town.fingerprint, town.newcomers)
    newcomer = grown.newcomer("zoë b")
    assert [(p.query, p.response) for p in newcomer.support] == [
        ("hi", "ahoy, [email]"),
        ("", "aye"),
    ]
    assert newcomer.friends == town.training_speakers[:2]
    expected = load_system(town).persona(newcomer).reply("hello")
    assert ask("reply", "--corpus=town", "--speaker=Zoë B", "hello")["reply"] == expected
    assert main(["member", "zoë b", "--corpus=town", "--reply=again"]) == 1
    ask("member", "Zoë B", "--corpus=town", "--remove")
    assert load_corpus("town").speakers == town.speakers
