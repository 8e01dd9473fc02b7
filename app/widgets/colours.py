"""One colour for each system, on every page. All are mid-toned, so they suit both themes."""

from core.evaluation.results import Results
from core.systems.recipes import recipe_of

GREY, OWN, FRIEND = "#98a2b3", "#f08c00", "#4c6ef5"
GROUPS = "#4c6ef5 #12b886 #e64980 #fab005 #7950f2 #15aabf #82c91e #a65e2e #be4bdb #f03e3e".split()


def of(label: str) -> str:
    """The colour of the system in a label."""
    return recipe_of(label).colour


def by_name(results: Results) -> dict[str, str]:
    """Each scored run's colour, under the name that its row has in a table."""
    return {results.name(run): of(run) for run in results.origins}
