"""Multiplying users' dense rows by the normalised adjacency matrix, S = D^-½ A D^-½.

One product takes one round. Each user sends their row divided by √degree, and then adds up their
neighbours' messages. Messages are bfloat16, which halves their size and keeps float32's range.
Edges' weights play no part.
"""

import numpy as np
import pyarrow as pa

from coterie.arrays.lanes import N_LANES, aligned_zeros, broadcast, load_bfloat16_row, store_row
from coterie.arrays.prefetch import PREFETCH_DISTANCE, prefetch
from coterie.arrays.ragged import rows_from_arrow, rows_to_arrow
from coterie.arrays.threads import kernel
from coterie.arrays.types import Array, Floats, Ints
from coterie.graph.kernels.blocks import Block

_VALUES_PER_CACHE_LINE = 32


class Outbox:
    """The messages of a block's own users, which threads may fill in range by range."""

    def __init__(self, block: Block, n_columns: int) -> None:
        self._scales = block.degrees[block.own].astype(np.float32) ** -0.5
        self._rows = aligned_zeros(block.size, _padded(n_columns), np.uint16)

    def put(self, users: slice | Ints, rows: Floats) -> None:
        """Send these own users' rows, float32 [n_users, n_columns]. All others send zeros."""
        if isinstance(users, slice):
            users = np.arange(*users.indices(len(self._rows)))
        _round_messages(np.ascontiguousarray(rows), users, self._scales, self._rows)

    def to_arrow(self) -> pa.Array:
        """Return the messages, for a `StepResult`."""
        return rows_to_arrow(self._rows)


def message_bytes(n_columns: int) -> int:
    """Return the size of one user's message."""
    return 2 * _padded(n_columns)


def multiply(block: Block, messages: pa.Array, n_columns: int, users: slice) -> Floats:
    """Return these own users' rows of S times what was sent, as float32 [n_users, n_columns]."""
    panels = rows_from_arrow(messages, np.uint16).reshape(-1, N_LANES)
    panels.flags.writeable = False  # numba would compile the kernel again for a writable array
    scales = block.sampling_scale[users] * block.degrees[block.own][users] ** np.float32(-0.5)
    n_panels = _padded(n_columns) // N_LANES
    indptr = block.indptr[users.start : users.stop + 1]
    sums = _sum_neighbours(indptr, block.neighbours, panels, n_panels, scales.astype(np.float32))
    return sums.reshape(-1, n_panels * N_LANES)[:, :n_columns]


def _padded(n_columns: int) -> int:
    return -(-n_columns // N_LANES) * N_LANES


@kernel
def _round_messages(rows: Floats, users: Ints, scales: Floats, messages: Array) -> None:
    """Scale some users' rows, and write them to `messages` as bfloat16.

    Args:
        rows: float32 (n_users, n_columns).
        users: int64 (n_users,). The own user of each row.
        scales: float32 (n_own,). The factor for each own user's row.
        messages: uint16 (n_own, at least n_columns).
    """
    for row in range(len(users)):
        scale = scales[users[row]]
        message = messages[users[row]]
        for column in range(rows.shape[1]):
            bits = np.float32(rows[row, column] * scale).view(np.uint32)
            message[column] = (bits + (1 << 15)) >> 16  # the addition rounds to the nearest


@kernel
def _sum_neighbours(
    indptr: Ints, neighbours: Ints, panels: Array, n_panels: int, scales: Floats
) -> Floats:
    """Add up the messages of each user's neighbours. It writes no argument.

    Args:
        indptr: int64 (n_users + 1,). Where each user's adjacency entries start.
        neighbours: int32 (n_entries,). The known user at the other end of each entry.
        panels: bfloat16 as uint16 (n_known × n_panels, N_LANES). The messages, cut into panels.
        n_panels: The number of panels in a message.
        scales: float32 (n_users,). The factor for each user's sum.

    Returns:
        float32 (n_users × n_panels, N_LANES).
    """
    sums = np.empty((len(scales) * n_panels, N_LANES), np.float32)
    width = n_panels * N_LANES
    last_entry = len(neighbours) - 1
    for user in range(len(scales)):
        for panel in range(n_panels):
            total = broadcast(0)
            for entry in range(indptr[user], indptr[user + 1]):
                if panel == 0:
                    ahead = np.int64(neighbours[min(entry + PREFETCH_DISTANCE, last_entry)])
                    for offset in range(0, width, _VALUES_PER_CACHE_LINE):
                        prefetch(panels, ahead * width + offset, 1)
                row = np.int64(neighbours[entry]) * n_panels + panel
                total = total + load_bfloat16_row(panels, row)
            store_row(sums, user * n_panels + panel, total * broadcast(scales[user]))
    return sums
