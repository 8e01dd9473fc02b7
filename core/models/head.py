"""The paper's Transformer as a head on a frozen language model.

The encoder's input is the language model's states for the query, and the decoder's is those for the
reply so far. The decoder's output is added to the reply's states, and starts at zero: an untrained
head is the language model. `Head.forward` scores from stored states, and `Head.prefill` generates.
Shapes: S speakers, C classes of token (see `core.lm.states`).
"""

from collections.abc import Sequence
from copy import copy
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from scipy.sparse import csr_array
from torch import Tensor

from core.data.corpus import Corpus
from core.data.tokenizer import Example
from core.kernels.packing import Side, spans_of
from core.lm.states import EXTRA_CLASSES, Reader, open_reader
from core.lm.text import open_tokenizer
from core.models.aggregator import PROJECTION_START, SpeakerTable
from core.models.backbone import Backbone
from core.models.conditioning import ConditioningModule
from core.models.network import Decode, Output
from core.models.sampling import Unfinished
from core.models.transformer import Transformer
from core.models.weights import Extension, Inputs, Weights, matrix, norm
from core.settings import Config

# These were chosen on the validation newcomers of `plays`. Both kinds of bias depend on a token's
# share of the corpus: to say a rare word once tells much about a speaker, and a common one little.
_RAREST_RATE, _HALF_RATE_AT = 2000.0, 1 / 4000  # the learnt bias's learning rate, over α
_LEAST_GAIN, _RAREST_GAIN, _HALF_GAIN_AT = 0.2, 4.0, 1 / 30_000  # of the bias from h_s
_UNSURE = 1e-5  # smooths the calibration, whose ratio is unreliable for tokens rarer than this
_PSEUDOCOUNT = 0.2  # in the counts from which that bias is fitted
_RIDGE = 0.1  # of that regression, as a share of an input's mean square
_AT_ONCE = 256  # speakers in a chunk of that regression, as each has a vocabulary-long row


class FrozenStates(Backbone):
    """The backbone `pretrained`: a frozen language model, whose states are a head's inputs."""

    mean: Tensor  # of each dimension of the states
    spread: Tensor  # their standard deviation
    offset: Tensor  # [C]: on the logits, so that tokens are as frequent as in the corpus

    def __init__(self, corpus: Corpus, config: Config, saved: str, rng: torch.Generator) -> None:
        super().__init__(config, tokenizer := open_tokenizer(config.lm))
        self._reads = corpus, config.lm, config.vocabulary
        self.banned = tokenizer.banned
        reader = open_reader(*self._reads, torch.device("cpu"))
        self.width = reader.lm.output.in_features
        self.frozen_parameters = reader.lm.module.num_parameters()
        self.register_buffer("offset", torch.zeros(len(reader.common) + EXTRA_CLASSES))
        self.register_buffer("mean", torch.zeros(self.width))
        self.register_buffer("spread", torch.ones(self.width))

    @property
    def reader(self) -> Reader:
        return open_reader(*self._reads, self.mean.device)

    def calibrate(self, examples: Sequence[Example]) -> None:
        """Fit the states' mean and spread, and a logit offset to the corpus's token frequencies."""
        reader, readings = self.reader, self.reader.readings(examples)
        states = torch.cat([reading.states for reading in readings]).float()
        self.mean.copy_(states.mean(0))
        self.spread.copy_(states.std(0).clamp(min=1e-3))
        expected = torch.stack([reader.probabilities(each).sum(0) for each in readings]).sum(0)
        shares = (expected / expected.sum())[:-EXTRA_CLASSES].cpu()
        self.offset[:-EXTRA_CLASSES] = ((reader.shares + _UNSURE) / (shares + _UNSURE)).log()

    def standardized(self, states: Tensor) -> Tensor:
        """Standardise each dimension of the states, as a few are 100 times as large as the rest."""
        return (states - self.mean) / self.spread

    def embed(self, weights: Weights, ids: Tensor, owner: Tensor | None = None) -> Tensor:
        return norm(self.reader.lm.embed(ids).float())

    def classes(self, labels: Tensor) -> Tensor:
        return self.reader.classes[labels.cpu()].to(labels.device)


