"""The settings of a run, and their presets."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

from core.download import DEFAULT_MODEL
from core.errors import UserError

SHAPE = ("vocabulary", "width", "layers", "heads", "max_tokens")
_PASSES, _FEWEST_STEPS = 11, 200  # more passes over a corpus would learn it by heart


@dataclass(frozen=True)
class Config:
    """The defaults are the `demo` preset."""

    preset: str = "demo"
    seed: int = 0
    precision: str = "auto"  # bf16 where it is fast, else fp32

    # The conversation model
    vocabulary: int = 4096
    width: int = 192
    layers: int = 2  # in the encoder, and again in the decoder
    heads: int = 4
    max_tokens: int = 48

    # The pooled model, which the other systems start from
    from_pooled: bool = True  # False gives Algorithm 1's random start
    pooled_steps: int = 3000  # fewer on a small corpus: see `configure`
    pooled_batch: int = 192  # pairs
    pooled_lr: float = 4e-3
    pooled_dropout: float = 0.1
    pooled_decay: float = 0.2

    # Training on episodes
    steps: int = 240
    speakers: int = 16  # in a step
    speakers_at_once: int = 16  # lower it to save memory; the update stays the same
    lr: float = 3e-5  # β; low, as the pooled model has already seen these pairs many times
    context_lr: float = 2e-4  # β for the context models
    added_lr: float = 1e-3  # for the weights of a conversation model that its start lacks
    inner_lr: float = 0.1  # α
    inner_steps: int = 1
    second_order: bool = False
    dropout: float = 0.1  # on query sets; a support set is read as a newcomer's is, without

    # The task aggregator
    aggregator_lr: float = 3e-4
    projection_lr: float = 3e-3
    vector_lr: float = 2e-3
    fit_step: float = 1.0  # how far v_s moves when it is fitted to a support set
    cold_share: float = 0.8  # of episodes, in which v_s starts as a newcomer's does
    ns_weight: float = 1.0  # λ
    negatives: int = 10  # K_ns

    # The memory
    memory_lr: float = 3e-2
    memory_dropout: float = 0.25  # in the model under it
    joint_lr: float = 0.0  # of the small model under it, which 0 freezes

    # The pretrained systems
    lm: str = DEFAULT_MODEL  # a name on the Hugging Face hub, or a folder
    lm_rank: int = 4  # of LoRA
    lm_steps: int = 50
    lm_speakers: int = 2
    lm_speakers_at_once: int = 1
    lm_lr: float = 3e-3
    # β and α for Algorithm 1. They are low, as the larger LoRA's weights grow, the shorter is the
    # inner step that makes them diverge.
    lm_meta_lr: float = 1e-3
    lm_inner_lr: float = 0.2
    lm_validations: int = 2
    prompt_tokens: int = 768  # for examples, if the model's context has that much room
    prompt_replies: int = 10  # of friends

    validations: int = 6  # in a run
    tune: bool = True  # afterwards, choose α and the steps on validation newcomers

    def __post_init__(self) -> None:
        may_be_zero = {
            "seed",
            "dropout",
            "pooled_dropout",
            "pooled_decay",
            "fit_step",
            "cold_share",
            "ns_weight",
            "memory_dropout",
            "joint_lr",
            "prompt_replies",
        }
        for name, value in vars(self).items():
            if type(value) in (int, float):
                _require(math.isfinite(value) and value >= 0, f"{name} can't be {value}")
                _require(value > 0 or name in may_be_zero, f"{name} must be above 0")
        _require(self.seed < 2**32, "seed must be below 4294967296")
        _require(self.precision in ("auto", "fp32", "bf16"), "precision must be auto, fp32 or bf16")
        _require(self.width % (2 * self.heads) == 0, "width must be a multiple of twice the heads")
        _require(self.vocabulary >= 258, "vocabulary must be at least 258")
        _require(self.max_tokens >= 2, "max_tokens must be at least 2")
        dropouts = self.dropout, self.pooled_dropout, self.memory_dropout
        _require(max(dropouts) < 1, "dropout must be below 1")
        _require(self.cold_share <= 1, "cold_share can't be above 1")


def _require(condition: bool, rule: str) -> None:
    if not condition:
        raise UserError(f"Bad setting: {rule}.")


PRESETS = {
    "tiny": Config(
        preset="tiny",
        vocabulary=768,
        width=64,
        layers=1,
        heads=2,
        max_tokens=32,
        pooled_steps=400,
        pooled_batch=96,
        pooled_lr=6e-3,
        pooled_dropout=0.0,
        steps=300,
        speakers=8,
        lr=4e-3,
        context_lr=4e-3,
        added_lr=4e-3,
        dropout=0.0,
        aggregator_lr=3e-3,
        fit_step=0.3,
        memory_dropout=0.0,
        lm_steps=10,
        validations=4,
    ),
    "demo": Config(),
    "paper": Config(
        preset="paper",
        vocabulary=50_000,
        width=512,
        layers=6,
        heads=8,
        max_tokens=80,
        from_pooled=False,
        pooled_steps=100_000,
        pooled_batch=128,
        pooled_lr=3e-4,
        steps=20_000,
        speakers=128,
        speakers_at_once=4,
        lr=3e-4,
        context_lr=3e-4,
        added_lr=3e-4,
        inner_lr=0.01,
        second_order=True,
        projection_lr=3e-4,
        vector_lr=3e-4,
        lm_rank=16,
        lm_steps=2000,
        lm_speakers=16,
        lm_lr=3e-4,
        lm_meta_lr=3e-4,
        lm_validations=20,
        validations=100,
        tune=False,
    ),
}


def configure(changes: Mapping[str, Any], training_pairs: int | None = None) -> Config:
    """The preset that `changes` names, with the other changes made."""
    preset = changes.get("preset", "demo")
    if preset not in PRESETS:
        raise UserError(f"There is no preset {preset!r}. Choose from: {', '.join(PRESETS)}.")
    for name in changes:
        _kind(name)
    config = replace(PRESETS[preset], **changes)
    if training_pairs and "pooled_steps" not in changes:
        enough = max(_FEWEST_STEPS, _PASSES * training_pairs // config.pooled_batch)
        config = replace(config, pooled_steps=min(config.pooled_steps, enough))
    return config


def parse_setting(text: str) -> tuple[str, Any]:
    """`lr=1e-3` to ("lr", 0.001)."""
    name, _, value = (part.strip() for part in text.partition("="))
    name = name.replace("-", "_")
    kind = _kind(name)
    try:
        return name, {"true": True, "false": False}[value.lower()] if kind is bool else kind(value)
    except (KeyError, ValueError):
        wanted = {bool: "true or false", int: "a whole number"}.get(kind, "a number")
        raise UserError(f"The setting {name} takes {wanted}, not {value!r}.") from None


def _kind(name: str) -> type:
    kinds = {field.name: type(field.default) for field in fields(Config)}
    if name not in kinds:
        raise UserError(f"There is no setting {name!r}. Choose from: {', '.join(kinds)}.")
    return kinds[name]
