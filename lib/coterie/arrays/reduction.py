"""Steps that reduce a wide matrix, dense or sparse, to a few columns: scaling, IDF and SVD."""

import numpy as np
from scipy.sparse import csr_array, diags_array, safely_cast_index_arrays

# scikit-learn takes a second to import, and few of the tasks that import this module need it.
lazy from sklearn.cluster import kmeans_plusplus
lazy from sklearn.utils.extmath import randomized_svd

from coterie.arrays.types import Floats, Ints

_MIN_SQUARED_NORM = 1e-30
"""Stands in for the squared norm of a row of zeros, so that normalising leaves it at zero."""

_ROWS_PER_COMPONENT = 10
"""Asking fewer rows of each component keeps more detail, but also more noise."""

_MIN_COMPONENTS = 32
_MAX_COMPONENTS = 128
"""More components keep more detail, but the Gram matrices made of them grow as their square."""

_POWER_ITERATIONS = 4
"""Each iteration makes the randomised SVD more exact, and costs two passes over the matrix."""

_N_RANDOM_STATES = 2**32
"""scikit-learn takes only seeds below this."""


def rescale(rows: Floats | csr_array, scales: Floats, unit: bool) -> Floats | csr_array:
    """Multiply each column by its scale and then, if `unit`, scale each row to length 1."""
    if isinstance(rows, csr_array):
        scaled = rows.data * scales[rows.indices]
        rows = csr_array((scaled, rows.indices, rows.indptr), rows.shape, copy=True)
    else:
        rows = rows * scales
    if unit:
        squared_norms = np.maximum((rows * rows).sum(axis=1), _MIN_SQUARED_NORM)
        rows = diags_array(1 / np.sqrt(squared_norms)) @ rows
    return rows


def smoothed_idf(rows: csr_array) -> Floats:
    """Compute each column's inverse document frequency, as scikit-learn's `smooth_idf` does.

    It is 1 for a column that is non-zero in every row, and larger for rarer columns.
    """
    n_rows, n_columns = rows.shape
    document_frequency = np.bincount(rows.indices[rows.data != 0], minlength=n_columns)
    return np.asarray(1 + np.log((1 + n_rows) / (1 + document_frequency)))


def max_components(n_rows: int) -> int:
    """Return how many SVD components are worth estimating from this many rows."""
    return min(max(n_rows // _ROWS_PER_COMPONENT, _MIN_COMPONENTS), _MAX_COMPONENTS)


def diverse_rows(rows: Floats | csr_array, count: int, seed: int) -> Ints:
    """Pick the indices of `count` rows that point in different directions, by k-means++.

    If there are fewer than `count` rows, the indices repeat.
    """
    n_rows, n_columns = rows.shape
    unit_rows = csr_array(rescale(rows.astype(np.float64), np.ones(n_columns), unit=True))
    # scikit-learn takes only int32 indices.
    unit_rows.indices, unit_rows.indptr = safely_cast_index_arrays(unit_rows)
    random_state = seed % _N_RANDOM_STATES
    _, indices = kmeans_plusplus(unit_rows, min(count, n_rows), random_state=random_state)
    return np.resize(indices, count)


def svd_components(rows: Floats | csr_array, count: int, seed: int) -> Floats:
    """Return the leading right singular vectors, so that `rows @ result` is the truncated SVD.

    The result is [n_columns, count] float32, or narrower if the matrix has fewer rows or columns.
    """
    _, _, components = randomized_svd(
        rows.astype(np.float32),
        min(count, *rows.shape),
        n_iter=_POWER_ITERATIONS,
        random_state=seed % _N_RANDOM_STATES,
    )
    return np.ascontiguousarray(components.T)
