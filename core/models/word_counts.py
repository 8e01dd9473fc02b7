"""How much more than usual a speaker says each token, by their own messages and their friends'.

A speaker's share of a token is their count, smoothed towards a prior. The prior is the corpus's own
share, moved some way towards the friends'. So friends matter most for someone who has said little.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from core.data.split import Ints
from core.data.tokenizer import Tokenizer

Shares = NDArray[np.float32]  # [vocabulary]

_PRIOR_TOKENS = 1500  # that the prior counts for, beside the speaker's own
_HALF_TRUST_AT = 500  # tokens of friends, which earn them half of their weight
_LOWEST, _HIGHEST = -1.5, 2.5  # nats of a push


@dataclass(frozen=True, eq=False)
class WordCounts:
    usual: Shares  # in the corpus
    own: Shares  # the speaker's counts
    friends: Shares  # all their friends' counts
    friends_weight: float  # in the prior, if the friends have said much

    @cached_property
    def trust(self) -> float:
        """The friends' part in the prior."""
        total = float(self.friends.sum())
        return self.friends_weight * total / (total + _HALF_TRUST_AT)

    @cached_property
    def prior(self) -> Shares:
        friends = self.friends / max(1.0, float(self.friends.sum()))
        return (self.usual + self.trust * (friends - self.usual)).astype(np.float32)

    @cached_property
    def shares(self) -> Shares:
        shares: Shares = (self.own + _PRIOR_TOKENS * self.prior) / (self.own.sum() + _PRIOR_TOKENS)
        return shares

    @cached_property
    def push(self) -> Shares:
        """The log of how much more than usual the speaker says each token, within limits."""
        return _clipped_log(self.shares / self.usual)

    @cached_property
    def friends_push(self) -> Shares:
        """The push that the friends would give alone."""
        return _clipped_log(self.prior / self.usual)

    def excess(self, token: int) -> tuple[float, float]:
        """By how many uses the speaker's count of a token, and the prior's, exceed the usual."""
        own = self.own[token] - self.own.sum() * self.usual[token]
        friends = _PRIOR_TOKENS * (self.prior[token] - self.usual[token])
        return max(0.0, float(own)), max(0.0, float(friends))


def counted(messages: Sequence[Ints], tokenizer: Tokenizer) -> Shares:
    """How often the messages have each token. Their ends count, as in the corpus's shares."""
    tokens = np.concatenate([np.full(len(messages), tokenizer.end), *messages])
    return np.bincount(tokens, minlength=tokenizer.size).astype(np.float32)


def _clipped_log(ratios: Shares) -> Shares:
    logs: Shares = np.log(ratios).clip(_LOWEST, _HIGHEST)
    return logs
