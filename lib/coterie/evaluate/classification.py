"""Measuring the classifier beside its baselines, to make the `metrics` table.

One bounded sample of users goes to one task, which runs the methods on the same train/test splits
of it. The methods are:

    coterie     the classifier, as `classify` trains it
    paper       Tang and Liu's recipe, on dimensions that are found as in their paper
    modmax      the same SVM on eigenvectors of the modularity matrix
    spreading   label spreading
    wvrn        a vote among each user's neighbours
    degree      the same SVM on the degree alone
    majority    the commonest labels, for everyone
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from coterie.arrays.types import Floats
from coterie.classify.kernels.features import FeatureLayout
from coterie.classify.kernels.spreading import message_bytes
from coterie.classify.labels import Labels
from coterie.classify.sampling import Population, Sample, sample_users
from coterie.classify.stage import (
    embed_landmarks,
    require_learnable,
    uses_spreading,
    wants_audience,
)
from coterie.dimensions.kernels.space import Space
from coterie.dimensions.model import Dimensions
from coterie.dimensions.nodes import NodeEncoding
from coterie.dimensions.stage import fit_dimensions
from coterie.dimensions.traversal import count_blocks
from coterie.errors import CoterieError
from coterie.evaluate.kernels.methods import GRAPH_METHODS, evaluate_methods
from coterie.evaluate.kernels.splits import Experiment
from coterie.graph.edges import load_edges
from coterie.journal import Journal
from coterie.settings import DimensionsSettings, EvaluationSettings
from coterie.spark.tasks import run_in_one_task
from coterie.tables.intake import Intake
from coterie.tables.scratch import Scratch

MAX_EDGES = {"modmax": 2_000_000, "spreading": 5_000_000, "wvrn": 5_000_000, "paper": 20_000_000}
"""The largest graph for each baseline that reads the edges. Higher limits would compare more
graphs, but paper clusters it all again, and the others hold it in one task."""

MAX_MODMAX_USERS = 100_000
"""Bounds modmax's eigensolver, which holds and orthogonalises hundreds of values per user."""

MAX_BELIEFS = 20_000_000
"""The most users × labels for spreading and wvrn, which update a dense array of that size."""


def compare_classifiers(
    dimensions: Dimensions,
    edges: DataFrame,
    labels: Labels,
    test_labels: Labels | None,
    settings: EvaluationSettings,
    scratch: Scratch,
    journal: Journal,
) -> pa.Table:
    """Measure each method that the settings name, and return the rows of `metrics`.

    The labelled users are split at random, several times. Given `test_labels`, there is one split
    instead, which trains on `labels` and tests on those.
    """
    space = dimensions.space
    audience = wants_audience(labels, settings, journal)
    # The embedding is a single task and needs no labels, so it runs while the labels are counted.
    with journal.stage("sampling users"), ThreadPoolExecutor(1) as pool:
        embedding = pool.submit(_embed_if_needed, dimensions, audience, settings.methods)
        all_labels = with_test_users(labels, test_labels, journal)
        population = Population.of(dimensions)
        sample = sample_users(population, all_labels, audience, settings.seed, journal)
        require_learnable(sample, all_labels, audience, space.k)
        experiment = plan_experiment(settings, sample, audience, labels, test_labels)

    n_labels = len(sample.names)
    methods = _methods_within_limits(settings.methods, space, n_labels, journal)
    layout = FeatureLayout.of(space, n_labels, audience, embedding.result())
    layouts = dict.fromkeys(methods, layout)
    unused_columns = _profile_columns(dimensions) - set(layout.input_columns)
    inputs = {"rows": sample.rows.drop(*unused_columns)}
    spreads = "coterie" in methods and uses_spreading(space, audience)
    if spreads and count_blocks(dimensions, message_bytes(n_labels)) > 1:
        spreads = False
        journal.note(
            "coterie is measured without label spreading, since the graph does not fit one task. "
            "The table label_quality measures the whole model."
        )
    if spreads or not set(methods).isdisjoint(GRAPH_METHODS):
        encoding = NodeEncoding(tuple(space.kinds), directed=False)
        inputs["edges"] = encoding.encode_endpoints(edges)
        inputs["rows"] = encoding.encode_users(inputs["rows"])
    if "paper" in methods and space.preset != "paper":
        with journal.stage("finding the paper's dimensions"):
            paper = _fit_paper_dimensions(edges, settings.seed, scratch.subfolder("paper"))
        layouts["paper"] = FeatureLayout.of(paper.space, n_labels, audience)
        profiles = paper.profiles.select("user_id", *layouts["paper"].input_columns)
        users = sample.rows.drop(*_profile_columns(dimensions))
        inputs["paper_rows"] = users.join(profiles, "user_id", "inner")

    with journal.stage("measuring classifiers"):
        task = partial(evaluate_methods, layouts=layouts, experiment=experiment)
        metrics: pa.Table = run_in_one_task(task, **inputs)["metrics"]
    return metrics


