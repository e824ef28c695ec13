import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from pandas.testing import assert_frame_equal
from pyarrow import csv, parquet

import coterie
from coterie.arrays.packing import unpack
from coterie.tables import delta, merging
from graphs import planted
from warehouses import accuracy, fail, last_counts, read, succeed, write_rows

TABLES = ["edge_dimensions", "user_dimensions", "dimensions", "predictions"]
NEWCOMERS = [(user, user % 4 + 4 * n) for user in range(700, 720) for n in range(3, 9)]


def group(user):
    return f"group {int(user) % 4}"


def follows(out):
    rows = read(out, "edge_dimensions")
    return {
        *zip(rows.src, rows.dst, strict=True),
        *map(tuple, rows[rows.mutual][["dst", "src"]].values),
    }


def recorded(out):
    """Each table as a reader who goes through `runs` sees it."""
    versions = {n: v for tables in read(out, "runs").tables for n, v in tables}
    return {
        n: DeltaTable(out / n, v).to_pyarrow_dataset().to_table().to_pandas()
        for n, v in versions.items()
    }


def assert_consistent(tables):
    edges, weights, summary, predictions = map(tables.get, TABLES)
    assert {*edges.src, *edges.dst} == set(weights.user_id) == set(predictions.user_id)
    summary = summary.set_index("dimension")
    assert summary.edges[summary.edges > 0].to_dict() == edges.dimension.value_counts().to_dict()
    assert summary.users[summary.users > 0].to_dict() == weights.dimension.value_counts().to_dict()
    assert set(summary.top_users.explode().dropna()) <= set(weights.user_id)


@pytest.mark.parametrize("large", [0, merging.LARGE_BYTES], ids=["replaced", "merged"])
def test_a_batch_changes_only_its_ends_and_only_once(warehouse, tmp_path, monkeypatch, large):
    monkeypatch.setattr(merging, "LARGE_BYTES", large)
    before, old = read(warehouse, "user_dimensions"), follows(warehouse)
    mutual = next((a, b) for a, b in sorted(old) if (b, a) in old)
    removed = {mutual, *(pair for pair in old if 599 in pair)}
    kept = max(old - removed)
    options = {
        "add": write_rows(tmp_path / "add.csv", "src,dst", [*NEWCOMERS, kept, (1, 9999)]),
        "remove": write_rows(
            tmp_path / "remove.csv", "src,dst", [*removed, kept, (1, 9999), ("x", 1)]
        ),
        "out": warehouse,
    }
    assert "Drift: 2." in succeed("update", **options)
    assert follows(warehouse) == old - removed | set(NEWCOMERS)
    assert_consistent(recorded(warehouse))
    new = read(warehouse, "predictions").query("user_id >= 700 and predicted")
    assert new.label.tolist() == [group(user) for user in range(700, 720)]

    touched = {user for pair in [*removed, *NEWCOMERS] for user in pair}
    same = [
        rows[~rows.user_id.isin(touched)].reset_index(drop=True)
        for rows in (before, read(warehouse, "user_dimensions"))
    ]
    assert_frame_equal(*same, check_exact=True)
    for name in ("user_dimensions", "predictions"):
        feed = pa.table(DeltaTable(warehouse / name).load_cdf(starting_version=1).read_all())
        assert set(feed["user_id"].to_pylist()) == touched

    assert "no edge changed" in succeed("update", **options)
    assert [DeltaTable(warehouse / name).version() for name in TABLES] == [1] * 4


def test_tables_and_commits_that_are_someone_else_s_are_left_alone(warehouse, tmp_path):
    write_deltalake(warehouse / "topics", pa.table({"mine": [1]}))
    DeltaTable(warehouse / "predictions").delete("user_id = 8")
    succeed("update", add=write_rows(tmp_path / "add.csv", "src,dst", [(800, 801)]), out=warehouse)
    assert last_counts(warehouse)["unplaced_edges"] == 1 and len(read(warehouse, "topics")) == 1
    assert {8, 800} & set(read(warehouse, "predictions").user_id) == {800}


def test_a_snapshot_a_refit_and_a_backfill_keep_the_space(warehouse, tmp_path):
    (space,), snapshot = set(read(warehouse, "user_dimensions").space_id), tmp_path / "today.csv"
    edges = pa.concat_tables([planted()[100:], planted(1)[:100]])
    csv.write_csv(edges, snapshot)
    succeed("update", edges=snapshot, out=warehouse, blocks=2)
    assert follows(warehouse) == set(zip(*edges.to_pydict().values(), strict=True))
    before = read(warehouse, "edge_dimensions")
    succeed("update", refit=True, out=warehouse)
    assert 0.9 < (read(warehouse, "edge_dimensions").dimension == before.dimension).mean() < 1
    assert accuracy(warehouse, group) > 0.95 and read(warehouse, "runs").drift.iloc[-1] == 0

    succeed("dimensions", edges=snapshot, from_=warehouse, out=tmp_path / "next")
    assert_frame_equal(
        read(tmp_path / "next", "user_dimensions"), read(warehouse, "user_dimensions")
    )
    assert set(read(warehouse, "user_dimensions").space_id) == {space}

    assert "stale" in succeed("dimensions", edges=snapshot, out=warehouse, replace=True)
    succeed("update", add=write_rows(tmp_path / "add.csv", "src,dst", [("ann", 1)]), out=warehouse)
    assert "ann" in set(read(warehouse, "user_dimensions").user_id)
    assert read(warehouse, "runs").stale.iloc[-1].tolist() == ["predictions"]
    assert DeltaTable(warehouse / "predictions").version() == 2


