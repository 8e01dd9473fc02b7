"""Offers what is missing, and downloads it while the page stays in use."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import streamlit as st

from app import access, link
from app.widgets import text
from core import download
from core.errors import UserError
from core.importing import classics, optional, sources
from core.wording import listing


class _Download(threading.Thread):
    """A download under way, which every tab sees, and which goes on when its tab is closed."""

    def __init__(self, offer: download.Offer, after: "_Download | None") -> None:
        super().__init__(daemon=True)
        self.offer, self.after = offer, after
        self.began, self.failure = time.time(), ""

    def run(self) -> None:
        if self.after:
            self.after.join()
        try:
            self.offer.fetch()
        except UserError as error:
            self.failure = str(error)

    def megabytes_done(self) -> float:
        """How much of a model has arrived. A corpus is small, and counts only once it is whole."""
        from huggingface_hub.constants import HF_HUB_CACHE

        size = 0
        for file in Path(HF_HUB_CACHE).glob(f"models--{self.offer.id.replace('/', '--')}/blobs/*"):
            with suppress(FileNotFoundError):  # a file is renamed when it is whole
                facts = file.stat()
                size += facts.st_size if facts.st_mtime >= self.began - 1 else 0
        return min(size / 1e6, self.offer.megabytes)


_downloads: dict[str, _Download] = {}  # by the model's name, or the corpus's
_starting = threading.Lock()


def is_ready(model: str) -> bool:
    """Whether all of a model is here. Its weights may arrive before its tokenizer."""
    return not _is_running(model) and download.is_here(model)


def offer_setup(corpus: str) -> None:
    """Offer the owner the downloads that the first screen lacks, or show how far they are.

    `corpus` is the one that is shown. The page never leaves it by itself, as someone is reading.
    """
    if access.read_only():
        return
    missing = optional.missing()
    if access.launch().setup:  # once only: after a failure it takes a click
        _start_in_turn([each for each in missing if each.id not in _downloads])
    running = [_downloads[id] for id in optional.WITHOUT if _is_running(id)]
    has_classics = classics.NAME in sources.stored_corpora() and is_ready(download.DEFAULT_MODEL)
    just_came = any(id in _downloads for id in (classics.NAME, download.DEFAULT_MODEL))
    leads_on = has_classics and just_came and corpus != classics.NAME
    if not (missing or running or leads_on):
        return
    with st.container(horizontal=True, vertical_alignment="center", key="setup"):
        if leads_on:
            view = {"corpus": classics.NAME, "backbone": None}
            label = "The classic plays are here: open them"
            st.button(label, on_click=link.put, kwargs=view, type="primary")
        if running:
            _follow(running)
        elif missing:
            failures = [_downloads[each.id].failure for each in missing if each.id in _downloads]
            failure = next(filter(None, failures), "")
            wanted = listing([str(each) for each in missing])
            said = f"You can look around now, but the app is best with {wanted}."
            st.html(f'<p class="fs-small">{text.said(said)}</p>{_failure_html(failure)}')
            size = download.size_text(sum(each.megabytes for each in missing))
            st.button(
                f"{'Try again' if failure else 'Download'} ({size})",
                on_click=partial(_start_in_turn, missing),
                icon=":material/download:",
            )


def offer(model: str) -> None:
    """Say that a language model is missing, beside the button that downloads it."""
    for_voice = model in (download.VOICE_MODEL, download.LARGER_MODEL)
    users = "Voice needs" if for_voice else "The pretrained systems need"
    with st.container(horizontal=True, vertical_alignment="center"):
        text.notice(
            f"{users} the language model {text.model_name(model)}, which is not downloaded."
        )
        button(model, "Download it", primary=True)


def button(
    model: str, label: str, primary: bool = False, on_start: Callable[[], None] = lambda: None
) -> None:
    """Draw the button that downloads a model, or its progress. Only the owner sees either."""
    if access.read_only():
        return
    if _is_running(model):
        _follow([_downloads[model]])
        return
    failure = _downloads[model].failure if model in _downloads else ""
    key = f"offer of {model}"
    wanted = download.offer(model) if model in download.MEGABYTES else st.session_state.get(key)
    if not wanted:
        with text.explained():  # even asking for the size leaves the machine, so it takes a click
            if st.button("Ask Hugging Face for its size", key=f"ask {model}"):
                st.session_state[key] = download.offer(model)
                st.rerun()
        return
    if wanted.caveat:
        text.notice(wanted.caveat)

    def start() -> None:
        _start_in_turn([wanted])
        on_start()

    st.button(
        f"{'Try again' if failure else label} ({download.size_text(wanted.megabytes)})",
        f"download {model}",
        help="From Hugging Face",
        on_click=start,
        type="primary" if primary else "tertiary",
        icon=":material/download:",
    )
    place = st.empty()  # which is there in every run, so that what follows never moves
    if failure:
        place.html(_failure_html(failure))


def _failure_html(failure: str) -> str:
    """HTML that says that a download failed, and unfolds to the error. Empty without an error."""
    summary = "<summary><b>The download failed.</b> Is this machine online?</summary>"
    return failure and f'<details class="fs-small">{summary}{text.with_code(failure)}</details>'


def _start_in_turn(offers: Sequence[download.Offer]) -> None:
    """Download one after another, so that the first can be used while the last still comes."""
    previous = None
    with _starting:
        for each in offers:
            if not _is_running(each.id):
                _downloads[each.id] = _Download(each, previous)
                _downloads[each.id].start()
            previous = _downloads[each.id]


@st.fragment(run_every=1)
def _follow(running: Sequence[_Download]) -> None:
    """Draw the progress of these downloads, and run the page again when one of them ends."""
    if not all(each.is_alive() for each in running):
        st.rerun()
    done = sum(each.megabytes_done() for each in running)
    total = sum(each.offer.megabytes for each in running)
    names = ", ".join(text.model_name(each.offer.id) for each in running)
    progress = f"{download.size_text(done)} of {download.size_text(total)}"
    st.html(
        f'<p class="fs-small"><progress value="{done}" max="{total}"></progress> '
        f"Downloading {text.said(names)}: {progress}</p>",
        width="content",
    )


def _is_running(id: str) -> bool:
    return id in _downloads and _downloads[id].is_alive()
