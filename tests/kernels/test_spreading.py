"""Label spreading, and mixing it into a model's scores."""

import numpy as np
import pyarrow as pa
import pytest

from coterie.classify.kernels import spreading
from coterie.classify.kernels.examples import Examples
from coterie.classify.kernels.mixing import fit_mixer
from coterie.classify.kernels.reach import FULL_SHARE, Reach, read_reach
from coterie.evaluate.kernels.relational import WholeGraph, label_spreading
from coterie.graph.kernels.rounds import MemoryExchange
from graphs import edge_table, planted

NAMES = ["a", "b", "c", "d"]


def spread(edges, labels_by_user, blocks=1):
    """Run the program, and return everyone's reach in the order of their ids."""
    labelled = pa.table({"user_id": list(labels_by_user), "labels": list(labels_by_user.values())})
    exchange = MemoryExchange({"edges": edges, "labelled": labelled}, blocks)
    spreading.spread_labels(exchange, NAMES, seed=0)
    rows = pa.concat_tables(exchange.tables["users"]).sort_by("user_id")
    assert rows.filter(rows["is_labelled"])["user_id"].to_pylist() == sorted(labels_by_user)
    return read_reach(rows["reach"], len(NAMES))


def planted_labels(step=7):
    return {user: [NAMES[user % 4]] for user in range(0, 600, step)}


@pytest.mark.parametrize("seed", range(3))
def test_reach_equals_the_powers_of_the_dense_matrix(seed):
    edges = planted(seed, follows=4)
    labels = planted_labels()
    adjacency = np.zeros((600, 600))
    adjacency[edges["src"], edges["dst"]] = adjacency[edges["dst"], edges["src"]] = 1
    users = np.flatnonzero(adjacency.any(axis=1))
    labels = {user: names for user, names in labels.items() if user in users}
    scales = np.maximum(adjacency.sum(axis=1), 1) ** -0.5
    arrived = np.zeros((600, 5))
    arrived[list(labels)] = [[user % 4 == label for label in range(4)] + [1] for user in labels]
    hops = []
    for _ in range(spreading.N_HOPS):
        arrived = scales[:, None] * (adjacency @ (scales[:, None] * arrived))
        hops.append(arrived)
    total = sum(spreading.DAMPING**number * hop for number, hop in enumerate(hops))
    amounts = np.stack([*hops[:2], total], axis=1)[users]
    expected = np.sqrt(amounts / np.maximum(amounts[:, :, -1:], 1e-300))

    is_unlabelled = ~np.isin(users, list(labels))
    found = spread(edges, labels) / FULL_SHARE
    assert found[is_unlabelled] == pytest.approx(expected[is_unlabelled], abs=0.01)


def test_a_users_own_label_never_comes_back_to_them():
    edges = planted()
    labels = planted_labels()
    before = spread(edges, labels)
    for user in list(labels)[:5]:
        after = spread(edges, labels | {user: [NAMES[(user + 1) % 4]]})
        assert (after[user] == before[user]).all()
        assert (after != before).any()


def test_blocks_and_memory_give_the_same_reach():
    edges = planted()
    labels = planted_labels()
    expected = spread(edges, labels)
    assert (spread(edges, labels, blocks=5) == expected).all()

    graph = WholeGraph.of(edges, pa.array(range(600)))
    truth = np.array(list(labels))[:, None] % 4 == np.arange(4)
    in_memory = spreading.reach_in_memory(graph.block, graph.rows[list(labels)], truth, seed=0)
    assert (in_memory[graph.rows] == expected).all()


def test_a_part_of_the_graph_without_labels_has_no_reach():
    reach = spread(edge_table([(0, 1), (1, 2), (3, 4)]), {0: ["b"]}, blocks=3)
    assert reach[1, 0].tolist() == reach[2, 1].tolist() == [0, FULL_SHARE, 0, 0, FULL_SHARE]
    assert not reach[2, 0].any() and not reach[3:].any()


def test_the_baseline_equals_zhous_closed_form():
    graph = WholeGraph.of(planted(), pa.array(range(600)))
    adjacency = graph.adjacency()
    labelled = np.arange(0, 600, 7)
    truth = labelled[:, None] % 4 == np.arange(4)
    known = np.zeros((600, 4))
    known[graph.rows[labelled]] = truth
    roots = np.sqrt(adjacency.sum(axis=1))
    exact = np.linalg.solve(np.eye(600) - 0.8 * adjacency.toarray() / np.outer(roots, roots), known)

    shares = label_spreading(adjacency, graph.rows[labelled], truth)
    assert shares == pytest.approx(exact / exact.sum(axis=1, keepdims=True), abs=0.02)


@pytest.mark.parametrize("exclusive", [True, False])
@pytest.mark.parametrize(("offset", "sign"), [(0, 1), (1, -1), (None, 0)])
def test_the_mixer_follows_neighbours_who_agree_or_differ_and_ignores_noise(
    exclusive, offset, sign
):
    rng = np.random.default_rng(0)
    n_users = 2000
    classes = rng.integers(2, size=n_users)
    truth = classes[:, None] == np.arange(2)
    scores = (0.3 * truth + rng.normal(0, 0.5, truth.shape)).astype(np.float32)
    shares = np.zeros((n_users, 3, 3), np.uint8)
    is_noise = rng.random(n_users) < (1 if offset is None else 0.3)
    nearby = np.where(is_noise, rng.integers(2, size=n_users), (classes + (offset or 0)) % 2)
    shares[np.arange(n_users), 0, nearby] = shares[:, 0, -1] = FULL_SHARE
    examples = Examples(np.arange(n_users, dtype=np.uint64), truth, np.ones(n_users))

    mixer = fit_mixer(scores, Reach(np.arange(2), shares), examples, exclusive)

    if not sign:
        assert mixer is None
        return
    assert np.sign(mixer.weights).tolist() == [sign, 0, 0]
    mixed = scores + mixer.terms(shares, 2).sum(axis=1)
    assert (
        (mixed.argmax(axis=1) == classes).mean() > 0.82 > (scores.argmax(axis=1) == classes).mean()
    )
