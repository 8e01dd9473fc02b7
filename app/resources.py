"""Corpora and results that all visitors share, each opened again when its files change.

Every cache is bounded. Nothing here needs torch, which takes seconds to import: what does is in
`models`.
"""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar, cast

import networkx as nx
import streamlit as st

from app import access
from core import workspace
from core.analysis.cases import Catalogue, typical_newcomer
from core.analysis.marks import Overlaps
from core.data import homophily
from core.data.corpus import Corpus, Newcomer, Pair
from core.data.identities import Identities
from core.evaluation import results as stored
from core.evaluation import seeds, tables
from core.evaluation.formats import Table
from core.evaluation.results import Results
from core.importing import sources
from core.settings import Sampling

F = TypeVar("F", bound=Callable[..., Any])
_BY_CONTENT: dict[Any, Any] = {
    Corpus: lambda corpus: (
        str(corpus.folder),
        corpus.fingerprint,
        repr(corpus.members),
        corpus.is_redacted,
    ),
    Results: lambda results: (
        results.corpus,
        results.backbone,
        repr((results.origins, results.aliases, sorted(results.own), results.sweeps)),
        repr([(label, result.seeds) for label, result in results.replies.items()]),
        *results.gamma,
        *results.projection,
        *results.strength,
    ),
} | dict.fromkeys([Newcomer, Pair, Sampling], repr)


def cached(entries: int, more: Mapping[Any, Any] | None = None) -> Callable[[F], F]:
    """Cache a function's latest `entries` results for all visitors.

    `more` maps further types of argument to the functions that give their keys.
    """
    by_content = _BY_CONTENT | dict(more or {})
    cache = st.cache_resource(show_spinner=False, max_entries=entries, hash_funcs=by_content)
    return cast("Callable[[F], F]", cache)


def corpus(name: str) -> Corpus:
    """Open a corpus, after building it if it is built in and not yet stored."""
    if name not in sources.stored_corpora():
        with st.spinner("Preparing the corpus. This happens once."):
            sources.load_corpus(name)
    files = [*workspace.corpus_folder(name).glob("*.json"), Identities.path(name)]
    return _corpus(name, stamp(filter(Path.exists, files)), access.read_only())


def results(name: str) -> Results:
    """All the current scores of a corpus, which `friendshot.results` also reads."""
    return _results(name, stamp(stored.source_files(name)))


@cached(6)
def pooled(results: Results, backbone: str) -> Results:
    """One backbone's results, in which runs that differ only in their seed are one mean."""
    return seeds.pooled(results).on(backbone)


@cached(4)
def first_speaker(corpus: Corpus) -> str:
    """The speaker whom the pages begin with."""
    return typical_newcomer(corpus) if corpus.has_split else corpus.busiest_speaker


@cached(4)
def network(corpus: Corpus) -> "nx.Graph[str]":
    return corpus.network()


@cached(4)
def word_similarity(corpus: Corpus) -> homophily.WordSimilarity:
    return homophily.WordSimilarity(corpus)


@cached(4)
def likeness(corpus: Corpus) -> homophily.Homophily | None:
    """How much more alike friends' words are than strangers', if that can be measured."""
    return homophily.homophily(corpus)


@cached(16)
def overlaps(corpus: Corpus, newcomer: Newcomer) -> Overlaps:
    return Overlaps(corpus, newcomer)


@cached(2)
def catalogue(corpus: Corpus, results: Results) -> Catalogue:
    return Catalogue(corpus, results)


@cached(4)
def all_tables(results: Results) -> dict[str, Table]:
    return {table.key: table for table in tables.tables(results)}


@cached(4)
def _corpus(name: str, files: str, for_visitors: bool) -> Corpus:
    opened = sources.load_corpus(name)
    return opened.redacted if for_visitors else opened


@cached(3)
def _results(name: str, files: str) -> Results:
    return stored.load(name)


def stamp(files: Iterable[Path]) -> str:
    """A text that changes whenever one of these files does, for a cache's key."""
    return str([(file, file.stat().st_mtime_ns) for file in files])
