"""The `classify` and `evaluate` jobs, on the dimensions of a finished run."""

import os

import pytest

from coterie.classify import sampling
from warehouses import fail, fingerprint, last_counts, metric_by_method, read, succeed, write_rows


def write_labels(folder, rows):
    return write_rows(folder / "labels.csv", "user_id,label", rows)


def test_two_teams_share_one_folder_and_leave_it_unchanged(published, tmp_path):
    before = fingerprint(published)
    for divisor in (2, 4):
        rows = [(user, "yes" if user % divisor == 0 else "") for user in range(0, 600, 3)]
        labels = write_labels(tmp_path, rows)
        out = tmp_path / str(divisor)
        succeed("classify", labels=labels, from_=published, out=out)
        predictions = read(out, "predictions")
        has_label = predictions.user_id % divisor == 0
        assert (predictions.predicted == has_label).mean() > 0.95
    assert "lies inside" in fail("classify", labels=labels, from_=published, out=published / "mine")
    assert fingerprint(published) == before


def test_one_label_is_an_audience(published, tmp_path):
    seeds = range(200, 280, 4)
    labels = write_labels(tmp_path, [(user, "Fan" if user == 200 else "fan") for user in seeds])
    out = tmp_path / "out"
    assert "is an audience" in succeed("classify", labels=labels, from_=published, out=out, top=100)

    audience = read(out, "predictions").sort_values("rank")
    assert audience["rank"].tolist() == list(range(1, 101))
    assert audience.score.is_monotonic_decreasing
    assert audience.probability.isna().all()
    assert not audience.user_id.isin(seeds).any()
    assert set(audience.label) == {"fan"}
    assert (audience.user_id % 4 == 0).mean() > 0.95


def test_candidates_and_exclusions_limit_an_audience(published, labels_file, tmp_path):
    out = tmp_path / "out"
    succeed(
        "classify",
        labels=labels_file,
        from_=published,
        out=out,
        candidates=write_rows(tmp_path / "in.csv", "user_id", [(1,), (2,), (3,), (6,), ("ann",)]),
        exclude=write_rows(tmp_path / "excluded.csv", "user_id", [(6,), (10,)]),
        audience=True,
    )
    predictions = read(out, "predictions")
    assert set(predictions.user_id) == {1, 2, 3}
    assert len(predictions) == 12
    counts = last_counts(out)
    assert counts["candidates_outside_graph"] == 2
    assert counts["excluded_labels"] == 1


def test_many_labelled_users_are_sampled(published, tmp_path, monkeypatch):
    monkeypatch.setattr(
        sampling, "MAX_USER_LABEL_PAIRS", 2 * 200
    )  # two labels for each of 200 users
    rows = [(user, "rare" if user % 4 == 0 else "usual") for user in range(600)]
    out = tmp_path / "out"
    summary = succeed("classify", labels=write_labels(tmp_path, rows), from_=published, out=out)
    assert "at most about 200 of the 600 labelled users" in summary
    rare = read(out, "predictions").query("label == 'rare'")
    assert rare.probability.mean() == pytest.approx(0.25, abs=0.03)


def test_evaluate_runs_every_baseline_on_tables_of_any_age(warehouse, labels_file):
    for commit in warehouse.glob("*/_delta_log/*.json"):
        os.utime(commit, (1.6e9, 1.6e9))  # older than Delta lets time travel go
    summary = succeed("evaluate", labels=labels_file, out=warehouse, shares=0.5, splits=2)
    f1 = metric_by_method(warehouse, "micro_f1")
    assert set(f1.index) == {
        "coterie",
        "paper",
        "modmax",
        "spreading",
        "wvrn",
        "degree",
        "majority",
    }
    assert f1["coterie"] > 0.95
    assert max(f1["degree"], f1["majority"]) < 0.4
    assert f"{100 * f1['coterie']:.1f}±" in summary


def test_test_labels_fix_the_split(warehouse, labels_file, tmp_path):
    # Half of the test labels contradict the graph, and user 0 was trained on.
    rows = []
    for user in [0, *range(1, 600, 5)]:
        group = user % 4 if user <= 300 else (user + 1) % 4
        rows.append((user, f"GROUP {group}"))
    options = {"labels": labels_file, "out": warehouse}
    succeed("evaluate", **options, test_labels=write_labels(tmp_path, rows), methods="coterie")
    assert metric_by_method(warehouse, "micro_f1")["coterie"] == pytest.approx(0.5, abs=0.04)
    assert last_counts(warehouse)["test_users_also_in_training"] == 1
    assert set(read(warehouse, "metrics").train_share) == {0.5}

    assert "0 others to test on" in fail("evaluate", **options, test_labels=labels_file)


def test_audiences_are_measured_by_their_held_out_seeds(warehouse, tmp_path):
    labels = write_labels(tmp_path, [(user, "fan") for user in range(0, 600, 4)])
    methods = "coterie,wvrn,degree,majority"
    succeed("evaluate", labels=labels, out=warehouse, shares=0.2, splits=2, top=60, methods=methods)
    # Of the 150 fans, 30 are seeds. The other 120 are hidden among 570 users.
    recall = metric_by_method(warehouse, "recall_at_top")
    assert recall["coterie"] == pytest.approx(60 / 120, abs=0.02)
    assert recall["majority"] == pytest.approx(60 / 570)


def test_catalog_tables_and_versions_are_inputs_and_outputs(spark, warehouse, tmp_path):
    edges = warehouse / "edge_dimensions"
    succeed("dimensions", edges=edges, where="src > 50", out=warehouse, register="social")
    n_filtered_edges = last_counts(warehouse)["edges"]
    assert spark.table("social.edge_dimensions").count() == n_filtered_edges

    succeed("dimensions", edges="social.edge_dimensions@v0", out=tmp_path / "old")
    assert last_counts(tmp_path / "old")["edges"] > n_filtered_edges

    message = fail("dimensions", edges=f"{edges}@v0", out=tmp_path / "new", register="social")
    assert "already names another table" in message
    assert dict(read(warehouse, "runs").inputs.iloc[-1])["edges"] == f"{edges}@v0"
