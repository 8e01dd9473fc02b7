"""Members' names and numbers stay in the workspace, and nothing else in a text is touched."""

import json
import os
import re
import shutil
from datetime import datetime, timedelta
from pathlib import Path

import phonenumbers
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from phonenumbers import PhoneNumberFormat, PhoneNumberType

from core.cli import main
from core.data.export import pair_ids
from core.data.handles import HANDLE
from core.data.redaction import Redactor
from core.importing.sources import load_corpus

MEMBERS = ["Olek Marsh", "Zoë O'Neill", "Will Hall", "Sam Ito", "Sam Roy", "🌿 Bram.Otte", "Wren"]
MEMBERS += ["王小明", "김민수", "राम शर्मा", "happy_little_tree", "007", "You", "The Plumber"]
MEMBERS += ["Иван Петрова", "דוד", "Jörg I\u015f\u0131k", "Anne-Marie Wałek"]
REDACTOR = Redactor((name, f"<{n}>") for n, name in enumerate(MEMBERS))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("thanks Olek, olek marsh and MARSH", "thanks <0>, <0> and <0>"),
        ("_Olek_'s *Marsh* olek_marsh #OlekMarsh, Oleks Auto", "_<0>_'s *<0>* <0> #<0>, <0> Auto"),
        ("zoe o\u2019neill, Zoe\u0308", "<1>, <1>"),
        ("ask Will, or will hall", "ask <2>, or <2>"),
        ("Sam Ito, Sam and Roy", "<3>, [name] and <4>"),
        ("ta bram", "ta <5>"),
        ("谢谢小明和王小明 민수야 Olek你好", "谢谢<7>和<7> <8>야 <0>你好"),
        ("राम जी", "<9> जी"),
        ("happy_little_tree", "<10>"),
        ("Olekkk olek99 oneill", "<0> <0> <1>"),
        ("ивану, Петровой, לדוד, Marshowi", "<14>, <14>, <15>, <0>"),
        ("Joerg IŞIK, anne-marie, Walek", "<16>, <17>, <17>"),
    ],
)
def test_a_name_is_replaced_however_it_is_typed(text, expected):
    assert REDACTOR(text) == expected and REDACTOR(expected) == expected


@pytest.mark.parametrize(
    "text",
    [
        "I will wait in the hall",
        "marshal the same royal samples",
        "@calm-wren-12 and @shy-wren-340",
        "a happy little dog",
        "диван in the halls",
        "You are The one, 007",
        "रोम",
    ],
)
def test_other_words_stay(text):
    assert REDACTOR(text) == text


def test_a_name_that_spans_tokens_is_replaced_in_the_first():
    assert REDACTOR.pieces(["hi", " Ol", "ek", " Marsh!", ""]) == ["hi", " <0>", "", "!", ""]


def import_chat(folder, said, *flags, name="club"):
    start = datetime(2026, 3, 14, 9)
    lines = (
        f"{start + timedelta(minutes=n):%d/%m/%Y, %H:%M} - {sender}: {text}\n"
        for n, (sender, text) in enumerate(said)
    )
    (folder / "chat.txt").write_text("".join(lines), "utf-8")
    assert main(["import", str(folder / "chat.txt"), f"--name={name}", "--replace", *flags]) == 0
    return load_corpus(name)


def exported(folder, name="club"):
    assert main(["export", f"--corpus={name}", f"--out={folder / 'out'}"]) == 0
    files = {file.name: file.read_text("utf-8") for file in (folder / "out").iterdir()}
    pairs = [json.loads(line) for line in files["train.jsonl"].splitlines()]
    return pairs, json.dumps(pairs, ensure_ascii=False) + files["edges.csv"]


def test_an_export_has_handles_while_the_owner_keeps_the_text_as_typed(home, tmp_path):
    said = [
        ("Olek Marsh", "hi"),
        ("Suki Rowe", "thanks Olek, and tell Zinnia"),
        ("Olek Marsh", "k"),
    ]
    import_chat(tmp_path, said)
    assert main(["member", "Zinnia Bay", "--corpus=club", "--reply=hi Suki"]) == 0
    corpus, (pairs, _) = load_corpus("club"), exported(tmp_path)
    alias = corpus.public_id("Zinnia Bay")
    (pair,) = (pair for pair in pairs if pair["query"] == "hi")
    assert pair["response"] == f"thanks {corpus.handle('Olek Marsh')}, and tell {alias}"
    assert corpus.history("Suki Rowe")[0].response == said[1][1]
    assert corpus.handle(alias) == "Zinnia Bay" and corpus.redacted.speakers[-1] == alias
    assert corpus.redacted.history(alias)[0].response == f"hi {corpus.handle('Suki Rowe')}"
    assert [c.shown("ta, Olek") for c in (corpus, corpus.redacted)] == ["ta, Olek", "ta, [name]"]

    assert main(["import", str(tmp_path / "out"), "--name=again"]) == 0
    speaker = pair["speaker"]
    assert [pair["id"]] == pair_ids(corpus, speaker) == pair_ids(load_corpus("again"), speaker)


