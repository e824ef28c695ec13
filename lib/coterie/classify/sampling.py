"""Choosing a bounded sample of users to learn from."""

from typing import NamedTuple

import numpy as np
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from coterie.classify.kernels.examples import sampling_chances
from coterie.classify.labels import Labels
from coterie.dimensions.stage import Dimensions
from coterie.journal import Journal

MOST_USERS = 200_000
MOST_CELLS = 40_000_000
"""Users × labels in a sample."""

BACKGROUND = 20_000
"""About this many unlabelled users stand for everyone, in an audience."""


class Sample(NamedTuple):
    rows: DataFrame  # profiles, with labels (null if unknown) and the chance of being sampled
    names: list[str]  # the labels that some user in the graph has
    labelled: int  # users in the graph, before sampling


def sample_users(
    dimensions: Dimensions, labels: Labels, audience: bool, seed: int, journal: Journal
) -> Sample:
    """Every labelled user if they are few enough; else a sample that favours rare labels."""
    keyed, profiles = labels.keyed_as(dimensions.id_type), dimensions.profiles
    sizes, inside, outside = _count(keyed, profiles)
    if not inside:
        raise labels.matches_nobody()
    journal.add("labelled_users", inside)
    journal.add("labelled_users_outside_graph", outside)
    if outside:
        journal.note(f"Users in {labels.origin} left out for not being in the graph: {outside:,}.")
    names = [name for name in labels.names if name in sizes]
    if lost := [name for name in labels.names if name not in sizes]:
        journal.note(f"No user in the graph has {len(lost)} of the labels, such as {lost[0]!r}.")

    limit = min(MOST_USERS, MOST_CELLS // max(len(names), 1))
    chance = F.lit(1.0)
    if inside > limit:
        journal.note(f"Using a stratified sample of at most about {limit:,} of {inside:,} users.")
        chances = sampling_chances(np.array(list(sizes.values())), inside, limit)
        chance = _best_chance(dict(zip(sizes, chances.tolist(), strict=True)))
    if audience:
        background = min(min(BACKGROUND, limit) / max(dimensions.space.users - inside, 1), 1.0)
        chance = F.when(F.col("labels").isNull(), background).otherwise(chance)
    rows = profiles.join(keyed, "user_id", "left" if audience else "inner")
    rows = rows.withColumn("chance", chance).where(_luck(seed) < F.col("chance"))
    return Sample(rows, names, inside)


def _count(keyed: DataFrame, profiles: DataFrame) -> tuple[dict[str, int], int, int]:
    """Users in the graph per label ("" for none); labelled users in the graph; and outside it."""
    marked = keyed.join(profiles.select("user_id", F.lit(True).alias("inside")), "user_id", "left")
    each = marked.select("inside", F.posexplode_outer("labels").alias("place", "label"))
    users = F.count_if(F.coalesce("place", F.lit(0)) == 0)
    tally = each.groupBy("inside", "label").agg(F.count("*"), users).collect()
    sizes = dict(sorted((label or "", size) for inside, label, size, _ in tally if inside))
    inside = sum(row[3] for row in tally if row[0])
    return sizes, inside, sum(row[3] for row in tally) - inside


def _best_chance(chances: dict[str, float]) -> Column:
    lookup = F.create_map(*(F.lit(part) for pair in chances.items() for part in pair))
    best = F.array_max(F.transform("labels", lambda label: lookup[label]))
    return F.coalesce(best, F.lit(chances.get("", 1.0)))


def _luck(seed: int) -> Column:
    bits = F.xxhash64(F.col("user_id").cast("string"), F.lit(f"sample {seed}"))
    return F.shiftrightunsigned(bits, 11) / 2.0**53
