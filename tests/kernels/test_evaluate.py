"""Metrics and baselines, against scikit-learn, networkx and published or planted answers."""

import networkx as nx
import numpy as np
import pyarrow as pa
import pytest
from sklearn.calibration import calibration_curve
from sklearn.metrics import average_precision_score, f1_score

from coterie.classify.kernels.examples import Examples
from coterie.classify.kernels.features import FeatureLayout
from coterie.classify.kernels.linear import Predictions
from coterie.evaluate.kernels import metrics, relational
from coterie.evaluate.kernels.methods import evaluate_method
from coterie.evaluate.kernels.metrics import PER_LABEL
from coterie.evaluate.kernels.splits import Experiment
from graphs import TOY, edge_table, fit, planted


def random_predictions(seed):
    """Return noisy predictions for 300 weighted users and 5 labels, with those users' examples."""
    rng = np.random.default_rng(seed)
    truth = rng.random((300, 5)) < 0.3
    sample_weight = rng.uniform(1, 3, 300)
    scores = np.round(truth + rng.normal(size=truth.shape), 1)  # rounding makes ties
    predictions = Predictions(scores, probabilities=rng.random(truth.shape), predicted=scores > 0.5)
    return predictions, Examples(np.arange(300), truth, sample_weight)


def plain_top_by_true_count(scores, truth):
    """Mark as many of each user's best labels as they truly have, one user at a time."""
    marked = np.zeros_like(truth)
    for user, user_scores in enumerate(scores):
        best_first = sorted(range(len(user_scores)), key=lambda label: -user_scores[label])
        marked[user, best_first[: truth[user].sum()]] = True
    return marked


@pytest.mark.parametrize("seed", range(8))
def test_f1_agrees_with_scikit_learn(seed):
    predictions, test = random_predictions(seed)
    decisions_by_suffix = {
        "": plain_top_by_true_count(predictions.scores, test.truth),
        "_predicted": predictions.predicted,
    }

    measured = metrics.measure_classifier(predictions, test)

    for suffix, decisions in decisions_by_suffix.items():
        averages = {
            f"micro_f1{suffix}": "micro",
            f"macro_f1{suffix}": "macro",
            f"f1{suffix}{PER_LABEL}": None,
        }
        for name, average in averages.items():
            expected = f1_score(
                test.truth, decisions, average=average, sample_weight=test.sample_weight
            )
            assert measured[name] == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(8))
def test_average_precision_agrees_with_scikit_learn(seed):
    predictions, test = random_predictions(seed)

    measured = metrics.measure_classifier(predictions, test)

    averages = {"average_precision": "macro", f"average_precision{PER_LABEL}": None}
    for name, average in averages.items():
        expected = average_precision_score(
            test.truth, predictions.scores, average=average, sample_weight=test.sample_weight
        )
        assert measured[name] == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(8))
def test_calibration_error_agrees_with_scikit_learn(seed):
    predictions, test = random_predictions(seed)
    probabilities = predictions.probabilities[:, 0]
    truth = test.truth[:, 0]
    true_shares, mean_probabilities = calibration_curve(
        truth, probabilities, n_bins=15, strategy="uniform"
    )
    bin_sizes, _ = np.histogram(probabilities, 15, (0, 1))
    expected = np.abs(true_shares - mean_probabilities) @ bin_sizes[bin_sizes > 0] / 300

    assert metrics.calibration_error(probabilities, truth, np.ones(300)) == pytest.approx(expected)


def adjacency_matrix(edges, user_ids):
    graph = relational.WholeGraph.of(edges, user_ids)
    return graph.adjacency(), graph.rows


def test_recall_counts_ties_at_the_cut_in_part():
    scores = np.array([3.0, 2, 2, 1])
    truth = np.array([True, True, False, True])

    recalls = [metrics.recall_at(scores, truth, np.ones(4), top) for top in (1, 2, 3, 9)]

    assert recalls == pytest.approx([1 / 3, 1 / 2, 2 / 3, 1])


def test_modmax_gives_the_toy_networks_published_vector():
    published = [-0.1185, -0.4043, -0.4473, -0.4473, 0.3093, 0.2628, 0.1690, 0.3241, 0.3522]
    adjacency, user_rows = adjacency_matrix(edge_table(TOY), pa.array(range(1, 10)))

    vector = relational.modularity_vectors(adjacency, 1)[user_rows, 0]

    assert vector * np.sign(vector[-1]) == pytest.approx(published, abs=1e-4)


def test_sparse_modmax_agrees_with_networkx():
    edges = planted(users=1200)
    graph = nx.from_pandas_edgelist(edges.to_pandas(), "src", "dst")
    adjacency, user_rows = adjacency_matrix(edges, pa.array(list(graph)))
    _, all_vectors = np.linalg.eigh(nx.modularity_matrix(graph))
    expected = all_vectors[:, ::-1][:, :3]

    vectors = relational.modularity_vectors(adjacency, 3)[user_rows]

    cosines = (vectors * expected).sum(axis=0)
    assert np.abs(cosines) == pytest.approx(1, abs=1e-4)


def test_neighbour_votes_fall_evenly_along_a_path():
    path = edge_table(nx.path_graph(5).edges)
    adjacency, user_rows = adjacency_matrix(path, pa.array(range(5)))
    ends = user_rows[[0, 4]]

    beliefs = relational.neighbour_votes(adjacency, ends, truth=np.array([[True], [False]]))

    assert beliefs[user_rows, 0] == pytest.approx([1, 0.75, 0.5, 0.25, 0], abs=0.01)


@pytest.mark.parametrize("method", ["coterie", "modmax", "wvrn", "degree", "majority"])
def test_methods_find_planted_labels_and_nothing_in_shuffled_ones(method):
    edges = planted(users=800)
    space, _, profiles = fit(edges)
    planted_groups = profiles["user_id"].to_numpy() % 4
    shuffled_groups = np.random.default_rng(0).permutation(planted_groups)
    layout = FeatureLayout.of(space, 4)
    experiment = Experiment(
        list("0123"), audience=False, shares=(0.5,), splits=3, seed=0, penalty=None, top=10
    )

    def micro_f1(groups):
        rows = profiles.append_column("labels", pa.array([[str(group)] for group in groups]))
        rows = rows.append_column("chance", pa.array(np.ones(len(rows))))
        table = evaluate_method(rows, method, experiment, layout, edges)["metrics"]
        return next(row["mean"] for row in table.to_pylist() if row["metric"] == "micro_f1")

    guessing = pytest.approx(0.25, abs=0.05)
    assert micro_f1(shuffled_groups) == guessing
    if method in ("degree", "majority"):
        assert micro_f1(planted_groups) == guessing
    else:
        assert micro_f1(planted_groups) > 0.95
