"""Run a graph algorithm on Spark, in one task or as a series of shuffles, with the same results.

The algorithm is a program of rounds (see `kernels.rounds`), and the graph is partitioned into
blocks. A graph that fits in one block is run by one task, on all of its executor's cores. Otherwise
each round is one shuffle, and its output is stored, so that a lost task or driver costs one round.

This module is the driver's side. What the tasks do is in `kernels.tasks`.
"""

from collections.abc import Callable, Mapping
from functools import partial, reduce
from threading import Lock
from typing import NamedTuple

import pyarrow as pa
from pyspark import StorageLevel
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from coterie.arrays import chunks
from coterie.arrays.packing import Payload
from coterie.arrays.totals import Totals
from coterie.graph.kernels import tasks
from coterie.graph.kernels.rounds import Program, Step
from coterie.journal import log
from coterie.spark.batches import arrow_schema, map_batches, union_in_one_task
from coterie.spark.machine import executor_resources
from coterie.spark.tasks import collect_totals
from coterie.tables.scratch import Scratch

_ONE_PROGRAM_AT_A_TIME = Lock()
"""Blocks are sized to fill the executors' memory, so two programs at once might not fit."""

_CANDIDATE_KEYS_PER_PARTITION = 64
"""More candidates take longer to hash. With c, a partition gets none with probability exp(-c)."""


class ProgramResults(NamedTuple):
    """The results of `run_program`.

    Attributes:
        payload: What the program returned.
        scratch: Where its rounds are stored.
        rounds: The names of those that hold its output tables. `table` reads them.
    """

    payload: Payload
    scratch: Scratch
    rounds: list[str]

    def table(self, name: str, schema: str) -> DataFrame:
        """Read one of the program's output tables, with the columns of the DDL string `schema`."""
        read = partial(chunks.read_table, schema=arrow_schema(schema))
        return map_batches(self.scratch.read_chunks(name, *self.rounds), read, schema)


def run_program(
    program: Program, tables: Mapping[str, DataFrame], n_blocks: int, scratch: Scratch
) -> ProgramResults:
    """Run a program of rounds on a graph.

    A driver runs one program at a time, so a call from another thread waits for its turn.

    Args:
        program: The algorithm.
        tables: The graph, under "edges". Any other table has a `user_id`, and its rows are attached
            to their users' blocks.
        n_blocks: How many blocks to split the graph into. See `sizing.choose_blocks`.
        scratch: Where the rounds are stored. Those that it already holds are not run again, so it
            must be empty or left by an attempt with the same arguments.
    """
    with _ONE_PROGRAM_AT_A_TIME:
        if n_blocks > 1:
            return _run_with_shuffles(program, tables, n_blocks, scratch)
        return _run_in_one_task(program, tables, scratch)


def _run_in_one_task(
    program: Program, tables: Mapping[str, DataFrame], scratch: Scratch
) -> ProgramResults:
    """Send the whole graph to one task, which runs the program with all rounds in memory."""
    # A task has one input, so several tables must be packed into chunks. Edges alone need not be.
    is_routed = len(tables) > 1
    if is_routed:
        rows = union_in_one_task(_route_to_blocks(tables, partition_keys=[0]))
    else:
        rows = tables["edges"]
    n_threads = executor_resources(scratch.folder.spark).cores
    task = partial(tasks.run_all_rounds, program=program, n_threads=n_threads, is_routed=is_routed)

    def run() -> Payload:
        computed = map_batches(rows, task, chunks.SCHEMA, max_rows=None, max_tasks=1)
        scratch.materialize_chunks("rounds", computed)
        return chunks.from_chunks(scratch.read_chunks(tasks.RESULT, "rounds").toArrow())[0]

    payload = scratch.memoize("rounds", run)
    return ProgramResults(payload, scratch, ["rounds"])


def _run_with_shuffles(
    program: Program, tables: Mapping[str, DataFrame], n_blocks: int, scratch: Scratch
) -> ProgramResults:
    """Run the program on the driver, with a task for each block in each round."""
    exchange = ShuffleExchange(tables, n_blocks, scratch)
    try:
        payload = program(exchange)
    finally:
        exchange.unpersist()
    return ProgramResults(payload, scratch, exchange.rounds_with_tables)


