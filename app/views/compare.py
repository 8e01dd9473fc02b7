"""Compare: the systems' replies to one message, side by side, and which system does best.

A typed message goes from `_message_controls` into a `Comparison`. `_answer` then calls its
`generate`, which gets the replies from `app.models.replies` and puts them on the cards.
"""

from collections.abc import Iterable, Sequence

import streamlit as st

from app import link, models, own_systems, resources, selection
from app.comparison import Comparison, in_batches
from app.widgets import cards, controls, downloading, pinning, text, verdicts
from app.widgets.cards import Grid
from core.analysis import figure
from core.analysis.cases import Case
from core.data.corpus import Corpus, Pair
from core.data.split import CONTEXT_TURNS
from core.evaluation.results import Results
from core.evaluation.trace import later_replies
from core.settings import Sampling
from core.systems.condition import Condition
from core.systems.loading import with_other_runs
from core.systems.recipe import ABLATIONS, CONTEXT_MODELS, PAST_THE_PAPER, RETRIEVERS, TABLE_1
from core.systems.recipes import listed, recipe_of
from core.wording import counted
from core.workspace.runs import own_runs

_MAX_TYPED_TURNS = 8000  # characters
_MARKS = (
    'A marked word is also in <span class="fs-from-query">the message</span>, '
    '<span class="fs-from-own">the speaker\'s replies</span> or '
    '<span class="fs-from-friend">a friend\'s</span>. Select it to see where.'
)
_OTHER_RUNS = "Other runs"
# The groups that answer only once they are opened, each with its key in a link and its title.
_FOLDED = {
    PAST_THE_PAPER: ("past", "More systems that the paper lacks"),
    RETRIEVERS: ("retrieval", "Retrieval baselines, which repeat someone's real reply"),
    CONTEXT_MODELS: ("context", "Context models, which ignore who is speaking"),
    ABLATIONS: ("ablations", "Ablations: PCM+TA with a part taken out or changed"),
    _OTHER_RUNS: ("seeds", "Other runs of the same systems, with other seeds or settings"),
}


def page() -> None:
    corpus, speaker = selection.header(
        "Compare", f"Rival systems answer one message as this speaker. {selection.THE_PAPER}"
    )
    results = resources.results(corpus.name)
    pooled = resources.pooled(results, link.backbone())
    _show_verdicts(pooled)
    pair, sampling = _message_controls(corpus, speaker)
    comparison = Comparison(corpus, speaker, pair, sampling, results, pooled)
    offered = comparison.missing_models(models.headline_systems(link.backbone()))
    _offer(offered)
    _show_conversation(comparison)

    # The whole page is laid out first, so that nothing moves while the replies come.
    grids, not_ready = _blank_grids(comparison)
    below_grids = st.container()
    text.heading("Keep this case", "The open cards, with the commands that give their replies.")
    for grid in grids:
        _answer(comparison, grid)
    with below_grids:
        labels = [*not_ready, *(card.label for grid in grids for card in grid.cards)]
        _offer(comparison.missing_models(labels) - offered)
        _explain_not_ready(comparison, not_ready)
    shown = (card for grid in grids for card in cards.in_order(grid.cards))
    answers = tuple(card.answer for card in shown if card.answer)
    pinning.controls(Case(corpus.name, speaker, corpus.handle(speaker), pair, answers))


def _message_controls(corpus: Corpus, speaker: str) -> tuple[Pair, Sampling]:
    """Draw the box for the message, and the options beside it. Give what the visitor chose.

    A message that the speaker really got comes with its real reply and its earlier turns.
    """
    later, _ = later_replies(corpus, speaker)
    left, right = st.columns([3, 1], vertical_alignment="bottom")
    with left:
        message = controls.query(later, speaker, on_pick=lambda: link.put(earlier=None))
    pair = next((real for real in later if real.query == message), Pair(message, ""))
    longest_turns = len("".join(pair.context)) + _MAX_TYPED_TURNS
    with right, st.container(horizontal=True):
        controls.resample()
        with st.popover("More"):
            turns, sampling = _earlier_turns_box(pair.context), controls.sampling_options()
    controls.require_within("".join(turns), longest_turns, "The text of the earlier turns")
    return Pair(message, pair.response, turns), sampling


def _answer(comparison: Comparison, grid: Grid) -> None:
    """Generate the reply on each card of a grid, and draw the cards as the replies grow."""
    for batch in in_batches(grid.cards, pcm_ta_first=grid.is_new_speaker):
        if recipe_of(batch[0].label).effort.slow:
            grid.draw_progress(now=True)  # the finished cards should not wait for this batch
        for _ in comparison.generate(batch):
            grid.draw_progress()
    grid.draw_finished()


