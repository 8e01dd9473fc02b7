"""Style match, from replies that are given and from those that are stored."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from core import workspace
from core.evaluation import results, scores, store, tables, text_metrics
from core.evaluation.result import Result
from core.systems.loading import load_system
from tests.support import train


def held_out(corpus):
    return [pair for speaker in corpus.newcomers for pair in corpus.held_out(speaker)]


def scored(corpus, replies):
    speakers = np.repeat(corpus.newcomers, corpus.shots)
    matches = text_metrics.style_match(corpus, corpus.newcomers, [(reply,) for reply in replies])
    return Result(speakers, np.zeros(len(speakers), int), matches, [()] * len(speakers))


def chance(corpus):
    return pytest.approx(1 / min(10, len(corpus.newcomers)))


def test_real_replies_score_the_ceiling_and_never_meet_themselves(town):
    found = scored(town, [pair.response for pair in held_out(town)])
    assert found.estimate("style_match") == found.real.estimate("style_match")
    assert 1 / min(10, len(town.newcomers)) < found.value("style_match") < 1


@settings(max_examples=8)
@given(st.text(" .!?你好xqz", max_size=30))
def test_one_reply_for_everyone_scores_chance(town, text):
    assert scored(town, [text] * len(held_out(town))).value("style_match") == chance(town)


def test_an_echo_of_the_query_earns_nothing(town):
    echoes = [" ".join(filter(str.isalnum, p.query.upper().split())) for p in held_out(town)]
    assert any(echoes) and scored(town, echoes).value("style_match") == chance(town)


def test_stored_replies_give_it_to_results_that_lack_it(home, town, tmp_path, monkeypatch):
    monkeypatch.setattr(workspace, "BUNDLED", tmp_path / "checkpoints")
    train(town, "transformer")
    system = load_system(town, "transformer")
    measured = scores.measure(system, town.newcomers)
    wanted = pytest.approx(measured.value("style_match"))
    older = measured.table().drop_columns(["style_match", "real_style_match"])
    store.write("town", "replies", "", scores.origin(system), older)
    assert results.load("town").replies["transformer"].value("style_match") == wanted

    (file,) = store.files("town")
    assert results.bundle("town")
    file.path.unlink()
    (table,) = (table for table in tables.tables(results.load("town")) if table.key == "style")
    assert [row[0] for row in table.rows] == ["Real replies (ceiling)", "Transformer"]
    assert table.rows[1][1].estimate.value == wanted
