"""How alike friends talk, measured on their words alone."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from core.data.corpus import Corpus
from core.data.split import Ints
from core.data.words import WORD, tf_idf

REPLIES = 20  # a fixed number: busy speakers have both more words and more friends
_FEWEST, _MOST = 10, 2000  # friendships in a measure


@dataclass(frozen=True)
class Homophily:
    """How alike a corpus's friends talk, and how alike its strangers do."""

    friends: float  # mean TF-IDF cosine between two friends
    strangers: float  # the same, with one of them swapped for an equally connected stranger
    edges: int  # how many friendships were measured
    beyond_noise: bool  # friends are the more alike, by more than the luck of who was compared

    @property
    def ratio(self) -> float:
        return self.friends / self.strangers


def verdict(corpus: Corpus, alike: Homophily | None) -> str:
    """Say in a sentence or two whether friends are likely to help, given the measured homophily."""
    if not len(corpus.graph.edges):
        return (
            "This corpus has no graph, so no system can learn from friends: each goes by a "
            "newcomer's own replies alone. Import it with follows, or with who wrote each query."
        )
    if not alike:
        return f"{_why_unmeasured(corpus)}, so there is no telling whether friends talk more alike."
    if alike.ratio < 1.1:
        return "Friends here talk hardly more alike than strangers, so expect little from them."
    if not alike.beyond_noise:
        return (
            "Friends here seem to talk more alike than strangers, but among so few it may be luck."
        )
    return "Friends here talk more alike than strangers: there is something to learn from them."


def homophily(corpus: Corpus) -> Homophily | None:
    """Measure homophily among training speakers. None if too few friends can be compared."""
    rng = np.random.default_rng(0)
    _, usable, quiet = _friendships(corpus)

    def sample(speaker: int, other: int) -> str | None:
        # Replies to each other share a topic, which is not a shared way of talking.
        rows = corpus.rows(corpus.speakers[speaker])
        rows = rows[corpus.pairs.addressee[rows] != other]
        if len(rows) < REPLIES:
            return None
        return " ".join(corpus.texts(corpus.pairs.response[rng.choice(rows, REPLIES, False)]))

    documents: list[str] = []  # three for each trio
    trios = []
    for edge in rng.permutation(usable)[:_MOST]:
        speaker, friend = rng.permutation(edge)
        avoid = np.concatenate([[speaker], corpus.graph.friends(speaker), quiet])
        for stranger in corpus.graph.strangers(np.array([friend]), avoid, rng):  # one, or none
            trio = [sample(speaker, friend), sample(friend, speaker), sample(stranger, speaker)]
            if all(trio):
                documents += filter(None, trio)
                trios.append((speaker, friend, stranger))
    if len(trios) < _FEWEST or not re.search(WORD, " ".join(documents)):
        return None
    vectors = tf_idf().fit_transform(documents)
    friends, strangers = (np.ravel(vectors[0::3].multiply(vectors[i::3]).sum(1)) for i in (1, 2))
    if not strangers.any():
        return None
    beyond_noise = _is_above_zero(friends - strangers, np.array(trios))
    return Homophily(float(friends.mean()), float(strangers.mean()), len(trios), beyond_noise)


def _friendships(corpus: Corpus) -> tuple[Ints, Ints, Ints]:
    """Return (training edges, those whose ends both have 20 replies, speakers with fewer)."""
    speakers = len(corpus.training_speakers)
    edges = corpus.graph.edges[(corpus.graph.edges < speakers).all(axis=1)]
    quiet = np.flatnonzero(np.diff(corpus.starts)[:speakers] < REPLIES)
    return edges, edges[~np.isin(edges, quiet).any(axis=1)], quiet


def _why_unmeasured(corpus: Corpus) -> str:
    (edges, usable, quiet), speakers = _friendships(corpus), len(corpus.training_speakers)
    if len(edges) and (corpus.graph.degree == speakers - 1).all():
        return "All the training speakers are friends, and none is a stranger to compare with"
    if len(edges) < _FEWEST:
        return f"There are fewer than {_FEWEST} friendships among the training speakers"
    has_stranger = np.bincount(usable.ravel(), minlength=speakers) < speakers - len(quiet) - 1
    if len(usable) >= _FEWEST > has_stranger[usable].all(axis=1).sum():
        return f"Those who have {REPLIES} replies are nearly all friends, with too few strangers"
    return f"Too few friends have {REPLIES} replies each to people other than each other"


def _is_above_zero(gaps: NDArray[np.float64], trios: Ints) -> bool:
    """Whether the mean gap's 95% interval is above 0, by a leave-one-speaker-out jackknife.

    Each gap is friend minus stranger similarity, for a (speaker, friend, stranger) row of `trios`.
    """
    _, members, counts = np.unique(trios.ravel(), return_inverse=True, return_counts=True)
    if counts.max() == len(gaps):  # all of it may be one speaker's way of talking
        return False
    left_out = (gaps.sum() - np.bincount(members, gaps.repeat(3))) / (len(gaps) - counts)
    freedom = len(counts) - 1
    return bool(gaps.mean() > stdtrit(freedom, 0.975) * np.sqrt(freedom * left_out.var()))


class WordSimilarity:
    """TF-IDF cosine between sets of replies, with word weights from the training speakers."""

    def __init__(self, corpus: Corpus) -> None:
        self._corpus = corpus
        sample = corpus.training_speakers[:: max(1, len(corpus.training_speakers) // 1000)]
        self._vectorizer = tf_idf().fit(map(self._document, sample))

    def __call__(self, replies: Sequence[str], speakers: Sequence[str]) -> list[float]:
        """The cosine, from 0 to 1, of all `replies` with up to 20 replies of each speaker."""
        vectors = self._vectorizer.transform([" ".join(replies), *map(self._document, speakers)])
        return [float(cosine) for cosine in (vectors @ vectors[0].T).toarray().ravel()[1:]]

    def _document(self, speaker: str) -> str:
        rows = self._corpus.rows(speaker)
        rows = rows[:: max(1, len(rows) // REPLIES)][:REPLIES]
        return " ".join(self._corpus.texts(self._corpus.pairs.response[rows]))