class Head(Transformer):
    """A small Transformer that corrects the language model's logits for the commonest tokens."""

    ta_rate = 0.05  # the TA biases the logits directly here, and diverges at the full α

    def __init__(
        self,
        backbone: Backbone,
        conditioning: type[ConditioningModule],
        config: Config,
        rng: torch.Generator,
    ) -> None:
        assert isinstance(backbone, FrozenStates)
        super().__init__(backbone, conditioning, config, rng)
        self._backbone = [backbone]  # in a list, or torch would store its tensors a second time
        self._speakers: list[SpeakerTable] = []
        self.source_in = matrix(rng, self.width, backbone.width)
        self.target_in = matrix(rng, self.width, backbone.width)
        self.out = matrix(rng, backbone.width, self.width, 0)
        self.words = Extension(bias=matrix(rng, len(self._reader.common) + EXTRA_CLASSES, 1, 0))

    def bias_by(self, speakers: SpeakerTable) -> None:
        """Let h_s bias the logits directly, by a map that is fitted to these speakers' vectors."""
        self._speakers = [speakers]

    def with_speaker_bias(self, weight: float) -> "Head":
        """A shallow copy of this head, whose logit bias from h_s is multiplied by `weight`."""
        weighted = copy(self)
        weighted.bias_map = weight * self.bias_map
        return weighted

    def forward(self, inputs: Inputs) -> Output:
        weights, batch, target = inputs.weights, inputs.batch, inputs.batch.target
        reader, width = self._reader, self._backbone[0].width
        readings = reader.readings([example for pairs in batch.examples for example in pairs])
        query_states = _in_rows(batch.source, [each.query_states for each in readings], width)
        states = _in_rows(target, [each.reply_states for each in readings], width)
        stored = _in_rows(target, [each.logits for each in readings], len(reader.stored_classes))

        standardized = self._backbone[0].standardized
        x = self._project(weights, self.source_in, batch.source, standardized(query_states))
        y = self._project(weights, self.target_in, target, standardized(states))
        y, kl = self.forward_from(inputs, x, y)
        change = weights.linear(self.out, y, target.spans) / self.width**0.5
        logits = reader.class_logits(states.to(y.dtype), change)
        bias = self._bias(inputs).to(logits.dtype)
        logits = logits.addmm_(F.one_hot(target.owner, len(bias)).to(bias), bias)
        stored_classes = reader.stored_classes.to(logits.device)
        return Output(logits.float().index_add_(1, stored_classes, stored), kl)

    def prefill(self, inputs: Inputs) -> Decode:
        """Encode the language model's states for the queries, and return the decoding step."""
        weights, source, backbone = inputs.weights, inputs.batch.source, self._backbone[0]
        query_states = _in_rows(source, inputs.query_states, backbone.width)
        x = self._project(weights, self.source_in, source, backbone.standardized(query_states))
        decode_from, bias, reader = self.prefill_from(inputs, x), self._bias(inputs), self._reader

        def decode(replies: Unfinished) -> Tensor:
            """The language model's logits for each reply's next token, plus the head's change."""
            assert replies.lm_output
            states, logits = replies.lm_output
            y = weights.linear(self.target_in, backbone.standardized(states).to(x.dtype))
            y = decode_from(replies, y + self.positions[replies.written.shape[1]].to(y))
            change = weights.linear(self.out, y) / self.width**0.5
            added = reader.logit_change(change.float()) + bias
            return logits.index_add(1, reader.common.to(logits.device), added[:, :-EXTRA_CLASSES])

        return decode

    @property
    def _reader(self) -> Reader:
        return self._backbone[0].reader

    def _project(self, weights: Weights, matrix: Tensor, side: Side, vectors: Tensor) -> Tensor:
        """Map a side's vectors from the language model's width to the head's, and add positions."""
        x = weights.linear(matrix, vectors.to(weights.values[matrix].dtype), side.spans)
        return x + self.positions.index_select(0, side.positions).to(x.dtype)

    def _embed(self, weights: Weights, *sides: Side) -> tuple[Tensor, ...]:
        """Embed retrieved replies by table lookup, to save a pass of the language model."""
        return tuple(
            self._project(weights, self.source_in, side, self.embed(weights, side.ids))
            for side in sides
        )

    def _bias(self, inputs: Inputs) -> Tensor:
        """Each speaker's logit bias, [S, C]: φ's own, plus the offset, plus that from h_s."""
        weights, key, speakers = inputs.weights, self.words["bias"], len(inputs.batch.examples)
        ones = weights.values[key].new_ones(speakers, 1)
        own = weights.linear(key, ones, spans_of([1] * speakers))
        bias = own.float() * self._rates + self._backbone[0].offset
        return bias if inputs.prefix is None else bias + inputs.prefix.float() @ self.bias_map

    @cached_property
    def _rates(self) -> Tensor:
        """A factor on each class's learnt bias, so that rare tokens' logits learn faster."""
        rates = (_RAREST_RATE / (1 + self._reader.shares / _HALF_RATE_AT)).sqrt()
        return F.pad(rates, (0, EXTRA_CLASSES)).to(self.out.device)

    @cached_property
    def bias_map(self) -> Tensor:
        """The matrix, [width, C], from the projected h_s to a logit bias. Fitted on first use."""
        reader, (table,) = self._reader, self._speakers
        fitted = fit_bias_map(table.vectors.detach().numpy(), reader.counts, _PSEUDOCOUNT)
        gains = _LEAST_GAIN + _RAREST_GAIN / (1 + reader.shares / _HALF_GAIN_AT)
        scaled = fitted * gains / (PROJECTION_START * table.first_gain)
        return F.pad(scaled, (0, EXTRA_CLASSES)).to(self.out.device)


