"""The newcomer and the message that the app opens on. No system's score has a say in either."""

from collections.abc import Sequence

from core.data.corpus import Corpus


def typical_newcomer(corpus: Corpus) -> str:
    """The test newcomer with the median number of friends, among those who have any."""
    linked = [speaker for speaker in corpus.newcomers if corpus.friends(speaker)]
    ordered = sorted(linked or corpus.newcomers, key=lambda speaker: len(corpus.friends(speaker)))
    return ordered[len(ordered) // 2]


def typical_message(messages: Sequence[str]) -> str:
    """The question of median length or, if none is a question, the message of median length."""
    ordered = sorted([text for text in messages if "?" in text] or messages, key=len)
    return ordered[(len(ordered) - 1) // 2]
