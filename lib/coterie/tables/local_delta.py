"""Delta tables on a local path, whose files Python writes and whose log delta-rs keeps.

This spares a job both Spark's row-by-row writer and the seconds that Delta takes to start in a JVM.
It serves tables as Coterie creates them. Once a user has added a feature that a writer must honour,
such as a constraint or deletion vectors, `tables.delta` leaves the table to Spark.
"""

import json
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc
from deltalake import (
    ColumnProperties,
    CommitProperties,
    DeltaTable,
    Schema,
    Transaction,
    WriterProperties,
)
from deltalake.exceptions import DeltaError
from deltalake.transaction import AddAction, create_table_with_add_actions
lazy from pyspark.sql import DataFrame
lazy from pyspark.sql.types import StructType

from coterie.errors import CoterieError
from coterie.tables.storage import StoragePath
lazy from coterie.tables import local_parquet

_FILE_BYTES = 128 << 20
"""Larger files are fewer in the log, and more to rewrite when an update changes a row."""

_MAX_WRITER_VERSION = 4
"""The version of Delta's protocol that brings the change data feed."""

_RULES_FOR_WRITERS = ("delta.constraints.", "delta.appendOnly")

_NO_STATISTICS = WriterProperties(
    compression="SNAPPY", default_column_properties=ColumnProperties(statistics_enabled="NONE")
)
"""delta-rs copies a file's least and greatest ids to the log, where they would outlive erasure."""


def open_log(table: StoragePath, version: int | None = None) -> DeltaTable | None:
    """Read a table's log with delta-rs, or return None if it is not local or cannot be read."""
    if not table.is_local:
        return None
    try:
        return DeltaTable(_uri(table), version)
    except DeltaError, OSError:
        return None


def data_files(table: StoragePath, log: DeltaTable) -> list[StoragePath] | None:
    """List the Parquet files whose rows are simply the table's, or return None if it has none such.

    That is not so with deletion vectors, renamed columns or partitions, or in a shallow clone.
    """
    if log.protocol().min_reader_version > 1 or log.metadata().partition_columns:
        return None
    # The log gives each file as a URI, which is relative unless the table is a shallow clone.
    paths = pa.table(log.get_add_actions())["path"].to_pylist()
    if any(":" in path for path in paths):
        return None
    return [table / unquote(path) for path in paths]


def read(table: StoragePath, version: int) -> DataFrame | None:
    """Read a version of a table as plain Parquet, or return None if that would be wrong."""
    log = open_log(table, version)
    files = data_files(table, log) if log else None
    if log is None or not files:
        return None
    return local_parquet.read(files, StructType.fromJson(json.loads(log.schema().to_json())))


def can_write(table: StoragePath, columns: list[str] | None = None) -> bool:
    """Say whether this module can write a table; with `columns`, also whether it has just those."""
    if not table.is_local:
        return False
    if not (table / "_delta_log").names():
        return True
    log = open_log(table)
    if log is None or log.protocol().min_writer_version > _MAX_WRITER_VERSION:
        return False
    metadata = log.metadata()
    has_rules = any(key.startswith(_RULES_FOR_WRITERS) for key in metadata.configuration)
    has_columns = columns is None or columns == [field.name for field in log.schema().fields]
    return has_columns and not has_rules and not metadata.partition_columns


def overwrite(
    table: StoragePath, rows: DataFrame, properties: dict[str, str], signature: str
) -> None:
    """Replace a table's rows and columns in one commit, or create it with these properties."""
    files = local_parquet.write_files(rows, table, "part-", _FILE_BYTES)
    with _explaining_conflicts(table):
        _commit(table, open_log(table), files, rows.schema, "overwrite", properties, signature)


