"""Lays out several speakers' pairs without padding.

Tokens lie end to end, a speaker at a time, which is all that a matrix product needs. Attention
needs a rectangle, so it gathers them into a grid in which each line holds as many whole pairs as
fit.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from zlib import crc32

import numpy as np
import torch
from torch import Tensor

from core.data.split import Ints
from core.data.tokenizer import START, Example
from core.data.tokens import ranges

# oneDNN compiles a kernel for each new shape of a bf16 product, at about ten times the cost of
# running it. Rounding sizes up with a few filler rows keeps the shapes few enough to stay cached.
_TILE, _BIG_TILE, _LINES = 16, 128, 4

Spans = tuple[slice, ...]  # each speaker's rows


@dataclass(frozen=True)
class Side:
    """The packed queries or responses of a batch: N token rows, and an R × L grid for attention."""

    ids: Tensor  # [N] the input tokens
    positions: Tensor  # [N]
    owner: Tensor  # [N] the speaker
    pair: Tensor  # [N]; one past the last pair for a filler row
    checksums: Tensor  # [N] of the pair's tokens on this side
    spans: Spans
    firsts: Tensor  # [pairs] the row at which each pair starts
    lengths: Ints  # [pairs]
    row_in_cell: Tensor  # [R, L]; a filler row where empty
    pair_in_cell: Tensor  # [R, L]; -1 where empty
    cell_of_row: Tensor  # [N] into the flattened grid; an empty cell for a filler row

    @property
    def runs(self) -> tuple[Ints, Ints]:
        """Each pair's first row, and its length."""
        return self.firsts.cpu().numpy(), self.lengths

    def mean(self, x: Tensor) -> Tensor:
        """The mean of each pair's rows of `x`."""
        precise = x.to(torch.promote_types(x.dtype, torch.float32))
        sums = precise.new_zeros(len(self.lengths) + 1, x.shape[1]).index_add(0, self.pair, precise)
        return (sums[:-1] / sums.new_tensor(self.lengths)[:, None]).to(x.dtype)

    def per_row(self, x: Tensor) -> Tensor:
        """Repeat each pair's row of `x` for each of its tokens. Filler rows get zeros."""
        return torch.cat([x, x.new_zeros(1, *x.shape[1:])]).index_select(0, self.pair)


@dataclass(frozen=True)
class Batch:
    """Several speakers' pairs, packed: their queries are the source, their responses the target."""

    source: Side
    target: Side
    labels: Tensor  # [N] the token to predict at each target row
    share: Tensor  # [N] each row's weight in the loss: 1 / its speaker's tokens, or 0 for filler
    examples: Sequence[Sequence[Example]]
    dtype: torch.dtype | None

    def per_pair(self, rows: Tensor) -> Tensor:
        """Repeat each speaker's row for each of their pairs.

        A pretraining batch is packed as one speaker, and may come with a row for each pair already.
        """
        if len(self.examples) == 1:
            return rows.expand(len(self.source.firsts), -1)
        return rows.index_select(0, self.source.owner[self.source.firsts])

    def with_queries(
        self, texts: Callable[[Example], Sequence[Ints]], max_tokens: int | None = None
    ) -> "Batch":
        """Repack the batch with each query replaced by START and the joined `texts(example)`.

        A new query is cut to `max_tokens`. The responses keep their rows.
        """

        def rewritten(example: Example) -> Example:
            return Example(np.concatenate([[START], *texts(example)])[:max_tokens], example.target)

        examples = [list(map(rewritten, pairs)) for pairs in self.examples]
        return pack(examples, self.labels.device, self.dtype)


