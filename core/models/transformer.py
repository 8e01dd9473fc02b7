"""The paper's network: an encoder-decoder Transformer.

It departs from Vaswani et al. in normalising before each block, which trains without a long
warm-up, and in having no biases or gains, so that every weight is a matrix.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from core.kernels.packing import Side
from core.models.attention import CrossAttention, KvCache, Rows, cross_attention, self_attention
from core.models.conditioning import Offset
from core.models.network import Decode, Network, Output
from core.models.sampling import Unfinished
from core.models.weights import Extension, Inputs, Weights, matrix, norm
from core.settings import Config

Linear = Callable[[Tensor, Tensor], Tensor]  # (a parameter, rows) to rows


class Layer(nn.Module):
    """A Transformer layer: self-attention, cross-attention if in a decoder, and feed-forward."""

    def __init__(self, width: int, decoder: bool, rng: torch.Generator) -> None:
        super().__init__()
        new = partial(matrix, rng)
        self.qkv, self.out = new(3 * width, width), new(width, width, 0.5)
        self.up, self.down = new(4 * width, width), new(width, 4 * width, 0.5)
        if decoder:
            self.cross_q, self.cross_kv = new(width, width), new(2 * width, width)
            self.cross_out = new(width, width, 0.5)
        self.wider: Extension | None = None

    def forward(
        self,
        x: Tensor,
        linear: Linear,
        attend_self: Rows,
        attend_source: Rows | None = None,
        drop: Rows = lambda x: x,
    ) -> Tensor:
        def block(x: Tensor, first: Tensor, middle: Rows, last: Tensor) -> Tensor:
            return linear(last, middle(linear(first, norm(x))))

        x = x + drop(block(x, self.qkv, attend_self, self.out))
        if attend_source:
            x = x + drop(block(x, self.cross_q, attend_source, self.cross_out))
        fed = block(x, self.up, torch.relu_, self.down)
        if self.wider:
            fed = fed + block(x, self.wider["up"], torch.relu_, self.wider["down"])
        return x + drop(fed)


class Transformer(Network):
    """The encoder-decoder. In its methods, `x` holds the queries' tokens and `y` the responses'."""

    positions: Tensor

    def build(self, config: Config, rng: torch.Generator) -> None:
        width, layers = self.width, config.layers
        self.encoder = nn.ModuleList(Layer(width, False, rng) for _ in range(layers))
        self.decoder = nn.ModuleList(Layer(width, True, rng) for _ in range(layers))
        rates = 1e4 ** -(torch.arange(0, width, 2) / width)
        angles = torch.arange(self.max_tokens)[:, None] * rates
        self.register_buffer("positions", torch.cat([angles.sin(), angles.cos()], 1), False)

    def widen(self, parameters: int, rng: torch.Generator) -> None:
        """Add about that many `parameters` as feed-forward units, which at first change nothing."""
        layers = [layer for layer in self.modules() if isinstance(layer, Layer)]
        units = max(1, round(parameters / (2 * self.width * len(layers))))
        for layer in layers:
            up, down = matrix(rng, units, self.width), matrix(rng, self.width, units, 0)
            layer.wider = Extension(up=up, down=down)

    def forward(self, inputs: Inputs) -> Output:
        x, y = self._embed(inputs.weights, inputs.batch.source, inputs.batch.target)
        return self.forward_from(inputs, x, y)

    def forward_from(self, inputs: Inputs, x: Tensor, y: Tensor) -> Output:
        """Run the encoder and the decoder on tokens that are embedded already."""
        target = inputs.batch.target
        encoded, (offset, kl) = self._encode_queries(inputs, x, y)
        if offset is not None:
            y = y + target.per_row(offset)
        linear = partial(inputs.weights.linear, spans=target.spans)
        past = self_attention(target, self.heads, causal=True)
        sources = self._attend_to(inputs, encoded, cross_attention)
        for layer, source in zip(self.decoder, sources, strict=True):
            y = layer(y, linear, past, source, partial(inputs.dropout, target))
        states = norm(self._last_block(inputs, cross_attention)(y))
        if kl is None:
            return Output(states)
        return Output(states, target.per_row(kl / kl.new_tensor(target.lengths)))

    def prefill(self, inputs: Inputs) -> Decode:
        decode_from = self.prefill_from(inputs, *self._embed(inputs.weights, inputs.batch.source))

        def decode(replies: Unfinished) -> Tensor:
            tokens = self.embed(inputs.weights, replies.tokens.to(self.positions.device))
            return decode_from(replies, self._at(self.positions[replies.written.shape[1]], tokens))

        return decode

    def prefill_from(self, inputs: Inputs, x: Tensor) -> Callable[[Unfinished, Tensor], Tensor]:
        """Encode embedded queries, and return the step from embedded tokens to decoder states."""
        encoded, (offset, _) = self._encode_queries(inputs, x, None)
        cache = KvCache(inputs.batch)
        pasts = [cache.self_attention(self.heads) for _ in self.decoder]
        sources = self._attend_to(inputs, encoded, cache.cross_attention)
        last_block = self._last_block(inputs, cache.cross_attention)

        def decode_from(replies: Unfinished, y: Tensor) -> Tensor:
            cache.keep(replies.numbers)
            if offset is not None:
                y = y + offset[replies.numbers]
            for layer, past, source in zip(self.decoder, pasts, sources, strict=True):
                y = layer(y, inputs.weights.linear, past, source)
            return norm(last_block(y))

        return decode_from

    def _embed(self, weights: Weights, *sides: Side) -> tuple[Tensor, ...]:
        """The vectors of each side's tokens, with their positions added."""
        # One lookup for both sides, as each lookup's gradient is as large as the whole table.
        ids, owner = torch.cat([s.ids for s in sides]), torch.cat([s.owner for s in sides])
        positions = self.positions.index_select(0, torch.cat([s.positions for s in sides]))
        x = self._at(positions, self.embed(weights, ids, owner))
        return x.split_with_sizes([len(side.ids) for side in sides])

    def _at(self, positions: Tensor, tokens: Tensor) -> Tensor:
        return positions.to(tokens.dtype).add(tokens, alpha=self.width**0.5)

    def _encode(self, inputs: Inputs, side: Side, x: Tensor) -> Tensor:
        linear = partial(inputs.weights.linear, spans=side.spans)
        within = self_attention(side, self.heads, causal=False)
        for layer in self.encoder:
            x = layer(x, linear, within, drop=partial(inputs.dropout, side))
        return norm(x)

    def _encode_queries(self, inputs: Inputs, x: Tensor, y: Tensor | None) -> tuple[Tensor, Offset]:
        """Encode the queries under the conditioning. Also returns its `Offset` for the decoder."""
        source = inputs.batch.source
        if inputs.prefix is None:
            return self._encode(inputs, source, x), Offset()
        speaker = (inputs.batch.per_pair(inputs.prefix) * self.width**0.5).to(x.dtype)
        encoded = self._encode(inputs, source, self.conditioning.encoder_input(x, source, speaker))
        return encoded, self.conditioning.decoder_offset(inputs, encoded, speaker, y)

    def _attend_to(self, inputs: Inputs, encoded: Tensor, attention: CrossAttention) -> list[Rows]:
        """Make each decoder layer's function for cross-attention to the encoded queries."""
        matrices = (layer.get_parameter("cross_kv") for layer in self.decoder)
        linear = partial(inputs.weights.linear, spans=inputs.batch.source.spans)
        return [attention(inputs.batch, self.heads, linear(each, encoded)) for each in matrices]

    def _last_block(self, inputs: Inputs, attention: CrossAttention) -> Rows:
        def encode(text: Side) -> Tensor:
            return self._encode(inputs, text, *self._embed(inputs.weights, text))

        return self.conditioning.last_block(inputs, encode, attention)
