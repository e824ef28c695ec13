"""Benchmarks of fusion: python benchmarks/fusion.py DATA [quality congress speed]."""

import tempfile
import threading
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet
from pyspark.ml.evaluation import RegressionEvaluator
from pyspark.ml.feature import VectorAssembler
from pyspark.ml.regression import LinearRegression
from pyspark.ml.tuning import CrossValidator
from pyspark.sql import SparkSession
from running import job, run_parts, table
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import RidgeClassifierCV
from sklearn.metrics import f1_score
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.preprocessing import scale
from sklearn.svm import LinearSVC

import coterie
from coterie.arrays.packing import unpack
from coterie.classify.kernels.examples import read_examples
from coterie.evaluate.kernels.fusion import Variant, compare_variants
from coterie.evaluate.kernels.splits import Experiment, random_splits
from coterie.fusion.kernels.encoding import fit_encoder
from coterie.fusion.kernels.model import FusedModel
from coterie.fusion.kernels.packed import SourceSchema, source_columns
from coterie.fusion.kernels.parts import to_dense

# The benchmark `quality`.
DATASETS = ("olympics", "politicsuk", "three_sources", "mfeat")
TRAIN_SHARE = 0.17
N_SPLITS = 10
SEED = 0

# The benchmark `speed`.
SOURCE_NAMES = ("a", "b", "c")
COLUMNS_PER_SOURCE = 100
N_LATENT = 5
USERS_PER_FILE = 100_000
MLLIB_TIME_FACTOR = 6  # MLlib is stopped once it has taken this many times as long as Coterie.


def load_joined(folder: Path) -> tuple[pa.Table, list[SourceSchema], list[str]]:
    """Run `fuse` on a data set, and return its labelled joined rows, schemas and label names."""
    files = [file for file in sorted(folder.iterdir()) if file.stem != "labels"]
    options = [f"--source={file.stem}={file}" for file in files]
    with tempfile.TemporaryDirectory() as out:
        job("fuse", *options, f"--labels={folder / 'labels.csv'}", f"--out={out}")
        (state,) = Path(out, "_state", "fuse").iterdir()
        model = FusedModel.from_payload(unpack((state / "model.arrow").read_bytes()))
        rows = parquet.read_table(state / "joined")
        label_rows = parquet.read_table(state / "labels")
    labels = label_rows["labels"].take(pc.index_in(rows["user_id"], label_rows["user_id"]))
    rows = rows.append_column("labels", labels).append_column("chance", [np.ones(len(rows))])
    return rows.filter(labels.is_valid()), model.preprocessor.encoder.schemas, model.labels


def hide_sources(rows: pa.Table, columns: list[str]) -> pa.Table:
    """Hide sources until about half of the users lack some, unless that many do already.

    An affected user keeps one source, loses one, and loses each of the rest with chance a half.
    """
    rng = np.random.default_rng(SEED)
    present = np.array([rows[column].is_valid() for column in columns]).T
    complete_share = present.all(axis=1).mean()
    if complete_share > 0.5:
        # Each user's sources are ranked at random, with those that they lack last.
        rank = np.argsort(np.argsort(-rng.random(present.shape) * present, axis=1), axis=1)
        is_lost = (rank == 1) | ((rank > 1) & (rng.random(present.shape) < 0.5))
        is_affected = rng.random((len(present), 1)) < 1 - 0.5 / complete_share
        present &= ~(is_lost & is_affected)
    for column, has_source in zip(columns, present.T, strict=True):
        masked = rows[column].take(pa.array(np.arange(len(rows)), mask=~has_source))
        rows = rows.set_column(rows.column_names.index(column), column, masked)
    return rows


def unreduced_features(rows: pa.Table, schemas: list[SourceSchema]) -> np.ndarray:
    """Return all sources side by side, scaled as Coterie scales them but not reduced by SVD."""
    # A graph's later parts are averages over neighbours, which the peers do without.
    parts = [part for part in fit_encoder(rows, schemas, SEED).parts if part.first == 0]
    blocks = []
    for part, column in zip(parts, source_columns(schemas), strict=True):
        matrix = schemas[part.source].unpack(rows[column])[:, : part.stop]
        scaled = part._replace(projection=None).transform(matrix)
        centred = scale(to_dense(scaled), with_std=False)
        block = np.zeros((len(rows), centred.shape[1]))
        block[np.asarray(rows[column].is_valid())] = centred / centred.var(axis=0).sum() ** 0.5
        blocks.append(block)
    # This rotation loses nothing, and saves time when there are more features than users.
    left_vectors, singular_values, _ = np.linalg.svd(np.hstack(blocks), full_matrices=False)
    return left_vectors * singular_values


