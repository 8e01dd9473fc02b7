"""Gets the next pages ready while a visitor reads, and stands aside while any page runs.

Only the caches that the pages would fill themselves are filled. No reply is generated ahead.
"""

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from streamlit.runtime.scriptrunner import add_script_run_ctx

from app import link, resources
from core.data.corpus import Corpus
from core.errors import UserError
from core.evaluation import plan
from core.importing import sources
from core.systems.recipes import on_backbone

Steps = Iterator[object]  # each `next` does one short piece of work
_END = object()


class Warmer:
    """Does background work in short steps, each once no page is running."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._one_step = threading.Lock()
        self._running_pages = 0
        self._plan: object = None

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Keep any new step from beginning during this block. One that has begun goes on."""
        with self._changed:
            self._running_pages += 1
        try:
            yield
        finally:
            with self._changed:
                self._running_pages -= 1
                self._changed.notify_all()

    def start(self, name: object, steps: Steps) -> None:
        """Begin these steps in place of any earlier ones, unless those had the same name."""
        with self._changed:
            if name == self._plan:
                return
            self._plan = name
        worker = threading.Thread(target=self._work, args=(name, steps), daemon=True)
        add_script_run_ctx(worker).start()

    def _work(self, name: object, steps: Steps) -> None:
        while True:
            with self._one_step:
                with self._changed:
                    self._changed.wait_for(lambda: not self._running_pages)
                if name != self._plan or next(steps, _END) is _END:
                    return


_warmer = Warmer()
paused = _warmer.paused


def follow_visitor() -> None:
    """Warm the pages for the speaker whom this visitor has chosen, if there is one."""
    chosen = link.shared()
    if not (chosen.get("speaker") and chosen.get("corpus") in sources.stored_corpora()):
        return
    with suppress(UserError):  # a page without a speaker's picker passes any text along
        corpus, backbone = resources.corpus(chosen["corpus"]), link.backbone()
        speaker = corpus.speakers[corpus.number(chosen["speaker"])]
        name = str(corpus.folder), corpus.fingerprint, speaker, backbone
        _warmer.start(name, _while_stored(corpus, steps(corpus, speaker, backbone)))


def steps(corpus: Corpus, speaker: str, backbone: str) -> Steps:
    """Load what Adapt, Compare and Embeddings need for a speaker, and yield after each piece.

    A system that can't be opened is passed over, as a page that needs it will say why.
    """
    from app import models, traces  # torch takes seconds to import, which no page should wait for
    from core.evaluation.trace import later_replies

    newcomer, ours = corpus.newcomer(speaker), on_backbone(plan.OURS, backbone)
    with suppress(UserError):
        yield (system := models.system(corpus, ours))
        if corpus.has_split and later_replies(corpus, speaker)[0]:
            yield from traces.warm(system, speaker)
    yield resources.overlaps(corpus, newcomer)
    for label in models.headline_systems(backbone):
        with suppress(UserError):
            yield (system := models.loaded(corpus, label, None))
            yield models.persona(system, newcomer)
    yield models.communities(corpus)
    with suppress(UserError):
        yield models.speaker_map(corpus, resources.results(corpus.name), ours).surroundings(speaker)
    yield gc.collect()  # which the app's configuration spares every run of a page


def _while_stored(corpus: Corpus, steps: Steps) -> Steps:
    """Take the steps until the corpus is deleted, as they would store tokens in its folder."""
    while corpus.folder.exists() and (done := next(steps, _END)) is not _END:
        yield done
