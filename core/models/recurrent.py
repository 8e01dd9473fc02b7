"""Recurrent baselines: a GRU language model, and five ways to condition it on the conversation.

RLM, RLMT and the DCGMs are from Sordoni et al. 2015, and SDEN is from Bapna et al. 2017.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from core.data.split import Ints
from core.data.tokenizer import START, Example
from core.kernels.packing import Batch, Side, pack
from core.models.attention import CrossAttention, KvCache, Rows, cross_attention
from core.models.network import Decode, Network, Output
from core.models.sampling import Unfinished
from core.models.weights import Extension, Inputs, Weights, matrix, norm
from core.settings import Config


class Gru(nn.Module):
    """A GRU over packed rows, which is given its weights at each call.

    `nn.GRU` owns its weights, and on packed input its backward pass is quadratic in the length.
    """

    def __init__(self, inputs: int, size: int, rng: torch.Generator) -> None:
        super().__init__()
        self.size = size
        self.input, self.recurrent = matrix(rng, 3 * size, inputs), matrix(rng, 3 * size, size)

    def step(self, weights: Weights, gates: Tensor, state: Tensor) -> Tensor:
        """The next state. `gates` is the input, already multiplied by `self.input`."""
        parts = [2 * self.size, self.size]
        both, new = gates.split(parts, 1)
        past_both, past_new = weights.linear(self.recurrent, state).split(parts, 1)
        reset, keep = (both + past_both).sigmoid().chunk(2, 1)
        return new.addcmul(reset, past_new).tanh().lerp(state, keep)

    def forward(
        self,
        weights: Weights,
        gates: Tensor,
        firsts: Ints,
        lengths: Ints,
        state: Tensor | None = None,
        backward: bool = False,
    ) -> tuple[Tensor, Tensor]:
        """Run the GRU over sequences that begin at the rows `firsts`, from `state` or from zeros.

        `gates` is as in `step`. Returns the state at each row, and each sequence's final state.
        """
        # Longest first, so that the sequences which go on are always the leading ones.
        order = np.argsort(-lengths, kind="stable")
        time, rank = np.nonzero(np.arange(lengths.max())[:, None] < lengths[order])
        ends = (firsts + lengths - 1, firsts)
        start, end = ends if backward else ends[::-1]
        rows = start[order[rank]] + (-time if backward else time)

        def index(rows: Ints) -> Tensor:
            return torch.tensor(rows, device=gates.device)

        h = gates.new_zeros(len(order), self.size) if state is None else state[index(order)]
        by_time = []
        for now in gates.index_select(0, index(rows)).split(np.bincount(time).tolist()):
            by_time.append(h := self.step(weights, now, h[: len(now)]))
        states = h.new_zeros(len(gates), self.size).index_copy(0, index(rows), torch.cat(by_time))
        return states, states.index_select(0, index(end))


class BiGru(nn.Module):
    def __init__(self, inputs: int, size: int, rng: torch.Generator) -> None:
        super().__init__()
        self.ahead, self.back = Gru(inputs, size, rng), Gru(inputs, size, rng)

    def forward(
        self, weights: Weights, x: Tensor, firsts: Ints, lengths: Ints
    ) -> tuple[Tensor, Tensor]:
        """The state at each row, and each sequence's final state, both directions concatenated."""
        ahead, back = (
            gru(weights, weights.linear(gru.input, x), firsts, lengths, backward=gru is self.back)
            for gru in (self.ahead, self.back)
        )
        return torch.cat([ahead[0], back[0]], 1), torch.cat([ahead[1], back[1]], 1)


class Context(NamedTuple):
    """What conditions a recurrent decoder on the conversation, with a row for each pair."""

    state: Tensor | None = None  # its first state, if not zero
    offset: Tensor | None = None  # added to its gates at every step


class Rlm(Network):
    """RLM, a GRU that sees the response alone. Subclasses override `_context` or `_output`."""

    def build(self, config: Config, rng: torch.Generator) -> None:
        self.decoder = Gru(self.width, 2 * self.width, rng)
        self.out = matrix(rng, self.width, self.decoder.size)

    def forward(self, inputs: Inputs) -> Output:
        weights, target = inputs.weights, inputs.batch.target
        state, offset = self._context(inputs)
        gates = weights.linear(self.decoder.input, self._embed(inputs, target))
        if offset is not None:
            gates = gates + target.per_row(offset)
        states = inputs.dropout(target, self.decoder(weights, gates, *target.runs, state)[0])
        return Output(self._output(inputs, cross_attention)(states))

    def prefill(self, inputs: Inputs) -> Decode:
        weights, cache = inputs.weights, KvCache(inputs.batch)
        state, offset = self._context(inputs)
        output = self._output(inputs, cache.cross_attention)
        if state is None:
            shape = len(inputs.batch.source.firsts), self.decoder.size
            state = weights.values[self.out].new_zeros(shape)
        states = cache.add(state)

        def decode(replies: Unfinished) -> Tensor:
            cache.keep(replies.numbers)
            words = self.embed(weights, replies.tokens.to(self.out.device)) * self.width**0.5
            gates = weights.linear(self.decoder.input, words)
            if offset is not None:
                gates = gates + offset[replies.numbers]
            states[0] = self.decoder.step(weights, gates, states[0])
            return output(states[0])

        return decode

    def _context(self, inputs: Inputs) -> Context:
        return Context()

    def _output(self, inputs: Inputs, attention: CrossAttention) -> Rows:
        """Make the function from the GRU's states to those that the backbone turns into logits."""
        return lambda states: norm(inputs.weights.linear(self.out, states))

    def _embed(self, inputs: Inputs, side: Side) -> Tensor:
        return inputs.dropout(side, self.embed(inputs.weights, side.ids) * self.width**0.5)


