"""Line graphs, weights and direction: python benchmarks/graphs.py DATA [vote built retweets]"""

import tempfile
from pathlib import Path

import pandas as pd
from public import fit
from running import job, run_parts, seconds, table

import coterie


def vote(data: Path) -> None:
    for method in ("kmeans", "line-graph"):
        fitted = fit(data / "blogcatalog", method=method)
        took = seconds(lambda m: fit(data / "blogcatalog", method=m), method)
        largest = max(fitted.space.dimensions["edges"].to_pylist()) / fitted.space.edges
        f1 = fitted.measure("coterie", 0.1, 5)["micro_f1"]
        print(f"{method}: {took:.2f} s in the kernels, Micro-F1 {f1:.1f}, largest {largest:.1%}")


def built(data: Path) -> None:
    """The second time round, in a warm session."""
    edges = coterie.get_session().read.csv(
        str(data / "lastfm_asia/edges.csv"), "src long, dst long", header=True
    )
    for _ in range(2):
        times = {
            m: seconds(coterie.SocialDimensions(method=m).fit, edges)
            for m in ("line-graph", "graphframes")
        }
    print(times, f"{times['graphframes'] / times['line-graph']:.1f}x")


def retweets(data: Path) -> None:
    cases = {
        "neither": ["--unweighted"],
        "weights": [],
        "direction": ["--unweighted", "--directed"],
        "both": ["--directed"],
    }
    found = {}
    for name in ("olympics", "politicsuk"):
        for case, options in cases.items():
            with tempfile.TemporaryDirectory() as out:
                job(
                    "dimensions",
                    f"--edges={data / name / 'retweets.csv'}",
                    f"--out={out}",
                    *options,
                )
                trial = ["--methods=coterie", "--shares=0.2", "--splits=20"]
                job("evaluate", f"--labels={data / name / 'labels.csv'}", f"--out={out}", *trial)
                means = (
                    table(Path(out), "metrics").query("label.isna()").set_index("metric")["mean"]
                )
            found[name, case] = 100 * means[["micro_f1", "macro_f1"]]
    print(pd.DataFrame(found).T.round(1))


if __name__ == "__main__":
    run_parts(vote, built, retweets)
