"""The stages of adaptation in words and in a diagram, and what they came to for one speaker."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from pathlib import Path

from app import glossary
from app.traces import Course
from app.widgets import text
from core.evaluation import trace
from core.evaluation.trace import Snapshot, Stage
from core.systems.recipe import HEAD_MARK, Recipe
from core.systems.system import System
from core.wording import counted, listing

STYLE = Path(__file__).with_name("stages.css").read_text("utf-8")

_OFF_THE_SCALE = 10  # as a loss in nats, or as a relative change
_V, _H, _SUPPORT = "v<sub>s</sub>", "h<sub>s</sub>", "D<sup>sup</sup>"
_STEP = "φ ← φ \N{MINUS SIGN} α ∇<sub>φ</sub> L"


@dataclass(frozen=True)
class _Part:
    """What one kind of stage does, in a system that has it."""

    title: str
    sentence: str
    equation: str  # HTML
    symbols: str  # what the equation's letters stand for, in HTML
    areas: str  # the boxes and arrows of the diagram that it lights


_NOBODY = _Part(
    "Knows nobody",
    "The model answers from the message alone, as it would for anyone.",
    "r = f<sub>φ</sub>(q)",
    "The reply r to the message q, from the model f with its trained weights φ.",
    "model",
)


def _parts(recipe: Recipe) -> dict[str, _Part]:
    """Describe what a system does in each kind of stage, by that kind."""
    parts = {"nobody": _NOBODY}
    if not recipe.takes_steps:
        parts["read"] = _Part(
            "Replies read",
            "It reads the speaker's first replies before it answers. No weight changes.",
            f"r = f<sub>φ</sub>({_SUPPORT}, q)",
            f"{_SUPPORT} is the speaker's first replies, q the message, and r the reply.",
            "replies replies-model model",
        )
        parts["friends"] = _Part(
            "Friends read",
            "It also leans towards the words that the speaker's friends use.",
            f"r = f<sub>φ</sub>({_SUPPORT}, D<sup>friends</sup>, q)",
            f"D<sup>friends</sup> is what the friends have said, and {_SUPPORT} the speaker.",
            "friends friends-blend blend blend-model",
        )
    elif recipe.moves_vector:
        parts["friends"] = _Part(
            "Friends averaged",
            "Each friend has a vector for how they talk. The speaker starts at their mean.",
            f"{_V} = mean of the friends' v<sub>i</sub>",
            f"{_V} is the speaker's vector, which the model reads as it replies.",
            "friends friends-blend blend blend-model",
        )
        parts["step"] = _Part(
            "Gradient steps",
            "It moves that vector to make the speaker's first replies likelier. The model stays.",
            f"{_V} ← {_V} \N{MINUS SIGN} α ∇<sub>v</sub> L / |∇<sub>v</sub> L|",
            "L is the loss on their first replies, and α sets the length of a step.",
            "replies replies-own own own-blend blend",
        )
    else:
        parts["friends"] = _Part(
            "Friends aggregated",
            "Each friend has a learnt vector for how they talk. Their blend is a first guess at "
            "the speaker.",
            f"{_H} = f<sup>AG</sup>(0, G)",
            f"The aggregator f<sup>AG</sup> reads the friends' vectors off the graph G. The model "
            f"is given the blend, {_H}.",
            "friends friends-blend blend blend-model",
        )
        parts["vector"] = _Part(
            "Own vector fitted",
            "It fits a vector to the speaker's own first replies, and adds that to the blend.",
            f"{_V} = f<sup>Emb</sup>({_SUPPORT}), &ensp;{_H} = f<sup>AG</sup>({_V}, G)",
            f"The own vector {_V} is fitted to the first replies, {_SUPPORT}, and is blended with "
            "those of the friends in the graph G.",
            "replies replies-own own own-blend blend blend-model",
        )
        rehearsed = " MAML trained it for this." * recipe.meta_learns
        reshaped = " The plug-in changes each such step before it is taken." * bool(
            recipe.objective and recipe.objective.inner_step
        )
        parts["step"] = _Part(
            "Gradient steps",
            f"It nudges its weights to make the first replies likelier.{rehearsed}",
            f"{_STEP}({_SUPPORT}{f', {_H}' if recipe.prior else ''})",
            "The paper's Eq. 2: the weights φ move, by the step size α, down the slope of the loss "
            f"L on the first replies, {_SUPPORT}.{reshaped}",
            "replies replies-model model",
        )
    return parts


def system_name(system: System) -> str:
    """A system's name without its backbone, which all the systems on the page share."""
    return system.recipe.name.removesuffix(HEAD_MARK)


