"""Several personas answer one message, a token of each at a time."""

from collections.abc import Hashable, Iterator, Sequence
from itertools import zip_longest

from core.data.corpus import Pair
from core.models.head import FrozenStates
from core.systems.model_persona import ModelPersona, write_together
from core.systems.persona import COPY_LIMIT, Persona, SamplingOptions, asked


def stream_together(
    personas: Sequence[Persona],
    pair: Pair,
    seed: int = 0,
    top_k: int = 5,
    temperature: float = 1.0,
    strength: float = 1.0,
) -> Iterator[list[str]]:
    """The replies so far. The last are those that each persona's `reply` gives.

    Heads on one language model share its passes, and so take little longer than one of them.
    """
    options, pairs = (
        SamplingOptions(top_k, temperature, COPY_LIMIT, strength),
        asked([pair], [seed]),
    )
    groups: dict[Hashable, list[int]] = {}
    for number, persona in enumerate(personas):
        groups.setdefault(_shared(persona) or number, []).append(number)

    def stream(group: list[int]) -> Iterator[list[str]]:
        heads = [each for n in group if isinstance(each := personas[n], ModelPersona)]
        if len(heads) > 1:
            return write_together(heads, pairs, [seed], options, True)
        return personas[group[0]].generate(pairs, [seed], options, True)

    texts = [""] * len(personas)
    for step in zip_longest(*map(stream, groups.values()), fillvalue=()):
        for group, written in zip(groups.values(), step, strict=True):
            for number, text in zip(group, written, strict=False):
                texts[number] = text
        yield texts.copy()


def _shared(persona: Persona) -> Hashable:
    """What heads must have in common to write in one batch. Other personas have nothing."""
    backbone = persona.model.backbone if isinstance(persona, ModelPersona) else None
    return (backbone.reader, backbone.max_tokens) if isinstance(backbone, FrozenStates) else None
