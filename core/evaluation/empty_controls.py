"""Controls that have nobody to put in the friends' place, as in a group where all are friends.

Such a control is scored with no friends at all, so it must not be shown as what it is named.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from core.data.corpus import Corpus
from core.evaluation.results import Results
from core.importing.install import BUILT_IN_FINGERPRINTS
from core.importing.sources import load_corpus, stored_corpora
from core.systems.condition import Condition

_CAUSES = {
    "strangers": "every training speaker is their friend",
    "community": "every training speaker of their community is their friend",
}


class Shortage(NamedTuple):
    """For whom a control has nobody to put in the friends' place."""

    sentence: str
    total: bool  # no newcomer at all gets anybody


def shortage(corpus: Corpus, speakers: tuple[str, ...], friends: str) -> Shortage | None:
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


def reasons(results: Results) -> dict[str, str]:
    """The labels of the controls that had nobody at all, each with the reason."""
    return {label: lack.sentence for label, lack in _shortages(results) if lack.total}


def note(results: Results) -> str:
    """Which controls had nobody, for all of the newcomers or for some."""
    return " ".join(dict.fromkeys(lack.sentence for _, lack in _shortages(results)))


def without(results: Results) -> Results:
    """The results, less the controls that had nobody at all."""
    empty = reasons(results)
    return replace(results, replies={s: r for s, r in results.replies.items() if s not in empty})


def _shortages(results: Results) -> Iterator[tuple[str, Shortage]]:
    for label in sorted(results.replies):
        friends, fingerprint = Condition.parse(label).friends, results.origin(label).fingerprint
        # The built-in corpora have both controls, and may be a download away.
        if friends in _CAUSES and fingerprint not in BUILT_IN_FINGERPRINTS.values():
            speakers = tuple(dict.fromkeys(results.replies[label].speakers.tolist()))
            if lack := _stored_shortage(results.corpus, fingerprint, speakers, friends):
                yield label, lack


@lru_cache(16)  # by the fingerprint too; finding a large graph's communities takes seconds
def _stored_shortage(
    name: str, fingerprint: str, speakers: tuple[str, ...], friends: str
) -> Shortage | None:
    return shortage(load_corpus(name), speakers, friends) if name in stored_corpora() else None
