"""A memory that adds to a model's odds for the next token, from the messages it has read.

A token w gets mass from the model, and from each kind of author in two ways. A *habit* is mass for
having used w at all, and an *echo* is mass for having used it after the tokens just written.
Small networks turn counts into these masses, so the memory needs no pass over the messages, and
works over any model. The masses add up, so each one's share of a token is known exactly.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from core.data.memories import FRIEND, QUERY, Memories, preceding
from core.data.split import Ints
from core.data.tokenizer import Example
from core.data.tokens import ranges
from core.models.backbone import matrix

_KINDS = QUERY + 1
_ORDERS = 3  # an echo agrees with the last one, two or three tokens
_HIDDEN = 32
_POWER = 0.6  # of the model's odds in a memory's mass: they say whether a token fits here at all


class _Network(nn.Module):
    def __init__(self, inputs: int, outputs: int, rng: torch.Generator) -> None:
        super().__init__()
        self.first = matrix(rng, _HIDDEN, inputs + 1)
        self.last = matrix(rng, outputs, _HIDDEN, 0.1)

    def forward(self, *features: Tensor) -> Tensor:
        x = torch.column_stack(features)
        hidden = F.silu(F.linear(x, self.first[:, 1:], self.first[:, 0]))
        return F.linear(hidden, self.last).clamp(max=20)


class MemoryHead(nn.Module):
    def __init__(self, rng: torch.Generator) -> None:
        super().__init__()
        self.trust = _Network(6, 1, rng)
        self.habit = _Network(3 * QUERY + 1, 1 + QUERY, rng)
        self.echo = _Network(_KINDS * (2 * _ORDERS - 1) + QUERY + 4, _KINDS, rng)

    def forward(self, memories: Memories) -> "Memory":
        """All that does not depend on the query."""
        device = self.trust.first.device
        usual = torch.tensor(memories.usual, device=device)
        cells = memories.author[memories.message] * len(usual) + memories.tokens
        counts = np.bincount(cells, minlength=len(memories.kinds) * len(usual))
        by_author = torch.from_numpy(counts).to(usual).view(-1, len(usual))
        kinds = torch.tensor(memories.kinds, device=device)
        trust = self._trust(by_author, kinds, usual)
        by_kind = (by_author.T @ (F.one_hot(kinds, QUERY) * trust[:, None])).contiguous()
        expected = usual[:, None] * by_kind.sum(0)
        surprise = ((by_kind + 0.3) / (expected + 0.3)).log()
        rarity = usual.log() / 3 + 3
        found = self.habit(surprise, by_kind.log1p() / 2, expected.log1p() / 2, rarity)
        habits = (found[:, 1:] - 5).exp() * _present(by_kind)
        return Memory(self, memories, trust, found[:, 0].exp(), habits, surprise, rarity)

    def _trust(self, counts: Tensor, kinds: Tensor, usual: Tensor) -> Tensor:
        """A weight for each author, by how like the newcomer's and the friends' their words are."""
        sizes = counts.sum(1, True)
        odd = F.normalize(((counts + 1) / (sizes * usual + 1)).log().clamp(min=0))
        friend = (kinds == FRIEND).to(counts)
        like_friends = F.cosine_similarity(odd, friend @ odd - friend[:, None] * odd)
        like = 10 * torch.column_stack([odd @ odd[:2].T, like_friends]) - 1
        found = self.trust(like, sizes.log1p() - 6, friend, friend.sum().log1p().expand_as(friend))
        return torch.where(kinds < FRIEND, 1.0, found[:, 0].sigmoid())


@dataclass(frozen=True)
class Places:
    """T places in some replies, at each of which the next token is wanted."""

    before: Ints  # [T, 3], as in `preceding`
    reply: Ints  # [T]
    queries: Sequence[Ints]  # of each reply

    @classmethod
    def along(cls, examples: Sequence[Example]) -> "Places":
        """Every place in their responses."""
        lengths = np.array([len(example.target) for example in examples])
        before = preceding(np.concatenate([example.target for example in examples]), lengths)
        reply = np.repeat(np.arange(len(examples)), lengths)
        return cls(before, reply, [example.source[1:] for example in examples])


@dataclass(frozen=True)
class Masses:
    model: Tensor  # [T, vocabulary]
    fit: Tensor  # [T, vocabulary]; times a habit, it is that habit's mass
    cells: Tensor  # [E] into the flattened [T, vocabulary]
    echoes: Tensor  # [E, kinds]


@dataclass(frozen=True, eq=False)
class Memory:
    """One speaker's."""

    head: MemoryHead
    memories: Memories
    trust: Tensor  # [authors]
    kept: Tensor  # [vocabulary] times the model's odds
    habits: Tensor  # [vocabulary, kinds]
    surprise: Tensor  # [vocabulary, kinds] the log of how much more than usual it was said
    rarity: Tensor  # [vocabulary]
    sharpness: float = 1.0  # times the model's logits
    blend: Callable[[Tensor, Ints], Tensor] | None = None  # as in `Phrases`

    def log_odds(self, logits: Tensor, places: Places) -> Tensor:
        """[T, vocabulary], not normalised."""
        return self._total(self.masses(logits, places)).clamp(min=1e-30).log()

    def losses(self, logits: Tensor, places: Places, labels: Tensor) -> Tensor:
        total = self._total(self.masses(logits, places))
        return total.sum(1).log() - total.gather(1, labels[:, None])[:, 0].clamp(min=1e-30).log()

    def _total(self, masses: Masses) -> Tensor:
        total = torch.addcmul(masses.model, masses.fit, self.habits.sum(1))
        return total.flatten().index_add_(0, masses.cells, masses.echoes.sum(1)).view_as(total)

    def masses(self, logits: Tensor, places: Places) -> Masses:
        log_p, size = (self.sharpness * logits.float()).log_softmax(1), logits.shape[1]
        if self.blend:
            log_p = self.blend(log_p, places.before)
        cells, counts, asked = self._matches(places, size)
        place, token = cells // size, cells % size
        totals = counts.new_zeros(len(log_p), _KINDS, _ORDERS).index_add(0, place, counts)
        likely = log_p.flatten()[cells]
        previous = torch.tensor(places.before[:, 0], device=cells.device)
        found = self.head.echo(
            counts.flatten(1).log1p(),
            (totals[:, :, :-1].flatten(1).log1p() / 3).index_select(0, place),
            self.surprise.index_select(0, token),
            asked,
            likely / 3 + 2,
            self.rarity[token],
            torch.where(previous < 0, 4, self.rarity[previous])[place],
        )
        evidence = counts[:, :, 0] + F.pad(asked[:, None], (QUERY, 0))
        echoes = (found + _POWER * likely[:, None] - 5).exp() * _present(evidence)
        return Masses(log_p.exp() * self.kept, (_POWER * log_p).exp(), cells, echoes)

    def _matches(self, places: Places, size: int) -> tuple[Tensor, Tensor, Tensor]:
        """The cells that have an echo, their counts [E, kinds, orders], and if the query has it."""
        memories, device = self.memories, self.trust.device
        place, slot = memories.after(places.before[:, 0])
        author = memories.author[memories.message[slot]]
        # The query is short, so each of its tokens is weighed at each place, echo or not.
        lengths = np.array([len(query) for query in places.queries])
        words = np.concatenate(places.queries)
        word = ranges((lengths.cumsum() - lengths)[places.reply], lengths[places.reply])
        place = np.append(place, np.repeat(np.arange(len(places.reply)), lengths[places.reply]))
        before = np.vstack([memories.before[slot], preceding(words, lengths)[word]])
        order = agreement(before, places.before[place])
        tokens = np.append(memories.tokens[slot], words[word])
        cells, cell = np.unique(place * size + tokens, return_inverse=True)
        kind = np.append(memories.kinds[author], np.full(len(word), QUERY))
        where = torch.tensor((cell * _KINDS + kind) * (_ORDERS + 1) + order, device=device)
        weights = F.pad(self.trust[torch.tensor(author)], (0, len(word)), value=1.0)
        exactly = weights.new_zeros(len(cells) * _KINDS * (_ORDERS + 1)).index_add(
            0, where, weights
        )
        at_least = exactly.view(-1, _ORDERS + 1) @ weights.new_ones(_ORDERS + 1, _ORDERS + 1).tril()
        at_least = at_least.view(-1, _KINDS, _ORDERS + 1)
        asked = at_least[:, QUERY, 0].clamp(max=1)
        return torch.tensor(cells, device=device), at_least[:, :, 1:], asked


def agreement(before: Ints, other: Ints) -> Ints:
    """In how many of their last tokens, in a row, two contexts agree."""
    first, second, third = (before == other).T
    return first.astype(np.int64) + (first & second) + (first & second & third)


def _present(count: Tensor) -> Tensor:
    """Nothing for a token that was never said, and little if only by a distrusted author."""
    return -(-count).expm1()
