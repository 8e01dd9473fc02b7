"""What the pages call speakers and systems."""

from collections.abc import Iterable

from app import access
from core.data.corpus import Corpus
from core.evaluation.results import Results
from core.systems.recipe import HEAD_MARK, OUTSIDE
from core.systems.recipes import recipe_of, title
from core.wording import name_and_play, speaker_name


def display_name(corpus: Corpus, speaker: str) -> str:
    """A speaker's name on a page. A character's name is followed by their play."""
    return speaker_name(corpus.name, _visible_name(corpus, speaker))


def short_name(corpus: Corpus, speaker: str) -> str:
    """A speaker's name without their play, for where all speakers are from the same one."""
    return name_and_play(corpus.name, _visible_name(corpus, speaker))[0]


def name_in_picker(corpus: Corpus, speaker: str, is_newcomer: bool) -> str:
    """A speaker's name in a list to pick from, where newcomers are marked."""
    # The mark stands before a character's play, as a narrow box cuts off the end.
    name, play = name_and_play(corpus.name, _visible_name(corpus, speaker))
    return name + " · newcomer" * is_newcomer + (play and f" in “{play}”")


def sorted_handles(corpus: Corpus, speakers: Iterable[str]) -> list[str]:
    """The speakers' handles, in the order of their names. A link has handles, and never names."""
    handles = map(corpus.handle, speakers)
    return sorted(handles, key=lambda handle: display_name(corpus, handle).casefold())


def system_name(label: str, results: Results | None = None) -> str:
    """A system's name without its backbone, for where all systems are on the same one.

    With `results`, it is the name that the system was scored under. An outside system keeps its
    whole name, as it is shown beside either backbone.
    """
    name = results.name(label) if results else title(label)
    return name if recipe_of(label).group == OUTSIDE else name.replace(HEAD_MARK, "")


def _visible_name(corpus: Corpus, speaker: str) -> str:
    """A speaker's real name for the owner, and only their handle in a read-only app."""
    return corpus.handle(speaker) if access.read_only() else corpus.display_name(speaker)
