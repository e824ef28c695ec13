"""Runs in several blocks: their cost, their traffic, and their recovery.

python benchmarks/cluster.py blocks GRAPH 8
deploy/standalone.sh python benchmarks/cluster.py submit GRAPH ARCHIVE
deploy/standalone.sh python benchmarks/cluster.py kill GRAPH ARCHIVE

GRAPH is a folder from `scale.py generate`, and ARCHIVE comes from deploy/pack.sh.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import click
import psutil
import pyarrow as pa
from deltalake import DeltaTable, QueryBuilder
from pandas.util import hash_pandas_object
from watch import watch

from coterie.spark import jars

ROOT = Path(__file__).resolve().parent.parent
TABLES = ("edge_dimensions", "user_dimensions", "predictions")

_PATH = click.Path(exists=True, path_type=Path, resolve_path=True)


@click.group(help=__doc__)
def main() -> None:
    pass


def in_temporary_folder() -> None:
    os.chdir(click.get_current_context().with_resource(tempfile.TemporaryDirectory()))


@main.command()
@click.argument("graph", type=_PATH)
@click.argument("counts", type=int, nargs=-1)
def blocks(graph: Path, counts: tuple[int, ...]) -> None:
    """Run on local[*] in each number of blocks, and print checksums of the tables."""
    in_temporary_folder()
    for count in counts:
        print(watch(command(graph, f"out-{count}", [], f"--blocks={count}"), Path.cwd()))
        print(f"{traffic()}; checksums {checksums(Path(f'out-{count}'))}", flush=True)


@main.command()
@click.argument("graph", type=_PATH)
@click.argument("archive", type=_PATH)
def submit(graph: Path, archive: Path) -> None:
    """Run on the cluster, with a small driver."""
    in_temporary_folder()
    print(watch(command(graph, "out", on_cluster(archive)), Path.cwd()), traffic(), sep="; ")


@main.command()
@click.argument("graph", type=_PATH)
@click.argument("archive", type=_PATH)
def kill(graph: Path, archive: Path) -> None:
    """Kill an executor in one run, and the driver in another; compare with a run in one block."""

    def run(out: str, at: str = "never", harm: Callable[[psutil.Process], None] = print) -> None:
        words = command(graph, out, on_cluster(archive), "--blocks=2")
        driver = psutil.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        for line in driver.stdout:
            print(line, end="", flush=True)
            if at in line:
                harm(driver)
        driver.wait()

    in_temporary_folder()
    subprocess.run(command(graph, "calm", ["--master=local[*]"]), check=True)
    run("executor", "round 6,", kill_an_executor)
    run("driver", "round 12,", lambda driver: [p.kill() for p in [*driver.children(True), driver]])
    run("driver")
    for out in ("calm", "executor", "driver"):
        print(out, checksums(Path(out)))


def kill_an_executor(driver: psutil.Process) -> None:
    """One of this cluster's, whose daemons are children of the script that started us."""
    psutil.wait_procs([driver], timeout=0.7)  # so that the round's tasks have begun
    family = psutil.Process().parent().children(recursive=True)
    executor = next(p for p in family if "CoarseGrainedExecutorBackend" in " ".join(p.cmdline()))
    executor.kill()
    print(f"Killed executor {executor.pid}")


def on_cluster(archive: Path) -> list[str]:
    os.environ["PYSPARK_PYTHON"] = str(Path(sys.base_prefix, "bin", "python3"))
    os.environ["PYSPARK_DRIVER_PYTHON"] = sys.executable
    settings = ["executorEnv.PYTHONPATH=env", "driver.memory=1g", "driver.maxResultSize=64m"]
    settings += ["executor.memoryOverhead=7g"]
    return [f"--archives={archive}#env", *(f"--conf=spark.{setting}" for setting in settings)]


def command(graph: Path, out: str, spark_options: list[str], *options: str) -> list:
    log = ["enabled=true", f"dir={Path.cwd()}", "compress=false", "rolling.enabled=false"]
    return [
        *["spark-submit", f"--properties-file={ROOT / 'conf' / 'spark.properties'}"],
        *["--conf=spark.jars.packages=", f"--jars={','.join(map(str, jars.locate()))}"],
        *[*spark_options, *(f"--conf=spark.eventLog.{setting}" for setting in log)],
        *[ROOT / "jobs" / "run.py", f"--out={out}", *options],
        *[f"--edges={graph / 'edges'}", f"--labels={graph / 'labels'}"],
    ]


def traffic() -> str:
    """The bytes that the last run shuffled, from its event log."""
    log = max([*Path().glob("local-*"), *Path().glob("app-*")], key=os.path.getmtime)
    tasks = (json.loads(line).get("Task Metrics") for line in log.read_text().splitlines())
    written = sum(task["Shuffle Write Metrics"]["Shuffle Bytes Written"] for task in tasks if task)
    return f"{written / 1e9:.1f} GB shuffled"


def checksums(out: Path) -> list[str]:
    """Of each table's rows, in any order."""
    found = []
    for name in TABLES:
        batches = QueryBuilder().register("t", DeltaTable(out / name)).execute("SELECT * FROM t")
        rows = (pa.record_batch(batch).to_pandas() for batch in batches)
        total = sum(int(hash_pandas_object(part, index=False).sum()) for part in rows)
        found.append(f"{total % 2**64:016x}")
    return found


if __name__ == "__main__":
    main()
