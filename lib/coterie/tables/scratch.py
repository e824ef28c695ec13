"""Working data on storage: the one place that cuts lineage, and what lets a killed run resume."""

import uuid
from collections.abc import Callable

from pyspark.sql import DataFrame

from coterie.arrays import cells
from coterie.arrays.packing import Parcel
from coterie.tables.storage import Place

# Cells are megabytes each. By default Parquet would buffer, index and read thousands at a time.
_FOR_CELLS = {
    "compression": "none",
    "parquet.block.size": str(4 * cells.CELL_BYTES),
    "parquet.page.size.row.check.min": "1",
    "parquet.page.size.row.check.max": "1",
    "parquet.enable.dictionary#payload": "false",
    "parquet.column.statistics.enabled#payload": "false",
    "parquet.page.write-checksum.enabled": "false",
}
_NO_DICTIONARIES = {"parquet.enable.dictionary": "false"}  # ids and weights seldom repeat


class Scratch:
    def __init__(self, folder: Place) -> None:
        self.folder = folder

    def within(self, name: str) -> "Scratch":
        return Scratch(self.folder / name)

    def apart(self) -> "Scratch":
        """A folder that nothing else uses, and that no later attempt will look for."""
        return self.within(uuid.uuid4().hex)

    def keep(self, name: str, rows: DataFrame) -> DataFrame:
        """Store the rows anew, and read them back."""
        place = self.folder / name
        rows.write.options(**_NO_DICTIONARIES).parquet(place.uri, mode="overwrite")
        return rows.sparkSession.read.schema(rows.schema).parquet(place.pattern)

    def find(self, name: str) -> DataFrame | None:
        """What `keep` stored, if it did."""
        place = self.folder / name
        return place.spark.read.parquet(place.pattern) if place.exists() else None

    def keep_cells(self, name: str, rows: DataFrame) -> DataFrame:
        rows.write.options(**_FOR_CELLS).parquet((self.folder / name).uri, mode="overwrite")
        return self.cells(name)

    def cells(self, *names: str) -> DataFrame:
        if not names:
            return self.folder.spark.createDataFrame([], cells.SCHEMA)
        patterns = [(self.folder / name).pattern for name in names]
        return self.folder.spark.read.schema(cells.SCHEMA).parquet(*patterns)

    def remember(self, name: str, compute: Callable[[], Parcel]) -> Parcel:
        """What `compute` returns, or what it returned in an earlier attempt."""
        note = self.folder / f"{name}.done"
        if note.exists():
            return note.read_parcel()
        parcel = compute()
        note.write_parcel(parcel)
        return parcel

    def drop(self, name: str) -> None:
        (self.folder / name).delete()
