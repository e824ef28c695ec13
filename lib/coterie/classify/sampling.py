"""Choosing the users to learn from, in a sample small enough for one task to hold.

Each sampled user carries the chance that they had of being sampled. Training and evaluation weigh
them by its inverse, so a sample may favour rare labels without biasing the probabilities.
"""

from itertools import chain
from typing import NamedTuple

import numpy as np
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from coterie.classify.kernels.examples import sampling_chances
from coterie.classify.labels import Labels
from coterie.dimensions.model import Dimensions
from coterie.journal import Journal
from coterie.spark.hashing import user_hash_uniform
from coterie.tables import ids

MAX_USERS = 200_000
"""The most labelled users in a sample. More give a slightly better model, and take the training
task proportionally more time and memory."""

MAX_USER_LABEL_PAIRS = 40_000_000
"""The most users × labels in a sample. Training holds several dense arrays of this size, so with
many labels it is this limit that bounds the memory."""

BACKGROUND_USERS = 20_000
"""About this many unlabelled users stand for everyone in an audience. More make the average user
less noisy, and the sample larger."""

_NO_LABEL = ""
"""The stratum of the users who are listed as having no label."""


class Population(NamedTuple):
    """The users that a sample is drawn from."""

    rows: DataFrame  # one row per user_id, with the columns that a model reads
    users: int  # the number of rows
    name: str  # what messages call it, such as "the graph"
    max_sampled: int = MAX_USERS  # the most labelled users in a sample

    @staticmethod
    def of(dimensions: Dimensions) -> Population:
        """Return the population of all users in a graph, with their profiles."""
        return Population(dimensions.profiles, dimensions.space.users, "the graph")


class Sample(NamedTuple):
    """The users to learn from."""

    rows: DataFrame  # the population's columns, labels (null if unknown) and chance
    names: list[str]  # the labels that some user in the population has
    sizes: list[int]  # how many users in the population have each
    n_labelled: int  # the labelled users in the population, before sampling
    has_negatives: bool  # some user in the population is listed as having no label


class _LabelCounts(NamedTuple):
    """How the labelled users overlap a population."""

    by_label: dict[str, int]  # users in the population with each label, or with `_NO_LABEL`
    n_inside: int  # labelled users who are in the population
    n_outside: int  # labelled users who are not


def sample_users(
    population: Population, labels: Labels, audience: bool, seed: int, journal: Journal
) -> Sample:
    """Take every labelled user if they are few enough, or else a sample that favours rare labels.

    For an audience, the sample also has unlabelled users, as the background that the seeds are
    compared with. This runs one Spark job to count the labels; the sample's rows are lazy.
    """
    user_labels = labels.with_id_type(population.rows.schema["user_id"].dataType)
    counts = _count_labels(user_labels, population.rows)
    if not counts.n_inside:
        raise labels.no_match_error(population.name)
    _record_counts(counts, labels, population, journal)
    names = [name for name in labels.names if name in counts.by_label]

    limit = min(population.max_sampled, MAX_USER_LABEL_PAIRS // max(len(names), 1))
    chance = F.lit(1.0)
    if counts.n_inside > limit:
        journal.note(
            f"Sampling at most about {limit:,} of the {counts.n_inside:,} labelled users, by label."
        )
        chance = _stratified_chance(counts, limit)
    if audience:
        n_unlabelled = max(population.users - counts.n_inside, 1)
        background_chance = min(min(BACKGROUND_USERS, limit) / n_unlabelled, 1.0)
        chance = F.when(F.col("labels").isNull(), background_chance).otherwise(chance)

    candidates = population.rows.join(user_labels, "user_id", "left" if audience else "inner")
    is_sampled = user_hash_uniform(seed, "sample") < F.col("chance")
    rows = candidates.withColumn("chance", chance).where(is_sampled)
    sizes = [counts.by_label[name] for name in names]
    return Sample(rows, names, sizes, counts.n_inside, _NO_LABEL in counts.by_label)


def _count_labels(user_labels: DataFrame, population: DataFrame) -> _LabelCounts:
    """Count the users per label and the users overall, in one aggregation."""
    members = population.select("user_id", F.lit(True).alias("is_inside"))
    marked = user_labels.join(members, "user_id", "left")
    exploded = marked.select("is_inside", F.posexplode_outer("labels").alias("position", "label"))
    # A user has a row per label, so counting only their first row counts them once.
    is_first_row = F.coalesce("position", F.lit(0)) == 0
    groups = (
        exploded.groupBy("is_inside", "label")
        .agg(F.count("*").alias("n_rows"), F.count_if(is_first_row).alias("n_users"))
        .collect()
    )
    inside = [group for group in groups if group["is_inside"]]
    outside = [group for group in groups if not group["is_inside"]]
    return _LabelCounts(
        by_label=dict(sorted((group["label"] or _NO_LABEL, group["n_rows"]) for group in inside)),
        n_inside=sum(group["n_users"] for group in inside),
        n_outside=sum(group["n_users"] for group in outside),
    )


def _record_counts(
    counts: _LabelCounts, labels: Labels, population: Population, journal: Journal
) -> None:
    """Record the counts, and tell the user of any users and labels that the population lacks."""
    journal.add("labelled_users", counts.n_inside)
    journal.add("labelled_users_outside_graph", counts.n_outside)
    if counts.n_outside:
        journal.note(
            f"Users in {labels.origin} left out for not being in {population.name}: "
            f"{counts.n_outside:,}."
        )
    if counts.n_outside > counts.n_inside:
        labelled = labels.rows.select("user_id")
        unmatched = ids.anti_join(labelled, population.rows).agg(F.min("user_id")).collect()[0][0]
        journal.note(
            f"Most users in {labels.origin} are not in {population.name}, such as {unmatched!r}, "
            f"so the model learns from only {counts.n_inside:,}. Check that both write ids in the "
            "same way: 007 is not 7, and Ann is not ann."
        )
    absent = [name for name in labels.names if name not in counts.by_label]
    if absent:
        journal.note(
            f"No user in {population.name} has {len(absent)} of the labels, such as {absent[0]!r}."
        )


def _stratified_chance(counts: _LabelCounts, limit: int) -> Column:
    """Return each labelled user's chance of being sampled, which is that of their rarest label."""
    sizes = np.array(list(counts.by_label.values()))
    chances = sampling_chances(sizes, counts.n_inside, limit).tolist()
    chance_by_label = dict(zip(counts.by_label, chances, strict=True))

    lookup = F.create_map(*map(F.lit, chain.from_iterable(chance_by_label.items())))
    highest_chance = F.array_max(F.transform("labels", lambda label: lookup[label]))
    return F.coalesce(highest_chance, F.lit(chance_by_label.get(_NO_LABEL, 1.0)))
