"""The parts that systems are made of, each with the settings that it reads.

A setting is declared here and nowhere else. A run accepts and stores only the settings of its
recipe's parts, and runs are compared by those. A built-in part names its code as `module:name`
inside `core`, so that listing systems and settings needs no torch.
"""

import pkgutil
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from core.download import DEFAULT_MODEL

PRESETS = ("tiny", "demo", "paper")


@dataclass(frozen=True)
class Setting:
    """A value that `--set` can change. Its type is that of its default."""

    name: str
    default: Any  # one value, or a tuple with one for each preset
    meaning: str
    needs: str = ""  # a property of `Recipe`, without which a run never reads it
    zero: bool = False  # whether it may be 0

    def default_in(self, preset: str) -> Any:
        varies = isinstance(self.default, tuple)
        return self.default[PRESETS.index(preset)] if varies else self.default


@dataclass(frozen=True, eq=False)
class Part:
    """One piece of a system, such as its network or its objective, and its settings."""

    name: str
    code: Any  # a class or a function, or where in `core` one is
    settings: Sequence[Setting] = ()

    def load(self) -> Any:
        """Return the part's class or function, importing it if `code` is a "module:name"."""
        if not isinstance(self.code, str):
            return self.code
        return pkgutil.resolve_name(f"{__package__}.{self.code}")

    @property
    def reads(self) -> Sequence[Setting]:
        """All settings that the part reads: its own, plus any that its subclass adds."""
        return self.settings


@dataclass(frozen=True, kw_only=True)
class Effort:
    """A backbone's limits on hyperparameter search and evaluation, set by its cost to run."""

    alphas: tuple[float, ...] = ()  # the step sizes that are tried on validation newcomers
    most_steps: int = 0  # and the numbers of steps, from 1
    widens: bool = False  # extend that grid for as long as its best point is on an edge
    search: int = 0  # the search's version; raise it, and `reproduce` tunes old runs again
    validation_newcomers: int | None = None  # None is all
    sampled_replies: int = 1  # for each query
    matched_replies: int | None = None  # of each speaker, in speaker match; None is all
    slow: bool = True  # a reply takes long enough to watch, and one process keeps all cores busy
    slow_steps: bool = False  # a gradient step goes through a whole language model


@dataclass(frozen=True, eq=False, kw_only=True)
class BackbonePart(Part):
    """A part that embeds text and turns states into logits. Its code subclasses `Backbone`."""

    effort: Effort


@dataclass(frozen=True, eq=False, kw_only=True)
class NetworkPart(Part):
    """The part that holds the conversation model's weights φ. Its code subclasses `Network`."""

    adds_weights: bool = False  # it has weights that pretraining lacks, trained at `added_lr`


@dataclass(frozen=True, eq=False, kw_only=True)
class Conditioning(Part):
    """How a speaker's vector gets into a Transformer. Its code is a `ConditioningModule`."""

    bound: bool = False  # with it, the loss is only an upper bound on the negative log-likelihood


@dataclass(frozen=True, eq=False, kw_only=True)
class Prior(Part):
    """Where a speaker's vector h_s comes from. Its code is a subclass of `SpeakerTable`."""

    has_layers: bool = True  # it has layers to train, at `aggregator_lr`

    @property
    def reads(self) -> Sequence[Setting]:
        return (_WIDTH, *self.settings)


@dataclass(frozen=True, eq=False, kw_only=True)
class Processor(Part):
    """A logit processor, whose strength is tuned on validation newcomers.

    Its code takes a system, one of its personas and a strength, and gives a function from the
    logits and their `Positions` to new logits.
    """

    grid: tuple[float, ...]  # the strengths that are tried; the first switches it off

    @property
    def reads(self) -> Sequence[Setting]:
        return (_TUNE, *self.settings)


