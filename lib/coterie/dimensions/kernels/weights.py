"""From each user's edges per dimension to their weights, in two ways.

Both end in the table that `profiles` describes.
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

    def weigh(first: int, stop: int) -> Ragged:
        return Ragged(*_log_lifts(*propagation.lifts(block, first, stop, mixes, sizes, width)))

    return _profiles(block, len(sizes), over_rows(weigh, block.starts), chosen)


def _weigh_memberships(block: Block, inbox: Inbox, scales: Floats) -> Outcome:
    counts = Ragged.from_binary(inbox.kept, CELL)
    cells, users = counts.cells.copy(), counts.row_of_cell
    scaled = scales[cells["dimension"]]
    cells["value"] = scaled / np.bincount(users, scaled)[users]
    return _profiles(block, len(scales), [Ragged(counts.starts, cells)], block.keys[:0])


def _profiles(block: Block, k: int, parts: list[Ragged], chosen: Keys) -> Outcome:
    """The weights are the largest thing that a block holds, so their parts are never joined."""
    degrees = block.degrees[block.own]
    profiles = {
        "user_id": block.ids[block.own],
        "degree": degrees,
        "weights": pa.chunked_array(part.to_binary() for part in parts),
        "ties": landmarks.ties(block, chosen).to_binary(),
    }
    powers = np.log(degrees)[:, None] ** [1, 2]
    totals = {
        "members": sum(np.bincount(part.cells["dimension"], minlength=k) for part in parts),
        "log_degrees": np.rint(powers * FIXED_POINT).astype(np.int64).sum(axis=0),
    }
    return Outcome(totals=totals, tables={"profiles": pa.table(profiles)})


@kernel
def _log_lifts(starts: Ints, cells: Array) -> tuple[Ints, Array]:
    """Each row's positive logs at unit length, written over the lifts.

    Where no lift reaches 2, they are measured from half the largest, so that no row is empty.
    """
    ends = np.zeros(len(starts), np.int64)
    filled = 0
    for user in range(len(starts) - 1):
        floor, squares = np.float32(0), np.float32(0)
        for cell in cells[starts[user] : starts[user + 1]]:
            floor = max(floor, min(cell["value"] / np.float32(2), np.float32(1)))
        for cell in cells[starts[user] : starts[user + 1]]:
            if cell["value"] / floor > 1:
                weight = np.log(cell["value"] / floor)
                cells[filled]["dimension"], cells[filled]["value"] = cell["dimension"], weight
                squares += weight**2
                filled += 1
        for at in range(ends[user], filled):
            cells[at]["value"] /= np.sqrt(squares)
        ends[user + 1] = filled
    return ends, cells[:filled]
