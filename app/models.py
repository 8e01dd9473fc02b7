"""The systems and personas that all visitors share, and the replies and maps made with them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from app import access, own_systems, resources
from app.resources import F, stamp
from core import download
from core.analysis import speakers
from core.analysis.marks import Mark, attributed
from core.data.corpus import Corpus, Friends, Newcomer, Pair
from core.errors import UserError
from core.evaluation.results import Results, source_files
from core.kernels.device import device_for_threads
from core.settings import Sampling
from core.systems import loading
from core.systems.model_system import ModelSystem
from core.systems.outside import Live, Named
from core.systems.persona import Attribution, Persona, stream_together
from core.systems.recipe import TABLE_1
from core.systems.recipes import listed, recipe_of
from core.systems.retrieval import Retrieval
from core.systems.system import System
from core.systems.voice import Voice


@dataclass(frozen=True)
class Speaker:
    """A cache's key for all that a corpus has of a speaker, which is too much to hash."""

    id: str
    friends: Friends = "real"


Known = Newcomer | Speaker  # what a system is told of someone


@dataclass
class _Memo:
    """A cache's entry for a reply, which is streamed and so can't be a function's cached value."""

    reply: str | None = None  # set once it is whole


def cached(entries: int) -> Callable[[F], F]:
    """Cache a function for all visitors, as `resources.cached` does. It may take a system."""

    def identity(system: System) -> str:
        # A `Speaker` may be a member, whom the corpus's fingerprint on the card does not cover.
        corpus = system.corpus.members, system.corpus.is_redacted
        return repr((system.card, system.run, system.language_model, corpus))

    kinds = dict.fromkeys([ModelSystem, Retrieval, Live, Voice], identity)
    return resources.cached(entries, {**kinds, Speaker: repr})


def usual_lm() -> str:
    """The language model of `voice`, unless the visitor picks another."""
    return access.launch().lm or download.VOICE_MODEL


def live() -> dict[str, Named]:
    """The systems that the command line added, by id."""
    return {named.id: named for named in (Named(**fields) for fields in access.launch().live)}


def system(corpus: Corpus, label: str, lm: str | None = None) -> System:
    """Open a system by its label, or get it from the cache.

    `lm` is the language model for `voice`. It must never be a visitor's text, as it can name any
    folder.
    """
    if label in live():
        return _live_system(corpus, live()[label])
    run = loading.locate(corpus, label)
    files = [*run.folder.glob("*.json"), *run.folder.glob("weights-*")] if run else []
    lm = (lm or usual_lm()) if recipe_of(label).is_voice else None
    return _system(corpus, label, lm, stamp(files))


def loaded(corpus: Corpus, label: str, lm: str | None) -> System:
    """Open a system, and load its language model now and not at its first reply."""
    if isinstance(opened := system(corpus, label, lm), Voice) and opened.lm.has_fast_step:
        _ = opened.lm.fast_step
    return opened


def headline_systems(backbone: str) -> list[str]:
    """The systems that Compare opens on: any plug-in's, the paper's Table 1, and `voice`."""
    voices = [system for system in listed() if recipe_of(system).is_voice]
    papers = listed(TABLE_1, backbone=backbone)
    return list(dict.fromkeys([*own_systems.plug_ins(backbone), *papers, *voices]))


def can_reply(corpus: Corpus, label: str) -> bool:
    """Whether a system has its checkpoint, and the language model that the app runs it on."""
    if recipe_of(label).is_voice:
        return download.is_here(usual_lm())
    return loading.can_reply(corpus, label)


@cached(32)  # a persona has its own copy of the weights: 12 MB with the demo preset
def persona(system: System, known: Known) -> Persona:
    """Adapt a system to a speaker, and prefill any prompt."""
    adapted = system.persona(_newcomer(system, known))
    adapted.prepare()
    return adapted


def marks(system: System, known: Known, query: str, reply: str, strength: float) -> list[Mark]:
    """Mark each word of a reply by its source.

    A system that can say where a word came from is asked. For any other, a word is marked if it is
    one of the `shared_words`.
    """
    corpus, recipe = system.corpus, system.recipe
    if not (recipe.memory or recipe.is_voice):
        return shared_words(system, _newcomer(system, known), query, reply)
    explained = _explained(system, known, query, reply, strength)
    return attributed(corpus, explained, None if access.read_only() else corpus.display_name)


def shared_words(system: System, newcomer: Newcomer, query: str, reply: str) -> list[Mark]:
    """Mark a reply's words that the system read in the message, the support set or a friend's."""
    overlaps = resources.overlaps(system.corpus, newcomer)
    return overlaps(reply, query, system.recipe, partial(system.as_read, newcomer))


def replies(
    systems: Sequence[System], known: Known, pair: Pair, sampling: Sampling
) -> Iterator[list[str]]:
    """Generate each system's reply to `pair.query` as a speaker, and yield them all as they grow.

    The last list has the whole replies. A reply that was generated before is whole from the start.
    """
    remembered = [_remembered(system, known, pair, sampling) for system in systems]
    texts = [memo.reply or "" for memo in remembered]
    pending = [n for n, memo in enumerate(remembered) if memo.reply is None]
    personas = [persona(systems[n], known) for n in pending]

    def shown(growing: Sequence[int]) -> list[str]:
        return [
            each.corpus.shown(texts[n], unfinished=n in growing) for n, each in enumerate(systems)
        ]

    for generated in stream_together(personas, pair, **vars(sampling)):
        for n, text in zip(pending, generated, strict=True):
            texts[n] = text
        if any(each.recipe.effort.slow for each in systems):  # others end before a page could draw
            yield shown(growing=pending)
    for n in pending:
        remembered[n].reply = texts[n]
    yield shown(growing=())


@cached(4)
def communities(corpus: Corpus) -> dict[str, int]:
    return speakers.communities(corpus)


def speaker_map(corpus: Corpus, results: Results, name: str) -> speakers.Map:
    """A system's map of speakers: the stored UMAP if that is current, and else a quick PCA."""
    return _speaker_map(corpus, results, name, stamp(source_files(corpus.name)))


@cached(8)
def _speaker_map(corpus: Corpus, results: Results, name: str, files: str) -> speakers.Map:
    try:
        weights = system(corpus, name)
    except UserError:
        if name not in results.projection:
            raise
        return speakers.Map.stored(results.projection[name], None)
    assert isinstance(weights, ModelSystem)
    if name in results.projection and weights.card.digest == results.origins[name].digest:
        return speakers.Map.stored(results.projection[name], weights)
    return speakers.Map.quick(weights)


@cached(40)
def _system(corpus: Corpus, name: str, lm: str | None, files: str) -> System:
    """Load a system. `files` is only a key, which changes when its checkpoint does."""
    return loading.load_system(corpus, name, device=device_for_threads(), lm=lm)


@cached(24)
def _live_system(corpus: Corpus, named: Named) -> System:
    return named.open(corpus)


@cached(2000)
def _remembered(system: System, known: Known, pair: Pair, sampling: Sampling) -> _Memo:
    """The memo for this request, which all visitors share. `replies` fills it in."""
    return _Memo()


@cached(500)
def _explained(
    system: System, known: Known, query: str, reply: str, strength: float
) -> list[Attribution]:
    return persona(system, known).explain(query, reply, strength=strength)


def _newcomer(system: System, known: Known) -> Newcomer:
    """What a system is told of a speaker, whether they are given by their id or in full."""
    return system.speaker(known.id, known.friends) if isinstance(known, Speaker) else known
