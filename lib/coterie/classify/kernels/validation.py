"""Choosing a learner's setting, such as an SVM's C, by cross-validation on the training users."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from coterie.arrays.types import Floats, Ints
from coterie.classify.kernels.calibration import f1_scores, top_by_true_count
from coterie.classify.kernels.examples import Examples

N_FOLDS = 6
"""With more folds, each fold's model is more like the final one, and there are more to fit."""

ENOUGH_HELD_OUT = 20_000
"""Only as many folds are run as it takes to hold out this many users. More would steady the choice
and the calibration, at the price of more fits on the samples that are slowest to fit."""

MIN_IMPROVEMENT = 0.002
"""The relative fall in loss that is worth another setting. Less tries more of the slow ones."""

type Learner = Callable[[list[Ints]], Iterator[Floats]]
"""Takes each fold's rows, and scores each fold by a model of all other rows. It yields those scores
in the same order, [n_held_out, n_labels], for each setting from the simplest to the most flexible.
"""

type Loss = Callable[[Floats, Examples], float]
"""Takes scores, [n_users, n_labels], and those users' examples. Lower is better."""


class ValidationResult(NamedTuple):
    """The best setting, and the out-of-fold scores that it gave."""

    best: int  # the setting's position among those that the learner yields
    scores: Floats  # [n_held_out, n_labels]
    held_out: Examples  # the users whose scores those are
    rows: Ints  # their positions among all the examples


def hinge_loss(scores: Floats, held_out: Examples) -> float:
    """Return the weighted sum of squared hinge losses.

    It is far less noisy than F1, and on rows of equal length it picks models with better F1.
    """
    margins = np.where(held_out.truth, scores, -scores)
    hinges = np.maximum(1 - margins, 0)
    return float(held_out.sample_weight @ np.square(hinges).sum(axis=1))


def f1_loss(scores: Floats, held_out: Examples) -> float:
    """Return how far Micro-F1 and Macro-F1 together fall short of perfect.

    It is for rows of very unequal length, where the hinge loss favours too much regularisation.
    """
    truth = held_out.truth
    # With one label, a user's true number of labels would give the answer away.
    predicted = top_by_true_count(scores, truth) if truth.shape[1] > 1 else scores > 0
    micro_f1, f1_per_label = f1_scores(predicted, truth, held_out.sample_weight)
    return 2 - micro_f1 - float(f1_per_label.mean())


def cross_validate(
    learner: Learner, examples: Examples, seed: int, loss: Loss = hinge_loss
) -> ValidationResult:
    """Find the learner's setting with the least out-of-fold loss.

    All folds move through the settings together, so the search can stop once the loss levels off.
    """
    folds = examples.folds(N_FOLDS, seed)
    n_folds = _count_folds_to_run(len(folds))
    test_rows: list[Ints] = [np.flatnonzero(folds == fold) for fold in range(n_folds)]
    rows = np.concatenate(test_rows)
    held_out = examples.take(rows)

    losses: list[float] = []
    best = 0
    best_scores: Floats = np.empty(0)
    for setting, scores in enumerate(learner(test_rows)):
        losses.append(loss(scores, held_out))
        if losses[setting] <= losses[best]:
            best = setting
            best_scores = scores
        if _has_levelled_off(losses):
            break
    return ValidationResult(best, best_scores, held_out, rows)


def _count_folds_to_run(n_users: int) -> int:
    """Return how many folds hold out enough users. They come in pairs, to fill a panel sooner."""
    n_pairs = math.ceil(ENOUGH_HELD_OUT * N_FOLDS / (2 * n_users))
    return min(2 * n_pairs, N_FOLDS, n_users)


def _has_levelled_off(losses: list[float]) -> bool:
    """Return whether the latest improvement was both small, and smaller than the one before."""
    if len(losses) < 3:
        return False
    previous_improvement = losses[-3] - losses[-2]
    latest_improvement = losses[-2] - losses[-1]
    return latest_improvement < min(previous_improvement, MIN_IMPROVEMENT * losses[-1])
