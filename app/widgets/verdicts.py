"""The answers that pages open with: sentences worked out from the scores, ties and losses too."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape

import streamlit as st

from app import glossary, naming
from app.widgets import tables
from core.analysis.standings import leaders
from core.evaluation import plan
from core.evaluation.intervals import MIN_SPEAKERS, Difference, Floats, Mean
from core.evaluation.metrics import METRICS, chance, rivals
from core.evaluation.origin import Origin
from core.evaluation.results import Results
from core.evaluation.tables import over_strengths, style_bounds
from core.systems.condition import Condition
from core.systems.recipe import PAST_THE_PAPER, RETRIEVERS
from core.systems.recipes import recipe_of
from core.wording import counted, listing

_TOO_FEW = f"With fewer than {MIN_SPEAKERS} test newcomers, that may be luck."
_CONTROLS = {
    "strangers": "with strangers",
    "community": "with others of their community",
    "none": "with no friends",
}


@dataclass(frozen=True)
class Verdict:
    question: str
    answer: str  # in a few words
    evidence: str


def show(*verdicts: Verdict | None) -> None:
    """Draw the verdicts side by side. None stands for one that the scores can't give."""
    cards = (
        f"<div><p>{glossary.glossed(each.question)}</p><b>{escape(each.answer)}</b>"
        f"<p>{glossary.glossed(each.evidence)}</p></div>"
        for each in verdicts
        if each
    )
    if any(verdicts):
        st.html(f'<div class="fs-verdicts">{"".join(cards)}</div>')


def show_briefly(results: Results) -> None:
    """Draw the three main verdicts as a compact list, for the first screen."""
    if not (verdicts := list(filter(None, [method(results), friends(results), likeness(results)]))):
        return
    newcomers = counted(next(iter(results.replies.values())).newcomers, "test newcomer")
    opening = glossary.glossed(f"One reply proves little. Over all {newcomers}:")
    items = (
        f"<li><b>{escape(each.question)} {escape(each.answer)}.</b> "
        f"{glossary.glossed(each.evidence)}</li>"
        for each in verdicts
    )
    st.html(f'<div class="fs-findings"><p>{opening}</p><ul>{"".join(items)}</ul></div>')


def method(results: Results) -> Verdict | None:
    """Whether PCM+TA predicts the real replies better than the Transformer, and than PAML."""
    baselines = {
        plan.PLAIN: "the model that knows nobody",
        plan.RIVAL: "PAML, which ignores friends",
    }
    gains = {
        rival: results.replies[plan.OURS].gain(results.replies[rival])
        for rival in baselines
        if {plan.OURS, rival} <= results.replies.keys()
        and "ppl" in results.shared_metrics(plan.OURS, rival)
    }
    if plan.PLAIN not in gains:
        return None
    comparisons = ", and ".join(_compared(gain, baselines[rival]) for rival, gain in gains.items())
    evidence = f"By perplexity, it predicts what they really said {comparisons}."
    return Verdict("Does PCM+TA predict them better?", _yes_or_no(gains[plan.PLAIN]), evidence)


def friends(results: Results, at_length: bool = False) -> Verdict | None:
    """Whether friends help PCM+TA or, failing that, the first system that has their controls.

    `at_length` adds the control by community, and how the other systems fare.
    """
    by_run = {run: by for run in _plain(results, "ppl") if (by := _over_controls(results, run))}
    gains = {run: by_run[run] for run in results.without_extra_means(list(by_run))}
    if not gains:
        return None
    run = plan.OURS if plan.OURS in gains else next(iter(gains))
    own = {c: gain for c, gain in gains.pop(run).items() if at_length or c != "community"}
    if not own:
        return None
    control, main = next(iter(own.items()))
    comparisons = listing([_compared(gain, _CONTROLS[c]) for c, gain in own.items()])
    name = _name(results, run) + (", the paper's method," if run == plan.OURS else "")
    evidence = (
        f"Given a newcomer's real friends, {name} predicts their replies {comparisons}, by "
        "perplexity."
    )
    if math.isnan(main.low):
        answer, evidence = _yes_or_no(main), f"{evidence} {_TOO_FEW}"
    elif control == "strangers" and not main.beyond_noise:
        answer = "No more than strangers"
    elif main.low > 0 and own.get("none", main).low <= 0:  # strangers may only mislead a model
        answer = "More than strangers, but no more than nobody"
    else:
        answer = _yes_or_no(main)
    others = {other: by[control] for other, by in gains.items() if control in by}
    if at_length and others and not math.isnan(main.low):
        evidence += " " + _other_gains(results, others, control)
    return Verdict("Do friends help?", answer, evidence)


