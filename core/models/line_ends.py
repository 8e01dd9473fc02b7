"""Gives a language model one end token, where its vocabulary has many ways to end a line.

Most tokens with a line break are blank otherwise, and their odds simply go to the end token. But
Qwen and Llama 3 also join a last mark and the break, as in "?\\n". Such a token counts as the mark,
and its share of the mark's odds is carried over to the end token at the next position. So a reply
is as likely as both of its spellings together, and keeps its mark.
"""

import torch
from torch import Tensor

from core.data.pretrained_tokenizer import PretrainedTokenizer

NEVER = -1e4  # a logit; finite, so that no gradient is NaN


class LineEnds:
    def __init__(self, tokenizer: PretrainedTokenizer) -> None:
        self._end = tokenizer.end
        self._breaks = torch.tensor(list(tokenizer.breaks))
        self._read_as = torch.tensor(list(tokenizer.breaks.values()))
        self.targets, self._slots = self._read_as.unique(return_inverse=True)
        self._joins_marks = len(self.targets) > 1

    def merged(self, logits: Tensor) -> Tensor:
        """In fp32, with the odds of each token that holds a break moved to what it is read as."""
        breaks, targets, slots = (
            each.to(logits.device) for each in (self._breaks, self.targets, self._slots)
        )
        moved = logits.index_select(1, breaks).float()
        top = moved.detach().amax(1, keepdim=True)
        odds = moved.new_zeros(len(moved), len(targets)).index_add(1, slots, (moved - top).exp())
        gained = odds.clamp(min=torch.finfo(odds.dtype).tiny).log() + top
        merged = logits.to(torch.float32, copy=True).index_fill_(1, breaks, NEVER)
        merged[:, targets] = _log_sum(merged[:, targets], gained)
        return merged

    def carried(self, logits: Tensor, earlier: Tensor, tokens: Tensor) -> Tensor:
        """`logits`, which follow `tokens`. `earlier` are the logits that those were drawn from."""
        if not self._joins_marks:
            return logits
        breaks, read_as = self._breaks.to(logits.device), self._read_as.to(logits.device)
        joins = (read_as == tokens[:, None]) & (read_as != self._end)
        joined = earlier.index_select(1, breaks).float().masked_fill(~joins, NEVER).logsumexp(1)
        odds_of_ended = joined - earlier.gather(1, tokens[:, None])[:, 0].float()
        logits = logits.float()
        ended = logits.logsumexp(1) + odds_of_ended
        end = torch.tensor([self._end], device=logits.device)
        return logits.index_copy(1, end, _log_sum(logits[:, self._end], ended)[:, None])

    def carried_along(self, logits: Tensor, labels: Tensor) -> Tensor:
        """`carried` over one text, whose `labels` these logits predict."""
        if not self._joins_marks:
            return logits
        return torch.cat([logits[:1].float(), self.carried(logits[1:], logits[:-1], labels[:-1])])


def _log_sum(first: Tensor, second: Tensor) -> Tensor:
    """`torch.logaddexp`, whose second derivative overflows when one side is far below the other."""
    return torch.stack([first, second]).logsumexp(0)
