"""Ego networks, circle discovery and the tagger, on small graphs and without Spark."""

from math import log, sqrt

import networkx as nx
import numpy as np
import pyarrow as pa
import pytest

from coterie.arrays.ragged import Ragged
from coterie.arrays.threads import using_threads
from coterie.circles.kernels import louvain, networks, training
from coterie.circles.kernels.candidates import count_tags, phi_among
from coterie.circles.kernels.circles import read_attached_circles
from coterie.circles.kernels.discovery import choose_resolutions
from coterie.circles.kernels.program import (
    CircleParams,
    exchange_messages,
    find_and_name_circles,
    get_circles,
    sum_over_egos,
)
from coterie.circles.kernels.tag_features import FEATURE_NAMES
from coterie.circles.kernels.tag_weights import RARE_TAG_WEIGHT, weigh_tags
from coterie.evaluate.kernels.circles import measure_circles
from coterie.graph.kernels.rounds import MemoryExchange
from graphs import cliques_around, edge_table, planted


def tag_table(pairs):
    """Build the table "tags" from (user, tag number). Keys are odd, so all may name a circle."""
    users, tags = zip(*pairs, strict=True)
    return pa.table({"user_id": users, "key": [2 * tag + 1 for tag in tags]})


def circle_table(ego, **circles):
    rows = [(ego, name, member) for name, members in circles.items() for member in members]
    return pa.table(list(zip(*rows, strict=True)), ["user_id", "circle", "member"])


def map_batches(tables, function, blocks=1, has_ego_list=False):
    """Return what `function` gives for each batch of ego networks."""
    exchange = MemoryExchange(tables, blocks)
    params = CircleParams(has_ego_list=has_ego_list)
    results = []

    def record(batch):
        results.append(function(batch))
        return {}

    exchange_messages(exchange, params)
    sum_over_egos(exchange, record, params, fraction=1)
    return results


def run(tables, blocks=1, threads=1, **params):
    """Run the whole program, and return its payload and its tables as sorted pandas frames."""
    exchange = MemoryExchange(tables, blocks)
    with using_threads(threads):
        payload = find_and_name_circles(exchange, CircleParams(has_tags="tags" in tables, **params))
    outputs = {}
    for name, parts in exchange.tables.items():
        frame = pa.concat_tables(parts).to_pandas()
        outputs[name] = frame.sort_values(list(frame), ignore_index=True)
    return payload, outputs


def members_by_circle(outputs, ego=0):
    rows = outputs["circles"].query("ego == @ego")
    return {circle: set(group) for circle, group in rows.groupby("circle").member}


def tagged_graph(seed=0):
    """Users of group g mostly own tag g, and everyone owns one of twenty others."""
    random = np.random.default_rng(seed)
    tags = [(user, user % 4) for user in range(400) if random.random() < 0.6]
    tags += [(user, random.integers(10, 30)) for user in range(400)]
    return {"edges": planted(seed, users=400, follows=40, noise=0.5), "tags": tag_table(tags)}


@pytest.mark.parametrize(("seed", "blocks"), [(0, 1), (1, 3), (2, 7)])
def test_ego_networks_equal_networkx(seed, blocks):
    edges = planted(seed, users=80, follows=8)

    def friends_and_links(batch):
        ids = batch.block.ids.to_numpy()
        friend_ids = ids[batch.friends.data]
        sources = batch.links.row_indices
        targets = batch.links.data
        by_ego = {}
        for ego_index, ego in enumerate(ids[batch.block.own_start + batch.egos]):
            is_friend = batch.friends.row_indices == ego_index
            is_link = is_friend[sources]
            links = zip(friend_ids[sources[is_link]], friend_ids[targets[is_link]], strict=True)
            by_ego[ego] = (set(friend_ids[is_friend]), sorted(links))
        return by_ego

    actual = {}
    for by_ego in map_batches({"edges": edges}, friends_and_links, blocks):
        actual |= by_ego

    graph = nx.DiGraph(zip(*edges.to_pydict().values(), strict=True))
    expected = {}
    for ego in graph:
        network = nx.ego_graph(graph, ego, center=False).to_undirected()
        if network:
            expected[ego] = (set(network), sorted(network.to_directed().edges))
    assert actual == expected


