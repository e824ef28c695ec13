"""What a team would write for itself in place of each of Coterie's jobs.

    python benchmarks/job_peers.py JOB

Each peer reads the inputs that `jobs.py` left in the current folder, and writes one Parquet file.
All but the line graph's do without Spark, so they are as quick to start as a peer can be, and hold
everything in one machine's memory. The imports are lazy, so that a peer's time includes only the
libraries that it uses. The peer of `dimensions` is ProNE, which is in `embeddings.py`.
"""

import multiprocessing
import sys
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from deltalake import DeltaTable
from indicators import label_indicators
from scipy import sparse
lazy import igraph
lazy from sklearn.decomposition import LatentDirichletAllocation, TruncatedSVD
lazy from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer
lazy from sklearn.model_selection import GridSearchCV
lazy from sklearn.multiclass import OneVsRestClassifier
lazy from sklearn.preprocessing import maxabs_scale
lazy from sklearn.svm import LinearSVC

lazy from coterie import get_session

N_PROCESSES = 2
"""The number of cores on the machine that gave the manual's figures."""

N_EGO_TASKS = 16
"""More tasks share the egos more evenly among the processes, but each has its own overhead."""

# These mirror what the jobs do by default, so that both sides do the same work.
MIN_CIRCLE_SIZE = 5
TAGS_PER_CIRCLE = 10
TRAIN_SHARES = (0.1, 0.5, 0.9)
SPLITS_PER_SHARE = 5

N_TOPICS = 20
"""The peer is given this, and is not charged for choosing it."""


def classify() -> pd.DataFrame:
    """Score every user with a linear SVM on the published dimensions."""
    users, weights = _read_user_dimensions()
    return _score_everyone(users, weights, "labels")


def evaluate() -> pd.DataFrame:
    """Measure that SVM's Micro-F1 on random splits of the labelled users."""
    users, weights = _read_user_dimensions()
    rows, truth = _read_labels("labels", users)
    scores = []
    for seed, share in enumerate(np.repeat(TRAIN_SHARES, SPLITS_PER_SHARE)):
        order = np.random.default_rng(seed).permutation(len(rows))
        train, test = np.split(order, [round(share * len(order))])
        model = _fit_tuned_svm(weights[rows[train]], truth[train])
        scores.append(model.score(weights[rows[test]], truth[test]))
    return pd.DataFrame(scores)


def fuse() -> pd.DataFrame:
    """Score every person with a linear SVM on all sources' features side by side."""
    rows = _read_delta("out/source_features")
    users, matrix = _pivot(rows.user_id, rows.source + rows.feature, rows.value)
    return _score_everyone(users, maxabs_scale(matrix), "volunteers/labels")


def _score_everyone(users: pd.Index, matrix: sparse.csr_matrix, labels_file: str) -> pd.DataFrame:
    rows, truth = _read_labels(labels_file, users)
    model = _fit_tuned_svm(matrix[rows], truth)
    return pd.DataFrame(model.decision_function(matrix), index=users)


def _fit_tuned_svm(matrix: sparse.csr_matrix, truth: np.ndarray) -> GridSearchCV:
    """Fit a one-against-the-rest linear SVM, with its penalty chosen by cross-validation."""
    svm = OneVsRestClassifier(LinearSVC())
    grid = {"estimator__C": [0.03, 0.3, 3]}
    return GridSearchCV(svm, grid, scoring="f1_micro", n_jobs=N_PROCESSES).fit(matrix, truth)


def _read_delta(path: str) -> pd.DataFrame:
    # `running.table` does the same, but importing it would charge the peer for loading Coterie.
    return DeltaTable(path).to_pyarrow_dataset().to_table().to_pandas()


def _read_user_dimensions() -> tuple[pd.Index, sparse.csr_matrix]:
    rows = _read_delta("out/user_dimensions")
    return _pivot(rows.user_id, rows.dimension, rows.weight)


def _read_labels(file: str, users: pd.Index) -> tuple[np.ndarray, np.ndarray]:
    """Return the labelled users' positions in `users`, and their rows of label indicators."""
    truth = label_indicators(pd.read_parquet(file).astype({"user_id": users.dtype}))
    rows = users.get_indexer(truth.index)
    is_known = rows >= 0
    return rows[is_known], truth[is_known].to_numpy()


def _pivot(
    user_ids: pd.Series, names: pd.Series, values: pd.Series
) -> tuple[pd.Index, sparse.csr_matrix]:
    """Turn a long table into its distinct users, and a matrix with a column for each name."""
    rows, users = pd.factorize(user_ids)
    columns, _ = pd.factorize(names)
    return users, sparse.csr_matrix((values.fillna(0), (rows, columns)))


class FollowGraph(NamedTuple):
    """A follow graph in igraph's form, in which users are numbered from 0."""

    directed: igraph.Graph  # without repeated follows or self-loops
    undirected: igraph.Graph  # the same edges without their direction
    users: pd.Index  # the id of each vertex


