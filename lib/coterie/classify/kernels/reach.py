"""A user's reach: the labels that spreading has brought to them, from each of three distances.

It has a row for each of `DISTANCES`. A row holds the square root of each label's share of all that
arrived, and then a 1; or only zeros, if nothing arrived. It is stored as uint8.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from coterie.arrays.ragged import Ragged, as_array
from coterie.arrays.types import Array, Ints

DISTANCES = ("one hop", "two hops", "all hops")

FULL_SHARE = 255
"""The stored value that stands for 1."""


class Reach(NamedTuple):
    """What spreading brought to some users."""

    labels: Ints  # [n_spread]: which of the model's labels were spread
    shares: Array  # uint8 [n_users, n_distances, n_spread + 1]

    def take(self, rows: Ints) -> Reach:
        """Return the reach of the users at these positions."""
        return Reach(self.labels, self.shares[rows])


def read_reach(column: pa.Array | pa.ChunkedArray, n_labels: int) -> Array:
    """Unpack a binary column as uint8 [n_users, len(DISTANCES), n_labels + 1]. A null is zeros."""
    shape = (len(DISTANCES), n_labels + 1)
    filled = as_array(column.fill_null(bytes(shape[0] * shape[1])).cast(pa.large_binary()))
    return Ragged.from_binary(filled, np.dtype(np.uint8)).data.reshape(-1, *shape)
