"""Encoding packed sources, in any units and of any width, as a bounded number of dense columns.

Each family of features is scaled (see `parts`), reduced by SVD if it is wide, and centred. Each
source ends with a total variance of 1, so that none outweighs another by its units or its width.
"""

from collections.abc import Collection
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from coterie.arrays.packing import Payload
from coterie.arrays.ragged import indptr_from_lengths
from coterie.arrays.reduction import max_components, svd_components
from coterie.arrays.threads import parallel_map
from coterie.arrays.types import Bools, Floats, Ints
from coterie.fusion.kernels.packed import Matrix, SourceSchema, source_columns
from coterie.fusion.kernels.parts import Part, fit_scaling, to_dense
from coterie.fusion.kernels.views import Views, source_index_from_offsets

MAX_COLUMNS = 1024
"""The most columns that all sources have together, after reduction.

More columns lose less of the wide sources, but the Gram matrices grow with the square of this
number, and the time of each solve with its cube.
"""

_FULL_SHARE_COLUMNS = 64
"""A family's share of its source's variance grows with its number of columns, up to this many.

If it were smaller, a family of two columns would count as much as a whole vocabulary. If it were
larger, the vocabulary would drown out the narrow families.
"""

_ROUNDING_VARIANCE_RATIO = 1e-12
"""A family is constant if its variance is below this share of its rows' mean squared length."""


class Encoder(NamedTuple):
    """A fitted transformation from packed sources to the model's columns.

    Attributes:
        schemas: The schema of each source.
        parts: The steps for each family of each source, in the order of the columns.
    """

    schemas: list[SourceSchema]
    parts: list[Part]

    @property
    def input_columns(self) -> list[str]:
        """The names of the packed columns that `views` reads."""
        return source_columns(self.schemas)

    @property
    def part_offsets(self) -> Ints:
        """The first column of each part, followed by the number of columns."""
        return indptr_from_lengths(np.array([part.n_columns for part in self.parts]))

    @property
    def source_offsets(self) -> Ints:
        """The first column of each source, followed by the number of columns."""
        part_sources = [part.source for part in self.parts]
        first_parts = np.searchsorted(part_sources, np.arange(len(self.schemas) + 1))
        return self.part_offsets[first_parts]

    @property
    def source_index(self) -> Ints:
        """The source that each column belongs to."""
        return source_index_from_offsets(self.source_offsets)

    @property
    def family_index(self) -> Ints:
        """The family of each column, numbered from 1, or 0 if it is its source's only family.

        Tuning gives each numbered family its own penalty. An only family needs none, because its
        source has a weight of its own.
        """
        part_sources = np.array([part.source for part in self.parts])
        is_one_of_several = np.bincount(part_sources)[part_sources] > 1
        part_numbers = np.where(is_one_of_several, np.cumsum(is_one_of_several), 0)
        return np.repeat(part_numbers, np.diff(self.part_offsets))

    def columns_from(self, sources: Collection[int]) -> Bools:
        """Mark the columns that need no source but these. Neighbours' averages need two."""
        names = {None, *(self.schemas[source].name for source in sources)}
        is_usable = [
            part.source in sources
            and self.schemas[part.source].averaged_source(part.family) in names
            for part in self.parts
        ]
        return np.repeat(is_usable, np.diff(self.part_offsets))

    def views(self, rows: pa.Table | pa.RecordBatch) -> Views:
        """Encode rows of the joined table. A source or family that a user lacks is left at 0."""
        packed = [rows[name] for name in self.input_columns]
        present = np.column_stack([np.asarray(column.is_valid()) for column in packed])
        matrices = [
            schema.unpack(column) for schema, column in zip(self.schemas, packed, strict=True)
        ]

        offsets = self.part_offsets
        values = np.zeros((len(rows), offsets[-1]))

        def encode(index: int) -> None:
            part = self.parts[index]
            matrix, has_family = _select_family(matrices[part.source], part.first, part.stop)
            users = np.flatnonzero(present[:, part.source])[has_family]
            encoded = (to_dense(part.transform(matrix)) - part.centre) * part.gain
            values[users, offsets[index] : offsets[index + 1]] = encoded

        parallel_map(encode, range(len(self.parts)))
        return Views(values, present, self.source_offsets)

    def to_payload(self) -> Payload:
        """Return the encoder as plain values that can be stored."""
        parts = {str(index): part._asdict() for index, part in enumerate(self.parts)}
        return {"shapes": self.schemas, "parts": parts}

    @staticmethod
    def from_payload(payload: Payload) -> Encoder:
        """Rebuild an encoder from the result of `to_payload`."""
        schemas = [SourceSchema(*fields) for fields in payload["shapes"]]
        parts = [Part(**fields) for fields in payload["parts"].values()]
        return Encoder(schemas, parts)