@cache
def follow_graph(file: Path) -> FollowGraph:
    """Read a Parquet table of src and dst, once in each process."""
    edges = pd.read_parquet(file)
    endpoints, user_ids = pd.factorize(np.concatenate([edges.src, edges.dst]))
    pairs = endpoints.reshape(2, -1).T
    directed = igraph.Graph(len(user_ids), pairs, directed=True).simplify()
    return FollowGraph(directed, directed.as_undirected(), pd.Index(user_ids))


def leiden(file: Path, ego: int, resolution: float = 1) -> list[np.ndarray]:
    """Cluster the users whom one ego follows. The ego and the members are vertex numbers."""
    graph = follow_graph(file)
    friends = np.sort(graph.directed.successors(ego))
    if len(friends) < MIN_CIRCLE_SIZE:
        return []
    ego_network = graph.undirected.induced_subgraph(friends.tolist(), "create_from_scratch")
    communities = ego_network.community_leiden("modularity", resolution=resolution)
    return [friends[members] for members in communities if len(members) >= MIN_CIRCLE_SIZE]


def circles(file: Path = Path("friends")) -> pd.DataFrame:
    """Find every user's circles with igraph's Leiden algorithm, in a pool of processes."""
    # The graph is read before the fork, so the workers inherit it through the cache.
    n_users = len(follow_graph(file).users)
    tasks = [(file, range(first, n_users, N_EGO_TASKS)) for first in range(N_EGO_TASKS)]
    with multiprocessing.get_context("fork").Pool(N_PROCESSES) as pool:
        parts = pool.starmap(_find_circles, tasks)
    return pd.concat(parts)


def _find_circles(file: Path, egos: range) -> pd.DataFrame:
    rows = [
        (ego, circle, members) for ego in egos for circle, members in enumerate(leiden(file, ego))
    ]
    return pd.DataFrame(rows, columns=["ego", "circle", "member"]).explode("member")


def tag() -> pd.DataFrame:
    """Rank each circle's tags by TF-IDF, with an ego's circles as the documents."""
    members = _read_delta("out-circles/circles")
    tags = pd.read_parquet("tags").astype({"tag": "category"})
    member_tags = members.merge(tags, how="inner", left_on="member", right_on="user_id")
    by_tag = member_tags.groupby(["ego", "circle", "tag"], observed=True)
    counts = by_tag.size().reset_index(name="owners")

    term_frequency = counts.owners / counts.groupby(["ego", "circle"]).owners.transform("sum")
    n_circles = counts.groupby("ego").circle.transform("nunique")
    n_circles_with_tag = counts.groupby(["ego", "tag"], observed=True).owners.transform("size")
    counts["score"] = term_frequency * np.log(1 + n_circles / n_circles_with_tag)
    best_first = counts.sort_values("score", ascending=False)
    return best_first.groupby(["ego", "circle"]).head(TAGS_PER_CIRCLE)


def line_graph() -> pd.DataFrame:
    """Pair the edges that share a user by a Spark self-join, with no check on its size.

    The pairs go to a Delta table, so the frame that is returned is empty.
    """
    follows = get_session().read.parquet("few_edges").where("src != dst")
    edges = follows.selectExpr("least(src, dst) a", "greatest(src, dst) b").distinct()
    edges = edges.selectExpr("xxhash64(a, b) id", "a", "b")
    both_directions = edges.union(edges.select("id", "b", "a"))

    weight = "1 / greatest(count(*) OVER (PARTITION BY a) - 1, 1) weight"
    left = both_directions.selectExpr("id src", "a user_id", "b src_end", weight)
    right = both_directions.toDF("dst", "user_id", "dst_end")
    pairs = left.join(right, "user_id", "inner").where("src < dst")
    pairs.write.save("peer_lines", format="delta", mode="overwrite")
    return pd.DataFrame()


def features() -> pd.DataFrame:
    """Describe each account by the words and topics of its posts, and by nothing else."""
    per_network = []
    for file in sorted(Path("volunteers").glob("*_posts")):
        texts = pd.read_parquet(file).groupby("account_id").text.agg(" ".join)
        counts = CountVectorizer().fit_transform(texts)
        tf_idf = TfidfTransformer().fit_transform(counts)
        words = TruncatedSVD(N_TOPICS).fit_transform(tf_idf)
        topics = LatentDirichletAllocation(N_TOPICS, n_jobs=N_PROCESSES).fit_transform(counts)
        per_network.append(pd.DataFrame(np.hstack([words, topics]), index=texts.index))
    return pd.concat(per_network)


PEERS = {
    "classify": classify,
    "evaluate": evaluate,
    "circles": circles,
    "tag": tag,
    "line-graph": line_graph,
    "features": features,
    "fuse": fuse,
}

if __name__ == "__main__":
    result = PEERS[sys.argv[1]]()
    result.rename(columns=str).to_parquet("peer.parquet")
