"""Opens the systems that a command or a call names: built-in ones, a user's code or a server."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

from core.data.corpus import Corpus
from core.errors import UserError
from core.systems import chat, outside
from core.systems.condition import split_control
from core.systems.recipes import SMALL, recipe_of, refuse_unused_lm
from core.systems.system import System

log = logging.getLogger("friendshot")


@dataclass(frozen=True, kw_only=True)
class Opener:
    """The options for opening systems. An option that no named system would use is refused."""

    backbone: str = SMALL
    device: str = "auto"
    lm: str | None = None  # the language model of `voice`
    name: str | None = None  # what to call the first system, if it is an outside one
    endpoint: str | None = None  # the server of `chat`
    model: str | None = None  # as that server calls it

    def live(self, labels: Sequence[str]) -> dict[str, outside.Named]:
        """Check the labels that name a user's code or a server, and return them unopened.

        The keys are those labels without their controls.
        """
        systems = [split_control(label)[0] for label in labels]
        live = {
            system: outside.Named(
                system, self.name if system == systems[0] else None, self.endpoint, self.model
            )
            for system in systems
            if outside.is_live(system)
        }
        if self.name and not (systems and systems[0] in live):
            raise UserError("--name is for --replies, chat, or a system as package.module:name.")
        for named in live.values():
            named.check()
        if outside.CHAT in map(str.lower, live):
            url = chat.completions_url(self.endpoint or "")
            log.warning("chat sends the corpus's text, and any that is typed, to %s.", url)
        elif self.endpoint or self.model:
            raise UserError("--endpoint and --model are for `--system chat`.")
        return live

    def refuse_unused_lm(self, labels: Sequence[str]) -> None:
        refuse_unused_lm(self.lm, labels)

    def load(self, corpus: Corpus, label: str) -> System:
        """Load a system from the table of recipes, and log any pretrained model that it uses."""
        from core.systems.loading import load_system  # a live system need not wait for torch

        lm = self.lm if recipe_of(label).is_voice else None
        system = load_system(corpus, label, backbone=self.backbone, device=self.device, lm=lm)
        if system.language_model:
            log.info("%s runs on %s.", system.card.system, system.language_model)
        if not system.card.finished:
            log.warning("Using step %d of an unfinished run of %s.", system.card.step, label)
        return system
