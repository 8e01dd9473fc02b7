"""The pages with a plug-in, without it, after an edit to it, and with outside likelihoods."""

import json
import re

import pytest
import streamlit as st

import friendshot
from app.widgets import tables
from core.analysis import pins
from core.cli import main
from core.systems import users_code
from core.systems.recipes import recipe
from tests.app.pages import button, html, opened, words
from tests.app.test_states import VIEWS, every_page
from tests.outside import evaluate_flags, lines
from tests.support import set_flags, workspace_with
from tests.systems.test_plugins import META_SGD, unload

pytestmark = pytest.mark.xdist_group("plugins")
SYSTEM, NAME = "pcm-ta-meta-sgd", "PCM+TA with Meta-SGD"


@pytest.fixture(scope="module")
def plug_in(town, tmp_path_factory):
    """A copy of the example, scored over two seeds beside PCM+TA and a file with likelihoods."""
    folder = tmp_path_factory.mktemp("lab")
    file = (
        folder / "learnt_rates.py"
    )  # its folder stays on sys.path, so no other test may import it
    file.write_bytes(META_SGD.read_bytes())
    with workspace_with(town, folder / "home"):
        command = ["reproduce", "--corpus=town", f"--plugin={file}", "--systems", "pcm-ta", SYSTEM]
        assert main([*command, "--seeds", "0", "1", *set_flags("pcm-ta", max_tokens=40)]) == 0
        unload()
        records = [line | {"nll": 30.0} for line in lines(town, lambda pair: pair.query)]
        assert main(evaluate_flags(folder / "replies.jsonl", records, "Echo")) == 0
        yield file


@pytest.fixture(autouse=True)
def as_a_new_server(plug_in):
    st.cache_resource.clear()
    yield
    unload()
    st.cache_resource.clear()


def cards(page):
    return set(re.findall(r'data-system="([^"]+)" data-state="(\w+)"', html(page)))


def rows(page):
    """The names of the rows in the page's first table."""
    body = re.search("(?s)<tbody>(.*?)</tbody>", html(page))[1]
    return [re.sub("<[^>]*>", "", name) for name in re.findall("<th>(.*?)</bdi>", body)]


def test_the_pages_open_on_a_plug_ins_system_beside_the_papers(plug_in):
    users_code.load_plugins([plug_in])
    for name, key in [("adapt", "system"), ("what_if", "system"), ("embeddings", "right")]:
        assert opened(name, corpus="town").selectbox(key).value == SYSTEM
    for page in (
        opened("cases", corpus="town"),
        opened("results", corpus="town", view="Two systems"),
    ):
        assert (page.selectbox("a").value, page.selectbox("b").value) == (SYSTEM, "pcm-ta")
    scores = opened("results", corpus="town")
    assert rows(scores) == ["PCM+TA", NAME, "Echo"] and "Table 1 and your systems" in words(scores)
    assert f'background:{recipe(SYSTEM).colour}"' in html(scores)
    assert NAME in opened("studies", corpus="town").multiselect[0].options


def test_compare_has_a_plug_in_at_once_and_further_seeds_only_when_asked(plug_in):
    users_code.load_plugins([plug_in])
    at_once = {("pcm-ta", "done"), (SYSTEM, "done"), ("echo", "stored")}
    assert cards(opened("compare", corpus="town")) == at_once
    seeds = {("pcm-ta:seed1", "done"), (f"{SYSTEM}:seed1", "done")}
    assert cards(opened("compare", corpus="town", seeds="True")) == at_once | seeds


def test_results_plots_what_a_plug_ins_objective_logged(plug_in):
    users_code.load_plugins([plug_in])
    charts = opened("results", corpus="town", view="Training").get("plotly_chart")
    (line,) = json.loads(charts[-1].proto.spec)["data"]
    assert line["name"] == NAME and line["y"][0] == 0 < line["y"][-1]  # the spread of its rates


def test_your_table_is_the_one_that_the_api_writes(plug_in, tmp_path, monkeypatch):
    users_code.load_plugins([plug_in])
    offered = []
    monkeypatch.setattr(tables, "downloads", lambda table, latest: offered.append(table))
    opened("results", corpus="town", view="Your table")
    choice = ["pcm-ta", SYSTEM, "echo"], ["ppl", "bpb", "style_match", "bleu4"]
    friendshot.results("town", *choice, against="pcm-ta", out=tmp_path / "results.tex")
    assert offered[0].latex() in (tmp_path / "results.tex").read_text("utf-8")


def test_without_the_plug_in_its_scores_show_and_no_page_fails():
    said = every_page(VIEWS)
    assert NAME in said["results"] and "--plugin FILE" in said["compare"]
    assert not any("There is no system" in page or "has changed" in page for page in said.values())


def test_without_the_plug_in_compare_still_has_the_seed_that_pcm_ta_has(town, plug_in):
    users_code.load_plugins([plug_in])
    defaults = [friendshot.load_system(town, system).card for system in ("pcm-ta", SYSTEM)]
    assert [card.config["seed"] for card in defaults] == [0, 0]
    unload()
    button(opened("compare", corpus="town"), "Pin").click().run()
    (path,) = pins.pinned("town")
    shown = [answer.digest for answer in pins.read(path).answers if answer.system != "echo"]
    assert sorted(shown) == sorted(card.digest for card in defaults)


def test_after_an_edit_the_pages_say_why_its_scores_are_gone_and_data_offers_to_train_it(plug_in):
    edited = plug_in.with_name("edited.py")
    edited.write_text(plug_in.read_text("utf-8").replace("log.exp() for", "log for"), "utf-8")
    users_code.load_plugins([edited])
    scores, adapt = opened("results", corpus="town"), opened("adapt", corpus="town")
    assert rows(scores) == ["PCM+TA", "Echo"] and adapt.selectbox("system").value == "pcm-ta"
    assert all("the plug-in's code has changed" in words(page) for page in (scores, adapt))
    assert NAME not in opened("results", corpus="town", view="Training").multiselect[0].options
    data = opened("data", corpus="town", backbone="small")
    assert data.multiselect(key="train").value == [SYSTEM] and data.radio("size").value == "tiny"


def test_likelihoods_from_outside_fill_the_paired_test_and_cases():
    pair = {"corpus": "town", "a": "echo", "b": "pcm-ta"}
    said = words(opened("results", view="Two systems", **pair))
    assert "Echo predicts the real replies" in said and "A's gain by number of shots" in said
    assert "Echo predicts the real reply better than PCM+TA" in words(opened("cases", **pair))
