"""Mixing a linear model's scores with the labels that spreading brought to each user.

For each of the three distances, a label's evidence is √share − √base rate, or 0 if no label came
from there. The mixed score is the model's plus a weighted sum of those three. All labels share the
weights, which a logistic regression finds on held-out scores. A weight may be negative, as it is
for one hop where users link to those unlike themselves.
"""

from typing import NamedTuple

import numpy as np
lazy from scipy.optimize import minimize
lazy from scipy.special import expit, log_softmax

from coterie.arrays.types import Array, Floats, Ints
from coterie.classify.kernels.examples import Examples
from coterie.classify.kernels.reach import FULL_SHARE, Reach

MIN_GAIN = 0.005
"""The share of the held-out log loss that mixing must save. Less is not worth storing and joining
everyone's reach."""

MIN_LOG_LIKELIHOOD_GAIN = 5.0
"""Three useless weights gain this much about once in fifty times. It guards small samples."""

_MAX_PAIRS = 1_000_000
"""The most users × labels that are fitted to. More take longer, and move four weights little."""

_MIN_SLOPE = 0.2
"""The least log-odds per unit of the model's score, by which the other weights are divided."""

_PENALTY = 1.0
"""The L2 penalty on the weights of the evidence, in users."""


class Mixer(NamedTuple):
    """The weights with which the evidence of spreading is added to a model's scores."""

    labels: Ints  # [n_spread]: which of the model's labels were spread
    base_rates: Floats  # float32 [n_spread]
    weights: Floats  # float32 [n_distances], in units of the model's score

    def evidence(self, shares: Array, n_labels: int) -> Floats:
        """Turn `Reach.shares` into float32 [n_users, n_distances, n_labels]."""
        roots = shares / np.float32(FULL_SHARE)
        evidence = np.zeros((*shares.shape[:2], n_labels), np.float32)
        evidence[:, :, self.labels] = roots[:, :, :-1] - roots[:, :, -1:] * np.sqrt(self.base_rates)
        return evidence

    def terms(self, shares: Array, n_labels: int) -> Floats:
        """Return what each distance adds to the scores, as [n_users, n_distances, n_labels]."""
        return self.evidence(shares, n_labels) * self.weights[:, None]


def fit_mixer(scores: Floats, reach: Reach, held_out: Examples, exclusive: bool) -> Mixer | None:
    """Fit a mixer to held-out users' scores and reach, or return None if it would not help."""
    n_users, n_labels = scores.shape
    rates = np.average(held_out.truth[:, reach.labels], axis=0, weights=held_out.sample_weight)
    mixer = Mixer(reach.labels, rates.astype(np.float32), np.empty(0, np.float32))

    rows = np.arange(0, n_users, -(-n_users * n_labels // _MAX_PAIRS))
    evidence = mixer.evidence(reach.shares[rows], n_labels).transpose(1, 0, 2)
    features = np.stack([np.ones_like(scores[rows]), scores[rows], *evidence]).astype(np.float32)
    examples = held_out.take(rows)
    loss_without, _ = _fit_logistic(features[:2], examples, exclusive)
    loss, (_, slope, *weights) = _fit_logistic(features, examples, exclusive)
    if loss_without - loss < max(MIN_GAIN * loss_without, MIN_LOG_LIKELIHOOD_GAIN):
        return None
    return mixer._replace(weights=(np.array(weights) / slope).astype(np.float32))


def _fit_logistic(features: Floats, examples: Examples, exclusive: bool) -> tuple[float, Floats]:
    """Return the least penalised log loss, and the weights of the features that give it.

    `features` is [n_features, n_users, n_labels]: ones, the model's scores, and any evidence.
    """
    n_features = len(features)
    truth = examples.truth.astype(np.float32)
    user_weights = (examples.sample_weight / examples.sample_weight.mean()).astype(np.float32)
    penalties = np.where(np.arange(n_features) < 2, _PENALTY / 100, _PENALTY)

    def loss_and_gradient(weights: Floats) -> tuple[float, Floats]:
        logits = np.tensordot(weights.astype(np.float32), features, 1)
        if exclusive:
            log_probabilities = log_softmax(logits, axis=1)
            losses = -truth * log_probabilities
            residuals = np.exp(log_probabilities) - truth
        else:
            losses = np.maximum(logits, 0) + np.log1p(np.exp(-np.abs(logits))) - truth * logits
            residuals = expit(logits) - truth
        loss = user_weights @ losses.sum(axis=1, dtype=np.float64) + penalties @ weights**2 / 2
        gradient = np.tensordot(features, residuals * user_weights[:, None], 2)
        return float(loss), gradient + penalties * weights

    start = np.zeros(n_features)
    start[1] = 2
    bounds = [(_MIN_SLOPE if index == 1 else None, None) for index in range(n_features)]
    result = minimize(loss_and_gradient, start, jac=True, bounds=bounds, tol=1e-6)
    return result.fun, result.x
