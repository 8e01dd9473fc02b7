"""Short, readable names for speakers whose ids are opaque."""

import difflib
import hashlib
from collections.abc import Iterable, Mapping

_ADJECTIVES = """amber bold brave brisk calm civil clear coral cosy crisp dapper deft eager early
fair fleet fond frank gentle glad golden grand hardy hazel humble ivory jade jolly keen kind lively
lucid lucky mellow merry mild misty neat nimble noble olive plucky polite proud quick quiet rapid
rosy royal sage shy silver sleek snug steady sunny swift teal tidy true vivid warm wise witty"""
_ANIMALS = """badger bear beaver bison crane crow deer dingo dove duck eagle egret elk falcon ferret
finch fox gecko goose gull hare hawk heron horse ibex ibis jay koala lark lemur lion llama lynx
marten mole moose moth newt orca otter owl panda pike puffin quail raven robin seal shrew sloth
snipe stoat stork swan tapir tern tiger trout vole walrus whale wolf wren yak"""
HANDLE = rf"(?:{'|'.join(_ADJECTIVES.split())})-(?:{'|'.join(_ANIMALS.split())})-\d+"  # a pattern


def stable_hash(text: str) -> int:
    """Hash a text to 64 bits that, unlike `hash`, are the same in every process and machine."""
    return int.from_bytes(hashlib.sha256(text.encode(errors="replace")).digest()[:8])


def suggestion(typed: str, names: Iterable[str]) -> str:
    """Return "Did you mean NAME? " for the closest of `names` to `typed`, or "" if none is."""
    typed, spelt = typed[:200].strip().casefold(), {name.casefold(): name for name in names}
    close = [name for name in spelt if typed in name.split()]  # a first name or a surname
    close = close or difflib.get_close_matches(typed, spelt, n=1)
    return f"Did you mean {spelt[close[0]]}? " if close else ""


def handles(speakers: Iterable[str], names: Mapping[str, str]) -> dict[str, str]:
    """A distinct handle for each speaker: the given name, else one like `amber-otter-42`."""
    adjectives, animals = _ADJECTIVES.split(), _ANIMALS.split()
    result: dict[str, str] = {}
    taken: set[str] = set()
    for speaker in sorted(speakers):
        rest, adjective = divmod(stable_hash(speaker), len(adjectives))
        rest, animal = divmod(rest, len(animals))
        base = names.get(speaker) or f"{adjectives[adjective]}-{animals[animal]}-{rest % 90 + 10}"
        handle, copy = base, 1
        while handle.casefold() in taken:
            copy += 1
            handle = f"{base}-{copy}"
        taken.add(handle.casefold())
        result[speaker] = handle
    return result


def outsiders_handle(id: str) -> str:
    """A handle for someone who is no speaker. It ends in three digits, and a speaker's in two."""
    return f"{handles([id], {})[id]}0"
