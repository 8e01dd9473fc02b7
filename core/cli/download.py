"""The commands that download: a pretrained language model, or all that the app can use."""

import logging
from argparse import Namespace

from core import download as hub
from core.cli.arguments import VOICE
from core.cli.terminal import Report, confirm
from core.errors import NotDownloaded, UserError
from core.importing import optional

log = logging.getLogger("friendshot")


def download(args: Namespace) -> Report:
    model = hub.VOICE_MODEL if args.model.lower() == VOICE else args.model
    try:
        folder = hub.folder(model)
    except NotDownloaded:
        offer = hub.offer(model)
        confirm(hub.notice([offer]), args.yes)
        offer.fetch()
        folder = hub.folder(model)
    return Report(f"{model} is in {folder}", {"model": model, "folder": str(folder)})


def setup(args: Namespace) -> Report:
    """Download the missing optional corpus and models. A failure only warns: the app still runs."""
    wanted, failed = optional.missing(), []
    if wanted:
        log.info("%s", hub.notice(wanted))
    for offer in wanted:
        log.info("Getting %s.", offer.name)
        try:
            offer.fetch()
        except UserError as error:
            log.warning("%s", error)
            failed.append(offer)
    lines = [f"Going on without {offer.name}. {optional.WITHOUT[offer.id]}" for offer in failed]
    return Report("\n".join(lines) or "Ready.", {"missing": [offer.name for offer in failed]})
