"""A system's reply as a card."""

from collections.abc import Sequence
from html import escape

from app import link
from app.widgets import colours
from core.analysis import figure
from core.analysis.marks import Mark
from core.evaluation.metrics import METRICS
from core.evaluation.results import Results
from core.systems.recipes import recipe_of

_SCORES = ("bpb", "speaker_match", "style_match", "bleu1", "dist2")


def card(system: str, results: Results, body: str, facts: str = "", state: str = "done") -> str:
    """`body` is HTML."""
    recipe, result = recipe_of(system), results.replies.get(system)
    name = results.name(system) + recipe.mark(link.backbone())
    scores = " · ".join(
        f"<span>{METRICS[m].title} {result.value(m):.{min(3, METRICS[m].digits)}f}</span>"
        for m in _SCORES
        if result and m in result.metrics
    )
    return (
        f'<article class="fs-card" data-system="{system}" data-state="{state}" '
        f'style="--system:{colours.of(system)}"><h3>{escape(name)}</h3>'
        f'<p class="fs-small">{escape(recipe.summary)}</p><div class="fs-said">{body}</div>'
        f'<p class="fs-small"><b>{escape(facts)}</b></p>'
        f'<p class="fs-small">{scores and f"All newcomers: {scores}"}</p></article>'
    )


def body(reply: Sequence[Mark], attribution: Sequence[Mark] = ()) -> str:
    own = f'<p class="fs-small">By its own memory:</p><p>{figure.marked(attribution)}</p>'
    return f'<p class="fs-reply">{figure.marked(reply)}</p>' + (own if attribution else "")
