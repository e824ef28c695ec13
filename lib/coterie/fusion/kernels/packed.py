"""The layout in which each user's row of a source is packed into one binary value.

Spark then joins and stores one column per source, however many features the source has.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from coterie.arrays.ragged import Ragged, as_array
from coterie.arrays.types import Floats
from coterie.dimensions.kernels.profiles import to_csr

MAX_FEATURES = 1 << 16
"""The most features that a sparse source keeps.

A larger vocabulary keeps rarer features, but the driver holds it and every task receives it.
"""

NEIGHBOUR_SUFFIXES = (" of neighbours", " further away")
"""A graph's family that averages another source is named after that source, with one of these."""

type Matrix = Floats | csr_array
"""A dense or sparse [users, features] matrix, in which NaN stands for an empty value."""


class SourceSchema(NamedTuple):
    """The features of one source, and the way in which their values are packed.

    Attributes:
        name: The name that the user gave to the source.
        features: The names of the features, in the order of the unpacked matrix's columns.
        is_dense: Whether a packed row is one float32 per feature, rather than a `SPARSE_ENTRY`
            (index and value) for each feature that the user has.
        has_families: Whether the features are grouped and named `family:name`, as those in
            `source_features` are. Each family is then scaled and reduced separately.
        space_id: For features that were learnt, such as dimensions, an id that changes whenever
            they change meaning.
    """

    name: str
    features: list[str]
    is_dense: bool = False
    has_families: bool = False
    space_id: str | None = None

    def family(self, feature: str) -> str:
        """Return a feature's family, which is "" in a source that has no families."""
        return feature.split(":")[0] if self.has_families else ""

    def averaged_source(self, family: str) -> str | None:
        """If a family averages another source over this graph, return the name of that source."""
        for suffix in NEIGHBOUR_SUFFIXES:
            if family.endswith(suffix):
                return family.removesuffix(suffix)
        return None

    @property
    def n_own_features(self) -> int:
        """The number of features before those that average other sources, if there are any."""
        ranges = self.family_ranges()
        starts = (start for family, start, _ in ranges if self.averaged_source(family) is not None)
        return next(starts, len(self.features))

    def family_ranges(self) -> Iterator[tuple[str, int, int]]:
        """Yield each family's name, with the start and stop of its features' indices."""
        start = 0
        for family, features in groupby(self.features, self.family):
            stop = start + len(list(features))
            yield family, start, stop
            start = stop

    def unpack(self, column: pa.Array | pa.ChunkedArray) -> Matrix:
        """Unpack a binary column into a matrix, with a row for each value that is not null."""
        packed = as_array(column.drop_null().cast(pa.large_binary()))
        shape = (len(packed), len(self.features))
        if len(packed) == 0:
            return np.empty(shape) if self.is_dense else csr_array(shape)
        if self.is_dense:
            return Ragged.from_binary(packed, np.dtype(np.float32)).data.reshape(shape)
        return to_csr(packed, len(self.features))


def source_columns(schemas: Sequence[SourceSchema]) -> list[str]:
    """Return the names of the packed columns, one per source, in the joined table.

    They are numbered, because a name that a user chose might not be safe in a query.
    """
    return [f"source_{index}" for index in range(len(schemas))]
