"""Scaling one family of a source's features, so that their units do not matter.

There are two treatments. Sparse amounts, such as word counts or weights on dimensions, get rows of
unit length, as in TF-IDF. Other features may be in mixed units, so each column gets its own scale.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from coterie.arrays.reduction import rescale, smoothed_idf
from coterie.arrays.types import Floats, Ints
from coterie.fusion.kernels.packed import NEIGHBOUR_SUFFIXES, Matrix, SourceSchema

_UNIT_LENGTH_FAMILIES = ("dimensions", "circle_tags")
"""The families of `source_features` that are sparse amounts, however few features they have."""

_LOG_FAMILIES = ("demographics", "friends")
"""The families of `source_features` that hold long-tailed counts, and so are taken in logs."""

_UNSCALED_ENDINGS = ("words", *NEIGHBOUR_SUFFIXES)
"""How the names end of the families whose columns share one unit, and need no scale each."""

_MAX_NARROW_FEATURES = 128
"""Sparse, non-negative features are treated like words if there are more of them than this.

A lower limit would give unit-length rows to small tables of measurements, which erases their
magnitudes. A higher one would scale small vocabularies by column, which inflates rare words.
"""

_MAX_DENSE_FEATURES = 1024
"""The widest sparse matrix that is made dense to measure its columns' standard deviations.

The dense form gives the more accurate result, but takes memory for every user and feature.
"""

_MAX_STD_RATIO = 3.0
"""After scaling, each column's standard deviation is within this factor of the median one.

At 1 every column would be standardised, which amplifies those that are nearly constant. The larger
it is, the more a column in large units drowns out the others.
"""

_ROUNDING_STD_RATIO = 1e-7
"""A standard deviation below this share of the mean is only float32's rounding error."""

_ROUNDING_STD_IN_LOGS = 1e-12
"""A standard deviation of logs below this is only float64's rounding error."""


class Part(NamedTuple):
    """The fitted steps that turn one family of a source's features into columns of the model.

    A source without families is a single part. The steps apply in the order of the fields.

    Attributes:
        source: The index of the source.
        family: The name of the family, or "".
        first: The index, within the source, of the family's first feature.
        stop: The index just past its last feature.
        fill: [features]. Each feature's mean, which replaces empty values.
        logs: Whether each value x becomes sign(x) log(1 + |x|).
        unit: Whether rows are brought to unit length, once `scales` has been applied.
        scales: [features]. A factor for each feature.
        projection: [features, columns]. The SVD components that reduce a wide family, or None.
        centre: [columns]. The mean that the encoder subtracts from each column.
        gain: The factor with which the encoder gives this part its share of the source's variance.
    """

    source: int
    family: str
    first: int
    stop: int
    fill: Floats
    logs: bool
    unit: bool
    scales: Floats
    projection: Floats | None
    centre: Floats
    gain: float

    @property
    def n_features(self) -> int:
        """The number of features that go in."""
        return len(self.fill)

    @property
    def n_columns(self) -> int:
        """The number of columns that come out."""
        return len(self.centre)

    def transform(self, matrix: Matrix) -> Matrix:
        """Fill, scale and project [users, features]. It is not centred, so it can stay sparse."""
        matrix = _fill_empty(matrix, self.fill)
        if self.logs:
            matrix = _signed_log1p(matrix)
        matrix = rescale(matrix, self.scales, self.unit)
        if self.projection is None:
            return matrix
        return matrix @ self.projection