@dataclass(frozen=True, eq=False, kw_only=True)
class Objective(Part):
    """A training objective. Its code maps the model, the config and a `Step` to the loss."""

    on_episodes: bool = True  # else it pretrains, on batches of pairs by anyone
    # An optional learned inner optimiser: a module class, built from φ's weights and the config,
    # that maps the inner loop's gradients to updates. It trains at the rate in its `lr`.
    inner_step: Any = None

    @property
    def reads(self) -> Sequence[Setting]:
        return (*(_EPISODES if self.on_episodes else _PRETRAINING), *self.settings)


_WIDTH = Setting("width", (64, 192, 512), "the size of states and of speaker vectors")
_TUNE = Setting("tune", (True, True, False), "choose α, the steps and strengths in validation")
_LM = Setting("lm", DEFAULT_MODEL, "the language model: a name on the hub, or a folder")
_ANY_MODEL = (
    Setting("seed", 0, "the seed of the first weights, and of each step's data", zero=True),
    Setting("max_tokens", (32, 48, 80), "the most tokens in a query, and in a response"),
)
_OWN_NETWORK = (
    *_ANY_MODEL,
    _WIDTH,
    Setting("vocabulary", (768, 4096, 50_000), "the most tokens in the BPE vocabulary"),
    Setting("heads", (2, 4, 8), "attention heads in a layer"),
    Setting("dropout", (0.0, 0.1, 0.1), "dropout in episodes, but not in adapting", "on_episodes"),
)
_LAYERS = Setting("layers", (1, 2, 6), "layers in the encoder, and again in the decoder")
_PRETRAINING = (
    Setting("pooled_steps", (400, 3000, 100_000), "pretraining steps; fewer on a small corpus"),
    Setting("pooled_batch", (96, 192, 128), "pairs in a step of pretraining"),
    Setting("pooled_lr", (6e-3, 4e-3, 3e-4), "the learning rate in pretraining"),
    Setting("pooled_dropout", (0.0, 0.1, 0.1), "the dropout in pretraining"),
    Setting("pooled_decay", 0.2, "the weight decay in pretraining", zero=True),
    Setting("reserved_share", 0.0, "the share of pairs that only the episodes see"),
    Setting("start_vector_lr", 1e-2, "pretraining's `vector_lr`", "prior", zero=True),
    Setting("start_vector_decay", 0.3, "the speaker vectors' weight decay", "prior", zero=True),
    Setting("start_cold_share", 0.5, "pretraining's `cold_share`", "own_vector"),
)
_EPISODES = (
    Setting("from_pooled", (True, True, False), "false skips pretraining", "may_skip_start"),
    Setting("steps", (300, 240, 20_000), "steps of training on episodes"),
    Setting("speakers", (8, 16, 128), "episodes in a step"),
    Setting("lr", (4e-3, 3e-6, 3e-4), "β, the learning rate; higher on a large corpus"),
    Setting("added_lr", (4e-3, 1e-3, 3e-4), "the `lr` of newly added weights", "adds_weights"),
    Setting("cold_share", 0.8, "the share of episodes in which v_s is reset", "uses_friends"),
    Setting("aggregator_lr", (3e-3, 3e-4, 3e-4), "the aggregator's `lr`", "has_aggregator"),
    Setting("projection_lr", (3e-3, 3e-4, 3e-4), "the `lr` of the projection of h_s", "prior"),
    Setting("vector_lr", (2e-3, 2e-3, 3e-4), "the speaker vectors' `lr`", "prior", zero=True),
)
_EQUATION_1 = (
    Setting("ns_weight", 1.0, "λ, the weight of Eq. 1", "prior", zero=True),
    Setting("negatives", 10, "random speakers in Eq. 1", "uses_equation_1"),
)
_STEPS = (
    Setting("inner_lr", (0.1, 0.1, 0.01), "α in training"),
    Setting("inner_steps", 1, "steps of the inner loop in training"),
    Setting("fit_step", (0.3, 1.0, 1.0), "how far v_s moves when fitted", "fits_vector", zero=True),
    _TUNE,
)

