"""The table of systems' recipes. Tables, pages and commands ask it, and never branch on an id."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from core import parts, settings, workspace
from core.errors import UserError
from core.systems import users_code
from core.systems.condition import Condition
from core.systems.recipe import (
    ABLATIONS,
    BACKBONES,
    CONTEXT_MODELS,
    HEAD_SUFFIX,
    OUTSIDE,
    OWN_START,
    PAST_THE_PAPER,
    PRETRAINED,
    RETRIEVERS,
    SMALL,
    STARTS,
    TABLE_1,
    Recipe,
)

RECIPES: dict[str, Recipe] = {}

_PLUG_IN_COLOURS = ("#0ca678", "#d6336c", "#ae3ec9", "#f59f00", "#1098ad")  # given out in turn
_FRIENDS = ("strangers", "community", "none")
_MESSAGES = (*_FRIENDS, "earlier")  # for a system that reads what friends wrote
_SHOTS = ("0shots", "1shots", "3shots", "5shots")
_NO_EQUATION_1 = {"ns_weight": 0.0}
_PCM_TA = Recipe(
    "PCM+TA",
    "MAML, with a prior from the newcomer's friends and their own replies.",
    TABLE_1,
    "#4c6ef5",
    conditioning=parts.PREFIX,
    prior=parts.AGGREGATOR,
    adaptation=parts.FINE_TUNE,
    objective=parts.MAML,
    start=OWN_START,
)
_SPEAKER_F_SN = Recipe(
    "Speaker+F+SN",
    "A speaker vector at every decoder step, fine-tuned from the friends' mean.",
    TABLE_1,
    "#74b816",
    conditioning=parts.EVERY_STEP,
    prior=parts.FRIENDS_MEAN,
    adaptation=parts.TUNE_VECTOR,
    start=OWN_START,
    fixed=_NO_EQUATION_1,
    controls=_FRIENDS,
)


def _ablation(name: str, summary: str, colour: str, **changes: Any) -> Recipe:
    """PCM+TA with some changes. A hyphen in the name is printed as a minus."""
    name = name.replace("-", "\N{MINUS SIGN}")
    changes = {"group": ABLATIONS} | changes
    return replace(_PCM_TA, name=name, summary=summary, colour=colour, **changes)


def _context_model(name: str, summary: str, colour: str, network: parts.NetworkPart) -> Recipe:
    """A recurrent baseline. Pretraining lacks its encoder, so it learns at `context_lr`."""
    entry = Recipe(name, summary, CONTEXT_MODELS, colour, network=network, start="pooled-rnn")
    return replace(entry, substitutes={"lr": "context_lr"}, earlier_turns=network is not parts.RLM)


def _on_lm(name: str, summary: str, colour: str, rates: dict[str, str], **changes: Any) -> Recipe:
    """The recipe of a system that is a whole pretrained language model with LoRA weights.

    `rates` maps each learning rate's plain name to the setting that this system reads for it. LoRA
    weights have memorised no pair in pretraining, so none is reserved for their episodes.
    """
    own = {n: f"lm_{n}" for n in ("steps", "speakers", "speakers_at_once", "validations")}
    entry = Recipe(name, summary, PAST_THE_PAPER, colour, parts.WHOLE_LM, network=parts.LORA)
    changes = {"start": None, "guarded": True, "fixed": {"reserved_share": 0}} | changes
    return replace(entry, substitutes=own | rates, **changes)


def _untrained(name: str, summary: str, colour: str, **changes: Any) -> Recipe:
    """A system with nothing to train: a retrieval baseline, unless the `changes` say otherwise."""
    entry = Recipe(name, summary, RETRIEVERS, colour, parts.RETRIEVAL, objective=None, start=None)
    return replace(entry, **changes)


_TABLE = {
    "seq2seq": Recipe(
        "Seq2Seq",
        "A GRU encoder-decoder with attention.",
        TABLE_1,
        "#8d6e63",
        network=parts.SEQ2SEQ,
        start="pooled-rnn",
    ),
    "transformer": Recipe(
        "Transformer", "One set of weights for every speaker.", TABLE_1, "#868e96"
    ),
    "transformer-f": Recipe(
        "Transformer+F",
        "The Transformer, fine-tuned on the support set. It ignores friends.",
        TABLE_1,
        "#15aabf",
        adaptation=parts.FINE_TUNE,
        objective=None,
        start="transformer",
        controls=_SHOTS,
    ),
    "transformer-wide-f": Recipe(
        "Transformer⁺+F",
        "A Transformer with as many parameters as PCM+TA, fine-tuned on the support set.",
        TABLE_1,
        "#0b7f8c",
        wide=True,
        adaptation=parts.FINE_TUNE,
        start=OWN_START,
    ),
    "paml": Recipe(
        "PAML",
        "MAML: weights that were trained to be adapted. It ignores friends.",
        TABLE_1,
        "#f08c00",
        adaptation=parts.FINE_TUNE,
        objective=parts.MAML,
        controls=_SHOTS,
    ),
    "speaker-f-sn": _SPEAKER_F_SN,
    "vhucm-f-sn": replace(
        _SPEAKER_F_SN,
        name="VHUCM+F+SN",
        summary="As Speaker+F+SN, with vectors from node2vec and a latent variable. "
        "Its loss is a bound.",
        colour="#2f9e44",
        conditioning=parts.LATENT,
        vectors=parts.NODE2VEC,
    ),
    "pcm-ta-no-selfemb": _ablation(
        "PCM+TA-SelfEmb",
        "MAML, with a prior from the newcomer's friends alone.",
        "#9775fa",
        group=TABLE_1,
        self_embedding=False,
        controls=_FRIENDS,
    ),
    "pcm-ta": replace(
        _PCM_TA,
        controls=(*_FRIENDS, *_SHOTS),
        sampled_controls=_FRIENDS,
        gamma_controls=("training", "60shots"),
        over_strengths=True,
    ),
    "pcm-ta-no-ns": _ablation("-NS Loss", "PCM+TA without Eq. 1.", "#5fa8d3", fixed=_NO_EQUATION_1),
    "pcm-ta-no-gcn": _ablation(
        "-GCN", "PCM+TA with a plain mean for an aggregator.", "#3d7ea6", prior=parts.PLAIN_MEAN
    ),
    "pcm-ta-no-ns-gcn": _ablation(
        "-NS Loss -GCN",
        "PCM+TA without Eq. 1, and with a plain mean for an aggregator.",
        "#7f8fd1",
        prior=parts.PLAIN_MEAN,
        fixed=_NO_EQUATION_1,
    ),
    "pcm-ta-rag": _ablation(
        "-NS Loss -GCN +RAG",
        "PCM+TA without Eq. 1 or a GCN, which reads friends' replies to similar messages.",
        "#b197fc",
        conditioning=parts.RETRIEVED,
        prior=parts.PLAIN_MEAN,
        fixed=_NO_EQUATION_1,
    ),
    "pcm-ta-inner": _ablation(
        "TA as MAML's base",
        "PCM+TA whose inner loop adapts the TA too.",
        "#6d5bd0",
        adapts_ta=True,
        start="pcm-ta-start",
    ),
    "rlm": _context_model(
        "RLM", "A GRU language model that reads the response alone.", "#b08968", parts.RLM
    ),
    "rlmt": _context_model(
        "RLMT", "Reads context, message and response in a row.", "#c9a227", parts.RLMT
    ),
    "dcgm-1": _context_model(
        "DCGM-I", "Reads context and message as one bag.", "#d9822b", parts.DCGM_1
    ),
    "dcgm-2": _context_model(
        "DCGM-II", "Reads context and message as two bags.", "#a65e2e", parts.DCGM_2
    ),
    "sden": _context_model(
        "SDEN", "Reads the earlier turns one by one, in order.", "#8a9a3b", parts.SDEN
    ),
    "friend-memory": Recipe(
        "Friend memory",
        "The pooled Transformer, with a memory of the speaker's and their friends' replies.",
        PAST_THE_PAPER,
        "#e64980",
        adaptation=parts.READ,
        processors=(parts.SHARPNESS,),
        guarded=True,
        objective=parts.MEMORY,
        substitutes={"lr": "joint_lr", "dropout": "memory_dropout"},
        controls=(*_MESSAGES, *_SHOTS),
    ),
    "lm-prompt": _on_lm(
        "LM prompt",
        "A frozen pretrained model, with the support set in its prompt. It ignores friends.",
        "#c08497",
        rates={},
        earlier_turns=True,
        adaptation=parts.READ,
        objective=None,
    ),
    "lm-pcm-ta": _on_lm(
        "LM PCM+TA",
        "PCM+TA on a pretrained model: a soft prefix from friends, and MAML over LoRA weights.",
        "#be4bdb",
        rates={"lr": "lm_meta_lr", "inner_lr": "lm_inner_lr", "projection_lr": "lm_lr"},
        conditioning=parts.PREFIX,
        prior=parts.AGGREGATOR,
        vectors=parts.WORD_EMBEDDINGS,
        adaptation=parts.FINE_TUNE,
        objective=parts.MAML,
        by_default=False,  # it is slow, and loses to `lm-prompt`, which is untrained
    ),
    "lm-friends": _on_lm(
        "LM friends",
        "A pretrained model that is trained to read the speaker's and their friends' replies.",
        "#12b886",
        rates={"lr": "lm_lr", "memory_lr": "lm_memory_lr"},
        earlier_turns=True,
        adaptation=parts.READ,
        processors=(parts.NGRAMS,),
        objective=parts.MEMORY,
        start="friend-memory",
        controls=_MESSAGES,
    ),
    "voice": _untrained(
        "Voice",
        "A frozen pretrained model that reads the speaker's messages, and is pushed towards their "
        "and their friends' words. Nothing is trained.",
        "#e8590c",
        group=PAST_THE_PAPER,
        backbone=parts.ANY_LM,
        earlier_turns=True,
        adaptation=parts.READ,
        controls=_MESSAGES,
    ),
    "pcm-ta-bias": _ablation(
        "PCM+TA+bias",
        "PCM+TA, whose h_s also biases the logits towards the words of such speakers.",
        "#364fc7",
        group=PAST_THE_PAPER,
        processors=(parts.LOGIT_BIAS,),
        by_default=False,  # validation switches the bias off on both built-in corpora
        objective=None,
        start="pcm-ta",
    ),
    "random": _untrained("Random reply", "Any reply of any training speaker.", "#adb5bd"),
    "retrieve-own": _untrained(
        "Retrieve own",
        "The newcomer's own reply to the most similar message in their support set.",
        "#7d8b99",
        adaptation=parts.READ,
    ),
    "retrieve-friends": _untrained(
        "Retrieve friends'",
        "A friend's reply to the most similar message.",
        "#5c7a8a",
        controls=_MESSAGES,
        sampled_controls=_MESSAGES,
    ),
    "pooled": Recipe(
        "Pooled start", "The Transformer that those without speaker vectors start from.", STARTS
    ).as_start(),
    "pooled-rnn": Recipe(
        "Pooled recurrent start",
        "The Seq2Seq that the other recurrent systems start from.",
        STARTS,
        network=parts.SEQ2SEQ,
    ).as_start(),
}


def register(
    system: str, name: str = "", summary: str = "", *, like: str = "pcm-ta", **changes: Any
) -> None:
    """Add a system of your own, which is the system `like` but for the `changes`.

    A change is a `prior`, a `conditioning`, an `objective`, a list of `processors`, or any other
    field of `Recipe`. If `like` has a head, the new system gets one too.
    """
    system, base = workspace.plain_name(system, "system"), recipe(like)
    if system in _BUILT_IN or system.endswith((HEAD_SUFFIX, "-start")):
        raise UserError(f"Friendshot keeps the id {system} for itself. Choose another.")
    if base.twin or not base.trainable:
        raise UserError(f"Make {system} like a system that is trained, by its id without -head.")
    if changes.keys() & {"prior", "conditioning"}:  # pretraining has to have those too
        changes = {"start": base.start and OWN_START} | changes
    if "conditioning" in changes:  # its ordinary modules would meet inputs in bf16
        changes["fixed"] = {**changes.get("fixed", base.fixed), "precision": "fp32"}
    described = {"name": name or system, "summary": summary or "A system from a plug-in."}
    plug_ins = [*(s for s in listed(PAST_THE_PAPER) if RECIPES[s].code), system]
    colour = _PLUG_IN_COLOURS[plug_ins.index(system) % len(_PLUG_IN_COLOURS)]
    usual = {"group": PAST_THE_PAPER, "colour": colour, "by_default": True}
    quicker = {"sampled_controls": (), "gamma_controls": (), "over_strengths": False}
    entry = replace(base, **{**described, **usual, **quicker, **changes})
    if bool(entry.prior) != bool(entry.conditioning):
        raise UserError(f"{system} needs both a prior and a conditioning, or neither.")

    # A built-in part names its code, so the callables are the plug-in's classes and functions.
    code = [each for part in entry.made_of for each in vars(part).values() if callable(each)]
    digest = users_code.digest(code, f"{like} {[p.name for p in entry.made_of]} {entry.fixed}")
    setting = parts.Setting(f"{system}_code".replace("-", "_"), digest, "the plug-in's code")
    if earlier := RECIPES.get(system):  # a notebook's cell was run again
        settings.forget(earlier.declared)
    _add(system, replace(entry, code=setting), with_head=like + HEAD_SUFFIX in RECIPES)


def _add(system: str, entry: Recipe, with_head: bool) -> None:
    """Add a system to the table, with any `SYSTEM-head` and pretraining run `SYSTEM-start`."""
    settings.declare(entry.declared)
    RECIPES[system] = entry
    if with_head:
        RECIPES[system + HEAD_SUFFIX] = entry.as_head(system)
    if entry.start == OWN_START:
        summary = f"What {entry.name} starts from: the same model, pretrained on all speakers."
        start = replace(entry, name=f"{entry.name} start", summary=summary, group=STARTS)
        RECIPES[system] = replace(entry, start=f"{system}-start")
        RECIPES[f"{system}-start"] = start.as_start()


def recipe(system: str) -> Recipe:
    if system not in RECIPES:
        raise UserError(f"There is no system {system[:80]!r}. Choose from: {', '.join(listed())}.")
    return RECIPES[system]


def outside_recipe(name: str) -> Recipe:
    """A stand-in recipe for an outside system, which may read friends and earlier turns."""
    entry = _untrained(name, "A system from outside Friendshot.", "#5f3dc4", group=OUTSIDE)
    reads: dict[str, Any] = {"adaptation": parts.READ, "earlier_turns": True, "controls": _MESSAGES}
    return replace(entry, backbone=parts.OUTSIDE_CODE, **reads)


def recipe_of(label: str) -> Recipe:
    """The recipe of the system in a condition's label, which may be an outside one."""
    system = Condition.parse(label).system
    return RECIPES.get(system) or outside_recipe(system)


