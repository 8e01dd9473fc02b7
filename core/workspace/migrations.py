"""The version of every stored format, and how an older record becomes a current one.

Code that loads a record passes it through `upgraded`. What an old release never recorded can't be
filled in here, so that code must still take an empty field or a missing column as unknown.
"""

import hashlib
import json
import math
import re
import zlib
from collections.abc import Callable, Sequence
from typing import Any

from core.errors import UserError

Record = dict[str, Any]

FORMATS = {
    "card": 5,
    "run": 5,
    "result": 4,
    "seeds": 1,
    "sweeps": 2,
    "stages": 1,
    "corpus": 1,
    "members": 1,
    "identities": 2,
    "pin": 2,
    "job": 1,
    "collection": 1,
    "study": 1,
}


def stamped(kind: str, record: Record) -> Record:
    """Return the record with a "format" key: the current version for its `kind`."""
    return {"format": FORMATS[kind], **record}


def upgraded(kind: str, stored: Record, source: object) -> Record:
    """Migrate a record to the current format, less its "format" key. Errors name `source`."""
    record = dict(stored)
    version = record.pop("format", None)
    if type(version) is not int or version < 1:  # callers report a ValueError as a damaged file
        raise ValueError("it has no valid format")
    require_known(kind, version, source)
    for old in range(version, FORMATS[kind]):
        record = _MIGRATIONS.get((kind, old), dict)(record)
    return record


def require_known(
    kind: str, version: int, source: object, error: type[UserError] = UserError
) -> None:
    if version > FORMATS[kind]:
        raise error(f"{source} was made by a newer Friendshot. Upgrade it.")


def hashed_id(real: str) -> str:
    """Hash a real id into a pseudonym as version 0.1.0 did, to find speakers in its corpora.

    Whoever can guess the real id can work it out, so nothing new is stored under it.
    """
    return hashlib.sha256(f"hidden {real}".encode(errors="replace")).hexdigest()[:16]


def is_hashed_id(speaker: str) -> bool:
    return bool(re.fullmatch("[0-9a-f]{16}", speaker))


def handles_fit(fingerprint: str, speakers: Record, generated: dict[str, str]) -> bool:
    """Whether the handles of a corpus without checksums look intact. Its fingerprint omits them.

    `speakers` is its speakers table, and `generated` has the default handle for each id.
    """
    if fingerprint == "3cda116fcf2d978f":  # the built-in plays, whose handles have a known CRC-32
        return zlib.crc32(json.dumps(speakers["handle"]).encode()) == 4154844327
    stored = zip(speakers["id"], speakers["handle"], strict=True)
    named = [handle for id, handle in stored if handle != generated[id]]
    # Either all speakers have names or none, but for plays, where a name ends with "(the play)".
    return all(named) and (2 * len(named) > len(generated) or all(")" in name for name in named))


def _identities_1(record: Record) -> Record:
    """Migrate identities from format 1, by adding `shown`: a display name for each id.

    Format 1 has a name's own spelling only where that is also the real id, as in WhatsApp.
    """
    real = {id: real for real, id in record["ids"].items()}
    first = {id: name for name, id in reversed(record["names"].items())}
    other = {id: name for id, name in first.items() if name != real[id].casefold()}
    return record | {"shown": real | other}


def weight_name(stored: str) -> str:
    """Map an old weight name to the current one, as `backbone.encoder` to `network.encoder`."""
    name = re.sub(r"^backbone\.(?=latent\.|retrieved\.)", "network.conditioning.", stored)
    name = re.sub(r"^backbone\.(?!(embedding|mean|spread|offset)$)", "network.", name)
    return name.replace("memory.habit.", "memory.unigram.").replace("memory.echo.", "memory.ngram.")


def state_names(stored: Sequence[str]) -> dict[str, str]:
    """Map the stored name of each tensor in a run's resume state to its current name."""
    # Until run format 3, a jointly trained small model's optimizer came after its memory's.
    swapped = all(
        any(name.startswith(start) for name in stored)
        for start in ("weights.backbone.encoder.", "weights.memory.", "optimizer.1.")
    )

    def current(name: str) -> str:
        part, _, rest = name.partition(".")
        if part == "weights":
            return f"weights.{weight_name(rest)}"
        return f"optimizer.{1 - int(rest[0])}{rest[1:]}" if swapped else name

    return {name: current(name) for name in stored}


