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
    """Each of `writers` answers every example's query. Replies are numbered a writer at a time.

    Under one seed, heads often choose the same words. Replies that agree so far are one text to
    the language model.
    """

    def __init__(self, reader: "Reader", examples: Sequence[Example], writers: int) -> None:
        self._reader, self.queries = reader, len(examples)
        prompts = [tuple(reader.prompt(example)) for example in examples]
        distinct = dict(zip(prompts, examples, strict=True))
        read, self._past = reader.lm.prefill(list(map(reader.prompt, distinct.values())))
        for (prompt, example), states, logits in zip(distinct.items(), *read, strict=True):
            reader.remember_query(example, states[-len(prompt) :], logits)
        # These two have an entry for each unfinished reply, and the last three one for each text.
        self.writer = torch.arange(writers).repeat_interleave(len(examples))
        self._text = torch.tensor([list(distinct).index(prompt) for prompt in prompts] * writers)
        self._states, self._plain = read.states[:, -1], read.logits
        self._logits = reader.line_ends.merged(read.logits)

    def latest(self, writer: int) -> tuple[Tensor, Tensor]:
        """The states and the logits at the end of that writer's unfinished replies."""
        texts = self._text[self.writer == writer].to(self._states.device)
        return self._states[texts].float(), self._logits[texts]

    def advance(self, tokens: Tensor) -> None:
        longer, self._text = torch.stack([self._text, tokens]).unique(dim=1, return_inverse=True)
        line_ends, (texts, tokens) = self._reader.line_ends, longer.to(self._states.device)
        if texts.tolist() != list(range(len(self._states))):  # selecting copies the whole cache
            self._past.select(texts)
        read, earlier = self._reader.lm.decode(self._past, tokens), self._plain[texts]
        self._states, self._plain = read.states[:, -1], read.logits
        self._logits = line_ends.merged(line_ends.carried(read.logits, earlier, tokens))

    def keep(self, going_on: Tensor) -> None:
        self.writer, self._text = self.writer[going_on], self._text[going_on]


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
