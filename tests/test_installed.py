"""Coterie as users start it: in a process of its own, installed or submitted."""

import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from deltalake import DeltaTable
from pandas.testing import assert_frame_equal

from coterie.spark import jars, machine
from coterie.tables.schemas import COMMENTS
from warehouses import last_counts, read

ROOT = Path(__file__).parent.parent
PATH = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

# These processes start cold and end soon, so optimising their code would take most of their time.
QUICK_JAVA = {"JAVA_TOOL_OPTIONS": " ".join(machine.java_options(brief=True))}


def call(*words, cwd, status=0, **variables):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("PYSPARK", "SPARK"))}
    environment = inherited | {"PATH": PATH, "SPARK_LOCAL_IP": "127.0.0.1"} | QUICK_JAVA | variables
    done = subprocess.run(words, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr[-5000:]
    return done.stdout + done.stderr


@pytest.fixture(scope="module")
def submit():
    """spark-submit with the shipped properties, and with the jars already fetched."""
    offline = ["--conf", "spark.jars.packages=", "--jars", ",".join(map(str, jars.locate()))]
    return ["spark-submit", "--properties-file", ROOT / "conf" / "spark.properties", *offline]


def test_the_demo_runs_quietly_from_a_wheel_and_publishes_every_table(tmp_path):
    call(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, ROOT, cwd=tmp_path)
    site = tmp_path / "site"
    call("pip", "install", "--no-deps", "--target", site, *tmp_path.glob("*.whl"), cwd=tmp_path)
    # Without `site`, the editable install of the checkout is out of sight.
    packages = os.pathsep.join([str(site), sysconfig.get_path("purelib")])
    command = [sys.executable, "-S", site / "bin" / "coterie", "demo", "--users=2000"]
    output = call(*command, cwd=tmp_path, PYTHONPATH=packages)
    assert "WARN" not in output and "Warning" not in output
    # A log also has a line for each step, whose number depends on how long the steps take.
    summary = [line for line in output.splitlines() if not re.search(r" \.\.\.$| s so far", line)]
    verdict_line = next(row for row, line in enumerate(summary) if line.startswith("Verdict"))
    assert verdict_line < 35 and len(summary) - verdict_line < 10
    out = tmp_path / "demo-warehouse"
    assert last_counts(out)["users"] == 2000 and not (out / "_state" / "scratch").exists()
    for name in set(COMMENTS) - {"node_dimensions"}:
        table = DeltaTable(out / name)
        assert table.protocol().min_reader_version == 1 and len(read(out, name))
        assert all(f.metadata["comment"] == COMMENTS[name][f.name] for f in table.schema().fields)
    overall = read(out, "metrics").query("label.isna()")
    assert overall.query("metric == 'calibration_error'")["mean"].max() < 0.2
    scores = overall.query("metric == 'micro_f1'").set_index("method")["mean"]
    assert scores["coterie"] > scores["majority"] + 0.2
    best = read(out, "fused_predictions").query("not in_training").nlargest(20, "score")
    assert (best.user_id % 5 == 0).mean() > 0.7


def test_spark_submit_on_one_core_gives_the_same_tables(submit, published, edges_file, tmp_path):
    job = [ROOT / "jobs" / "dimensions.py", "--edges", edges_file, "--out", "out"]
    call(*submit, "--master", "local[1]", *job, cwd=tmp_path)
    assert_frame_equal(
        read(tmp_path / "out", "edge_dimensions"), read(published, "edge_dimensions")
    )


def test_spark_submit_without_the_jars_prints_the_command_that_works(tmp_path):
    output = call("spark-submit", ROOT / "jobs" / "demo.py", cwd=tmp_path, status=1)
    assert f"Run: spark-submit --properties-file {ROOT / 'conf' / 'spark.properties'}" in output


def test_a_standalone_cluster_runs_the_packed_code(
    submit, published, edges_file, labels_file, tmp_path
):
    call(ROOT / "deploy" / "pack.sh", "env.tar", cwd=tmp_path)
    shipping = ["--archives", "env.tar#env", "--conf", "spark.executorEnv.PYTHONPATH=env"]
    job = [ROOT / "jobs" / "run.py", "--edges", edges_file, "--labels", labels_file]
    call(
        *[ROOT / "deploy" / "standalone.sh", *submit, *shipping, *job, "--out=out", "--blocks=2"],
        cwd=tmp_path,
        PYSPARK_DRIVER_PYTHON=sys.executable,
        PYSPARK_PYTHON=str(Path(sys.base_prefix, "bin", "python3")),
    )
    for name in ("edge_dimensions", "predictions"):
        assert_frame_equal(read(tmp_path / "out", name), read(published, name))
