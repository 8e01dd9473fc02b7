"""Which column of a table is which, and what becomes of several tables."""

import io
import json
import re

import openpyxl
import pytest

from friendshot import UserError
from tests.importing.exports import prepared, turns

# Two threads, whose messages take turns in the file.
SAID = [[f"{100 + n}", f"s{n % 3}", f"m{n}", f"{98 + n}" if n > 1 else ""] for n in range(12)]
THREADED = [(f"s{n % 3}", f"m{n}", f"m{n - 2}" if n > 1 else None) for n in range(12)]


@pytest.mark.parametrize(
    ("id", "link"),
    [
        ("tweet_id", "in_response_to_tweet_id"),
        ("status_id", "in_reply_to_status_id"),
        ("Message ID", "ReplyToMessageId"),
        ("msg_id", "reply_to_msg_id"),
        ("comment_id", "parent_comment_id"),
        ("id", "Replied to"),
    ],
)
def test_links_are_found_under_their_common_names(id, link):
    assert turns(prepared({"a.csv": [[id, "author", "text", link], *SAID]})) == THREADED


def test_links_to_the_answers_are_not_taken_for_links_to_the_question():
    header = ["response_tweet_id", "tweet_id", "author_id", "text", "in_response_to_tweet_id"]
    found = prepared({"a.csv": [header, *([int(row[0]) + 2, *row] for row in SAID)]})
    assert turns(found) == THREADED and found.account.unused_columns == ["response_tweet_id"]


@pytest.mark.parametrize("id", ["id", "#"])
def test_a_column_that_looks_like_links_is_asked_about(id):
    files = {"a.csv": [[id, "author", "text", "Antwort auf"], *SAID]}
    with pytest.raises(UserError, match=r"“Antwort auf”.*links.*--column reply_to=antwortauf"):
        prepared(files)
    assert turns(prepared(files, columns={"reply_to": "antwortauf", "id": id})) == THREADED
    assert "Antwort auf" in prepared(files, columns={"reply_to": "none"}).account.unused_columns


@pytest.mark.parametrize("cell", ["2024-03-14 18:0{}", "1710439{}00", "18:0{}"])
def test_a_column_that_looks_like_times_is_asked_about(cell):
    rows = [["speaker", "text", "Kiedy"], *([f"s{n}", f"m{n}", cell.format(9 - n)] for n in (1, 2))]
    with pytest.raises(UserError, match=r"“Kiedy”.*--column time=kiedy"):
        prepared({"a.csv": rows})
    assert turns(prepared({"a.csv": rows}, columns={"time": "Kiedy"}))[1] == ("s1", "m1", "m2")


def test_a_column_named_like_links_is_asked_about_though_its_first_rows_lead_nowhere():
    with pytest.raises(UserError, match=r"“orig_parent_id”.*links"):
        prepared({"a.csv": "id,speaker,text,orig_parent_id\n1,a,b,9000"})


def test_reddits_comments_in_a_table_keep_their_links():
    rows = "id,author,body,parent_id\na,x,hi,t3_z\nb,y,yo,t1_a\nc,z,[removed],t1_a"
    found = prepared({"a.csv": rows})
    assert turns(found) == [("x", "hi", None), ("y", "yo", "hi")]


