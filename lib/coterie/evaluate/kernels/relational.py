"""Baselines that work on the whole graph, held in one task as a sparse adjacency matrix."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array, diags_array
from scipy.sparse.linalg import LinearOperator, eigsh

from coterie.arrays.ragged import as_array
from coterie.arrays.types import Bools, Floats, Ints
from coterie.errors import CoterieError
from coterie.graph.kernels import blocks

_MAX_SWEEPS = 100
"""A sweep carries labels one edge further, so more reach remoter users, for a pass each."""

_VOTE_TOLERANCE = 1e-3
"""Voting stops when no belief moves by this much. Less gives more exact beliefs in more sweeps."""

_STEP_DECAY = 0.99
"""Each sweep's step is this share of the last one's, as in the paper, so that the beliefs on a
bipartite graph do not swing for ever. Faster decay may freeze them before they settle."""

_SPREADING_ALPHA = 0.8
_SPREADING_ROUNDS = 12
"""The usual values. A higher α carries labels further, and needs more rounds to settle."""

_MIN_SPARSE_USERS = 1000
"""Smaller graphs get a dense eigensolver, which is exact and can return every vector, but whose
time grows with the cube of the users."""


class WholeGraph(NamedTuple):
    """A graph that is held as the only block of one, and where some users are in it."""

    block: blocks.Block
    rows: Ints  # each user's index in the block

    @staticmethod
    def of(edges: pa.Table, user_ids: pa.ChunkedArray) -> WholeGraph:
        """Build the graph of these edges, and find the users in it."""
        block, _ = blocks.build_block(edges, 0, 1)
        rows = pc.index_in(as_array(user_ids).cast(block.ids.type), block.ids)
        if rows.null_count:
            raise CoterieError(
                "The table edge_dimensions lacks some users of the dimensions, as it may after a "
                "RESTORE or a DELETE. Run update --refit first."
            )
        return WholeGraph(block, rows.to_numpy())

    def adjacency(self) -> csr_array:
        """Return the symmetric 0/1 adjacency matrix."""
        data = np.ones(len(self.block.neighbours), np.float32)
        shape = (self.block.size, self.block.size)
        return csr_array((data, self.block.neighbours.copy(), self.block.indptr.copy()), shape)


def label_spreading(adjacency: csr_array, labelled_rows: Ints, truth: Bools) -> Floats:
    """Spread labels as Zhou et al. (2004) do, and return each one's share at each user.

    The arguments and the result are as in `neighbour_votes`. A user whom no label reaches gets the
    base rates.
    """
    scaling = diags_array(adjacency.sum(axis=1) ** np.float32(-0.5))
    normalised = scaling @ adjacency @ scaling
    known = np.zeros((adjacency.shape[0], truth.shape[1] + 1), np.float32)
    known[labelled_rows] = np.c_[truth, np.ones(len(truth))]
    spread = known
    for _ in range(_SPREADING_ROUNDS):
        spread = (1 - _SPREADING_ALPHA) * known + _SPREADING_ALPHA * (normalised @ spread)
    spread = spread + 1e-12 * known[labelled_rows].mean(axis=0)
    return np.asarray(spread[:, :-1] / spread[:, -1:])


def modularity_vectors(adjacency: csr_array, n_components: int) -> Floats:
    """Return the leading eigenvectors of the modularity matrix, [n_users, n_components].

    This is ModMax (Tang and Liu, KDD 2009). The matrix is A - ddᵀ/2m, for degrees d and m edges,
    and the vector with the largest eigenvalue comes first.
    """
    adjacency = adjacency.astype(np.float64)
    n_users = adjacency.shape[0]
    degrees = adjacency.sum(axis=1)
    degree_shares = degrees / degrees.sum()

    def multiply(vector: Floats) -> Floats:
        """Multiply by the modularity matrix, which is dense, without forming it."""
        return np.asarray(adjacency @ vector - degrees * (degree_shares @ vector))

    if n_users < _MIN_SPARSE_USERS:
        _, vectors = np.linalg.eigh(adjacency.toarray() - np.outer(degrees, degree_shares))
    else:
        modularity = LinearOperator(adjacency.shape, multiply, dtype=np.float64)
        start = np.random.default_rng(0).normal(size=n_users)
        _, vectors = eigsh(modularity, n_components, which="LA", v0=start, tol=1e-4)
    return np.asarray(vectors[:, ::-1][:, :n_components])


def neighbour_votes(adjacency: csr_array, labelled_rows: Ints, truth: Bools) -> Floats:
    """Spread labels by moving each unlabelled user's beliefs to the mean of their neighbours'.

    This is wvRN with relaxation labelling (Macskassy and Provost 2007). `truth`,
    [n_labelled, n_labels], holds the labels of `labelled_rows`, which stay fixed; everyone else
    starts at the labels' base rates. Returns float32 [n_users, n_labels], between 0 and 1.
    """
    n_users = adjacency.shape[0]
    beliefs = np.tile(truth.mean(axis=0, dtype=np.float32), (n_users, 1))
    beliefs[labelled_rows] = truth
    unlabelled_rows = np.setdiff1d(np.arange(n_users), labelled_rows)
    neighbours = adjacency[unlabelled_rows]
    degrees = neighbours.sum(axis=1)[:, None]

    for sweep in range(_MAX_SWEEPS):
        gaps = neighbours @ beliefs / degrees - beliefs[unlabelled_rows]
        steps = gaps * np.float32(_STEP_DECAY**sweep)
        beliefs[unlabelled_rows] += steps
        if np.abs(steps).max(initial=0) < _VOTE_TOLERANCE:
            break
    return beliefs
