"""The quality of task embeddings: the paper's γ-c, and a map of them in two dimensions."""

import warnings
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from sklearn.preprocessing import normalize

from core.data.corpus import Corpus
from core.data.graph import Neighbourhood
from core.data.handles import stable_hash
from core.evaluation.intervals import Floats, estimate
from core.evaluation.metrics import means, ratio
from core.systems.model_system import ModelSystem
from core.systems.system import System

MARGINS = np.arange(21) / 20  # c
COSINES = np.linspace(-1, 1, 41)  # the edges of a histogram's bins
_MOST_SPEAKERS = 3000  # in a map, or in γ's row for training speakers


def gamma(system: System, speakers: Sequence[str], shots: int | None = None) -> pa.Table:
    """Measure γ-c: how often a speaker's h_s is nearer to a friend's than a stranger's by over c.

    Each margin c has two rows: with the compared friend among the speaker's friends, and hidden.
    `speakers` are either all newcomers, who get `shots` replies, or all training speakers. Anyone
    without both a friend and a stranger is skipped, so the table may be empty.
    """
    assert isinstance(system, ModelSystem)  # as only a model has a prior
    corpus = system.corpus
    speakers = [speaker for speaker in speakers if corpus.friends(speaker)]
    speakers = [speaker for speaker in speakers if _strangers(corpus, corpus.number(speaker)).any()]
    if not speakers:
        return pa.table({})
    numbers = [corpus.number(speaker) for speaker in speakers]
    around = [system.neighbourhood(corpus.friends(speaker)) for speaker in speakers]
    everyone = _unit(system.embeddings(corpus.training_speakers))

    def embed(neighbourhoods: Sequence[Neighbourhood]) -> Floats:
        if corpus.role(speakers[0]) == "training":
            return _unit(system.embeddings(speakers, neighbourhoods))
        newcomers = [corpus.newcomer(speaker, shots=shots) for speaker in speakers]
        return _unit(system.newcomer_embeddings(newcomers, neighbourhoods))

    def shares(number: int, h: Floats, friends: Floats) -> tuple[Floats, ...]:
        """One speaker's γ-c for each c, and histograms of the cosines to friends and strangers."""
        cosines = friends @ h, (everyone @ h)[_strangers(corpus, number)]
        binned = (np.histogram(c.clip(-1, 1), COSINES)[0] / max(1, len(c)) for c in cosines)
        return margin_shares(*cosines), *binned

    seen = [
        shares(number, h, everyone[corpus.graph.friends(number)])
        for number, h in zip(numbers, embed(around), strict=True)
    ]
    # One friend of each speaker is hidden, as every hiding means adapting anew. A training
    # speaker is also hidden from that friend, whose embedding would else be built from theirs.
    picks = [
        a.friends[stable_hash(s) % len(a.friends)] for s, a in zip(speakers, around, strict=True)
    ]
    picked = [corpus.speakers[pick] for pick in picks]
    second_hops = (system.neighbourhood(corpus.friends(friend)) for friend in picked)
    without_speaker = list(map(Neighbourhood.without, second_hops, numbers))
    friends = system.embeddings(picked, without_speaker)
    blind = embed(list(map(Neighbourhood.without, around, picks)))
    hidden = list(map(shares, numbers, blind, _unit(friends)[:, None]))
    return pa.Table.from_pylist([*_gamma_rows(seen, False), *_gamma_rows(hidden, True)])


def _gamma_rows(by_speaker: Sequence[tuple[Floats, ...]], hidden: bool) -> list[dict[str, object]]:
    """The speakers' mean γ-c for each c. The first row also has the histograms of the cosines."""
    shares, friends, strangers = map(np.array, zip(*by_speaker, strict=True))
    rows = [
        {"hidden": hidden, "c": c, "speakers": len(shares)} | vars(estimate(ratio, means(column)))
        for c, column in zip(MARGINS.tolist(), shares.T, strict=True)
    ]
    rows[0] |= {"friends": friends.mean(0).tolist(), "strangers": strangers.mean(0).tolist()}
    return rows


def margin_shares(friends: Floats, strangers: Floats) -> Floats:
    """For each c, the share of (friend, stranger) pairs where the friend's cosine leads by over c.

    The paper draws one such pair for each speaker. All pairs give its expectation without the luck.
    """
    beaten = np.searchsorted(np.sort(strangers), friends[:, None] - MARGINS)
    shares: Floats = beaten.mean(axis=0) / max(1, len(strangers))
    return shares


def some_training_speakers(corpus: Corpus) -> Sequence[str]:
    """Every nth training speaker, with n chosen so that there are at most `_MOST_SPEAKERS`."""
    return corpus.training_speakers[:: 1 + len(corpus.training_speakers) // _MOST_SPEAKERS]


def projection(system: System) -> pa.Table:
    """A table of 2-D UMAP coordinates for the h_s of some training speakers and test newcomers."""
    assert isinstance(system, ModelSystem)
    corpus, trained = system.corpus, some_training_speakers(system.corpus)
    newcomers = [corpus.newcomer(speaker) for speaker in corpus.newcomers]
    around = [system.neighbourhood(newcomer.friends) for newcomer in newcomers]
    parts = _unit(system.embeddings(trained)), system.newcomer_embeddings(newcomers, around)
    x, y = _umap(_unit(np.vstack(parts))).T
    newcomer = np.arange(len(x)) >= len(trained)
    return pa.table(
        {"speaker": [*trained, *corpus.newcomers], "newcomer": newcomer, "x": x, "y": y}
    )


def _umap(points: Floats) -> Floats:
    threads = torch.get_num_threads()
    with warnings.catch_warnings(action="ignore"):  # UMAP warns of its seed, and of TensorFlow
        from umap import UMAP  # takes many seconds

        # UMAP's spectral start fails on a handful of points. Between unit vectors, the default
        # distance orders neighbours as the cosine does.
        umap = UMAP(min(15, len(points) - 1), init="pca", random_state=0)
        laid_out: Floats = umap.fit_transform(points)
    # Numba shares OpenMP with torch and claims every core, whatever OMP_NUM_THREADS says.
    torch.set_num_threads(threads)
    return laid_out


def _unit(rows: object) -> Floats:
    unit: Floats = normalize(np.array(rows, float))
    return unit


def _strangers(corpus: Corpus, number: int) -> NDArray[np.bool_]:
    """A mask of the training speakers who are neither speaker `number` nor a friend of theirs."""
    known = np.append(corpus.graph.friends(number), number)
    return np.isin(np.arange(len(corpus.training_speakers)), known, invert=True)