def refuse_unused_lm(lm: str | None, labels: Iterable[str]) -> None:
    """Refuse an `--lm` that none of the systems with these labels would run on."""
    if lm and not any(recipe_of(label).is_voice for label in labels):
        raise UserError(
            "--lm is for voice, as other systems keep the model that they were trained with. "
            "Name voice as the system, or leave --lm out."
        )


def title(label: str) -> str:
    """A label in words: "PAML, 3 shots" for `paml@3shots`."""
    return Condition.parse(label).title(recipe_of(label).name)


def on_backbone(label: str, backbone: str) -> str:
    """The same condition's label on that backbone. A system with only one form keeps its own."""
    if backbone not in BACKBONES:
        raise UserError(f"The backbone is small or pretrained, not {backbone[:80]!r}.")
    system = re.split("[:@]", label.strip().lower())[0]
    has_head = backbone == PRETRAINED and system + HEAD_SUFFIX in RECIPES
    return system + HEAD_SUFFIX + label.strip()[len(system) :] if has_head else label


def plain_label(label: str) -> str:
    """A label without `-head`: the form that users type together with `--backbone pretrained`."""
    condition = Condition.parse(label)
    return str(replace(condition, system=recipe_of(label).twin or condition.system))


def listed(*groups: str, backbone: str | None = SMALL) -> list[str]:
    """The ids in these groups, in the tables' order. By default, all but the pretraining runs.

    A system is given by its id on `backbone`. With None, each head follows its small system.
    """
    wanted = groups or (TABLE_1, ABLATIONS, CONTEXT_MODELS, PAST_THE_PAPER, RETRIEVERS)
    ids = [system for group in wanted for system in RECIPES if RECIPES[system].group == group]
    return [on_backbone(s, backbone) for s in ids if not RECIPES[s].twin] if backbone else ids


for _system, _entry in _TABLE.items():
    _in_paper = _entry.group in (TABLE_1, ABLATIONS)
    _add(_system, _entry, with_head=_in_paper and _entry.network is parts.TRANSFORMER)
_BUILT_IN = frozenset(RECIPES)
