"""The frozen language model's part in writing replies. Any number of heads share its passes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from core.data.tokenizer import Example

if TYPE_CHECKING:
    from core.models.reader import Reader
    from core.models.sampling import Predictor


class Continuation:
    """Each of `writers` answers every example's query. Replies are numbered a writer at a time."""

    def __init__(self, reader: "Reader", examples: Sequence[Example], writers: int) -> None:
        self._reader, self.queries = reader, len(examples)
        prompts = [tuple(reader.prompt(example)) for example in examples]
        distinct = dict(zip(prompts, examples, strict=True))  # each is read once
        read, self._past = reader.lm.prefill(list(map(reader.prompt, distinct.values())))
        for (prompt, example), states, logits in zip(distinct.items(), *read, strict=True):
            reader.remember_query(example, states[-len(prompt) :], logits)
        rows = torch.tensor([list(distinct).index(prompt) for prompt in prompts] * writers)
        self.writer = torch.arange(writers).repeat_interleave(len(examples))
        self._states, self._plain = read.states[:, -1], read.logits
        self._logits = reader.line_ends.merged(read.logits)
        self._select(rows)

    def latest(self, writer: int) -> tuple[Tensor, Tensor]:
        """The states and the logits at the end of that writer's unfinished replies."""
        rows = (self.writer == writer).to(self._states.device)
        return self._states[rows].float(), self._logits[rows]

    def advance(self, tokens: Tensor) -> None:
        line_ends, tokens = self._reader.line_ends, tokens.to(self._states.device)
        read, earlier = self._reader.lm.decode(self._past, tokens), self._plain
        self._states, self._plain = read.states[:, -1], read.logits
        self._logits = line_ends.merged(line_ends.carried(read.logits, earlier, tokens))

    def keep(self, going_on: Tensor) -> None:
        self.writer = self.writer[going_on]
        self._select(going_on.nonzero()[:, 0])

    def _select(self, rows: Tensor) -> None:
        rows = rows.to(self._states.device)
        self._past.select(rows)
        self._states, self._plain = self._states[rows], self._plain[rows]
        self._logits = self._logits[rows]


@dataclass(frozen=True)
class Together:
    """A predictor of all the writers' replies, with one pass of the language model for a step."""

    lm: Continuation
    writers: Sequence["Predictor"]

    def next_logits(self, tokens: Tensor, replies: Tensor, written: Tensor) -> Tensor:
        if written.shape[1]:
            self.lm.advance(tokens)
        own = replies % self.lm.queries
        return torch.cat([w.next_logits(tokens[r], own[r], written[r]) for w, r in self._busy()])

    def keep(self, going_on: Tensor) -> None:
        for writer, rows in self._busy():
            writer.keep(going_on[rows])
        self.lm.keep(going_on)

    def _busy(self) -> list[tuple["Predictor", Tensor]]:
        """The writers who have unfinished replies, with the flags of those."""
        return [(self.writers[n], self.lm.writer == n) for n in self.lm.writer.unique().tolist()]
