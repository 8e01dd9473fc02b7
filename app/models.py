"""The systems and personas that all visitors share, and what is worked out with them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from app import access, resources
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
from core.systems.persona import Attribution, Persona
from core.systems.recipe import TABLE_1
from core.systems.recipes import listed, recipe_of
from core.systems.retrieval import Retrieval
from core.systems.system import System
from core.systems.together import stream_together
from core.systems.voice import Voice


@dataclass(frozen=True)
class Speaker:
    """Stands for all that a system can use of a speaker, which may be too much to hash."""

    id: str
    friends: Friends = "real"


Known = Newcomer | Speaker  # what a system is told of someone


def cached(entries: int) -> Callable[[F], F]:
    """`resources.cached`, for a function that takes a system."""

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
    """`lm` is for `voice`. It must never be a visitor's text, as it can name any folder."""
    if label in live():
        return _live_system(corpus, live()[label])
    run = loading.locate(corpus, label)
    files = [*run.folder.glob("*.json"), *run.folder.glob("weights-*")] if run else []
    lm = (lm or usual_lm()) if recipe_of(label).takes_any_lm else None
    return _system(corpus, label, lm, stamp(files))


def loaded(corpus: Corpus, label: str, lm: str | None) -> System:
    """`system`, with its language model read now and not at the first reply."""
    if isinstance(opened := system(corpus, label, lm), Voice) and opened.model.lm.has_fast_step:
        _ = opened.model.lm.fast_step
    return opened


def headline_systems(backbone: str) -> list[str]:
    """Those that Compare opens on: the paper's Table 1, and `voice`."""
    voices = [system for system in listed() if recipe_of(system).takes_any_lm]
    return [*listed(TABLE_1, backbone=backbone), *voices]


def can_reply(corpus: Corpus, label: str) -> bool:
    """`loading.can_reply`, for the model that the app was started with."""
    if recipe_of(label).takes_any_lm:
        return download.is_here(usual_lm())
    return loading.can_reply(corpus, label)


@cached(32)  # a persona has its own copy of the weights: 12 MB with the demo preset
def persona(system: System, known: Known) -> Persona:
    """The system adapted to a speaker, with any prompt already prefilled."""
    adapted = system.persona(_newcomer(system, known))
    adapted.prepare()
    return adapted


def marks(system: System, known: Known, query: str, reply: str, strength: float) -> list[Mark]:
    """The system's own account of a reply's words if it has one, and else those that it shares."""
    corpus, recipe = system.corpus, system.recipe
    if not recipe.explains:
        return resources.overlaps(corpus, _newcomer(system, known))(reply, query, recipe)
    explained = _explained(system, known, query, reply, strength)
    return attributed(corpus, explained, None if access.read_only() else corpus.display_name)


def replies(
    systems: Sequence[System], known: Known, pair: Pair, sampling: Sampling
) -> Iterator[list[str]]:
    """Their replies so far, token by token. One that was written before is whole at once."""
    kept = [_reply(system, known, pair, sampling) for system in systems]
    new = [n for n, reply in enumerate(kept) if not reply]
    personas, texts = [persona(systems[n], known) for n in new], dict[int, str]()

    def so_far() -> list[str]:
        return [
            system.corpus.shown(reply[0] if reply else texts[n], unfinished=not reply)
            for n, (system, reply) in enumerate(zip(systems, kept, strict=True))
        ]

    for written in stream_together(personas, pair, **vars(sampling)):
        texts = dict(zip(new, written, strict=True))
        if any(each.recipe.effort.slow for each in systems):  # others are done before a page draws
            yield so_far()
    for n, text in texts.items():
        kept[n].append(text)
    yield so_far()


@cached(4)
def communities(corpus: Corpus) -> dict[str, int]:
    return speakers.communities(corpus)


def speaker_map(corpus: Corpus, results: Results, name: str) -> speakers.Map:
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
    return loading.load_system(corpus, name, device=device_for_threads(), lm=lm)


@cached(24)
def _live_system(corpus: Corpus, named: Named) -> System:
    return named.open(corpus)


@cached(2000)
def _reply(system: System, known: Known, pair: Pair, sampling: Sampling) -> list[str]:
    return []


@cached(500)
def _explained(
    system: System, known: Known, query: str, reply: str, strength: float
) -> list[Attribution]:
    return persona(system, known).explain(query, reply, strength=strength)


def _newcomer(system: System, known: Known) -> Newcomer:
    return system.speaker(known.id, known.friends) if isinstance(known, Speaker) else known
