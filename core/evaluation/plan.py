"""Which systems stand in which table, and what is measured of each."""

from core.data.handles import stable_hash
from core.evaluation.store import Kind

OURS = "pcm-ta"
PLAIN = "transformer"  # gains by number of shots are over it
RIVAL = "paml"  # OURS without friends; gains from friends are over it
PROMPT = "lm-prompt"  # the baseline on a pretrained model

OVERALL = (
    "seq2seq",
    "transformer",
    "transformer-f",
    "transformer-wide-f",
    "paml",
    "speaker-f-sn",
    "vhucm-f-sn",
    "pcm-ta-no-selfemb",
    "pcm-ta",
)
ABLATIONS = ("pcm-ta-no-ns", "pcm-ta-no-gcn", "pcm-ta-no-ns-gcn", "pcm-ta-rag", "pcm-ta-inner")
CONTEXT = ("rlm", "rlmt", "dcgm-1", "dcgm-2", "sden")
PRETRAINED = ("lm-prompt", "lm-pcm-ta", "lm-friends")
BEYOND = ("friend-memory", *PRETRAINED)
SYSTEMS = (*OVERALL, *ABLATIONS, *CONTEXT, *BEYOND)
GROUPS = {
    "Table 1": OVERALL,
    "Ablations": ABLATIONS,
    "Context models": CONTEXT,
    "Past the paper": BEYOND,
}
TO_TALK_TO = ("lm-friends", PROMPT)  # those whose replies read best, the best first
WITH_MEMORY = ("friend-memory", "lm-friends")

CONTROLS = ("strangers", "none")
SHOTS = (0, 1, 3, 5)
BY_SHOTS = ("transformer-f", RIVAL, OURS, "friend-memory")
FRIEND_COUNTS = {"1": (1, 1), "2 or 3": (2, 3), "4 or more": (4, 10**9)}
RICH = 60  # shots
GAMMA = (f"{OURS}@training", f"{OURS}@{RICH}shots", OURS, "vhucm-f-sn", "speaker-f-sn")

DIAL_OF = "synthetic"
DIAL = {f"{DIAL_OF}-{percent}": percent / 100 for percent in (0, 25, 50, 75, 100)}  # corpora


def jobs(system: str, has_embeddings: bool, shots: int) -> list[tuple[Kind, str]]:
    """What to measure of a system, on a corpus whose support sets have that many shots."""
    found: list[tuple[Kind, str]] = [("replies", system)]
    if (has_embeddings and system in OVERALL) or system in WITH_MEMORY:
        found += [("replies", f"{system}@{control}") for control in CONTROLS]
    if has_embeddings:
        if system not in PRETRAINED:  # Table 4 has none, and γ reads each support set twice
            found.append(("gamma", system))
        found.append(("projection", system))
        found += [("gamma", label) for label in GAMMA if label.startswith(f"{system}@")]
    if system in BY_SHOTS:
        found += [("replies", f"{system}@{count}shots") for count in SHOTS if count < shots]
    return found


def in_full(label: str) -> bool:
    """Whether it gets every metric. The other controls get the likelihoods, a tenth of the work."""
    system, _, control = label.partition("@")
    return not control or (control in CONTROLS and system == OURS)


def reply_seed(speaker: str, number: int) -> int:
    """No two sampled replies share a seed, or all would lean to the same words."""
    return stable_hash(f"{speaker} {number}") % 2**32


def comparable(metric: str, *labels: str) -> bool:
    """Perplexity is per token, and a pretrained model has other tokens."""
    return metric != "ppl" or len({label.partition("@")[0] in PRETRAINED for label in labels}) == 1
