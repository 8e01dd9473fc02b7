"""Each service's export, in a few invented messages that have its traps."""

import json
import sqlite3
from contextlib import closing

import pytest
import zstandard

from core.importing.reading import Fate
from friendshot import UserError
from tests.importing.exports import prepared, turns


def written(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content), "utf-8")
    return path


def read(path, format):
    """The turns, and how many messages were dropped."""
    found = prepared(path)
    assert found.account.format == format
    return turns(found), sum(found.account.dropped.values())


@pytest.mark.parametrize("old", [False, True])
def test_convokit(tmp_path, old):
    keys = (
        ["id", "user", "root", "reply_to"]
        if old
        else ["id", "speaker", "conversation_id", "reply-to"]
    )
    said = [
        ("1", "007", "1", None, "hi"),
        ("2", "b", "1", "1", "yo"),
        ("3", "[deleted]", "1", "2", "x"),
    ]
    records = [dict(zip([*keys, "text"], row, strict=True)) | {"timestamp": None} for row in said]
    if old:
        written(tmp_path / "utterances.json", records)
    else:
        (tmp_path / "utterances.jsonl").write_text("\n".join(map(json.dumps, records)))
    written(tmp_path / "speakers.json", {})
    assert read(tmp_path, "convokit") == ([("007", "hi", None), ("b", "yo", "hi")], 1)


def test_reddit(tmp_path):
    def comment(id, author, body, parent, time):
        return {
            "id": id,
            "author": author,
            "body": body,
            "parent_id": parent,
            "link_id": "t3_z",
            "created_utc": time,
        }

    comments = [
        comment("z", "b", "fish &amp; chips", "t3_z", "20"),  # a comment can share a post's id
        comment("a1", "c", "yes", "t1_z", 30),
        comment("a2", "d", "no", int("a1", 36), "100"),
        comment("a3", "[deleted]", "gone", "t1_z", 40),
        comment("a4", "e", "[removed]", "t1_z", 40),
        comment("a5", "AutoModerator", "rules", "t3_z", 40),
    ]
    wide = zstandard.ZstdCompressionParameters(window_log=31, hash_log=10, chain_log=10)
    with zstandard.open(
        tmp_path / "RC_2024-01.zst", "wt", zstandard.ZstdCompressor(compression_params=wide)
    ) as file:
        file.write("\n".join(map(json.dumps, comments)))
    written(
        tmp_path / "RS.jsonl",
        {"id": "z", "author": "a", "title": "Lunch?", "selftext": "Now", "created_utc": 10},
    )
    expected = [
        ("a", "Lunch? Now", None),
        ("b", "fish & chips", "Lunch? Now"),
        ("c", "yes", "fish & chips"),
        ("d", "no", "yes"),
    ]
    assert read(tmp_path, "reddit") == (expected, 3)


def test_slack(tmp_path):
    users = [
        {"id": "U1", "name": "ann", "profile": {"display_name": "Ann L"}},
        {"id": "B", "is_bot": True},
    ]
    written(tmp_path / "org_users.json", users)
    first = [
        {
            "user": "U1",
            "text": "see <https://example.com|this> &amp; <!here>",
            "ts": "10.1",
            "thread_ts": "10.1",
        },
        {"user": "U2", "text": "one", "ts": "20.1", "thread_ts": "10.1"},
        {"user": "U3", "text": "hi <@U1>", "ts": "30.1"},
        {"user": "U4", "subtype": "channel_join", "text": "joined", "ts": "40.1"},
        {"user": "B", "text": "beep", "ts": "50.1"},
        {"text": "nobody", "ts": "60.1"},
    ]
    later = [
        {
            "user": "U3",
            "subtype": "thread_broadcast",
            "text": "two",
            "ts": "90000.1",
            "thread_ts": "10.1",
        }
    ]
    written(tmp_path / "general" / "1970-01-01.json", first)
    written(tmp_path / "general" / "1970-01-02.json", later)
    written(
        tmp_path / "random" / "1970-01-01.json", [{"user": "U2", "text": "elsewhere", "ts": "35.1"}]
    )
    root = "see this & @here"
    expected = [
        ("U1", root, None),
        ("U2", "one", root),
        ("U3", "hi @Ann L", root),
        ("U2", "elsewhere", None),
        ("U3", "two", "one"),
    ]
    assert read(tmp_path, "slack") == (expected, 3)


