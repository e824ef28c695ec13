import pytest

import coterie
from graphs import cliques_around
from warehouses import fail, last_counts, read, succeed, write_rows

SCHOOL, WORK = range(1, 9), range(11, 17)
FOLLOWS = cliques_around(0, SCHOOL, WORK) + cliques_around(100, SCHOOL, WORK)
TAGS = [
    *((user, spelt, "school") for user, spelt in enumerate(["MIT", "mit.", "MIT!", "Mit"], 1)),
    *((user, "Smith", "Last_Name") for user in SCHOOL),
    *((user, "C++" if user < 14 else "C#", "skill") for user in WORK),
    (5, '"secret\nillness"', "illness"),
    (6, "", ""),
    (999, "MIT", "school"),
]


@pytest.fixture
def inputs(spark, tmp_path):
    return {
        "edges": write_rows(tmp_path / "e.csv", "src,dst", FOLLOWS),
        "tags": write_rows(tmp_path / "t.csv", "user_id,tag,Type", TAGS),
        "out": tmp_path / "out",
    }


def grouped(out, table, column, ego=0):
    rows = read(out, table).query("ego == @ego")
    return {circle: set(group) for circle, group in rows.groupby("circle")[column]}


def test_run_names_circles_and_dimensions_and_a_refresh_keeps_the_rest(inputs, tmp_path):
    out = inputs["out"]
    assert "shipped tagger" in succeed("run", **inputs, k=2)
    assert grouped(out, "circles", "member") == {0: set(SCHOOL), 1: set(WORK)}
    assert grouped(out, "circle_tags", "tag") == {0: {"MIT"}, 1: {"C++", "C#"}}
    assert sorted(map(sorted, read(out, "dimensions").top_tags)) == [["C#", "C++"], ["MIT"]]
    assert (last_counts(out)["empty_tag_rows"], last_counts(out)["tag_rows_outside_graph"]) == (
        1,
        1,
    )

    # Work outgrows the school, and a club appears. Ego 100 is not listed, and so stays as it was.
    work, club = range(11, 22), range(30, 35)
    write_rows(inputs["edges"], "src,dst", cliques_around(0, SCHOOL, work, club))
    egos = write_rows(tmp_path / "egos.csv", "ego", [(0,), (77,)])
    succeed("circles", edges=inputs["edges"], egos=egos, out=out, blocks=2)
    assert grouped(out, "circles", "member") == {0: set(SCHOOL), 1: set(work), 2: set(club)}
    assert grouped(out, "circle_tags", "tag") == {0: {"MIT"}}
    assert grouped(out, "circle_tags", "tag", 100) == {0: {"MIT"}, 1: {"C++", "C#"}}
    assert last_counts(out)["egos_without_friends"] == 1

    succeed("tag", **inputs, egos=egos, tag_types="last name,skill", min_owners=4)
    assert grouped(out, "circle_tags", "tag") == {0: {"Smith"}}
    assert grouped(out, "circles", "member", 100) == {0: set(SCHOOL), 1: set(WORK)}


def test_own_lists_are_named_even_where_the_ego_does_not_follow(inputs, tmp_path):
    lists = [*(("ann", "coders", user) for user in (11, 12, 12, "bob")), (0, "pals", 1)]
    circles = write_rows(tmp_path / "c.csv", "ego,circle,member", lists)
    succeed("tag", **inputs, circles=circles)
    assert grouped(inputs["out"], "circles", "member", "ann") == {"coders": {"11", "12", "bob"}}
    named = read(inputs["out"], "circle_tags")
    assert named.drop(columns="score").values.tolist() == [["ann", "coders", "C++", 1]]


def test_evaluate_measures_circles_and_tags(inputs, tmp_path):
    rows = [(0, "school", user) for user in SCHOOL] + [(0, "work", user) for user in (11, 12, 13)]
    circles = write_rows(tmp_path / "c.csv", "ego,circle,member", rows)
    examples = write_rows(tmp_path / "x.csv", "ego,circle,tag", [(0, "school", "mit")])
    assert "P@10" in succeed("evaluate", **inputs, circles=circles, example_tags=examples)
    means = read(inputs["out"], "metrics").set_index(["metric", "method"])["mean"]
    assert means["best_match_f1", "circles"] == pytest.approx((1 + 2 / 3) / 2)
    assert means["precision_at_10", "tf_idf"] == pytest.approx(0.1)


def test_bad_tags_are_refused(inputs):
    assert "holds no circles" in fail("tag", **inputs)
    assert "Check --tag-types" in fail("circles", **inputs, tag_types="shcool")
    write_rows(inputs["tags"], "user_id,tag", [(1, "a"), ("", "b")])
    assert "t.csv has a row with no user_id: 'b'" in fail("circles", **inputs)
    assert not inputs["out"].exists()


def test_the_api_finds_names_and_saves(spark, tmp_path):
    edges = spark.createDataFrame([sorted(pair)[::-1] for pair in FOLLOWS], ["src", "dst"])
    tags = spark.createDataFrame(TAGS, ["user_id", "tag", "tag_type"])
    finder = coterie.CircleFinder(undirected=True).using(egos=spark.range(1))
    circles = finder.transform(edges)
    assert sorted(row.member for row in circles.collect()) == [*SCHOOL, *WORK]
    coterie.CircleTagger().using(edges, tags).fit(circles).save(str(tmp_path / "tagger"))
    model = coterie.CircleTaggerModel.load(str(tmp_path / "tagger")).using(edges, tags)
    assert {row.tag for row in model.transform(circles).collect()} == {"MIT", "C++", "C#"}
