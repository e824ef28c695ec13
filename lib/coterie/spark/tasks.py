"""Handing Arrow data to Python inside executor tasks, and getting bounded results back."""

from collections.abc import Callable
from functools import partial, reduce

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from coterie.arrays import cells
from coterie.arrays.packing import Parcel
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
