"""Coterie beside its peers on a generated graph, from files to predictions, start-up included.

python benchmarks/scale.py generate GRAPH --users 2000000
python benchmarks/scale.py race GRAPH [PEER...]
python benchmarks/scale.py update GRAPH
"""

import os
import sys
import tempfile
from pathlib import Path

import click
import numpy as np
import pandas as pd
import pyarrow as pa
from deltalake import DeltaTable, QueryBuilder
from watch import watch

from coterie import get_session
from coterie.classify.kernels.calibration import f1_scores, top_by_true_count
from coterie.graph.generator import PlantedGraph

PATIENCE = 6
"""A peer is stopped once it has taken this many times as long as Coterie."""

_GRAPH = click.argument("graph", type=click.Path(path_type=Path, resolve_path=True))


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@_GRAPH
@click.option("--users", default=2_000_000, help="Each follows 15 others.")
@click.option("--hub-followers", default=0)
@click.option("--noise", default=0.3, help="The share of follows that ignore communities.")
def generate(graph: Path, users: int, hub_followers: int, noise: float) -> None:
    """5% of the users are labelled, and another 5% are kept for testing."""
    spark, communities = get_session(), round(users**0.5 / 7)
    planted = PlantedGraph(users, 15, communities, 10, noise, hub_followers)
    planted.edges(spark).write.parquet(str(graph / "edges"))
    labels = planted.truth(spark, 0.05)
    labels.write.parquet(str(graph / "labels"))
    tested = planted.truth(spark, 0.1).join(labels, "user_id", "left_anti")
    tested.write.parquet(str(graph / "test"))


@main.command()
@_GRAPH
@click.argument("peers", nargs=-1)
def race(graph: Path, peers: tuple[str, ...]) -> None:
    """Peers are prone, cleora, leiden, propagation and walks. NAME:2 gives one a patience of 2."""
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        inputs = ["--edges", graph / "edges", "--labels", graph / "labels"]
        ours = watch([Path(sys.executable).with_name("coterie"), "run", *inputs, "--out=out"], work)
        print(f"coterie: {ours}, {f1(published_scores(work / 'out'), graph)}", flush=True)
        heap = "--conf spark.driver.memory=16g --conf spark.driver.maxResultSize=0 pyspark-shell"
        environment = os.environ | {
            "PYSPARK_SUBMIT_ARGS": heap,
            "TMPDIR": name,
            "SPARK_LOCAL_DIRS": name,
        }
        for peer, _, patience in (given.partition(":") for given in peers):
            command = [
                sys.executable,
                Path(__file__).resolve().with_name("peers.py"),
                peer,
                graph,
                peer,
            ]
            cost = watch(command, work, float(patience or PATIENCE) * ours.seconds, env=environment)
            quality = (
                f1(pd.read_parquet(work / peer), graph) if cost.ending == "finished" else "no F1"
            )
            print(f"{peer}: {cost} ({cost.seconds / ours.seconds:.1f}x), {quality}", flush=True)


@main.command()
@_GRAPH
def update(graph: Path) -> None:
    """A full run without a thousandth of the edges, then their update, then the report."""
    coterie, late = Path(sys.executable).with_name("coterie"), "pmod(xxhash64(src, dst), 1000) = 0"
    with tempfile.TemporaryDirectory() as name:
        for words in (
            [
                "run",
                "--edges",
                graph / "edges",
                "--labels",
                graph / "labels",
                f"--where=NOT {late}",
            ],
            ["update", "--add", graph / "edges", f"--where={late}"],
            ["report"],
        ):
            print(f"{words[0]}: {watch([coterie, *words, '--out=out'], Path(name))}", flush=True)
        print(f"The report has {Path(name, 'out', 'report.html').stat().st_size:,} bytes.")


def published_scores(out: Path) -> pd.DataFrame:
    tables = QueryBuilder().register("p", DeltaTable(out / "predictions"))
    rows = pa.table(tables.execute("SELECT user_id, label, score FROM p").read_all())
    return rows.to_pandas().pivot(index="user_id", columns="label", values="score")


def f1(scores: pd.DataFrame, graph: Path) -> str:
    labels = pd.read_parquet(graph / "test").set_index("user_id").label
    table = pd.get_dummies(labels).groupby("user_id").max()
    truth, guesses = table.to_numpy(), scores.reindex_like(table).fillna(-np.inf).to_numpy()
    micro, each = f1_scores(top_by_true_count(guesses, truth), truth, np.ones(len(truth)))
    return f"Micro-F1 {100 * micro:.1f}, Macro-F1 {100 * each.mean():.1f}"


if __name__ == "__main__":
    main()
