"""How well a model ranks users for each label, measured on users whom it was not trained on."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from coterie.arrays.types import Array, Bools, Floats
from coterie.classify.kernels.calibration import Calibration, f1_scores
from coterie.classify.kernels.examples import Examples
from coterie.classify.kernels.ranking import average_precision, cumulative_counts

GOOD = "good"
WEAK = "weak"
NO_BETTER = "no better than a constant"

TOP_SHARE = 0.05
"""`precision_at_top` is measured on this share of the users."""

GAINS_SHARES = np.array([0, 0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1])
"""The shares of the users, best first, at which a gains curve is kept."""

MIN_Z = 3.0
"""By how many standard errors a label's users must outrank the rest, or it may be chance.

The folds' models share their training users, which widens chance by about √2. So about one useless
label in fifty passes.
"""

GOOD_SKILL = 0.2
WEAK_SKILL = 0.05
"""Skill is the share of the way from a constant guess to a perfect one that a model goes."""

WEAK_LIFT = 1.25
GOOD_LIFT = 10.0
"""A rare label is far from perfect even when its list is much richer than a random one. So a lift
of this much also earns the verdict."""


class Quality(NamedTuple):
    """A model's held-out quality. Arrays are [n_labels], with NaN where nobody was held out."""

    users: Array  # the labelled users who have the label, held out or not
    base_rate: Floats  # the share of the held-out users who have it
    average_precision: Floats
    z: Floats  # how far its users' mean rank is above the middle, in standard errors
    gains: Floats  # [n_labels, len(GAINS_SHARES)]: the share of its users who are in that top
    micro_f1: float | None = None  # of the predicted labels; None for an audience
    constant_f1: float | None = None  # of giving everyone the same labels, at best

    @property
    def lift(self) -> Floats:
        """Average precision over the base rate, which is about 1 for a random ranking."""
        return np.asarray(self.average_precision / self.base_rate)

    @property
    def precision_at_top(self) -> Floats:
        """The share of the best `TOP_SHARE` of the users who have the label."""
        recall = self.gains[:, np.searchsorted(GAINS_SHARES, TOP_SHARE)]
        return np.asarray(recall * self.base_rate / TOP_SHARE)

    @property
    def verdicts(self) -> list[str]:
        """Whether each label is predicted well, weakly or no better than by a constant."""
        skill = _skill(self.average_precision, self.base_rate)
        is_real = self.z >= MIN_Z
        is_good = is_real & ((skill >= GOOD_SKILL) | (self.lift >= GOOD_LIFT))
        is_weak = is_real & ((skill >= 2 * WEAK_SKILL) | (self.lift >= WEAK_LIFT))
        verdicts: list[str] = np.select([is_good, is_weak], [GOOD, WEAK], NO_BETTER).tolist()
        return verdicts

    @property
    def overall(self) -> str | None:
        """The verdict on the predicted labels as a whole, or None for an audience."""
        if self.micro_f1 is None or self.constant_f1 is None:
            return None
        skill = _skill(self.micro_f1, self.constant_f1)
        if skill < WEAK_SKILL or set(self.verdicts) == {NO_BETTER}:
            return NO_BETTER
        return GOOD if skill >= GOOD_SKILL else WEAK

    def to_table(self, labels: list[str]) -> pa.Table:
        """Return the rows of `label_quality`, with null for NaN."""
        measures = ("base_rate", "average_precision", "lift", "precision_at_top")
        columns = {name: pa.array(getattr(self, name), from_pandas=True) for name in measures}
        return pa.table({"label": labels, "users": self.users, **columns, "verdict": self.verdicts})


def assess(
    scores: Floats, held_out: Examples, everyone: Examples, calibration: Calibration | None
) -> Quality:
    """Measure the scores, [n_held_out, n_labels], that models gave to users they had not seen.

    `everyone` is the whole sample that `held_out` is part of. An audience has no `calibration`.
    """
    weights = held_out.sample_weight
    columns = list(zip(scores.T, held_out.truth.T, strict=True))
    rates = np.average(held_out.truth, axis=0, weights=weights)
    curves = [_gains_and_z(*column, weights) for column in columns]
    quality = Quality(
        users=np.rint(everyone.sample_weight @ everyone.truth).astype(np.int64),
        base_rate=np.where(rates > 0, rates, np.nan),
        average_precision=np.array([average_precision(*column, weights) for column in columns]),
        z=np.array([z for _, z in curves]),
        gains=np.array([gains for gains, _ in curves]),
    )
    if calibration is None:
        return quality
    predicted = calibration.predicted(scores, calibration.probabilities(scores))
    micro_f1, _ = f1_scores(predicted, held_out.truth, weights)
    _, constant_f1 = best_constant(rates, calibration.exclusive)
    return quality._replace(micro_f1=micro_f1, constant_f1=constant_f1)


def best_constant(base_rates: Floats, exclusive: bool) -> tuple[Bools, float]:
    """Return the labels to give everyone for the highest Micro-F1, and that Micro-F1."""
    commonest_first = np.argsort(-base_rates, kind="stable")
    hits = np.cumsum(base_rates[commonest_first])
    f1_by_count = 2 * hits / (np.arange(1, len(hits) + 1) + hits[-1])
    count = 1 if exclusive else int(f1_by_count.argmax()) + 1
    is_given = np.zeros(len(base_rates), np.bool_)
    is_given[commonest_first[:count]] = True
    return is_given, float(f1_by_count[count - 1])


def _gains_and_z(scores: Floats, truth: Bools, sample_weight: Floats) -> tuple[Floats, float]:
    """Return one label's gains curve, and the z-score of the Mann-Whitney test of its ranking."""
    n_with = int(truth.sum())
    n_without = len(truth) - n_with
    if not n_with:
        return np.full(len(GAINS_SHARES), np.nan), np.nan
    retrieved, found = cumulative_counts(scores, truth, sample_weight)
    gains = np.interp(GAINS_SHARES, retrieved / retrieved[-1], found / found[-1])
    if not n_without:
        return gains, 0.0
    false_positives = retrieved - found
    area_under_roc = np.trapezoid(found / found[-1], false_positives / false_positives[-1])
    standard_error = ((len(truth) + 1) / (12 * n_with * n_without)) ** 0.5
    return gains, float((area_under_roc - 0.5) / standard_error)


def _skill(value: Floats | float, constant: Floats | float) -> Floats:
    return np.asarray((value - constant) / np.maximum(1 - constant, 1e-9))
