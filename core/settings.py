"""The settings that `--set` names, and their values in each preset.

Settings are flat, as users type them and as cards store them. `core.config` groups and types them.
"""

import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from difflib import get_close_matches
from typing import Any

from core.download import DEFAULT_MODEL
from core.errors import UserError

Settings = Mapping[str, Any]

PRESETS = ("tiny", "demo", "paper")
# Each setting has a value for each preset. `Recipe.setting_names` says who reads which.
SHAPE = {
    "seed": (0, 0, 0),
    "vocabulary": (768, 4096, 50_000),  # BPE tokens, at most
    "width": (64, 192, 512),
    "layers": (1, 2, 6),  # in the encoder, and again in the decoder
    "heads": (2, 4, 8),
    "max_tokens": (32, 48, 80),  # of a query, and of a response
}
START = {  # a first stage on plain batches of pairs
    "pooled_steps": (400, 3000, 100_000),  # fewer on a small corpus: see `resolve`
    "pooled_batch": (96, 192, 128),  # pairs in a step
    "pooled_lr": (6e-3, 4e-3, 3e-4),
    "pooled_dropout": (0.0, 0.1, 0.1),
    "pooled_decay": (0.2, 0.2, 0.2),  # weight decay
    "reserved_share": (0.0, 0.0, 0.0),  # of the pairs, which a start leaves to the episodes
}
START_VECTORS = {  # the same stage, if the model has speaker vectors
    "start_vector_lr": (1e-2, 1e-2, 1e-2),
    "start_vector_decay": (0.3, 0.3, 0.3),
    "start_cold_share": (0.5, 0.5, 0.5),  # of pairs, in which v_s is what a newcomer's starts as
}
EPISODES = {  # the second stage
    "from_pooled": (True, True, False),  # False is Algorithm 1's random start
    "steps": (300, 240, 20_000),
    "speakers": (8, 16, 128),  # episodes in a step
    "lr": (4e-3, 3e-6, 3e-4),  # β; higher on a large corpus: see `resolve`
    "added_lr": (4e-3, 1e-3, 3e-4),  # for the weights of a network that its start lacks
    "dropout": (0.0, 0.1, 0.1),  # never on a support set, which is read as a newcomer's is
    "cold_share": (0.8, 0.8, 0.8),  # of episodes, in which v_s starts as a newcomer's does
}
ADAPTATION = {
    "inner_lr": (0.1, 0.1, 0.01),  # α in training
    "inner_steps": (1, 1, 1),
    "second_order": (False, False, True),
    "fit_step": (0.3, 1.0, 1.0),  # how far v_s moves when it is fitted to a support set
    "tune": (True, True, False),  # afterwards, choose α and the steps on validation newcomers
}
AGGREGATOR = {
    "aggregator_lr": (3e-3, 3e-4, 3e-4),
    "projection_lr": (3e-3, 3e-4, 3e-4),  # for the map from h_s to the network's input
    "vector_lr": (2e-3, 2e-3, 3e-4),
}
EQUATION_1 = {
    "ns_weight": (1.0, 1.0, 1.0),  # λ
    "negatives": (10, 10, 10),  # K_ns
}
MEMORY = {"memory_lr": (3e-2, 3e-2, 3e-2)}
LANGUAGE_MODEL = {
    "lm": (DEFAULT_MODEL,) * 3,  # a name on the Hugging Face hub, or a folder
    "lm_rank": (4, 4, 16),  # of LoRA
    "prompt_tokens": (768, 768, 768),  # for examples, if the model's context has that much room
    "prompt_replies": (10, 10, 10),  # of friends
}
HEAD = {  # a system on the pretrained backbone reads `head_NAME` where a small one reads `NAME`
    "head_pairs": (2000, 7000, 10_000_000),  # the most that the language model reads for training
    "head_vocabulary": (2048, 8192, 8192),  # the commonest tokens, whose logits a head changes
    "head_width": (64, 128, 192),
    "head_layers": (1, 1, 1),
    "head_heads": (2, 4, 4),
    "head_steps": (50, 175, 5000),  # fewer on a small corpus: see `resolve`
    "head_speakers": (4, 4, 8),
    "head_lr": (2e-2, 2e-2, 1e-2),
    "head_added_lr": (3e-4, 3e-4, 3e-4),
    "head_dropout": (0.1, 0.1, 0.1),
    "head_inner_lr": (0.1, 0.1, 0.1),
    "head_second_order": (False, False, True),
    "head_fit_step": (1.5, 1.5, 1.5),
    "head_aggregator_lr": (1e-4, 1e-4, 1e-4),
    "head_projection_lr": (2e-5, 2e-5, 2e-5),
    "head_validations": (2, 2, 10),
}
_SUBSTITUTES = {  # some recipes read these in place of others
    "context_lr": (4e-3, 2e-4, 3e-4),
    "memory_dropout": (0.0, 0.25, 0.25),  # in the model under a memory
    "joint_lr": (0.0, 0.0, 0.0),  # of the small model under a memory, which 0 freezes
    "lm_steps": (10, 50, 2000),
    "lm_speakers": (2, 2, 16),
    "lm_speakers_at_once": (1, 1, 1),
    "lm_lr": (3e-3, 3e-3, 3e-4),
    "lm_memory_lr": (1e-2, 1e-2, 1e-2),  # low, as that memory comes trained from the small model
    # β and α are low, as the larger LoRA's weights grow, the shorter is the step that diverges.
    "lm_meta_lr": (1e-3, 1e-3, 3e-4),
    "lm_inner_lr": (0.2, 0.2, 0.2),
    "lm_validations": (2, 2, 20),
}
_EXECUTION = {  # how a run is carried out, which is no part of its budget
    "precision": ("auto",) * 3,  # bf16 where it is fast, else fp32
    "speakers_at_once": (16, 16, 4),  # lower it to save memory; the update stays the same
    "validations": (4, 6, 100),  # in a run
}
_ALL: dict[str, tuple[Any, ...]] = {
    "preset": PRESETS,
    **SHAPE,
    **START,
    **START_VECTORS,
    **EPISODES,
    **ADAPTATION,
    **AGGREGATOR,
    **EQUATION_1,
    **MEMORY,
    **LANGUAGE_MODEL,
    **HEAD,
    **_SUBSTITUTES,
    **_EXECUTION,
}
_MAY_BE_ZERO = (
    "seed",
    "fit_step",
    "ns_weight",
    "joint_lr",
    "vector_lr",
    "prompt_replies",
    "decay",
)
_PREFIX = re.compile("^(head|lm|pooled|start|context|memory|joint)_")  # says whose a setting is
_ELSEWHERE = {  # what other tools call these
    "learning_rate": "lr",
    "beta": "lr",
    "alpha": "inner_lr",
    "batch_size": "speakers",
    "epochs": "steps",
    "model": "lm",
}
_PASSES, _FEWEST_STEPS = 11, 200  # more passes over a corpus would learn it by heart
# The demo's start sees each of so many pairs six times at most. Where it has seen them more often,
# episodes on the same pairs overfit at this rate.
_MANY_PAIRS, _LR_ON_MANY_PAIRS = 96_000, 3e-5
_HEAD_PASSES, _FEWEST_HEAD_STEPS = 2, 20
_EPISODE = 20  # pairs, at ten shots


