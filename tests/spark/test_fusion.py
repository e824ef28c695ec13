"""The `fuse` job and its API: predicting labels from several sources that each lack some users."""

import json

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import coterie
from coterie.api.work import call_context
from coterie.fusion import stage
from coterie.fusion.accounts import Accounts
from coterie.graph.edges import EdgeOptions
from warehouses import (
    accuracy,
    fail,
    last_counts,
    metric_by_method,
    planted_label,
    read,
    succeed,
    write_rows,
)

USERS = np.arange(600)


def wide_source(rng):
    """Four noisy columns, one of which is high in each group. A third of the users are missing."""
    values = np.eye(4)[USERS % 4] * 3 + rng.normal(size=(600, 4))
    table = pd.DataFrame(values.round(2)).add_prefix("x.").assign(user_id=USERS)
    return table[USERS % 3 != 0]


def words_source(rng):
    """Twelve words for each user, most from their group's own 40. Another third are missing."""
    users = np.repeat(USERS[USERS % 3 != 1], 12)
    words = rng.integers(40, size=len(users))
    is_group_word = rng.random(len(users)) < 0.6
    words += np.where(is_group_word, 40 * (users % 4), 0)
    return pd.DataFrame({"user_id": users, "feature": [f"w{word}" for word in words], "value": 1})


@pytest.fixture(scope="module")
def sources():
    rng = np.random.default_rng(0)
    return {
        "wide": wide_source(rng),
        "words": words_source(rng),
        "noise": pd.DataFrame({"user_id": USERS, "x": rng.random(600)}),
    }


@pytest.fixture(scope="module")
def source_options(spark, sources, tmp_path_factory):
    """A NAME=PATH for each source, which is saved with semicolons and decimal commas."""
    folder = tmp_path_factory.mktemp("sources")
    for name, table in sources.items():
        table.to_csv(folder / name, index=False, sep=";", decimal=",")
    return [f"{name}={folder / name}" for name in sources]


def test_users_without_a_source_are_predicted_from_their_neighbours(spark, tmp_path):
    # Each pair is a part of the graph by itself, so its dimension says nothing of other pairs.
    pairs = range(300)
    edges = write_rows(tmp_path / "e.csv", "src,dst", [(pair, 1000 + pair) for pair in pairs])
    words = [(pair, f"w{pair % 4}", 1) for pair in pairs]
    words_file = write_rows(tmp_path / "w.csv", "user_id,feature,value", words)
    labels = [(1000 + pair, planted_label(pair)) for pair in range(100)]
    sources = [f"graph={edges}", f"words={words_file}"]
    out = tmp_path / "out"
    succeed(
        "fuse",
        source=sources,
        labels=write_rows(tmp_path / "l.csv", "user_id,label", labels),
        out=out,
    )

    trained = read(out, "fused_predictions")
    silent = trained.query("predicted and user_id >= 1100")
    assert (silent.label == silent.user_id.map(planted_label)).all() and len(silent) == 200
    assert set(silent.sources) == {1}
    weights = read(out, "source_weights").set_index("source")
    assert weights.loss["words"] < 0.2 and weights.loss_without["words"] > 0.9
    assert "words of neighbours in graph" in succeed("explain", "1100", out=out)

    succeed("fuse", source=sources, from_=out, out=tmp_path / "again")
    assert_frame_equal(read(tmp_path / "again", "fused_predictions"), trained, atol=1e-5)


def test_fuse_weighs_sources_and_scores_new_users_with_one(
    source_options, sources, labels_file, tmp_path
):
    out = tmp_path / "out"
    succeed("fuse", source=source_options, labels=labels_file, out=out)
    assert accuracy(out, planted_label, "fused_predictions") > 0.93
    weights = read(out, "source_weights").set_index("source")
    assert weights.alpha.sum() == pytest.approx(1)
    assert weights.users.tolist() == [600, 400, 400]
    assert (weights.loss_without - weights.loss).idxmin() == "noise"
    before = read(out, "fused_predictions")
    (manifest,) = out.glob("_state/fuse/*/manifest.json")
    assert json.loads(manifest.read_text())["patterns"] == [
        [["noise", "wide"], 200],
        [["noise", "wide", "words"], 200],
        [["noise", "words"], 200],
    ]
    assert before.groupby("user_id").probability.sum().to_numpy() == pytest.approx(1)

    loaded = coterie.SourceFusionModel.load(out)
    rescored = loaded.transform(sources).toPandas().sort_values(["user_id", "label"])
    assert_frame_equal(rescored.reset_index(drop=True)[before.columns], before, atol=1e-6)

    # New users arrive in one source alone, whose columns are in the opposite order.
    new_file = tmp_path / "new"
    new_users = sources["wide"].eval("user_id = user_id + 1000")
    new_users.iloc[:, ::-1].to_parquet(new_file)
    succeed("fuse", source=f"wide={new_file}", out=out)
    after = read(out, "fused_predictions")
    assert_frame_equal(after.query("user_id < 1000"), before)
    predicted = after.query("user_id >= 1000 and predicted")
    assert len(predicted) == 400
    assert (predicted.label == predicted.user_id.map(planted_label)).mean() > 0.85

    assert "only those that the model has" in fail("fuse", source=f"x={new_file}", out=out)


