"""Makes the figures and tables of results.md from the bundled scores: `python docs/figures.py`."""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from core.evaluation import plan, results, tables
from core.evaluation.intervals import Difference
from core.evaluation.results import Results
from core.evaluation.seeds import pooled
from core.systems.condition import Condition
from core.systems.recipe import PAST_THE_PAPER, TABLE_1
from core.systems.recipes import listed, recipe

ASSETS = Path(__file__).resolve().parent.parent / "assets"
PAGE = Path(__file__).with_name("results.md")
# A table stands between a comment with its corpus, any backbone and its key, and one that ends it.
_TABLE = re.compile(r"(<!-- (\w+) (pretrained )?([\w-]+) -->).*?(<!-- end -->)", re.DOTALL)
_CORPORA = ("plays", "chitchat")
_CONTROLS = {"strangers": "#4c6ef5", "community": "#f08c00", "earlier": "#2f9e44"}


def gains(scores: Mapping[str, Results]) -> Figure:
    systems = [s for s in listed(TABLE_1, PAST_THE_PAPER) if recipe(s).mark("pretrained")]
    systems = [s for s in systems if s != plan.PLAIN and s in scores[_CORPORA[0]].replies]
    figure, panels = _panels(len(systems), "% lower perplexity\nthan the plain Transformer")
    for panel, found in zip(panels, scores.values(), strict=True):
        for row, system in enumerate(systems):
            gain = found.replies[system].gain(found.replies[plan.PLAIN])
            _interval(panel, row, gain, recipe(system).colour)
        _name_rows(panel, [found.name(system) for system in systems])
    return figure


def friends(scores: Mapping[str, Results]) -> Figure:
    systems = [s for s in listed() if "community" in recipe(s).controls and recipe(s).trainable]
    figure, panels = _panels(2 * len(systems), "% lower perplexity\nwith real friends than with…")
    for panel, found in zip(panels, scores.values(), strict=True):
        for row, system in enumerate(systems):
            for place, (control, colour) in enumerate(_CONTROLS.items()):
                if other := found.replies.get(str(Condition(system).under(control))):
                    gain = found.replies[system].gain(other)
                    _interval(panel, row + 0.27 * (place - 1), gain, colour)
        _name_rows(panel, [found.name(system) for system in systems])
    titles = ("strangers", "non-friends of the same community", "friends' earlier messages only")
    keys = [panels[0].plot([], [], "o", color=colour)[0] for colour in _CONTROLS.values()]
    figure.legend(keys, titles, loc="outside lower center", ncols=3, frameon=False)
    return figure


def draw(folder: Path) -> None:
    scores = {corpus: results.load(corpus).on("small") for corpus in _CORPORA}
    # Text stays text, and the same scores give the same file.
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "friendshot", "font.size": 9}):
        for make in (gains, friends):
            make(scores).savefig(folder / f"{make.__name__}.svg", metadata={"Date": None})


def with_tables(page: str) -> str:
    """The page, with each of its marked tables made anew."""

    @cache
    def made(corpus: str, backbone: str) -> dict[str, str]:
        scores = pooled(results.load(corpus)).on(backbone)
        return {table.key: table.markdown().strip() for table in tables.tables(scores)}

    def table(match: re.Match[str]) -> str:
        opening, corpus, pretrained, key, closing = match.groups()
        return "\n\n".join([opening, made(corpus, (pretrained or "small").strip())[key], closing])

    return _TABLE.sub(table, page)


def _panels(rows: int, quantity: str) -> tuple[Figure, Sequence[Axes]]:
    figure = Figure((9, 1.3 + 0.27 * rows), layout="constrained")
    panels = figure.subplots(1, len(_CORPORA), sharex=True)
    for panel, corpus in zip(panels, _CORPORA, strict=True):
        panel.set(title=corpus, xlabel=quantity)
        panel.axvline(0, color="#adb5bd", linewidth=1)
        panel.spines[["top", "right", "left"]].set_visible(False)
        panel.tick_params(left=False)
        panel.margins(x=0.12)
    return figure, list(panels)


def _name_rows(panel: Axes, names: Sequence[str]) -> None:
    panel.set_yticks(range(len(names)), names)
    panel.set_ylim(len(names) - 0.5, -0.5)


def _interval(panel: Axes, height: float, gain: Difference, colour: str) -> None:
    panel.plot([gain.low, gain.high], [height, height], color=colour)
    panel.plot(gain.value, height, "o", color=colour, markersize=4)
    label, end = f"{gain.value:z.1f}", (gain.high, height)
    panel.annotate(label, end, (4, 0), textcoords="offset points", va="center", fontsize=8)


if __name__ == "__main__":
    draw(ASSETS)
    PAGE.write_text(with_tables(PAGE.read_text("utf-8")), "utf-8")