PEOPLE = ["Olek Marsh", "Suki Rowe", "Zoë Quist", "Priya Raman", "Игорь Волков", "Jean-Luc Aubry"]
REGIONS = "AR AU BR CN DE DK EG ES FR GB HK ID IN IT JP KE KR MX NG NO PH PL RU SG TR US ZA".split()
FRAMES = ["thanks {}!", "{} has the key", "try *{}* later", "is it _{}_?", "ask them ({}), ok"]
KEPT = ["order 4155550123", "on 14.03.2026", "20260314", "sizes 128 256 1024", "86400000 bytes"]


@st.composite
def mobile_numbers(draw):
    """Two valid numbers of one region: a member's, and one that is only written about."""
    region = draw(st.sampled_from(REGIONS))
    example = phonenumbers.example_number_for_type(region, PhoneNumberType.MOBILE)
    stem = phonenumbers.format_number(example, PhoneNumberFormat.E164)[:-3]
    endings = draw(st.lists(st.integers(100, 999), min_size=2, max_size=2, unique=True))
    return [phonenumbers.parse(f"{stem}{ending}") for ending in endings]


@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(mobile_numbers(), min_size=1, max_size=4), st.randoms(use_true_random=False))
def test_no_planted_name_or_number_is_exported_and_other_numbers_are(home, tmp_path, numbers, rng):
    styles = PhoneNumberFormat.INTERNATIONAL, PhoneNumberFormat.NATIONAL
    senders = PEOPLE + [phonenumbers.format_number(own, styles[0]) for own, _ in numbers]
    names = [rng.choice([str, str.lower, str.upper])(n) for p in PEOPLE for n in (p, *p.split())]
    phones = [phonenumbers.format_number(n, s) for two in numbers for n in two for s in styles]
    texts = ["hi", *(rng.choice(FRAMES).format(planted) for planted in names + phones + KEPT)]
    import_chat(tmp_path, [(senders[n % len(senders)], text) for n, text in enumerate(texts)])

    pairs, everything = exported(tmp_path)
    assert not [name for name in names if name.casefold() in everything.casefold()]
    replies = " ".join(pair["response"] for pair in pairs)
    assert replies.count("[phone]") == len(phones) and all(kept in replies for kept in KEPT)
    rest = re.sub("|".join([HANDLE, *KEPT]), "", replies)
    assert not re.search(r"\d", rest)


def test_a_member_who_sent_only_a_photo_is_not_named_either(home, tmp_path):
    import_chat(tmp_path, [("Odile", "<Media omitted>"), ("Bo", "hi"), ("Cy", "nice one, Odile")])
    (pair,), _ = exported(tmp_path)
    assert re.fullmatch(f"nice one, {HANDLE}", pair["response"])


@pytest.mark.parametrize("is_replaced", [False, True])
def test_a_copy_of_a_corpus_exports_no_name_either(home, tmp_path, is_replaced):
    corpus = import_chat(tmp_path, [("Olek Marsh", "hi"), ("Suki Rowe", "thanks Olek")])
    shutil.copytree(corpus.folder, corpus.folder.with_name("copied"))
    assert main(["import", str(corpus.folder), "--name=imported"]) == 0
    if is_replaced:
        import_chat(tmp_path, [("Ann", "one"), ("Bo", "two")])
        assert load_corpus("copied").has("Olek Marsh")
    for name in ("copied", "imported"):
        assert exported(tmp_path, name)[0][0]["response"] == f"thanks {corpus.handle('speaker-1')}"


@pytest.mark.parametrize("sender", ["+91 98705 40123", "+81 90\u20119870\u20114012"])
def test_a_sender_who_is_a_phone_number_is_not_exported_with_keep_names(home, tmp_path, sender):
    import_chat(tmp_path, [(sender, "hi"), ("Bo", "hi")] * 2, "--keep-names")
    pairs, text = exported(tmp_path)
    assert len(pairs) == 3 and '"Bo"' in text and not re.search("9870|4012", text)


@pytest.mark.parametrize(("owner", "step"), [(os, "fsync"), (Path, "replace")])
def test_an_export_that_fails_at_any_point_leaves_the_earlier_one_whole(
    home, tmp_path, monkeypatch, owner, step
):
    def files():
        return {file.name: file.read_bytes() for file in (tmp_path / "out").iterdir()}

    def failing(*args):
        nonlocal calls
        if (calls := calls + 1) == fails_at:
            raise OSError(28, "No space left on device")
        return works(*args)

    import_chat(tmp_path, [("Ann", "one"), ("Bo", "two")])
    exported(tmp_path)
    before, works = files(), getattr(owner, step)
    import_chat(tmp_path, [("Ann", "three"), ("Bo", "four")])
    monkeypatch.setattr(owner, step, failing)
    calls, fails_at = 0, 1
    while main(["export", "--corpus=club", f"--out={tmp_path / 'out'}"]):
        assert files() == before
        calls, fails_at = 0, fails_at + 1
    assert fails_at > len(before) and files().keys() == before.keys() and files() != before
