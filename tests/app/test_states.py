"""Every page on a corpus with no system, with one, and for a speaker who has next to nothing."""

import json

import pytest

from app import models
from core import download
from core.data.corpus import Pair
from core.evaluation import scores, store
from core.importing import members
from core.importing.sources import load_corpus
from core.workspace import jobs
from friendshot import load_system
from tests.app.pages import button, opened, words
from tests.support import train

PAGES = ("explore", "adapt", "compare", "what_if", "cases", "embeddings", "results", "studies")
VIEWS = [(name, {}) for name in (*PAGES, "data", "chat")]
VIEWS += [("results", {"view": view}) for view in ("Two systems", "Do friends help?", "Training")]


def every_page(views, **shared):
    """What each one says. None may crash, draw an empty chart, or show a stray backtick."""
    said = {}
    for name, view in views:
        page = opened(name, corpus="town", **shared, **view)
        said[view.get("view", name)] = words(page)
        assert "`" not in words(page), name
        for chart in page.get("plotly_chart"):
            assert any(any(trace.get("y", ())) for trace in json.loads(chart.proto.spec)["data"])
    return said


def test_with_no_system(home):
    said = every_page(VIEWS)
    assert all("No system has been scored" in said[name] for name in ("cases", "results"))


def test_with_one_system_and_a_member_with_one_reply(home, town):
    train(town)
    system = load_system(town, "pcm-ta")
    result = scores.measure(system, town.newcomers)
    store.write("town", "replies", "", scores.origin(system), result.table())
    said = every_page(VIEWS)
    assert all("Only PCM+TA is scored" in said[name] for name in ("cases", "Two systems"))
    assert "No system has been scored" not in said["embeddings"]

    members.add(load_corpus("town"), "Loner", [Pair("", "hello")], [])
    said = every_page(VIEWS[:4] + VIEWS[5:6], speaker="Loner")
    assert "The 1 reply" in said["explore"] and "They have no friends" in said["explore"]
    assert "was added later" in said["what_if"]

    (home / "runs").rename(home / "gone")
    said = words(opened("compare", corpus="town", query="something new"))
    assert "weights are not" in said and " pcm-ta has not been trained" not in said


@pytest.mark.parametrize("state", ["finished", "stopped", "failed"])
def test_after_a_job_the_data_page_has_its_curves_and_can_train_again(
    home, town, monkeypatch, state
):
    train(town)
    monkeypatch.setattr(jobs, "status", lambda corpus: jobs.Job(["pcm-ta"], "tiny", state, ""))
    page = opened("data", corpus="town", train='["paml"]')
    assert f"Training {state}" in words(page) and len(page.get("plotly_chart")) == 3
    assert not button(page, "Train and score").disabled


@pytest.mark.parametrize(
    ("system", "disabled"), [("random", [True, True]), ("retrieve-own", [True, False])]
)
def test_what_if_disables_what_a_system_ignores(town, system, disabled):
    page = opened("what_if", corpus="town", system=system)
    controls = page.multiselect[0], page.text_area[0]
    assert [control.disabled for control in controls] == disabled
    assert "only writes text" in words(page)


def test_the_strength_dial_changes_the_reply_as_the_command_does(ask):
    corpus, query = load_corpus("chitchat"), "What do you like to do for fun?"
    view = {"corpus": "chitchat", "backbone": "small", "speaker": corpus.newcomers[0]}
    view["said"], replies = json.dumps([query]), set()
    for strength in ("0", "4"):
        reply = ask("reply", "--system=friend-memory", f"--strength={strength}", query)["reply"]
        page = opened("chat", system="friend-memory", strength=strength, **view)
        assert "".join(reply.split()) in "".join(words(page).split())
        replies.add(reply)
    assert len(replies) == 2


def test_without_the_model_the_recommended_heads_stay_chosen_and_wait_for_it(home, monkeypatch):
    monkeypatch.setattr(download, "is_here", lambda model: False)
    page = opened("data", corpus="town", backbone="pretrained")
    assert page.multiselect(key="train").value == ["pcm-ta-head", "paml-head"]
    assert button(page, "Train and score").disabled and button(page, "Download it")


def test_data_recommends_no_system_that_is_already_scored():
    page = opened("data", corpus="chitchat", backbone="pretrained")
    assert page.multiselect(key="train").value == []
    assert "PAML (pretrained) are already trained and scored" in words(page)


def test_on_compare_no_card_waits_for_steps_through_the_whole_model(
    home, town, tiny_lm, monkeypatch
):
    for name in ("lm-prompt", "lm-pcm-ta", "lm-friends"):
        train(town, name, lm=tiny_lm)
    groups, replies = [], models.replies

    def recorded(systems, *rest):
        groups.append([system.card.system for system in systems])
        return replies(systems, *rest)

    monkeypatch.setattr(models, "replies", recorded)
    opened("compare", corpus="town", past="True")
    assert groups[-3:] == [["lm-prompt"], ["lm-friends"], ["lm-pcm-ta"]]


def test_unequal_budgets_stand_under_their_systems_names(home, town):
    for name, steps in (("transformer", 2), ("pcm-ta", 3)):
        train(town, name, steps=steps)
        system = load_system(town, name)
        result = scores.measure(system, town.newcomers)
        store.write("town", "replies", "", scores.origin(system), result.table())
    said = words(opened("results", corpus="town"))
    assert "Transformer tiny, steps=2 " in said and "PCM+TA tiny, steps=3 " in said
