"""Every job through each interface and beside its peer, on generated inputs.

python benchmarks/jobs.py USERS [--way spark-submit --way API --way peer]
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import click
import pandas as pd
from running import seconds
from watch import watch

import coterie
from coterie.features.generator import Volunteers
from coterie.graph.generator import PlantedGraph
from coterie.spark import jars

BIN, ROOT = Path(sys.executable).parent, Path(__file__).resolve().parents[1]
WAYS = ("spark-submit", "API", "peer")
PATIENCE = 4
"""A peer is stopped once it has taken this many times as long as the command."""

OPTIONS = {
    "dimensions": "--edges=edges",
    "classify": "--labels=labels",
    "evaluate": "--labels=labels --methods=coterie",
    "circles": "--edges=friends --out={out}-circles",
    "tag": "--edges=friends --tags=tags --out={out}-circles",
    "line-graph": "--edges=few_edges",
    "features": "--config=volunteers.toml",
    "fuse": "--config=volunteers.toml",
    "update": "--add=added",
    "report": "",
    "explain": "{user}",
}
WITHOUT_PEER = ("update", "report", "explain")


def generate(users: int, work: Path) -> dict:
    """Write the inputs, and return them as read from there."""
    spark, graph = coterie.get_session(), PlantedGraph(users, 20, users // 500, seed=7)
    friendly = PlantedGraph(users, 20, users // 40, noise=0.1, seed=7)
    tables = {
        "edges": graph.edges(spark),
        "labels": graph.truth(spark, 0.1),
        "added": PlantedGraph(users, 20, users // 500, seed=8).edges(spark).limit(users // 50),
        "friends": friendly.edges(spark),
        "tags": friendly.tags(spark),
        "few_edges": PlantedGraph(users // 10, 10, seed=7).edges(spark),
    }
    tables |= {
        f"volunteers/{n}": r for n, r in Volunteers(users // 10, seed=7).tables(spark).items()
    }
    for name, rows in tables.items():
        rows.write.parquet(str(work / name))
    return {name: spark.read.parquet(str(work / name)) for name in tables}


def calls(given: dict) -> dict:
    """The API's counterparts, in order. Each returns its result."""
    made, networks = {}, {}
    for name, rows in given.items():
        if found := re.fullmatch(r"volunteers/(\w+)_(\w+)", name):
            networks.setdefault(found[1], {})[found[2]] = rows

    def dimensions():
        made["dimensions"] = coterie.SocialDimensions().fit(given["edges"])
        return made["dimensions"].user_dimensions

    def classify():
        model = coterie.LabelClassifier(made["dimensions"]).fit(given["labels"])
        return model.transform(given["tags"])

    def circles():
        return made.setdefault("circles", coterie.CircleFinder().transform(given["friends"]))

    def tag():
        tagger = coterie.CircleTagger().using(given["friends"], given["tags"])
        return tagger.fit(made["circles"]).transform(made["circles"])

    def features():
        model = coterie.SourceFeatures().using(given["volunteers/accounts"]).fit(networks)
        return made.setdefault("features", model.transform(networks))

    def fuse():
        fusion = coterie.SourceFusion().using(made["features"])
        return fusion.fit(given["volunteers/labels"]).transform(made["features"])

    steps = {step.__name__: step for step in (dimensions, classify, circles, tag, features, fuse)}
    return steps | {"line-graph": lambda: coterie.line_graph(given["few_edges"]).edges}


def compute(step) -> None:
    step().write.save(format="noop", mode="append")


def submit(job: str) -> list:
    """With the shipped properties, and the jars on disk."""
    offline = ["--conf", "spark.jars.packages=", "--jars", ",".join(map(str, jars.locate()))]
    properties = ["--properties-file", ROOT / "conf" / "spark.properties"]
    return [BIN / "spark-submit", *properties, *offline, ROOT / "jobs" / f"{job}.py"]


def launch(command: list, folder: Path, patience: float = float("inf")) -> float:
    """Seconds, which are negative if it was stopped."""
    own = {"PATH": f"{BIN}:{os.environ['PATH']}", "SPARK_LOCAL_IP": "127.0.0.1"}
    with tempfile.TemporaryFile("w+") as log:
        cost = watch(
            command, folder, patience, env=os.environ | own, stdout=log, stderr=subprocess.STDOUT
        )
        log.seek(0)
        assert cost.ending != "failed", log.read()
    return cost.seconds if cost.ending == "finished" else -cost.seconds


@click.command(help=__doc__)
@click.argument("users", type=int)
@click.option("--way", "ways", multiple=True, default=WAYS, type=click.Choice(WAYS))
@click.option("--keep", type=Path, help="A new folder to work in, which is left behind.")
def main(users: int, ways: tuple[str, ...], keep: Path | None) -> None:
    with tempfile.TemporaryDirectory() as name:
        work = (keep or Path(name)).resolve()
        given = generate(users, work)
        print(pd.Series({name: rows.count() for name, rows in given.items()}).to_string())
        shutil.copy(ROOT / "conf" / "volunteers.toml", work)
        steps, user = calls(given), given["labels"].first()[0]
        for job in OPTIONS:
            line, took = "--out={out} " + OPTIONS[job], {}
            words = line.format(user=user, out="out").split()
            took["command"] = launch([BIN / "coterie", job, *words], work)
            if "spark-submit" in ways:
                words = line.format(user=user, out="submitted").split()
                took["spark-submit"] = launch([*submit(job), *words], work)
            if "API" in ways and job in steps:
                took["API"] = seconds(compute, steps[job])
            if "peer" in ways and job not in WITHOUT_PEER:
                peer = [sys.executable, ROOT / "benchmarks" / "job_peers.py", job]
                took["peer"] = launch(peer, work, PATIENCE * took["command"])
            shown = (f"{way} {'over ' * (s < 0)}{abs(s):.1f} s" for way, s in took.items())
            print(f"{job}:", ", ".join(shown), flush=True)


if __name__ == "__main__":
    main()