def resolve(changes: Settings, training_pairs: int | None = None) -> dict[str, Any]:
    """Every setting: the value in `changes`, else that of the preset which `changes` names."""
    settings = with_defaults(changes)
    check(settings)
    if training_pairs:
        settings |= _for_corpus(settings, training_pairs, given=changes)
    return settings


def with_defaults(settings: Settings) -> dict[str, Any]:
    """The settings, unchecked, and their preset's values for all that they lack."""
    preset = settings.get("preset", "demo")
    if preset not in PRESETS:
        raise UserError(f"There is no preset {preset!r}. Choose from: {', '.join(PRESETS)}.")
    column = PRESETS.index(preset)
    return {name: values[column] for name, values in _ALL.items()} | dict(settings)


def pick(settings: Settings, names: Iterable[str]) -> dict[str, Any]:
    """The settings of these names, all of which have to be there."""
    try:
        return {name: settings[name] for name in names}
    except KeyError as error:
        raise UserError(f"Bad setting: {error.args[0]} is missing.") from None


def _for_corpus(settings: Settings, pairs: int, given: Settings) -> dict[str, Any]:
    """The defaults that depend on how many training pairs there are."""
    plain_pairs = round(pairs * (1 - settings["reserved_share"]))
    start_steps = _PASSES * plain_pairs // settings["pooled_batch"]
    head_steps = _HEAD_PASSES * pairs // (_EPISODE * settings["head_speakers"])
    found: dict[str, Any] = {
        "pooled_steps": min(settings["pooled_steps"], max(_FEWEST_STEPS, start_steps)),
        "head_steps": min(settings["head_steps"], max(_FEWEST_HEAD_STEPS, head_steps)),
    }
    if settings["preset"] == "demo" and pairs >= _MANY_PAIRS:
        found["lr"] = _LR_ON_MANY_PAIRS
    return {name: value for name, value in found.items() if name not in given}


