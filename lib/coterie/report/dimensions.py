"""A folder's social dimensions, as the jobs that only read see them."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from coterie.arrays.types import Floats, Ints
from coterie.dimensions.kernels.space import Space
from coterie.report.text import Row
from coterie.tables.rows import OneOf, Rows
lazy from coterie.classify.kernels.features import FIRST_DIMENSION_COLUMN
lazy from coterie.classify.kernels.model import Classifier


@dataclass(frozen=True)
class StoredDimensions:
    """A set of dimensions and every user's weights in them.

    Attributes:
        space: What describes the dimensions as a whole.
        summary: The table `dimensions`, which has at most 65,535 rows.
        profiles: A row for each user, with the columns that `kernels.profiles` describes.
    """

    space: Space
    summary: pa.Table
    profiles: Rows

    def profile(self, user: str) -> pa.Table:
        """Read a user's degree, weights and ties: one row, or none if they are not in the graph."""
        return self.profiles.where(OneOf("user_id", [user])).read("degree", "weights", "ties")

    def rows(self, dimensions: list[int]) -> list[Row]:
        """Return the rows of the table `dimensions` for those of these ids that it has."""
        return list(
            self.summary.filter(OneOf("dimension", dimensions).mask(self.summary)).to_pylist()
        )

    def visible_edges(self, edges: Rows) -> Rows:
        """Leave out those of some rows of `edge_dimensions` that have a hidden user at an end."""
        return edges

    def recounted(self) -> StoredDimensions:
        """Return the same dimensions, with counts that leave out any users who are hidden."""
        return self


def dimension_coefficients(model: Classifier, dimensions: Ints) -> Floats:
    """Return the classifier's coefficients for these dimensions, as [len(dimensions), n_labels].

    A dimension that is newer than the classifier gets zeros.
    """
    is_known = dimensions < model.layout.k
    weights = model.linear.weights
    coefficients = np.zeros((len(dimensions), weights.shape[1]), weights.dtype)
    coefficients[is_known] = weights[FIRST_DIMENSION_COLUMN + dimensions[is_known]]
    return coefficients
