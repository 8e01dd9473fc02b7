"""One colour for each system, on every page. All are mid-toned, so they suit both themes."""

from core.evaluation import plan

GREY, OWN, FRIEND = "#98a2b3", "#f08c00", "#4c6ef5"
_PALETTE = """#8d6e63 #868e96 #15aabf #0b7f8c #f08c00 #74b816 #2f9e44 #9775fa #4c6ef5
#5fa8d3 #3d7ea6 #7f8fd1 #b197fc #6d5bd0 #b08968 #c9a227 #d9822b #a65e2e #8a9a3b
#e64980 #c08497 #be4bdb #12b886""".split()
_BY_SYSTEM = dict(zip(plan.SYSTEMS, _PALETTE, strict=False))
GROUPS = "#4c6ef5 #12b886 #e64980 #fab005 #7950f2 #15aabf #82c91e #a65e2e #be4bdb #f03e3e".split()


def of(label: str) -> str:
    return _BY_SYSTEM.get(label.partition("@")[0], GREY)