def test_the_api_equals_itself_on_any_partitions_and_after_loading(
    spark, sources, tmp_path, monkeypatch
):
    monkeypatch.setattr(stage, "SAMPLED_USERS", 200)
    label_rows = [(user, planted_label(user)) for user in range(0, 600, 5)]
    labels = spark.createDataFrame(label_rows, ["user_id", "label"])

    def fit_and_predict(n_partitions):
        frames = {
            name: spark.createDataFrame(sources[name]).repartition(n_partitions)
            for name in ("wide", "words")
        }
        path = str(tmp_path / str(n_partitions))
        coterie.SourceFusion().using(frames).fit(labels).save(path)
        rows = coterie.SourceFusionModel.load(path).transform(frames)
        return rows.toPandas().sort_values(["user_id", "label"], ignore_index=True)

    predictions = fit_and_predict(1)
    assert_frame_equal(predictions, fit_and_predict(7), atol=1e-7)
    predicted = predictions.query("predicted")
    assert (predicted.label == predicted.user_id.map(planted_label)).mean() > 0.93


def test_accounts_join_edges_to_dimensions_for_an_audience(published, edges_file, tmp_path):
    # The last 100 accounts of each network belong to nobody, and so count as people of their own.
    accounts = [
        (f"p{user}", network, user) for user in range(500) for network in ("Graph", "stored")
    ]
    seeds = [(f"p{user}", "a") for user in range(0, 80, 4)]
    out = tmp_path / "out"
    options = {
        "source": [f"graph={edges_file}", f"stored={published / 'user_dimensions'}"],
        "labels": write_rows(tmp_path / "seeds.csv", "user_id,label", seeds),
        "accounts": write_rows(tmp_path / "accounts.csv", "user_id,network,account_id", accounts),
        "out": out,
    }
    succeed("fuse", **options, top=100)
    audience = read(out, "fused_predictions")
    assert len(audience) == 100
    assert audience.probability.isna().all()
    assert not audience.in_training.any()
    user_numbers = audience.user_id.str.extract(r"(\d+)")[0].astype(int)
    assert (user_numbers % 4 == 0).mean() > 0.95
    assert last_counts(out)["users_in_sources"] == 500 + 2 * 100

    write_rows(options["accounts"], "user_id,network,account_id", [*accounts, ("q", "graph", 7)])
    assert "graph account '7' is claimed by both 'p7' and 'q'" in fail("fuse", **options)


@pytest.mark.parametrize("user_type", ["user", "Person", None])
def test_accounts_map_the_users_of_a_graph_whatever_their_type_is_called(spark, user_type):
    owners = spark.createDataFrame(
        [("ann", "1"), ("bob", "2")], "user_id string, account_id string"
    )
    accounts = Accounts(owners.selectExpr("*", "'web' AS network"), ["web"], "accounts", False)
    edges = spark.createDataFrame(
        [(1, 2, user_type, user_type), (3, 1, user_type, "video")],
        "src long, dst long, src_type string, dst_type string",
    )
    with call_context(edges) as context:
        loaded = accounts.load_edges(edges, "web", context.intake, EdgeOptions())
        mapped = loaded.rows.select("src", "dst").collect()
    assert set(map(tuple, mapped)) == {("ann", "bob"), ("web:3", "1")}


def test_evaluate_compares_sources(source_options, labels_file, tmp_path):
    options = {"source": source_options, "labels": labels_file, "out": tmp_path}
    succeed("evaluate", **options, shares=0.5, splits=3, comparisons="sources")
    f1 = metric_by_method(tmp_path, "macro_f1")
    assert f1["msnl"] > f1["sources: wide"] > f1["sources: noise"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("user_id,x\n0,1\n5,tall", "holds 'tall', which is not a number"),
        ("user_id,x\n0,1\n0,2", "different rows for the user '0'"),
        ("user_id,x\n0,1\n5,2\nTotal,3", "the id 'Total' among integers"),
        ("user_id,x\n0.0,1\n5.0,2", "the id '0.0' among integers"),
        (",User ID\n0,0\n1,5", "has ids alone"),
        ("0,1\n5,2", "Give it a header of user_id, feature, value; or"),
        ('user_id,feature,value\n0,a,"1,234"', "decimal or mark thousands"),
    ],
)
def test_a_bad_source_is_refused(spark, labels_file, tmp_path, text, message):
    file = tmp_path / "s.csv"
    file.write_text(text)
    assert message in fail("fuse", source=f"a={file}", labels=labels_file, out=tmp_path / "out")
