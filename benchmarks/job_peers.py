"""What a team would write in place of one job: python benchmarks/job_peers.py JOB

Each reads the inputs that `jobs.py` left in the current folder, and writes one Parquet file. All
but the line graph's do without Spark, so they are as quick to start as a peer can be, and hold
everything in one machine's memory.
"""

import multiprocessing
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from deltalake import DeltaTable
from scipy import sparse


def published(name: str) -> pd.DataFrame:
    return DeltaTable(name).to_pyarrow_dataset().to_table().to_pandas()


def as_matrix(users: pd.Series, columns: pd.Series, values: pd.Series):
    rows, ids = pd.factorize(users)
    return ids, sparse.csr_matrix((values.fillna(0), (rows, pd.factorize(columns)[0])))


def labelled(ids: pd.Index, file: str):
    labels = pd.read_parquet(file).astype({"user_id": ids.dtype})
    truth = pd.get_dummies(labels.set_index("user_id").label).groupby("user_id").max()
    places = ids.get_indexer(truth.index)
    return places[places >= 0], truth[places >= 0].to_numpy()


def tuned_svm(features, truth):
    from sklearn.model_selection import GridSearchCV
    from sklearn.multiclass import OneVsRestClassifier
    from sklearn.svm import LinearSVC

    penalties = {"estimator__C": [0.03, 0.3, 3]}
    search = GridSearchCV(OneVsRestClassifier(LinearSVC()), penalties, scoring="f1_micro", n_jobs=2)
    return search.fit(features, truth)


def weights():
    rows = published("out/user_dimensions")
    return as_matrix(rows.user_id, rows.dimension, rows.weight)


def dimensions() -> pd.DataFrame:
    from peers import prone

    users, vectors = prone(Path("edges"))
    return pd.DataFrame(vectors, users)


def classify() -> pd.DataFrame:
    ids, features = weights()
    places, truth = labelled(ids, "labels")
    return pd.DataFrame(tuned_svm(features[places], truth).decision_function(features), ids)


def evaluate() -> pd.DataFrame:
    ids, features = weights()
    places, truth = labelled(ids, "labels")
    scores = []
    for share in np.repeat([0.1, 0.5, 0.9], 5):
        order = np.random.default_rng(len(scores)).permutation(len(places))
        train, test = np.split(order, [round(share * len(order))])
        model = tuned_svm(features[places[train]], truth[train])
        scores.append(model.score(features[places[test]], truth[test]))
    return pd.DataFrame(scores)


@cache
def follow_graph(file: Path):
    """The follows, the same without direction, and the users' ids."""
    import igraph

    edges = pd.read_parquet(file)
    ends, users = pd.factorize(np.concatenate([edges.src, edges.dst]))
    follows = igraph.Graph(len(users), ends.reshape(2, -1).T, directed=True).simplify()
    return follows, follows.as_undirected(), pd.Index(users)


def leiden(file: Path, ego: int) -> list[np.ndarray]:
    follows, links, _ = follow_graph(file)
    friends = np.sort(follows.successors(ego))
    if len(friends) < 5:
        return []
    found = links.induced_subgraph(friends.tolist(), "create_from_scratch")
    return [friends[part] for part in found.community_leiden("modularity") if len(part) >= 5]


def _circles_of(file: Path, egos: range) -> pd.DataFrame:
    found = [(ego, *circle) for ego in egos for circle in enumerate(leiden(file, ego))]
    return pd.DataFrame(found, columns=["ego", "circle", "member"]).explode("member")


def circles(file: Path = Path("friends")) -> pd.DataFrame:
    users = len(follow_graph(file)[2])
    with multiprocessing.get_context("fork").Pool(2) as pool:
        parts = pool.starmap(_circles_of, [(file, range(first, users, 16)) for first in range(16)])
    return pd.concat(parts)


def tag() -> pd.DataFrame:
    """TF-IDF, with an ego's circles as the documents."""
    owned = published("out-circles/circles").merge(
        pd.read_parquet("tags").astype({"tag": "category"}), left_on="member", right_on="user_id"
    )
    rows = owned.groupby(["ego", "circle", "tag"], observed=True).size().reset_index(name="owners")
    share = rows.owners / rows.groupby(["ego", "circle"]).owners.transform("sum")
    having = rows.groupby(["ego", "tag"], observed=True).owners.transform("size")
    rows["score"] = share * np.log(1 + rows.groupby("ego").circle.transform("nunique") / having)
    return rows.sort_values("score", ascending=False).groupby(["ego", "circle"]).head(10)


def line_graph() -> pd.DataFrame:
    from coterie import get_session

    edges = get_session().read.parquet("few_edges").where("src != dst")
    edges = edges.selectExpr("least(src, dst) a", "greatest(src, dst) b").distinct()
    edges = edges.selectExpr("xxhash64(a, b) id", "a", "b")
    ends = edges.union(edges.select("id", "b", "a"))
    weight = "1 / greatest(count(*) OVER (PARTITION BY a) - 1, 1) weight"
    firsts = ends.selectExpr("id src", "a user_id", "b src_end", weight)
    pairs = firsts.join(ends.toDF("dst", "user_id", "dst_end"), "user_id").where("src < dst")
    pairs.write.save("peer_lines", format="delta", mode="overwrite")
    return pd.DataFrame()


def features() -> pd.DataFrame:
    """Only the words and topics of posts, with the number of topics given."""
    from sklearn.decomposition import LatentDirichletAllocation, TruncatedSVD
    from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer

    parts = []
    for file in sorted(Path("volunteers").glob("*_posts")):
        texts = pd.read_parquet(file).groupby("account_id").text.agg(" ".join)
        counts = CountVectorizer().fit_transform(texts)
        words = TruncatedSVD(20).fit_transform(TfidfTransformer().fit_transform(counts))
        topics = LatentDirichletAllocation(20, n_jobs=2).fit_transform(counts)
        parts.append(pd.DataFrame(np.hstack([words, topics]), texts.index))
    return pd.concat(parts)


def fuse() -> pd.DataFrame:
    from sklearn.preprocessing import maxabs_scale

    rows = published("out/source_features")
    ids, joined = as_matrix(rows.user_id, rows.source + rows.feature, rows.value)
    joined, (places, truth) = maxabs_scale(joined), labelled(ids, "volunteers/labels")
    return pd.DataFrame(tuned_svm(joined[places], truth).decision_function(joined), ids)


if __name__ == "__main__":
    globals()[sys.argv[1].replace("-", "_")]().rename(columns=str).to_parquet("peer.parquet")
