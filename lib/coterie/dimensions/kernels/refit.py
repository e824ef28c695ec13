"""Where a refit starts: edges in the dimensions that they had, and new communities in new ones.

A newcomer has no edge that had a dimension. A settler is a newcomer at least half of whose
neighbours are newcomers too, so that no earlier dimension describes them.
"""

from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from coterie.arrays.types import Ints
from coterie.dimensions.kernels import kmeans, seeding
from coterie.graph.kernels.blocks import Block
from coterie.graph.kernels.rounds import Census, Exchange, Inbox, Outcome


def restart(
    exchange: Exchange, census: Census, k: int, most: int, seed: int
) -> tuple[kmeans.Assign, int, bool]:
    """The first assignment, the new k, and whether any edge is new.

    Settlers get new dimensions in proportion to their number, up to `most` dimensions in all.
    """
    new_ends = exchange.round(_announce_newcomers)["new_ends"]
    settlers = exchange.round(_attach_settlers)["settlers"] if new_ends else 0
    added = min(-(-k * settlers // census.users), most - k)
    if not added:
        return kmeans.from_earlier, k, bool(new_ends)
    seeding.seed_users(exchange, census, added, seed, settlers)
    return partial(kmeans.only_new, assign=partial(_from_seeds, first=k)), k + added, True


def _announce_newcomers(block: Block, inbox: Inbox) -> Outcome:
    assert block.earlier is not None
    is_new = block.earlier == kmeans.UNASSIGNED
    newcomers = np.logical_and.reduceat(is_new, block.starts[:-1])
    return Outcome(rows=pa.array(newcomers * np.uint8(1)), totals={"new_ends": int(is_new.sum())})


def _attach_settlers(block: Block, inbox: Inbox) -> Outcome:
    newcomers = inbox.rows.to_numpy()
    around = np.add.reduceat(newcomers[block.neighbours], block.starts[:-1], dtype=np.int64)
    settlers = np.flatnonzero(newcomers[block.own] * (2 * around >= np.diff(block.starts)))
    block = replace(block, attached={"settlers": pa.table({"user": settlers})})
    return Outcome(block=block, totals={"settlers": len(settlers)})


def _from_seeds(block: Block, inbox: Inbox, first: int) -> Ints:
    seeds, edges = inbox.rows.to_numpy().astype(np.int32), block.instances
    upper, lower = seeds[edges.upper], seeds[edges.lower]
    return np.where(np.maximum(upper, lower) < seeding.NO_SEED, first + upper, kmeans.UNASSIGNED)
