"""A group too small for a split, the people who are left out of it, and their real names."""

import json
import shlex

import pyarrow.parquet as pq
import pytest

from core.cli import main
from core.data.identities import Identities
from core.importing.sources import load_corpus, stored_corpora
from tests.importing.exports import delimited, group_chat

NAMES = ["Ivo Brandt", "Uma Sethi", "Remy Vale"]


@pytest.fixture
def command(home, tmp_path):
    """Saves a chat, or a table's rows, and gives the command that imports it as `club`."""

    def command(content):
        path = tmp_path / ("chat.txt" if isinstance(content, str) else "chat.csv")
        path.write_text(content if isinstance(content, str) else delimited(content), "utf-8")
        return ["import", str(path), "--name=club"]

    return command


@pytest.fixture
def club(command, ask):
    """Uma has the most replies."""
    ask(*command(group_chat(NAMES[:2])))
    return load_corpus("club")


def stored(home, name="club"):
    """All that the workspace holds of a corpus, in lower case."""
    tables = [pq.read_table(file).to_pydict() for file in home.glob(f"corpora/{name}/*.parquet")]
    names = [file.read_text() for file in home.glob(f"identities/{name}.json")]
    return str([tables, names]).lower()


def test_two_people_are_training_speakers_and_friends(club):
    assert club.training_speakers == club.speakers and not club.has_split
    assert (club.newcomers, club.validation_newcomers, club.withheld_pairs) == ((), (), 0)
    newcomer = club.newcomer("UMA SETHI")
    assert list(map(club.display_name, newcomer.friends)) == ["Ivo Brandt"]
    assert len(club.history("uma sethi")) == 30 and len(newcomer.support) == 10


def test_it_takes_one_reply_and_a_split_that_is_asked_for_is_not_given_up(command, ask, refusal):
    assert "Nobody replies" in refusal(*command(group_chat(NAMES[:1])))
    assert "Too little" in refusal(*command(group_chat(NAMES)), "--newcomers=2")
    assert ask(*command(group_chat(NAMES[:2], 2)))["training_speakers"] == 2


@pytest.mark.parametrize(
    "words",
    [
        *("train", "evaluate --system=random", "reproduce", "study create x"),
        *("results", "runs", "reply --system=pcm-ta hi"),
    ],
)
def test_a_command_that_needs_a_split_says_so_in_a_line(club, refusal, words):
    (line,) = refusal(*words.split(), "--corpus=club").splitlines()
    assert "club has no split" in line and "friendshot chat" in line


def test_a_reply_is_by_the_busiest_speaker_under_their_name(club, capsys):
    assert main(["reply", "--corpus=club", "--system=retrieve-own", "line 0"]) == 0
    assert capsys.readouterr().out == "Uma Sethi: line 1 by author1\n"


def test_an_export_has_no_query_set_and_no_name_and_imports_again(club, ask, tmp_path):
    written = ask("export", "--corpus=club", f"--out={tmp_path / 'out'}")
    assert (written["files"]["train.jsonl"], written["files"]["query.jsonl"]) == (59, 0)
    assert "no query set" in written["notes"][0]
    text = "".join(file.read_text() for file in (tmp_path / "out").iterdir())
    assert club.handle("Uma Sethi") in text and "Uma" not in text and "Ivo" not in text
    ask("import", str(tmp_path / "out"), "--name=again")
    assert load_corpus("again").history("speaker-2") == club.history("speaker-2")


@pytest.mark.parametrize("name", ["Uma Sethi", "O'Neil $(x) `y`", "-dash-", "+44 7700 900123"])
def test_the_next_step_is_a_chat_that_a_shell_can_run(command, capsys, name):
    assert main(command(group_chat(["Ivo", name]))) == 0
    words = shlex.split(capsys.readouterr().out.splitlines()[-1])
    assert words[:5] == ["Next:", "friendshot", "chat", "--corpus", "club"]
    assert main(["reply", *words[3:], "--system=random", "hi"]) == 0
    assert capsys.readouterr().out.startswith(f"{name}: ")


