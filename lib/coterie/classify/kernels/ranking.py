"""Measures of how well scores rank the users who have one label."""

import numpy as np

from coterie.arrays.types import Bools, Floats


def average_precision(scores: Floats, truth: Bools, sample_weight: Floats) -> float:
    """Return the average precision of one label, or NaN if nobody has it. Arrays are [n_users].

    It equals scikit-learn's `average_precision_score`, and is faster, which counts because it runs
    for every label, split and circle. `benchmarks/handwritten.py` compares them.
    """
    if not truth.any():
        return np.nan
    retrieved, true_positives = cumulative_counts(scores, truth, sample_weight)
    precisions = true_positives[1:] / retrieved[1:]
    return float(np.diff(true_positives) @ precisions / true_positives[-1])


def recall_at(scores: Floats, truth: Bools, sample_weight: Floats, top: float) -> float:
    """Return the share of a label's users who are in the `top` best, or NaN if nobody has it.

    Arrays are [n_users]. Users who tie at the cut count in part.
    """
    if not truth.any():
        return np.nan
    retrieved, true_positives = cumulative_counts(scores, truth, sample_weight)
    return float(np.interp(top, retrieved, true_positives) / true_positives[-1])


def cumulative_counts(scores: Floats, truth: Bools, sample_weight: Floats) -> tuple[Floats, Floats]:
    """Count all users, and true users, at or above each distinct score, from the highest down.

    Both arrays start with a 0, for the empty list.
    """
    _, ranks = np.unique(-scores, return_inverse=True)
    users_per_rank = np.bincount(ranks + 1, sample_weight)
    true_users_per_rank = np.bincount(ranks + 1, sample_weight * truth)
    return np.cumsum(users_per_rank), np.cumsum(true_users_per_rank)
