"""How alike friends talk, measured on their words alone."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_matrix
from sklearn.feature_extraction.text import TfidfVectorizer

from core.data.corpus import Corpus

REPLIES = 20  # a fixed number: busy speakers have both more words and more friends
_EDGES = 2000
_FEWEST = 10  # friendships, for a verdict
# Scripts written without spaces count each character as a word.
_WORD = r"[\u3040-\u30ff\u3400-\u9fff]|[^\W\u3040-\u30ff\u3400-\u9fff]+"


@dataclass(frozen=True)
class Homophily:
    friends: float  # mean TF-IDF cosine between two friends
    strangers: float  # the same, with one of them swapped for an equally connected stranger
    edges: int  # how many friendships were measured

    @property
    def ratio(self) -> float:
        return self.friends / self.strangers


def verdict(corpus: Corpus, alike: Homophily | None) -> str:
    """Whether friends are likely to help, in plain words."""
    if not len(corpus.graph.edges):
        return (
            "This corpus has no graph, so no system can learn from friends: each goes by a "
            "newcomer's own replies alone. Import it with follows, or with who wrote each query."
        )
    if not alike or alike.edges < _FEWEST:
        return f"Too few friends have {REPLIES} replies each to tell whether they talk alike."
    if alike.ratio < 1.1:
        return "Friends here talk hardly more alike than strangers, so expect little from them."
    return "Friends here talk more alike than strangers: there is something to learn from them."


def homophily(corpus: Corpus) -> Homophily | None:
    """Over training speakers. None if no two friends have enough replies to compare."""
    rng = np.random.default_rng(0)
    training = len(corpus.training_speakers)
    quiet = np.flatnonzero(np.diff(corpus.starts)[:training] < REPLIES)

    def sample(speaker: int, other: int) -> str | None:
        # Replies to each other share a topic, which is not a shared way of talking.
        rows = corpus.rows(corpus.speakers[speaker])
        rows = rows[corpus.pairs.addressee[rows] != other]
        if len(rows) < REPLIES:
            return None
        return " ".join(corpus.texts(corpus.pairs.response[rng.choice(rows, REPLIES, False)]))

    documents: list[str] = []
    edges = corpus.graph.edges[(corpus.graph.edges < training).all(axis=1)]
    for edge in rng.permutation(edges[~np.isin(edges, quiet).any(axis=1)])[:_EDGES]:
        speaker, friend = rng.permutation(edge)
        avoid = np.concatenate([[speaker], corpus.graph.friends(speaker), quiet])
        stranger = corpus.graph.stranger(friend, avoid, rng)
        if stranger is not None:
            trio = [sample(speaker, friend), sample(friend, speaker), sample(stranger, speaker)]
            if all(trio):
                documents += filter(None, trio)
    vectors = _tf_idf(documents)
    if vectors is None:
        return None
    friends, strangers = (vectors[0::3].multiply(vectors[i::3]).sum(axis=1).mean() for i in (1, 2))
    return Homophily(float(friends), float(strangers), len(documents) // 3) if strangers else None


class WordSimilarity:
    """TF-IDF cosine between sets of replies, with word weights from the training speakers."""

    def __init__(self, corpus: Corpus) -> None:
        self._corpus = corpus
        sample = corpus.training_speakers[:: max(1, len(corpus.training_speakers) // 1000)]
        self._vectorizer = _vectorizer().fit(map(self._document, sample))

    def __call__(self, replies: Sequence[str], speakers: Sequence[str]) -> list[float]:
        """How alike `replies` are to 20 replies of each speaker, from 0 to 1."""
        vectors = self._vectorizer.transform([" ".join(replies), *map(self._document, speakers)])
        return [float(cosine) for cosine in (vectors @ vectors[0].T).toarray().ravel()[1:]]

    def _document(self, speaker: str) -> str:
        rows = self._corpus.rows(speaker)
        rows = rows[:: max(1, len(rows) // REPLIES)][:REPLIES]
        return " ".join(self._corpus.texts(self._corpus.pairs.response[rows]))


def _vectorizer() -> TfidfVectorizer:
    return TfidfVectorizer(token_pattern=_WORD, sublinear_tf=True)


def _tf_idf(documents: list[str]) -> csr_matrix | None:
    try:
        return _vectorizer().fit_transform(documents)
    except ValueError:  # no document, or no word in any
        return None
