"""The top of a page: its title, and the chosen corpus and speaker."""

from collections.abc import Iterable

import streamlit as st

from app import access, link, navigation, resources
from app.widgets import text
from core import download
from core.data.corpus import Corpus
from core.errors import UserError
from core.evaluation import plan
from core.importing import optional, plays, sources
from core.systems.recipes import BACKBONES, PRETRAINED, SMALL, on_backbone
from core.workspace import runs

_BACKBONES = (
    "Small systems learn all they know from the corpus. Pretrained ones are the same systems as "
    "heads on a frozen language model, and write far better."
)


def header(title: str, sentence: str, everyone: bool = False) -> tuple[Corpus, str]:
    """Gives the corpus and the speaker's id. With `everyone`, it lists all the `talkers`."""
    left, middle, right = st.columns([4.2, 4, 2.8], vertical_alignment="bottom")
    with left:
        text.intro(title, sentence)
    with middle:
        name = _switcher()
    corpus = opened(name)
    with right:
        added = [member["name"] for member in corpus.members]
        new = added + handles(corpus, corpus.newcomers + corpus.validation_newcomers)
        marks = dict.fromkeys(new, " · newcomer")
        others = talkers(corpus) if everyone else corpus.training_speakers
        handle = link.select(
            "speaker",
            "Speaker (type to search)",
            list(dict.fromkeys(new + handles(corpus, others))),
            corpus.handle(resources.first_speaker(corpus)),
            lambda handle: display_name(corpus, handle) + marks.get(handle, ""),
            # Only the owner may find a speaker by their real id, which would undo a pseudonym.
            str if access.read_only() else corpus.handle,
            always=True,
        )
    return corpus, corpus.speakers[corpus.number(handle)]


def talkers(corpus: Corpus) -> list[str]:
    """Those whom one can chat with. No page shows a visitor those whom the split left out."""
    return [s for s in corpus.speakers if not access.read_only() or corpus.role(s) != "unused"]


def has_split(name: str) -> bool:
    """Whether the corpus has a split. If it has none, the page says so and leads to the chat."""
    if name in sources.BUILT_IN or opened(name).has_split:  # a built-in one is not built for this
        return True
    text.notice(
        f"{name} has no split: it is too small to hold out newcomers, which training and scoring "
        "need. A chat needs none."
    )
    navigation.go("chat", "Talk to them")
    return False


def display_name(corpus: Corpus, speaker: str) -> str:
    """What a page calls a speaker: the owner sees a real name, and a visitor only the handle."""
    return corpus.handle(speaker) if access.read_only() else corpus.display_name(speaker)


def handles(corpus: Corpus, speakers: Iterable[str]) -> list[str]:
    """A picker's options, sorted by what it shows. They are handles, as they go into links."""
    return sorted(map(corpus.handle, speakers), key=lambda h: display_name(corpus, h).casefold())


def corpus_header(title: str, sentence: str) -> str:
    """For a page that is about no one speaker. Gives the corpus's name."""
    left, right = st.columns([7, 4], vertical_alignment="bottom")
    with left:
        text.intro(title, sentence)
    with right:
        name = _switcher()
    link.text("speaker", "", name)  # no widget shows it here, but the next page may
    return name


def opened(name: str) -> Corpus:
    """If it has yet to be downloaded, the page ends with that offer."""
    if access.read_only() and name not in sources.stored_corpora():
        raise UserError(f"{name} is no longer here.")
    if name == plays.NAME and name not in sources.stored_corpora():
        _offer_plays()
    return resources.corpus(name)


def pick(handle: str) -> None:
    link.put(speaker=handle)


def offer_downloads() -> None:
    """One click gets whichever of the plays and the pretrained model are missing."""
    if access.read_only() or not (missing := optional.missing()):
        return
    with st.container(border=True, horizontal=True, vertical_alignment="center"):
        st.markdown(f"There is more to see with {' and '.join(map(str, missing))}.")
        wanted = st.button("Get both" if missing[1:] else "Get it", icon=":material/download:")
    if not wanted:
        return
    had_plays = plays.NAME in sources.stored_corpora()
    for each in missing:
        with text.explained(), st.spinner(f"Getting {each}", show_time=True):
            each.fetch()
    if not optional.missing():
        if not had_plays:
            link.put(corpus=plays.NAME)
        st.rerun()


def _switcher() -> str:
    stored = sources.stored_corpora()
    plays_label = f"{plays.NAME} · friends matter most"
    names = access.launch().public or sorted({*sources.BUILT_IN, *stored})

    def describe(name: str) -> str:
        return plays_label if name == plays.NAME else name

    first = plays.NAME if plays.NAME in stored and plays.NAME in names else "chitchat"
    left, right = st.container(key="switcher").columns([3, 2])
    with left:
        name = link.select("corpus", "Corpus", names, first, describe, str.lower, always=True)
    with right:
        trained = runs.saved_runs(name, on_backbone(plan.OURS, PRETRAINED))
        usual = PRETRAINED if trained and download.is_here(download.DEFAULT_MODEL) else SMALL
        link.option("backbone", BACKBONES, usual, str.lower)
        st.selectbox("Backbone", BACKBONES, key="backbone", help=_BACKBONES)
    return name


def _offer_plays() -> None:
    with st.container(border=True):
        text.heading(
            "Friends matter most in the plays",
            "Characters of a Victorian play share names, topics and a manner of speaking, which "
            "students in a chat hardly do. The trained models are already here. The text, from "
            f"the Digital Lacy Project (CC0), is a {plays.MEGABYTES} MB download from GitHub.",
        )
        if st.button("Download the plays", type="primary", icon=":material/download:"):
            with text.explained(), st.spinner("Downloading and preparing", show_time=True):
                sources.load_corpus(plays.NAME)
                st.rerun()
    st.stop()