class Seq2Seq(Rlm):
    """Seq2Seq, which attends to a BiGRU's encoding of the query, as in Luong et al. 2015."""

    def build(self, config: Config, rng: torch.Generator) -> None:
        super().build(config, rng)
        new, width = partial(matrix, rng), self.width
        self.encoder = BiGru(width, width, rng)
        self.cross_q, self.cross_kv = new(width, 2 * width), new(2 * width, 2 * width)
        self.cross_out = new(width, width)

    def _output(self, inputs: Inputs, attention: CrossAttention) -> Rows:
        linear, source = inputs.weights.linear, inputs.batch.source
        encoded, _ = self.encoder(inputs.weights, self._embed(inputs, source), *source.runs)
        keys_values = linear(self.cross_kv, inputs.dropout(source, encoded))
        attend = attention(inputs.batch, self.heads, keys_values)

        def output(states: Tensor) -> Tensor:
            attended = attend(linear(self.cross_q, states))
            return norm(linear(self.out, states) + linear(self.cross_out, attended))

        return output


class Rlmt(Rlm):
    """RLMT, whose one GRU reads the earlier turns, the query and the response, each after START."""

    def _context(self, inputs: Inputs) -> Context:
        def turns(example: Example) -> list[Ints]:
            return [*(np.append(turn, START) for turn in example.context), example.source[1:]]

        weights, side = inputs.weights, inputs.batch.with_queries(turns).source
        gates = weights.linear(self.decoder.input, self._embed(inputs, side))
        return Context(state=self.decoder(weights, gates, *side.runs)[1])


class Dcgm1(Rlm):
    """DCGM-I: one bag of words of the earlier turns and query goes through an MLP to the gates."""

    _bags = 1

    def build(self, config: Config, rng: torch.Generator) -> None:
        super().build(config, rng)
        size = self.decoder.size
        hidden = matrix(rng, size, self._bags * self.width)
        self.net = Extension(hidden=hidden, steer=matrix(rng, 3 * size, size, 0.01))

    def _sides(self, batch: Batch) -> list[Side]:
        return [batch.with_queries(lambda example: [*example.context, example.source[1:]]).source]

    def _context(self, inputs: Inputs) -> Context:
        bags = [norm(side.mean(self._embed(inputs, side))) for side in self._sides(inputs.batch)]
        hidden = inputs.weights.linear(self.net["hidden"], torch.cat(bags, 1)).tanh()
        return Context(offset=inputs.weights.linear(self.net["steer"], hidden))


class Dcgm2(Dcgm1):
    """DCGM-II: DCGM-I with two bags, the earlier turns and the query, which share the embedding."""

    _bags = 2

    def _sides(self, batch: Batch) -> list[Side]:
        return [batch.with_queries(lambda example: example.context).source, batch.source]


class Sden(Rlm):
    """SDEN: a BiGRU over the earlier turns' encodings, each joined with the query's."""

    def build(self, config: Config, rng: torch.Generator) -> None:
        super().build(config, rng)
        width = self.width
        self.encoder = BiGru(width, width, rng)
        join, steer = matrix(rng, 2 * width, 4 * width), matrix(rng, 6 * width, 2 * width, 0.01)
        self.session = Extension(join=join, steer=steer, gru=BiGru(2 * width, width, rng))

    def _context(self, inputs: Inputs) -> Context:
        weights, batch = inputs.weights, inputs.batch

        def encode(side: Side) -> Tensor:
            _, last = self.encoder(weights, self._embed(inputs, side), *side.runs)
            return norm(last)

        # Without earlier turns, an empty one stands in, so that the query is still encoded.
        pasts = [e.context or (e.source[:0],) for pairs in batch.examples for e in pairs]
        turns = [Example.cut(turn, turn[:0], self.max_tokens) for past in pasts for turn in past]
        counts, device = np.array(list(map(len, pasts))), batch.labels.device
        messages = encode(batch.source).repeat_interleave(torch.tensor(counts, device=device), 0)
        both = torch.cat([encode(pack([turns], device, batch.dtype).source), messages], 1)
        # Centred, as a GRU without biases could not subtract the sigmoid's mean of 0.5 itself.
        joined = 4 * (weights.linear(self.session["join"], both).sigmoid() - 0.5)
        _, last = self.session["gru"](weights, joined, counts.cumsum() - counts, counts)
        return Context(offset=weights.linear(self.session["steer"], last))
