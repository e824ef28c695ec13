import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import coterie
from coterie.fusion import stage
from coterie.fusion.accounts import Accounts
from warehouses import accuracy, fail, last_counts, read, succeed, write_rows

USERS = np.arange(600)


def group(user):
    return f"group {int(user) % 4}"


@pytest.fixture(scope="module")
def tables():
    """The wide source lacks a third of the users, the words another third, and noise nobody."""
    random = np.random.default_rng(0)
    wide = pd.DataFrame((np.eye(4)[USERS % 4] * 3 + random.normal(size=(600, 4))).round(2))
    wide = wide.add_prefix("x.").assign(user_id=USERS)[USERS % 3 != 0]
    users = np.repeat(USERS[USERS % 3 != 1], 12)
    words = random.integers(40, size=len(users)) + 40 * (users % 4) * (
        random.random(len(users)) < 0.6
    )
    long = pd.DataFrame({"user_id": users, "feature": [f"w{w}" for w in words], "value": 1})
    return {
        "wide": wide,
        "words": long,
        "noise": pd.DataFrame({"user_id": USERS, "x": random.random(600)}),
    }


@pytest.fixture(scope="module")
def files(spark, tables, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    for name, table in tables.items():
        table.to_csv(folder / name, index=False, sep=";", decimal=",")
    return {name: f"{name}={folder / name}" for name in tables}


def test_fuse_weighs_sources_and_scores_new_users_with_one(files, tables, labels_file, tmp_path):
    out = tmp_path / "out"
    succeed("fuse", source=[*files.values()], labels=labels_file, out=out)
    assert accuracy(out, group, "fused_predictions") > 0.93
    weights = read(out, "source_weights").set_index("source")
    assert weights.alpha.sum() == pytest.approx(1) and weights.users.tolist() == [600, 400, 400]
    assert (weights.loss_without - weights.loss).idxmin() == "noise"
    before = read(out, "fused_predictions")
    assert before.groupby("user_id").probability.sum().to_numpy() == pytest.approx(1)

    tables["wide"].eval("user_id = user_id + 1000").iloc[:, ::-1].to_parquet(tmp_path / "new")
    succeed("fuse", source=f"wide={tmp_path / 'new'}", out=out)
    after = read(out, "fused_predictions")
    assert_frame_equal(after.query("user_id < 1000"), before)
    new = after.query("user_id >= 1000 and predicted")
    assert len(new) == 400 and (new.label == new.user_id.map(group)).mean() > 0.85
    assert "only those that the model has" in fail("fuse", source=f"x={tmp_path / 'new'}", out=out)


def test_the_api_equals_itself_on_any_partitions_and_after_loading(
    spark, tables, tmp_path, monkeypatch
):
    monkeypatch.setattr(stage, "SAMPLED_USERS", 200)
    labels = spark.createDataFrame([(u, group(u)) for u in range(0, 600, 5)], ["user_id", "label"])
    found = []
    for parts in (1, 7):
        sources = {
            n: spark.createDataFrame(tables[n]).repartition(parts) for n in ("wide", "words")
        }
        coterie.SourceFusion().using(sources).fit(labels).save(str(tmp_path / str(parts)))
        rows = coterie.SourceFusionModel.load(str(tmp_path / str(parts))).transform(sources)
        found.append(rows.toPandas().sort_values(["user_id", "label"], ignore_index=True))
    assert_frame_equal(*found, atol=1e-7)
    best = found[0].query("predicted")
    assert (best.label == best.user_id.map(group)).mean() > 0.93


def test_accounts_join_edges_to_dimensions_for_an_audience(published, edges_file, tmp_path):
    people = [(f"p{u}", network, u) for u in range(500) for network in ("Graph", "stored")]
    accounts = write_rows(tmp_path / "accounts.csv", "user_id,network,account_id", people)
    seeds = write_rows(
        tmp_path / "seeds.csv", "user_id,label", [(f"p{u}", "a") for u in range(0, 80, 4)]
    )
    options = {"source": [f"graph={edges_file}", f"stored={published / 'user_dimensions'}"]}
    options |= {"labels": seeds, "accounts": accounts, "out": tmp_path / "out"}
    succeed("fuse", **options, top=100)
    best = read(tmp_path / "out", "fused_predictions")
    assert len(best) == 100 and best.probability.isna().all() and not best.in_training.any()
    assert (best.user_id.str.extract(r"(\d+)")[0].astype(int) % 4 == 0).mean() > 0.95
    assert last_counts(tmp_path / "out")["users_in_sources"] == 500 + 2 * 100
    write_rows(accounts, "user_id,network,account_id", [*people, ("q", "graph", 7)])
    assert "graph account '7' is claimed by both 'p7' and 'q'" in fail("fuse", **options)


@pytest.mark.parametrize("kind", ["user", "Person", None])
def test_accounts_map_the_users_of_a_graph_whatever_their_kind_is_called(spark, kind):
    known = spark.createDataFrame([("ann", "1"), ("bob", "2")], "user_id string, account_id string")
    accounts = Accounts(known.selectExpr("*", "'web' AS network"), ["web"], "accounts", True)
    edges = [(1, 2, kind, kind), (3, 1, kind, "video")]
    rows = spark.createDataFrame(edges, "src long, dst long, src_type string, dst_type string")
    mapped = accounts.people(rows, "web", "edges", "src", "dst").select("src", "dst").collect()
    assert set(map(tuple, mapped)) == {("ann", "bob"), ("web:3", "1")}


def test_evaluate_compares_sources(files, labels_file, tmp_path):
    options = {"shares": 0.5, "splits": 3, "comparisons": "sources", "out": tmp_path}
    succeed("evaluate", source=[*files.values()], labels=labels_file, **options)
    f1 = read(tmp_path, "metrics").query("metric == 'macro_f1'").set_index("method")["mean"]
    assert f1["msnl"] > f1["sources: wide"] > f1["sources: noise"]


@pytest.mark.parametrize(
    ("text", "says"),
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
def test_a_bad_source_is_refused(spark, labels_file, tmp_path, text, says):
    (tmp_path / "s.csv").write_text(text)
    options = {"source": f"a={tmp_path / 's.csv'}", "labels": labels_file, "out": tmp_path / "out"}
    assert says in fail("fuse", **options)
