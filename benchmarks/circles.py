"""Measure the quality and speed of finding and naming circles, beside igraph's Leiden.

    python benchmarks/circles.py DATA [quality coefficients speed]

DATA holds ego_facebook, ego_friends and ego_twitter, each with edges, tags and circles as Parquet.
"""

import random
import sys
import tempfile
import time
from functools import cache, partial
from pathlib import Path

import job_peers
import numpy as np
import pandas as pd
import pyarrow as pa
from running import run_parts, seconds
from watch import watch

import coterie
from coterie.circles.kernels import program, tagger, training
from coterie.circles.tags import load_tags
from coterie.evaluate.kernels.circles import measure_circles
from coterie.graph.generator import PlantedGraph
from coterie.graph.kernels.rounds import MemoryExchange
from coterie.journal import Journal
from coterie.tables.columns import TAGS
from coterie.tables.input_table import InputTable
from coterie.tables.intake import Intake
from coterie.tables.scratch import Scratch
from coterie.tables.storage import StoragePath

DATASETS = ("ego_facebook", "ego_friends", "ego_twitter")
PRETRAINING_DATASETS = ("ego_facebook", "ego_twitter")  # ego_friends is for research use only
LEIDEN_RESOLUTIONS = (0.25, 0.5, 0.75, 1, 1.5, 2)
SUPPLIED_CIRCLES = program.CircleParams(discovers=False, has_ego_list=True, has_tags=True)


@cache
def load_tables(folder: Path) -> dict[str, pa.Table]:
    """Load a data set as the tables that the jobs hand to the kernels."""
    spark = coterie.get_session(brief=True)
    with tempfile.TemporaryDirectory() as work:
        intake = Intake("tags", Scratch(StoragePath.resolve(spark, work)), Journal())
        table = InputTable.of(spark.read.parquet(str(folder / "tags.parquet")), "tags", TAGS)
        tags = load_tags(table.rows, intake, None)
        tag_keys = tags.rows.select("user_id", "key").toArrow()
    edges = pd.read_parquet(folder / "edges.parquet").query("src != dst")
    circles = pd.read_parquet(folder / "circles.parquet").rename(columns={"ego": "user_id"})
    return {
        "edges": pa.table(edges).select([0, 1]),
        "tags": tag_keys,
        "circles": pa.table(circles),
        "egos": pa.table(circles[["user_id"]]),
    }


def leiden_f1(folder: Path, resolution: float) -> float:
    """Compute the best-match F1 of igraph's Leiden with the true circles, as a mean over egos."""
    edge_file = folder / "edges.parquet"
    users = job_peers.follow_graph(edge_file)[2]
    random.seed(0)
    scores = []
    for ego, rows in pd.read_parquet(folder / "circles.parquet").groupby("ego"):
        truth = [set(members) for _, members in rows.groupby("circle").member]
        communities = job_peers.leiden(edge_file, users.get_loc(ego), resolution)
        discovered = [set(users[community]) for community in communities]
        if not discovered:
            discovered = [set()]  # an empty circle scores 0
        f1 = np.array([[2 * len(a & b) / (len(a) + len(b)) for a in truth] for b in discovered])
        scores.append((f1.max(axis=0).mean() + f1.max(axis=1).mean()) / 2)
    return float(np.mean(scores))


def quality(data: Path) -> None:
    """Print each metric's mean over five seeds, and then F1 without tags beside Leiden's."""
    for name in DATASETS:
        tables = load_tables(data / name)
        runs = [
            measure_circles(MemoryExchange(tables), SUPPLIED_CIRCLES._replace(seed=seed))
            for seed in range(5)
        ]
        metrics = pa.concat_tables(run["metrics"] for run in runs).to_pandas()
        print(name, metrics.groupby(["metric", "method"])["mean"].mean().round(4), sep="\n")

        untagged = MemoryExchange({key: rows for key, rows in tables.items() if key != "tags"})
        run = measure_circles(untagged, SUPPLIED_CIRCLES._replace(has_tags=False))
        (row,) = run["metrics"].to_pylist()
        print(f"best-match F1 without tags {row['mean']:.3f}")
        leiden = {value: round(leiden_f1(data / name, value), 3) for value in LEIDEN_RESOLUTIONS}
        print("Leiden, by resolution:", leiden, flush=True)


def coefficients(data: Path) -> None:
    """Fit the pretrained tagger, with both data sets counting equally, and print it."""
    batch_totals = partial(program.training_totals, params=SUPPLIED_CIRCLES)
    grams = []
    for name in PRETRAINING_DATASETS:
        exchange = MemoryExchange(load_tables(data / name))
        program.exchange_messages(exchange, SUPPLIED_CIRCLES)
        gram = program.sum_over_egos(exchange, batch_totals, SUPPLIED_CIRCLES, fraction=1)["gram"]
        total_weight = gram[0, 0]
        grams.append(gram / total_weight)
    fitted = tuple(float(f"{value:.4g}") for value in training.fit_coefficients(sum(grams)))
    print(fitted, "as shipped" if fitted == tagger.PRETRAINED_COEFFICIENTS else "NOT as shipped")


def speed(data: Path) -> None:
    """Time the command and the API beside Leiden, and the kernels on generated graphs."""
    edge_file = data / "ego_twitter" / "edges.parquet"
    peer = seconds(job_peers.circles, edge_file)
    print(f"igraph's Leiden in two processes: {peer:.1f} s")

    executable = Path(sys.executable).with_name("coterie")
    command = [executable, "circles", f"--edges={edge_file.resolve()}", "--out=out"]
    with tempfile.TemporaryDirectory() as work:
        took = watch(command, Path(work)).seconds
    print(f"the command, from Spark's start to a Delta table: {took:.1f} s, {peer / took:.1f}x")

    spark = coterie.get_session()
    for call in ("first", "second"):
        start = time.perf_counter()
        coterie.CircleFinder().transform(spark.read.parquet(str(edge_file))).count()
        took = time.perf_counter() - start
        print(f"the API, {call} call in a session: {took:.1f} s, {peer / took:.1f}x")

    for users in (80_000, 800_000):
        edges = PlantedGraph(users, 22, users // 60, noise=0.1).edges(spark).where("src != dst")
        exchange = MemoryExchange({"edges": edges.toArrow()})
        start = time.perf_counter()
        payload = program.find_and_name_circles(exchange, program.CircleParams())
        took = time.perf_counter() - start
        links = payload["counts"]["ego_network_edges"]
        nanoseconds = took / links * 1e9
        print(f"kernels, {users:,} generated users: {links:,} links, {nanoseconds:.0f} ns each")


if __name__ == "__main__":
    run_parts(quality, coefficients, speed)