def sklearn_f1(rows: pa.Table, schemas: list[SourceSchema], labels: list[str]) -> dict[str, float]:
    """Return the mean Macro-F1 of scikit-learn's ridge and SVM, on the same splits as Coterie."""
    rows, examples = read_examples(rows, labels)
    features = unreduced_features(rows, schemas)
    classes = examples.truth.argmax(axis=1)
    is_labelled = np.ones(len(classes), bool)
    mean_f1 = defaultdict(float)
    for _, is_train in random_splits(examples, is_labelled, [TRAIN_SHARE], N_SPLITS, SEED):
        models = {
            "ridge": RidgeClassifierCV(np.geomspace(0.01, 100, 9)),
            "svm": GridSearchCV(LinearSVC(dual=False), {"C": [0.01, 0.1, 1, 10]}, cv=KFold(5)),
        }
        for name, model in models.items():
            predicted = model.fit(features[is_train], classes[is_train]).predict(features)
            f1 = f1_score(classes[~is_train], predicted[~is_train], average="macro")
            mean_f1[f"scikit-learn {name}"] += f1 / N_SPLITS
    return mean_f1


def coterie_f1(
    rows: pa.Table, schemas: list[SourceSchema], labels: list[str], comparisons: list[str]
) -> pd.Series:
    """Return the mean Macro-F1 of the default model and of each variant in `comparisons`."""
    experiment = Experiment(labels, False, (TRAIN_SHARE,), N_SPLITS, SEED, None, 0)
    default = Variant("msnl", "conditional")
    metrics = compare_variants(rows, rows, schemas, experiment, default, comparisons)["metrics"]
    return metrics.to_pandas().query("metric == 'macro_f1'").set_index("method")["mean"]


def quality(data: Path) -> None:
    """Print the Macro-F1 of each model, and then of each completion with sources hidden."""
    by_model = {}
    by_completion = {}
    for name in DATASETS:
        rows, schemas, labels = load_joined(data / name)
        f1 = coterie_f1(rows, schemas, labels, ["models", "sources"])
        models = f1.filter(regex="^[^:]*$")
        single_sources = f1.filter(regex=r"^sources: [^+]*$")
        by_model[name] = {
            **models,
            "best source": single_sources.max(),
            **sklearn_f1(rows, schemas, labels),
        }
        incomplete_rows = hide_sources(rows, source_columns(schemas))
        by_completion[name] = coterie_f1(incomplete_rows, schemas, labels, ["completions"])
    for results in (by_model, by_completion):
        figures = pd.DataFrame(results)
        print((100 * figures.assign(mean=figures.mean(axis=1))).round(1))


def congress(data: Path) -> None:
    """Predict party from raw posts and follows, with a fifth of the people labelled.

    For the people who only have posts, the baseline is a linear SVM on their TF-IDF.
    """
    folder = (data / "congress").resolve()
    labels = pd.read_csv(folder / "labels.csv", dtype=str)
    accounts = pd.read_csv(folder / "accounts.csv", dtype=str)
    posts = pd.read_parquet(folder / "posts.parquet").merge(accounts.query("network == 'posts'"))
    party = labels.set_index("user_id").label
    texts = posts.groupby("user_id").text.agg(" ".join)
    tfidf = TfidfVectorizer(sublinear_tf=True, min_df=2).fit_transform(texts)
    posts_only_users = texts.index.difference(accounts.query("network == 'graph'").user_id)

    def svm_predictions(train_users: pd.Series) -> pd.Series:
        is_train = texts.index.isin(train_users)
        svm = GridSearchCV(LinearSVC(), {"C": [0.1, 1, 10, 100]})
        svm.fit(tfidf[is_train], party[texts.index[is_train]])
        return pd.Series(svm.predict(tfidf), texts.index)

    def macro_f1(predicted: pd.Series, users: pd.Index) -> float:
        return 100 * f1_score(party[users], predicted[users], average="macro")

    results = []
    with tempfile.TemporaryDirectory() as work:
        config = Path(work, "run.toml")
        config.write_text(
            f'accounts = "{folder}/accounts.csv"\nlabels = "labels.csv"\nout = "out"\n'
            f'[networks.posts]\nposts = "{folder}/posts.parquet"\n'
            f'[networks.graph]\nedges = "{folder}/follows.csv"\n'
        )
        for split in range(5):
            train = labels.sample(frac=0.2, random_state=split)
            train.to_csv(Path(work, "labels.csv"), index=False)
            # The first split also extracts the features, which the others reuse.
            job("run" if split == 0 else "fuse", f"--config={config}")
            predictions = table(Path(work, "out"), "fused_predictions")
            fused = predictions.query("predicted").set_index("user_id")

            test_users = party.index.difference(train.user_id)
            posts_only = posts_only_users.intersection(test_users)
            results.append(
                {
                    "all": macro_f1(fused.label, test_users),
                    "posts only": macro_f1(fused.label, posts_only),
                    "posts only, SVM": macro_f1(svm_predictions(train.user_id), posts_only),
                    "people": len(fused.index.intersection(party.index)),
                    "base rate": (fused.sources == 0).sum(),
                }
            )
    figures = pd.DataFrame(results)
    print(figures.round(1), figures.mean().round(1), sep="\n")


