"""Every job from its start to its tables, on a small and a large generated input.

python benchmarks/jobs.py DATA [small large floor interfaces]
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from running import run_parts, seconds

import coterie
from coterie.features.generator import Volunteers
from coterie.graph.generator import PlantedGraph
from coterie.spark import jars

BIN, ROOT = Path(sys.executable).parent, Path(__file__).resolve().parents[1]


def timed(command: list, folder: str) -> float:
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    environment = os.environ | {
        "PATH": f"{BIN}:{os.environ['PATH']}",
        "SPARK_LOCAL_IP": "127.0.0.1",
    }
    return seconds(
        lambda: subprocess.run(command, cwd=folder, check=True, env=environment, **quiet)
    )


def every_job(users: int) -> None:
    spark, graph = coterie.get_session(), PlantedGraph(users, 20, users // 100, noise=0.15, seed=7)
    tables = {
        "edges": graph.edges(spark),
        "labels": graph.truth(spark, 0.05),
        "tags": graph.tags(spark),
        "added": PlantedGraph(users, 20, users // 100, seed=8).edges(spark).limit(users // 50),
    }
    networks = Volunteers(users // 10, seed=7).tables(spark)
    with tempfile.TemporaryDirectory() as work:
        for name, rows in (tables | {f"volunteers/{n}": r for n, r in networks.items()}).items():
            rows.write.parquet(f"{work}/{name}")
        Path(work, "v.toml").write_text((ROOT / "conf" / "volunteers.toml").read_text())
        edges, posts, user = 20 * users, 32 * users // 10, tables["labels"].first()[0]
        jobs = {
            "dimensions --edges=edges --out=out": (edges, "edges"),
            "classify --labels=labels --out=out": (users, "users"),
            "evaluate --labels=labels --out=out --methods=coterie": (users // 20, "labelled"),
            "circles --edges=edges --undirected --out=out": (users, "egos"),
            "tag --edges=edges --tags=tags --undirected --out=out": (users, "egos"),
            "line-graph --edges=edges --hub-pairs=50 --out=lines": (50 * users, "pairs"),
            "update --add=added --out=out": (users // 50, "changes"),
            "report --out=out": (edges, "edges"),
            f"explain {user} --out=out": (1, "users"),
            "features --config=v.toml": (posts, "posts"),
            "fuse --config=v.toml": (users // 10, "people"),
        }
        for words, (size, unit) in jobs.items():
            took = timed([BIN / "coterie", *words.split()], work)
            print(
                f"{words.split()[0]}: {size:,} {unit}, {took:.0f} s, {size / took:,.0f}/s",
                flush=True,
            )


def small(_: Path) -> None:
    every_job(5000)


def large(_: Path) -> None:
    every_job(250_000)


def floor(data: Path) -> None:
    """`run` on blogcatalog, in turns with a script that only copies its edges to Delta."""
    edges, labels = (data / "blogcatalog" / f"{name}.csv" for name in ("edges", "labels"))
    for _ in range(3):
        with tempfile.TemporaryDirectory() as work:
            bare = timed([sys.executable, ROOT / "benchmarks" / "bare.py", edges, "bare"], work)
            ours = timed(
                [BIN / "coterie", "run", f"--edges={edges}", f"--labels={labels}", "--out=o"], work
            )
        print(f"bare {bare:.1f} s, run {ours:.1f} s: {ours / bare:.2f}x", flush=True)


def interfaces(data: Path) -> None:
    """The same run through spark-submit, and through the API in a session that is up."""
    edges, labels = (data / "blogcatalog" / f"{name}.csv" for name in ("edges", "labels"))
    with tempfile.TemporaryDirectory() as work:
        submit = [
            BIN / "spark-submit",
            "--jars",
            ",".join(map(str, jars.locate())),
            ROOT / "jobs" / "run.py",
        ]
        took = timed([*submit, f"--edges={edges}", f"--labels={labels}", "--out=o"], work)
    print(f"spark-submit: {took:.1f} s")
    spark = coterie.get_session()
    edges, labels = (spark.read.csv(str(file), header=True) for file in (edges, labels))
    for state in ("first", "second"):
        took = seconds(
            lambda: (
                coterie.LabelClassifier(coterie.SocialDimensions().fit(edges))
                .fit(labels)
                .transform(labels)
                .count()
            )
        )
        print(f"the API, {state} call: {took:.1f} s")


if __name__ == "__main__":
    run_parts(small, large, floor, interfaces)