def _earlier_turns_box(real_turns: tuple[str, ...]) -> tuple[str, ...]:
    """Draw the box for the turns before the message, which starts with the real ones."""
    usual = "\n".join(" ".join(turn.splitlines()) for turn in real_turns)
    typed = link.text("earlier", usual)
    # A browser that is behind still sends the last message's turns. Under a key of their own, they
    # can't pass for typed ones.
    key = f"turns {hash(typed)}"
    st.text_area(
        f"Earlier turns: one to a line, oldest first. The last {CONTEXT_TURNS} count.",
        typed,
        key=key,
        on_change=lambda: link.put(earlier=st.session_state[key]),
    )
    if typed == usual:
        return real_turns
    return tuple(filter(str.strip, typed.splitlines()))[-CONTEXT_TURNS:]


def _show_verdicts(pooled: Results) -> None:
    """Say which systems do best over all test newcomers."""
    table_1 = [run for run in pooled.runs(listed(TABLE_1)) if run in pooled.replies]
    likeness = verdicts.likeness(pooled)
    verdicts.show(likeness, verdicts.prediction(pooled, table_1, "Of the paper's systems"))
    if likeness:
        newcomers = counted(next(iter(pooled.replies.values())).newcomers, "test newcomer")
        caveat = selection.caveat(pooled.corpus)
        text.note(f"That is over all {newcomers}, and one message proves little. {caveat}")


def _show_conversation(comparison: Comparison) -> None:
    """Draw the message with its earlier turns and its real reply, and the key to marked words."""
    pair, real = comparison.pair, "<i>None: they never got this message.</i>"
    if pair.response:
        real = figure.marked(comparison.overlaps(pair.response, pair.query))
    earlier = ""
    if pair.context:
        turns = "".join(f"<li>{text.said(turn)}</li>" for turn in pair.context)
        summary = f"After {counted(len(pair.context), 'earlier turn')}, which only some cards read"
        earlier = (
            f'<details class="fs-small"><summary>{summary}</summary><ol>{turns}</ol></details>'
        )
    exchange = text.exchange(pair.query, f"<b>Real reply</b> {real}")
    left, right = st.columns([3, 1], vertical_alignment="bottom")
    left.html(f'<div class="fs-real">{earlier}{exchange}</div>')
    right.html(f'<p class="fs-key">{_MARKS}</p>')


def _blank_grids(comparison: Comparison) -> tuple[list[Grid], list[str]]:
    """Draw blank cards for the open groups. Give their grids, and the runs that can't answer."""
    corpus, backbone = comparison.corpus, link.backbone()
    not_ready: list[str] = []
    other_runs: list[str] = []

    def ready_runs(systems: Iterable[str]) -> list[str]:
        """The systems whose default run can answer. Their other runs wait in the last group."""
        offered = (s for s in systems if recipe_of(s).by_default or own_runs(corpus.name, s))
        ready: list[str] = []
        for label in with_other_runs(corpus, offered):
            condition = Condition.parse(label)
            if comparison.can_answer(label):
                (other_runs if condition.run else ready).append(label)
            elif condition.system not in not_ready:  # one line says it for all of a system's runs
                not_ready.append(label)
        return ready

    outside = sorted({*comparison.results.outside, *models.live()})
    headline, grids = models.headline_systems(backbone), []
    if labels := ready_runs([*outside, *headline]):
        with st.container(key="headline", gap=None):
            has_own = any(map(own_systems.is_own, labels))
            text.heading(f"{'Your systems, the' if has_own else 'The'} paper's systems and Voice")
            grids.append(Grid(comparison, labels))
    for group, (key, title) in _FOLDED.items():
        systems = (s for s in listed(group, backbone=backbone) if s not in headline)
        if labels := other_runs if group == _OTHER_RUNS else ready_runs(systems):
            # If no system above can answer, the page opens on the first group that can.
            link.keep(key, not grids, lambda opened: opened == "True")
            box = st.expander(f"{title} ({len(labels)})", key=key, on_change="rerun")
            if box.open:
                with box:
                    grids.append(Grid(comparison, labels))
    return grids, not_ready


def _offer(language_models: set[str]) -> None:
    """Offer these downloads, in a container that keeps its place when there are none."""
    with st.container(gap="xsmall"):
        for model in sorted(language_models):
            downloading.offer(model)


def _explain_not_ready(comparison: Comparison, labels: Sequence[str]) -> None:
    """List why these systems have no card."""
    reasons = {label: reason for label in labels if (reason := comparison.why_not_ready(label))}
    # Without a split, one line stands in place of the same reason for every system.
    if selection.has_split(comparison.corpus.name) and reasons:
        items = (
            f"<li><b>{text.said(comparison.results.name(label))}.</b> {text.with_code(reason)}</li>"
            for label, reason in reasons.items()
        )
        with st.expander(f"{counted(len(reasons), 'more system')} not ready on this corpus"):
            st.html(f'<ul class="fs-silent fs-small">{"".join(items)}</ul>')


page()