def fit_encoder(
    sample: pa.Table, schemas: list[SourceSchema], seed: int, max_columns: int = MAX_COLUMNS
) -> Encoder:
    """Fit an encoder on a sample of the joined table that has some users of every source.

    Labels play no part. A family that nobody in the sample has gets no columns.
    """
    families = _scale_families(sample, schemas)
    widths = _allocate_columns(families, max(max_columns, len(families)))

    wanted = [(*family, width) for family, width in zip(families, widths, strict=True)]
    nonempty = [(part, matrix, width) for part, matrix, width in wanted if matrix.shape[0]]
    fitted = parallel_map(lambda family: _fit_part(*family, seed), nonempty)
    parts = [part for part, _ in fitted]
    total_shares = np.zeros(len(schemas))
    for part, share in fitted:
        total_shares[part.source] += share

    # Each part's variance equals its share. Dividing by the total brings each source's to 1.
    source_gains = np.maximum(total_shares, 1) ** -0.5
    parts = [part._replace(gain=part.gain * float(source_gains[part.source])) for part in parts]
    return Encoder(schemas, parts)


def _fit_part(part: Part, matrix: Matrix, width: int, seed: int) -> tuple[Part, int]:
    """Reduce a scaled family to `width` columns and centre it. Return it, and its variance."""
    if width < part.n_features:
        part = part._replace(projection=_fit_projection(part, matrix, width, seed))
    columns = to_dense(part.transform(matrix))
    variance = float(columns.var(axis=0).sum())
    mean_squared_length = np.square(columns).sum(axis=1).mean()
    share = 0
    gain = 0.0
    if variance > _ROUNDING_VARIANCE_RATIO * mean_squared_length:
        share = min(width, _FULL_SHARE_COLUMNS)
        gain = (share / variance) ** 0.5
    return part._replace(centre=columns.mean(axis=0, dtype=np.float64), gain=gain), share


def _select_family(matrix: Matrix, first: int, stop: int) -> tuple[Matrix, Bools]:
    """Return a family's features for the users who have any of them, and a mask of those users."""
    n_users, n_features = matrix.shape
    if stop - first == n_features:
        return matrix, np.ones(n_users, np.bool_)
    family = csr_array(matrix)[:, first:stop]
    has_family = np.diff(family.indptr) > 0
    return (family if has_family.all() else family[has_family]), has_family


def _scale_families(sample: pa.Table, schemas: list[SourceSchema]) -> list[tuple[Part, Matrix]]:
    """Return the fitted scaling of each family of each source, with the sample's matrix of it."""

    def scale(source: int) -> list[tuple[Part, Matrix]]:
        schema = schemas[source]
        source_matrix = schema.unpack(sample[source_columns(schemas)[source]])
        families = []
        for family, first, stop in schema.family_ranges():
            matrix, _ = _select_family(source_matrix, first, stop)
            families.append((fit_scaling(matrix, schema, source, family, first, stop), matrix))
        return families

    return list(chain.from_iterable(parallel_map(scale, range(len(schemas)))))


def _allocate_columns(families: list[tuple[Part, Matrix]], max_columns: int) -> list[int]:
    """Decide each family's number of columns. To fit `max_columns`, the widest are cut first."""
    requested = []
    for part, matrix in families:
        width = part.n_features
        if part.unit:  # Sparse amounts keep only the components that the sample can estimate.
            width = min(width, max_components(matrix.shape[0]))
        requested.append(width)

    caps = range(max_columns + 1)
    largest_cap = max(cap for cap in caps if np.minimum(requested, cap).sum() <= max_columns)
    return [min(width, largest_cap) for width in requested]


def _fit_projection(part: Part, matrix: Matrix, n_components: int, seed: int) -> Floats:
    """Find the [features, components] leading directions of a family, once it is scaled."""
    scaled = part.transform(matrix)
    if not isinstance(scaled, csr_array):  # Centring would make a sparse matrix dense.
        scaled = scaled - scaled.mean(axis=0)
    return svd_components(scaled, n_components, seed)
