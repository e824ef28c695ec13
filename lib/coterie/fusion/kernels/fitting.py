"""From Gram matrices to a calibrated linear model, and from that model to predictions.

Training and evaluation both go through these steps. They differ in where the users' rows are:
spread over a cluster in training, and in one task's memory in evaluation.
"""

from collections.abc import Callable

import numpy as np

from coterie.arrays.types import Bools, Floats, Ints
from coterie.classify.kernels.calibration import Calibration, calibrate
from coterie.classify.kernels.examples import Examples
from coterie.classify.kernels.linear import LinearModel, Predictions
from coterie.classify.kernels.quality import Quality, assess
from coterie.fusion.kernels.folds import FoldGrams
from coterie.fusion.kernels.tuning import TuningResult, tune

type Validation = tuple[Calibration | None, Quality]
"""What held-out scores give. An audience has no calibration."""

type Validator = Callable[[Floats], Validation]
"""Applies `validate_held_out` to the folds' coefficients, wherever the labelled rows are."""


def fit_linear_model(
    grams: FoldGrams, model: str, validator: Validator
) -> tuple[LinearModel, TuningResult]:
    """Tune and fit one of `MODELS`, measure it, and calibrate its scores as probabilities.

    Validation is the one step that needs users' rows, so the caller supplies it.
    """
    tuning = tune(grams, model)
    calibration, quality = validator(tuning.fold_coefficients)
    linear = LinearModel(tuning.coefficients, calibration, tuning.params.weight_l2, quality=quality)
    return linear, tuning


def validate_held_out(
    fold_coefficients: Floats, values: Floats, examples: Examples, folds: Ints, audience: bool
) -> Validation:
    """Calibrate and measure labelled users' scores, each by the model that held out their fold.

    The final model has seen their labels, so its scores would look too good.
    `fold_coefficients` is [folds, 1 + columns, labels], and `values` is [users, columns].
    """
    scores = np.zeros(examples.truth.shape)
    for fold, coefficients in enumerate(fold_coefficients):
        in_fold = folds == fold
        scores[in_fold] = _linear_scores(values[in_fold], coefficients)
    calibration = None if audience else calibrate(scores, examples, examples.exclusive)
    return calibration, assess(scores, examples, examples, calibration)


def predict_or_base_rate(
    linear: LinearModel, values: Floats, has_source: Bools, base_rates: Floats
) -> Predictions:
    """Predict from completed [users, columns] values, with a default for users who have no source.

    Such users get each label's base rate, as both score and probability. If the model only ranks,
    they get a score of 0.
    """
    scores = _linear_scores(values, linear.weights)
    calibration = linear.calibration
    if calibration is None:
        return Predictions(np.where(has_source[:, None], scores, 0))
    scores[~has_source] = base_rates
    probabilities = np.where(has_source[:, None], calibration.probabilities(scores), base_rates)
    return Predictions(scores, probabilities, calibration.predicted(scores, probabilities))


def _linear_scores(values: Floats, coefficients: Floats) -> Floats:
    """Apply [1 + columns, labels] coefficients, whose first row is the intercept."""
    return values @ coefficients[1:] + coefficients[0]
