"""A spectral embedding of the landmarks, which gives the classifier more features.

The landmarks are the graph's best-connected nodes, and a user's "ties" are their row of the
adjacency matrix, cut to the landmarks' columns. Social dimensions keep a user's strong
affiliations and lose the many faint ones. The mean direction of the user's landmarks in an
embedding restores them.

The embedding is a truncated SVD of the ties, so landmarks with the same followers lie close
together. It needs only a bounded sample of the users, and works with direction and kinds of node.
"""

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array, diags_array

from coterie.arrays.batches import Batches
from coterie.arrays.hashing import hash_ids, hash_uniform, sort_by_id_hash
from coterie.arrays.packing import Payload
from coterie.arrays.threads import parallel_map
from coterie.arrays.types import Floats
from coterie.dimensions.kernels.profiles import to_csr
from coterie.dimensions.kernels.space import Space

MAX_USERS = 100_000
MAX_TIES = 4_000_000
"""The sample has at most about this many users, and this many ties between them. A larger one
places rarely followed landmarks better, and takes more of one task's time and memory."""

N_COMPONENTS = 128
"""More keep finer groups, but each is a dense feature column, which slows training."""

OVERSAMPLES = 16
"""Extra vectors that the solver carries. More make the last wanted ones converge sooner."""

N_ITERATIONS = 5
"""More iterations give more exact vectors, which a classifier does not need."""

_USERS_PER_COMPONENT = 10
"""A small graph gets one component for this many users. With fewer users each, it fits noise."""

_RANK_TOLERANCE = 1e-7
"""A Gram matrix's eigenvalues below this share of its largest are float32 rounding."""


def is_applicable(space: Space) -> bool:
    """Return whether the graph has landmarks, and enough users to embed them."""
    return len(space.landmarks) > 0 and space.users >= 2 * _USERS_PER_COMPONENT


def sampling_rate(space: Space) -> float:
    """Return the share of the users whose ties are embedded."""
    return min(1, MAX_USERS / space.users, MAX_TIES / (2 * space.edges))


def sample_profiles(batches: Batches, rate: float) -> Batches:
    """Keep a share of the profiles, chosen by the hash of `user_id`."""
    for batch in batches:
        yield batch.filter(hash_uniform(hash_ids(batch["user_id"]), 0, "embedding") < rate)


def embed(profiles: pa.Table, n_landmarks: int) -> Payload:
    """Compute the "coordinates", float32 [n_landmarks, up to 128], from user_id and ties."""
    ties = to_csr(sort_by_id_hash(profiles)["ties"], n_landmarks)
    if not ties.nnz:
        return {"coordinates": None}
    ties.data[:] = 1
    # Adding the mean to each degree keeps small groups that barely touch the rest of the graph
    # from taking the leading vectors.
    user_scales, landmark_scales = (
        (degrees + degrees.mean()) ** np.float32(-0.5) for degrees in (ties.sum(1), ties.sum(0))
    )
    matrix = csr_array(diags_array(user_scales) @ ties @ diags_array(landmark_scales))

    n_components = min(N_COMPONENTS, max(len(profiles) // _USERS_PER_COMPONENT, 1))
    # The first vector only follows degree, so one more is found and it is dropped.
    values, vectors = right_singular_vectors(matrix, n_components + 1)
    coordinates = (landmark_scales[:, None] * vectors * values)[:, 1:]
    return {"coordinates": np.ascontiguousarray(coordinates) if coordinates.size else None}


def right_singular_vectors(matrix: csr_array, n_components: int) -> tuple[Floats, Floats]:
    """Find the largest singular values of a float32 matrix, and their vectors, roughly.

    Returns values [n_components], largest first, and vectors [n_columns, n_components]; there are
    fewer if the matrix has a lower rank. This is the randomised subspace iteration of
    scikit-learn's `randomized_svd`, but it orthogonalises only the short side, by a Gram matrix.
    `benchmarks/handwritten.py` compares them.
    """
    n_columns = matrix.shape[1]
    transposed = csr_array(matrix.T)

    def times_gram(vectors: Floats) -> Floats:
        panels = np.array_split(vectors, min(4, vectors.shape[1]), axis=1)
        return np.hstack(parallel_map(lambda panel: transposed @ (matrix @ panel), panels))

    n_vectors = min(n_components + OVERSAMPLES, n_columns)
    vectors = np.random.default_rng(0).standard_normal((n_columns, n_vectors), np.float32)
    for _ in range(N_ITERATIONS):
        vectors = _orthonormalize(times_gram(vectors))
    vectors = _orthonormalize(vectors)  # The second pass mends the rounding of the first.
    # Rayleigh-Ritz: the best estimates of eigenpairs within the span, smallest first.
    squares, rotation = np.linalg.eigh(vectors.T @ times_gram(vectors))
    largest = np.arange(len(squares))[::-1][:n_components]
    return np.sqrt(np.maximum(squares[largest], 0)), vectors @ rotation[:, largest]


def _orthonormalize(vectors: Floats) -> Floats:
    """Return an orthonormal basis of the columns' span, from their small Gram matrix."""
    values, rotation = np.linalg.eigh((vectors.T @ vectors).astype(np.float64))
    is_significant = values > _RANK_TOLERANCE * values[-1]
    whitening = rotation[:, is_significant] / np.sqrt(values[is_significant])
    return np.asarray(vectors @ whitening.astype(np.float32))
