"""`chat`, and `voice` in the other commands."""

from core import download
from tests.support import ROOT, start


def test_no_test_can_load_the_real_model_of_voice():
    assert not download.is_here(download.VOICE_MODEL)
    code = "from core import download; print(download.is_here(download.VOICE_MODEL))"
    assert start("-c", code, cwd=ROOT).communicate(timeout=100)[0].strip() == "False"
