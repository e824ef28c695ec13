"""The `features` job: from raw posts, profiles and follows to the sources that `fuse` reads."""

import numpy as np
import pandas as pd
import pytest
from pyarrow import csv

import coterie
from coterie.circles.stage import TaggedCircles
from coterie.features import summaries
from coterie.features.graph import circle_tag_scores
from graphs import cliques_around, planted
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


def write_config(folder, text):
    config = folder / "run.toml"
    config.write_text(text)
    return config


def write_small_network(folder):
    """Write a network in which ann has the accounts a1 and a2, and return its config."""
    posts = [
        ("a1", "Tea time", "Status"),
        ("a2", '"RT @Cy tea,\nnow"', "share"),
        ("a2", "lol", "status"),
        ("b", "tea #now", "share"),
        ("b", "tea", "status"),
        ("cy", "alone", "status"),
    ]
    profiles = [
        ("a1", "", "F", 120, "yes"),
        ("b", "red cats", "f", "", "no"),
        ("cy", "red dogs", "m", 3, "no"),
    ]
    accounts = [("ann", "n", "a1"), ("ann", "n", "a2")]
    write_rows(folder / "posts.csv", "Account_ID,text,kind", posts)
    write_rows(folder / "profiles.csv", "account_id,bio,Gender,friends,volunteers", profiles)
    write_rows(folder / "edges.csv", "src,dst", [("a1", "b"), ("a2", "x"), ("b", "cy")])
    write_rows(folder / "typical.csv", "account_id", [("cy",), ("nobody",)])
    write_rows(folder / "accounts.csv", "user_id,network,account_id", accounts)
    return write_config(
        folder,
        """
        accounts = "accounts.csv"
        out = "out"
        topics = 2
        ignore_columns = ["Volunteers"]

        [networks.n]
        min_posts = 2
        posts = "posts.csv"
        profiles = "profiles.csv"
        edges = "edges.csv"
        typical = "typical.csv"
        """,
    )


def test_each_feature_of_a_small_network_has_its_worked_value(spark, tmp_path):
    config = write_small_network(tmp_path)
    out = tmp_path / "out"
    succeed("features", config=config)
    rows = read(out, "source_features")
    assert set(rows.user_id) == {"ann", "n:b"}
    assert last_counts(out)["n_inactive_users"] == 2

    ann = rows[rows.user_id == "ann"].set_index("feature").value
    assert ann.filter(regex="demographics|completeness|friends|kind|acronyms").to_dict() == {
        "demographics:friends": 120,
        "demographics:gender=f": 1,
        "completeness:bio": 0,
        "completeness:gender": 1,
        "completeness:friends": 1,
        "friends:count": 3,
        "friends:typical": 1,
        "friends:typical_share": 1 / 3,
        "posting:kind=share": 1 / 3,
        "posting:kind=status": 2 / 3,
        "posting:acronyms": 1 / 3,
    }
    assert ann.filter(like="followee_topics").sum() == pytest.approx(1)

    account_b = rows[rows.user_id == "n:b"].set_index("feature").value
    assert np.isnan(account_b["demographics:friends"])
    assert account_b["posting:hashtags"] == 0.5

    top_words = read(out, "topics").set_index("feature").top_words
    assert top_words["followee_topics:000"] == ["red"]
    assert "Check ignore_columns" in fail("features", config=config, ignore_columns="voluntears")


def test_a_bio_counts_beside_posts_that_say_nothing(spark, tmp_path):
    rng = np.random.default_rng(0)
    posts = [
        (user, " ".join(f"w{word}" for word in rng.integers(50, size=60))) for user in range(200)
    ]
    bios = [(user, f"the team{user % 4} fan") for user in range(200)]
    write_rows(tmp_path / "posts.csv", "account_id,text", posts)
    write_rows(tmp_path / "profiles.csv", "account_id,bio", bios)
    write_rows(tmp_path / "labels.csv", "user_id,label", [(u, planted_label(u)) for u in range(80)])
    settings = 'labels = "labels.csv"\nout = "out"\nmin_posts = 1\ntopics = 2\n'
    network = '[networks.a]\nposts = "posts.csv"\nprofiles = "profiles.csv"'
    succeed("run", config=write_config(tmp_path, settings + network))
    assert accuracy(tmp_path / "out", planted_label, "fused_predictions") > 0.95


def test_dimensions_and_circle_tags_both_reach_the_model(spark, tmp_path):
    # One bit of the label shows in whom users follow on network a, and the other in the tags of
    # their circles on network b. There each user has one circle, of six friends of their own.
    csv.write_csv(planted(users=240, groups=2), tmp_path / "a.csv")
    follows = []
    tags = []
    for ego in range(240):
        members = range(1000 + 6 * ego, 1006 + 6 * ego)
        follows += cliques_around(ego, members)
        tags += [(member, f"club {ego // 2 % 2}") for member in members]
    labels = [(user, planted_label(user)) for user in range(120)]
    write_rows(tmp_path / "b.csv", "src,dst", follows)
    write_rows(tmp_path / "tags.csv", "account_id,tag", tags)
    write_rows(tmp_path / "labels.csv", "user_id,label", labels)
    config = write_config(
        tmp_path,
        """
        labels = "labels.csv"
        out = "out"
        families = ["dimensions", "circle_tags"]

        [networks.a]
        edges = "a.csv"

        [networks.b]
        edges = "b.csv"
        tags = "tags.csv"
        """,
    )
    out = tmp_path / "out"

    succeed("run", config=config)
    predicted = read(out, "fused_predictions").query("predicted and 120 <= user_id < 240")
    assert (predicted.label == predicted.user_id.map(planted_label)).mean() > 0.9
    club_0 = read(out, "source_features").query("feature == 'circle_tags:club 0'")
    assert 2 not in set(club_0.user_id)
    assert {0, 1000} <= set(club_0.user_id)

    succeed("evaluate", config=config, shares=0.5, splits=2, comparisons="families")
    f1 = metric_by_method(out, "macro_f1")
    assert f1["msnl"] > 0.85
    assert max(f1["family: dimensions"], f1["family: circle_tags"]) < 0.7


