"""Rows of unequal length in two flat arrays, and conversions to and from Arrow's binary types."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from coterie.arrays.types import Array, Bools, Ints


class Ragged(NamedTuple):
    """Rows of unequal length, laid out as in a CSR matrix.

    Attributes:
        indptr: [n_rows + 1] int64, from 0. Row i is `data[indptr[i]:indptr[i + 1]]`.
        data: [n_items], the items of all rows. Any dtype will do, including a structured one.
    """

    indptr: Ints
    data: Array

    @property
    def lengths(self) -> Ints:
        """The number of items in each row: [n_rows] int64."""
        return np.diff(self.indptr)

    @property
    def row_indices(self) -> Ints:
        """The row that each item is in: [n_items] int32."""
        n_rows = len(self.indptr) - 1
        return np.repeat(np.arange(n_rows, dtype=np.int32), self.lengths)

    def where(self, mask: Bools) -> Ragged:
        """Keep the items that `mask` marks. Every row stays, though it may become empty."""
        positions = np.flatnonzero(mask)
        return Ragged(np.searchsorted(positions, self.indptr), self.data[positions])

    def take(self, rows: Ints) -> Ragged:
        """Copy the rows with these indices, in this order. An index may repeat."""
        lengths = self.indptr[rows + 1] - self.indptr[rows]
        indptr = indptr_from_lengths(lengths)
        # An item's old position is its new position, plus the distance that its row has moved.
        shifts = np.repeat(self.indptr[rows] - indptr[:-1], lengths)
        return Ragged(indptr, self.data[shifts + np.arange(indptr[-1])])

    def slice_rows(self, start: int, stop: int) -> Ragged:
        """Return the rows from `start` up to `stop`, without copying their items."""
        indptr = self.indptr[start : stop + 1]
        return Ragged(indptr - indptr[0], self.data[indptr[0] : indptr[-1]])

    @staticmethod
    def stack(parts: Sequence[tuple[Ints, Array]]) -> Ragged:
        """Concatenate sets of rows, each given as (row lengths, items), as kernels return them."""
        lengths, items = zip(*parts, strict=True)
        # Concatenating bytes is a plain copy, whereas numpy would copy records field by field.
        data = np.concatenate([part.view(np.uint8) for part in items]).view(items[0].dtype)
        return Ragged(indptr_from_lengths(np.concatenate(lengths)), data)

    def to_binary(self) -> pa.Array:
        """View the rows as an Arrow large_binary array, with one value per row.

        Arrow filters and concatenates binary values with plain copies, whatever the items' dtype.
        """
        n_rows = len(self.indptr) - 1
        offsets = pa.py_buffer(self.indptr * self.data.itemsize)
        data = pa.py_buffer(self.data.view(np.uint8))
        return pa.Array.from_buffers(pa.large_binary(), n_rows, [None, offsets, data])

    @staticmethod
    def from_binary(rows: pa.Array, dtype: np.dtype[Any]) -> Ragged:
        """View an Arrow large_binary or large_string array as rows of items of this dtype."""
        _, offsets_buffer, data_buffer = rows.buffers()
        # A slice of an Arrow array shares the buffers of the whole, from `rows.offset` on.
        offsets = np.frombuffer(offsets_buffer, np.int64)[rows.offset : rows.offset + len(rows) + 1]
        data = np.frombuffer(data_buffer, np.uint8)[offsets[0] : offsets[-1]]
        return Ragged((offsets - offsets[0]) // dtype.itemsize, data.view(dtype))


def indptr_from_lengths(lengths: Ints) -> Ints:
    """Return the offsets of rows of these lengths: [n_rows + 1] int64, from 0 to their sum."""
    indptr = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=indptr[1:])
    return indptr


def rank_within_group(groups: Array) -> Ints:
    """Number the items of each group from 0. `groups` is sorted: [4, 4, 7] gives [0, 1, 0]."""
    return np.arange(len(groups)) - np.searchsorted(groups, groups)


def as_array(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Return an Arrow column as one contiguous array, copying only if it has several chunks."""
    if isinstance(column, pa.Array):
        return column
    if column.num_chunks == 1:
        return column.chunk(0)
    return column.combine_chunks()


def records_to_arrow(records: Array) -> pa.Array:
    """View a structured numpy array as a fixed-size binary array, with one value per record."""
    arrow_type = pa.binary(records.dtype.itemsize)
    data = pa.py_buffer(records.view(np.uint8))
    return pa.Array.from_buffers(arrow_type, len(records), [None, data])


def records_from_arrow(rows: pa.Array, dtype: np.dtype[Any]) -> Array:
    """View a fixed-size binary array as a structured numpy array of this dtype."""
    _, data = rows.buffers()
    return np.frombuffer(data, dtype, count=len(rows), offset=rows.offset * dtype.itemsize)


def rows_to_arrow(rows: Array) -> pa.Array:
    """View a contiguous array as one fixed-size binary value for each index of its first axis."""
    flat = rows.reshape(len(rows), -1)
    return records_to_arrow(flat.view(f"V{flat.shape[1] * flat.itemsize}").ravel())


def rows_from_arrow(rows: pa.Array, dtype: type[np.generic]) -> Array:
    """View fixed-size binary values as a matrix of this dtype, with a row for each."""
    records = records_from_arrow(rows, np.dtype(f"V{rows.type.byte_width}"))
    return records.view(dtype).reshape(len(rows), -1)
