"""From a graph on which label spreading helps, to verdicts, explanations and lists of prospects."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import coterie
from audits import assert_predictions_are_current, read_classifier, read_profiles, with_reach
from coterie.report import prospects
from warehouses import fail, read, succeed, write_rows

N_USERS = 1500
ARC = 100
"""Users stand on a ring, and each arc of this many has one label. Two dimensions cannot tell."""


def true_label(user):
    return f"arc {user // ARC}"


@pytest.fixture(scope="module")
def out(spark, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ring")
    edges = [(user, (user + step) % N_USERS) for user in range(N_USERS) for step in (1, 2, 3)]
    labels = [(user, true_label(user)) for user in range(0, N_USERS, 9)]
    summary = succeed(
        "run",
        edges=write_rows(folder / "edges.csv", "src,dst", edges),
        labels=write_rows(folder / "labels.csv", "user_id,label", labels),
        k=2,
        out=folder / "out",
    )
    assert "Verdict: The predictions are good." in summary
    return folder / "out"


def all_scores(out, label):
    """Score every stored profile in one go, and return one label's scores by user."""
    model = read_classifier(out)
    profiles = with_reach(out, read_profiles(out))
    scores = model.predict(profiles).scores[:, model.labels.index(label)]
    return pd.Series(scores, profiles["user_id"].to_numpy())


def test_spreading_is_mixed_in_and_every_label_is_measured(out):
    assert read_classifier(out).spread_labels
    assert_predictions_are_current(out)
    predicted = read(out, "predictions").query("predicted and not in_training")
    assert (predicted.label == predicted.user_id.map(true_label)).mean() > 0.9

    quality = read(out, "label_quality")
    assert quality.users.sum() == len(range(0, N_USERS, 9)) and len(quality) == N_USERS // ARC
    assert quality.lift.tolist() == pytest.approx(
        (quality.average_precision / quality.base_rate).tolist()
    )
    assert set(quality.verdict) == {"good"} and set(quality.model) == {"classify"}


def test_an_explanation_names_the_labels_nearby_and_adds_up(out):
    explanation = json.loads(succeed("explain", "50", out=out, json=True))
    assert explanation == coterie.explain(out, 50)
    (label,) = explanation["labels"]
    reasons = {each["reason"]: each["value"] for each in label["reasons"]}
    assert label["label"] == "arc 0"
    assert sum(reasons.values()) == pytest.approx(label["score"], abs=1e-4)
    assert any("100% in their wider surroundings" in reason for reason in reasons)
    assert not any(reason.endswith(" 50") or "changes to" in reason for reason in reasons)


@pytest.mark.parametrize("users_per_pass", [400, N_USERS])
def test_export_ranks_everyone_unlabelled_even_where_the_table_has_no_row(
    out, tmp_path, monkeypatch, users_per_pass
):
    monkeypatch.setattr(prospects, "MAX_USERS_PER_PASS", users_per_pass)
    file = tmp_path / "list.csv"
    text = succeed("export", label="ARC 3", top=2000, file=file, out=out)
    assert "the model is good at this label" in text

    rows = pd.read_csv(file)
    expected = all_scores(out, "arc 3").drop(range(0, N_USERS, 9))
    assert len(read(out, "predictions").query("label == 'arc 3' and not in_training")) < len(rows)
    assert rows.columns.tolist() == ["user_id", "score", "probability", "rank"]
    assert rows.set_index("user_id").score.to_dict() == pytest.approx(expected.to_dict(), abs=1e-5)
    assert rows.score.is_monotonic_decreasing and rows["rank"].tolist() == list(
        range(1, len(rows) + 1)
    )
    assert coterie.export(out, "arc 3", top=5)["user_id"].to_pylist() == rows.user_id[:5].tolist()


def test_export_refuses_what_it_cannot_do(out, tmp_path):
    options = {"out": out, "label": "arc 3"}
    assert "--file is required" in fail("export", **options)
    assert ".csv or .parquet" in fail("export", **options, file=tmp_path / "list.xlsx")
    assert "erasing users would miss it" in fail("export", **options, file=out / "list.csv")
    assert "Run fuse" in fail("export", **options, file=tmp_path / "a.csv", fused=True)
    assert "'arc 3'" in fail("export", out=out, label="arc3", file=tmp_path / "a.csv")


def test_an_audience_is_measured_and_exported_past_its_table(published, tmp_path):
    seeds = range(200, 360, 4)
    labels = write_rows(tmp_path / "seeds.csv", "user_id,label", [(user, "fan") for user in seeds])
    team = tmp_path / "team"
    summary = succeed("classify", labels=labels, from_=published, out=team, top=20)
    assert "rank above chance in 1 of 1 audiences" in summary
    (quality,) = read(team, "label_quality").itertuples()
    assert quality.base_rate == pytest.approx(len(seeds) / 600)

    rows = coterie.export(team, "fan", top=1000).to_pandas()
    assert set(rows.user_id) == set(range(600)) - set(seeds) and rows.user_id.is_unique
    assert (
        rows.user_id[:20].tolist() == read(team, "predictions").sort_values("rank").user_id.tolist()
    )


def test_describe_tells_members_from_users_with_a_weight(published):
    edges = read(published, "edge_dimensions")
    weights = read(published, "user_dimensions").pivot_table(
        "weight", "user_id", "dimension", fill_value=0
    )
    row = read(published, "dimensions").nlargest(1, "edges").iloc[0]
    inside = edges[edges.dimension == row.dimension]
    counts = pd.concat([inside.src, inside.dst]).value_counts()
    cosines = weights.T @ weights[row.dimension] / np.linalg.norm(weights, axis=0)
    nearest = (cosines / cosines[row.dimension]).drop(row.dimension).nlargest(3)

    found = coterie.describe(published, row.dimension, top=3)

    assert (
        (found["edges"], found["members"]) == (len(inside), len(counts)) == (row.edges, row.members)
    )
    assert found["users_with_weight"] == row.users > row.members
    assert found["core_members"][0]["user_id"] == str(row.top_users[0])
    assert all(
        each["edges_in_it"] == counts[int(each["user_id"])] for each in found["core_members"]
    )
    assert {each["dimension"]: each["cosine"] for each in found["nearest"]} == pytest.approx(
        nearest.to_dict(), abs=1e-5
    )
    assert found["labels"][0]["label"] == f"group {row.top_users[0] % 4}"
    assert f"among {row.members} members" in succeed("describe", str(row.dimension), out=published)
    assert "There is no dimension 9999" in fail("describe", "9999", out=published)


def test_new_users_get_the_labels_around_them_and_leavers_lose_theirs(spark, out, tmp_path):
    copy = shutil.copytree(out, tmp_path / "out")
    added = write_rows(tmp_path / "add.csv", "src,dst", [(5000, 745), (5000, 747), (5000, 750)])
    leavers = write_rows(tmp_path / "leavers.csv", "user_id", [(300,)])
    succeed("update", add=added, forget=leavers, out=copy)
    assert_predictions_are_current(copy)
    (label,) = coterie.explain(copy, 5000)["labels"]
    assert label["label"] == "arc 7"
    assert any("100% among their neighbours" in each["reason"] for each in label["reasons"])

    coterie.LabelClassifierModel.load(copy).save(str(tmp_path / "model"))
    model = coterie.LabelClassifierModel.load(str(tmp_path / "model"))
    assert model._reach.where("user_id = 300").isEmpty()
    scored = model.transform(spark.createDataFrame([(5000,)], ["user_id"])).where("predicted")
    assert scored.first().score == pytest.approx(label["score"])
    assert model.label_quality.count() == N_USERS // ARC