def likeness(results: Results) -> Verdict | None:
    """Which system has the best style match, among those that write replies of their own."""
    metric, question = "style_match", "Who sounds most like the speaker?"
    scored = results.without_extra_means(_plain(results, metric))
    shares = {run: results.replies[run].value(metric) for run in scored}
    writers = [run for run in scored if recipe_of(run).group != RETRIEVERS]
    if not writers or (newcomers := results.replies[writers[0]].newcomers) < 2:
        return None
    best, *tied = leaders(results, writers, metric)
    guessing, name = chance(newcomers), _name(results, best)
    marks = [f"{guessing:.0%} by guessing"]
    marks.append(f"{style_bounds(results)['ceiling'].value:.0%} for the real replies")
    if best != plan.OURS and plan.OURS in shares:
        marks.insert(1, f"{shares[plan.OURS]:.0%} for {_name(results, plan.OURS)}")
    added = ", which is not in the paper" if recipe_of(best).group == PAST_THE_PAPER else ""
    sentences = [
        f"A test of style picks the right speaker out of {rivals(newcomers) + 1} for "
        f"{shares[best]:.0%} of the replies of {name}{added}.",
        _ties(results, best, tied),
        f"This style match is {listing(marks)}.",
    ]
    if best != plan.OURS and plan.OURS in shares:
        sentences.append(_advantages(results.origins[best], results.origins[plan.OURS]))
    if (top := max(shares, key=shares.__getitem__)) != best:
        sentences.append(f"{_name(results, top)}, which only repeats, gets {shares[top]:.0%}.")
    by_chance = results.replies[best].estimate(metric).low <= guessing
    answer = "None beats guessing" if by_chance else _winner(results, best, tied)
    return Verdict(question, answer, " ".join(filter(None, sentences)))


def prediction(results: Results, runs: Sequence[str], among: str) -> Verdict | None:
    """Which of these runs is least surprised by the real replies.

    `among` opens the question, as in "Of the paper's systems".
    """
    runs = results.without_extra_means([r for r in runs if "bpb" in results.replies[r].metrics])
    apart = []  # runs that scored none of the same text as PCM+TA, and so can't win or lose
    if plan.OURS in runs:
        apart = [run for run in runs if "bpb" not in results.shared_metrics(run, plan.OURS)]
    runs = [run for run in runs if run not in apart]
    if len(runs) < 2:
        return None
    best, *tied = leaders(results, runs, "bpb")
    # The nearest that it beats, and the systems that the paper's argument is about.
    beaten = [run for run in runs if run not in (best, *tied)]
    beaten.sort(key=lambda run: results.replies[run].value("bpb"))
    named = [run for run in beaten if run in (beaten[0], plan.OURS, plan.RIVAL)]
    metric = _likelihood_metric(results, best, *named)
    comparisons = [
        _compared(results.replies[best].gain(results.replies[run], metric), _name(results, run))
        for run in named
        if metric in results.shared_metrics(best, run)
    ]
    margin = f"{listing(comparisons)}, by {METRICS[metric].title.lower()}"
    margin = margin if comparisons else "best, by bits per byte"
    name = _name(results, best)
    if tied and results.replies[best].newcomers >= MIN_SPEAKERS:  # the answer may name another
        others = listing([_name(results, run) for run in tied])
        evidence = f"{name} leads, but its lead over {others} is within noise."
        evidence += f" It predicts what the speakers really said {margin}." * bool(comparisons)
    else:
        evidence = f"{name} predicts what the speakers really said {margin}."
        evidence = f"{evidence} {_ties(results, best, tied)}".strip()
    if apart:
        left_out = listing([_name(results, run) for run in apart])
        evidence += f" That leaves out {left_out}, which cut the real replies at other places."
    evidence += upper_bounds(results, [*tied, *beaten])
    question = f"{among}, who best predicts real replies?"
    return Verdict(question, _winner(results, best, tied), evidence)


