"""Changing some of a Delta table's rows in one commit, so that its change feed shows only those.

Deletion vectors would shut out some readers, so every file that holds a changed row is rewritten.
There are two ways to do that. MERGE changes exactly the rows that differ, but shuffles all the rows
of those files. An overwrite with `replaceWhere` avoids that shuffle, but replaces all the rows of
each changed user or edge, and must list them in its condition. It is used for a small change to a
large table. A small change to a small local table is merged by delta-rs, which takes a fraction of
the time that Delta needs to start in a JVM.
"""

import uuid
from typing import NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from coterie.tables import delta, local_delta
from coterie.tables.scratch import Scratch
from coterie.tables.storage import StoragePath

LARGE_BYTES = 32 << 20
"""Tables above this size are changed with `replaceWhere`. A higher limit gives more tables an
exact change feed, at the price of MERGE's shuffle."""

MAX_REPLACED = 200_000
"""The most users or edges that `replaceWhere` may list, and the most rows that delta-rs merges.
Spark merges a larger change. The driver holds them, and the list is written to Delta's log."""


class RowChanges(NamedTuple):
    """Some of a table's rows, and what they become.

    An owner is the user or edge that a row is about. For each owner that they mention, `before`
    and `after` must have all of its rows. `owner` and `within` together are the table's key.
    """

    before: DataFrame  # the owners' rows as the table has them
    after: DataFrame  # the rows that take their place
    owner: list[str]  # the columns that identify an owner, such as user_id
    within: list[str]  # the columns that tell one owner's rows apart, such as dimension

    def then(self, later: RowChanges) -> RowChanges:
        """Combine these changes with later ones, whose `before` already reflects these."""
        return self._replace(
            before=self.before.unionByName(self._without_owners(later.before)),
            after=later._without_owners(self.after).unionByName(later.after),
        )

    def _without_owners(self, rows: DataFrame) -> DataFrame:
        """Drop the rows of every owner that these changes mention."""
        owners = self.before.select(self.owner).union(self.after.select(self.owner))
        return rows.join(owners, self.owner, "left_anti")


def commit(table: StoragePath, change: RowChanges, scratch: Scratch) -> None:
    """Apply a change to a table in one commit, or in none if no row differs."""
    key_columns = change.owner + change.within
    is_large = delta.size_in_bytes(table) > LARGE_BYTES
    if not is_large and local_delta.can_write(table, change.after.columns):
        few = _diff(change.before, change.after, key_columns).limit(MAX_REPLACED + 1).toArrow()
        if len(few) <= MAX_REPLACED:
            if len(few):
                _turn_feed_on(table)
                local_delta.merge(table, few, key_columns, delta.signature(table))
            return

    after = scratch.materialize("after", change.after)
    differences = scratch.materialize("differences", _diff(change.before, after, key_columns))
    if differences.isEmpty():
        return
    _turn_feed_on(table)
    condition = _replace_condition(differences, change.owner) if is_large else None
    if condition is None:
        _merge(delta.sql_name(table), differences, key_columns)
    else:
        replacements = after.join(differences, change.owner, "left_semi")
        replacements.write.save(table.uri, format="delta", mode="overwrite", replaceWhere=condition)


def _turn_feed_on(table: StoragePath) -> None:
    """Give a table its change feed. A write does that only for a new one, so it may lack it."""
    feed = delta.CHANGE_FEED_PROPERTY
    if table.name in delta.CHANGE_FEED_TABLES and delta.properties(table).get(feed) != "true":
        delta.set_properties(table, {feed: "true"})


def _diff(before: DataFrame, after: DataFrame, key_columns: list[str]) -> DataFrame:
    """Return the new and altered rows, and the keys of deleted rows with `_deleted` set."""
    values = F.struct(*(name for name in after.columns if name not in key_columns))
    old_rows = before.select(*key_columns, values.alias("old"))
    new_rows = after.select(*key_columns, values.alias("new"))
    differs = ~F.col("old").eqNullSafe(F.col("new"))
    changed = old_rows.join(new_rows, key_columns, "full").where(differs)
    return changed.select(*key_columns, "new.*", F.col("new").isNull().alias("_deleted"))


def _replace_condition(differences: DataFrame, owner: list[str]) -> str | None:
    """Return a SQL condition that selects the changed owners, or None if they are too many.

    Delta keeps the condition in its log, where ids should not stay, so it lists hashes of them.
    Two hashes with different salts make it all but impossible to select another owner by chance.
    """
    hash_expressions = [f"xxhash64({salt}, {', '.join(owner)})" for salt in (1, 2)]
    hashes = differences.selectExpr(*hash_expressions).distinct().limit(MAX_REPLACED + 1).toArrow()
    if len(hashes) > MAX_REPLACED:
        return None
    clauses = []
    for expression, column in zip(hash_expressions, hashes.columns, strict=True):
        long_literals = ",".join(f"{value}L" for value in column.to_pylist())
        clauses.append(f"{expression} IN ({long_literals})")
    return " AND ".join(clauses)


def _merge(sql_name: str, differences: DataFrame, key_columns: list[str]) -> None:
    """Apply the result of `_diff` to a table with MERGE."""
    spark = differences.sparkSession
    view = f"coterie_{uuid.uuid4().hex}"
    same_key = " AND ".join(f"t.{name} = s.{name}" for name in key_columns)
    differences.createTempView(view)
    try:
        spark.sql(
            f"MERGE INTO {sql_name} t USING {view} s ON {same_key} "
            "WHEN MATCHED AND s._deleted THEN DELETE "
            "WHEN MATCHED THEN UPDATE SET * "
            "WHEN NOT MATCHED AND NOT s._deleted THEN INSERT *"
        )
    finally:
        spark.catalog.dropTempView(view)
