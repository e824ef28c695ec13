"""Measuring discovered circles against supplied ones, and the tagger beside the paper's baselines.

A sample of the egos is split into folds, and each fold is scored by taggers trained on the others.
There are three metrics:

- `best_match_f1`: how well the discovered circles match the supplied ones.
- `tag_average_precision`: tags are chosen from half of an ego's friends, and the other half is
  ranked by the chosen tags that each owns. The circle's members should come first.
- `precision_at_10`: the share of a circle's ten best tags that are among its example tags.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from coterie.arrays.packing import Payload
from coterie.arrays.ragged import Ragged
from coterie.arrays.totals import Totals
from coterie.arrays.types import Floats, Ints
from coterie.circles.kernels import training
from coterie.circles.kernels.candidates import Candidates
from coterie.circles.kernels.circles import Circles, count_overlaps
from coterie.circles.kernels.discovery import discover_circles
from coterie.circles.kernels.networks import EgoNetworks, indicator_matrix
from coterie.circles.kernels.program import (
    CircleParams,
    exchange_messages,
    get_circles,
    sample_fraction,
    sum_over_egos,
)
from coterie.circles.kernels.tag_features import FEATURE_NAMES, N_PAPER_FEATURES
from coterie.circles.kernels.tagger import best_candidates, choose_names, score_tags
from coterie.circles.kernels.training import TrainingSet
from coterie.classify.kernels.ranking import average_precision
from coterie.evaluate.kernels.splits import SCHEMA
from coterie.fusion.kernels.folds import N_FOLDS, assign_folds
from coterie.graph.kernels.rounds import Exchange

N_BEST_TAGS = 10
"""The tags of each circle that are measured: the paper's number, and the 10 of precision_at_10."""

_FIXED_POINT = 1 << 30
"""Metrics are summed as whole multiples of 1 / this, so that the order of the sum cannot matter."""

_TF_TIE_BREAK = 1e-6
"""An ego's only circle has an IDF of 0 for every tag. This much TF ranks those, and little else."""

_SCORE_DECIMALS = 9
"""Friends' scores are rounded, so that equal sums tie in whatever order they were added."""

_N_FEATURES_BY_TAGGER = {"tagger": len(FEATURE_NAMES), "paper_tagger": N_PAPER_FEATURES}

type FoldTaggers = dict[str, Floats]
"""For each tagger, [N_FOLDS, 1 + n_features]: the coefficients fitted without each fold's egos."""


def measure_circles(exchange: Exchange, params: CircleParams) -> Payload:
    """Run the rounds that measure circles and tags, and return their rows as "metrics".

    Each row has a mean over egos or circles, and the standard deviation between the folds' means.
    """
    fraction = sample_fraction(exchange_messages(exchange, params)["egos"])
    taggers = {}
    if params.has_tags:
        grams = sum_over_egos(exchange, partial(_fold_grams, params=params), params, fraction)
        taggers = {target: _fit_fold_taggers(by_fold) for target, by_fold in grams.items()}
    measure = partial(_measure_batch, params=params, taggers=taggers)
    totals = sum_over_egos(exchange, measure, params, fraction)
    return {"metrics": _metrics_table(totals)}


def best_match_f1(discovered: Circles, truth: Circles, n_egos: int) -> Floats:
    """Compute each ego's mean F1 of a circle with its best match, averaged over both directions."""
    discovered_index, truth_index, n_shared = count_overlaps(discovered, truth)
    f1 = 2 * n_shared / (discovered.sizes[discovered_index] + truth.sizes[truth_index])
    total = np.zeros(n_egos)
    for circles, circle_index in ((discovered, discovered_index), (truth, truth_index)):
        best_f1 = np.zeros(circles.n_circles)
        np.maximum.at(best_f1, circle_index, f1)
        sums = np.bincount(circles.ego_index, weights=best_f1, minlength=n_egos)
        n_circles = np.bincount(circles.ego_index, minlength=n_egos)
        total += sums / np.maximum(n_circles, 1)
    return total / 2


def _training_sets(
    networks: EgoNetworks, circles: Circles, params: CircleParams
) -> dict[str, TrainingSet]:
    """Build a training set for each kind of target that the inputs allow."""
    training_sets = {}
    if params.has_tags:
        training_sets["halves"] = training.from_halves(networks, circles, params.seed)
    if params.has_examples:
        training_sets["examples"] = training.from_examples(networks, circles)
    return training_sets


def _fold_grams(networks: EgoNetworks, params: CircleParams) -> Totals:
    """Return, for each kind of target, a batch's Gram matrix in each fold."""
    circles = get_circles(networks, params)
    circle_folds = assign_folds(networks.ego_keys, params.seed)[circles.ego_index]
    return {
        target: np.array([training_set.gram(circle_folds == fold) for fold in range(N_FOLDS)])
        for target, training_set in _training_sets(networks, circles, params).items()
    }


def _fit_fold_taggers(grams: Ints) -> FoldTaggers:
    """Fit each tagger once for each fold, on the Gram matrices of the other folds."""
    without_each_fold = grams.sum(axis=0) - grams
    return {
        name: np.array([training.fit_coefficients(gram, n_features) for gram in without_each_fold])
        for name, n_features in _N_FEATURES_BY_TAGGER.items()
    }