def duel(results: Results, first: str, second: str) -> str:
    """Sentences on how one system fares against another, on all the metrics that both have."""
    one, other = results.replies[first], results.replies[second]
    name, rival = _name(results, first), _name(results, second)
    shared, sentences = results.shared_metrics(first, second), []
    if "bpb" in shared:
        metric = _likelihood_metric(results, first, second)
        gain, unit = one.gain(other, metric), METRICS[metric].title.lower()
        margin = _compared(gain, rival)
        caveat = upper_bounds(results, [second if gain.value > 0 else first])
        sentences.append(f"{name} predicts the real replies {margin}, by {unit}.{caveat}")
    if one.newcomers < MIN_SPEAKERS:
        return f"{sentences[0] if sentences else f'{name} and {rival} may differ.'} {_TOO_FEW}"
    outcomes: dict[str, list[str]] = {"wins": [], "loses": [], "ties": []}
    for metric in (metric for metric in shared if metric not in ("ppl", "bpb")):
        if direction := tables.direction(title := METRICS[metric].title):
            gap = one.minus(other, metric)
            outcome = "wins" if gap.value * direction > 0 else "loses"
            outcomes[outcome if gap.beyond_noise else "ties"].append(title)
    if any(outcomes.values()):
        wins, losses = (listing(outcomes[kind]) or "none" for kind in ("wins", "loses"))
        opening = "Of the other metrics" if sentences else f"Against {rival}"
        ties = f", and ties on {len(outcomes['ties'])}" if outcomes["ties"] else ""
        sentences.append(f"{opening}, {name} wins on {wins}; it loses on {losses}{ties}.")
    return " ".join(sentences)


def strength(results: Results) -> str:
    """Sentences on what the highest persona strength does to style match and to fluency."""
    run = plan.OURS if plan.OURS in results.strength else next(iter(results.strength))
    points = over_strengths(results.strength[run])
    (match, bits), (strong_match, strong_bits) = points[1], points[max(points)]
    apart = strong_match.low > match.high or strong_match.high < match.low
    cost = strong_bits.value / bits.value - 1
    fluency = "more bits per byte: they are less" if cost > 0 else "fewer bits per byte: they stay"
    return (
        f"Raising the persona strength of {_name(results, run)} from 1 to {max(points):g} takes "
        f"its style match from {match.value:.0%} to {strong_match.value:.0%}"
        f"{'' if apart else ', which may be luck'}. Its replies then cost {abs(cost):.0%} "
        f"{fluency} fluent."
    )


def series(results: Results) -> str:
    """Sentences on how far the training seed moves a score, and which value won each sweep."""
    sentences = []
    for run in _plain(results, "ppl"):
        if isinstance(mean := results.replies[run].estimate("ppl"), Mean):
            sentences.append(
                f"Over {len(results.replies[run].seeds)} training seeds, the perplexity of "
                f"{_name(results, run)} has a standard deviation of {mean.sd / mean.value:.2%}."
            )
    for sweep in results.sweeps:
        others = [point for point in sweep.points if point.value != sweep.best]
        tied = [str(point.value) for point in others if not point.difference.beyond_noise]
        rest = f"but not clearly better than at {listing(tied)}" if tied else "beyond noise"
        name = recipe_of(sweep.system).name
        sentences.append(f"{name} is best at {sweep.setting}={sweep.best}, {rest}.")
    return " ".join(sentences)


def training(logs: Mapping[str, Sequence[Mapping[str, float]]]) -> str:
    """Sentences on whose validation loss has turned upward. `logs` are by the system's name."""
    key = "validation_loss"
    curves = {name: [line[key] for line in log if key in line] for name, log in logs.items()}
    curves = {name: losses for name, losses in curves.items() if len(losses) > 1}
    if risen := [name for name, losses in curves.items() if losses[-1] > min(losses)]:
        return (
            f"Validation loss has risen from its lowest point for {listing(risen)}, which is "
            "chance or the start of overfitting. It does no harm: the weights of the lowest point "
            "are the ones that are kept."
        )
    if curves:
        whose = listing(list(curves)) if len(curves) < 3 else f"all {len(curves)} systems"
        return f"Validation loss is lowest at the latest step for {whose}: there is no overfitting."
    return "Validation loss has not been measured twice yet, so there is no trend."


def tally(leads: Floats, name: str, rival: str, in_bits: bool) -> str:
    """Sentences on how many cases one system leads another in. A lead shown as 0 is a tie."""
    shown = leads.round(1 if in_bits else 2)
    does = "predicts the real reply better" if in_bits else "writes nearer to the real reply"
    return (
        f"{name} {does} than {rival} in {(shown > 0).sum():,} of {counted(len(leads), 'case')} "
        f"({(shown > 0).mean():.0%}). It loses {(shown < 0).sum():,}, and ties in "
        f"{(shown == 0).sum():,}."
    )


