"""The systems and personas that all visitors share, and what is worked out with them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from threading import Thread
from typing import Any

from streamlit.runtime.scriptrunner import add_script_run_ctx

from app import access, resources
from app.resources import results, stamp
from core.analysis import speakers
from core.analysis.cases import Sampling
from core.data.corpus import Corpus, Newcomer, Pair
from core.errors import UserError
from core.evaluation import plan
from core.evaluation.results import Results, source_files
from core.evaluation.style import lexicon
from core.kernels.device import device_for_threads
from core.systems import loading
from core.systems.floors import Floor
from core.systems.model_system import ModelSystem
from core.systems.outside import Live, Named
from core.systems.persona import Persona
from core.systems.recipes import on_backbone
from core.systems.system import System
from core.systems.together import stream_together


def cached(entries: int) -> Any:
    """`resources.cached`, for a function that takes a system."""
    kinds = dict.fromkeys(
        [ModelSystem, Floor, Live], lambda system: repr((system.card, system.run))
    )
    return resources.cached(entries, kinds)


def live() -> dict[str, Named]:
    """The systems that the command line added, by id."""
    return {named.id: named for named in (Named(**fields) for fields in access.launch().live)}


def system(corpus: Corpus, label: str) -> System:
    if label in live():
        opened: System = _live_system(corpus, live()[label])
        return opened
    run = loading.locate(corpus, label)
    files = [*run.folder.glob("*.json"), *run.folder.glob("weights-*")] if run else []
    found: System = _system(corpus, label, stamp(files))
    return found


@cached(32)  # a persona has its own copy of the weights: 12 MB with the demo preset
def persona(system: System, newcomer: Newcomer) -> Persona:
    return system.persona(newcomer)


def replies(
    systems: Sequence[System], newcomer: Newcomer, pair: Pair, sampling: Sampling
) -> Iterator[list[str]]:
    """Their replies so far, token by token. One that was written before is whole at once."""
    kept = [_reply(system, newcomer, pair, sampling) for system in systems]
    new = [n for n, reply in enumerate(kept) if not reply]
    personas, texts = [persona(systems[n], newcomer) for n in new], {}
    for written in stream_together(personas, pair, **vars(sampling)):
        texts = dict(zip(new, written, strict=True))
        if any(each.recipe.effort.slow for each in systems):  # others are done before a page draws
            yield [its[0] if its else texts[n] for n, its in enumerate(kept)]
    for n, text in texts.items():
        kept[n].append(text)
    yield [reply[0] for reply in kept]


@cached(4)
def communities(corpus: Corpus) -> dict[str, int]:
    return speakers.communities(corpus)


def speaker_map(corpus: Corpus, results: Results, name: str) -> speakers.Map:
    found: speakers.Map = _speaker_map(corpus, results, name, stamp(source_files(corpus.name)))
    return found


@cached(4)
def warm_up(corpus: Corpus, backbone: str, _more: Callable[[], object]) -> None:
    """Gets the next pages ready while the visitor reads this one. `_more` goes first."""

    def work() -> None:
        with suppress(UserError):  # a page that needs the missing thing will say so
            _more()
            system(corpus, on_backbone(plan.PLAIN, backbone))
            communities(corpus)
            ours = on_backbone(plan.OURS, backbone)
            speaker_map(corpus, results(corpus.name), ours).journey(corpus.newcomers[0])
            lexicon(corpus)

    add_script_run_ctx(Thread(target=work, daemon=True)).start()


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
def _system(corpus: Corpus, name: str, files: str) -> System:
    return loading.load_system(corpus, name, device=device_for_threads())


@cached(24)
def _live_system(corpus: Corpus, named: Named) -> System:
    return named.open(corpus)


@cached(2000)
def _reply(system: System, newcomer: Newcomer, pair: Pair, sampling: Sampling) -> list[str]:
    return []
