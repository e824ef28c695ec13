from pathlib import Path

import pytest

from coterie import CoterieError
from coterie.config import gather
from coterie.options import ClassifyJob, EvaluateJob, RunJob
from coterie.spark import jars

CONF = Path(__file__).parent.parent / "conf"


def test_options_win_and_paths_start_from_the_file(tmp_path):
    file = tmp_path / "run.toml"
    file.write_text('edges = "db.follows"\nlabels = "l.csv"\nout = "s3a://b/o"\nk = 5\nseed = 1')
    settings = gather(RunJob, {"seed": "2"}, file)
    assert (settings.edges, settings.labels) == ("db.follows", str(tmp_path / "l.csv"))
    assert (settings.out, settings.k, settings.seed) == ("s3a://b/o", 5, 2)
    assert gather(ClassifyJob, {}, file).seed == 1


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("lables = 'x'", "no setting 'lables'. Did you mean 'labels'"),
        ("k = 0", "k is 0"),
        ("edges = 'e.csv'\naudience = true", "Give --labels too"),
        ("k = ", "cannot be read"),
        ("", "--edges is required"),
    ],
)
def test_a_bad_config_is_refused(tmp_path, text, says):
    (tmp_path / "run.toml").write_text(text)
    with pytest.raises(CoterieError, match=says):
        gather(RunJob, {"out": "o"}, tmp_path / "run.toml")


def test_the_shipped_configs_are_valid():
    assert gather(RunJob, {}, CONF / "example.toml").out == str(CONF / "warehouse")
    assert gather(EvaluateJob, {"out": "o", "labels": "l"}, CONF / "paper.toml").splits == 10
    properties = (CONF / "spark.properties").read_text()
    assert ",".join(jars.PACKAGES) in properties and ",".join(jars.EXCLUDES) in properties


def test_a_missing_java_or_jar_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    monkeypatch.setenv("COTERIE_JARS", str(tmp_path))
    with pytest.raises(CoterieError, match="no java in JAVA_HOME"):
        jars.require_java()
    with pytest.raises(CoterieError, match="lacks delta-spark"):
        jars.locate()