def test_discord(tmp_path):
    def message(id, author, content, kind="Default", bot=False, **more):
        who = {"id": author, "name": f"n{author}", "nickname": "Nick", "isBot": bot}
        return {
            "id": id,
            "type": kind,
            "timestamp": f"2024-01-01T10:0{id}:00.5+01:00",
            "content": content,
            "author": who,
        } | more

    said = [
        message("1", "10", "first"),
        message("2", "20", "second"),
        message("3", "30", "third", "Reply", reference={"messageId": "1"}),
        message("4", "10", "passed on", reference={"type": "Forward", "messageId": "2"}),
        message("5", "40", "beep", bot=True),
        message("6", "456226577798135808", "gone"),
        message("7", "10", "Pinned a message.", "ChannelPinnedMessage"),
    ]
    path = written(
        tmp_path / "general.json", {"guild": {}, "channel": {"id": "5"}, "messages": said}
    )
    assert read(path, "discord") == (
        [("10", "first", None), ("20", "second", "first"), ("30", "third", "first")],
        4,
    )


@pytest.mark.parametrize("whole_account", [False, True])
def test_telegram(tmp_path, whole_account):
    def message(id, who, text, **more):
        facts = {"id": id, "type": "message", "date": "wrong", "date_unixtime": str(id)}
        return facts | {"from": who, "from_id": f"user{who}", "text": text} | more

    said = [
        message(1, "A", ["hi ", {"type": "mention_name", "text": "B", "user_id": "B"}]),
        message(2, "B", "second"),
        message(3, "C", "third", reply_to_message_id=1),
        message(4, "A", "other chat", reply_to_message_id=2, reply_to_peer_id="channel9"),
        message(5, "B", "passed on", forwarded_from=None),
        message(6, None, "gone"),
        {"id": 7, "type": "service", "text": ""},
        {"id": 8, "type": "unsupported"},
    ]
    chat = {"name": "Club", "type": "private_group", "id": 77, "messages": said}
    path = written(
        tmp_path / "result.json",
        {"about": "", "chats": {"list": [chat]}} if whole_account else chat,
    )
    expected = [
        ("userA", "hi @B", None),
        ("userB", "second", "hi @B"),
        ("userC", "third", "hi @B"),
        ("userA", "other chat", None),
    ]
    assert read(path, "telegram") == (expected, 4)


def test_weibo(tmp_path):
    comments = [
        ("10", "1", "10", "b", "小明", '好看<span><img alt=[笑] src="x"></span>'),
        ("11", "1", "10", "c", "小红", "同意"),
        ("100", "1", "10", "b", "小明", "回复<a href='/n/小红'>@小红</a>:谢谢"),
        ("12", "1", "12", "", "", "无名"),
    ]
    with closing(sqlite3.connect(tmp_path / "weibodata.db")) as database, database:
        database.execute("PRAGMA journal_mode = WAL")
        database.execute("CREATE TABLE weibo (id, user_id, screen_name, text)")
        database.execute("INSERT INTO weibo VALUES ('1', 'a', '博主', '新电影')")
        database.execute(
            "CREATE TABLE comments (id, weibo_id, root_id, user_id, user_screen_name, text)"
        )
        database.executemany("INSERT INTO comments VALUES (?, ?, ?, ?, ?, ?)", comments)
    expected = [
        ("a", "新电影", None),
        ("b", "好看[笑]", "新电影"),
        ("c", "同意", "好看[笑]"),
        ("b", "谢谢", "同意"),
    ]
    assert read(tmp_path / "weibodata.db", "weibo") == (expected, 1)


def test_reddits_other_ways_to_remove_and_to_pad_a_comment(tmp_path):
    bodies = [
        "[ Removed by Reddit ]",
        "one\n\n&amp;#x200B;\n\ntwo",
        "&#x200B;",
        "[removed] is rude",
    ]
    said = [
        {"id": f"c{n}", "author": "a", "body": body, "parent_id": "t3_z", "link_id": "t3_z"}
        for n, body in enumerate(bodies)
    ]
    expected = [("a", "one two", None), ("a", "[removed] is rude", None)]
    assert read(written(tmp_path / "RC.json", said), "reddit") == (expected, 2)


def test_slacks_comments_on_a_file_are_speech(tmp_path):
    upload = "<@U1|ann> uploaded a file: <https://example.org/f|plan.png> and commented: look"
    said = [
        {"user": "U1", "subtype": "file_share", "text": upload, "file": {"id": "F"}, "ts": "1.0"},
        {"user": "U3", "text": "lunch?", "ts": "2.0"},
        {
            "subtype": "file_comment",
            "text": "<@U2> commented on a file: nice",
            "comment": {"user": "U2", "comment": "nice"},
            "file": {"id": "F"},
            "ts": "3.0",
        },
    ]
    written(tmp_path / "general" / "1970-01-01.json", said)
    expected = [("U1", "look", None), ("U3", "lunch?", "look"), ("U2", "nice", "look")]
    assert read(tmp_path, "slack") == (expected, 0)


