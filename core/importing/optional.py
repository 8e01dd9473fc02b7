"""The optional downloads that improve the app's first screen: `classics` and two models."""

from functools import partial

from core import download
from core.importing import classics, sources

# By the id of each download, what the app does in its absence.
WITHOUT = {
    classics.NAME: "The app opens on another corpus.",
    download.DEFAULT_MODEL: "Only the small models can reply.",
    download.VOICE_MODEL: "A small system answers in voice's place.",
}
_MODELS = {download.DEFAULT_MODEL: "the pretrained model", download.VOICE_MODEL: "voice's model"}


def missing() -> list[download.Offer]:
    """List the optional downloads not yet here, smallest first, without using the network.

    The list is empty if the `lm` extra is not installed.
    """
    if not download.has_extra():  # no system that is trained on the classics could run
        return []
    offers = []
    if classics.NAME not in sources.stored_corpora():
        name, fetch = "the classic plays", partial(sources.load_corpus, classics.NAME)
        offers.append(download.Offer(classics.NAME, name, classics.MEGABYTES, fetch, "GitHub"))
    lacking = (model for model in _MODELS if not download.is_here(model))
    return offers + [download.offer(model, _MODELS[model]) for model in lacking]