def append_once(
    table: StoragePath,
    rows: pa.Table,
    schema: StructType,
    properties: dict[str, str],
    signature: str,
    transaction: tuple[str, int],
) -> None:
    """Append rows, unless the application of `transaction` has reached that version already."""
    application, version = transaction
    log = open_log(table)
    reached = log.transaction_version(application) if log else None
    if reached is not None and reached >= version:
        return
    file = local_parquet.write_table(rows, schema, table / f"part-{uuid.uuid4().hex}.parquet")
    try:
        _commit(table, log, [file], schema, "append", properties, signature, transaction)
    except DeltaError:
        latest = open_log(table)
        if latest is None or latest.transaction_version(application) == reached:
            raise  # It was no other writer that came first.


def size_in_bytes(table: StoragePath) -> int:
    """Return the size of the files of a table's latest version."""
    return int(pc.sum(pa.table(_log(table).get_add_actions())["size_bytes"]).as_py() or 0)


def merge(
    table: StoragePath, differences: pa.Table, key_columns: list[str], signature: str
) -> None:
    """Update, insert and delete rows by their key. `differences` says which by `_deleted`.

    This process rewrites the files, so the table should be small.
    """
    # From a plain =, delta-rs would derive the batch's least and greatest ids, and log them.
    same_key = " AND ".join(f"(t.{name} IS NOT DISTINCT FROM s.{name})" for name in key_columns)
    values = {name: f"s.{name}" for name in differences.column_names if name != "_deleted"}
    with _explaining_conflicts(table):
        merger = _log(table).merge(
            differences,
            same_key,
            source_alias="s",
            target_alias="t",
            writer_properties=_NO_STATISTICS,
            commit_properties=CommitProperties({"userMetadata": signature}),
        )
        merger = merger.when_matched_delete("s._deleted").when_matched_update(values)
        merger.when_not_matched_insert(values, "NOT s._deleted").execute()


def set_properties(table: StoragePath, values: dict[str, str], signature: str) -> None:
    """Set some of a table's properties."""
    commit = CommitProperties({"userMetadata": signature} if signature else None)
    with _explaining_conflicts(table):
        _log(table).alter.set_table_properties(values, False, commit_properties=commit)


def vacuum(table: StoragePath, retained_hours: int) -> None:
    """Delete the files that no version of the last hours needs, as VACUUM does."""
    with _explaining_conflicts(table):
        _log(table).vacuum(
            retained_hours, dry_run=False, enforce_retention_duration=False, full=True
        )


def _log(table: StoragePath) -> DeltaTable:
    return DeltaTable(_uri(table))


@contextmanager
def _explaining_conflicts(table: StoragePath) -> Iterator[None]:
    try:
        yield
    except DeltaError as error:
        raise CoterieError(
            f"{table} could not be committed to: {error}. If another program was writing to it, "
            "run this again."
        ) from error


def _commit(
    table: StoragePath,
    log: DeltaTable | None,
    files: list[local_parquet.WrittenFile],
    schema: StructType,
    mode: Literal["append", "overwrite"],
    properties: dict[str, str],
    signature: str,
    transaction: tuple[str, int] | None = None,
) -> None:
    """Commit files on top of the version that `log` was read at, or as a new table."""
    now = time.time_ns() // 1_000_000
    actions = [
        AddAction(file.name, file.n_bytes, {}, now, True, json.dumps({"numRecords": file.n_rows}))
        for file in files
    ]
    metrics = {"numOutputRows": str(sum(file.n_rows for file in files))}
    commit = CommitProperties(
        {"userMetadata": signature, "operationMetrics": metrics},
        app_transactions=[Transaction(*transaction)] if transaction else None,
    )
    if log is not None and mode == "append":
        log.create_write_transaction([*actions], mode, log.schema(), commit_properties=commit)
        return
    new_schema = Schema.from_json(schema.toNullable().json())
    if log is None:
        create_table_with_add_actions(
            _uri(table), new_schema, actions, configuration=properties, commit_properties=commit
        )
    else:
        log.create_write_transaction([*actions], mode, new_schema, commit_properties=commit)


def _uri(table: StoragePath) -> str:
    return Path(str(table)).as_uri()
