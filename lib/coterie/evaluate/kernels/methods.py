"""The classifier and its baselines, each in the form that the evaluation loop calls.

That form is a `Method`: a function of (examples, train, test) that learns from the rows `train` and
returns predictions for the rows `test`.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import partial

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from coterie.arrays.packing import Payload
from coterie.arrays.threads import parallel_map
from coterie.arrays.types import Bools, Floats, Ints
from coterie.classify.kernels.calibration import calibrate
from coterie.classify.kernels.examples import Examples, read_examples
from coterie.classify.kernels.features import FeatureLayout
from coterie.classify.kernels.linear import Predictions, fit_audience, fit_svm
from coterie.classify.kernels.quality import best_constant
from coterie.classify.kernels.reach import Reach
from coterie.classify.kernels.spreading import choose_labels, reach_in_memory
from coterie.classify.kernels.validation import Loss, cross_validate, hinge_loss
from coterie.evaluate.kernels import relational
from coterie.evaluate.kernels.relational import WholeGraph
from coterie.evaluate.kernels.splits import Experiment, Method, compare_methods

GRAPH_METHODS = ("modmax", "spreading", "wvrn")
"""The methods that need all of the graph's edges."""

type Inference = Callable[[csr_array, Ints, Bools], Floats]
"""Takes a graph, and some users' rows and labels. Returns everyone's belief in each label."""

MODMAX_COMPONENTS = 128
"""More eigenvectors let ModMax see smaller communities, and take much longer to find."""


def evaluate_methods(
    rows: pa.Table,
    layouts: Mapping[str, FeatureLayout],
    experiment: Experiment,
    edges: pa.Table | None = None,
    paper_rows: pa.Table | None = None,
) -> Payload:
    """Call `evaluate_method` for each method that has a layout, and join their "metrics".

    `paper_rows` are the same users with other profiles, if the method paper has its own.
    """
    tables = []
    for name, layout in layouts.items():
        method_rows = paper_rows if name == "paper" and paper_rows is not None else rows
        tables.append(evaluate_method(method_rows, name, experiment, layout, edges)["metrics"])
    return {"metrics": pa.concat_tables(tables)}


def evaluate_method(
    rows: pa.Table,
    name: str,
    experiment: Experiment,
    layout: FeatureLayout,
    edges: pa.Table | None = None,
) -> Payload:
    """Measure the named method on a sample of users, and return its rows under "metrics".

    `rows` has user_id, labels, chance (of being sampled) and degree, and the layout's input columns
    for coterie and paper. A column is_test fixes the split. `GRAPH_METHODS` need `edges`,
    and without them coterie does not spread labels.
    """
    rows, examples = read_examples(rows, experiment.labels)
    method = _build_method(name, rows, experiment, layout, edges)
    return {"metrics": compare_methods({name: method}, rows, examples, experiment)}


def linear_method(
    features: csr_array,
    experiment: Experiment,
    loss: Loss = hinge_loss,
    graph: WholeGraph | None = None,
) -> Method:
    """Return the method that trains a linear model on these features, as `classify` does.

    Given the `graph`, it also spreads the training labels, and mixes them in where that helps.
    """

    def fit_and_predict(examples: Examples, train: Ints, test: Ints) -> Predictions:
        if experiment.audience:
            # Seeds are compared with everyone, so the test users take part, without their labels.
            return fit_audience(features, examples).predict(features[test])
        training_set = examples.take(train)
        fit = partial(
            fit_svm, features[train], training_set, experiment.seed, experiment.penalty, loss
        )
        if graph is None:
            model, _ = fit()
            return model.predict(features[test])
        labels = choose_labels(training_set.sample_weight @ training_set.truth)
        truth = training_set.truth[:, labels]
        shares = reach_in_memory(graph.block, graph.rows[train], truth, experiment.seed)
        model, _ = fit(Reach(labels, shares[graph.rows[train]]))
        return model.predict(features[test], shares[graph.rows[test]])

    return fit_and_predict


def dense_features(columns: Floats) -> csr_array:
    """Turn dense columns into features for `linear_method`, with a column of ones before them.

    The columns are all scaled by one factor, so that the rows' mean squared length is 1.
    """
    typical_length = float(np.sqrt(np.square(columns).sum(axis=1).mean()))
    scaled = columns / max(typical_length, 1e-12)
    return csr_array(np.column_stack([np.ones(len(columns)), scaled]).astype(np.float32))


