"""Controls that have nobody to put in the friends' place, as in a group where all are friends.

Such a control is scored with no friends at all, so it must not be shown as what it is named.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from core.data.corpus import Corpus
from core.importing.install import BUILT_IN_FINGERPRINTS
from core.importing.sources import load_corpus

_CAUSES = {
    "strangers": "every training speaker is their friend",
    "community": "every training speaker of their community is their friend",
}


class Shortage(NamedTuple):
    """For whom a control has nobody to put in the friends' place."""

    sentence: str
    total: bool  # no newcomer at all gets anybody


def shortage(corpus: Corpus, speakers: Sequence[str], friends: str) -> Shortage | None:
    """What the control `friends` lacks, if it has nobody for some of these newcomers."""
    if friends not in _CAUSES:
        return None
    if not (befriended := [speaker for speaker in speakers if corpus.friends(speaker)]):
        return Shortage("No newcomer has a friend whom others could replace.", total=True)
    alone = sum(not corpus.strangers(speaker, friends == "community") for speaker in befriended)
    total = alone == len(befriended)
    whom = "the newcomers" if total else f"{alone} of the {len(speakers)} newcomers"
    sentence = f"The {friends} control has nobody for {whom}, as {_CAUSES[friends]}."
    return Shortage(sentence, total) if alone else None


@lru_cache(16)  # as finding a large graph's communities takes seconds
def stored_shortage(name: str, fingerprint: str, friends: str) -> Shortage | None:
    """What a control lacks for the test newcomers of that version of a stored corpus."""
    if friends not in _CAUSES or fingerprint in BUILT_IN_FINGERPRINTS.values():  # these lack none
        return None
    corpus = load_corpus(name)
    return shortage(corpus, corpus.newcomers, friends)
