"""What all visitors share: corpora and systems, opened once and again when their files change."""

from pathlib import Path
from typing import Any

import networkx as nx
import streamlit as st

from core import workspace
from core.data import homophily, sources
from core.data.corpus import Corpus
from core.systems import loading
from core.systems.system import System

_BY_CONTENT: dict[Any, Any] = {Corpus: lambda corpus: (corpus.folder, corpus.fingerprint)}
_per_corpus = st.cache_resource(show_spinner=False, max_entries=4, hash_funcs=_BY_CONTENT)


def corpus(name: str) -> Corpus:
    if name not in sources.stored_corpora():
        with st.spinner("Preparing the corpus. This happens once."):
            sources.load_corpus(name)
    return _corpus(name, _stamp(workspace.corpus_folder(name)))


def system(corpus: Corpus, name: str) -> System:
    return _system(corpus, name, _stamp(loading.locate(corpus, name)))


@_per_corpus
def network(corpus: Corpus) -> "nx.Graph[str]":
    return corpus.network()


@_per_corpus
def word_similarity(corpus: Corpus) -> homophily.WordSimilarity:
    return homophily.WordSimilarity(corpus)


@_per_corpus
def likeness(corpus: Corpus) -> homophily.Homophily | None:
    return homophily.homophily(corpus)


@st.cache_resource(show_spinner=False, max_entries=4)
def _corpus(name: str, stamp: str) -> Corpus:
    return sources.load_corpus(name)


@st.cache_resource(show_spinner=False, max_entries=8, hash_funcs=_BY_CONTENT)
def _system(corpus: Corpus, name: str, stamp: str) -> System:
    return loading.load_system(corpus, name)


def _stamp(folder: Path) -> str:
    files = [*folder.glob("*.json"), *folder.glob("weights-*")]
    return str([(file, file.stat().st_mtime_ns) for file in files])
