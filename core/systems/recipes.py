"""The table of systems. No other code branches on a system's id."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import torch

from core.data.pretrained_tokenizer import open_tokenizer
from core.data.tokenizer import Tokenizer
from core.errors import UserError
from core.learning.config import Config
from core.learning.objectives import Annealed, Objective, Pooled, Rewired, Supervised
from core.learning.remembering import LmMeta, LmRemembered, Remembered
from core.models import recurrent
from core.models.aggregator import Aggregator, MeanAggregator, SpeakerTable
from core.models.backbone import Backbone
from core.models.memory import MemoryHead
from core.models.pcm import Model
from core.models.pretrained import Pretrained
from core.models.retrieval_model import RetrievalModel
from core.models.speaker_models import SpeakerModel, Vhucm
from core.models.transformer import Transformer


@dataclass(frozen=True)
class Recipe:
    name: str  # as in the paper
    summary: str
    backbone: type[Backbone] = Transformer
    wide: bool = False  # given as many more parameters as the TA has
    start: str | None = "pooled"  # the system whose weights it starts from
    objective: type[Objective] | None = Objective  # None keeps the start's weights
    settings: Mapping[str, Any] = field(default_factory=dict)  # that override the run's
    # What a newcomer's support set moves: the conversation model, that and the TA, or v_s alone.
    adapts: Literal["model", "model and TA", "vector"] | None = "model"
    aggregator: type[SpeakerTable] | None = None
    self_embedding: bool = True  # False keeps a speaker's own vector at zero
    node2vec: bool = False  # speaker vectors start from the graph, and not from words
    reads: bool = False  # it takes in the support set as text, with no gradient step
    memory: bool = False  # of the speaker's and the friends' replies

    @property
    def personal(self) -> bool:
        return bool(self.adapts or self.reads)

    @property
    def trained(self) -> bool:
        """False if its checkpoint needs no weights."""
        return bool(self.objective or self.start)

    @property
    def uses_friends(self) -> bool:
        return bool(self.aggregator or self.memory)

    def tokenizer(self, config: Config, spec: str) -> Tokenizer:
        return open_tokenizer(config.lm) if self.backbone.pretrained else Tokenizer(spec)

    def starts_from(self, config: Config) -> str | None:
        """None is a random start."""
        return self.start if config.from_pooled or self.memory or not self.objective else None

    def build(self, config: Config, vocabulary: int, speakers: int) -> Model:
        """A model with random weights, the same for the same seed."""
        rng = torch.Generator().manual_seed(config.seed)
        shape = config.width, config.layers, config.heads, config.max_tokens
        if self.backbone.pretrained:
            backbone: Backbone = Pretrained(config, bool(self.aggregator), rng)
        else:
            frozen = self.memory and not config.joint_lr
            backbone = self.backbone(vocabulary, *shape, rng).requires_grad_(not frozen)
        if self.wide:
            assert isinstance(backbone, Transformer)
            ta = Aggregator(speakers, config.width, rng)
            backbone.widen(sum(weight.numel() for weight in ta.parameters()), rng)
        aggregator = self.aggregator(speakers, config.width, rng) if self.aggregator else None
        memory, adapts_ta = MemoryHead(rng) if self.memory else None, self.adapts == "model and TA"
        return Model(backbone, aggregator, self.self_embedding, adapts_ta, memory)


_OURS = Recipe(
    "PCM+TA",
    "MAML, with a prior from the newcomer's friends and their own replies.",
    aggregator=Aggregator,
)
_NO_NS = {"ns_weight": 0.0}


def _ablation(name: str, summary: str, **change: Any) -> Recipe:
    return replace(_OURS, name=name.replace("-", "\N{MINUS SIGN}"), summary=summary, **change)


def _recurrent(
    name: str, summary: str, backbone: type[Backbone], objective: type[Objective] = Rewired
) -> Recipe:
    return Recipe(name, summary, backbone, start="pooled-rnn", objective=objective, adapts=None)


RECIPES = {
    "pcm-ta": _OURS,
    "pcm-ta-no-selfemb": _ablation(
        "PCM+TA-SelfEmb",
        "MAML, with a prior from the newcomer's friends alone.",
        self_embedding=False,
    ),
    "paml": Recipe("PAML", "MAML: weights that were trained to be adapted. It ignores friends."),
    "transformer-f": Recipe(
        "Transformer+F",
        "The Transformer, fine-tuned on the support set. It ignores friends.",
        start="transformer",
        objective=None,
    ),
    "transformer-wide-f": Recipe(
        "Transformer⁺+F",
        "A Transformer with as many parameters as PCM+TA, fine-tuned on the support set.",
        wide=True,
        objective=Supervised,
    ),
    "speaker-f-sn": Recipe(
        "Speaker+F+SN",
        "A speaker vector at every decoder step, fine-tuned from the friends' mean.",
        SpeakerModel,
        objective=Supervised,
        adapts="vector",
        aggregator=SpeakerTable,
    ),
    "vhucm-f-sn": Recipe(
        "VHUCM+F+SN",
        "As Speaker+F+SN, with vectors from node2vec and a latent variable. Its loss is a bound.",
        Vhucm,
        objective=Annealed,
        adapts="vector",
        aggregator=SpeakerTable,
        node2vec=True,
    ),
    "transformer": Recipe(
        "Transformer", "One set of weights for every speaker.", objective=Supervised, adapts=None
    ),
    "seq2seq": _recurrent(
        "Seq2Seq", "A GRU encoder-decoder with attention.", recurrent.Seq2Seq, Supervised
    ),
    # The paper's Table 2
    "pcm-ta-no-ns": _ablation("-NS Loss", "PCM+TA without Eq. 1.", settings=_NO_NS),
    "pcm-ta-no-gcn": _ablation(
        "-GCN", "PCM+TA with a plain mean for an aggregator.", aggregator=MeanAggregator
    ),
    "pcm-ta-no-ns-gcn": _ablation(
        "-NS Loss -GCN",
        "PCM+TA without Eq. 1, and with a plain mean for an aggregator.",
        settings=_NO_NS,
        aggregator=MeanAggregator,
    ),
    "pcm-ta-rag": _ablation(
        "-NS Loss -GCN +RAG",
        "PCM+TA without Eq. 1 or a GCN, which reads friends' replies to similar messages.",
        settings=_NO_NS,
        aggregator=MeanAggregator,
        backbone=RetrievalModel,
    ),
    "pcm-ta-inner": _ablation(
        "TA as MAML's base", "PCM+TA whose inner loop adapts the TA too.", adapts="model and TA"
    ),
    # The context models
    "rlm": _recurrent("RLM", "A GRU language model that reads the response alone.", recurrent.Rlm),
    "rlmt": _recurrent("RLMT", "Reads context, message and response in a row.", recurrent.Rlmt),
    "dcgm-1": _recurrent("DCGM-I", "Reads context and message as one bag.", recurrent.Dcgm1),
    "dcgm-2": _recurrent("DCGM-II", "Reads context and message as two bags.", recurrent.Dcgm2),
    "sden": _recurrent("SDEN", "Reads the earlier turns one by one, in order.", recurrent.Sden),
    # Past the paper
    "friend-memory": Recipe(
        "Friend memory",
        "The pooled Transformer, with a memory of the speaker's and their friends' replies.",
        objective=Remembered,
        adapts=None,
        reads=True,
        memory=True,
    ),
    "lm-prompt": Recipe(
        "LM prompt",
        "A frozen pretrained model, with the support set in its prompt. It ignores friends.",
        Pretrained,
        start=None,
        objective=None,
        adapts=None,
        reads=True,
    ),
    "lm-pcm-ta": Recipe(
        "LM PCM+TA",
        "PCM+TA on a pretrained model: a soft prefix from friends, and MAML over LoRA weights.",
        Pretrained,
        start=None,
        objective=LmMeta,
        aggregator=Aggregator,
    ),
    "lm-friends": Recipe(
        "LM friends",
        "A pretrained model that is trained to read the speaker's and their friends' replies.",
        Pretrained,
        start="friend-memory",
        objective=LmRemembered,
        adapts=None,
        reads=True,
        memory=True,
    ),
    # What the others start from
    "pooled": Recipe(
        "Pooled start",
        "The Transformer that the other Transformers start from.",
        start=None,
        objective=Pooled,
        adapts=None,
    ),
    "pooled-rnn": Recipe(
        "Pooled recurrent start",
        "The Seq2Seq that the other recurrent systems start from.",
        recurrent.Seq2Seq,
        start=None,
        objective=Pooled,
        adapts=None,
    ),
}


def recipe(system: str) -> Recipe:
    if system not in RECIPES:
        raise UserError(f"There is no system {system[:80]!r}. Choose from: {', '.join(RECIPES)}.")
    return RECIPES[system]
