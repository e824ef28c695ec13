"""Sparse propagation: each user's mix of dimensions, blended with their neighbours' mixes.

A mix sums to 1 and travels as its `WIDTH` largest shares, 3 bytes each. A share's byte is the top
of its float32: 16 steps to each doubling, from 2⁻¹⁶ to 1.
"""

import numpy as np

from coterie.arrays.ragged import Ragged
from coterie.arrays.threads import kernel, over_rows
from coterie.arrays.types import Array, Floats, Ints
from coterie.dimensions.kernels.kmeans import CELL
from coterie.graph.kernels.blocks import Block

WIDTH = 32
SHARE = np.dtype([("dimension", np.uint16), ("level", np.uint8)])

_STEP_BITS = 19
_LOWEST = (int(np.float32(1).view(np.int32)) >> _STEP_BITS) - 255
_SHARES = ((np.arange(256, dtype=np.int32) + _LOWEST) << _STEP_BITS).view(np.float32)


def narrow(rows: Ragged) -> Ragged:
    """Rows of `CELL`s as mixes."""
    parts = over_rows(lambda first, stop: _narrow(first, stop, *rows), rows.starts)
    return Ragged.stack(parts)


def blend(block: Block, mixes: Ragged, own: Ragged, own_part: float, k: int) -> Ragged:
    """Mixes made of `own_part` of each user's `own` mix and, for the rest, their neighbours'."""

    def blend_range(first: int, stop: int) -> tuple[Ints, Array]:
        rows = _average(block, first, stop, mixes, own, own_part, np.ones(k, np.float32), WIDTH)
        return _narrow(0, stop - first, *rows)

    return Ragged.stack(over_rows(blend_range, block.starts))


def lifts(block: Block, mixes: Ragged, sizes: Ints, width: int) -> Ragged:
    """Up to `width` `CELL`s of the neighbours' mean share over the dimension's share of edges."""
    scales = (sizes.sum() / np.maximum(sizes, 1)).astype(np.float32)

    def lift_range(first: int, stop: int) -> tuple[Ints, Array]:
        rows = _average(block, first, stop, mixes, mixes, 0.0, scales, width)
        return rows.lengths, rows.cells

    return Ragged.stack(over_rows(lift_range, block.starts))


def _average(
    block: Block,
    first: int,
    stop: int,
    mixes: Ragged,
    own: Ragged,
    own_part: float,
    scales: Floats,
    width: int,
) -> Ragged:
    mixes.cells.flags.writeable = own.cells.flags.writeable = False
    starts = block.starts[first : stop + 1]
    own_starts = own.starts[first : stop + 1]
    return Ragged(
        *_gather(starts, block.neighbours, *mixes, own_starts, own.cells, own_part, scales, width)
    )


@kernel
def _gather(
    starts: Ints,
    neighbours: Ints,
    mix_starts: Ints,
    mixes: Array,
    own_starts: Ints,
    own: Array,
    own_part: float,
    scales: Floats,
    width: int,
) -> tuple[Ints, Array]:
    users, k = len(starts) - 1, len(scales)
    room = min(users * width, (starts[-1] - starts[0] + users) * WIDTH) + 1
    ends, cells = np.zeros(users + 1, np.int64), np.empty(room, CELL)
    sums, seen = np.zeros(k, np.float32), np.empty(k + 1, np.uint16)
    row, tally = np.empty(k, CELL), np.zeros(256, np.int32)
    for user in range(users):
        count = np.uint64(0)
        for other in neighbours[starts[user] : starts[user + 1]]:
            for at in range(np.uint64(mix_starts[other]), np.uint64(mix_starts[other + 1])):
                dimension = mixes[at]["dimension"]
                seen[count] = dimension
                count += np.uint64(sums[dimension] == 0)
                sums[dimension] += _SHARES[mixes[at]["level"]]
        degree = starts[user + 1] - starts[user]
        if own_part:
            weight = np.float32(degree * own_part / (1 - own_part))
            for share in own[own_starts[user] : own_starts[user + 1]]:
                seen[count] = share["dimension"]
                count += np.uint64(sums[share["dimension"]] == 0)
                sums[share["dimension"]] += weight * _SHARES[share["level"]]
        mean = np.float32((1 - own_part) / degree)
        for at in range(count):
            dimension = seen[at]
            row[at]["dimension"] = dimension
            row[at]["value"] = sums[dimension] * scales[dimension] * mean
            sums[dimension] = 0
        ends[user + 1] = ends[user] + _largest(row[:count], width, tally, cells[ends[user] :])
    return ends, cells[: ends[-1]]


@kernel
def _largest(row: Array, width: int, tally: Ints, out: Array) -> int:
    """Copy the `width` largest cells to `out`, which has room for one more, in linear time.

    Values within one step (6% at most) tie, and the earlier cell wins.
    """
    top = np.int32(0)
    for at in range(len(row)):
        top = max(top, np.float32(row[at]["value"]).view(np.int32) >> _STEP_BITS)
    cut, spare = 256, 0
    if len(row) > width:
        for at in range(len(row)):
            tally[np.uint8(_steps_below(top, row[at]["value"]))] += 1
        cut, spare = 0, width
        while tally[cut] < spare:
            spare -= tally[cut]
            cut += 1
        tally[:] = 0
    count = np.uint64(0)
    for at in range(len(row)):
        steps = _steps_below(top, row[at]["value"])
        out[count]["dimension"], out[count]["value"] = row[at]["dimension"], row[at]["value"]
        spare -= steps == cut
        count += np.uint64((steps < cut) | ((steps == cut) & (spare >= 0)))
    return int(count)


@kernel
def _steps_below(top: np.int32, value: float) -> int:
    return min(int(top) - int(np.float32(value).view(np.int32) >> _STEP_BITS), 255)


@kernel
def _narrow(first: int, stop: int, starts: Ints, cells: Array) -> tuple[Ints, Array]:
    lengths = np.empty(stop - first, np.int32)
    shares = np.empty(starts[stop] - starts[first], SHARE)
    kept, tally = np.empty(WIDTH + 1, CELL), np.zeros(256, np.int32)
    filled = 0
    for user in range(first, stop):
        count = _largest(cells[starts[user] : starts[user + 1]], WIDTH, tally, kept)
        total = np.float32(0)
        for cell in kept[:count]:
            total += cell["value"]
        for cell in kept[:count]:
            bits = np.float32(cell["value"] / total).view(np.int32) + (1 << _STEP_BITS - 1)
            shares[filled]["dimension"] = cell["dimension"]
            shares[filled]["level"] = max((bits >> _STEP_BITS) - _LOWEST, 0)
            filled += 1
        lengths[user - first] = count
    return lengths, shares[:filled]
