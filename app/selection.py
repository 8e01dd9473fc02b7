"""The top of a page: its title, and the chosen corpus and speaker."""

import streamlit as st

from app import access, glossary, link, naming, navigation, own_systems, resources
from app.widgets import downloading, text
from core import download
from core.data.corpus import Corpus
from core.errors import UserError
from core.evaluation import plan
from core.importing import classics, plays, sources
from core.systems.recipes import BACKBONES, PRETRAINED, SMALL, on_backbone, recipe_of
from core.wording import listing
from core.workspace import runs

# For a page that a visitor may come to first, and that speaks of "the paper" and of its method
THE_PAPER = "PCM+TA is the method of the paper “Learning from My Friends”."
_CORPORA = {
    classics.NAME: "49 well-known plays by Shakespeare, Wilde, Shaw and others",
    plays.NAME: "little-known Victorian plays",
    "chitchat": "chats between students",
    "synthetic": "made-up speakers with made-up words",
}
# For each corpus that is a download: its size in megabytes, and whose text it is
_DOWNLOADS = {
    classics.NAME: (classics.MEGABYTES, "Standard Ebooks"),
    plays.NAME: (plays.MEGABYTES, "the Digital Lacy Project"),
}


def header(title: str, sentence: str, everyone: bool = False) -> tuple[Corpus, str]:
    """Draw a page's title and pickers, and give the chosen corpus and speaker's id.

    With `everyone`, the picker lists all the `talkers`, and not only those in the split.
    """
    left, middle, right = st.columns([4.4, 2.9, 3.7], vertical_alignment="bottom")
    with left:
        text.intro(title, sentence)
    with middle:
        name = switcher()
    _explain_edited_plug_ins(name)
    corpus = opened(name)
    with right:
        return corpus, speaker_picker(corpus, everyone)


def speaker_picker(corpus: Corpus, everyone: bool = False) -> str:
    """Draw the picker of speakers, with newcomers first, and give the chosen one's id."""
    members = [member["name"] for member in corpus.members]
    held_out = naming.sorted_handles(corpus, corpus.newcomers + corpus.validation_newcomers)
    newcomers = dict.fromkeys(members + held_out)
    others = talkers(corpus) if everyone else corpus.training_speakers
    handle = link.select(
        "speaker",
        "Speaker (type to search)",
        list(newcomers | dict.fromkeys(naming.sorted_handles(corpus, others))),
        corpus.handle(resources.first_speaker(corpus)),
        lambda handle: naming.name_in_picker(corpus, handle, handle in newcomers),
        # Only the owner may find a speaker by their real id, which would undo a pseudonym.
        str if access.read_only() else corpus.handle,
        always=True,
    )
    return corpus.speakers[corpus.number(handle)]


def talkers(corpus: Corpus) -> list[str]:
    """The speakers whom one can chat with. A visitor never sees those outside the split."""
    return [s for s in corpus.speakers if not access.read_only() or corpus.role(s) != "unused"]


def has_split(name: str) -> bool:
    """Whether the corpus has a split. If it has none, the page says so and leads to the chat."""
    if name in sources.BUILT_IN or opened(name).has_split:  # a built-in one is not built for this
        return True
    text.notice(without_split(name))
    navigation.go("chat", "Talk to them")
    return False


def without_split(name: str) -> str:
    """Sentences on what a corpus without a split can't do."""
    return (
        f"{name} has no split: it is too small to hold out newcomers, which training and scoring "
        "need. A chat needs none."
    )


def caveat(corpus: str) -> str:
    """What a reader must know before they trust a reply or a score on this corpus, if anything."""
    read_before = "The language model has probably read these plays, and may remember some lines."
    return read_before if corpus == classics.NAME else ""


def corpus_header(title: str, sentence: str) -> str:
    """Draw the top of a page that is about no one speaker, and give the corpus's name."""
    left, right = st.columns([8, 3], vertical_alignment="bottom")
    with left:
        text.intro(title, sentence)
    with right:
        name = switcher()
    _explain_edited_plug_ins(name)
    if caveat(name):
        text.note(caveat(name))
    link.text("speaker", "", name)  # no widget shows it here, but the next page may
    return name


def opened(name: str) -> Corpus:
    """Open a corpus. If it has yet to be downloaded, end the page with an offer to do that."""
    if access.read_only() and name not in sources.stored_corpora():
        raise UserError(f"{name} is no longer here.")
    if name in _DOWNLOADS and name not in sources.stored_corpora():
        _offer(name)
    return resources.corpus(name)


def pick(handle: str) -> None:
    """Make this speaker the chosen one, as from a click on a graph or a map."""
    link.put(speaker=handle)


def switcher() -> str:
    """Draw the pickers of the corpus and the backbone, and give the corpus's name."""
    stored = sources.stored_corpora()
    names = access.launch().public or sorted({*sources.BUILT_IN, *stored})
    has_model = downloading.is_ready(download.DEFAULT_MODEL)
    # No small models are bundled for the classics, so without the language model they are mute.
    preferred = [classics.NAME, plays.NAME] if has_model else [plays.NAME]
    first = next((name for name in preferred if name in stored and name in names), "chitchat")
    about = [f"**{name}**: {_CORPORA[name]}. {caveat(name)}" for name in names if name in _CORPORA]
    left, right = st.container(key="switcher").columns(2)
    with left:
        name = link.option("corpus", names, first, str.lower, always=True)
        about_corpora = "\n\n".join([glossary.meaning("corpus"), *about])
        st.selectbox("Corpus", names, key="corpus", help=about_corpora)
    with right:
        trained = [b for b in BACKBONES if runs.saved_runs(name, on_backbone(plan.OURS, b))]
        prefers_heads = PRETRAINED in trained and (has_model or SMALL not in trained)
        link.option("backbone", BACKBONES, PRETRAINED if prefers_heads else SMALL, str.lower)
        st.selectbox("Backbone", BACKBONES, key="backbone", help=glossary.meaning("backbone"))
    return name


def _explain_edited_plug_ins(corpus: str) -> None:
    """Say why a plug-in's system has lost its scores, if its code has been edited."""
    if edited := own_systems.edited_plug_ins(corpus):
        names = listing([recipe_of(system).name for system in edited])
        text.notice(
            f"The scores and weights of {names} are not used, as the "
            f"plug-in's code has changed since training on {corpus}. `friendshot reproduce` or the "
            "Data page trains with the new code, and undoing the edit brings them back."
        )


def _offer(name: str) -> None:
    """Describe a corpus that is a download, draw the button that gets it, and end the page."""
    megabytes, source = _DOWNLOADS[name]
    with st.container(border=True):
        text.heading(
            f"The corpus {name} has {_CORPORA[name]}",
            "The characters of a play share names, topics and a manner of speaking, so friends "
            "matter more there than in a chat. The trained models are already here. The text, "
            f"from {source} (CC0), is a {megabytes} MB download from GitHub.",
        )
        if st.button("Download the plays", type="primary", icon=":material/download:"):
            with text.explained(), st.spinner("Downloading and preparing", show_time=True):
                sources.load_corpus(name)
                st.rerun()
    st.stop()
