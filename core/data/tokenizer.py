"""Byte-level BPE, so that text in any language has tokens and comes back unchanged."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import tokenizers
from numpy.typing import NDArray
from tokenizers import decoders, models, pre_tokenizers, trainers

from core.data.split import Ints

# These two stand outside the BPE vocabulary, so that no text can spell them.
START, END = 0, 1
_RESERVED = 2


class Example(NamedTuple):
    """A pair as token ids. The target ends in END unless the response was cut."""

    source: Ints
    target: Ints
    context: tuple[Ints, ...] = ()  # the turns before the query, oldest first
    retrieved: tuple[Ints, ...] = ()  # friends' replies to similar queries

    @classmethod
    def cut(
        cls,
        query: Ints,
        response: Ints,
        max_tokens: int,
        context: Sequence[Ints] = (),
        end: int = END,
    ) -> "Example":
        """Build an example, truncating a query to its last tokens and a response to its first.

        The end of a query is what gets answered. A context turn keeps its last `max_tokens // 2`.
        """
        source = np.concatenate([[START], query[-(max_tokens - 1) :]])
        target = np.concatenate([response[:max_tokens], [end]])[:max_tokens]
        return cls(source, target, tuple(turn[-(max_tokens // 2) :] for turn in context))


class Tokenizer:
    """The small models' tokenizer. `spec` is its JSON, which a checkpoint stores."""

    end = END
    _reserved = _RESERVED

    def __init__(self, spec: str) -> None:
        self.spec = spec
        self.digest = hashlib.sha256(spec.encode()).hexdigest()[:12]
        self._bpe = tokenizers.Tokenizer.from_str(spec)
        self.size: int = self._bpe.get_vocab_size() + _RESERVED

    @classmethod
    def train(cls, texts: Iterable[str], size: int) -> "Tokenizer":
        bpe = tokenizers.Tokenizer(models.BPE())
        bpe.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        bpe.decoder = decoders.ByteLevel()
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        trainer = trainers.BpeTrainer(
            vocab_size=size - _RESERVED, initial_alphabet=alphabet, show_progress=False
        )
        bpe.train_from_iterator((" " + text for text in texts), trainer)
        return cls(bpe.to_str())

    def encode(self, texts: Sequence[str]) -> list[Ints]:
        # The leading space gives a word the same token at the start of a text as inside it.
        encoded = self._bpe.encode_batch_fast([" " + text if text else "" for text in texts])
        return [np.array(text.ids, dtype=np.int64) + _RESERVED for text in encoded]

    def decode(self, ids: Iterable[int]) -> str:
        text: str = self._bpe.decode([i - _RESERVED for i in ids if i >= _RESERVED])
        return text.removeprefix(" ")

    def pieces(self, ids: Iterable[int]) -> list[str]:
        """The text of each of these tokens. A character split over several goes to the last."""
        stream = decoders.DecodeStream(skip_special_tokens=False)
        steps = (stream.step(self._bpe, i - _RESERVED) if i >= _RESERVED else "" for i in ids)
        return [piece or "" for piece in steps]

    def byte_count(self, ids: Ints) -> int:
        """The UTF-8 bytes that a text's tokens cover, less the space that `encode` added."""
        spellings = (str(self._bpe.id_to_token(i - _RESERVED)) for i in ids if i >= _RESERVED)
        return max(0, sum(map(len, spellings)) - 1)  # a spelling has a character for each byte

    @cached_property
    def opens_word(self) -> NDArray[np.bool_]:
        """For each token, whether it begins a word."""
        spaces = "\u0120", "\u2581"  # as byte-level BPE spells one, and as SentencePiece does
        openers = [n for token, n in self._bpe.get_vocab().items() if token.startswith(spaces)]
        return np.isin(np.arange(self.size) - self._reserved, openers)

    @cached_property
    def caseless(self) -> list[str]:
        """Each token's text, without case and with one kind of apostrophe.

        A token with only part of a character keeps its spelling in the vocabulary.
        """
        return [
            str(self._bpe.id_to_token(number - self._reserved))
            if "\N{REPLACEMENT CHARACTER}" in text
            else text.casefold().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
            for number, text in enumerate(self.texts)
        ]

    def starts_of(self, caseless: str) -> list[int]:
        """The ids of all tokens whose `caseless` text is a prefix of this case-folded text."""
        beginnings = (caseless[:end] for end in range(1, len(caseless) + 1))
        return [token for text in beginnings for token in self._by_caseless.get(text, ())]

    @cached_property
    def _by_caseless(self) -> dict[str, list[int]]:
        tokens: dict[str, list[int]] = {}
        for token, text in enumerate(self.caseless):
            tokens.setdefault(text, []).append(token)
        return tokens

    @cached_property
    def texts(self) -> list[str]:
        """The text of every token in the vocabulary."""
        texts: list[str] = self._bpe.decode_batch([[n] for n in range(self.size - _RESERVED)])
        return [""] * _RESERVED + texts


def cut_cleanly(text: str) -> str:
    """Trim a truncated reply to its last whole sentence, or else drop its last word and add "…"."""
    if sentences := re.match(r"(?s).*(?:[.!?]+[\"')\]]*(?=\s|$)|[\u3002\uff01\uff1f])", text):
        return sentences[0]
    return text.rsplit(maxsplit=1)[0].rstrip(",;:") + "…" if text.strip() else ""