@pytest.fixture
def stored(spark, tmp_path):
    """What an earlier release stored, longer ago than Delta travels back by default."""

    def unpacked(version):
        shutil.unpack_archive(
            Path(__file__).parents[1] / f"fixtures/format-{version}.zip", tmp_path
        )
        for file in tmp_path.rglob("*"):
            os.utime(file, (time.time() - 20 * 86400,) * 2)
        return tmp_path / "warehouse"

    return unpacked


@pytest.mark.parametrize("version", [1, 2, 3])
def test_every_stored_format_opens_whole(spark, stored, tmp_path, version):
    out = stored(version)
    before = read(out, "predictions")
    model = coterie.LabelClassifierModel.load(str(tmp_path / "classifier"))
    rows = model.transform(spark.range(80)).toPandas().sort_values(["user_id", "label"])
    assert rows.score.tolist() == pytest.approx(before.score.tolist(), abs=1e-5)
    if version > 1:
        fused = read(out, "fused_predictions")
        succeed("fuse", from_=out, out=tmp_path / "scored")
        assert_frame_equal(read(tmp_path / "scored", "fused_predictions"), fused)

    succeed("update", add=write_rows(tmp_path / "add.csv", "src,dst", NEWCOMERS[:6]), out=out)
    assert_consistent(recorded(out))
    after = read(out, "predictions")
    assert after.query("user_id == 700 and predicted").label.tolist() == ["group 0"]
    assert after.in_training.sum() == before.in_training.sum()


def test_the_forgotten_leave_every_table_and_all_state_for_good(stored, tmp_path):
    out = stored(2)
    succeed("line-graph", edges=tmp_path / "follows.csv", out=out)
    succeed("update", forget=write_rows(tmp_path / "gone.csv", "user_id", [(3,)]), out=out)
    columns = ["user_id", "src", "dst", "ego", "member", "src_end", "dst_end", "top_users"]
    frames = [
        *recorded(out).values(),
        *(parquet.read_table(f).to_pandas() for f in (out / "_state").rglob("*.parquet")),
    ]
    listed = [
        set(rows[name].explode().astype(str)) for rows in frames for name in columns if name in rows
    ]
    for space in (unpack(file.read_bytes()) for file in (out / "_state").rglob("space.arrow")):
        lists = [space["landmarks"], space["dimensions"]["top_users"].combine_chunks().flatten()]
        listed += [set(map(str, users.to_pylist())) for users in lists]
    assert sum("2" in users for users in listed) > 15 and not any("3" in users for users in listed)
    assert_consistent(recorded(out))

    later = tmp_path / "later"
    succeed(
        "run", edges=tmp_path / "follows.csv", labels=tmp_path / "labels.csv", from_=out, out=later
    )
    assert (
        3 not in set(read(later, "predictions").user_id)
        and last_counts(later)["excluded_labels"] == 1
    )
    succeed("update", add=write_rows(tmp_path / "add.csv", "src,dst", [(3, 1)]), out=later)
    assert last_counts(later)["add_excluded_edges"] == 1


def test_a_death_at_each_commit_leaves_the_tables_consistent(stored, tmp_path, monkeypatch):
    out, commits = stored(2), {(delta, "write"): delta.write, (merging, "commit"): merging.commit}
    for user, doomed in enumerate([*TABLES, "runs"], 700):

        def dying(table, *more, kind, doomed=doomed, **options):
            if table.name == doomed:
                raise coterie.CoterieError("killed")
            return commits[kind](table, *more, **options)

        with monkeypatch.context() as patch:
            for kind in commits:
                patch.setattr(*kind, lambda *a, kind=kind, **k: dying(*a, kind=kind, **k))
            add = write_rows(tmp_path / "add.csv", "src,dst", [(user, 1)])
            assert fail("update", add=add, out=out) == "killed"
        assert_consistent(tables := recorded(out))
        assert user not in set(tables["predictions"].user_id)
        if doomed == TABLES[0]:  # after the other deaths, the next dying run does the undoing
            assert "undone" in succeed("update", add=write_rows(add, "src,dst", []), out=out)
            assert_consistent(tables := {name: read(out, name) for name in TABLES})
            assert user not in set(tables["predictions"].user_id)
    succeed("update", add=write_rows(add, "src,dst", [(user, 1)]), out=out)
    assert_consistent(tables := recorded(out))
    assert {user} == set(tables["predictions"].query("user_id >= 700").user_id)


def test_of_two_racing_processes_one_wins(edges_file, tmp_path):
    command = [
        Path(sys.executable).with_name("coterie"),
        "dimensions",
        f"--edges={edges_file}",
        "--out=out",
    ]
    racers = [
        subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) for _ in "ab"
    ]
    endings = sorted((racer.communicate()[1], racer.returncode)[::-1] for racer in racers)
    assert [code for code, _ in endings] == [0, 1] and "Another run is writing" in endings[1][1]
    assert len(read(tmp_path / "out", "runs")) == 1