def with_test_users(labels: Labels, test_labels: Labels | None, journal: Journal) -> Labels:
    """Join training and test labels into one set, in which a column is_test tells them apart.

    A user who is in both is only trained on. Without test labels, `labels` is returned unchanged.
    """
    if test_labels is None:
        return labels
    n_in_both = test_labels.rows.join(labels.rows, "user_id", "left_semi").count()
    journal.counts["test_users_also_in_training"] = n_in_both
    if n_in_both:
        journal.note(
            f"Users in {test_labels.origin} not tested for being in training: {n_in_both:,}."
        )

    train_rows = labels.rows.withColumn("is_test", F.lit(False))
    unseen = test_labels.rows.join(labels.rows, "user_id", "left_anti")
    test_rows = unseen.withColumn("is_test", F.lit(True))
    return Labels(
        rows=train_rows.union(test_rows),
        names=sorted({*labels.names, *test_labels.names}),
        origin=f"{labels.origin} and {test_labels.origin}",
        has_negatives=labels.has_negatives,
    )


def plan_experiment(
    settings: EvaluationSettings,
    sample: Sample,
    audience: bool,
    labels: Labels,
    test_labels: Labels | None,
) -> Experiment:
    """Plan the experiment on this sample, or refuse if it has too few users to train and test."""
    if test_labels is None:
        # A random split can always make do with testing a single user.
        n_train = sample.n_labelled - 1
        n_test = 1
        test_origin = "a split"
    else:
        is_test = F.col("is_test")
        sizes = sample.rows.select(F.count_if(~is_test), F.count_if(is_test))
        n_train, n_test = sizes.collect()[0]
        test_origin = test_labels.origin
    if n_train < 2 or n_test < 1:
        raise CoterieError(
            f"{labels.origin} leaves {n_train:,} users in the graph to train on, and "
            f"{test_origin} {n_test:,} others to test on. At least 2 and 1 are needed; check that "
            "the ids are those of the edges."
        )
    return Experiment(
        labels=sample.names,
        audience=audience,
        shares=settings.shares,
        splits=settings.splits,
        seed=settings.seed,
        penalty=settings.penalty,
        top=settings.top,
    )


def _embed_if_needed(
    dimensions: Dimensions, audience: bool, methods: Sequence[str]
) -> Floats | None:
    """Return the landmarks' coordinates, if any. Only the method coterie uses them."""
    return embed_landmarks(dimensions, audience) if "coterie" in methods else None


def _methods_within_limits(
    methods: Sequence[str], space: Space, n_labels: int, journal: Journal
) -> list[str]:
    """Return the methods that can run on this graph, and note those that cannot."""
    usable = []
    for method in methods:
        if limit := _exceeded_limit(method, space, n_labels):
            journal.note(f"{method} is left out: it takes {limit}.")
        else:
            usable.append(method)
    if not usable:
        raise CoterieError("The graph is too large for these methods. Add coterie to --methods.")
    return usable


def _exceeded_limit(method: str, space: Space, n_labels: int) -> str | None:
    """Describe the limit that keeps a method from running on this graph, if there is one."""
    if method not in MAX_EDGES:
        return None
    if space.kinds:
        return "one kind of node"
    if space.edges > MAX_EDGES[method]:
        return f"up to {MAX_EDGES[method]:,} edges"
    if method == "modmax" and space.users > MAX_MODMAX_USERS:
        return f"up to {MAX_MODMAX_USERS:,} users"
    if method in ("spreading", "wvrn") and space.users * n_labels > MAX_BELIEFS:
        return f"up to {MAX_BELIEFS:,} users × labels"
    return None


def _fit_paper_dimensions(edges: DataFrame, seed: int, scratch: Scratch) -> Dimensions:
    """Find dimensions again with the paper's preset, ignoring weights and direction."""
    # This journal is thrown away, so that a baseline's counts and notes stay out of the run's.
    journal = Journal()
    graph = load_edges(edges.select("src", "dst"), Intake("edge_dimensions", scratch, journal))
    settings = DimensionsSettings(preset="paper", seed=seed)
    return fit_dimensions(graph, settings, scratch, journal).dimensions


def _profile_columns(dimensions: Dimensions) -> set[str]:
    return set(dimensions.profiles.columns) - {"user_id"}
