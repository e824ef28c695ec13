"""Seeds for the edge k-means: clusters of users in a smoothed random projection of the graph.

Random columns are multiplied again and again by D^-½ A D^-½ + `LAZINESS` I, without their
√degree component, which leaves them in the span of the graph's leading eigenvectors. A row
travels as 64 bytes and a scale.
"""

from functools import partial

import numpy as np
import pyarrow as pa

from coterie.arrays.hashing import draw, uniform
from coterie.arrays.prefetch import AHEAD, prefetch
from coterie.arrays.ragged import records_from_arrow, records_to_arrow, whole
from coterie.arrays.threads import kernel, over_rows
from coterie.arrays.types import Array, Floats, Ints
from coterie.dimensions.kernels import spherical
from coterie.graph.kernels.blocks import Block
from coterie.graph.kernels.rounds import Census, Exchange, Inbox, Outcome
from coterie.graph.kernels.totals import shortlist

COLUMNS = 64
LAZINESS = 0.3
SAMPLE_PER_SEED = 32
MOST_SAMPLED = 131_072

ROW = np.dtype([("levels", np.int8, COLUMNS), ("scale", np.float32)])
"""A row divided by the root of its user's degree, so that receivers only have to add."""

_POINT = np.dtype([("levels", np.int8, COLUMNS)])
_FIXED_POINT = 2.0**20


def seed_users(exchange: Exchange, census: Census, k: int, rounds: int, seed: int) -> None:
    """Leave the cluster of every user, one of at most k, in their neighbours' inboxes."""
    mean = np.zeros(COLUMNS, np.float32)
    for done in range(rounds):
        totals = exchange.round(partial(_smooth, mean=mean, seed=seed, last=done == rounds - 1))
        mean = (totals["moment"] / (_FIXED_POINT * 2 * census.edges)).astype(np.float32)
    share = min(SAMPLE_PER_SEED * k, MOST_SAMPLED) / census.users
    sample = exchange.round(partial(_sample, mean=mean, share=share, seed=seed))["sample"]["rows"]
    points = records_from_arrow(whole(sample["point"]), _POINT)["levels"]
    exchange.round(partial(_join_nearest, centres=spherical.fit_centres(points, k)))


def _smooth(block: Block, inbox: Inbox, mean: Floats, seed: int, last: bool) -> Outcome:
    rows = _random_rows(block, seed) if inbox.rows is None else records_from_arrow(inbox.rows, ROW)
    rows.flags.writeable = False
    smoothed = np.empty(block.size, ROW)
    moments = over_rows(
        lambda first, stop: _multiply(
            first, stop, block.first, block.starts, block.neighbours, block.degrees, rows, mean,
            smoothed,
        ),
        block.starts,
    )  # fmt: skip
    packed, totals = records_to_arrow(smoothed), {"moment": np.sum(moments, axis=0)}
    return Outcome(kept=packed, totals=totals) if last else Outcome(rows=packed, totals=totals)


def _random_rows(block: Block, seed: int) -> Array:
    """Every block draws the same start for a user, so the first round needs no messages."""
    rows = np.empty(len(block.keys), ROW)
    for column in range(0, COLUMNS, 8):
        bits = draw(block.keys, seed, f"column {column}")
        rows["levels"][:, column : column + 8] = bits.view(np.int8).reshape(-1, 8) | 1
    rows["scale"] = 1 / np.sqrt(block.degrees)
    return rows


def _sample(block: Block, inbox: Inbox, mean: Floats, share: float, seed: int) -> Outcome:
    rows = records_from_arrow(inbox.kept, ROW)
    unit = np.empty(block.size, _POINT)

    def normalise(first: int, stop: int) -> None:
        part = rows[first:stop]
        unit["levels"][first:stop] = spherical.to_points(
            part["levels"] * part["scale"][:, None] - mean
        )

    over_rows(normalise, block.starts)
    points, luck = records_to_arrow(unit), uniform(block.keys[block.own], seed, "sample")
    sample = pa.table({"luck": luck, "point": points}).filter(luck < share)
    return Outcome(kept=points, totals={"sample": shortlist(sample, MOST_SAMPLED)})


def _join_nearest(block: Block, inbox: Inbox, centres: Array) -> Outcome:
    points = records_from_arrow(inbox.kept, _POINT)["levels"]
    return Outcome(rows=pa.array(spherical.nearest(points, centres).astype(np.uint16)))


@kernel
def _multiply(
    first: int,
    stop: int,
    offset: int,
    starts: Ints,
    neighbours: Ints,
    degrees: Ints,
    rows: Array,
    mean: Floats,
    smoothed: Array,
) -> Ints:
    """Fill `smoothed[first:stop]`, and return its degree-weighted sum in fixed point.

    With rows divided by √degree, the product is the neighbours' mean plus a share of the own row,
    and the √degree component is the degree-weighted mean of all rows.
    """
    moment = np.zeros(COLUMNS, np.int64)
    total = np.empty(COLUMNS, np.float32)
    for user in range(first, stop):
        total[:] = 0
        for entry in range(starts[user], starts[user + 1]):
            prefetch(rows, neighbours[min(entry + AHEAD, len(neighbours) - 1)], 2)
            row = rows[neighbours[entry]]
            scale, levels = row["scale"], row["levels"]
            for column in range(COLUMNS):
                total[column] += scale * np.float32(levels[column])
        own, count = rows[offset + user], np.float32(starts[user + 1] - starts[user])
        largest = np.float32(1e-30)
        for column in range(COLUMNS):
            around = total[column] / count - mean[column]
            here = own["scale"] * np.float32(own["levels"][column]) - mean[column]
            total[column] = around + np.float32(LAZINESS) * here
        for column in range(COLUMNS):
            largest = max(largest, abs(total[column]))
        scale, out = largest / np.float32(127), smoothed[user]
        out["scale"] = scale
        weight = np.float64(scale) * degrees[offset + user] * _FIXED_POINT
        for column in range(COLUMNS):
            level = np.rint(total[column] / scale)
            out["levels"][column] = np.int8(level)
            moment[column] += np.int64(level * weight)
    return moment