def test_other_columns_are_named_and_not_asked_about():
    header = ["", "id", "speaker", "text", "likes", "day", "status", "Index"]
    rows = [[n, n + 1, f"s{n % 3}", f"m{n}", n * 7 % 5, n // 9, "sent", n] for n in range(60)]
    account = prepared({"a.csv": [header, *rows]}).account
    assert account.unused_columns == ["column 1", "likes", "day", "status", "Index"]
    assert account.lines()[-1].startswith("Did not use these columns: “column 1”, “likes”, “day”")


def test_a_key_that_only_late_records_have_is_a_column_too():
    records = [{"id": n, "speaker": f"s{n}", "text": f"m{n}"} for n in range(1100)]
    records[-1] |= {"reply_to": 5, "mood": "fine"}
    found = prepared({"a.jsonl": "\n".join(map(json.dumps, records))})
    assert turns(found)[-1][2] == "m5" and found.account.unused_columns == ["mood"]


def test_names_beside_an_id_are_hidden_in_mentions():
    rows = [
        ["user_id", "Username", "Display name", "text"],
        ["11", "ada_q", "Ada Quill", "hi @bruno77 and @Bruno Vale"],
        ["12", "bruno77", "Bruno Vale", "thanks@Ada Quill"],
    ]
    first, second = prepared({"a.csv": rows}, keep_names=False).turns["text"].to_pylist()
    assert re.fullmatch(r"hi (@\w+-\w+-\d\d) and \1", first)
    assert re.fullmatch(r"thanks@\w+-\w+-\d\d", second)


@pytest.mark.parametrize("slip", ["Zoé\xa0B", "Zoe\u0301 B", "Zoé  B\u200e", "ZOÉ B", "Zoé B."])
def test_a_slip_does_not_make_a_second_speaker(slip):
    rows = [["speaker", "text"], *([name, "hi"] for name in ["Zoé B", "x"] * 3 + [slip])]
    assert prepared({"a.csv": rows}).turns["speaker"].unique().to_pylist() == ["Zoé B", "x"]


def test_ids_that_differ_in_case_and_are_both_in_use_stay_apart():
    found = prepared({"a.csv": [["speaker", "text"], *([id, "hi"] for id in ["aB", "Ab"] * 3)]})
    assert found.turns["speaker"].unique().to_pylist() == ["aB", "Ab"]
    assert any("Kept apart" in note for note in found.account.notes)


def test_two_texts_under_one_id_are_refused():
    with pytest.raises(UserError, match="Two different messages have the id 1"):
        prepared({"a.csv": "id,speaker,text\n1,a,b\n1,a,c"})


def room(name, first=1):
    rows = [[first, "a", f"{name}?", ""], [first + 1, "b", f"{name}!", first]]
    return [["id", "speaker", "text", "reply_to"], *rows]


def test_files_that_count_their_messages_afresh_are_kept_apart():
    found = turns(prepared({"a.csv": room("x"), "b.csv": room("y")}))
    assert found == [("a", "x?", None), ("b", "x!", "x?"), ("a", "y?", None), ("b", "y!", "y?")]


def test_files_that_share_their_ids_may_overlap_and_link_to_each_other():
    found = prepared({"a.csv": room("x"), "b.csv": [*room("x"), [3, "c", "late", 1]]})
    assert turns(found) == [("a", "x?", None), ("b", "x!", "x?"), ("c", "late", "x?")]


def test_every_sheet_with_messages_is_read():
    book, saved = openpyxl.Workbook(), io.BytesIO()
    for name in "xy":
        sheet = book.create_sheet(name)
        for row in room(name):
            sheet.append(row[1:3])
    book.save(saved)
    found = turns(prepared({"book.xlsx": saved.getvalue()}))
    assert [parent for _, _, parent in found] == [None, "x?", None, "y?"]


def test_discords_csv_loses_its_notices_and_deleted_accounts():
    said = [("1", "hi"), ("2", "Pinned a message."), ("2", "yo"), ("456226577798135808", "gone")]
    header = ["AuthorID", "Author", "Date", "Content", "Attachments", "Reactions"]
    rows = [[id, f"n{id}", "2024-03-14T18:00:00.0000000+01:00", text, "", ""] for id, text in said]
    assert turns(prepared({"a.csv": [header, *rows]})) == [("1", "hi", None), ("2", "yo", "hi")]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_encoding_is_told_from_an_accent_far_into_the_file(encoding):
    content = "speaker,text\n" + f"a,{'plain ' * 10_000}\nb,ok\n" * 6 + "c,café crème\n"
    found = prepared({"a.csv": content.encode(encoding)})
    assert turns(found)[-1][1] == "café crème"
    assert ("Windows-1252" in found.account.notes[-1]) == (encoding == "cp1252")


def test_a_json_table_is_read_in_its_code_page_too():
    content = '{"speaker": "a", "text": "très bien à demain"}'.encode("cp1252")
    assert turns(prepared({"a.jsonl": content})) == [("a", "très bien à demain", None)]


def test_the_encoding_can_be_named():
    content = "speaker,text\na,καλημέρα\n".encode("cp1253")
    assert turns(prepared({"a.csv": content}, encoding="cp1253")) == [("a", "καλημέρα", None)]


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1252", "café"),
        ("cp1252", "¿qué tal mañana?"),
        ("cp1252", "più tardi, perché no"),
        ("cp1252", "på lørdag"),
        ("cp1252", "it costs £5"),
        ("cp1250", "wróciłem z działki"),
        ("cp1251", "привет как дела"),
        ("cp1253", "καλημέρα σε όλους"),
        ("cp1254", "günaydın, nasılsın"),  # noqa: RUF001
        ("cp949", "안녕하세요 반갑습니다"),
        ("cp932", "こんにちは、元気ですか"),
        ("gbk", "今天天气很好"),
        ("cp950", "今天天氣很好"),
        ("mac-roman", "très bien à demain"),
        ("mac-roman", "schöne Grüße, ich wäre für später"),
        ("cp850", "très bien à demain"),
        ("cp866", "привет как дела"),
        ("koi8-r", "привет как дела"),
    ],
)
@pytest.mark.parametrize("count", [1, 50])
def test_a_table_from_excel_is_read_in_its_countrys_code_page(encoding, text, count):
    content = "speaker;text\n" + "a;see you later\n" * 200 + f"b;{text}\n" * count
    assert turns(prepared({"a.csv": content.encode(encoding)}))[-1][1].startswith(text)


def test_a_tables_bad_byte_garbles_nothing_else_and_an_unknown_encoding_is_refused():
    content = "speaker,text\na,très bien à demain\n"
    damaged = content.encode() + b"b,sh\xf0ort"
    assert turns(prepared({"a.csv": damaged}))[1] == ("b", "sh\ufffdort", "très bien à demain")
    with pytest.raises(UserError, match="--encoding"):
        prepared({"a.csv": "speaker,text\na,καλημέρα σε όλους\n".encode("cp737")})
