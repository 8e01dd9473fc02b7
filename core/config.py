"""A run's settings in typed groups. `core.settings` says what each one means."""

from dataclasses import dataclass

from core.settings import Settings


@dataclass(frozen=True)
class ModelConfig:
    vocabulary: int
    width: int
    layers: int
    heads: int
    max_tokens: int


@dataclass(frozen=True)
class TrainingConfig:
    """Of the run at hand, whether it is on plain batches or on episodes."""

    steps: int
    batch: int  # pairs or episodes in a step
    at_once: int  # episodes in one forward pass
    lr: float
    added_lr: float
    weight_decay: float  # on plain batches only
    dropout: float
    validations: int
    reserved_share: float
    most_pairs: int  # that episodes may draw on; 0 is all
    from_start: bool


@dataclass(frozen=True)
class AdaptationConfig:
    alpha: float
    steps: int
    second_order: bool
    fit_step: float
    tune: bool


@dataclass(frozen=True)
class AggregatorConfig:
    lr: float
    projection_lr: float
    vector_lr: float
    vector_decay: float  # on plain batches only
    cold_share: float
    ns_weight: float
    negatives: int


@dataclass(frozen=True)
class LanguageModelConfig:
    name: str
    lora_rank: int
    prompt_tokens: int
    prompt_replies: int


@dataclass(frozen=True)
class Config:
    seed: int
    precision: str
    model: ModelConfig
    training: TrainingConfig
    adaptation: AdaptationConfig
    aggregator: AggregatorConfig
    lm: LanguageModelConfig
    memory_lr: float

    @classmethod
    def of(cls, s: Settings) -> "Config":
        """Use `Recipe.config`, which first applies the recipe's overrides."""
        model = ModelConfig(s["vocabulary"], s["width"], s["layers"], s["heads"], s["max_tokens"])
        training = TrainingConfig(
            steps=s["steps"],
            batch=s["speakers"],
            at_once=s["speakers_at_once"],
            lr=s["lr"],
            added_lr=s["added_lr"],
            weight_decay=s["pooled_decay"],
            dropout=s["dropout"],
            validations=s["validations"],
            reserved_share=s["reserved_share"],
            most_pairs=s.get("pairs", 0),
            from_start=s["from_pooled"],
        )
        adaptation = AdaptationConfig(
            s["inner_lr"], s["inner_steps"], s["second_order"], s["fit_step"], s["tune"]
        )
        aggregator = AggregatorConfig(
            lr=s["aggregator_lr"],
            projection_lr=s["projection_lr"],
            vector_lr=s["vector_lr"],
            vector_decay=s["start_vector_decay"],
            cold_share=s["cold_share"],
            ns_weight=s["ns_weight"],
            negatives=s["negatives"],
        )
        lm = LanguageModelConfig(s["lm"], s["lm_rank"], s["prompt_tokens"], s["prompt_replies"])
        groups = model, training, adaptation, aggregator, lm
        return cls(s["seed"], s["precision"], *groups, memory_lr=s["memory_lr"])