def fit_scaling(
    matrix: Matrix, schema: SourceSchema, source: int, family: str, first: int, stop: int
) -> Part:
    """Choose how to fill and scale one family, from a sample's [users, features] matrix of it.

    The part has no projection, and its `centre` and `gain` are placeholders. Those three depend on
    the other families, so `fit_encoder` sets them.
    """
    n_users, n_features = matrix.shape
    zero_filled = _fill_empty(matrix, np.zeros(n_features)).astype(np.float64, copy=False)
    n_empty = _count_empty(matrix)
    means = zero_filled.sum(axis=0) / np.maximum(n_users - n_empty, 1)

    unit_length = False
    logs = False
    if isinstance(zero_filled, csr_array) and n_users > 0:
        unit_length = _holds_sparse_amounts(zero_filled, schema, family)
        logs = family in _LOG_FAMILIES or (unit_length and _holds_integers(zero_filled))

    if unit_length and logs:
        scales = smoothed_idf(zero_filled)
    elif unit_length or n_users == 0 or family.endswith(_UNSCALED_ENDINGS):
        scales = np.ones(n_features)
    else:
        stds = _column_stds(matrix, zero_filled, means, logs)
        rounding_std = _ROUNDING_STD_IN_LOGS if logs else _ROUNDING_STD_RATIO * np.abs(means)
        scales = _scale_towards_median(stds, rounding_std)

    return Part(
        source=source,
        family=family,
        first=first,
        stop=stop,
        fill=means,
        logs=logs,
        unit=unit_length,
        scales=scales,
        projection=None,
        centre=means,
        gain=1.0,
    )


def to_dense(matrix: Matrix) -> Floats:
    """Return the matrix as a numpy array, without copying one that is dense already."""
    return matrix.toarray() if isinstance(matrix, csr_array) else matrix


def _holds_sparse_amounts(matrix: csr_array, schema: SourceSchema, family: str) -> bool:
    """Whether the features are known to be amounts of many things, or look like them."""
    if schema.has_families:
        if family in _UNIT_LENGTH_FAMILIES:
            return True
    elif schema.space_id:  # The source is a table of dimensions.
        return True
    n_users, n_features = matrix.shape
    is_wide = n_features > _MAX_NARROW_FEATURES
    is_mostly_zero = 2 * np.count_nonzero(matrix.data) < n_users * n_features
    return bool(is_wide and is_mostly_zero and matrix.data.min(initial=0) >= 0)


def _holds_integers(matrix: csr_array) -> bool:
    return bool((matrix.data == np.rint(matrix.data)).all())


def _column_stds(matrix: Matrix, zero_filled: Matrix, means: Floats, logs: bool) -> Floats:
    """Measure each feature's standard deviation, without making a wide sparse matrix dense."""
    n_users, n_features = matrix.shape
    if isinstance(zero_filled, csr_array) and n_features > _MAX_DENSE_FEATURES:
        mean_squares = (zero_filled * zero_filled).sum(axis=0) / n_users
        return np.sqrt(np.maximum(mean_squares - means**2, 0))
    filled = _fill_empty(matrix, means)
    if logs:
        filled = _signed_log1p(filled)
    return to_dense(filled).std(axis=0, dtype=np.float64)


def _scale_towards_median(stds: Floats, rounding_std: float | Floats) -> Floats:
    """Return factors that bring the median deviation to 1, and the others near it.

    A column that varies no more than `rounding_std` is constant, and gets 0.
    """
    varies = stds > rounding_std
    median = float(np.median(stds[varies])) if varies.any() else 1.0
    targets = np.clip(stds, median / _MAX_STD_RATIO, median * _MAX_STD_RATIO) / median
    return np.divide(targets, stds, where=varies, out=np.zeros(len(stds)))


def _count_empty(matrix: Matrix) -> Ints:
    """Count the NaNs in each column."""
    if isinstance(matrix, csr_array):
        return np.bincount(matrix.indices[np.isnan(matrix.data)], minlength=matrix.shape[1])
    return np.asarray(np.isnan(matrix).sum(axis=0))


def _fill_empty(matrix: Matrix, fill: Floats) -> Matrix:
    """Replace each NaN with its column's value in `fill`."""
    if isinstance(matrix, csr_array):
        data = matrix.data.astype(np.float64)
        gaps = np.flatnonzero(np.isnan(matrix.data))
        data[gaps] = fill[matrix.indices[gaps]]
        return csr_array((data, matrix.indices, matrix.indptr), matrix.shape)
    is_empty = np.isnan(matrix)
    return np.where(is_empty, fill, matrix) if is_empty.any() else matrix


def _signed_log1p(matrix: csr_array) -> csr_array:
    data = np.copysign(np.log1p(abs(matrix.data)), matrix.data)
    return csr_array((data, matrix.indices, matrix.indptr), matrix.shape)