def _in_rows(side: Side, parts: Sequence[Tensor], width: int) -> Tensor:
    """Copy each pair's vectors into its rows of a packed side. Padding rows are zero."""
    rows = torch.zeros(len(side.ids), width, device=side.ids.device)
    if parts:
        rows[side.pair < len(parts)] = torch.cat([*parts]).to(rows)
    return rows


def fit_bias_map(
    embeddings: NDArray[np.float32], counts: csr_array, pseudocount: float = 1
) -> Tensor:
    """Fit a linear map from a speaker's vector to the log-ratio of their counts to the expected.

    `embeddings` and the token `counts` have a row for each speaker, and a count is expected by the
    token's frequency among all speakers. The map is [width, tokens], by ridge regression.
    """
    h = torch.tensor(embeddings)
    sizes = torch.tensor(counts.sum(1), dtype=h.dtype)[:, None]
    usual = torch.tensor(counts.sum(0) + 1, dtype=h.dtype)
    usual /= usual.sum()
    weight = sizes.sqrt()  # a speaker who wrote more shows their habits more surely
    weighted = weight * h
    centred = weighted - weight * weighted.sum(0) / weight.sum()  # leaves out what all share
    moments = h.new_zeros(h.shape[1], len(usual))
    for part in (slice(at, at + _AT_ONCE) for at in range(0, len(h), _AT_ONCE)):
        said = torch.tensor(counts[part].toarray(), dtype=h.dtype)
        ratios = (said + pseudocount) / (sizes[part] * usual + pseudocount)
        moments += centred[part].T @ ratios.log()
    gram = weighted.T @ h
    ridge = (_RIDGE * gram.diag().mean() + 1e-6) * torch.eye(len(gram))
    return torch.linalg.solve(gram + ridge, moments)