def test_inspect_lists_everyone_by_name_until_the_names_are_deleted(club, ask, capsys):
    uma, ivo = ask("inspect", "--corpus=club", "--speakers", "--newcomers")["members"]
    facts = {"id": "speaker-2", "handle": club.handle("speaker-2"), "role": "training"}
    assert uma == facts | {"name": "Uma Sethi", "replies": 30} and ivo["replies"] == 29
    assert main(["inspect", "--corpus=club", "--speakers"]) == 0
    assert capsys.readouterr().out.splitlines()[-1].split()[:3] == ["Ivo", "Brandt", "29"]
    Identities.path("club").unlink()
    assert ask("inspect", "--corpus=club", "--speakers")["members"][0]["name"] == uma["handle"]


def test_a_first_name_gets_a_suggestion(club, refusal):
    assert "Did you mean Uma Sethi?" in refusal("reply", "--corpus=club", "--speaker=uma", "hi")


def named_rows():
    people = [("U1", "Sam"), ("U2", "Sam"), ("U3", "Kit Lowe")]
    return [["author_id", "author_name", "text"], *([*who, f"by {who[0]}"] for who in people * 3)]


def test_namesakes_are_told_apart(command, ask, refusal):
    assert "Give their ids: U1, U2" in refusal(*command(named_rows()), "--only", "sam", "U3")
    ask(*command(named_rows()))
    club = load_corpus("club")
    names = list(map(club.display_name, club.speakers))
    assert names == [f"Sam ({club.handle('U1')})", f"Sam ({club.handle('U2')})", "Kit Lowe"]
    assert [club.number(name.upper()) for name in names] == [0, 1, 2]


@pytest.mark.parametrize(
    ("content", "name"), [(group_chat(NAMES), "Remy Vale"), (named_rows(), "kit lowe")]
)
def test_names_in_format_1_are_shown_too(command, ask, content, name):
    ask(*command(content))
    record = json.loads(Identities.path("club").read_text()) | {"format": 1}
    del record["shown"]
    Identities.path("club").write_text(json.dumps(record))
    assert load_corpus("club").display_name("speaker-3") == name


@pytest.mark.parametrize(
    "flags",
    [
        ["--without", "REMY VALE"],
        ["--without", "Remy Vale", "--keep-names"],
        ["--only", "Ivo Brandt", "--only", "uma sethi"],
    ],
)
def test_nothing_of_someone_left_out_is_stored(command, ask, home, flags):
    chat = group_chat(NAMES).replace("line 1 by", "@Remy Vale line 1 by")
    report = ask(*command(chat), *flags)["report"]
    assert (report["read"], report["dropped"]) == (60, {"are by someone who is left out": 20})
    assert "author1" in stored(home)
    assert not any(word in stored(home) for word in ("author2", "remy", "vale"))
    # Ivo only ever answered Remy, and is not taken to have answered Uma.
    club = load_corpus("club")
    assert (len(club.history("Ivo Brandt")), len(club.history("Uma Sethi"))) == (0, 20)


@pytest.mark.parametrize(
    ("flags", "keeps_unknown"), [(["--without", "c"], True), (["--only", "a", "b"], False)]
)
def test_nor_is_an_unsigned_quote_of_them(command, ask, home, flags, keeps_unknown):
    rows = [
        ["speaker", "context", "query", "response"],
        ["c", "", "who knows", "secret"],
        ["a", "who knows", "secret", "one"],
        ["b", "secret", "one", "two"],
    ]
    ask(*command(rows), *flags)
    assert "secret" not in stored(home) and ("who knows" in stored(home)) == keeps_unknown
    assert [(p.context, p.query) for p in load_corpus("club").history("b")] == [((), "one")]


def test_someone_can_be_left_out_of_an_export_but_not_of_a_folder(
    command, ask, refusal, home, tmp_path
):
    ask(*command(group_chat(NAMES)))
    flags = ["--name=less", "--without", load_corpus("club").handle("Remy Vale")]
    assert "friendshot export" in refusal("import", str(home / "corpora" / "club"), *flags)
    ask("export", "--corpus=club", f"--out={tmp_path / 'out'}")
    assert ask("import", str(tmp_path / "out"), *flags)["speakers"] == 2
    assert "author1" in stored(home, "less") and "author2" not in stored(home, "less")


@pytest.mark.parametrize(
    ("typed", "advice"),
    [("Remy", "mean Remy Vale?"), ("Remi Vail", "mean Remy Vale?"), ("Zz", "as in 'Ivo Brandt'")],
)
def test_a_name_that_matches_nobody_is_refused(command, refusal, typed, advice):
    assert advice in refusal(*command(group_chat(NAMES)), "--without", "Uma Sethi", typed)
    assert stored_corpora() == ["town"]
