"""Offers a language model that is missing, and downloads it while the page stays in use."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import streamlit as st

from app import access
from app.widgets import text
from core import download
from core.errors import UserError


class _Download(threading.Thread):
    """It goes on when the tab is closed, and every tab sees it."""

    def __init__(self, model: str, megabytes: float) -> None:
        super().__init__(daemon=True)
        self.model, self.megabytes, self.began, self.failure = model, megabytes, time.time(), ""

    def run(self) -> None:
        try:
            download.download(self.model)
        except UserError as error:
            self.failure = str(error)

    def megabytes_done(self) -> float:
        from huggingface_hub.constants import HF_HUB_CACHE

        size = 0
        for file in Path(HF_HUB_CACHE).glob(f"models--{self.model.replace('/', '--')}/blobs/*"):
            with suppress(FileNotFoundError):  # a file is renamed when it is whole
                facts = file.stat()
                size += facts.st_size if facts.st_mtime >= self.began - 1 else 0
        return min(size / 1e6, self.megabytes)


_downloads: dict[str, _Download] = {}
_starting = threading.Lock()


def is_ready(model: str) -> bool:
    """Whether all of a model is here. Its weights may arrive before its tokenizer."""
    return not _is_running(model) and download.is_here(model)


def offer(model: str) -> None:
    for_voice = model in (download.VOICE_MODEL, download.LARGER_MODEL)
    users = "Voice needs" if for_voice else "The pretrained systems need"
    text.notice(f"{users} the model {text.model_name(model)}, which is not downloaded.")
    button(model, "Download it", primary=True)


def button(
    model: str, label: str, primary: bool = False, on_start: Callable[[], None] = lambda: None
) -> None:
    """The owner's button that gets a model, or how far that is. A visitor gets neither."""
    if access.read_only():
        return
    if _is_running(model):
        _follow(_downloads[model])
        return
    if model in _downloads and _downloads[model].failure:
        text.notice(_downloads[model].failure)
    key = f"size of {model}"
    if (megabytes := download.MEGABYTES.get(model, st.session_state.get(key))) is None:
        with text.explained():  # even asking for the size leaves the machine, so it takes a click
            if st.button("Ask Hugging Face for its size", key=f"ask {model}"):
                st.session_state[key] = download.size(model) / 1e6
                st.rerun()
        return

    def start() -> None:
        with _starting:
            if not _is_running(model):
                _downloads[model] = _Download(model, megabytes)
                _downloads[model].start()
        on_start()

    st.button(
        f"{label} ({_size(megabytes)})",
        f"download {model}",
        help="From Hugging Face",
        on_click=start,
        type="primary" if primary else "tertiary",
        icon=":material/download:",
    )


@st.fragment(run_every=1)
def _follow(running: _Download) -> None:
    if not running.is_alive():
        st.rerun()
    done, name = running.megabytes_done(), text.model_name(running.model)
    st.html(
        f'<p class="fs-small"><progress value="{done}" max="{running.megabytes}"></progress> '
        f"Downloading {text.said(name)}: {_size(done)} of {_size(running.megabytes)}</p>",
        width="content",
    )


def _is_running(model: str) -> bool:
    return model in _downloads and _downloads[model].is_alive()


def _size(megabytes: float) -> str:
    return f"{megabytes / 1000:.1f} GB" if megabytes >= 1000 else f"{megabytes:.0f} MB"