@pytest.mark.parametrize("seed", range(3))
def test_louvain_is_as_modular_as_networkx(seed):
    graph = nx.planted_partition_graph(5, 20, 0.4, 0.06, seed)
    matrix = nx.to_scipy_sparse_array(graph, dtype=np.int32)
    labels = louvain.find_communities(
        offsets=np.array([0, 100]),
        indptr=matrix.indptr.astype(np.int64),
        indices=matrix.indices.astype(np.int32),
        weights=matrix.data,
        resolutions=np.ones(1),
    )
    ours = [set(np.flatnonzero(labels == label).tolist()) for label in set(labels)]
    theirs = nx.community.louvain_communities(graph, seed=0)
    assert nx.community.modularity(graph, ours) > nx.community.modularity(graph, theirs) - 0.01


def test_circles_overlap_and_leave_out_loose_friends_and_tiny_groups():
    school = set(range(1, 10))
    work = {9, *range(20, 27)}
    pairs = [*cliques_around(0, school, work, {40, 41, 42}), (0, 50), (50, 1), (60, 0), (60, 1)]
    _, outputs = run({"edges": edge_table(pairs)})
    assert members_by_circle(outputs) == {0: school, 1: work}


def test_tags_find_circles_that_have_no_links():
    friends = range(1, 31)
    edges = edge_table([(0, user) for user in friends])
    _, without_tags = run({"edges": edges})
    assert members_by_circle(without_tags) == {}

    _, with_tags = run({"edges": edges, "tags": tag_table((user, user % 3) for user in friends)})
    circles = sorted(map(sorted, members_by_circle(with_tags).values()))
    assert circles == [list(range(first, 31, 3)) for first in (1, 2, 3)]


def test_a_circle_keeps_its_id_if_most_members_stay():
    pairs = cliques_around(0, range(1, 7), range(10, 19), range(20, 26))
    previous = circle_table(
        0, school=[1, 2, 3, 4, 99], work=[10, 11, 20, 97, 98], club=range(20, 26)
    )
    _, outputs = run({"edges": edge_table(pairs), "circles": previous}, first_free_id=7)
    first_members = {name: min(group) for name, group in members_by_circle(outputs).items()}
    assert first_members == {"school": 1, "7": 10, "club": 20}


def test_an_oversized_ego_is_sampled_and_counted(monkeypatch):
    monkeypatch.setattr(networks, "MAX_FRIENDS", 20)
    tables = {"edges": edge_table(cliques_around(0, range(1, 19), range(20, 38)))}
    payload, outputs = run(tables)
    _, with_other_seed = run(tables, seed=1)
    assert payload["counts"]["sampled_egos"] == 1
    assert members_by_circle(outputs) != members_by_circle(with_other_seed)
    assert sum(map(len, members_by_circle(outputs).values())) == 20


def test_each_feature_has_its_worked_value():
    # Circle a is 1-2-3 in a path and 4; b is 4, 5; 6 is in neither. Key 3 is owned by 1, 2, 5, 6.
    links = [(1, 2), (3, 2), (2, 5)]
    tables = {
        "edges": edge_table([*((0, user) for user in range(1, 7)), *links]),
        "tags": pa.table({"user_id": [1, 2, 2, 5, 6, 3, 4], "key": [3, 3, 3, 3, 3, 4, 7]}),
        "circles": circle_table(0, a=[1, 2, 3, 4], b=[4, 5]),
        "egos": pa.table({"user_id": [0]}),
    }

    def features_by_candidate(batch):
        """Map (circle, tag key) to the features, followed by phi without user 1."""
        circles = read_attached_circles(batch)
        candidates = count_tags(batch, circles)
        friend_ids = batch.block.ids.to_numpy()[batch.friends.data]
        subset_phi = phi_among(batch, circles, candidates, friend_ids != 1)
        keys = zip(candidates.circle_index, batch.tags.keys.data[candidates.columns], strict=True)
        rows = zip(*candidates.counts.features(), subset_phi, strict=True)
        return dict(zip(keys, rows, strict=True))

    (actual,) = map_batches(tables, features_by_candidate, has_ego_list=True)
    phi = np.corrcoef([1, 1, 1, 1, 0, 0], [1, 1, 0, 0, 1, 1])[0, 1]
    without_1 = np.corrcoef([1, 1, 1, 0, 0], [1, 0, 0, 1, 1])[0, 1]
    shared = [2 / 4, (1 + 2) / 2, 2 / 4, 0, 0, 0, 0, 1, phi, sqrt(4 / 6), 2 / 8, without_1]
    lone = [1 / 4, 1, 1 / 4, log(2), log(2) / 4, 1, 1, 0, sqrt(0.1), sqrt(1 / 6), 0, 6**-0.5]
    assert len(actual) == 5
    assert len(shared) == len(FEATURE_NAMES) + 1
    assert actual[0, 3] == pytest.approx(shared)
    assert actual[0, 4] == pytest.approx(lone)


