"""Taking a table about users in: one pass that checks it, counts what it drops, and stores it."""

from collections.abc import Sequence
from functools import reduce
from operator import and_, or_
from typing import Any, NamedTuple

from pyspark.sql import Column, DataFrame, Observation
from pyspark.sql import functions as F

from coterie.errors import CoterieError
from coterie.journal import Journal
from coterie.spark.faults import plain_errors, refuse
from coterie.tables.scratch import Scratch


class Intake(NamedTuple):
    origin: str  # how messages name the input
    scratch: Scratch
    journal: Journal
    excluded: DataFrame | None = None  # user_id as text

    def keep(
        self,
        noun: str,
        rows: DataFrame,
        users: Sequence[str],
        optional: Sequence[str] = (),
        **tallies: Column,
    ) -> tuple[DataFrame, dict[str, Any]]:
        """The rows that are filled in and name no excluded user, and `tallies` over them.

        A row counts as empty if all its cells are, or an `optional` one. Any other gap is an error.
        """
        names, is_excluded = rows.columns, F.lit(False)
        for user in users if self.excluded is not None else ():
            listed = self.excluded.select(F.col("user_id").alias(f"_{user}"))  # type: ignore[union-attr]
            rows = rows.join(listed, F.col(user) == F.col(f"_{user}"), "left")
            is_excluded |= F.col(f"_{user}").isNotNull()
        gaps = {name: F.col(name).isNull() for name in names}
        fate = F.when(reduce(or_, map(gaps.get, optional), reduce(and_, gaps.values())), "empty")
        shown = F.concat_ws(", ", *(name for name in names if name != "key"))
        for name, gap in gaps.items():
            fault = f"{self.origin} has a row with no {name.replace('key', 'tag')}: '"
            fate = fate.when(gap, refuse(fault, shown, "'. Fill it in, or drop the row."))
        rows = rows.select(*names, fate.when(is_excluded, "excluded").alias("_fate"))

        read, seen = Observation(), Observation()
        fates = [F.count_if(F.col("_fate") == why).alias(why) for why in ("empty", "excluded")]
        kept = rows.observe(read, *fates).where(F.col("_fate").isNull()).drop("_fate")
        wanted = [tally.alias(name) for name, tally in (tallies | {"kept": F.count("*")}).items()]
        with plain_errors(f"{self.origin} cannot be read", "Check the file."):
            stored = self.scratch.keep(f"{noun} rows", kept.observe(seen, *wanted))
        self.journal.add(f"{noun}_rows", seen.get["kept"] + sum(read.get.values()))
        for why, count in read.get.items():
            self.journal.add(f"{why}_{noun}_rows", count)
        if not seen.get["kept"]:
            raise CoterieError(
                f"{self.origin} has no {noun.replace('_', ' ')} rows that are filled in and not "
                "excluded. Check that it is the right file."
            )
        return stored, seen.get
