"""Metrics of predictions against the truth.

The test users are a sample, so every metric weighs a user by how many users they stand for.
"""

import numpy as np

from coterie.arrays.types import Bools, Floats
from coterie.classify.kernels.calibration import f1_scores, top_by_true_count
from coterie.classify.kernels.examples import Examples
from coterie.classify.kernels.linear import Predictions
from coterie.classify.kernels.ranking import average_precision, recall_at

CALIBRATION_BINS = 15
"""More bins catch narrower faults in the probabilities, but count more noise as error."""

PER_LABEL = " per label"
"""The ending of the name of a metric that has a value for each label."""

type Metrics = dict[str, float | Floats]
"""Metrics by name: a number for all labels together, or an array, [n_labels], under a name that
ends in `PER_LABEL`. NaN means that the metric is undefined."""


def measure_classifier(predictions: Predictions, test: Examples) -> Metrics:
    """Measure a classifier's decisions by F1, its probabilities, and how it ranks users.

    F1 comes in two forms. Names with "_predicted" measure the model's own decisions. The others
    follow the literature, and give each user as many of their best labels as they truly have.
    """
    scores, probabilities, predicted = predictions
    assert probabilities is not None and predicted is not None
    metrics = _f1_metrics(predicted, test, suffix="_predicted")
    if test.truth.shape[1] > 1:  # with one label, the true count would give the answer away
        metrics |= _f1_metrics(top_by_true_count(scores, test.truth), test, suffix="")
    metrics |= _calibration_metrics(probabilities, test)

    precisions = [
        average_precision(label_scores, label_truth, test.sample_weight)
        for label_scores, label_truth in zip(scores.T, test.truth.T, strict=True)
    ]
    return metrics | _per_label_and_mean("average_precision", precisions)


def measure_audience(predictions: Predictions, test: Examples, top: int) -> Metrics:
    """Measure how highly each label's held-out seeds rank among all the test users.

    "recall_at_top" is the share of them in the `top` best users. "r_precision" is the same for a
    list that is as long as they are many.
    """
    precisions = []
    recalls = []
    r_precisions = []
    for scores, is_seed in zip(predictions.scores.T, test.truth.T, strict=True):
        n_seeds = float(test.sample_weight @ is_seed)
        precisions.append(average_precision(scores, is_seed, test.sample_weight))
        recalls.append(recall_at(scores, is_seed, test.sample_weight, top))
        r_precisions.append(recall_at(scores, is_seed, test.sample_weight, n_seeds))
    return (
        _per_label_and_mean("average_precision", precisions)
        | _per_label_and_mean("recall_at_top", recalls)
        | _per_label_and_mean("r_precision", r_precisions)
    )


def calibration_error(probabilities: Floats, truth: Bools, sample_weight: Floats) -> float:
    """Return the expected calibration error of some probabilities. Arrays are [n_users].

    Users are binned by probability, in bins of equal width. The error is the mean gap between a
    bin's probability and its share of true outcomes, weighted by the bin's users.
    """
    bins = np.minimum((probabilities * CALIBRATION_BINS).astype(np.int64), CALIBRATION_BINS - 1)
    gaps = np.bincount(bins, sample_weight * (probabilities - truth))
    return float(np.abs(gaps).sum() / sample_weight.sum())


def _f1_metrics(predicted: Bools, test: Examples, suffix: str) -> Metrics:
    """Return Micro-F1, Macro-F1 and each label's F1, under names with this suffix."""
    micro_f1, f1_per_label = f1_scores(predicted, test.truth, test.sample_weight)
    return {
        f"micro_f1{suffix}": micro_f1,
        f"macro_f1{suffix}": float(f1_per_label.mean()),
        f"f1{suffix}{PER_LABEL}": f1_per_label,
    }


def _calibration_metrics(probabilities: Floats, test: Examples) -> Metrics:
    """Return the calibration error of each user's likeliest label, and that of every label."""
    top_label = (np.arange(len(probabilities)), probabilities.argmax(axis=1))
    overall = calibration_error(probabilities[top_label], test.truth[top_label], test.sample_weight)
    per_label = [
        calibration_error(label_probabilities, label_truth, test.sample_weight)
        for label_probabilities, label_truth in zip(probabilities.T, test.truth.T, strict=True)
    ]
    return {"calibration_error": overall, f"calibration_error{PER_LABEL}": np.array(per_label)}


def _per_label_and_mean(name: str, values: list[float]) -> Metrics:
    """Return a metric for each label, and its mean over the labels for which it is defined."""
    per_label = np.array(values)
    defined = per_label[~np.isnan(per_label)]
    mean = float(defined.mean()) if len(defined) else np.nan
    return {name: mean, f"{name}{PER_LABEL}": per_label}
