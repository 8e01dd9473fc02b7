"""What the tables compare with what, and what is measured of each system."""

from typing import Literal

from core.data.handles import stable_hash
from core.systems.condition import Condition
from core.systems.recipes import recipe

Kind = Literal["replies", "gamma", "projection", "strength"]

OURS = "pcm-ta"  # the paper's method
PLAIN = "transformer"  # the baseline of the gains by number of shots
RIVAL = "paml"  # OURS without friends, and so the baseline of the gains from friends
PROMPT = "lm-prompt"  # the baseline on a pretrained model
TO_TALK_TO = ("lm-friends", f"{OURS}-head", PROMPT)  # the systems to chat with, the best first
# The rows of the paper's Table 4
GAMMA = (f"{OURS}@training", f"{OURS}@60shots", OURS, "vhucm-f-sn", "speaker-f-sn")

FRIEND_COUNTS = {"1": (1, 1), "2 or 3": (2, 3), "4 or more": (4, 10**9)}
# The "dial" is a series of synthetic corpora. Each maps to the share of its speakers who have their
# community's dialect.
DIAL_OF = "synthetic"
DIAL = {f"{DIAL_OF}-{percent}": percent / 100 for percent in (0, 25, 50, 75, 100)}


def jobs(system: str, shots: int) -> list[tuple[Kind, Condition]]:
    """The (kind, condition) pairs that `reproduce` measures for a system and its controls.

    `shots` is the size of the corpus's support sets. Replies are scored only at smaller sizes.
    """
    entry, plain = recipe(system), Condition(system)
    controls = (plain.under(control) for control in entry.controls)
    wanted: list[tuple[Kind, Condition]] = [("replies", plain)]
    wanted += [("replies", c) for c in controls if c.shots is None or c.shots < shots]
    if entry.prior and not entry.effort.slow_steps:  # γ reads each support set twice
        wanted += [("gamma", plain.under(control)) for control in ("real", *entry.gamma_controls)]
    if entry.prior:
        wanted.append(("projection", plain))
    if entry.over_strengths:
        wanted.append(("strength", plain))
    return wanted


def is_sampled(condition: Condition) -> bool:
    """Whether to sample replies for a condition, or only take likelihoods, at a tenth the cost."""
    return condition.control in ("", *recipe(condition.system).sampled_controls)


def reply_seed(speaker: str, number: int) -> int:
    """The seed of a speaker's nth sampled reply. With one seed, all would favour the same words."""
    return stable_hash(f"{speaker} {number}") % 2**32
