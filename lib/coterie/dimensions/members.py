"""Keeping count of each dimension's members, who are the users with an edge in it."""

from dataclasses import replace

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from coterie.dimensions.kernels.folding import counts_by_dimension
from coterie.dimensions.kernels.space import Space, replace_column
from coterie.dimensions.nodes import user_endpoints
from coterie.tables import ids


def recount_members(space: Space, before: DataFrame, after: DataFrame, users: DataFrame) -> Space:
    """Return the space with the members that it has after some users' edges have changed.

    `before` and `after` are rows of `edge_dimensions`, among which are all the edges of `users`.
    A space from before format 5 has no such counts, and stays as it is.
    """
    summary = space.dimensions
    if "members" not in summary.column_names:
        return space
    was = user_endpoints(before, space).withColumn("change", F.lit(-1))
    ends = was.union(user_endpoints(after, space).withColumn("change", F.lit(1)))
    # A table that the user has restored may have dimensions that this space does not.
    memberships = ids.semi_join(ends, users).where(F.col("dimension") < space.k).distinct()
    changes = memberships.groupBy("dimension").agg(F.sum("change").alias("change")).toArrow()
    change = counts_by_dimension(changes, "change", space.k)[summary["dimension"].to_numpy()]
    members = (summary["members"].to_numpy() + change).clip(0)
    return replace(space, dimensions=replace_column(summary, "members", [members]))
