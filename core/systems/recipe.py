"""A recipe: the parts that a system is made of, and what follows from them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from core import download, parts
from core.parts import Part, Setting
from core.settings import Config, Settings, pick, with_defaults

SMALL, PRETRAINED = BACKBONES = ("small", "pretrained")  # that `--backbone` chooses between
# The groups in which the tables and pages show systems. Pretraining runs (starts) are in none.
TABLE_1, ABLATIONS, CONTEXT_MODELS = "Table 1", "Ablations", "Context models"
PAST_THE_PAPER, RETRIEVERS, STARTS = "Past the paper", "Retrieval baselines", "Starts"
OUTSIDE = "Your systems"  # those that are not in the table of recipes
OWN_START = "own"  # the same model, pretrained first
HEAD_SUFFIX, HEAD_MARK = "-head", " (pretrained)"  # end a head's id, and its name
# Factors that are 1 in a head's training and tuned afterwards: the weight of h_s in its logits, and
# the length of the step that fits v_s. A card keeps them with its logit processors.
SPEAKER_BIAS, FIT_STEP = "speaker_bias", "fit_step_factor"
SCORED_TOKENS = 48  # of a real reply, by `voice`: the `max_tokens` of the demo preset

# A head has no pretraining. Its speaker vectors come from all of a speaker's words, and are frozen.
# So every episode resets v_s (`cold_share`), which would otherwise leak the query set's words.
_HEAD_FIXED = {"from_pooled": False, "reserved_share": 0.0, "vector_lr": 0.0, "cold_share": 1.0}
_PRETRAINING_NAMES = {
    "steps": "pooled_steps",
    "speakers": "pooled_batch",
    "lr": "pooled_lr",
    "dropout": "pooled_dropout",
    "vector_lr": "start_vector_lr",
    "cold_share": "start_cold_share",
}


@dataclass(frozen=True)
class Recipe:
    """A system's entry in the table of systems. The defaults make the plain Transformer."""

    name: str  # as in the paper
    summary: str
    group: str
    colour: str = "#98a2b3"  # mid-toned, to suit both themes

    # The model
    backbone: parts.BackbonePart = parts.TIED_TABLE
    twin: str | None = None  # of a head: the id of the same system on the small backbone
    network: parts.NetworkPart = parts.TRANSFORMER
    wide: bool = False  # the network is widened by as many parameters as the TA has
    conditioning: parts.Conditioning | None = None
    prior: parts.Prior | None = None
    vectors: Part | None = None  # gives the speaker vectors their first values, if not noise
    earlier_turns: bool = False  # the network reads the conversation before the query
    self_embedding: bool = True  # False keeps a speaker's own vector at zero

    # What the system does with a newcomer
    adaptation: Part | None = None
    adapts_ta: bool = False  # fine-tuning moves the TA too
    processors: tuple[parts.Processor, ...] = ()
    guarded: bool = (
        False  # replies are sampled with the guards; the paper's small systems have none
    )

    # How the system is trained. Without an objective, it keeps the weights of its start.
    objective: parts.Objective | None = parts.SUPERVISED
    muon: bool = False  # on episodes, its layers learn by Muon and not by Adam
    start: str | None = "pooled"  # the system whose weights it begins with
    substitutes: Mapping[str, str] = field(default_factory=dict)  # as {"lr": "head_lr"}
    fixed: Settings = field(default_factory=dict)  # values that no run can change

    # Only a plug-in's system has this setting, whose default is a digest of the plug-in's code.
    code: Setting | None = None
    by_default: bool = True  # False leaves it out wherever systems are chosen for the user
    # The controls that `reproduce` measures beside the system itself, spelt as after a label's @
    controls: tuple[str, ...] = ()
    sampled_controls: tuple[str, ...] = ()  # the controls that get every metric, not just loss
    gamma_controls: tuple[str, ...] = ()  # the controls of the embeddings' γ-c
    over_strengths: bool = False  # measure style match and fluency at each persona strength

    @property
    def made_of(self) -> list[Part]:
        """The recipe's `Part`s, from backbone to logit processors. Empty if it is not trainable."""
        model = self.backbone, self.network, self.conditioning, self.prior, self.vectors
        every = *model, self.objective, self.adaptation, *self.processors
        return [part for part in every if part and self.trainable]

    @property
    def declared(self) -> list[Setting]:
        """The settings that the recipe's parts read, plus the digest of any plug-in's code."""
        return [*(each for part in self.made_of for each in part.reads), *filter(None, [self.code])]

    # What a system can do. Other code asks these, and never which parts it has.

    @property
    def trainable(self) -> bool:
        """Whether the system has runs, unlike retrieval baselines, `voice` and outside ones."""
        return bool(self.backbone.code)

    @property
    def effort(self) -> parts.Effort:
        return self.backbone.effort

    @property
    def backbone_flag(self) -> str:
        """The value of `--backbone` that selects this system: `pretrained` only for a head."""
        return PRETRAINED if self.twin else SMALL

    @property
    def shares_passes(self) -> bool:
        """Whether the system is a head, and so can share its frozen model's passes with others."""
        return self.backbone is parts.FROZEN_STATES

    @property
    def is_voice(self) -> bool:
        """Whether the system is `voice`, which runs on any language model that `--lm` names.

        Only `voice` samples with min-p, biases its logits by a speaker's word counts, and (except
        in evaluation) reads all that a speaker wrote.
        """
        return self.backbone is parts.ANY_LM

    @property
    def marks_turns(self) -> bool:
        """Whether the system's stored scores record that it read the earlier turns.

        That holds for `lm-prompt` and `lm-friends`, whose oldest scores were made without them.
        """
        return self.backbone is parts.WHOLE_LM and self.earlier_turns

    @property
    def moves_vector(self) -> bool:
        return self.adaptation is parts.TUNE_VECTOR

    @property
    def takes_steps(self) -> bool:
        return self.adaptation in (parts.FINE_TUNE, parts.TUNE_VECTOR)

    @property
    def reads_support(self) -> bool:
        return self.adaptation is parts.READ

    @property
    def own_vector(self) -> bool:
        """Whether a speaker has a vector v_s of their own."""
        return bool(self.prior) and self.self_embedding

    @property
    def fits_vector(self) -> bool:
        """Whether v_s is fitted to the support set before the steps on φ."""
        return self.own_vector and self.adaptation is parts.FINE_TUNE

    @property
    def biases_logits(self) -> bool:
        """Whether h_s reaches the logits directly, with a weight that is tuned."""
        return self.network is parts.HEAD and bool(self.prior)

    @property
    def memory(self) -> bool:
        return self.objective is parts.MEMORY

    @property
    def reads_friends_messages(self) -> bool:
        return "earlier" in self.controls

    @property
    def uses_friends(self) -> bool:
        return bool(self.prior) or self.memory or self.reads_friends_messages

    @property
    def bound(self) -> bool:
        """Whether the system's loss is only an upper bound on the negative log-likelihood."""
        return bool(self.conditioning and self.conditioning.bound)

    @property
    def has_weights(self) -> bool:
        return bool(self.objective or self.start)

    @property
    def on_episodes(self) -> bool:
        return bool(self.objective and self.objective.on_episodes)

    @property
    def meta_learns(self) -> bool:
        """Whether the system's training has an inner loop."""
        return any(setting.name == "second_order" for setting in self.declared)

    @property
    def may_skip_start(self) -> bool:
        """Whether the system usually trains on from another's weights, but can train from scratch.

        A memory system can't, as it is trained on top of a trained model.
        """
        return bool(self.start and self.objective) and not self.memory

    @property
    def adds_weights(self) -> bool:
        """Whether the network has weights that the shared pretraining run lacks."""
        return self.network.adds_weights or self.wide or bool(self.conditioning)

    @property
    def has_aggregator(self) -> bool:
        return bool(self.prior and self.prior.has_layers)

    @property
    def uses_equation_1(self) -> bool:
        return bool(self.prior) and self.fixed.get("ns_weight") != 0

    def shares_backbone(self, other: "Recipe") -> bool:
        return self.backbone is other.backbone

    def mark(self, shown: str | None) -> str:
        """The suffix " (small)" for a small model's name if the `shown` backbone is pretrained."""
        return " (small)" if self.backbone is parts.TIED_TABLE and shown == PRETRAINED else ""

    def language_model(self, settings: Settings) -> str | None:
        """The pretrained model that a run with these settings needs, if any."""
        if self.is_voice:
            return download.VOICE_MODEL
        return settings["lm"] if "lm" in self.setting_names() else None

    def scored_tokens(self, settings: Settings) -> int:
        """How many tokens of a real reply are scored, or 0 if these settings don't say."""
        return SCORED_TOKENS if self.is_voice else int(settings.get("max_tokens", 0))

    def has_code_of(self, settings: Settings) -> bool:
        """Whether a run with these settings used the plug-in's current code. True if built in."""
        return not self.code or settings.get(self.code.name) == self.code.default

    def start_under(self, settings: Settings) -> str | None:
        """The id of the system that a run with these settings is warm-started from, or None."""
        return None if self.may_skip_start and not settings["from_pooled"] else self.start

    def setting_for(self, name: str) -> str:
        """The name under which this system reads the setting `name`: a head's `lr` is `head_lr`."""
        return self._substitutes().get(name, name)

    def config(self, settings: Settings) -> Config:
        """The settings under the plain names that code reads: a head's `head_lr` as `lr`."""
        settings = with_defaults({**settings, **pick(settings, self.setting_names())})
        substituted = {name: settings[other] for name, other in self._substitutes().items()}
        return Config(**{**settings, **substituted, **self.fixed})

    def setting_names(self, with_fixed: bool = False) -> list[str]:
        """The names of the settings that this system's own training reads, as on its card.

        Those whose values the recipe fixes are listed only `with_fixed`.
        """
        names = self._read(self.declared)
        return [name for name in names if with_fixed or name not in self.fixed]

    def execution_names(self) -> list[str]:
        """The settings that say how a run is carried out, and have no bearing on its result."""
        return self._read(parts.EXECUTION) if self.trainable else []

    def _read(self, settings: Iterable[Setting]) -> list[str]:
        """This system's names for these settings, less any whose `needs` it does not meet."""
        read = (each for each in settings if not each.needs or getattr(self, each.needs))
        return list(dict.fromkeys(self.setting_for(each.name) for each in read))

    def as_start(self) -> "Recipe":
        """The recipe that pretrains this model, from random weights, on all speakers' pairs."""
        return replace(
            self,
            adaptation=None,
            objective=parts.PRETRAINING,
            start=None,
            substitutes=_PRETRAINING_NAMES,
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
            backbone=parts.FROZEN_STATES,
            network=parts.HEAD,
            vectors=self.vectors or (parts.WORD_COUNTS if self.prior else None),
            guarded=True,
            muon=True,
            start=None if self.objective else f"{self.start}{HEAD_SUFFIX}",
            substitutes={s.name.removeprefix("head_"): s.name for s in parts.HEAD_SUBSTITUTES},
            fixed={**_HEAD_FIXED, **self.fixed},
            # Each of these would take another pass of the language model over the test set.
            sampled_controls=(),
            gamma_controls=tuple(c for c in self.gamma_controls if not c.endswith("shots")),
        )

    def _substitutes(self) -> Mapping[str, str]:
        """The `substitutes`, with `added_lr` read from `lr` if pretraining covered every weight."""
        own_start = self.start is not None and self.start.endswith("-start")
        return {"added_lr": "lr", **self.substitutes} if own_start else self.substitutes
