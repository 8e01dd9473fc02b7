"""The bundled checkpoints still give the per-token losses and the replies that were recorded.

After a retraining, record them again with `python -m tests.test_recorded_losses [PATTERN]`. A
pattern such as `plays/*-head` leaves the other records as they are.
"""

import json
import sys
from contextlib import contextmanager
from fnmatch import fnmatch
from functools import cache
from pathlib import Path
from unittest.mock import patch

import pytest
import torch

from core import download, workspace
from core.lm import states
from friendshot import load_corpus, load_system
from tests.test_bundled import chitchat, classics, plays  # noqa: F401 (fixtures)

pytestmark = pytest.mark.xdist_group("bundled")
RECORDED = Path(__file__).with_name("recorded_losses.json")
CARDS = workspace.BUNDLED.glob("*/*/card.json")
CHECKPOINTS = [*sorted("/".join(card.parts[-3:-1]) for card in CARDS), "chitchat/voice"]


@contextmanager
def in_fp32():
    """Take away the roundings on which two processors would disagree by more than 1e-4.

    One is bf16, which some processors choose. The other is the fp16 in which a head gets the
    language model's states: a difference in fp32's last bit can round one the other way.
    """
    states.open_reader.cache_clear()  # a reader remembers the states that it has computed
    with (
        patch("torch.cpu.get_capabilities", dict),
        patch.object(torch.Tensor, "half", torch.Tensor.float),
        patch.object(states.StateStore, "get", return_value=None),
    ):
        yield
    states.open_reader.cache_clear()


@pytest.fixture(scope="module", autouse=True)
def all_in_fp32():
    with in_fp32():
        yield


def measured(corpus, name):
    """The losses of one held-out reply and a seeded reply to its query, after two shots."""
    speaker = corpus.newcomers[1]
    pair = corpus.held_out(speaker)[0]
    lm = download.DEFAULT_MODEL if name == "voice" else None
    system = load_system(corpus, name, device="cpu", lm=lm)
    persona = system.persona(corpus.newcomer(speaker, shots=2))
    (score,) = persona.score([pair])
    (reply,) = persona.replies([pair], [1])
    return {"losses": [round(loss, 6) for loss in score.losses], "reply": reply}


@pytest.mark.parametrize("checkpoint", CHECKPOINTS)
def test_a_checkpoint_gives_its_recorded_losses_and_reply(request, checkpoint):
    corpus, name = checkpoint.split("/")
    on_language_model = name.endswith("-head") or name.startswith(("lm-", "voice"))
    if on_language_model and not download.is_here(download.DEFAULT_MODEL):
        pytest.skip("needs `friendshot download`")
    recorded = json.loads(RECORDED.read_text("utf-8"))[checkpoint]
    now = measured(request.getfixturevalue(corpus), name)
    assert now["losses"] == pytest.approx(recorded["losses"], abs=1e-4)
    assert now["reply"] == recorded["reply"]


def record(pattern="*"):
    records, opened = json.loads(RECORDED.read_text("utf-8")), cache(load_corpus)
    with in_fp32():
        for checkpoint in (each for each in CHECKPOINTS if fnmatch(each, pattern)):
            corpus, name = checkpoint.split("/")
            records[checkpoint] = measured(opened(corpus), name)
    rows = (f'"{checkpoint}": {json.dumps(records[checkpoint])}' for checkpoint in CHECKPOINTS)
    RECORDED.write_text("{\n" + ",\n".join(rows) + "\n}\n", "utf-8")


if __name__ == "__main__":
    record(*sys.argv[1:])
