"""Count-based models: the n-grams of a corpus's replies, and one speaker's token frequencies.

They add what a pretrained model lacks: it was not trained on the corpus, and an adapter's short
training shows it only a small part.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from core.data.corpus import Corpus
from core.data.memories import BLANK, preceding
from core.data.split import Ints
from core.data.tokenizer import Tokenizer
from core.data.tokens import TrainingTokens
from core.kernels.threads import made_once
from core.models.memory import Positions

_DISCOUNT = 0.85  # of each count, which goes to the estimate from a shorter context
Shares = NDArray[np.float32]  # [vocabulary]

_PRIOR_TOKENS = 1500  # the prior's weight, as a number of tokens added to the speaker's own
_HALF_TRUST_AT = 500  # with this many tokens, friends get half of `friends_weight`
_LOWEST, _HIGHEST = -1.5, 2.5  # the limits of `WordCounts.push`, in nats


class NgramModel:
    """A 4-gram model, by interpolated absolute discounting, of some messages laid end to end."""

    def __init__(self, tokens: Ints, lengths: Ints, vocabulary: int) -> None:
        # A context is a number whose digits are its tokens, nearest first. So once they are
        # sorted, those that end alike lie together.
        self._digits = (vocabulary - BLANK) ** np.array([2, 1, 0])
        keys = (preceding(tokens, lengths) - BLANK) @ self._digits
        order = np.argsort(keys)
        self._keys, self._next = keys[order], tokens[order]
        counts = np.bincount(tokens, minlength=vocabulary) + 0.1
        self.usual = (counts / counts.sum()).astype(np.float32)  # each token's share

    def after(self, before: Ints) -> NDArray[np.float32]:
        """Next-token probabilities after each context: a row of three tokens, latest first."""
        probabilities = np.tile(self.usual, (len(before), 1))
        for row, key in zip(probabilities, (before - BLANK) @ self._digits, strict=True):
            for digit in self._digits:
                first = key - key % digit
                seen = self._next[slice(*np.searchsorted(self._keys, [first, first + digit]))]
                counts = np.bincount(seen)
                tokens = np.flatnonzero(counts)
                row *= (_DISCOUNT * len(tokens) + 1) / (len(seen) + 1)
                row[tokens] += (counts[tokens] - _DISCOUNT) / (len(seen) + 1)
        return probabilities

    def blend(self, logits: Tensor, positions: Positions, strength: float) -> Tensor:
        """Move a model's logits towards the n-grams' probabilities. Returns log-probabilities.

        A product of the two distributions reorders what the model finds likely. A mixture with the
        n-grams then restores what it rules out. The fixed factors on `strength` were chosen on
        validation newcomers.
        """
        log_p, after = logits.float().log_softmax(1), self.after(positions.before)
        counted, usual = (torch.from_numpy(p).to(log_p) for p in (after, self.usual))
        tilt = counted.log().sub_(usual.log(), alpha=0.75).sub_(log_p, alpha=0.6)
        product = log_p.add(tilt, alpha=strength).softmax(1)
        return product.lerp_(counted, strength / 4).log_()


@made_once(4)
def corpus_ngrams(corpus: Corpus, tokenizer: Tokenizer, max_tokens: int = 2**31) -> NgramModel:
    """The n-gram model of a corpus's training replies, each cut to `max_tokens`."""
    replies = corpus.pairs.response[: corpus.training_pairs]
    tokens = TrainingTokens(corpus, tokenizer, max_tokens)
    return NgramModel(*tokens.joined(replies), tokenizer.size)


@dataclass(frozen=True, eq=False)
class WordCounts:
    """A speaker's unigram model, from their own and their friends' counts, against the corpus's.

    The speaker's counts are smoothed towards a prior, which is the corpus's token frequencies moved
    some way towards the friends'. So friends matter most if someone said little.
    """

    usual: Shares  # each token's frequency in the corpus
    own: Shares  # the speaker's counts
    friends: Shares  # all their friends' counts
    friends_weight: float  # the friends' weight in the prior, if they have said much

    @cached_property
    def trust(self) -> float:
        """The weight of the friends' frequencies in `prior`, which grows with their token count."""
        total = float(self.friends.sum())
        return self.friends_weight * total / (total + _HALF_TRUST_AT)

    @cached_property
    def prior(self) -> Shares:
        friends = self.friends / max(1.0, float(self.friends.sum()))
        return (self.usual + self.trust * (friends - self.usual)).astype(np.float32)

    @cached_property
    def shares(self) -> Shares:
        """Each token's probability for this speaker: their counts, smoothed towards `prior`."""
        return (self.own + _PRIOR_TOKENS * self.prior) / (self.own.sum() + _PRIOR_TOKENS)

    @cached_property
    def push(self) -> Shares:
        """A logit bias for each token: the clipped log of `shares` over the corpus's frequency."""
        return np.log(self.shares / self.usual).clip(_LOWEST, _HIGHEST)

    @cached_property
    def friends_push(self) -> Shares:
        """The `push` that the friends' counts would give without the speaker's own."""
        return np.log(self.prior / self.usual).clip(_LOWEST, _HIGHEST)

    def excess(self, token: int) -> tuple[float, float]:
        """How many more uses of a token there are than the corpus's frequency predicts, at least 0.

        Returns that for the speaker's own counts, and for the pseudocounts of the friends' `prior`.
        """
        own = self.own[token] - self.own.sum() * self.usual[token]
        friends = _PRIOR_TOKENS * (self.prior[token] - self.usual[token])
        return max(0.0, float(own)), max(0.0, float(friends))


def counted(messages: Sequence[Ints], tokenizer: Tokenizer) -> Shares:
    """Count each token of the vocabulary in the messages, with one end token for each message."""
    tokens = np.concatenate([np.full(len(messages), tokenizer.end), *messages])
    return np.bincount(tokens, minlength=tokenizer.size).astype(np.float32)
