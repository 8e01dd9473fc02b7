"""The app offers a model as the commands do."""

import pytest
from streamlit.testing.v1 import AppTest

from app.widgets import downloading
from core import download
from core.errors import UserError
from tests.app.pages import button, words

PAGE = "from app.widgets import downloading\ndownloading.offer('maker/odd')"


@pytest.fixture
def fetched(monkeypatch):
    models = []
    monkeypatch.setattr(download, "download", models.append)
    monkeypatch.setattr(download, "size", lambda model: 1_500_000_000)
    monkeypatch.setattr(downloading, "_downloads", {})
    return models


def after_asking_for_the_size():
    page = AppTest.from_string(PAGE, default_timeout=60).run()
    return button(page, "Ask Hugging Face").click().run()


def test_an_unknown_model_is_offered_with_its_size_and_its_caveat(fetched, monkeypatch):
    monkeypatch.setattr(download, "caveat", lambda model: "It has odd layers.")
    page = after_asking_for_the_size()
    assert "It has odd layers." in words(page) and not fetched
    button(page, "Download it (1.5 GB)").click().run()
    downloading._downloads["maker/odd"].join()
    assert fetched == ["maker/odd"]
    notice = "This downloads maker/odd (1.5 GB from Hugging Face). It has odd layers."
    assert download.notice([download.offer("maker/odd")]) == notice


def test_a_model_that_no_system_can_use_is_not_offered(fetched, monkeypatch):
    def refuse(model):
        raise UserError("Choose another model.")

    monkeypatch.setattr(download, "caveat", refuse)
    page = after_asking_for_the_size()
    assert "Choose another model." in words(page)
    assert not any("Download" in each.label for each in page.button)


def test_a_failed_download_says_so_plainly_and_can_be_tried_again(fetched, monkeypatch):
    def fail(model):
        raise UserError("Proxy said 407.")

    monkeypatch.setattr(download, "caveat", lambda model: "")
    monkeypatch.setattr(download, "download", fail)
    page = button(after_asking_for_the_size(), "Download it").click().run()
    downloading._downloads["maker/odd"].join()
    assert "The download failed." in words(page.run()) and "Proxy said 407." in words(page)
    assert button(page, "Try again (1.5 GB)")