# The values here are those that the old releases trained and scored with. They never change.
_LM = "HuggingFaceTB/SmolLM2-135M"
_LACKING_IN_FORMAT_2 = {
    "memory_lr": 3e-2,
    "memory_dropout": 0.25,
    "joint_lr": 0.0,
    "lm": _LM,
    "lm_rank": 4,
    "lm_steps": 50,
    "lm_speakers": 2,
    "lm_speakers_at_once": 1,
    "lm_lr": 3e-3,
    "lm_meta_lr": 1e-3,
    "lm_inner_lr": 0.2,
    "lm_validations": 2,
    "prompt_tokens": 768,
    "prompt_replies": 10,
}
_NEW_IN_FORMAT_3 = {
    "reserved_share": 0.0,
    "start_vector_lr": 0.0,  # pretraining had no speaker vectors
    "start_vector_decay": 0.0,
    "start_cold_share": 0.0,
}
_PROCESSORS = {"habits": ("logit_bias", 0), "sharpness": ("sharpness", 1), "phrases": ("ngrams", 0)}
_VOCABULARIES = {"tiny": 768, "demo": 4096, "paper": 50_000}


def _run_2(record: Record) -> Record:
    config = _LACKING_IN_FORMAT_2 | record["config"] | _NEW_IN_FORMAT_3
    return record | {"config": config | {"lm_memory_lr": config["memory_lr"] / 3}}


def _processors_2(record: Record) -> Record:
    values = {new: (record.get(old, idle), idle) for old, (new, idle) in _PROCESSORS.items()}
    processors = {name: value for name, (value, idle) in values.items() if value != idle}
    return {k: v for k, v in record.items() if k not in _PROCESSORS} | {"processors": processors}


def _result_2(record: Record) -> Record:
    """Migrate a result from format 2, which stored only a preset, by inferring what it ran with."""
    settings = {"preset": record["preset"]}
    if record["system"].startswith("lm-"):
        known = {"tokenizer": _LM, "evaluation": "metrics:1|replies:1|matched:1"}
    else:
        settings["reserved_share"] = 0.0
        if record["system"].startswith(("pcm-ta", "speaker-f-sn", "vhucm-f-sn")):
            settings["start_vector_lr"] = 0.0
        tokenizer = f"bpe-{_VOCABULARIES[record['preset']]}"
        known = {"tokenizer": tokenizer, "evaluation": "metrics:1|replies:3|matched:all"}
    return _processors_2(record) | known | {"settings": settings}


def _result_3(record: Record) -> Record:
    """Migrate a result from format 3, by adding its language model, sampling options and version.

    Format 3 sampled every model alike, and recorded no precision or language model's files.
    """
    tokenizer = record["tokenizer"]
    sampling = "top-k=5,temperature=1,strength=1,copy-limit=8" if tokenizer else ""
    is_own = re.fullmatch(r"bpe-\d+", tokenizer)
    return record | {
        "lm": "" if is_own else tokenizer,
        "sampling": sampling,
        "version": "before-0.3.0",
    }


def curve_rows(stored: list[Record]) -> list[Record]:
    """Clean the stored rows of a γ-c or persona-strength curve of what early releases got wrong.

    Intervals over fewer than 6 speakers become NaN, and a γ-c curve with no strangers becomes [].
    """
    if stored and not any(stored[0].get("strangers", [True])):
        return []
    for row in stored:
        is_gamma = "speakers" in row
        if row["speakers" if is_gamma else "newcomers"] < 6:
            for figures in [row] if is_gamma else [row["style_match"], row["bpb"]]:
                figures.update(low=math.nan, high=math.nan)
    return stored


def _sweeps_1(record: Record) -> Record:
    """Migrate a sweep from format 1: drop its too narrow bootstrap intervals under 50 newcomers."""
    if record.get("intervals") != "jackknife" and record["newcomers"] < 50:
        for point in record["points"]:
            for figures in (point["gain"], *point["scores"].values()):
                figures.update(dict.fromkeys(figures.keys() & {"low", "high", "p"}))
    return record


# From a kind of record and its version to the function that gives the next version. Format 1 of
# cards, runs and results only lacks fields that format 2 may lack too. Until format 5, cards and
# runs hold settings that they never read, which do no harm.
_MIGRATIONS: dict[tuple[str, int], Callable[[Record], Record]] = {
    ("identities", 1): _identities_1,
    ("card", 2): lambda record: _run_2(_processors_2(record)),
    ("run", 2): _run_2,
    ("result", 2): _result_2,
    ("result", 3): _result_3,
    ("sweeps", 1): _sweeps_1,
}
