"""What a batch or a snapshot changes in a graph. Follows count here in each direction."""

from typing import NamedTuple

from pyspark.sql import DataFrame

from coterie.graph.edges import ENDS, KINDS, ends_of
from coterie.tables import ids


class Batch(NamedTuple):
    """A follow that is both added and removed stays as it was, as it would in either order."""

    add: DataFrame
    remove: DataFrame

    def net(self) -> "Batch":
        keys = _keys(self.add)
        return Batch(*(a.join(b, keys, "left_anti") for a, b in (self, self[::-1])))

    def ends(self) -> DataFrame:
        return ends_of(self.add).union(ends_of(self.remove)).distinct()

    def applied_to(self, follows: DataFrame) -> DataFrame:
        """An added follow that was there takes its new weight."""
        keys = _keys(follows)
        listed = self.add.select(keys).union(self.remove.select(keys))
        return follows.join(listed, keys, "left_anti").unionByName(self.add)


def follows_in(edge_dimensions: DataFrame) -> DataFrame:
    returned = edge_dimensions.where("mutual").select("dst", "src")
    return edge_dimensions.select(*ENDS).union(returned)


def touching(edges: DataFrame, users: DataFrame) -> DataFrame:
    """The rows with an end among these distinct users."""
    rows, at_src = ids.flagged(edges, users, "src")
    rows, at_dst = ids.flagged(rows, users, "dst")
    return rows.where(at_src | at_dst).select(edges.columns)


def effective(batch: Batch, follows: DataFrame) -> Batch:
    """Only the additions that are new, and the removals that are there."""
    add, remove, keys = batch.add.distinct(), batch.remove.distinct(), list(ENDS)
    there = follows.join(add.union(remove), keys, "left_semi")
    return Batch(add.join(there, keys, "left_anti"), remove.join(there, keys, "left_semi"))


def difference(follows: DataFrame, snapshot: DataFrame) -> Batch:
    return Batch(snapshot.subtract(follows), follows.subtract(snapshot))


def _keys(rows: DataFrame) -> list[str]:
    return [name for name in (*ENDS, *KINDS) if name in rows.columns]