def write_synthetic_sources(
    folder: Path, n_users: int, mixing: np.ndarray, rng: np.random.Generator
) -> None:
    """Write each source, the labels, and for MLlib a table `all` in which they are joined.

    Each source is a noisy mix of the same latent factors, and the label is the first one's sign.
    """
    for first_user in range(0, n_users, USERS_PER_FILE):
        latent = rng.normal(size=(USERS_PER_FILE, N_LATENT)).astype(np.float32)
        tables = {}
        for name, source_mixing in zip(SOURCE_NAMES, mixing, strict=True):
            noise = rng.standard_normal((USERS_PER_FILE, COLUMNS_PER_SOURCE), np.float32)
            tables[name] = pd.DataFrame(latent @ source_mixing + noise).add_prefix(name)
        tables["labels"] = pd.DataFrame({"label": (latent[:, 0] > 0).astype(np.int64)})
        tables["all"] = pd.concat(tables.values(), axis=1)

        user_ids = first_user + np.arange(USERS_PER_FILE)
        for name, frame in tables.items():
            file = folder / name / f"{first_user}.parquet"
            file.parent.mkdir(parents=True, exist_ok=True)
            frame.assign(user_id=user_ids).to_parquet(file, use_dictionary=False)


def time_mllib(
    spark: SparkSession, path: Path, n_settings: int, timeout: float
) -> tuple[float, bool]:
    """Cross-validate MLlib's ridge regression, and return the seconds and whether it finished."""
    rows = spark.read.parquet(str(path))
    feature_columns = rows.columns[: len(SOURCE_NAMES) * COLUMNS_PER_SOURCE]
    rows = VectorAssembler(inputCols=feature_columns, outputCol="features").transform(rows)
    model = LinearRegression(solver="normal")
    grid = [{model.regParam: value} for value in np.geomspace(1e-4, 1, n_settings).tolist()]
    validator = CrossValidator(
        estimator=model, estimatorParamMaps=grid, evaluator=RegressionEvaluator(), numFolds=5
    )
    thread = threading.Thread(
        target=validator.fit, args=[rows.select("features", "label")], daemon=True
    )
    start = time.perf_counter()
    thread.start()
    thread.join(timeout)
    return time.perf_counter() - start, not thread.is_alive()


def speed(_: Path) -> None:
    """Time `fuse` on synthetic sources with every user labelled, and MLlib on the larger set."""
    spark = coterie.get_session()
    rng = np.random.default_rng(SEED)
    mixing_shape = (len(SOURCE_NAMES), N_LATENT, COLUMNS_PER_SOURCE)
    mixing = rng.normal(size=mixing_shape).astype(np.float32) / 4
    with tempfile.TemporaryDirectory() as work:
        for n_users in (200_000, 2_000_000):
            folder = Path(work, str(n_users))
            write_synthetic_sources(folder, n_users, mixing, rng)
            options = [f"--source={name}={folder / name}" for name in SOURCE_NAMES]
            start = time.perf_counter()
            job("fuse", *options, f"--labels={folder / 'labels'}", f"--out={folder / 'out'}")
            seconds = time.perf_counter() - start
            megabytes = psutil.Process().memory_info().rss / 1e6
            print(
                f"{n_users:,} users: {seconds:.0f} s, predictions included; "
                f"driver {megabytes:.0f} MB"
            )

        n_settings = dict(table(folder / "out", "runs").counts[0])["settings_tried"]
        timeout = MLLIB_TIME_FACTOR * seconds
        mllib_seconds, has_finished = time_mllib(spark, folder / "all", n_settings, timeout)
        outcome = "ended" if has_finished else "stopped"
        print(
            f"MLlib, {n_settings} settings: {outcome} after {mllib_seconds:.0f} s, "
            f"{mllib_seconds / seconds:.1f}x",
            flush=True,
        )
        spark.sparkContext.cancelAllJobs()


if __name__ == "__main__":
    run_parts(quality, congress, speed)