def check(settings: Settings) -> None:
    """Raises UserError unless there is a preset, and each setting is of its type and in range."""
    _require("preset" in settings, "preset is missing")
    for name, value in settings.items():
        kind = _kind(name)
        fits = type(value) is kind or (kind, type(value)) == (float, int)
        _require(fits, f"{name} can't be {value!r}")
        if name.endswith(("dropout", "share")):
            _require(0 <= value <= 1, f"{name} runs from 0 to 1")
            _require(value < 1 or name.endswith("share"), f"{name} must be below 1")
        elif kind in (int, float):
            _require(math.isfinite(value) and value >= 0, f"{name} can't be {value}")
            _require(value > 0 or name.endswith(_MAY_BE_ZERO), f"{name} must be above 0")
    for width, heads in (("width", "heads"), ("head_width", "head_heads")):
        if width in settings and heads in settings:
            fits = settings[width] % (2 * settings[heads]) == 0
            _require(fits, f"{width} must be a multiple of twice the {heads}")
    settings = with_defaults(settings)
    _require(settings["seed"] < 2**32, "seed must be below 4294967296")
    _require(settings["precision"] in ("auto", "fp32", "bf16"), "precision is auto, fp32 or bf16")
    _require(settings["vocabulary"] >= 258, "vocabulary must be at least 258")
    _require(settings["max_tokens"] >= 2, "max_tokens must be at least 2")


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


def parse_settings(texts: Iterable[str], flags: Settings) -> dict[str, Any]:
    """What a command's `--set`s say, and its `flags` for single settings, where not None."""
    typed = dict(map(parse_setting, texts))
    for name, value in flags.items():
        if value is not None:
            agree = typed.setdefault(name, value) == value
            _require(agree, f"{name} can't be both {value} and {typed[name]}")
    return typed


def suggestion(name: str, known: Collection[str]) -> str:
    """A sentence or two on which of the `known` settings was probably meant by `name`."""
    stem = _PREFIX.sub("", name.lower())
    stem = _ELSEWHERE.get(stem, stem)
    likely = sorted((other for other in known if _PREFIX.sub("", other) == stem), key=len)
    likely = likely or get_close_matches(name.lower(), known, n=1, cutoff=0.75)
    question = f"Did you mean {' or '.join(likely[:2])}? " if likely else ""
    return f"{question}Choose from: {', '.join(known)}." if known else ""


def describe(settings: Settings) -> str:
    """The preset, and those of these settings that differ from it: "tiny, steps=6"."""
    usual = resolve({"preset": settings["preset"]})
    changed = (f"{name}={value}" for name, value in settings.items() if value != usual[name])
    return ", ".join([settings["preset"], *changed])


def differences(budgets: Sequence[Settings]) -> list[str]:
    """What sets each budget apart, or nothing if they agree wherever they overlap.

    A seed is luck, and no part of a budget. An empty budget, as a floor has, agrees with all.
    """
    values: dict[str, set[Any]] = {}
    for budget in budgets:
        for name, value in budget.items():
            values.setdefault(name, set()).add(value)
    differing = {name for name, seen in values.items() if len(seen) > 1} - {"seed"}
    if not differing:
        return []
    shown = ({n: v for n, v in b.items() if n in differing or n == "preset"} for b in budgets)
    return [describe(each) if each else "" for each in shown]


def _kind(name: str) -> type:
    if name not in _ALL:
        raise UserError(f"There is no setting {name[:80]!r}. {suggestion(name, _ALL)}")
    return type(_ALL[name][0])


def _require(condition: bool, rule: str) -> None:
    if not condition:
        raise UserError(f"Bad setting: {rule}.")