class ShuffleExchange:
    """An exchange in which blocks stay cached on the executors, and messages are shuffled to them.

    Each round's output is stored in `scratch`, as "round-1", "round-2" and so on, and is deleted
    once nothing needs it. Its totals stay. A second attempt therefore replays the program from the
    stored totals, and starts to compute at the first round that did not finish.

    The caller must `unpersist` the exchange when the program ends.

    Attributes:
        rounds_with_tables: The names in `scratch` of the rounds that hold output tables.
    """

    def __init__(self, tables: Mapping[str, DataFrame], n_blocks: int, scratch: Scratch) -> None:
        self._tables = tables
        self._scratch = scratch
        self._n_blocks = n_blocks
        self._partition_keys = _find_partition_keys(scratch.folder.spark, n_blocks)
        self._cached_blocks: DataFrame | None = None
        self._n_rounds = 0
        self._stored_rounds: list[str] = []
        self._last_round = ""
        self._round_with_blocks = ""
        self.rounds_with_tables: list[str] = []

    def open(self) -> Totals:
        """Shuffle the input rows to their blocks, build those, and return the merged totals."""
        routed = reduce(DataFrame.union, _route_to_blocks(self._tables, self._partition_keys))
        build = partial(tasks.run_first_round, partition_keys=self._partition_keys)

        def plan() -> DataFrame:
            return map_batches(self._partition_by_block(routed), build, chunks.SCHEMA)

        return self._run_round(plan)

    def round(self, step: Step) -> Totals:
        """Deliver the last round's messages, run `step` on every block, and merge the totals."""

        # Spark reads this function's signature to decide how to call it, so it is not a partial.
        def run_step(block_chunks: pa.Table, inbox_chunks: pa.Table) -> pa.Table:
            return tasks.run_step(block_chunks, inbox_chunks, step)

        def plan() -> DataFrame:
            inboxes = self._shuffled_inboxes().groupBy("partition_key")
            blocks = self._blocks().groupBy("partition_key")
            return blocks.cogroup(inboxes).applyInArrow(run_step, chunks.SCHEMA)

        return self._run_round(plan)

    def unpersist(self) -> None:
        """Drop the cached blocks. A later round would read them from `scratch` again."""
        if self._cached_blocks is not None:
            self._cached_blocks.unpersist()
        self._cached_blocks = None

    def _blocks(self) -> DataFrame:
        """Return the current blocks, cached so that they are not shuffled again in each round."""
        if self._cached_blocks is None:
            stored = self._scratch.read_chunks(tasks.BLOCK, self._round_with_blocks)
            self._cached_blocks = self._partition_by_block(stored).persist(StorageLevel.DISK_ONLY)
        return self._cached_blocks

    def _shuffled_inboxes(self) -> DataFrame:
        """Return the last round's messages and state, in the partitions of their readers."""
        outbox = self._scratch.read_chunks(tasks.OUTBOX, self._last_round)
        copy = partial(tasks.copy_for_readers, partition_keys=self._partition_keys)
        return self._partition_by_block(map_batches(outbox, copy, chunks.SCHEMA))

    def _partition_by_block(self, rows: DataFrame) -> DataFrame:
        return rows.repartition(self._n_blocks, "partition_key")

    def _run_round(self, plan: Callable[[], DataFrame]) -> Totals:
        """Compute and store a round, unless an earlier attempt did, and return its totals.

        `plan` returns the round's output. It is called only if the round has to be computed, since
        the input of a finished round may have been deleted.
        """
        self._n_rounds += 1
        name = f"round-{self._n_rounds}"

        def compute() -> Totals:
            log.info("  round %d, in %d blocks", self._n_rounds, self._n_blocks)
            self._scratch.materialize_chunks(name, plan())
            return collect_totals(self._scratch.read_chunks(tasks.TOTALS, name))

        totals = self._scratch.memoize(name, compute)
        self._stored_rounds.append(name)
        self._last_round = name
        if totals.pop(tasks.HAS_TABLES, 0):
            self.rounds_with_tables.append(name)
        if totals.pop(tasks.HAS_BLOCK, 0):
            self.unpersist()
            self._round_with_blocks = name
        self._drop_unneeded_rounds()
        return totals

    def _drop_unneeded_rounds(self) -> None:
        """Delete each stored round that holds no pending messages, current blocks or tables.

        An earlier attempt may have deleted it already, which does no harm.
        """
        needed = {self._last_round, self._round_with_blocks, *self.rounds_with_tables}
        for name in set(self._stored_rounds) - needed:
            self._scratch.drop(name)
            self._stored_rounds.remove(name)


def _route_to_blocks(tables: Mapping[str, DataFrame], partition_keys: list[int]) -> list[DataFrame]:
    """Pack each input table into a DataFrame of chunks, each addressed to a block."""
    routed = []
    for name, rows in tables.items():
        route = partial(tasks.route_rows, name=name, partition_keys=partition_keys)
        routed.append(map_batches(rows, route, chunks.SCHEMA, max_rows=None))
    return routed


def _find_partition_keys(spark: SparkSession, n_partitions: int) -> list[int]:
    """Find, for each partition in turn, an integer that Spark's hash partitioning sends to it.

    Partitioning by the blocks' own numbers would put some blocks together and leave other
    partitions empty. These keys give each block a task to itself.
    """
    n_candidates = _CANDIDATE_KEYS_PER_PARTITION * n_partitions
    candidates = spark.range(0, n_candidates, numPartitions=1)
    keys = candidates.select(F.col("id").cast("int").alias("key"))
    partition = F.pmod(F.hash("key"), F.lit(n_partitions))
    smallest_keys = keys.groupBy(partition).agg(F.min("key"))
    return [key for _, key in sorted(smallest_keys.collect())]