def discord_channel(id, *said):
    messages = [
        {"id": n, "type": kind, "timestamp": f"2024-01-0{n}", "content": text, "author": {"id": n}}
        for n, kind, text in said
    ]
    return {"guild": {}, "channel": {"id": id}, "messages": messages}


@pytest.mark.parametrize("opening", [("2", "21", ""), ("1", "Default", "seeds?")])
def test_a_discord_threads_first_message_answers_its_starter(tmp_path, opening):
    written(tmp_path / "a thread.json", discord_channel("1", opening, ("3", "Default", "beans")))
    written(tmp_path / "general.json", discord_channel("9", ("1", "Default", "seeds?")))
    assert read(tmp_path, "discord") == ([("1", "seeds?", None), ("3", "beans", "seeds?")], 1)


def test_an_edit_between_two_exports_and_an_odd_record_are_counted():
    exports = [discord_channel("9", ("1", "Default", text)) for text in ("teh", "the")]
    exports[0]["messages"].append({"id": "2"})
    assert prepared({"a.json": exports[0], "b.json": exports[1]}).account.dropped == {
        "are not laid out as the format has them": 1,
        "are another wording of an earlier one": 1,
    }


def telegram_chat(*links):
    said = [
        {"id": id, "type": "message", "date": f"2024-01-01T10:{id}", "text": f"m{id}"}
        | {"from": f"U{id}", "from_id": f"user{id}", "reply_to_message_id": link}
        for id, link in enumerate(links, start=10)
    ]
    openings = [{"id": id, "type": "service", "action": "topic_created"} for id in (1, 2)]
    return {"type": "private_supergroup", "id": 7, "messages": [*openings, *said]}


def test_telegrams_topics_do_not_mix():
    found = turns(prepared({"result.json": telegram_chat(1, 2, 1, 11, None, 2)}))
    assert [parent for _, _, parent in found] == [None, None, "m10", "m11", None, "m13"]


def typed(format, type):
    """An export in which the second of two messages has this type."""
    if format == "discord":
        return {"a.json": discord_channel("9", ("1", "Default", "m10"), ("2", type, "m11"))}
    if format == "telegram":
        chat = telegram_chat(None, None)
        return {
            "result.json": chat
            | {"messages": [chat["messages"][2], chat["messages"][3] | {"type": type}]}
        }
    said = [{"user": f"U{n}", "text": f"m{n}", "ts": f"{n}.0"} for n in (10, 11)]
    return {
        "users.json": "[]",
        "1970-01-01.json": json.dumps([said[0], said[1] | {"subtype": type}]),
    }


def full_width(word):
    return "".join(chr(ord(letter) + 0xFEE0) for letter in word)


@pytest.mark.parametrize("spelt", [str, str.upper, " {}. ".format, full_width])
@pytest.mark.parametrize(
    ("format", "type", "fate"),
    [
        ("discord", "Reply", None),
        ("discord", "19", None),
        ("discord", "GuildMemberJoin", Fate.EVENT),
        ("discord", "8", Fate.EVENT),
        ("discord", "Whisper", Fate.UNKNOWN_TYPE),
        ("telegram", "message", None),
        ("telegram", "service", Fate.EVENT),
        ("telegram", "unsupported", Fate.UNKNOWN_TYPE),
        ("slack", "me_message", None),
        ("slack", "channel_join", Fate.EVENT),
        ("slack", "whisper", Fate.UNKNOWN_TYPE),
    ],
)
def test_a_message_of_any_type_is_read_or_else_counted_and_named(format, type, fate, spelt):
    ready = prepared(typed(format, spelt(type)))
    assert ready.turns["text"].to_pylist() == (["m10"] if fate else ["m10", "m11"])
    assert ready.account.dropped == ({fate: 1} if fate else {})
    assert ready.account.examples == ({fate: {spelt(type).strip(): 1}} if fate else {})


@pytest.mark.parametrize("type", ["reply.", 19])
def test_a_discord_reply_from_another_channel_is_no_forward(type):
    export = typed("discord", type)
    export["a.json"]["messages"][1]["reference"] = {"messageId": "1", "channelId": "8"}
    assert turns(prepared(export))[1] == ("2", "m11", "m10")


@pytest.mark.parametrize(("type", "kept"), [("CALL.", ["hi"]), ("Whisper", ["hi", "psst"])])
def test_messenger_drops_a_call_however_it_is_spelt_and_reads_an_unknown_type(type, kept):
    said = [
        {"sender_name": "Bo", "timestamp_ms": 1710439260000, "content": "psst", "type": type},
        {"sender_name": "Cy", "timestamp_ms": 1710439200000, "content": "hi"},
    ]
    assert prepared({"message_1.json": {"messages": said}}).turns["text"].to_pylist() == kept


