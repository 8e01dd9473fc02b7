"""A cache language model, which makes tokens from remembered messages more probable.

A *mass* is an unnormalised probability of the next token. It comes from the base model, and from
each *kind* of author: the newcomer, those they answered, friends, and friends' friends. An author
gives *unigram* mass for having used the token at all, and *n-gram* mass for having used it after
the tokens just generated. Small networks turn counts into masses, so the memory encodes no message,
and works over any model. Masses add up, so each source's share of a token is known exactly.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from core.data.memories import BLANK, FRIEND, QUERY, Memories, preceding
from core.data.split import Ints
from core.data.tokenizer import Example
from core.data.tokens import ranges
from core.models.weights import matrix

_KINDS = QUERY + 1  # of author; the query itself is the last, and has n-gram mass only
_ORDERS = 3  # an n-gram agrees with the last one, two or three tokens
_HIDDEN = 32  # units in each small network
_POWER = 0.6  # the model's probability to this power scales a memory's mass, to suit the context
_QUIET = 5  # nats taken off every mass, so that an untrained memory leaves the model almost alone
_LOUDEST = 20  # the largest log of a mass, which keeps its exponential finite
_SMOOTHING = 0.3  # added to a token's count, and to the count that would be usual
_LEAST = 1e-30  # the smallest mass whose log is taken
# The networks have no normalisation, so each input is scaled by hand to be about 0 ± 1.
_NATS = 3  # the spread of log-probabilities
_TYPICAL_LOG_FREQUENCY, _TYPICAL_LOG_P = -9, -6  # of a token, in the corpus and under the model
_TYPICAL_COSINE = 0.1  # between two authors' unusual words
_TYPICAL_LOG_TOKENS = 6  # of an author's remembered replies
_START = 4  # the frequency feature of "no previous token": above that of any real one


class _Mlp(nn.Module):
    """An MLP with one hidden layer, from columns of features to logits, capped at `_LOUDEST`."""

    def __init__(self, inputs: int, outputs: int, rng: torch.Generator) -> None:
        super().__init__()
        self.first = matrix(rng, _HIDDEN, inputs + 1)  # its first column is the bias
        self.last = matrix(rng, outputs, _HIDDEN, 0.1)

    def forward(self, *features: Tensor) -> Tensor:
        x = torch.column_stack(features)
        hidden = F.silu(F.linear(x, self.first[:, 1:], self.first[:, 0]))
        return F.linear(hidden, self.last).clamp(max=_LOUDEST)


class MemoryNetworks(nn.Module):
    """The trained MLPs that all memories share: for trust in authors, unigrams and n-grams."""

    def __init__(self, rng: torch.Generator) -> None:
        super().__init__()
        self.trust = _Mlp(6, 1, rng)
        self.unigram = _Mlp(3 * QUERY + 1, 1 + QUERY, rng)
        self.ngram = _Mlp(_KINDS * (2 * _ORDERS - 1) + QUERY + 4, _KINDS, rng)

    def forward(self, memories: Memories) -> "Memory":
        """Build a newcomer's `Memory`, computing all that does not depend on the query or reply."""
        device = self.trust.first.device
        usual = torch.tensor(memories.usual, device=device)
        cells = memories.author[memories.message] * len(usual) + memories.tokens
        counts = np.bincount(cells, minlength=len(memories.kinds) * len(usual))
        by_author = torch.from_numpy(counts).to(usual).view(-1, len(usual))
        kinds = torch.tensor(memories.kinds, device=device)
        trust = self._trust(by_author, kinds, usual)
        by_kind = (by_author.T @ (F.one_hot(kinds, QUERY) * trust[:, None])).contiguous()
        expected = usual[:, None] * by_kind.sum(0)
        log_ratio = ((by_kind + _SMOOTHING) / (expected + _SMOOTHING)).log()
        frequency = (usual.log() - _TYPICAL_LOG_FREQUENCY) / _NATS
        log_masses = self.unigram(log_ratio, by_kind.log1p() / 2, expected.log1p() / 2, frequency)
        unigrams = (log_masses[:, 1:] - _QUIET).exp() * _presence(by_kind)
        return Memory(self, memories, trust, log_masses[:, 0].exp(), unigrams, log_ratio, frequency)

    def _trust(self, counts: Tensor, kinds: Tensor, usual: Tensor) -> Tensor:
        """Weigh each author from 0 to 1, by how like the newcomer's and friends' their words are.

        The support set's own two authors always get 1.
        """
        sizes = counts.sum(1, True)
        unusual = F.normalize(((counts + 1) / (sizes * usual + 1)).log().clamp(min=0))
        friend = (kinds == FRIEND).to(counts)
        like_friends = F.cosine_similarity(unusual, friend @ unusual - friend[:, None] * unusual)
        cosines = torch.column_stack([unusual @ unusual[:FRIEND].T, like_friends])
        score = self.trust(
            cosines / _TYPICAL_COSINE - 1,
            sizes.log1p() - _TYPICAL_LOG_TOKENS,
            friend,
            friend.sum().log1p().expand_as(friend),
        )
        return torch.where(kinds < FRIEND, 1.0, score[:, 0].sigmoid())


