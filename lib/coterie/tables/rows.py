"""Stored rows as Arrow batches, for the jobs that only read. `reading` opens them.

    labels = open_table(path).where(OneOf("user_id", ["42"])).read("label", "score")

A `Source` uses the filters to read less, as far as it can. `Rows` then applies every one of them,
so the result is the same from any source.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import pyarrow as pa
import pyarrow.compute as pc

from coterie.arrays.types import Bools
from coterie.tables.digests import id_digests
lazy from coterie.tables.kernels.cells import CANONICAL_INTEGER

SAMPLE_BITS = 0xFFFFFFFF
"""The bits of an id's hash that decide whether it is in a sample."""


class OneOf(NamedTuple):
    """Keeps the rows whose `column`, of strings or integers, has one of these values.

    Values are compared as text, as ids are: 7 is "7", and is not "007".
    """

    column: str
    values: Sequence[str | int]

    def values_as(self, data_type: pa.DataType) -> pa.Array:
        """Return those of the values that a column of this type could hold."""
        texts = [str(value) for value in self.values]
        if not pa.types.is_integer(data_type):
            return pa.array(texts, data_type)
        numbers = [int(text) for text in texts if re.match(CANONICAL_INTEGER, text)]
        limit = 1 << (data_type.bit_width - 1)
        return pa.array([number for number in numbers if -limit <= number < limit], data_type)

    def mask(self, rows: pa.Table) -> pa.ChunkedArray:
        """Say which rows to keep. A null says not to."""
        column = rows[self.column]
        values = self.values_as(column.type)
        # Comparing is several times faster than hashing.
        return pc.equal(column, values[0]) if len(values) == 1 else pc.is_in(column, values)


class Sample(NamedTuple):
    """Keeps all the rows of a share of the ids in `column`, which are chosen by their hash."""

    column: str
    share: float

    @property
    def threshold(self) -> int:
        """An id is kept if the `SAMPLE_BITS` of its hash are below this."""
        return int(min(self.share, 1) * (SAMPLE_BITS + 1))

    def mask(self, rows: pa.Table) -> Bools:
        """Say which rows to keep."""
        return (id_digests(rows[self.column]) & SAMPLE_BITS) < self.threshold


type Filter = OneOf | Sample


class Check(NamedTuple):
    """A condition that only Python can test. It sees the rows that the filters have let through."""

    columns: Sequence[str]  # those that it reads
    mask: Callable[[pa.Table], Bools]  # says which rows to keep


class Source(Protocol):
    """A way to read one table, or one folder of Parquet files."""

    @property
    def schema(self) -> pa.Schema:
        """The columns and their types."""

    def count(self) -> int:
        """Count the rows."""

    def scan(
        self, columns: list[str], filters: Sequence[Filter], is_small: bool
    ) -> Iterable[pa.Table]:
        """Read at least the rows that pass the filters, in batches and in any order.

        With `is_small`, the caller knows that all such rows fit in memory together.
        """


@dataclass(frozen=True)
class Rows:
    """Some of a source's rows. Nothing is read until it is asked for."""

    source: Source
    filters: tuple[Filter, ...] = ()
    checks: tuple[Check, ...] = ()

    def where(self, *filters: Filter) -> Rows:
        """Keep the rows that pass these filters too. Give the most selective one first."""
        return replace(self, filters=(*self.filters, *filters))

    def keeping(self, columns: Sequence[str], mask: Callable[[pa.Table], Bools]) -> Rows:
        """Keep the rows for which a function of some columns is true."""
        return replace(self, checks=(*self.checks, Check(columns, mask)))

    def batches(self, *columns: str) -> Iterator[pa.Table]:
        """Stream these columns, or all of them, in any order of rows. No batch is empty."""
        return self._scan(columns or self.source.schema.names, is_small=False)

    def read(self, *columns: str) -> pa.Table:
        """Read these columns, or all of them, into one table. The rows must be few."""
        names = list(columns or self.source.schema.names)
        batches = list(self._scan(names, is_small=True))
        return pa.concat_tables(batches or [self.empty(names)]).combine_chunks()

    def count_by(self, *columns: str) -> pa.Table:
        """Return each distinct combination of these columns, with its `count` of rows."""
        keys = list(columns)
        counts = self.empty(keys).append_column("count", pa.array([], pa.int64()))
        for batch in self.batches(*keys):
            ones = batch.append_column("count", pa.repeat(1, len(batch)))
            summed = pa.concat_tables([counts, ones]).group_by(keys).aggregate([("count", "sum")])
            counts = summed.select([*keys, "count_sum"]).rename_columns([*keys, "count"])
        return counts

    def _scan(self, columns: Sequence[str], is_small: bool) -> Iterator[pa.Table]:
        needed = [*columns, *(each.column for each in self.filters)]
        needed += [column for check in self.checks for column in check.columns]
        masks = [each.mask for each in self.filters] + [check.mask for check in self.checks]
        schema = self.empty(columns).schema
        for batch in self.source.scan(list(dict.fromkeys(needed)), self.filters, is_small):
            for mask in masks:
                batch = batch.filter(mask(batch)) if len(batch) else batch
            if len(batch):
                yield batch.select(columns).cast(schema)

    def empty(self, columns: Sequence[str]) -> pa.Table:
        """Return a table with these columns and no rows."""
        types = {name: self.source.schema.field(name).type for name in columns}
        return pa.schema(types).empty_table()