_QUICK = Effort(
    alphas=(0.01, 0.02, 0.04, 0.08, 0.16, 0.32), most_steps=5, sampled_replies=3, slow=False
)
TIED_TABLE = BackbonePart("small", "models.backbone:TiedTable", _OWN_NETWORK, effort=_QUICK)
FROZEN_STATES = BackbonePart(
    "pretrained",
    "models.head:FrozenStates",
    (
        *_OWN_NETWORK,
        _LM,
        Setting("head_pairs", (2000, 7000, 10_000_000), "the most pairs that a head trains on"),
    ),
    # A head's replies cost a pass of the language model for each token.
    effort=Effort(alphas=(0.05, 0.1), most_steps=3, widens=True, search=1, matched_replies=1),
)
WHOLE_LM = BackbonePart(
    "lm",
    "models.lora:WholeLm",
    (
        *_ANY_MODEL,
        _LM,
        Setting("lm_rank", (4, 4, 16), "LoRA's rank, on every linear layer", "objective"),
        Setting("prompt_tokens", 768, "the most tokens of examples in a prompt", "reads_support"),
        Setting("prompt_replies", 10, "friends' replies in a prompt", "memory", zero=True),
    ),
    # Every pass costs fifty of a small model's, and LoRA's few weights take longer steps.
    effort=Effort(
        alphas=(0.2, 0.4, 0.8),
        most_steps=1,
        validation_newcomers=16,
        matched_replies=1,
        slow_steps=True,
    ),
)
# A system on one of these three has nothing to train, and so no settings.
RETRIEVAL = BackbonePart("retrieval", None, effort=_QUICK)
ANY_LM = BackbonePart("voice", None, effort=Effort(matched_replies=0))  # matching is slow for it
OUTSIDE_CODE = BackbonePart("outside", None, effort=Effort())  # it may be paid for by the reply

TRANSFORMER = NetworkPart("transformer", "models.transformer:Transformer", (_LAYERS,))
HEAD = NetworkPart("head", "models.head:Head", (_LAYERS,), adds_weights=True)
LORA = NetworkPart("lora", "models.lora:Lora")
SEQ2SEQ = NetworkPart("seq2seq", "models.recurrent:Seq2Seq")
RLM = NetworkPart("rlm", "models.recurrent:Rlm")
RLMT = NetworkPart("rlmt", "models.recurrent:Rlmt")
DCGM_1 = NetworkPart("dcgm-1", "models.recurrent:Dcgm1", adds_weights=True)
DCGM_2 = NetworkPart("dcgm-2", "models.recurrent:Dcgm2", adds_weights=True)
SDEN = NetworkPart("sden", "models.recurrent:Sden", adds_weights=True)

PREFIX = Conditioning("prefix", "models.conditioning:Prefix")
EVERY_STEP = Conditioning("every step", "models.conditioning:EveryStep")
LATENT = Conditioning("latent", "models.conditioning:Latent", bound=True)
RETRIEVED = Conditioning("retrieved replies", "models.conditioning:Retrieved")

FRIENDS_MEAN = Prior("friends' mean", "models.aggregator:SpeakerTable", has_layers=False)
PLAIN_MEAN = Prior("plain mean", "models.aggregator:MeanAggregator", has_layers=False)
AGGREGATOR = Prior("aggregator", "models.aggregator:Aggregator")

# Initialisers of the speaker vectors, for systems in which random values will not do.
NODE2VEC = Part("node2vec", "learning.speaker_vectors:from_graph")
WORD_EMBEDDINGS = Part("words", "learning.speaker_vectors:from_embeddings")
WORD_COUNTS = Part("word counts", "learning.speaker_vectors:from_counts")

# Ways to adapt to a support set. The code yields the newcomers' states after each step.
FINE_TUNE = Part("fine-tune", "systems.adaptation:fine_tune", _STEPS)
TUNE_VECTOR = Part("vector", "systems.adaptation:tune_vector", _STEPS)
READ = Part("read", "systems.adaptation:read")

# A persona applies these in this order, then a plug-in's, its memory and, in sampling, its guards.
LOGIT_BIAS, SHARPNESS, NGRAMS = PROCESSORS = (
    Processor("logit_bias", "systems.processors:logit_bias", grid=(0.0, 0.25, 0.5, 0.75, 1.0)),
    Processor("sharpness", "systems.processors:sharpness", grid=(1.0, 0.96, 0.92, 0.88, 0.84)),
    Processor("ngrams", "systems.processors:ngrams", grid=(0.0, 0.06, 0.12, 0.18)),
)