def title(recipe: Recipe, stage: Stage) -> str:
    if stage.kind == "step":
        return f"Step {stage.count}"
    if stage.kind == "read":
        return f"{counted(stage.count, 'reply', 'replies')} read"
    return _parts(recipe)[stage.kind].title


def in_perplexity(change_in_loss: float) -> float:
    """The relative change in perplexity, cut off where steps that diverge would overflow it."""
    return min(math.expm1(min(change_in_loss, _OFF_THE_SCALE)), _OFF_THE_SCALE)


def change(share: float) -> str:
    """A relative change with its sign, as in "+2.1%"."""
    if share >= _OFF_THE_SCALE:
        return f"over {_OFF_THE_SCALE:+.0%}"
    return f"{share:+.1%}".replace("-", "\N{MINUS SIGN}") if round(share, 3) else "0.0%"


def answer(own: Course, rivals: Sequence[Course], speaker: str) -> str:
    """Sentences on what adapting gained or lost, for this speaker and on average."""
    loss, nobody = own.tuned.held_out_loss, own.snapshots[0].held_out_loss
    sentences = [
        f"Once {system_name(own.system)} has adapted to {speaker}, its perplexity (its surprise at "
        "their later replies, so lower is better) is "
        f"{trace.perplexity_change(loss, nobody)} when it knew nobody."
    ]
    if rivals:
        gaps = (
            f"{trace.perplexity_change(loss, rival.tuned.held_out_loss)} with "
            f"{system_name(rival.system)}"
            for rival in rivals
        )
        friendless = not any(rival.system.recipe.uses_friends for rival in rivals)
        aside = f", which ignore{'s' * (len(rivals) == 1)} friends" * friendless
        sentences.append(f"That is {listing(list(gaps))}{aside}.")
    if own.validation:
        sentences.append(_on_average(own, rivals))
    return " ".join(sentences)


def too_many_steps(own: Course) -> str:
    """A sentence on the harm that the later gradient steps did, if they did any."""
    if own.blew_up:
        return "The next step blew the weights up: the step size is too large."
    if not (turn := trace.turning_point(own.snapshots)):
        return ""
    best, overfits = turn
    steps = f"After step {best.count} the steps" if best.kind == "step" else "Here the steps"
    if overfits:
        return f"{steps} overfit: it learns the first replies by heart, and the later ones suffer."
    return f"{steps} diverge: the step size is too large even for the first replies."


def _on_average(own: Course, rivals: Sequence[Course]) -> str:
    """Sentences that set a system against its rivals over the validation newcomers."""
    assert own.validation
    losses = own.validation.at(trace.tuned_stage(own.system, own.validation.stages))
    others = {"knowing nobody": own.validation.at(own.validation.stages[0])}
    for rival in rivals:
        if curves := rival.validation:
            others[system_name(rival.system)] = curves.at(
                trace.tuned_stage(rival.system, curves.stages)
            )
    clauses = []
    for name, other in others.items():
        lead = trace.lead_over(losses, other)
        if lead.beyond_noise:
            verb = "beats" if lead.value < 0 else "loses to"
            clauses.append(f"{verb} {name} by {abs(math.expm1(lead.value)):.1%}")
        else:
            doubt = "too few to tell" if math.isnan(lead.low) else "within noise"
            clauses.append(f"ties with {name} ({change(math.expm1(lead.value))}, {doubt})")
    return (
        f"Over {counted(len(losses), 'validation newcomer')} it {listing(clauses)}. The systems "
        "were tuned on those, so trust the figures on Results more."
    )