def test_attachments_do_not_hide_what_a_folder_is(tmp_path):
    written(tmp_path / "result.json", telegram_chat(None, None))
    written(tmp_path / "files" / "general.json", discord_channel("9", ("1", "Default", "no")))
    for name in ("a.xml", "a.json", "2024-01-01.json", "a.db", "a.zip", "messages.html"):
        (tmp_path / "files" / name).write_bytes(b"\0\xff")
    assert read(tmp_path, "telegram") == ([("user10", "m10", None), ("user11", "m11", "m10")], 2)
    assert "2024-01-01.json, a.json, general.json" in prepared(tmp_path).account.notes[0]


def test_messenger(tmp_path):
    def escaped(text):
        return text.encode().decode("latin-1")

    def part(*said, thread="inbox/club_1"):
        messages = [
            {"sender_name": escaped(name), "timestamp_ms": 1710439200000 + 1000 * second}
            | ({"content": escaped(text)} if text else {})
            | dict(*more)
            for second, name, text, *more in reversed(said)
        ]
        return {"participants": [{"name": "Bo"}], "messages": messages, "thread_path": thread}

    older = part((1, "Zoë Ł", "café 🙂"), (2, "Bo Li", "Bo named the group Club."))
    newer = part(
        (3, "Bo Li", "你好"),
        (3, "Bo Li", "again"),
        (4, "Zoë Ł", "Reacted 😆 to your message "),
        (5, "Zoë Ł", "The call ended.", {"call_duration": 9}),
        (6, "Zoë Ł", "You sent me the wrong one."),
        (7, "Bo Li", None, {"photos": [{"uri": "a.jpg"}]}),
        (8, "Bo Li", "Bo sent an attachment."),
        (9, "Bo Li", None, {"is_unsent": True}),
        (10, "Facebook user", "gone"),
        (11, "Zoë Ł", "wow"),
    )
    written(tmp_path / "inbox" / "club_1" / "message_1.json", newer)
    written(tmp_path / "inbox" / "club_1" / "message_2.json", older)
    written(tmp_path / "inbox" / "cy" / "message_1.json", part((12, "Cy", "psst"), thread="cy"))
    written(tmp_path / "autofill_information.json", {"autofill_information_v2": {}})
    expected = [
        ("Zoë Ł", "café 🙂", None),
        ("Bo Li", "你好 again", "café 🙂"),
        ("Zoë Ł", "You sent me the wrong one.", "你好 again"),
        ("Zoë Ł", "wow", None),
        ("Cy", "psst", None),
    ]
    assert read(tmp_path, "messenger") == (expected, 7)


def test_messengers_encrypted_chats(tmp_path):
    said = [
        {"isUnsent": False, "media": [], "senderName": name, "text": text, "timestamp": time}
        for name, text, time in [("Zoë", "Ã©", 1710439200000), ("Bo", "yes", 1710439201000)]
    ]
    path = written(tmp_path / "Bo_1.json", {"participants": ["Zoë", "Bo"], "messages": said})
    assert read(path, "messenger") == ([("Zoë", "Ã©", None), ("Bo", "yes", "Ã©")], 0)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["messages.html"], "Telegram's HTML export.*JSON"),
        (["messages.html", "files/a.csv"], "Telegram's HTML export.*JSON"),
        (["inbox/a/message_1.html"], "Messenger's HTML export.*JSON"),
        (["msgstore.db.crypt15"], "Export chat"),
        (["chat.html"], "is a web page.*JSON"),
    ],
)
def test_an_export_that_is_not_read_is_told_what_to_export_instead(tmp_path, names, message):
    for name in names:
        written(tmp_path / name, "<html>")
    with pytest.raises(UserError, match=message):
        prepared(tmp_path)


def thread(*said):
    """The texts that are kept of a Messenger thread, in which a minute passes between messages."""
    messages = [
        {"sender_name": name, "timestamp_ms": 1710439200000 + 60_000 * n, "content": escaped}
        for n, (name, text) in enumerate(said)
        for escaped in [text.encode(errors="surrogateescape").decode("latin-1")]
    ]
    found = prepared({"message_1.json": {"participants": [], "messages": messages[::-1]}})
    return " | ".join(text for _, text, _ in turns(found))