PRETRAINING = Objective(
    "plain batches", "learning.supervised:pretraining_step", _EQUATION_1, on_episodes=False
)
SUPERVISED = Objective("supervised", "learning.supervised:episode_step")
MAML = Objective(
    "maml",
    "learning.maml:train_step",
    (*_EQUATION_1, Setting("second_order", (False, False, True), "differentiate the inner loop")),
)
MEMORY = Objective(
    "memory",
    "learning.supervised:memory_step",
    (Setting("memory_lr", 3e-2, "the `lr` of the memory's small networks"),),
)

# A head reads `head_NAME` where a small model reads `NAME`.
HEAD_SUBSTITUTES = (
    Setting("head_vocabulary", (2048, 8192, 8192), "the commonest tokens, which a head reweights"),
    Setting("head_width", (64, 128, 192), "a head's `width`"),
    Setting("head_layers", 1, "a head's `layers`"),
    Setting("head_heads", (2, 4, 4), "the attention heads in a head's layer"),
    Setting("head_steps", (50, 175, 5000), "a head's `steps`; fewer on a small corpus"),
    Setting("head_speakers", (4, 4, 8), "a head's `speakers`"),
    Setting("head_lr", (2e-2, 2e-2, 1e-2), "a head's `lr`, with Muon"),
    Setting("head_added_lr", 3e-4, "the `lr` of a head's biases and its conditioning's weights"),
    Setting("head_dropout", 0.1, "a head's `dropout`"),
    Setting("head_inner_lr", 0.1, "a head's `inner_lr`"),
    Setting("head_second_order", (False, False, True), "a head's `second_order`"),
    Setting("head_fit_step", 1.5, "a head's `fit_step`", zero=True),
    Setting("head_aggregator_lr", 1e-4, "a head's `aggregator_lr`"),
    Setting("head_projection_lr", 2e-5, "a head's `projection_lr`"),
    Setting("head_validations", (2, 2, 10), "a head's `validations`"),
)
# A recipe's `substitutes` map a plain name, such as `lr`, to the one of these that it reads.
SUBSTITUTES = (
    Setting("context_lr", (4e-3, 2e-4, 3e-4), "the context models' `lr`"),
    Setting("memory_dropout", (0.0, 0.25, 0.25), "the dropout of the model under a memory"),
    Setting("joint_lr", 0.0, "the `lr` of the model under a memory; 0 freezes it", zero=True),
    Setting("lm_steps", (10, 50, 2000), "the `lm-*` systems' `steps`"),
    Setting("lm_speakers", (2, 2, 16), "the `lm-*` systems' `speakers`"),
    Setting("lm_speakers_at_once", 1, "the `lm-*` systems' `speakers_at_once`"),
    Setting("lm_validations", (2, 2, 20), "the `lm-*` systems' `validations`"),
    Setting("lm_lr", (3e-3, 3e-3, 3e-4), "the `lr` of `lm-friends`, or `lm-pcm-ta`'s projection"),
    Setting("lm_memory_lr", 1e-2, "the `lr` of the trained memory of `lm-friends`"),
    # The larger LoRA's weights grow, the shorter is the step that diverges.
    Setting("lm_meta_lr", (1e-3, 1e-3, 3e-4), "β for `lm-pcm-ta`"),
    Setting("lm_inner_lr", 0.2, "α for `lm-pcm-ta`; 0.5 with a β of 0.003 diverges on `plays`"),
)
# How a run is carried out. Two runs that differ only in these count as the same.
EXECUTION = (
    Setting("precision", "auto", "`bf16`, `fp32`, or `auto`: bf16 where the hardware is fast"),
    Setting("speakers_at_once", (16, 16, 4), "lower it to save memory; the update stays the same"),
    Setting("validations", (4, 6, 100), "how often a run is validated", "objective"),
)