def test_the_regression_equals_least_squares():
    def weighted_problem(batch):
        training_set = training.from_halves(batch, get_circles(batch, CircleParams()), seed=0)
        candidates, targets, sample_weight, is_usable = training_set
        rows = np.column_stack([np.ones(len(targets)), *candidates.counts.features()])
        scale = np.sqrt(sample_weight * is_usable[candidates.circle_index])
        return rows * scale[:, None], targets * scale, training_set.gram()

    batches = map_batches(tagged_graph(), weighted_problem, blocks=2)
    rows, targets, grams = zip(*batches, strict=True)
    rows = np.concatenate(rows)
    targets = np.concatenate(targets)

    def loss(coefficients):
        return np.square(rows @ coefficients - targets).sum()

    lowest_loss = loss(np.linalg.lstsq(rows, targets)[0])
    assert loss(training.fit_coefficients(sum(grams))) == pytest.approx(lowest_loss, rel=2e-3)


def test_blocks_threads_and_row_order_change_nothing():
    tables = tagged_graph()
    expected_payload, expected = run(tables)
    reversed_tables = {name: rows[::-1] for name, rows in tables.items()}
    payload, outputs = run(reversed_tables, blocks=4, threads=2)
    assert payload == expected_payload
    assert payload["counts"]["training_circles"] > 50
    assert len(expected) == 2
    assert all(outputs[name].equals(rows) for name, rows in expected.items())


def test_the_papers_tagger_ignores_the_added_features():
    payload, _ = run(tagged_graph(), preset="paper")
    assert payload["coefficients"][-3:] == [0, 0, 0]


def test_naming_while_training_equals_naming_with_the_trained_tagger():
    """`CircleTaggerModel.transform` relies on this to return the tags that `fit` chose."""
    tables = tagged_graph()
    payload, while_training = run(tables)
    _, afterwards = run(tables, coefficients=payload["coefficients"])
    assert afterwards["circle_tags"].equals(while_training["circle_tags"])


@pytest.mark.parametrize("min_owners", [2, 4])
def test_published_tags_have_enough_owners_and_name_the_group(min_owners):
    tables = tagged_graph(1)
    _, outputs = run(tables, min_owners=min_owners, tags_per_circle=3)
    circle_tags = outputs["circle_tags"]
    by_circle = circle_tags.sort_values("rank").groupby(["ego", "circle"])
    assert by_circle.score.is_monotonic_decreasing.all()
    assert by_circle.size().max() <= 3

    user_tags = tables["tags"].to_pandas()
    member_tags = outputs["circles"].merge(user_tags, left_on="member", right_on="user_id")
    n_owners = member_tags.merge(circle_tags).groupby(["ego", "circle", "key"]).size()
    sizes = outputs["circles"].groupby(["ego", "circle"]).size()
    shares = circle_tags.set_index(["ego", "circle", "key"]).share
    assert shares.to_dict() == pytest.approx((n_owners / sizes).dropna().to_dict())
    assert len(n_owners) == len(circle_tags)
    assert n_owners.min() == min_owners

    # An ego may have two circles of one group, and only one of them can start with its tag.
    first_tags = by_circle.key.first()
    assert (first_tags < 8).groupby("ego").any().mean() > 0.9
    assert (by_circle.key.min() < 8).mean() > 0.8


@pytest.mark.parametrize("size", [5, 8, 40])
def test_a_network_that_is_one_clique_is_one_circle(size):
    _, outputs = run({"edges": edge_table(cliques_around(1000, range(size)))})
    assert outputs["circles"].query("ego == 1000").groupby("circle").size().tolist() == [size]


