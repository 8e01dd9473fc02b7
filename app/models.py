"""The systems and personas that all visitors share, and what is worked out with them."""

from collections.abc import Iterator
from contextlib import suppress
from threading import Thread

from streamlit.runtime.scriptrunner import add_script_run_ctx

from app.resources import cached, results, stamp
from app.widgets import charts
from core.analysis import speakers
from core.analysis.cases import Sampling
from core.data.corpus import Corpus, Newcomer, Pair
from core.errors import UserError
from core.evaluation import plan
from core.evaluation.store import Results
from core.evaluation.style import lexicon
from core.systems import loading
from core.systems.persona import Persona
from core.systems.system import System


def system(corpus: Corpus, name: str) -> System:
    folder = loading.locate(corpus, name)
    found: System = _system(
        corpus, name, stamp([*folder.glob("*.json"), *folder.glob("weights-*")])
    )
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
def communities(corpus: Corpus) -> dict[str, int]:
    return speakers.communities(corpus)


def speaker_map(corpus: Corpus, results: Results, name: str) -> speakers.Map:
    cards = (folder / "card.json" for folder in loading.folders(corpus, name))
    found: speakers.Map = _speaker_map(corpus, results, name, stamp(cards))
    return found


@cached(4)
def warm_up(corpus: Corpus) -> None:
    """Gets the next pages ready while the visitor reads this one."""

    def work() -> None:
        with suppress(UserError):  # a page that needs the missing thing will say so
            charts.support_curve([], 1).to_json()  # Plotly loads its parts on first use
            system(corpus, plan.PLAIN)
            communities(corpus)
            speaker_map(corpus, results(corpus.name), plan.OURS).journey(corpus.newcomers[0])
            lexicon(corpus)

    add_script_run_ctx(Thread(target=work, daemon=True)).start()


@cached(8)
def _speaker_map(corpus: Corpus, results: Results, name: str, files: str) -> speakers.Map:
    if name not in results.projection:
        return speakers.Map.quick(system(corpus, name))
    weights = None
    with suppress(UserError):
        weights = system(corpus, name)
    if weights and weights.card.digest != results.origins[name].digest:
        return speakers.Map.quick(weights)
    return speakers.Map.stored(results.projection[name], weights)


@cached(24)
def _system(corpus: Corpus, name: str, files: str) -> System:
    return loading.load_system(corpus, name)


@cached(2000)
def _reply(system: System, newcomer: Newcomer, pair: Pair, sampling: Sampling) -> list[str]:
    return []
