"""Handing Arrow data to Python inside executor tasks, and getting bounded results back."""

from collections.abc import Callable
from functools import partial, reduce

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from coterie.arrays import cells
from coterie.arrays.packing import Parcel
from coterie.arrays.totals import Totals, merge
from coterie.spark.machine import executor_of


def in_one_task(function: Callable[..., Parcel], **frames: DataFrame) -> Parcel:
    """Call `function` on an executor, with all of its cores, and each frame as an Arrow table.

    The caller bounds the frames and the result.
    """
    tagged = [frame.withColumn("_frame", F.lit(i)) for i, frame in enumerate(frames.values())]
    rows = reduce(lambda a, b: a.unionByName(b, allowMissingColumns=True), tagged)
    columns = {name: frame.columns for name, frame in frames.items()}
    threads = executor_of(rows.sparkSession).cores
    task = partial(cells.call, function=function, columns=columns, threads=threads)
    return cells.join(rows.repartition(1).mapInArrow(task, cells.SCHEMA).toArrow())[0]


def spread(rows: DataFrame, column: str) -> DataFrame:
    """Grouped by the column, on every core. Spark would put a small shuffle on one."""
    spark = rows.sparkSession
    return rows.repartition(int(spark.conf.get("spark.sql.shuffle.partitions") or 200), column)


def summed(function: Callable[[pa.RecordBatch], Totals], rows: DataFrame) -> Totals:
    """The sum of `function` over all batches of rows. Only that sum reaches the driver."""
    few = rows.coalesce(rows.sparkSession.sparkContext.defaultParallelism)
    partials = few.mapInArrow(partial(cells.sum_batches, function=function), cells.SCHEMA)
    return merged(partials.repartition(1))


def merged(partials: DataFrame) -> Totals:
    """The sum of the totals in one partition of whole cells."""
    return merge(cells.join(partials.mapInArrow(cells.merge_totals, cells.SCHEMA).toArrow()))
