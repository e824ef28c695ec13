"""Reading, writing and naming Delta tables."""

import re
import uuid
from typing import NamedTuple

from pyspark.sql import DataFrame, DataFrameReader, SparkSession
from pyspark.sql import functions as F

from coterie.errors import CoterieError
from coterie.tables.storage import Place

WITH_CHANGE_FEED = ("user_dimensions", "predictions")

_FEED = "delta.enableChangeDataFeed"
_CHANGES_ROWS = re.compile(rb'"operation"\s*:\s*"(WRITE|MERGE)"')


class Change(NamedTuple):
    """Some of a table's rows, and what they become."""

    before: DataFrame
    after: DataFrame
    keys: list[str]


def read(table: Place, version: int | None = None) -> DataFrame:
    return _reader(table.spark, version).format("delta").load(table.uri)


def read_named(spark: SparkSession, name: str, version: int | None) -> tuple[DataFrame, int | None]:
    """A catalog table, pinned to one version if it is a Delta table."""
    if version is None and _facts(spark, name).get("Provider") == "delta":
        version = spark.sql(f"DESCRIBE HISTORY {name} LIMIT 1").collect()[0]["version"]
    return _reader(spark, version).table(name), version


def latest_version(table: Place) -> int:
    """The last commit's number, from the log's file names; -1 if there is none."""
    stems = [name.removesuffix(".json") for name in (table / "_delta_log").names()]
    return max((int(stem) for stem in stems if stem.isdigit()), default=-1)


def last_unchanged(table: Place, version: int) -> int:
    """The latest version, unless rows have been written since this one."""
    latest = latest_version(table)
    later = [table / "_delta_log" / f"{n:020}.json" for n in range(version + 1, latest + 1)]
    is_written = any(
        file.exists() and _CHANGES_ROWS.search(file.read_bytes(8192)) for file in later
    )
    return version if is_written or latest < version else latest


def write(table: Place, rows: DataFrame, append: bool = False) -> int:
    """Commit the rows as one new version, and return its number."""
    options = {"mergeSchema" if append else "overwriteSchema": "true"}
    # Some platforms turn this on by default, which shuts out readers of protocol 1.
    options["delta.enableDeletionVectors"] = "false"
    if table.name in WITH_CHANGE_FEED:
        options[_FEED] = "true"
    mode = "append" if append else "overwrite"
    rows.write.options(**options).save(table.uri, format="delta", mode=mode)
    return latest_version(table)


def differences(change: Change) -> DataFrame:
    """The new and altered rows; and, with `_gone` set, the keys of those that are no more."""
    values = F.struct(*(name for name in change.after.columns if name not in change.keys))
    old, new = (
        rows.select(*change.keys, values.alias(n))
        for rows, n in ((change.before, "a"), (change.after, "b"))
    )
    both = old.join(new, change.keys, "full").where(~F.col("a").eqNullSafe(F.col("b")))
    return both.select(*change.keys, "b.*", F.col("b").isNull().alias("_gone"))


def merge(table: Place, rows: DataFrame, keys: list[str]) -> int:
    """Commit `differences` as one new version."""
    spark, name, view = table.spark, _path_name(table), f"coterie_{uuid.uuid4().hex}"
    if table.name in WITH_CHANGE_FEED:
        # Writing sets this only on a new table.
        properties = spark.sql(f"SHOW TBLPROPERTIES {name}").collect()
        if (_FEED, "true") not in map(tuple, properties):
            spark.sql(f"ALTER TABLE {name} SET TBLPROPERTIES ({_FEED} = true)")
    rows.createTempView(view)
    try:
        spark.sql(
            f"MERGE INTO {name} t USING {view} s ON {' AND '.join(f't.{k} = s.{k}' for k in keys)} "
            "WHEN MATCHED AND s._gone THEN DELETE WHEN MATCHED THEN UPDATE SET * "
            "WHEN NOT MATCHED AND NOT s._gone THEN INSERT *"
        )
    finally:
        spark.catalog.dropTempView(view)
    return latest_version(table)


def catalog_name(schema: str, table: str = "") -> str:
    parts = [part.strip("`") for part in schema.split(".")] + [table] * bool(table)
    return ".".join("`" + part.replace("`", "``") + "`" for part in parts)


def require_free_name(table: Place, schema: str) -> None:
    """Refuse a name in the catalog that belongs to some other table."""
    name = catalog_name(schema, table.name)
    if table.spark.catalog.tableExists(name):
        location = _facts(table.spark, name).get("Location")
        if not location or Place.at(table.spark, location).uri != table.uri:
            raise CoterieError(
                f"{name} already names another table, at {location}. Give --register another "
                "schema, or drop that table."
            )


def register(table: Place, schema: str) -> None:
    location = table.uri.replace("\\", "\\\\").replace("'", "\\'")
    name = catalog_name(schema, table.name)
    table.spark.sql(f"CREATE TABLE IF NOT EXISTS {name} USING DELTA LOCATION '{location}'")


def _path_name(table: Place) -> str:
    return "delta.`" + table.uri.replace("`", "``") + "`"


def _reader(spark: SparkSession, version: int | None) -> DataFrameReader:
    return spark.read if version is None else spark.read.option("versionAsOf", version)


def _facts(spark: SparkSession, name: str) -> dict[str, str]:
    return {row[0]: row[1] for row in spark.sql(f"DESCRIBE TABLE EXTENDED {name}").collect()}
