"""What all visitors share, opened once and again when its files change. Every cache is bounded."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import networkx as nx
import streamlit as st

from core import workspace
from core.analysis import speakers
from core.analysis.cases import Catalogue, Sampling
from core.analysis.marks import Overlaps
from core.data import homophily, sources
from core.data.corpus import Corpus, Newcomer, Pair
from core.errors import UserError
from core.evaluation import store, tables
from core.evaluation.formats import Table
from core.evaluation.store import Results
from core.systems import loading
from core.systems.persona import Persona
from core.systems.system import System

_BY_CONTENT: dict[Any, Any] = {
    Corpus: lambda corpus: (str(corpus.folder), corpus.fingerprint, repr(corpus.members)),
    System: lambda system: repr(system.card),
    Results: lambda results: (
        results.corpus,
        repr(results.origins),
        *results.replies,
        *results.gamma,
        *results.projection,
    ),
} | dict.fromkeys([Newcomer, Pair, Sampling], repr)


def cached(entries: int) -> Any:
    return st.cache_resource(show_spinner=False, max_entries=entries, hash_funcs=_BY_CONTENT)


def corpus(name: str) -> Corpus:
    if name not in sources.stored_corpora():
        with st.spinner("Preparing the corpus. This happens once."):
            sources.load_corpus(name)
    found: Corpus = _corpus(name, _stamp(workspace.corpus_folder(name).glob("*.json")))
    return found


def system(corpus: Corpus, name: str) -> System:
    folder = loading.locate(corpus, name)
    found: System = _system(
        corpus, name, _stamp([*folder.glob("*.json"), *folder.glob("weights-*")])
    )
    return found


def results(name: str) -> Results:
    files = [*workspace.results_folder(name).glob("*/*.parquet")]
    found: Results = _results(name, _stamp([*files, *workspace.corpus_folder(name).glob("*.json")]))
    return found


@cached(20)  # a persona has its own copy of the weights: 12 MB with the demo preset
def persona(system: System, newcomer: Newcomer) -> Persona:
    return system.persona(newcomer)


def reply(system: System, newcomer: Newcomer, pair: Pair, sampling: Sampling) -> Iterator[str]:
    """The reply so far, token by token, or at once if it was written before."""
    kept = _reply(system, newcomer, pair, sampling)
    if not kept:
        text, speaker = "", persona(system, newcomer)
        for text in speaker.stream(pair.query, context=pair.context, **vars(sampling)):
            if system.recipe.backbone.pretrained:  # the others are done before a page could draw
                yield text
        kept.append(text)
    yield kept[0]


@cached(4)
def handles(corpus: Corpus) -> tuple[list[str], str]:
    """Everyone who can be picked, newcomers first, and whom to begin with."""
    new = sorted(map(corpus.handle, corpus.newcomers + corpus.validation_newcomers))
    # One with about five friends gives a first picture that is neither bare nor crowded.
    first = min(corpus.newcomers, key=lambda s: abs(len(corpus.friends(s)) - 5))
    new = [member["name"] for member in corpus.members] + new
    return new + sorted(map(corpus.handle, corpus.training_speakers)), corpus.handle(first)


@cached(4)
def network(corpus: Corpus) -> "nx.Graph[str]":
    return corpus.network()


@cached(4)
def word_similarity(corpus: Corpus) -> homophily.WordSimilarity:
    return homophily.WordSimilarity(corpus)


@cached(4)
def likeness(corpus: Corpus) -> homophily.Homophily | None:
    return homophily.homophily(corpus)


@cached(4)
def communities(corpus: Corpus) -> dict[str, int]:
    return speakers.communities(corpus)


@cached(16)
def overlaps(corpus: Corpus, newcomer: Newcomer) -> Overlaps:
    return Overlaps(corpus, newcomer)


@cached(2)
def catalogue(corpus: Corpus, results: Results) -> Catalogue:
    return Catalogue(corpus, results)


@cached(4)
def all_tables(results: Results) -> dict[str, Table]:
    return {table.key: table for table in tables.tables(results)}


@cached(8)
def speaker_map(corpus: Corpus, results: Results, name: str, trained: str) -> speakers.Map:
    """`trained` is anything that changes when the system's weights do."""
    if name not in results.projection:
        return speakers.Map.quick(system(corpus, name))
    weights = None
    with suppress(UserError):
        weights = system(corpus, name)
    if weights and weights.card.digest != results.origins[name].digest:
        return speakers.Map.quick(weights)
    return speakers.Map.stored(results.projection[name], weights)


@cached(4)
def _corpus(name: str, stamp: str) -> Corpus:
    return sources.load_corpus(name)


@cached(24)
def _system(corpus: Corpus, name: str, stamp: str) -> System:
    return loading.load_system(corpus, name)


@cached(3)
def _results(name: str, stamp: str) -> Results:
    return store.load(name)


@cached(2000)
def _reply(system: System, newcomer: Newcomer, pair: Pair, sampling: Sampling) -> list[str]:
    return []


def _stamp(files: Iterable[Path]) -> str:
    return str([(file, file.stat().st_mtime_ns) for file in files])
