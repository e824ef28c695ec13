"""Compare `fuse` on edges and words with two linear graph networks, SGC and SIGN.

python benchmarks/graph_fusion.py DATA

DATA holds citeseer and blogcatalog_attr, each with edges.csv, labels.csv and words.parquet.
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from running import job, run_parts, table
from scipy import sparse
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import RidgeClassifierCV
from sklearn.preprocessing import normalize

DATASETS = ("citeseer", "blogcatalog_attr")
TRAIN_SHARE = 0.1
N_SPLITS = 3
N_SIGN_COLUMNS = 128


def quality(data: Path) -> None:
    """Print each method's Micro-F1, with everyone's words and with half of the users' hidden."""
    for name in DATASETS:
        for share_with_words in (1, 0.5):
            scores = _compare(data / name, share_with_words)
            print(name, f"{share_with_words:.0%} with words", scores.round(1).to_dict(), flush=True)


def _compare(folder: Path, share_with_words: float) -> pd.Series:
    """Return each method's mean Micro-F1 over the splits, in percent."""
    labels = pd.read_csv(folder / "labels.csv", dtype={"label": str}).set_index("user_id").label
    words = pd.read_parquet(folder / "words.parquet")
    writers = labels.sample(frac=share_with_words, random_state=N_SPLITS).index
    words = words[words.user_id.isin(writers)]
    peer_features = _peer_features(pd.read_csv(folder / "edges.csv"), words, labels.index)

    results = []
    for split in range(N_SPLITS):
        train = labels.sample(frac=TRAIN_SHARE, random_state=split)
        is_train = labels.index.isin(train.index)
        predicted = {"fuse": _fuse(folder / "edges.csv", words, train).reindex(labels.index)}
        for peer, features in peer_features.items():
            ridge = RidgeClassifierCV(np.geomspace(0.01, 100, 9))
            predicted[peer] = ridge.fit(features[is_train], labels[is_train]).predict(features)
        # Every user has one label, so Micro-F1 is the share of users who get theirs.
        results.append(pd.DataFrame(predicted)[~is_train].eq(labels[~is_train], axis=0).mean())
    return 100 * pd.DataFrame(results).mean()


def _fuse(edge_file: Path, words: pd.DataFrame, train: pd.Series) -> pd.Series:
    """Run the job, and return each user's best label."""
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        words.to_parquet(work / "words.parquet", index=False)
        train.to_csv(work / "labels.csv")
        sources = [f"--source=graph={edge_file}", f"--source=words={work / 'words.parquet'}"]
        job("fuse", *sources, f"--labels={work / 'labels.csv'}", f"--out={work / 'out'}")
        rows = table(work / "out", "fused_predictions").astype({"user_id": "int64"})
    return rows.sort_values("score").groupby("user_id").label.last()


def _peer_features(
    edges: pd.DataFrame, words: pd.DataFrame, users: pd.Index
) -> dict[str, np.ndarray]:
    """Return the features of SGC (Wu et al., 2019) and SIGN (Frasca et al., 2020)."""
    ends = users.get_indexer(edges.src), users.get_indexer(edges.dst)
    links = sparse.csr_array((np.ones(len(edges)), ends), shape=(len(users), len(users)))
    links = (links + links.T + sparse.eye_array(len(users))).sign()
    scale = sparse.diags_array(links.sum(axis=1) ** -0.5)
    step = scale @ links @ scale

    columns, vocabulary = pd.factorize(words.feature)
    cells = users.get_indexer(words.user_id), columns
    counts = sparse.csr_array((words.value, cells), shape=(len(users), len(vocabulary)))
    tf_idf = TfidfTransformer(sublinear_tf=True).fit_transform(counts)
    own = TruncatedSVD(N_SIGN_COLUMNS, random_state=0).fit_transform(tf_idf)
    return {
        "SGC": normalize(step @ (step @ tf_idf.toarray())),
        "SIGN": np.hstack([normalize(hop) for hop in (own, step @ own, step @ (step @ own))]),
    }


if __name__ == "__main__":
    run_parts(quality)
