"""What the pages show, without a browser."""

import json
import shlex
from dataclasses import replace

import pytest

from core import removal
from core.analysis import figure, pins, speakers
from core.analysis.cases import Answer, Case
from core.analysis.marks import Mark, Overlaps
from core.data.corpus import pairs_from_lines, pairs_to_lines
from core.importing.store import write_corpus
from core.importing.synthetic import synthetic
from core.settings import Sampling
from friendshot import Newcomer, Pair, UserError, load_corpus

AWKWARD = "50% of $x_1 & \\input{a}\n<b>'q'</b>"
ANSWER = Answer("paml", "PAML", "0" * 16, Sampling(7), (Mark(AWKWARD, "own", AWKWARD),), 1.5)
CASE = Case("town", "s1", AWKWARD, Pair(AWKWARD, AWKWARD, ("-h",)), (ANSWER,), AWKWARD)


def test_the_query_comes_before_the_speaker_and_common_words_are_not_marked(town):
    common = town.history(town.training_speakers[0])[0].response.split()[0]
    marked = Overlaps(town, Newcomer((Pair("", f"Zebras {common} quokkas"),)))
    marks = marked(reply := f"zebras, {common} QUOKKAS and yaks", "any quokkas?")
    assert "".join(mark.text for mark in marks) == reply
    assert [(m.text, m.kind) for m in marks if m.kind] == [("zebras", "own"), ("QUOKKAS", "query")]
    assert marks[0].source.endswith(f"Zebras {common} quokkas")


def test_a_case_exports_with_its_text_as_text():
    assert "<b>" not in figure.html(CASE)
    printed = [line for line in figure.latex(CASE).splitlines() if not line.startswith("%")]
    assert printed[0].startswith(r"\begin{figure*}") and r"\input" not in "".join(printed)
    assert r"50\% of \$x\_1 \& \textbackslash{}input\{a\}" in printed[2]
    assert shlex.split(figure.commands(CASE)[0], comments=True)[-3:] == [
        "--context=-h",
        "--",
        AWKWARD,
    ]


def test_a_pin_comes_back_whole_and_a_damaged_one_is_named(home):
    pins.pin(load_corpus("town"), CASE)
    pins.pin(load_corpus("town"), CASE)
    (path,) = pins.pinned("town")
    assert pins.read(path) == CASE
    for content, message in [(json.dumps({"format": 99}), "newer"), ("[", "damaged")]:
        path.write_text(content)
        with pytest.raises(UserError, match=message):
            pins.read(path)


def test_a_pin_of_the_first_format_opens(home):
    pins.pin(load_corpus("town"), CASE)
    (path,) = pins.pinned("town")
    stored = json.loads(path.read_text())
    for answer in stored["answers"]:
        del answer["run"], answer["scored"]
    path.write_text(json.dumps(stored | {"format": 1}))
    assert pins.read(path) == CASE


def test_pinning_again_in_another_order_keeps_the_one_pin(home):
    town, other = load_corpus("town"), replace(ANSWER, system="pcm-ta")
    pins.pin(town, replace(CASE, answers=(ANSWER, other)))
    (path,) = pins.pinned("town")
    path = path.rename(path.with_name("named-otherwise.json"))
    reordered = replace(CASE, answers=(other, ANSWER), note="new")
    assert pins.note(reordered) == CASE.note
    pins.pin(town, reordered)
    assert pins.pinned("town") == [path] and pins.read(path).note == "new"
    assert pins.note(CASE) == ""


def test_nothing_is_pinned_for_a_corpus_that_is_gone_or_for_the_next_of_its_name(home):
    town = load_corpus("town")
    removal.delete("town")
    with pytest.raises(UserError, match="has been deleted"):
        pins.pin(town, CASE)
    write_corpus("town", synthetic(24, 600), shots=2)
    with pytest.raises(UserError, match="has been replaced"):
        pins.pin(town, CASE)
    assert not (home / "pins").exists()


def test_a_typed_support_set_survives_editing():
    pairs = (Pair("a", "b => c"), Pair("", "alone"))
    assert (
        pairs_from_lines(pairs_to_lines(pairs))
        == pairs
        == pairs_from_lines(" a=>b => c\n\nalone\nx =>")
    )


def test_a_map_without_umap_places_a_newcomer_before_and_after(system, town):
    found = speakers.Map.quick(system)
    before, after = found.journey(town.newcomers[0])
    assert found.method == "PCA" and (before != after).any()
    assert found.journey(town.training_speakers[0])[0] is None
    said = " ".join(pair.response for pair in town.history(town.training_speakers[0]))
    typical = speakers.typical_words(town, town.training_speakers[:1])
    assert typical and all(word in said for word in typical)
