"""Measure Coterie's accuracy on public graphs, beside embeddings and other baselines.

python benchmarks/accuracy.py DATA [peers unseen paper audiences hubs]

The peers' embeddings take most of the time. Set EMBEDDINGS to a folder, to keep them between runs.
"""

import os
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from commands import embedding_command
from public import fit
from pyarrow import parquet
from running import run_parts
from scipy import sparse
from sklearn.preprocessing import normalize

from coterie.classify.kernels.examples import Examples, read_examples
from coterie.classify.kernels.features import FeatureLayout
from coterie.classify.kernels.linear import Predictions, fit_audience
from coterie.classify.kernels.ranking import average_precision
from coterie.evaluate.kernels.methods import dense_features, linear_method
from coterie.evaluate.kernels.relational import WholeGraph, label_spreading
from coterie.evaluate.kernels.splits import Experiment, compare_methods

GRAPHS = [
    "blogcatalog",
    "blogcatalog_attr",
    "lastfm_asia",
    "facebook_page",
    "email_eu_core",
    "twitch_es",
    "dblp",
]
UNSEEN_GRAPHS = [
    "deezer_ro",
    "citeseer",
    "ego_friends",
    "ego_twitter",
    "olympics",
    "politicsuk",
    "congress",
]
"""No choice in the classifier was made by looking at these. Keep it so."""

MAX_USERS_BY_PEER = {"prone": 10**6, "netmf": 25_000, "spectral": 100_000, "cleora": 10**6}
"""NetMF's time grows with the square of the users, and the eigensolver stalls on larger graphs."""

SHARES = (0.01, 0.1, 0.5)
MIN_TRAINING_USERS = 30
"""A share that leaves a graph fewer users to train on is not measured there."""

METRICS = ("micro_f1", "macro_f1", "calibration_error")

MAX_SMALL_GRAPH_USERS = 2000
"""Scores are noisier on a graph with so few labelled users, so it gets 20 splits and not 5."""

MIN_LARGE_GRAPH_USERS = 30_000
"""With this many labelled users, two splits agree closely enough."""

N_SEEDS = 30
"""The number of a label's members from which an audience must find the others."""

MIN_MEMBERS = 150
"""A smaller label is not tried as an audience, since the seeds would be too much of it."""

DRAWS_PER_LABEL = 5

PAGERANK_DAMPING = 0.95
"""The chance that a walk goes on. The higher it is, the further scores spread from the seeds."""

PAGERANK_ITERATIONS = 150
"""Each one shrinks the error by the damping, so these leave under a thousandth of it."""


def peers(data: Path) -> None:
    """Compare Coterie with its peers on the public graphs that guided its design."""
    _print_comparison([data / name for name in GRAPHS])


def unseen(data: Path) -> None:
    """Compare Coterie with its peers on the graphs that were set aside."""
    _print_comparison([data / name for name in UNSEEN_GRAPHS])


def _print_comparison(folders: list[Path]) -> None:
    """Print every method's scores on each graph, and then the best peer's."""
    scores = 100 * pd.DataFrame({folder.name: _compare_embeddings(folder) for folder in folders})
    peer_scores = scores.drop(["coterie", "dimensions alone"], level="method")
    best_scores = peer_scores.groupby(level=["train_share", "metric"]).max()
    best_f1 = best_scores.drop("calibration_error", level="metric")
    for table in (scores.sort_index(), best_f1):
        print(table.assign(mean=table.mean(axis=1)).round(1).to_string(), flush=True)


def _compare_embeddings(folder: Path) -> pd.Series:
    """Score every embedding of one graph under Coterie's SVM, by train share, metric and method.

    All get the same splits, and choose their penalty in the same way.
    """
    fitted = fit(folder)
    labelled = fitted.profiles.filter(fitted.profiles["labels"].is_valid())
    rows, examples = read_examples(labelled, fitted.labels)

    layout = fitted.layout()
    features = {
        "coterie": layout.matrix(rows),
        "dimensions alone": layout._replace(landmarks=0, degree_scale=0).matrix(rows),
    }
    for peer, max_users in MAX_USERS_BY_PEER.items():
        if fitted.space.users > max_users:
            continue
        embedding = _embed(peer, folder.name, fitted.edges)
        positions = embedding.index.get_indexer(rows["user_id"].to_numpy())
        vectors = np.ascontiguousarray(embedding)  # pandas stores them by column
        features[peer] = dense_features(normalize(vectors)[positions])

    experiment = Experiment(
        labels=fitted.labels,
        audience=False,
        shares=tuple(share for share in SHARES if share * len(rows) >= MIN_TRAINING_USERS),
        splits=_count_splits(len(rows)),
        seed=0,
        penalty=None,
        top=0,
    )
    methods = {name: linear_method(matrix, experiment) for name, matrix in features.items()}
    graph = WholeGraph.of(fitted.edges, rows["user_id"])
    methods["coterie"] = linear_method(features["coterie"], experiment, graph=graph)
    methods["spreading"] = partial(_spread, adjacency=graph.adjacency(), graph_rows=graph.rows)
    metrics = compare_methods(methods, rows, examples, experiment).to_pandas()
    overall = metrics[metrics.metric.isin(METRICS) & metrics.label.isna()]
    return overall.set_index(["train_share", "metric", "method"])["mean"]