def test_shuffled_labels_give_chance_a_leak_is_named_and_the_absent_get_the_base_rate(
    spark, tmp_path
):
    # The labels are coin tosses. The bios say nothing of them, but the column `party` is a copy.
    rng = np.random.default_rng(0)
    truth = {f"p{user}": "b" if toss < 0.5 else "a" for user, toss in enumerate(rng.random(600))}
    profiles = []
    for user in range(599):  # the last user has no profile
        words = rng.integers(50, size=60) + 50 * (user % 2)
        bio = " ".join(f"w{word}" for word in words)
        profiles.append((user, bio, truth[f"p{user}"]))
    accounts = [(f"p{user}", "n", user) for user in range(600)]
    labels = list(truth.items())[:200]
    write_rows(tmp_path / "profiles.csv", "account_id,bio,party", profiles)
    write_rows(tmp_path / "accounts.csv", "user_id,network,account_id", accounts)
    write_rows(tmp_path / "labels.csv", "user_id,label", labels)
    config = write_config(
        tmp_path,
        """
        labels = "labels.csv"
        accounts = "accounts.csv"
        out = "out"
        topics = 4

        [networks.n]
        profiles = "profiles.csv"
        """,
    )
    out = tmp_path / "out"

    assert "Likely leak: 'demographics:party=a' of 'n'" in succeed("features", config=config)
    assert "leak" not in succeed("run", config=config, ignore_columns="party")
    assert accuracy(out, truth, "fused_predictions") == pytest.approx(0.5, abs=0.08)

    absent = read(out, "fused_predictions").query("sources == 0")
    base_rate = np.mean([label == "a" for _, label in labels])
    assert set(absent.user_id) == {"p599"}
    assert absent.probability.tolist() == pytest.approx([base_rate, 1 - base_rate])


def test_later_users_get_the_same_columns(spark, tmp_path):
    def networks(users):
        # Users 0, 60 and 96 post the same two words, and a third that only user 0 shares with
        # the training users.
        rows = [(user, f"w{user % 3} w{3 + user % 2} new{user // 30}") for user in users]
        return {"n": {"posts": spark.createDataFrame(rows, ["account_id", "text"])}}

    path = str(tmp_path / "model")
    estimator = coterie.SourceFeatures(min_posts=1, topics=3, families="words,topics")
    model = estimator.fit(networks(range(30)))
    model.save(path)

    later_rows = coterie.SourceFeaturesModel.load(path).transform(networks([60, 96]))
    later = later_rows.toPandas().pivot(index="feature", columns="user_id", values="value")
    user_0 = model.transform(networks([0])).toPandas().set_index("feature").value.sort_index()
    assert list(later.index) == sorted(user_0.index)
    assert (later[60] == later[96]).all()
    assert later[60].filter(like="topics").tolist() == user_0.filter(like="topics").tolist()


def test_silent_users_repeated_edges_and_prolific_users(spark, monkeypatch):
    monkeypatch.setattr(summaries, "MAX_TEXTS_PER_USER", 4)
    posts = pd.DataFrame(
        {"account_id": 1, "text": [f"#a{n}" if n % 2 else f"b{n}" for n in range(9)]}
    )
    network = {
        "posts": posts,
        "edges": pd.DataFrame({"src": [1, 1, 2], "dst": [2, 2, 3]}),
        # User 9 has no post, profile or edge, and so is not on the network.
        "retweets": pd.DataFrame({"src": [1, 1, 1, 9], "dst": [1, 2, 3, 1]}),
    }
    networks = {"n": network, "reversed": {"posts": posts[::-1]}}
    model = coterie.SourceFeatures(min_posts=0, families="posting,friends").fit(networks)
    rows = model.transform(networks).toArrow().to_pandas()

    friends = rows.query("feature == 'friends:count'")
    assert dict(zip(friends.user_id, friends.value, strict=True)) == {1: 2, 2: 1, 3: 0}
    hashtags = rows.query("feature == 'posting:hashtags'")
    assert hashtags.user_id.tolist() == [1, 1]
    assert hashtags.value.nunique() == 1
    assert hashtags.value.iloc[0] in (0, 0.25, 0.5, 0.75, 1)


def test_a_circle_tag_is_summed_over_owned_and_joined_circles(spark):
    circles = [(1, 0, 2), (1, 0, 3), (2, 0, 3), (2, 0, 4)]
    tags = [(1, 0, "MIT", 0.5), (2, 0, "MIT", 0.25)]
    tagged_circles = TaggedCircles(
        spark.createDataFrame(circles, ["ego", "circle", "member"]),
        spark.createDataFrame(tags, ["ego", "circle", "tag", "score"]),
        [],
    )
    scores = {user: score for user, _, score in circle_tag_scores(tagged_circles).collect()}
    assert scores == {"1": 0.5, "2": 0.75, "3": 0.75, "4": 0.25}
