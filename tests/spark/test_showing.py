"""The report and `explain`, which show data to people and so must treat all of it as text."""

import re
import shutil
from html.parser import HTMLParser

import pyarrow as pa
import pytest
from pyspark.sql import functions as F

from audits import NUMBERED
from coterie.arrays.xxhash import xxhash64
from coterie.dimensions.state import DimensionsState
from coterie.jobs import contents, showing
from coterie.jobs.folder import Folder
from coterie.report.description import describe_dimension
from coterie.tables.digests import handle_digests
from coterie.tables.leaver_lists import LeaverLists
from coterie.tables.leavers import handle_digest
from coterie.tables.reading import open_table
from coterie.tables.rows import OneOf, Sample
from coterie.tables.storage import StoragePath
from coterie.tables.warehouse import Warehouse
from graphs import cliques_around
from warehouses import fail, fingerprint, read, succeed, write_rows

MARKUP = "<script>alert(1)</script>$x^$"  # HTML, and a formula that matplotlib cannot parse
TERMINAL_ESCAPE = "plain\x1b[2J"  # would clear the screen

SCORE_TERM = re.compile(r"^ +([-+]\d\.\d{4})  ", re.MULTILINE)
"""The signed number that begins each line of an explanation."""


def user_id(number):
    return f"<b>{number}"


@pytest.fixture(scope="module")
def out(spark, tmp_path_factory):
    """A run of every stage, on names that would be markup if they were not escaped."""
    folder = tmp_path_factory.mktemp("shown")
    first_clique = range(1, 9)
    second_clique = range(11, 19)
    follows = cliques_around(0, first_clique, second_clique)
    edges = [(user_id(src), user_id(dst)) for src, dst in follows]
    tags = [(user_id(user), MARKUP) for user in first_clique]
    tags += [(user_id(user), TERMINAL_ESCAPE) for user in second_clique]
    values = [(user_id(user), user) for user in range(2, 20)]

    # The tags also serve as labels. User 1 has no label, and is missing from the first source.
    edges_file = write_rows(folder / "e.csv", "src,dst", edges)
    values_file = write_rows(folder / "s.csv", "user_id,x", values)
    succeed(
        "run",
        edges=edges_file,
        tags=write_rows(folder / "t.csv", "user_id,tag", tags),
        labels=write_rows(folder / "l.csv", "user_id,label", tags[1:]),
        source=[f"<i>={values_file}", f"graph={edges_file}"],
        out=folder / "out",
    )
    return folder / "out"


class Page(HTMLParser):
    """The elements, links and pieces of text that a browser would find in some HTML."""

    def __init__(self, html):
        super().__init__()
        self.tags = []
        self.links = []
        self.texts = []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("href", "src"))]

    def handle_data(self, data):
        self.texts.append(data.strip())


def test_the_report_stands_alone_and_keeps_text_as_text(out, tmp_path):
    before = fingerprint(out)
    succeed("report", out=out, file=tmp_path / "page.html")
    page = Page((tmp_path / "page.html").read_text())
    assert page.tags.count("script") == 1  # the report's own
    assert not {"b", "i"} & set(page.tags)
    assert all(link.startswith(("#", "data:")) for link in page.links)
    expected_texts = {
        MARKUP,
        "<i> + graph",
        "Labels from the graph",
        "Labels from all sources together",
        "Communities",
        "Diagnostics",
        "Degrees",
        "Convergence",
        "Calibration",
        "Friends of <b>0",
        "Who has which sources",
    }
    assert expected_texts <= set(page.texts)
    assert fingerprint(out) == before


def test_an_explanation_adds_up_to_the_published_scores(out):
    text = succeed("explain", "<b>1", out=out)
    assert "\x1b" not in text
    assert "(missing, and filled in)" in text
    assert "changes to" not in text

    _, *sections = re.split("Labels|Fused", text)
    for table, section in zip(("predictions", "fused_predictions"), sections, strict=True):
        (score,) = read(out, table).query("user_id == '<b>1' and predicted").score
        terms = [float(term) for term in SCORE_TERM.findall(section)]
        assert MARKUP in section
        assert len(terms) > 2
        assert sum(terms) == pytest.approx(score, abs=1e-3)

    assert f"8 members  {MARKUP}" in succeed("explain", "<b>0", out=out)
    assert "No table has the user 'x'" in fail("explain", "x", out=out)


def test_hashes_equal_those_of_spark(spark):
    alphabet = "Zé0🙂 qB" * 20
    texts = [alphabet[:length] for length in range(80)] + ["x" * length for length in range(100)]
    texts += ["@Ann", "chirp:@ann", "a=b/c", "-12", "id:12", "İ", "ΟΔΟΣ", "a\nb:c", "a\u2028b:c"]
    rows = spark.createDataFrame(pa.table({"text": texts}))
    hashes = [F.xxhash64("text").alias("digest"), handle_digest(F.col("text")).alias("handle")]
    expected = rows.select(hashes).toArrow().to_pydict()
    assert xxhash64(pa.array(texts)).tolist() == expected["digest"]
    assert handle_digests(texts).to_pylist() == expected["handle"]