def pack(
    speakers: Sequence[Sequence[Example]],
    device: torch.device | str = "cpu",
    dtype: torch.dtype | None = None,
) -> Batch:
    """Pack each speaker's pairs into one batch. For bf16, filler rows round up the row counts."""
    examples = [example for pairs in speakers for example in pairs]
    owners = np.repeat(np.arange(len(speakers)), [len(pairs) for pairs in speakers])
    lengths = np.array([[len(e.source), len(e.target)] for e in examples], np.int64).reshape(-1, 2)
    widths = _round_up(lengths.max(axis=0, initial=1), _TILE)
    lines, offsets = _fit_lines(lengths, widths)
    height = int(_round_up(lines.max(initial=0) + 2, _LINES))  # the last line is always empty

    def side(index: int, tokens: list[Ints]) -> tuple[Side, Ints]:
        cells = lines * widths[index] + offsets[:, index]
        grid, tiled = (height, widths[index]), dtype == torch.bfloat16
        return _side(tokens, owners, len(speakers), cells, grid, tiled, device)

    source, _ = side(0, [e.source for e in examples])
    target, rows = side(1, [np.append(START, e.target[:-1]) for e in examples])
    labels, share = np.zeros(len(target.ids), np.int64), np.zeros(len(target.ids))
    labels[rows] = _joined([e.target for e in examples])
    owner = np.repeat(owners, lengths[:, 1])
    share[rows] = 1 / np.bincount(owner)[owner]
    # Apple's GPUs have no float64, and only tests on the CPU need it.
    exact = torch.float64 if source.ids.is_cpu else torch.float32
    tensors = torch.tensor(labels, device=device), torch.tensor(share).to(device, exact)
    return Batch(source, target, *tensors, speakers, dtype)


def spans_of(counts: Sequence[int]) -> Spans:
    """Consecutive slices of these lengths: each speaker's rows, given how many each has."""
    return tuple(slice(*ends) for ends in pairwise(accumulate(counts, initial=0)))


def _side(
    tokens: list[Ints],
    owners: Ints,
    speakers: int,
    first_cells: Ints,
    grid: tuple[int, int],
    tiled: bool,
    device: torch.device | str,
) -> tuple[Side, Ints]:
    """Build a `Side` whose pairs begin at the grid's `first_cells`. Also gives its real rows."""
    lengths = np.array([len(t) for t in tokens], np.int64)
    pair = np.repeat(np.arange(len(tokens)), lengths)
    position = ranges(np.zeros_like(lengths), lengths)
    counts = np.bincount(owners[pair], minlength=speakers)
    tile, big_tile = (_TILE, _BIG_TILE) if tiled else (1, 1)
    sizes = _round_up(counts, tile)
    rows = ranges(sizes.cumsum() - sizes, counts)
    total = int(_round_up(max(sizes.sum(), len(pair) + 1), big_tile if sizes.sum() > 512 else tile))
    sizes[-1] += total - sizes.sum()
    cells = first_cells[pair] + position
    filler, size = int(np.setdiff1d(np.arange(total), rows, True)[0]), grid[0] * grid[1]

    def spread(values: Ints, at: Ints, size: int, blank: int = 0) -> Tensor:
        array = np.full(size, blank, np.int64)
        array[at] = values
        return torch.from_numpy(array).to(device)

    side = Side(
        ids=spread(_joined(tokens), rows, total),
        positions=spread(position, rows, total),
        owner=torch.from_numpy(np.repeat(np.arange(speakers), sizes)).to(device),
        pair=spread(pair, rows, total, blank=len(tokens)),
        checksums=spread(np.array([crc32(t.tobytes()) for t in tokens])[pair], rows, total),
        spans=spans_of(sizes.tolist()),
        firsts=torch.from_numpy(rows[position == 0]).to(device),
        lengths=lengths,
        row_in_cell=spread(rows, cells, size, blank=filler).view(grid),
        pair_in_cell=spread(pair, cells, size, blank=-1).view(grid),
        cell_of_row=spread(cells, rows, total, blank=size - 1),
    )
    return side, rows


def _fit_lines(lengths: Ints, widths: Ints) -> tuple[Ints, Ints]:
    """Give each pair a line in both sides' grids, and its offsets there, by first fit."""
    lines, offsets = np.zeros(len(lengths), np.int64), np.zeros_like(lengths)
    source_room, target_room = (np.full(len(lengths), width) for width in widths)
    for pair in np.argsort(-lengths.max(axis=1), kind="stable"):
        source, target = lengths[pair]
        line = lines[pair] = ((source_room >= source) & (target_room >= target)).argmax()
        offsets[pair] = widths[0] - source_room[line], widths[1] - target_room[line]
        source_room[line] -= source
        target_room[line] -= target
    return lines, offsets


def _round_up(size: Ints | np.integer | int, multiple: int) -> Ints:
    return -(-np.asarray(size) // multiple) * multiple


def _joined(arrays: list[Ints]) -> Ints:
    return np.concatenate([np.zeros(0, np.int64), *arrays])
