"""Node types and direction, as the kernels see them.

The kernels cluster plain undirected graphs. A richer graph is made plain beforehand, by putting a
character in front of each id (see `coterie.dimensions.nodes`). That prefix holds the node's code:

    code = 2 × type + side

Users are type 0. In a directed graph every node is split in two: side 0 has the edges by which it
follows, and side 1 those by which it is followed. Cluster j is then published as dimension 2j for
the followers and 2j + 1 for the followed. In an undirected graph the side is always 0.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from coterie.arrays.ragged import Ragged, as_array, indptr_from_lengths
from coterie.arrays.types import Ints
from coterie.graph.kernels.blocks import Block

FIRST_PREFIX = ord("0")
"""The code point of the prefix for code 0. The other codes follow it in order."""

_USER_TYPE = 0


class NodeLayout(NamedTuple):
    """How clusters of encoded nodes map to published dimensions.

    Attributes:
        k: The number of clusters.
        node_types: The types' names, with that of users first. It is empty if nodes have no types.
        n_sides: 2 if the graph is directed, and otherwise 1.
    """

    k: int
    node_types: tuple[str, ...] = ()
    n_sides: int = 1

    @property
    def is_encoded(self) -> bool:
        """Whether ids start with a prefix."""
        return bool(self.node_types) or self.n_sides > 1

    @property
    def n_dimensions(self) -> int:
        """The number of dimension ids that are published."""
        return self.k * self.n_sides

    def codes(self, block: Block) -> Ints:
        """Return the code of each of the block's own nodes, as int64 (n_own,)."""
        if not self.is_encoded:
            return np.zeros(block.size, np.int64)
        ids = block.ids[block.own].cast(pa.large_string())
        id_bytes = Ragged.from_binary(ids, np.dtype(np.uint8))
        prefixes = id_bytes.data[id_bytes.indptr[:-1]]
        return prefixes.astype(np.int64) - FIRST_PREFIX

    def count_users(self, rows: Ragged, codes: Ints) -> Ints:
        """Count the users in each dimension, given a row of clusters for each of `codes`."""
        dimensions = rows.data["dimension"]
        if self.is_encoded:
            item_codes = codes[rows.row_indices]
            dimensions = (dimensions * self.n_sides + item_codes % 2)[item_codes // 2 == _USER_TYPE]
        return np.bincount(dimensions, minlength=self.n_dimensions)

    def relabel(self, weights: Ragged, codes: Ints) -> None:
        """Renumber the rows of these nodes' weights from clusters to dimensions, in place."""
        if self.is_encoded:
            data = weights.data
            data["dimension"] = data["dimension"] * self.n_sides + codes[weights.row_indices] % 2
            # A node's two sides are joined later, and should then have unit length together.
            data["value"] /= self.n_sides**0.5

    def summary(self, sizes: Ints, members: Ints, users: Ints, top_nodes: pa.Table) -> pa.Table:
        """Build the table `dimensions`, with a row for each dimension that has edges.

        Args:
            sizes: The number of edges in each cluster.
            members: The number of users with an edge in each dimension.
            users: The number with a weight in each.
            top_nodes: Rows of group and user_id, best first. A group is code × k + cluster.
        """
        dimensions = np.arange(self.n_dimensions, dtype=np.int32)
        edges = sizes[dimensions // self.n_sides]
        columns = {
            "dimension": dimensions,
            "edges": edges,
            "members": members,
            "users": users,
            "top_users": self._top_ids(top_nodes, _USER_TYPE),
        }
        if self.n_sides > 1:
            columns["side"] = pa.array(["follower", "followed"]).take(dimensions % 2)
        if self.node_types:
            columns["top_members"] = self._top_ids_by_type(top_nodes)
        return pa.table(columns).filter(edges > 0)

    def _top_ids(self, top_nodes: pa.Table, node_type: int) -> pa.Array:
        """Return, for each dimension, the list of its top nodes of one type, without prefixes."""
        codes, clusters = np.divmod(top_nodes["group"].to_numpy(), self.k)
        dimensions = clusters * self.n_sides + codes % 2
        rows = np.flatnonzero(codes // 2 == node_type)
        rows = rows[np.argsort(dimensions[rows], kind="stable")]

        ids = as_array(top_nodes["user_id"]).take(rows)
        if self.is_encoded:
            ids = pc.utf8_slice_codeunits(ids, 1)
        offsets = indptr_from_lengths(np.bincount(dimensions[rows], minlength=self.n_dimensions))
        return pa.ListArray.from_arrays(offsets, ids)

    def _top_ids_by_type(self, top_nodes: pa.Table) -> pa.Array:
        """Return, for each dimension, a map from the name of each type to its top nodes."""
        n_types = len(self.node_types)
        lists = pa.concat_arrays([self._top_ids(top_nodes, i) for i in range(n_types)])
        # The lists are ordered by type and then dimension, and the maps need the reverse.
        dimensions, types = np.divmod(np.arange(self.n_dimensions * n_types), n_types)
        items = lists.take(types * self.n_dimensions + dimensions).cast(pa.list_(pa.string()))
        keys = pa.array(self.node_types).take(types)
        offsets = np.arange(self.n_dimensions + 1) * n_types
        return pa.MapArray.from_arrays(offsets, keys, items)