def as_sorted(rows):
    return sorted(rows.to_pylist(), key=repr)


def hide_both_ways(spark, out, users, monkeypatch):
    """Return a folder without some users: as erasure leaves it, and as the showing jobs see it."""
    listed = spark.createDataFrame(pa.table({"user_id": users}))
    lists = LeaverLists(LeaverLists.hash_rows(listed, "forgotten"), frozenset(["forgotten"]))
    erased = Folder(Warehouse(StoragePath.resolve(spark, str(out))))
    erased.hide(lists.leavers())
    monkeypatch.setattr(contents, "_current_lists", lambda out, parent: lists.rows.toArrow())
    return erased, contents.read_contents(Warehouse(StoragePath.resolve(None, str(out))), None)


def assert_same_dimensions(erased, shown, leavers):
    expected = erased.state(DimensionsState).dimensions
    dimensions = shown.dimensions.recounted()
    assert as_sorted(dimensions.summary) == as_sorted(
        erased.table("dimensions").drop("members").toArrow()
    )
    assert dimensions.space.landmarks == expected.space.landmarks
    assert dimensions.space.users == expected.space.users
    assert dimensions.space.edges == expected.space.edges
    for row in as_sorted(expected.profiles.drop("mix").toArrow())[:25]:
        user = str(row.pop("user_id"))
        assert dimensions.profile(user).to_pylist() == [row]
    for row in erased.table("dimensions").collect()[:6]:
        found = describe_dimension(shown, row.dimension, top=100)
        assert (found["edges"], found["members"]) == (row.edges, row.members)
        assert set(leavers).isdisjoint(each["user_id"] for each in found["core_members"])
    assert not any(len(dimensions.profile(user)) for user in leavers)


@pytest.mark.parametrize("leavers", [[user_id(2)], [TERMINAL_ESCAPE]])
def test_hiding_shows_what_erasure_would_leave(spark, out, leavers, monkeypatch):
    erased, shown = hide_both_ways(spark, out, leavers, monkeypatch)
    assert_same_dimensions(erased, shown, leavers)
    for name in ("circles", "circle_tags", "predictions", "fused_predictions"):
        assert as_sorted(shown.tables[name].read()) == as_sorted(erased.table(name).toArrow())
    assert 0 < len(shown.tables["circle_tags"].read()) < len(read(out, "circle_tags"))


def test_hiding_minds_direction_and_node_types(spark, tmp_path, monkeypatch):
    # The place has the same id as the leaver, and must stay.
    edges = tmp_path / "edges.csv"
    visits = "".join(f"{user},1006,user,place,1\n" for user in range(1000, 1012))
    edges.write_text((NUMBERED / "typed.csv").read_text() + visits)
    succeed("dimensions", edges=edges, directed=True, user_type="user", out=tmp_path / "out")
    assert_same_dimensions(
        *hide_both_ways(spark, tmp_path / "out", ["1006"], monkeypatch), ["1006"]
    )


@pytest.fixture
def mounted(spark, out, monkeypatch):
    """The same folder under a scheme that only Hadoop knows."""
    hadoop_conf = spark.sparkContext._jsc.hadoopConfiguration()
    hadoop_conf.set("fs.viewfs.mounttable.shown.link./mounted", f"file:{out.parent}")
    # A job then begins without a session, as the command does.
    monkeypatch.setattr(showing, "running_session", lambda: None)
    return "viewfs://shown/mounted/out"


def test_spark_reads_another_scheme_with_the_same_result(spark, out, mounted):
    assert succeed("explain", "<b>1", out=mounted) == succeed("explain", "<b>1", out=out)
    counts = []
    for root in (str(out), mounted):
        circles = open_table(StoragePath.resolve(spark, root) / "circles")
        counts.append(as_sorted(circles.where(Sample("ego", 0.5)).count_by("ego", "circle")))
    assert counts[0] == counts[1] != []


def test_deletion_vectors_need_no_session(spark, out, tmp_path):
    table = shutil.copytree(out / "predictions", tmp_path / "table")
    name = f"delta.`{table}`"
    spark.sql(f"ALTER TABLE {name} SET TBLPROPERTIES ('delta.enableDeletionVectors' = 'true')")
    spark.sql(f"DELETE FROM {name} WHERE user_id = '<b>1'")
    rows = open_table(StoragePath.resolve(None, str(table)))
    assert set(rows.where(OneOf("user_id", ["<b>1", "<b>2"])).read()["user_id"].to_pylist()) == {
        "<b>2"
    }
