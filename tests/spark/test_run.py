import json

import numpy as np
import pytest
from deltalake import DeltaTable
from pandas.testing import assert_frame_equal
from pyarrow import parquet

from graphs import TOY, fit, planted, weights_of
from warehouses import last_counts, read, succeed, write_rows

TABLES = ["edge_dimensions", "user_dimensions", "dimensions", "predictions"]


def test_tables_hold_what_the_kernels_compute(published):
    space, edges, profiles = fit(planted())
    assert_frame_equal(read(published, "edge_dimensions"), edges.to_pandas())
    weights, dimensions = read(published, "user_dimensions"), read(published, "dimensions")
    expected = {(u, d): w for u, row in weights_of(profiles).items() for d, w in row.items()}
    assert weights.set_index(["user_id", "dimension"]).weight.to_dict() == expected
    assert set(weights.space_id) == {space.space_id}
    assert weights.groupby("user_id").size().max() <= 64
    assert dimensions.edges.sum() == len(edges) and dimensions.users.sum() == len(weights)


def test_predictions_find_the_planted_groups(published):
    rows = read(published, "predictions")
    chosen = rows[rows.predicted & ~rows.in_training]
    assert len(chosen) == 480
    assert (chosen.label == "group " + (chosen.user_id % 4).astype(str)).mean() > 0.95
    assert rows.groupby("user_id").probability.sum().to_numpy() == pytest.approx(1)


def test_the_run_is_recorded(published, edges_file):
    (run,) = read(published, "runs").to_dict("records")
    counts = dict(run["counts"])
    assert dict(run["tables"]) == dict.fromkeys(TABLES, 0)
    assert json.loads(run["settings"])["edges"] == str(edges_file)
    assert counts["edge_rows"] == len(planted())
    assert counts["edge_rows"] == sum(
        counts[f"{k}edges"] for k in ("", "duplicate_", "reciprocal_")
    )
    assert (counts["labelled_users"], counts["labelled_users_outside_graph"]) == (120, 1)


def test_row_order_files_and_blocks_change_nothing(published, labels_file, tmp_path):
    edges = planted()
    (tmp_path / "parts").mkdir()
    for i, rows in enumerate(np.array_split(np.random.default_rng(0).permutation(len(edges)), 5)):
        parquet.write_table(edges.take(rows), tmp_path / "parts" / f"{i}.parquet")
    out = tmp_path / "out"
    succeed("run", edges=tmp_path / "parts", labels=labels_file, out=out, blocks=3)
    assert last_counts(out)["blocks"] == 3
    for name in TABLES:
        assert_frame_equal(read(out, name), read(published, name), check_exact=True)


def test_dropped_rows_are_counted_and_k_is_lowered(spark, tmp_path):
    extra = [(1, 1, 1), (1, 3, 1), (3, 1, 1), (7, 99, 1), (2, 9, 0.5), ("", "", "")]
    edges = write_rows(tmp_path / "e.csv", "src,dst,trust", [(*pair, 1) for pair in TOY] + extra)
    gone = write_rows(tmp_path / "gone.csv", "user_id", [(99,)])
    out = tmp_path / "odd [name] 100%"
    summary = succeed("dimensions", edges=edges, exclude=gone, where="trust >= 1", k=500, out=out)
    assert "k is lowered from 500 to 15" in summary
    out = out.rename(tmp_path / "out")
    counts = last_counts(out)
    dropped = ["self_loops", "empty_edge_rows"]
    dropped += [f"{why}_edges" for why in ("duplicate", "reciprocal", "excluded", "filtered")]
    assert [counts[name] for name in dropped] == [1] * 6
    assert read(out, "edge_dimensions")[["src", "dst"]].values.tolist() == sorted(map(list, TOY))


def test_new_dimensions_mark_the_predictions_stale(warehouse, edges_file):
    assert "predictions is stale" in succeed("dimensions", edges=edges_file, out=warehouse, k=9)
    assert DeltaTable(warehouse / "user_dimensions").version() == 1
