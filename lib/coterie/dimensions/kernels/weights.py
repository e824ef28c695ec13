"""From each user's edges per dimension to their weights, in two ways.

Both end in a table of profiles, one row per user: user_id, degree, dimensions, weights, landmarks
and ties. The last four are lists that go in pairs.
"""

from functools import partial

import numpy as np
import pyarrow as pa

from coterie.arrays.ragged import Ragged
from coterie.arrays.threads import kernel, over_rows
from coterie.arrays.types import Array, Floats, Ints, Keys
from coterie.dimensions.kernels import landmarks, propagation
from coterie.dimensions.kernels.kmeans import CELL
from coterie.dimensions.kernels.propagation import SHARE
from coterie.graph.kernels.blocks import Block
from coterie.graph.kernels.rounds import Exchange, Inbox, Outcome
from coterie.graph.kernels.totals import Totals

OWN_PARTS = (1 / 2, 1 / 3, 1 / 7)
"""With F the users' shares and P = D⁻¹A, these blends and a last hop give ½PF + P²F + P³F + P⁴F."""

FIXED_POINT = 2.0**16

Rows = tuple[Ints, Ints, Floats]
"""Some users' starts, dimensions and weights."""


def propagated(exchange: Exchange, sizes: Ints, width: int) -> Totals:
    """Weigh a dimension by the log of how much more a user's surroundings hold it than the graph.

    Dividing by the dimension's size is the papers' regularisation on communities.
    """
    chosen = exchange.round(_send_shares)["landmarks"]["rows"]
    for own_part in OWN_PARTS:
        exchange.round(partial(_blend, own_part=own_part, k=len(sizes)))
    keys = chosen["key"].to_numpy()
    totals = exchange.round(partial(_weigh_lifts, sizes=sizes, width=width, chosen=keys))
    return totals | {"landmarks": chosen["user_id"]}


def memberships(exchange: Exchange, sizes: Ints, size_exponent: float) -> Totals:
    """The paper's weights: 1 for any edge in a dimension, times size^-exponent, summing to 1."""
    scales = np.maximum(sizes, 1) ** -float(size_exponent)
    return exchange.round(partial(_weigh_memberships, scales=scales))


def _send_shares(block: Block, inbox: Inbox) -> Outcome:
    counts = Ragged.from_binary(inbox.kept, CELL)
    shares = propagation.narrow(counts._replace(cells=np.require(counts.cells, requirements="W")))
    rows = shares.to_binary()
    return Outcome(rows=rows, kept=rows, totals={"landmarks": landmarks.nominate(block)})


def _blend(block: Block, inbox: Inbox, own_part: float, k: int) -> Outcome:
    mixes, own = Ragged.from_binary(inbox.rows, SHARE), Ragged.from_binary(inbox.kept, SHARE)
    blended = propagation.blend(block, mixes, own, own_part, k)
    return Outcome(rows=blended.to_binary(), kept=inbox.kept)


def _weigh_lifts(block: Block, inbox: Inbox, sizes: Ints, width: int, chosen: Keys) -> Outcome:
    mixes = Ragged.from_binary(inbox.rows, SHARE)

    def weigh(first: int, stop: int) -> Rows:
        return _log_lifts(*propagation.lifts(block, first, stop, mixes, sizes, width))

    return _profiles(block, len(sizes), over_rows(weigh, block.starts), chosen)


def _weigh_memberships(block: Block, inbox: Inbox, scales: Floats) -> Outcome:
    counts = Ragged.from_binary(inbox.kept, CELL)
    dimensions, users = counts.cells["dimension"].astype(np.int32), counts.row_of_cell
    weights = scales[dimensions] / np.bincount(users, scales[dimensions])[users]
    rows = counts.starts, dimensions, weights.astype(np.float32)
    return _profiles(block, len(scales), [rows], block.keys[:0])


def _profiles(block: Block, k: int, parts: list[Rows], chosen: Keys) -> Outcome:
    """The weights are the largest thing that a block holds, so their parts are never joined."""
    degrees, (marks, ties) = block.degrees[block.own], landmarks.ties(block, chosen)
    profiles = {
        "user_id": block.ids[block.own],
        "degree": degrees,
        "dimensions": pa.chunked_array(Ragged(part[0], part[1]).to_lists() for part in parts),
        "weights": pa.chunked_array(Ragged(part[0], part[2]).to_lists() for part in parts),
        "landmarks": marks.to_lists(),
        "ties": ties.to_lists(),
    }
    powers = np.log(degrees)[:, None] ** [1, 2]
    totals = {
        "members": sum(np.bincount(dimensions, minlength=k) for _, dimensions, _ in parts),
        "log_degrees": np.rint(powers * FIXED_POINT).astype(np.int64).sum(axis=0),
    }
    return Outcome(totals=totals, tables={"profiles": pa.table(profiles)})


@kernel
def _log_lifts(starts: Ints, cells: Array) -> Rows:
    """Each row's positive logs at unit length.

    Where no lift reaches 2, they are measured from half the largest, so that no row is empty.
    """
    ends = np.zeros(len(starts), np.int64)
    dimensions, weights = np.empty(len(cells), np.int32), np.empty(len(cells), np.float32)
    filled = 0
    for user in range(len(starts) - 1):
        floor, squares = np.float32(0), np.float32(0)
        for cell in cells[starts[user] : starts[user + 1]]:
            floor = max(floor, min(cell["value"] / np.float32(2), np.float32(1)))
        for cell in cells[starts[user] : starts[user + 1]]:
            if cell["value"] / floor > 1:
                dimensions[filled] = cell["dimension"]
                weights[filled] = np.log(cell["value"] / floor)
                squares += weights[filled] ** 2
                filled += 1
        for at in range(ends[user], filled):
            weights[at] /= np.sqrt(squares)
        ends[user + 1] = filled
    return ends, dimensions[:filled], weights[:filled]