def _measure_batch(
    networks: EgoNetworks, params: CircleParams, taggers: dict[str, FoldTaggers]
) -> Totals:
    """Measure a batch of egos, and return `_sum_by_fold` under each key "METHOD METRIC"."""
    circles = get_circles(networks, params)
    ego_folds = assign_folds(networks.ego_keys, params.seed)
    circle_folds = ego_folds[circles.ego_index]
    totals = {}

    if not params.discovers:
        discovered = discover_circles(networks, params.min_size)
        f1 = best_match_f1(discovered, circles, len(networks.egos))
        totals["circles best_match_f1"] = _sum_by_fold(f1, ego_folds)

    for target, training_set in _training_sets(networks, circles, params).items():
        candidates = training_set.candidates
        usable_folds = circle_folds[training_set.is_usable]
        for method, scores in _score_by_each_method(candidates, taggers[target], circle_folds):
            if method in _N_FEATURES_BY_TAGGER:
                best, _ = choose_names(networks, candidates, scores, N_BEST_TAGS)
            else:
                best = best_candidates(networks, candidates, scores, N_BEST_TAGS)
            if target == "halves":
                metric = "tag_average_precision"
                values = _hidden_half_precisions(networks, circles, training_set, best, params.seed)
            else:
                metric = "precision_at_10"
                values = _example_precisions(training_set, best)
            totals[f"{method} {metric}"] = _sum_by_fold(values, usable_folds)
    return totals


def _score_by_each_method(
    candidates: Candidates, taggers: FoldTaggers, circle_folds: Ints
) -> Iterator[tuple[str, Floats]]:
    """Yield the name and the candidates' scores of each baseline, and then of each tagger."""
    features = dict(zip(FEATURE_NAMES, candidates.counts.features(), strict=True))
    yield "popular", features["spread"]
    yield "frequency", features["tf"]
    yield "tf_idf", features["tf_idf"] + _TF_TIE_BREAK * features["tf"]
    candidate_folds = circle_folds[candidates.circle_index]
    for name, coefficients in taggers.items():
        yield name, score_tags(candidates.counts, coefficients[candidate_folds].T)


def _hidden_half_precisions(
    networks: EgoNetworks, circles: Circles, training_set: TrainingSet, best: Ragged, seed: int
) -> Floats:
    """Compute, for each usable circle, how well its best tags find its members in the hidden half.

    A friend scores 1 / log₂(rank + 1) for each of those tags that they own. The result is the
    average precision of that ranking.
    """
    best_columns = Ragged(best.indptr, training_set.candidates.columns[best.data])
    ranks = np.arange(len(best.data)) - best.indptr[best.row_indices] + 1
    tag_weights = indicator_matrix(best_columns, networks.tags.n_columns)
    tag_weights.data = 1 / np.log2(ranks + 1)
    friend_scores = tag_weights @ networks.tags.to_matrix().T  # [circles, friends]
    hidden = ~training.visible_half(networks, seed)
    friend_indptr = networks.friends.indptr

    precisions = []
    for circle in np.flatnonzero(training_set.is_usable).tolist():
        ego = circles.ego_index[circle]
        row = slice(circle, circle + 1)
        friends = slice(friend_indptr[ego], friend_indptr[ego + 1])
        is_hidden = hidden[friends]
        scores = friend_scores[row, friends].toarray()[0, is_hidden].round(_SCORE_DECIMALS)
        is_member = circles.membership[row, friends].toarray()[0, is_hidden] > 0
        precisions.append(average_precision(scores, is_member, np.ones(len(scores))))
    return np.array(precisions)


def _example_precisions(training_set: TrainingSet, best: Ragged) -> Floats:
    """Compute, for each usable circle, the share of `N_BEST_TAGS` tags that are its examples."""
    is_usable = training_set.is_usable
    is_example = training_set.targets[best.data]
    n_hits = np.bincount(best.row_indices, weights=is_example, minlength=len(is_usable))
    return n_hits[is_usable] / N_BEST_TAGS


def _sum_by_fold(values: Floats, folds: Ints) -> Ints:
    """Return int64 [2, N_FOLDS]: each fold's sum of the values in fixed point, and their number."""
    sums = np.bincount(folds, weights=np.rint(values * _FIXED_POINT), minlength=N_FOLDS)
    counts = np.bincount(folds, minlength=N_FOLDS)
    return np.array([sums, counts], np.int64)


def _metrics_table(totals: Totals) -> pa.Table:
    """Turn the totals of `_measure_batch` into rows, leaving out metrics with no values."""
    rows = []
    for key, (sums, counts) in sorted(totals.items()):
        has_values = counts > 0
        if not has_values.any():
            continue
        method, metric = key.split()
        mean = sums.sum() / counts.sum() / _FIXED_POINT
        fold_means = sums[has_values] / counts[has_values] / _FIXED_POINT
        sd = np.std(fold_means, ddof=1) if len(fold_means) > 1 else None
        rows.append({"method": method, "metric": metric, "mean": mean, "sd": sd})
    return pa.Table.from_pylist(rows, SCHEMA)