def name_three_circles(tags):
    """Name the circles a, b and c of six friends each, and return their tags' numbers in order."""
    groups = {"a": range(6), "b": range(6, 12), "c": range(12, 30)}
    tables = {
        "edges": edge_table(cliques_around(1000, *groups.values())),
        "tags": tag_table([(user, tag) for tag, owners in tags.items() for user in owners]),
        "circles": circle_table(1000, **groups),
    }
    rows = run(tables, discovers=False)[1]["circle_tags"].sort_values("rank")
    assert rows.groupby("circle").score.is_monotonic_decreasing.all()
    return (rows.key // 2).groupby(rows.circle).agg(list).to_dict()


def test_a_tag_that_most_friends_have_anyway_names_nothing():
    assert name_three_circles({1: range(25), 2: range(3)}) == {"a": [2]}


def test_two_circles_start_with_different_tags_if_they_have_good_ones():
    names = name_three_circles({1: range(12), 2: range(3), 3: range(6, 9)})
    assert sorted(names["a"]) == [1, 2] and sorted(names["b"]) == [1, 3]
    assert names["a"][0] != names["b"][0]
    assert name_three_circles({1: range(12)}) == {"a": [1], "b": [1]}


def test_a_tag_that_cuts_across_the_links_has_no_weight_and_crowding_raises_the_resolution():
    groups = [range(start, start + 10) for start in range(0, 80, 10)]
    follows = cliques_around(1000, *groups) + cliques_around(1001, *groups[:2])
    tags = [(user, 1) for user in groups[0]] + [(user, 2) for user in range(0, 80, 10)]
    tables = {"edges": edge_table(follows), "tags": tag_table(tags)}

    def describe(batch):
        n_owners = np.bincount(batch.tags.by_friend.data, minlength=batch.tags.n_columns)
        weights = weigh_tags(batch, n_owners)
        is_largest = batch.friends.lengths[batch.tags.keys.row_indices] == 80
        by_tag = dict(zip(batch.tags.keys.data[is_largest] // 2, weights[is_largest], strict=True))
        return by_tag, dict(zip(batch.friends.lengths, choose_resolutions(batch), strict=True))

    ((weights, resolutions),) = map_batches(tables, describe)
    assert weights == {1: RARE_TAG_WEIGHT, 2: 0}
    assert resolutions[80] == pytest.approx(0.72 * (9 / 80 / 0.15) ** 0.3)
    assert resolutions[20] == 0.95


def test_examples_overrule_the_halves_and_are_measured():
    """The examples prefer a tag that few members own."""
    egos = range(1000, 1040)
    groups = {"a": range(6), "b": range(6, 12)}
    group_tags = [(user, user // 6) for user in range(12)]
    rare_tags = [(user, 9) for user in range(3)]
    tables = {
        "edges": edge_table(
            [pair for ego in egos for pair in cliques_around(ego, *groups.values())]
        ),
        "tags": tag_table(group_tags + rare_tags),
        "circles": pa.concat_tables(circle_table(ego, **groups) for ego in egos),
        "egos": pa.table({"user_id": egos}),
        "examples": pa.table({"user_id": egos, "circle": ["a"] * 40, "key": [18] * 40}),
    }
    for has_examples, best_keys in ((False, {1, 3}), (True, {19, 3})):
        _, outputs = run(tables, discovers=False, has_ego_list=True, has_examples=has_examples)
        assert set(outputs["circle_tags"].query("rank == 1").key) == best_keys

    params = CircleParams(discovers=False, has_ego_list=True, has_tags=True, has_examples=True)
    metrics = measure_circles(MemoryExchange(tables, 2), params)["metrics"].to_pandas()
    means = metrics.set_index(["metric", "method"])["mean"]
    assert means["best_match_f1", "circles"] == 1
    assert means["tag_average_precision", "tagger"] == 1
    assert means["precision_at_10"].tolist() == pytest.approx([0.1] * 5)


def test_ragged_rows_can_be_taken_in_any_order():
    rows = Ragged(np.array([0, 2, 2, 5]), np.arange(5)).take(np.array([2, 1, 0]))
    assert rows.indptr.tolist() == [0, 3, 3, 5]
    assert rows.data.tolist() == [2, 3, 4, 0, 1]
