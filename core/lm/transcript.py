"""The prompt that `voice` continues: a speaker's latest pairs, retrieved ones, and the chat."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from core.data.corpus import Pair
from core.data.split import Ints
from core.data.tokenizer import cut_cleanly
from core.lm.text import PretrainedTokenizer, first_that_fits

REPLY_TOKENS = 64
SHORTEST_CONTEXT = 3 * REPLY_TOKENS
_LONGEST_CONTEXT = 4096  # tokens, beyond which a small model follows little and is slow
_PROMPT_TOKENS = 800  # enough for any ten examples
_QUERY_TOKENS, _RESPONSE_TOKENS = 16, 48  # of an example, which is there for its response
_RECENT_TURNS = 2  # that stay beside the message when retrieved examples are put before it
_DROPPED_AT_ONCE = 16  # of the oldest turns, as each drop means prefilling the rest again


@dataclass(frozen=True)
class Transcript:
    """Turns pairs into the tokens of a chat transcript that fits the language model's context."""

    tokenizer: PretrainedTokenizer

    def prompt(self, pairs: Sequence[Pair]) -> tuple[Ints, int]:
        """The tokens of a title and of the latest pairs that fit, and how many pairs those are."""
        room = min(_PROMPT_TOKENS, (self._context - REPLY_TOKENS) // 2)
        # No example is shorter than its label and its line break.
        examples = [self._example(pair, 1) for pair in pairs[-room // 4 :]]
        kept = examples[first_that_fits(examples, room) :]
        return np.concatenate([self.tokenizer.title, *kept]), len(kept)

    def question(self, asked: Pair, retrieved: Sequence[Pair], prompt_tokens: int) -> Ints:
        """The tokens after the prompt: as much of the chat as fits, up to the reply's "Me:".

        The `retrieved` pairs go just before the last two earlier turns, so that the text before
        them stays the same from turn to turn, and its KV cache is reused.
        """
        room = self._context - prompt_tokens - REPLY_TOKENS - len(self.tokenizer.me)
        *turns, query = self.tokenizer.encode([*asked.context, asked.query])
        lines, line = self.tokenizer.turns(turns), self.tokenizer.line
        message = line(False, query[-(room - len(line(False, query[:0]))) :])
        room -= len(message)
        examples = [self._example(pair, 2) for pair in retrieved]
        examples = examples[first_that_fits(examples, room // 2) :]
        first = first_that_fits(lines, room - sum(map(len, examples)))
        if (rounded := first + -first % _DROPPED_AT_ONCE) <= len(lines) - _DROPPED_AT_ONCE:
            first = rounded
        older, recent = lines[first:][:-_RECENT_TURNS], lines[first:][-_RECENT_TURNS:]
        return np.concatenate([*older, *examples, *recent, message, self.tokenizer.me])

    @property
    def _context(self) -> int:
        return min(self.tokenizer.context, _LONGEST_CONTEXT)

    def _example(self, pair: Pair, length: int) -> Ints:
        """The tokens of a pair's two lines, cut to `length` times the limits for an example.

        A long query keeps its end, and a long response is cut after a sentence if possible.
        """
        query, response = self.tokenizer.encode([pair.query, pair.response])
        if len(response) > (most := length * _RESPONSE_TOKENS):
            shortened = cut_cleanly(self.tokenizer.decode(response[:most]))
            (response,) = self.tokenizer.encode([shortened])
        asking = self.tokenizer.line(False, query[-length * _QUERY_TOKENS :])
        return np.append(asking if len(query) else query, self.tokenizer.line(True, response))