def upper_bounds(results: Results, behind: Sequence[str]) -> str:
    """A sentence to append, on those of these losers whose loss is only an upper bound, if any."""
    names = listing([_name(results, label) for label in behind if results.origin(label).bound])
    return names and f" {names} may do better than that, as only a bound on the loss is known."


def _plain(results: Results, metric: str) -> list[str]:
    """The runs that have this metric, without their controls."""
    return [label for label in results.labels(metric) if label in results.origins]


def _name(results: Results, label: str) -> str:
    """A condition's name, without the backbone where the whole page is about one."""
    return naming.system_name(label, results) if results.backbone else results.name(label)


def _likelihood_metric(results: Results, *labels: str) -> str:
    """Perplexity if it compares these conditions, and else bits per byte."""
    return "ppl" if "ppl" in results.shared_metrics(*labels) else "bpb"


def _over_controls(results: Results, run: str) -> dict[str, Difference]:
    """A run's gain over each control on friends that was scored."""
    labels = {control: str(Condition.parse(run).under(control)) for control in _CONTROLS}
    return {
        control: results.replies[run].gain(results.replies[label])
        for control, label in labels.items()
        if label in results.replies
    }


def _other_gains(results: Results, gains: Mapping[str, Difference], control: str) -> str:
    """A sentence on how many of the other systems do better with friends than with `control`."""
    winners = [run for run, gain in gains.items() if gain.low > 0]
    losers = [_name(results, run) for run, gain in gains.items() if gain.high < 0]
    sentence = (
        f"Friends do better than {_CONTROLS[control].removeprefix('with ')} for "
        f"{len(winners) or 'none'} of {counted(len(gains), 'other system')}"
    )
    if winners:
        most = max(winners, key=lambda run: gains[run].value)
        sentence += f", by up to {_percent(gains[most].value)} for {_name(results, most)}"
    return sentence + (f", and worse for {listing(losers)}." if losers else ".")


def _advantages(winner: Origin, ours: Origin) -> str:
    """A sentence on what the winner has that PCM+TA lacks, such as a larger language model."""
    size = "a larger" if winner.parameters > ours.parameters else "another"
    has = [f"{size} language model"] * (winner.lm != ours.lm)
    has += ["the earlier turns"] * (winner.earlier_turns and not ours.earlier_turns)
    return f"It is no equal contest, as the leader has {listing(has)}." if has else ""


def _winner(results: Results, best: str, tied: Sequence[str]) -> str:
    """A short answer that names the best system, or says that it is a tie."""
    if not tied:
        return _name(results, best)
    if results.replies[best].newcomers < MIN_SPEAKERS:
        return "Too few to tell"
    if plan.OURS in tied:  # among equals, name the one that a visitor knows
        best, tied = plan.OURS, [best, *(run for run in tied if run != plan.OURS)]
    others = _name(results, tied[0]) if len(tied) == 1 else f"{len(tied)} others"
    name = _name(results, best)  # one with a comma would read as two in a list
    return f"{name} ties with {others}" if "," in name else f"A tie: {name} and {others}"


def _ties(results: Results, best: str, tied: Sequence[str]) -> str:
    """A sentence on the systems that are within noise of the best, if there are any."""
    if results.replies[best].newcomers < MIN_SPEAKERS:
        return _TOO_FEW
    names = listing([_name(results, run) for run in tied])
    return names and f"Its lead over {names} is within noise."


def _yes_or_no(gain: Difference) -> str:
    """A short answer to whether there is a gain, as in "Yes, by 2.5%"."""
    if math.isnan(gain.low):
        return "Too few to tell"
    if not gain.beyond_noise:
        return "Not beyond noise"
    return (
        f"Yes, by {_percent(gain.value)}" if gain.value > 0 else f"No: {_percent(gain.value)} worse"
    )


def _compared(gain: Difference, rival: str) -> str:
    """A gain in words, as in "3.2% better than PAML" or "about as well as PAML"."""
    if gain.beyond_noise or (math.isnan(gain.low) and gain.value):
        return f"{_percent(gain.value)} {'better' if gain.value > 0 else 'worse'} than {rival}"
    return f"about as well as {rival} ({gain.value:+z.2f}%, within noise)"


def _percent(value: float) -> str:
    return f"{abs(value):.{1 if abs(value) >= 0.1 else 2}f}%"
