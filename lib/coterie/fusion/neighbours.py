"""Adding to each graph among the sources what the other sources say of each user's neighbours.

`kernels.neighbours` has the method. The new features belong to the graph's source, since a user has
them exactly if they are in that graph.
"""

from functools import partial

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from coterie.dimensions.model import DimensionsModel
from coterie.dimensions.traversal import run_on_graph
from coterie.fusion.joining import JoinedSources, sample_each_source
from coterie.fusion.kernels import neighbours
from coterie.fusion.kernels.encoding import Encoder
from coterie.fusion.kernels.packed import SourceSchema
from coterie.graph.kernels.averaging import message_bytes
from coterie.spark.batches import map_batches
from coterie.spark.tasks import run_in_one_task
from coterie.tables.scratch import Scratch


def fit_reduction(others: JoinedSources, seed: int) -> Encoder:
    """Learn to reduce the sources that are not graphs to the few columns that are averaged."""
    task = partial(neighbours.fit_reduction, schemas=others.schemas, seed=seed)
    return Encoder.from_payload(run_in_one_task(task, sample=sample_each_source(others, seed)))


def with_neighbour_features(graph: SourceSchema, reduction: Encoder) -> SourceSchema:
    """Return the schema of a graph's source, with its dimensions as the first of its families."""
    dimensions = [f"dimensions:{name}" for name in graph.features]
    features = [*dimensions, *neighbours.feature_names(reduction)]
    return graph._replace(features=features, has_families=True)


def average_over_neighbours(
    graph: DimensionsModel,
    schema: SourceSchema,
    others: JoinedSources,
    reduction: Encoder,
    seed: int,
    scratch: Scratch,
) -> DataFrame:
    """Return user_id as a string and `packed`, which holds the features after the dimensions."""
    offsets = reduction.source_offsets
    reduce_batches = partial(neighbours.reduce_batches, reduction=reduction)
    values = map_batches(others.rows, reduce_batches, "user_id string, values binary")
    program = partial(
        neighbours.average_sources, offsets=offsets, first_feature=schema.n_own_features, seed=seed
    )
    # A block also holds each own user's values, and two rows of float32 for them in its state.
    row_bytes = 8 * message_bytes(int(offsets[-1]))
    rows = run_on_graph(program, graph, {"values": values}, "packed binary", row_bytes, scratch)
    return rows.withColumn("user_id", F.col("user_id").cast("string"))