def cards(own: Course, planned: Sequence[Stage], lit: Stage) -> str:
    """HTML for a card for each part of the method, with the perplexity after its work."""
    parts, stop = _parts(own.system.recipe), trace.tuned_stage(own.system, planned)
    ends = {stage.kind: stage for stage in planned[: planned.index(stop) + 1]}
    losses = {snapshot.stage: snapshot.held_out_loss for snapshot in own.snapshots}
    drawn, before = [], None
    for kind, stage in ends.items():
        after = f" after {counted(stage.count, 'step')}" * (kind == "step")
        figure = "…"
        if (loss := losses.get(stage)) is not None:
            figure = f"<b>{math.exp(loss):,.1f}</b>" if loss < _OFF_THE_SCALE else "<b>huge</b>"
            figure += "" if before is None else f" ({change(in_perplexity(loss - before))} here)"
            before = loss
        drawn.append(
            f'<li class="{"fs-lit" * (kind == lit.kind)}"><h3>{parts[kind].title}</h3>'
            f"<p>{glossary.glossed(parts[kind].sentence)}</p>"
            f"<p>{glossary.marked('Perplexity', 'ppl')}{after} {figure}</p></li>"
        )
    return f'<ol class="fs-stages">{"".join(drawn)}</ol>'


def diagram(own: Course, planned: Sequence[Stage], lit: Stage) -> str:
    """HTML for the method's parts. Those at work are lit, and later ones are faint."""
    recipe, shots, friends = own.system.recipe, len(own.newcomer.support), len(own.newcomer.friends)
    parts, by_vector = _parts(recipe), recipe.moves_vector

    def areas(stages: Sequence[Stage]) -> set[str]:
        return {area for stage in stages for area in parts[stage.kind].areas.split()}

    used, reached = areas(planned), areas(planned[: planned.index(lit) + 1])
    blend = f"Speaker's vector {_V}" if by_vector else f"Task aggregator → {_H}"
    labels = {
        "friends": counted(friends, "friend") if recipe.uses_friends else "Friends: ignored",
        "replies": f"Their first {counted(shots, 'reply', 'replies')}",
        "own": "Gradient steps" if by_vector else f"Own vector {_V}",
        "blend": blend if recipe.takes_steps else "Friends' words",
        "model": "Conversation model, with weights φ",
        "replies-model": "gradient steps" if recipe.takes_steps else "read",
    }
    cells = []
    for area in sorted(used | {"friends"}):
        state = "fs-lit" if area in areas([lit]) else "" if area in reached else "fs-waiting"
        shape, label = "fs-arrow" if "-" in area else "fs-part", labels.get(area, "")
        cells.append(f'<div class="{shape} {state}" data-area="{area}"><span>{label}</span></div>')
    part = parts[lit.kind]
    return (
        f'<div class="fs-method" role="img" aria-label="{escape(part.sentence)}">{"".join(cells)}'
        f'</div><p class="fs-equation">{part.equation}</p><p class="fs-small">{part.symbols}</p>'
    )


def reply(own: Course, lit: Stage, query: str) -> str:
    """HTML for the message, and the reply to it at one stage."""
    source = f"at “{title(own.system.recipe, lit)}”"
    answered = text.answer(system_name(own.system), text.said(own.reply_at(lit)), source)
    return f'<p class="fs-small fs-asked">Asked: {text.said(query)}</p>{answered}'


def table(own: Course, lit: Stage, real_reply: str | None) -> str:
    """HTML for each stage's reply and perplexities. A reply like the one above it is dimmed."""
    first, previous = own.snapshots[0], None
    columns = {"Held-out replies": lambda snapshot: snapshot.held_out_loss}
    if not math.isnan(first.support_loss):
        columns["Support set"] = lambda snapshot: snapshot.support_loss

    def row(label: str, said: str, style: str, snapshot: Snapshot | None = None) -> str:
        changes = (
            change(in_perplexity(loss(snapshot) - loss(first))) if snapshot else ""
            for loss in columns.values()
        )
        cells = "".join(f"<td>{cell}</td>" for cell in (text.said(said), *changes))
        return f'<tr class="{style}"><th>{label}</th>{cells}</tr>'

    rows = [row("Real reply", real_reply, "fs-truth")] if real_reply else []
    for snapshot in own.snapshots:
        said = own.reply_at(snapshot.stage)
        style = "fs-lit" if snapshot.stage == lit else "fs-repeat" * (said == previous)
        rows.append(row(title(own.system.recipe, snapshot.stage), said, style, snapshot))
        previous = said
    heads = "".join(f"<th>{glossary.glossed(name)}</th>" for name in columns)
    return (
        f'<table class="fs-course"><thead><tr><th>Stage</th><th>Reply</th>{heads}</tr></thead>'
        f"<tbody>{''.join(rows)}</tbody></table>"
    )
