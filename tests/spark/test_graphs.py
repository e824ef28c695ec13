"""Line graphs, and graphs with weights, direction or several kinds of node."""

import networkx as nx
import numpy as np
import pytest

import coterie
from graphs import planted
from warehouses import accuracy, fail, last_counts, read, succeed, write_rows


@pytest.mark.parametrize("seed", range(3))
def test_the_line_graph_equals_networkx(spark, seed):
    edges = planted(seed, users=30, follows=2 + seed)
    graph = nx.Graph(zip(*edges.to_pydict().values(), strict=True))
    built = coterie.line_graph(spark.createDataFrame(edges), seed=seed)
    names = {row.id: frozenset((row.src, row.dst)) for row in built.vertices.collect()}
    rows = built.edges.collect()
    expected = {frozenset(map(frozenset, pair)) for pair in nx.line_graph(graph).edges}
    assert {frozenset((names[row.src], names[row.dst])) for row in rows} == expected
    assert len(rows) == len(expected) and len(names) == graph.size()
    for row in rows:
        assert (names[row.src], names[row.dst]) == (
            {row.user_id, row.src_end},
            {row.user_id, row.dst_end},
        )
        assert row.weight == 1 / (graph.degree[row.user_id] - 1)


def test_a_huge_line_graph_is_refused_or_capped(spark, tmp_path):
    edges = write_rows(tmp_path / "star.csv", "src,dst", [(fan, 0) for fan in range(1, 30_001)])
    message = fail("line-graph", edges=edges, out=tmp_path / "out")
    assert "449,985,000 pairs" in message and "--hub-pairs" in message
    succeed("line-graph", edges=edges, out=tmp_path / "out", hub_pairs=60_000)
    rows = read(tmp_path / "out", "line_graph")
    assert set(np.unique([rows.src, rows.dst], return_counts=True)[1]) == {4}
    assert rows.weight.sum() == pytest.approx(30_000 / 2)


def test_graphframes_clusters_the_built_line_graph(spark):
    cliques = [(a, b) for a in range(16) for b in range(a) if a // 8 == b // 8]
    edges = spark.createDataFrame([*cliques, (0, 8)], ["src", "dst"])
    rows = coterie.SocialDimensions(method="graphframes", k=2).fit(edges).edge_dimensions.collect()
    found = {(row.src // 8, row.dimension) for row in rows if row.src // 8 == row.dst // 8}
    assert len(rows) == 57 and found in ({(0, 0), (1, 1)}, {(0, 1), (1, 0)})


def accuracies(folder, header, rows, truth, **without):
    """With what carries the signal, in the folder "out"; and without it."""
    labels = write_rows(
        folder / "labels.csv", "user_id,label", [(u, truth(u)) for u in range(0, 600, 5)]
    )
    edges = write_rows(folder / "edges.csv", header, rows)
    succeed("run", edges=edges, labels=labels, out=folder / "out", **without.pop("using", {}))
    succeed("run", edges=edges, labels=labels, out=folder / "plain", **without)
    return accuracy(folder / "out", truth), accuracy(folder / "plain", truth)


def pairs(seed, **more):
    return zip(*planted(seed, **more).to_pydict().values(), strict=True)


def test_a_signal_in_the_weights_alone(spark, tmp_path):
    rows = [(a, b, 9 if a % 4 == b % 4 else '"0,5"') for a, b in pairs(0, follows=20, noise=1)]
    found = accuracies(
        tmp_path, "src,dst,Weight", [*rows, (1, 2, 0)], lambda u: f"g{u % 4}", unweighted=True
    )
    assert found[0] > 0.95 and found[1] < 0.33
    assert last_counts(tmp_path / "out")["weightless_edges"] == 1


def test_a_signal_in_the_direction_alone(spark, tmp_path):
    """Edges are random; each runs from a group to the next one, or either way within a group."""
    ends = np.random.default_rng(0).integers(600, size=(9000, 2)).tolist()
    rows = [(b, a) if (a - b) % 3 == 1 else (a, b) for a, b in ends]
    found = accuracies(tmp_path, "src,dst", rows, lambda u: f"g{u % 3}", using={"directed": True})
    assert found[0] > 0.9 and found[1] < 0.41
    weights, summary = (
        read(tmp_path / "out", "user_dimensions"),
        read(tmp_path / "out", "dimensions"),
    )
    assert weights.groupby("user_id").size().max() <= 64 and summary.users.sum() == len(weights)
    edges = read(tmp_path / "out", "edge_dimensions")
    assert {*zip(edges.src, edges.dst, strict=True)} == {(a, b) for a, b in rows if a != b}
    assert set(summary.query("side == 'follower'").dimension) == set(edges.dimension)


def test_a_signal_in_a_rarer_kind_of_node_alone(spark, tmp_path):
    """Videos 0 to 39 have the same ids as users, and video v is watched by group v + 1."""
    follows = [(a, b, "user", "User") for a, b in pairs(0, follows=30, noise=1)]
    draws = np.random.default_rng(0).integers(10, size=(600, 3))
    watches = [(u, 4 * n + (u - 1) % 4, "user", "video") for u in range(600) for n in draws[u]]
    rows, header, out = follows + watches, "src,dst,src_type,dst_type", tmp_path / "out"
    found = accuracies(tmp_path, header, rows, lambda u: f"g{u % 4}", where="dst_type = 'user'")
    assert found[0] > 0.95 and found[1] < 0.33
    assert (
        set(read(out, "node_dimensions").node_id) == set(range(40))
        and last_counts(out)["users"] == 600
    )
    tops = [dict(top) for top in read(out, "dimensions").top_members]
    watched = [
        (int(top["user"][0]) - int(top["video"][0])) % 4
        for top in tops
        if len(top["video"]) and len(top["user"])
    ]
    assert np.mean(np.array(watched) == 1) > 0.8

    succeed("update", forget=write_rows(tmp_path / "gone.csv", "user_id", [(7,)]), out=out)
    edges = read(out, "edge_dimensions")
    assert set(edges.query("dst == 7").dst_type) == {"video"} and edges.query("src == 7").empty
