"""What an entry in the table of systems says."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from core import download
from core import settings as named
from core.config import Config
from core.settings import Settings

# The groups in which the tables and pages show systems. Starts are shown in none.
TABLE_1, ABLATIONS, CONTEXT_MODELS = "Table 1", "Ablations", "Context models"
PAST_THE_PAPER, FLOORS, STARTS = "Past the paper", "Floors", "Starts"
OUTSIDE = "Your systems"  # those that are not in the table of recipes
OWN_START = "own"  # the same model, trained on plain batches first
HEAD_SUFFIX, HEAD_MARK = "-head", " (pretrained)"  # end a head's id, and its name
# Factors that are 1 in a head's training and tuned afterwards: the weight of h_s in its logits, and
# the length of the step that fits v_s. A card keeps them with its logit processors.
SPEAKER_BIAS, FIT_STEP = "speaker_bias", "fit_step_factor"
SCORED_TOKENS = 48  # of a real reply, by `voice`: the `max_tokens` of the demo preset

# A head starts from nothing. Its speaker vectors come from all of a speaker's words, and stay as
# they are. So every episode is cold, or its v_s would give the query set's words away.
_HEAD_FIXED = {"from_pooled": False, "reserved_share": 0.0, "vector_lr": 0.0, "cold_share": 1.0}
_PLAIN_BATCHES = {
    "steps": "pooled_steps",
    "speakers": "pooled_batch",
    "lr": "pooled_lr",
    "dropout": "pooled_dropout",
    "vector_lr": "start_vector_lr",
    "cold_share": "start_cold_share",
}


@dataclass(frozen=True)
class Effort:
    """How much tuning and measuring a backbone can afford."""

    alphas: tuple[float, ...]  # the step sizes that are tried on validation newcomers
    most_steps: int  # and the numbers of steps, from 1
    validation_newcomers: int | None  # None is all
    sampled_replies: int  # for each query
    matched_replies: int | None  # of each speaker, in speaker match, where each is read ten times
    slow: bool  # a reply takes long enough to watch, and one process keeps all cores busy
    widens: bool = False  # the search goes past those α and steps until its best is inside it
    search: int = 0  # raise it when the search changes, so that `reproduce` tunes old runs again


EFFORTS = {
    "small": Effort((0.01, 0.02, 0.04, 0.08, 0.16, 0.32), 5, None, 3, None, slow=False),
    # A head's replies cost a pass of the language model for each token.
    "pretrained": Effort((0.05, 0.1), 3, None, 1, 1, slow=True, widens=True, search=1),
    # Every pass costs fifty of a small model's, and LoRA's few weights take longer steps.
    "lm": Effort((0.2, 0.4, 0.8), 1, 16, 1, 1, slow=True),
    # Speaker match would have a larger model read half as much again.
    "voice": Effort((), 0, None, 1, 0, slow=True),
    # Someone else's system may be paid for by the reply.
    "outside": Effort((), 0, None, 1, None, slow=True),
}


@dataclass(frozen=True)
class Recipe:
    name: str  # as in the paper
    summary: str
    group: str
    colour: str = "#98a2b3"  # mid-toned, to suit both themes

    # The model
    backbone: Literal["small", "pretrained", "lm", "voice", "outside"] = "small"
    twin: str | None = None  # of a head: the id of the same system on the small backbone
    network: str = "transformer"
    wide: bool = False  # given as many more parameters as the TA has
    conditioning: Literal["none", "prefix", "every step", "latent", "retrieved replies"] = "none"
    prior: Literal["friends' mean", "plain mean", "aggregator"] | None = None
    vectors: Literal["node2vec", "words", "word counts"] | None = None  # their start, if not noise
    earlier_turns: bool = False  # it reads the conversation before the query
    self_embedding: bool = True  # False keeps a speaker's own vector at zero
    writer: str | None = None  # a system with nothing to train has this in place of a network

    # What it does with a newcomer
    adaptation: Literal["fine-tune", "vector", "read"] | None = None
    adapts_ta: bool = False  # fine-tuning moves the TA too
    processors: tuple[str, ...] = ()  # of the logits

    # How it is trained. Without an objective, it keeps the weights of its start.
    objective: Literal["plain batches", "supervised", "maml", "memory"] | None = "supervised"
    optimizer: Literal["adam", "muon"] = "adam"  # on episodes
    start: str | None = "pooled"  # the system whose weights it starts from
    substitutes: Mapping[str, str] = field(default_factory=dict)  # settings read for others
    fixed: Settings = field(default_factory=dict)  # values that no run can change

    # What `reproduce` measures beside the system itself, as each follows the @ of a condition
    controls: tuple[str, ...] = ()
    sampled_controls: tuple[str, ...] = ()  # those that get every metric, not just likelihoods
    gamma_controls: tuple[str, ...] = ()
    over_strengths: bool = False  # consistency and fluency at each persona strength

    @property
    def effort(self) -> Effort:
        return EFFORTS[self.backbone]

    @property
    def inside_lm(self) -> bool:
        """Whether it adapts a pretrained model's own layers or prompt, as the `lm-*` systems do."""
        return self.backbone == "lm"

    @property
    def chooses_lm(self) -> bool:
        """Whether it has no run, and is opened on any language model that `--lm` names."""
        return self.backbone == "voice"

    @property
    def takes_steps(self) -> bool:
        return self.adaptation in ("fine-tune", "vector")

    @property
    def memory(self) -> bool:
        return "memory" in self.processors

    @property
    def reads_friends_messages(self) -> bool:
        return "earlier" in self.controls

    @property
    def uses_friends(self) -> bool:
        return bool(self.prior) or self.memory or self.reads_friends_messages

    @property
    def bound(self) -> bool:
        """Whether its loss is only an upper bound on the negative log-likelihood."""
        return self.conditioning == "latent"

    @property
    def has_weights(self) -> bool:
        return bool(self.objective or self.start)

    def mark(self, shown: str | None) -> str:
        """What follows its name where that backbone is shown: among heads, a small model's size."""
        is_small = self.backbone == "small" and not self.writer
        return " (small)" if is_small and shown == "pretrained" else ""

    def language_model(self, settings: Settings) -> str | None:
        """The pretrained model that has to be downloaded for it, if any."""
        if self.chooses_lm:
            return download.VOICE_MODEL
        return settings["lm"] if self.backbone in ("pretrained", "lm") else None

    def start_under(self, settings: Settings) -> str | None:
        """None is a random start, which a system that only adds to its start can't have."""
        needs_start = self.memory or not self.objective
        return self.start if settings["from_pooled"] or needs_start else None

    def setting_for(self, name: str) -> str:
        """The setting that this system reads where others read `name`."""
        return self._substitutes().get(name, name)

    def config(self, settings: Settings) -> Config:
        """A card lacks the settings that its run never reads. The preset's values stand in."""
        settings = named.with_defaults({**settings, **named.pick(settings, self.setting_names())})
        substituted = {name: settings[other] for name, other in self._substitutes().items()}
        return Config.of({**settings, **substituted, **self.fixed})

    def setting_names(self, with_fixed: bool = False) -> list[str]:
        """The settings that bear on the result of its own run, as its card spells them."""
        pretraining, maml = self.objective == "plain batches", self.objective == "maml"
        on_episodes = self.objective in ("supervised", "maml", "memory")
        sections: list[tuple[Iterable[str], object]] = [
            (named.SHAPE, not self.writer),
            (named.START, pretraining),
            (named.START_VECTORS, pretraining and self.prior),
            (named.EPISODES, on_episodes),
            (named.AGGREGATOR, on_episodes and self.prior),
            (named.EQUATION_1, (pretraining or maml) and self.prior),
            (named.ADAPTATION, self.takes_steps),
            (["tune"], {*self.processors} - {"guards"}),
            (named.MEMORY, self.memory),
            (named.LANGUAGE_MODEL, self.inside_lm),
            (["lm", "pairs"], self.backbone == "pretrained"),
        ]
        own_vector = self.prior and self.self_embedding
        adds_no_weights = self.network in ("transformer", "lora", "seq2seq", "rlm", "rlmt")
        only_if = {  # of a section that it reads
            "vocabulary": not self.inside_lm,
            "width": not self.inside_lm or self.prior,
            "layers": self.network not in ("lora", "seq2seq") and self.group != CONTEXT_MODELS,
            "heads": not self.inside_lm,
            "from_pooled": self.start and not self.memory,
            "added_lr": not adds_no_weights or self.wide or self.conditioning != "none",
            "dropout": not self.inside_lm,
            "cold_share": self.uses_friends,  # a cold episode has fewer friends, too
            "start_cold_share": own_vector,
            "fit_step": own_vector and self.adaptation == "fine-tune",
            "second_order": maml,
            "aggregator_lr": self.prior == "aggregator",
            "negatives": self.fixed.get("ns_weight") != 0,
            "lm_rank": self.objective,
            "prompt_tokens": self.adaptation == "read",
            "prompt_replies": self.memory,
        }
        names = (name for section, read in sections if read for name in section)
        spelt = dict.fromkeys(self.setting_for(name) for name in names if only_if.get(name, True))
        return [name for name in spelt if with_fixed or name not in self.fixed]

    def as_start(self) -> "Recipe":
        """The same model, trained from nothing on plain batches."""
        return replace(
            self,
            adaptation=None,
            objective="plain batches",
            start=None,
            substitutes=_PLAIN_BATCHES,
            controls=(),
            sampled_controls=(),
            gamma_controls=(),
            over_strengths=False,
        )

    def as_head(self, twin: str) -> "Recipe":
        """The same system as a head on a frozen language model. `twin` is this one's id."""
        return replace(
            self,
            name=self.name + HEAD_MARK,
            summary=self.summary + " The speaker also biases its logits." * bool(self.prior),
            twin=twin,
            backbone="pretrained",
            network="head",
            vectors=self.vectors or ("word counts" if self.prior else None),
            processors=(*self.processors, *[SPEAKER_BIAS] * bool(self.prior), "guards"),
            optimizer="muon",
            start=None if self.objective else f"{self.start}{HEAD_SUFFIX}",
            substitutes={name.removeprefix("head_"): name for name in named.HEAD},
            fixed={**_HEAD_FIXED, **self.fixed},
            # Each of these would have the language model write or read the test set over again.
            sampled_controls=(),
            gamma_controls=tuple(c for c in self.gamma_controls if not c.endswith("shots")),
        )

    def _substitutes(self) -> Mapping[str, str]:
        # A start of the same design lacks no weight, so none needs a higher rate.
        own_start = self.start is not None and self.start.endswith("-start")
        return {"added_lr": "lr", **self.substitutes} if own_start else self.substitutes