@dataclass(frozen=True)
class Positions:
    """T positions in some replies, at each of which the next token is to be predicted."""

    before: Ints  # [T, 3]: the last three tokens, nearest first
    reply: Ints  # [T]: which reply the position is in
    queries: Sequence[Ints]  # of each reply

    @classmethod
    def along(cls, examples: Sequence[Example]) -> "Positions":
        """The position of every token of these examples' responses, for training and scoring."""
        lengths = np.array([len(example.target) for example in examples])
        before = preceding(np.concatenate([example.target for example in examples]), lengths)
        reply = np.repeat(np.arange(len(examples)), lengths)
        return cls(before, reply, [example.source[1:] for example in examples])

    @classmethod
    def after(cls, written: Ints, replies: Ints, queries: Sequence[Ints]) -> "Positions":
        """The next position of each unfinished reply. `written` is [replies, tokens so far]."""
        padded = np.pad(written, ((0, 0), (_ORDERS, 0)), constant_values=BLANK)
        return cls(padded[:, : -_ORDERS - 1 : -1], replies, queries)


@dataclass(frozen=True)
class Masses:
    """The next token's unnormalised probabilities at T positions, by source.

    E is the number of (position, token) cells that match an n-gram or a token of the query.
    """

    model: Tensor  # [T, vocabulary]
    fit: Tensor  # [T, vocabulary]; times `Memory.unigrams`, it is the unigram mass
    cells: Tensor  # [E] into the flattened [T, vocabulary]
    ngrams: Tensor  # [E, kinds]


