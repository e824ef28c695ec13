"""The landmarks' spectral coordinates, and the features that are made from them."""

import numpy as np
import pyarrow as pa
import pytest
from scipy.sparse import csr_array

from coterie.arrays.threads import using_threads
from coterie.classify.kernels import spectrum
from coterie.classify.kernels.examples import Examples
from coterie.classify.kernels.features import FeatureLayout
from coterie.classify.kernels.linear import fit_svm
from coterie.evaluate.kernels.relational import WholeGraph
from graphs import edge_table, fit, planted


def embedded_layout(space, profiles):
    """Return a layout whose coordinates are computed from these profiles."""
    coordinates = spectrum.embed(profiles, len(space.landmarks))["coordinates"]
    return FeatureLayout.of(space, 4, coordinates=coordinates).standardised_on(profiles)


@pytest.mark.parametrize("seed", range(3))
def test_singular_vectors_equal_numpys(seed):
    adjacency = WholeGraph.of(planted(seed, groups=6), pa.array([0])).adjacency()
    root_degrees = np.sqrt(adjacency.sum(axis=1))
    matrix = (adjacency.toarray() / np.outer(root_degrees, root_degrees))[:500]
    _, exact_values, exact_vectors = np.linalg.svd(matrix)

    values, vectors = spectrum.right_singular_vectors(csr_array(matrix), 20)

    assert values == pytest.approx(exact_values[:20], abs=0.02)
    # The six groups' vectors may be rotated among themselves, so it is their spans that must agree.
    cosines = np.linalg.svd(exact_vectors[:6] @ vectors[:, :6], compute_uv=False)
    assert cosines == pytest.approx(1, abs=1e-3)


def test_coordinates_ignore_row_order_and_threads():
    space, _, profiles = fit(planted())

    with using_threads(1):
        expected = embedded_layout(space, profiles).coordinates
    with using_threads(2):
        coordinates = embedded_layout(space, profiles[::-1]).coordinates

    assert (coordinates == expected).all()


def test_a_large_graph_is_embedded_from_a_sample(monkeypatch):
    space, _, profiles = fit(planted(users=2400))
    monkeypatch.setattr(spectrum, "MAX_USERS", 600)
    batches = spectrum.sample_profiles(profiles.to_batches(), spectrum.sampling_rate(space))
    sample = pa.Table.from_batches(batches)

    directions = embedded_layout(space, sample).coordinates[:200, :3]

    assert len(sample) == pytest.approx(600, abs=70)
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    nearest = (directions @ directions.T - 2 * np.eye(200)).argmax(axis=1)
    groups = space.landmarks.to_numpy()[:200] % 4
    assert (groups[nearest] == groups).mean() > 0.9


def test_a_middling_degree_is_told_from_both_ends():
    space, _, profiles = fit(planted(users=2400))
    degrees = profiles["degree"].to_numpy()
    is_middling = (degrees >= np.quantile(degrees, 0.3)) & (degrees <= np.quantile(degrees, 0.8))
    examples = Examples(np.arange(1200, dtype=np.uint64), is_middling[:1200, None], np.ones(1200))
    features = embedded_layout(space, profiles).matrix(profiles)

    model, _ = fit_svm(features[:1200], examples, seed=0)

    assert (model.predict(features).predicted[1200:, 0] == is_middling[1200:]).mean() > 0.8


def test_groups_that_follow_each_other_are_told_apart():
    edges = planted(users=2400, groups=8, noise=0.3)
    src = edges["src"].to_numpy()
    dst = edges["dst"].to_numpy() ^ 1  # groups 0 and 1 follow each other, as do 2 and 3, and so on
    space, _, profiles = fit(pa.table({"src": src, "dst": dst}).filter(src != dst))
    groups = profiles["user_id"].to_numpy() % 8
    is_train = np.arange(len(profiles)) % 11 == 0
    examples = Examples(
        keys=np.arange(is_train.sum(), dtype=np.uint64),
        truth=groups[is_train, None] == np.arange(8),
        sample_weight=np.ones(is_train.sum()),
    )

    def accuracy(layout):
        features = layout.matrix(profiles)
        scores = fit_svm(features[is_train], examples, seed=0)[0].predict(features).scores
        return (scores.argmax(axis=1) == groups)[~is_train].mean()

    assert accuracy(embedded_layout(space, profiles)) > 0.97
    assert accuracy(FeatureLayout.of(space, 8)) < 0.97


def test_a_users_terms_add_up_to_their_scores():
    space, _, profiles = fit(planted())
    layout = embedded_layout(space, profiles)
    features = layout.matrix(profiles)
    weights = np.random.default_rng(0).normal(size=(features.shape[1], 3))
    scores = features @ weights
    assert layout.scores(profiles, weights) == pytest.approx(scores, abs=1e-4)

    for user in range(0, 600, 50):
        *single_terms, dimensions, landmarks = layout.terms(profiles[user : user + 1], weights)
        total = sum([*single_terms, *dimensions.values(), *landmarks.values()])
        assert total == pytest.approx(scores[user], abs=1e-4)


@pytest.mark.parametrize(
    "edges",
    [
        pytest.param([(0, fan) for fan in range(1, 40)], id="star"),
        pytest.param([(a, a + 1) for a in range(0, 60, 2)], id="pairs"),
        pytest.param([(a, b) for a in range(25) for b in range(a)], id="clique"),
        pytest.param([(a, b) for a in range(12) for b in range(12, 40)], id="two sides"),
    ],
)
def test_graphs_with_few_distinct_eigenvalues_get_finite_features(edges):
    space, _, profiles = fit(edge_table(edges))
    assert spectrum.is_applicable(space)

    features = embedded_layout(space, profiles).matrix(profiles)

    assert np.isfinite(features.data).all()