@pytest.mark.parametrize(
    ("text", "times"),
    [
        ("Nora reacted 😆 to your message ", 1),
        ("sunflower liked a message", 1),
        ("Nora started a video chat", 1),
        ("Nora Quist hat mit 😆 auf deine Nachricht reagiert", 1),
        ("nora.q_77 a aimé un message", 1),
        ("Nora hat eine Nachricht geliked", 3),
        ("Nora hat mit 😆 auf deine Nachricht reagiert. ", 1),
        ("Nora Quist hat die Gruppe verlassen.", 1),
        ("nora.q_77 polubiła wiadomość", 1),
        ("Użytkownik Nora Quist polubił wiadomość", 3),
        ("Le gustó un mensaje", 1),
        ("xx_sun_9 polubiła wiadomość", 3),
        ("Noraさんがメッセージに「いいね」しました", 3),
    ],
)
def test_messengers_notices_open_with_their_sender(text, times):
    assert thread(("Bo", "one"), *[("Nora Quist", text)] * times, ("Cy", "two")) == "one | two"


@pytest.mark.parametrize(
    ("text", "times"),
    [
        ("ok", 100),
        ("see you there", 100),
        ("Bo said so", 5),
        ("Nora needs more tea", 1),
        ("Nora Quist here and new to this", 1),
        ("Nora 🌱 grows beans", 1),
        ("yes Nora sent a photo", 1),
        ("she liked a message", 1),
        ("example.org has the seeds", 1),
        ("très 🌱 (really)", 1),
    ],
)
def test_speech_on_messenger_stays_however_often_it_is_said(text, times):
    assert thread(*[("Nora Quist", text), ("Cy", "k")] * times).count(text) == times


def test_an_edit_on_instagram_takes_the_place_of_its_first_wording():
    said = [("Ann", "bring teh trowel"), ("Bo", "why"), ("Ann", "bring the trowel (bearbeitet)")]
    assert thread(*said, ("Cy", "fine (edited)")) == "bring the trowel | why | fine"


def test_a_bad_byte_in_messengers_escapes_garbles_nothing_else():
    assert thread(("Ann", "très \udcf0 bien 🌱")) == "très \ufffd bien 🌱"


def test_a_messenger_file_whose_escapes_were_mended_is_read_as_it_is():
    said = [{"sender_name": "Zoë", "timestamp_ms": 1710439200000, "content": "déjà à l'été"}]
    found = prepared({"message_1.json": {"participants": [], "messages": said}})
    assert turns(found) == [("Zoë", "déjà à l'été", None)]


@pytest.mark.parametrize(
    ("name", "content", "what"),
    [
        ("a.txt", "[2026-03-14 09:01:00] <tess> hi\n[2026-03-14 09:02:00] <bo> tess: hi\n", "IRC"),
        ("a.log", "--- Log opened Sat\n09:01 -!- bo has joined\n09:02 < tess> hi\n", "IRC"),
        ("a.txt", "Mar 14 09:01:00 <tess>\thi\nMar 14 09:02:00 <bo>\tyo\n", "IRC"),
        ("a.txt", "2026-03-14 09:01:00\ttess\tbo: hi\n" * 2, "IRC"),
        ("a.txt", "Sat, Mar 14, 2026, 09:01:00 - tess: hi\n" * 2, "Matrix"),
        ("a.txt", "1 hi\thello\n2 and you\tfine\n", "PersonaChat"),
        ("a.csv", "sender,content\na,\"{'msgtype': 'm.text', 'body': 'hi'}\"", "“content”"),
        ("a.yml", "- - hi\n  - hello\n", "no reader"),
        ("a.json", {"messages": [{"type": "m.room.message", "content": {"body": "hi"}}]}, "Matrix"),
        ("inbox", "From a@example.org Sat Mar 14 09:01:00 2026\nFrom: a\n\nhi\n", "mbox"),
        ("a.jsonl", {"conversations": [{"from": "human", "value": "hi"}]}, "ShareGPT"),
        ("a.jsonl", {"messages": [{"role": "user", "content": "hi"}]}, "ShareGPT"),
        ("a.txt", "1 your persona: i dig.\n2 hi\thello\n", "PersonaChat"),
        ("a.json", {"train": [{"personality": ["i dig ."], "utterances": []}]}, "PersonaChat"),
        ("a.jsonl", {"speaker": "a", "content": {"parts": ["hi"]}}, "“content” in a.jsonl"),
        ("a.jsonl", {"speaker": {"id": 1}, "text": "hi"}, "“speaker” in row 2"),
    ],
)
def test_a_format_with_no_reader_is_named_and_pointed_to_the_table_format(name, content, what):
    with pytest.raises(UserError, match=f"{what}.*Make it a table"):
        prepared({name: content})
