"""The names that `friendshot` exports."""

from core.data.corpus import Corpus, Newcomer, Pair
from core.errors import UserError
from core.importing.sources import load_corpus
from core.systems.loading import load_system
from core.systems.persona import Attribution, Persona, Score, Share
from core.systems.system import System

__all__ = [
    "Attribution",
    "Corpus",
    "Newcomer",
    "Pair",
    "Persona",
    "Score",
    "Share",
    "System",
    "UserError",
    "load_corpus",
    "load_system",
]
