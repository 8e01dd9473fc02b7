"""One colour for each system, on every page. All are mid-toned, so they suit both themes."""

from core.systems.recipes import recipe_of

GREY, OWN, FRIEND = "#98a2b3", "#f08c00", "#4c6ef5"
GROUPS = "#4c6ef5 #12b886 #e64980 #fab005 #7950f2 #15aabf #82c91e #a65e2e #be4bdb #f03e3e".split()


def of(label: str) -> str:
    return recipe_of(label).colour