@dataclass(frozen=True, eq=False)
class Memory:
    """One newcomer's cache model: the remembered messages, and the statistics drawn from them."""

    networks: MemoryNetworks
    memories: Memories
    trust: Tensor  # [authors]
    model_weight: Tensor  # [vocabulary]: multiplies the model's probabilities
    unigrams: Tensor  # [vocabulary, kinds]
    log_ratio: Tensor  # [vocabulary, kinds]: the log of a token's count over its expected count
    frequency: Tensor  # [vocabulary]: the scaled log of a token's share of the corpus

    def __call__(self, logits: Tensor, positions: Positions) -> Tensor:
        """Mix the memory into a model's logits. Returns new logits, [T, vocabulary]."""
        return self._total(self.masses(logits, positions)).clamp(min=_LEAST).log()

    def losses(self, logits: Tensor, positions: Positions, labels: Tensor) -> Tensor:
        """Each label's negative log-likelihood under the mixture of the model and the memory."""
        total = self._total(self.masses(logits, positions))
        return total.sum(1).log() - total.gather(1, labels[:, None])[:, 0].clamp(min=_LEAST).log()

    def masses(self, logits: Tensor, positions: Positions) -> Masses:
        """Each next token's unnormalised probability from the model, unigrams and n-grams."""
        log_p, size = logits.float().log_softmax(1), logits.shape[1]
        cells, counts, in_query = self._matches(positions, size)
        position, token = cells // size, cells % size
        totals = counts.new_zeros(len(log_p), _KINDS, _ORDERS).index_add(0, position, counts)
        cell_log_p = log_p.flatten()[cells]
        previous = torch.tensor(positions.before[:, 0], device=cells.device)
        log_masses = self.networks.ngram(
            counts.flatten(1).log1p(),
            (totals[:, :, :-1].flatten(1).log1p() / _NATS).index_select(0, position),
            self.log_ratio.index_select(0, token),
            in_query,
            (cell_log_p - _TYPICAL_LOG_P) / _NATS,
            self.frequency[token],
            torch.where(previous == BLANK, _START, self.frequency[previous])[position],
        )
        evidence = counts[:, :, 0] + F.pad(in_query[:, None], (QUERY, 0))
        ngrams = (log_masses + _POWER * cell_log_p[:, None] - _QUIET).exp() * _presence(evidence)
        return Masses(log_p.exp() * self.model_weight, (_POWER * log_p).exp(), cells, ngrams)

    def _total(self, masses: Masses) -> Tensor:
        total = torch.addcmul(masses.model, masses.fit, self.unigrams.sum(1))
        return total.flatten().index_add_(0, masses.cells, masses.ngrams.sum(1)).view_as(total)

    def _matches(self, positions: Positions, size: int) -> tuple[Tensor, Tensor, Tensor]:
        """Find the tokens that follow a position's last token in a message, or are in its query.

        Returns their E indices into the flattened [T, `size`], their [E, kinds, orders] counts,
        weighted by trust, and whether the query has each.
        """
        memories, device = self.memories, self.trust.device
        position, slot = memories.after(positions.before[:, 0])
        author = memories.author[memories.message[slot]]
        # The query is short, so each of its tokens is weighed at each position, match or not.
        lengths = np.array([len(query) for query in positions.queries])
        words, asked = np.concatenate(positions.queries), lengths[positions.reply]
        word = ranges((lengths.cumsum() - lengths)[positions.reply], asked)
        position = np.append(position, np.repeat(np.arange(len(asked)), asked))
        before = np.vstack([memories.before[slot], preceding(words, lengths)[word]])
        order = agreement(before, positions.before[position])
        tokens = np.append(memories.tokens[slot], words[word])
        cells, cell = np.unique(position * size + tokens, return_inverse=True)
        kind = np.append(memories.kinds[author], np.full(len(word), QUERY))
        bins = torch.tensor((cell * _KINDS + kind) * (_ORDERS + 1) + order, device=device)
        trust = F.pad(self.trust[torch.tensor(author)], (0, len(word)), value=1.0)
        exactly = trust.new_zeros(len(cells) * _KINDS * (_ORDERS + 1)).index_add(0, bins, trust)
        at_least = exactly.view(-1, _ORDERS + 1) @ trust.new_ones(_ORDERS + 1, _ORDERS + 1).tril()
        at_least = at_least.view(-1, _KINDS, _ORDERS + 1)
        in_query = at_least[:, QUERY, 0].clamp(max=1)
        return torch.tensor(cells, device=device), at_least[:, :, 1:], in_query


def agreement(before: Ints, other: Ints) -> Ints:
    """The length of two contexts' common suffix, row by row. A row is 3 tokens, latest first."""
    first, second, third = (before == other).T
    return first.astype(np.int64) + (first & second) + (first & second & third)


def _presence(count: Tensor) -> Tensor:
    """1 - exp(-count): a token gets no mass if unseen, and little if its authors are distrusted."""
    return -(-count).expm1()
