"""Finds controls that have no strangers to swap for friends, as in a group where all are friends.

Such a control is scored with no friends at all, so it must not be shown as a test of strangers.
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
    """A sentence that says how many newcomers a control has no substitute friends for, and why."""

    sentence: str
    total: bool  # the control has substitutes for none of the newcomers


def shortage(corpus: Corpus, speakers: Sequence[str], friends: str) -> Shortage | None:
    """The `Shortage` of the control named `friends` for these newcomers, or None if it has none."""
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
    """A control's `shortage` for the stored corpus's test newcomers, cached by `fingerprint`."""
    if friends not in _CAUSES or fingerprint in BUILT_IN_FINGERPRINTS.values():  # these lack none
        return None
    corpus = load_corpus(name)
    return shortage(corpus, corpus.newcomers, friends)