def _count_splits(n_labelled: int) -> int:
    if n_labelled >= MIN_LARGE_GRAPH_USERS:
        return 2
    return 5 if n_labelled > MAX_SMALL_GRAPH_USERS else 20


def _spread(
    examples: Examples,
    train: np.ndarray,
    test: np.ndarray,
    adjacency: sparse.csr_array,
    graph_rows: np.ndarray,
) -> Predictions:
    """Score users by label spreading. Only its ranking is measured, so it is not calibrated."""
    shares = label_spreading(adjacency, graph_rows[train], examples.truth[train])[graph_rows[test]]
    return Predictions(shares, shares, shares > 0.5)


def _embed(peer: str, graph_name: str, edges: pa.Table) -> pd.DataFrame:
    """Return a peer's vectors by user id. It gets its own process, as some need another Python."""
    with tempfile.TemporaryDirectory() as folder:
        edges_file = Path(folder, "edges.parquet")
        vectors_file = Path(os.environ.get("EMBEDDINGS", folder), f"{graph_name}-{peer}.parquet")
        if not vectors_file.exists():
            parquet.write_table(edges, edges_file)
            subprocess.run(embedding_command(peer, edges_file, vectors_file), check=True)
        return pd.read_parquet(vectors_file)


def paper(data: Path) -> None:
    """Repeat two results of Tang and Liu (2009) on blogcatalog, with 90% labelled."""
    fitted = fit(data / "blogcatalog", preset="paper")
    _print_scores("paper preset 90%", fitted.measure("paper", share=0.9, splits=10))
    _print_scores("wvrn 90%", fitted.measure("wvrn", share=0.9, splits=10))


def hubs(data: Path) -> None:
    """Measure what the hub rule costs, by lowering its limit until these graphs have hubs."""
    for name in ("blogcatalog", "facebook_page"):
        for hub_degree in (65_536, 1024, 256, 64):
            fitted = fit(data / name, hub_degree=hub_degree)
            n_hubs = (fitted.profiles["degree"].to_numpy() > hub_degree).sum()
            scores = fitted.measure("coterie", share=0.1, splits=5)
            _print_scores(f"{name} hubs>{hub_degree}: {n_hubs}", scores)


def audiences(data: Path) -> None:
    """Compare Coterie with personalised PageRank at finding a label's members from a few seeds."""
    rng = np.random.default_rng(0)
    for name in ("blogcatalog", "lastfm_asia", "facebook_page"):
        _print_scores(name, _compare_audiences(data / name, rng))


def _compare_audiences(folder: Path, rng: np.random.Generator) -> dict[str, float]:
    """Return each method's mean average precision on one graph, in percent.

    Every matrix here has a row for each user, and a column for each draw of each label's seeds.
    """
    fitted = fit(folder)
    rows, examples = read_examples(fitted.profiles, fitted.labels)
    is_large_label = examples.truth.sum(axis=0) >= MIN_MEMBERS
    is_member = np.tile(examples.truth[:, is_large_label], DRAWS_PER_LABEL)
    is_seed = _draw_seeds(is_member, rng)

    features = FeatureLayout.of(fitted.space, len(fitted.labels), audience=True).matrix(rows)
    model = fit_audience(features, examples._replace(truth=is_seed))

    graph = WholeGraph.of(fitted.edges, rows["user_id"])
    adjacency = graph.adjacency()[graph.rows][:, graph.rows]
    degrees = adjacency.sum(axis=1)[:, None]
    pagerank = _personalised_pagerank(adjacency, degrees, is_seed)

    scores_by_method = {
        "coterie": features @ model.weights,
        "pagerank": pagerank,
        "pagerank/degree": pagerank / degrees,
    }
    return {
        method: 100 * _mean_average_precision(scores, is_member, is_seed, examples.sample_weight)
        for method, scores in scores_by_method.items()
    }


def _draw_seeds(is_member: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Mark `N_SEEDS` random members in each column."""
    is_seed = np.zeros_like(is_member)
    for draw in range(is_member.shape[1]):
        members = np.flatnonzero(is_member[:, draw])
        is_seed[rng.choice(members, N_SEEDS, replace=False), draw] = True
    return is_seed


def _personalised_pagerank(
    adjacency: sparse.csr_array, degrees: np.ndarray, is_seed: np.ndarray
) -> np.ndarray:
    """Return, for each column, where a random walk that restarts at the seeds spends its time."""
    restart = (1 - PAGERANK_DAMPING) * is_seed / N_SEEDS
    rank = is_seed / N_SEEDS
    for _ in range(PAGERANK_ITERATIONS):
        rank = restart + PAGERANK_DAMPING * (adjacency @ (rank / degrees))
    return rank


def _mean_average_precision(
    scores: np.ndarray, is_member: np.ndarray, is_seed: np.ndarray, sample_weight: np.ndarray
) -> float:
    """Average over the columns how well the scores rank the members who are not seeds."""
    precisions = []
    for draw in range(scores.shape[1]):
        is_test = ~is_seed[:, draw]
        precision = average_precision(
            scores[is_test, draw], is_member[is_test, draw], sample_weight[is_test]
        )
        precisions.append(precision)
    return np.mean(precisions)


def _print_scores(title: str, scores: dict[str, float]) -> None:
    print(f"{title:32}", "  ".join(f"{name} {value:.2f}" for name, value in scores.items()))


if __name__ == "__main__":
    run_parts(peers, unseen, paper, audiences, hubs)