def _build_method(
    name: str, rows: pa.Table, experiment: Experiment, layout: FeatureLayout, edges: pa.Table
) -> Method:
    """Do the work that needs no labels, once for all splits, and return the named method."""
    match name:
        case "majority":
            return _predict_majority
        case "degree":
            log_degree = np.log(rows["degree"].to_numpy())[:, None]
            if experiment.audience:
                return partial(_rank_by_degree, log_degree=log_degree)
            return linear_method(dense_features(log_degree - log_degree.mean()), experiment)
        case "modmax":
            graph = WholeGraph.of(edges, rows["user_id"])
            vectors = relational.modularity_vectors(graph.adjacency(), MODMAX_COMPONENTS)
            return linear_method(dense_features(vectors[graph.rows]), experiment)
        case "spreading" | "wvrn":
            graph = WholeGraph.of(edges, rows["user_id"])
            on_graph = {"adjacency": graph.adjacency(), "graph_rows": graph.rows}
            if experiment.audience:
                return partial(_rank_by_seeds, n_hops=1 if name == "wvrn" else 2, **on_graph)
            infer = relational.neighbour_votes if name == "wvrn" else relational.label_spreading
            return partial(_predict_by_beliefs, infer=infer, seed=experiment.seed, **on_graph)
        case _:
            features = layout.standardised_on(rows).matrix(rows)
            spreads = name == "coterie" and layout.degree_scale and edges is not None
            whole_graph = WholeGraph.of(edges, rows["user_id"]) if spreads else None
            return linear_method(features, experiment, layout.loss, whole_graph)


def _predict_majority(examples: Examples, train: Ints, test: Ints) -> Predictions:
    """Give everyone the labels' base rates, and predict the labels that are best for all."""
    training_set = examples.take(train)
    base_rates = np.average(training_set.truth, axis=0, weights=training_set.sample_weight)
    predicted, _ = best_constant(base_rates, training_set.exclusive)
    scores = np.tile(base_rates, (len(test), 1))
    return Predictions(scores, probabilities=scores, predicted=np.tile(predicted, (len(test), 1)))


def _rank_by_degree(examples: Examples, train: Ints, test: Ints, log_degree: Floats) -> Predictions:
    """Put the best-connected users first in every audience, whoever its seeds are."""
    n_labels = examples.truth.shape[1]
    return Predictions(np.tile(log_degree[test], n_labels))


def _rank_by_seeds(
    examples: Examples, train: Ints, test: Ints, adjacency: csr_array, graph_rows: Ints, n_hops: int
) -> Predictions:
    """Score users by how often a random walk of up to `n_hops` from them meets a seed.

    This stands in for wvRN and spreading in an audience, where with no negatives every belief would
    be 1. `graph_rows` holds each example's row in `adjacency`.
    """
    degrees = adjacency.sum(axis=1)[:, None]
    meetings = np.zeros((len(degrees), examples.truth.shape[1]), np.float32)
    is_seed = meetings.copy()
    is_seed[graph_rows[train]] = examples.truth[train]
    for _ in range(n_hops):
        meetings = adjacency @ (is_seed + meetings) / degrees
    return Predictions(meetings[graph_rows[test]])


def _predict_by_beliefs(
    examples: Examples,
    train: Ints,
    test: Ints,
    infer: Inference,
    adjacency: csr_array,
    graph_rows: Ints,
    seed: int,
) -> Predictions:
    """Score users by the beliefs that `infer` gives, calibrated on folds of the training users.

    `graph_rows` holds each example's row in `adjacency`.
    """
    training_set = examples.take(train)
    exclusive = training_set.exclusive

    def vote(voters: Ints, targets: Ints) -> tuple[Floats, Floats]:
        """Return the targets' beliefs given the voters' labels, and the scores to calibrate."""
        beliefs = infer(adjacency, graph_rows[voters], examples.truth[voters])
        target_beliefs = beliefs[graph_rows[targets]]
        if exclusive:
            return target_beliefs, target_beliefs
        # Beliefs in overlapping labels barely leave the base rates, so they are standardised.
        inferred = np.delete(beliefs, graph_rows[voters], axis=0)
        deviations = np.maximum(inferred.std(axis=0), 1e-6)
        return target_beliefs, (target_beliefs - inferred.mean(axis=0)) / deviations

    def score_fold(fold_rows: Ints) -> Floats:
        _, fold_scores = vote(np.delete(train, fold_rows), train[fold_rows])
        return fold_scores

    def score_folds(test_rows: list[Ints]) -> Iterator[Floats]:
        yield np.concatenate(parallel_map(score_fold, test_rows))  # there is only one setting

    validation = cross_validate(score_folds, training_set, seed)
    calibration = calibrate(validation.scores, validation.held_out, exclusive)
    beliefs, scores = vote(train, test)
    return Predictions.of(scores, calibration)._replace(scores=beliefs)
