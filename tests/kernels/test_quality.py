"""A model's held-out quality, and the verdict on it."""

import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.stats import mannwhitneyu
from sklearn.metrics import average_precision_score, f1_score

from coterie.classify.kernels.calibration import calibrate
from coterie.classify.kernels.examples import Examples
from coterie.classify.kernels.linear import assess_audience, fit_svm
from coterie.classify.kernels.quality import GOOD, NO_BETTER, WEAK, assess, best_constant
from coterie.report.verdict import give_verdict


def examples_of(truth):
    return Examples(np.arange(len(truth), dtype=np.uint64), truth, np.ones(len(truth)))


def measure(signals, rates, n_users=4000):
    rng = np.random.default_rng(0)
    truth = rng.random((n_users, len(rates))) < rates
    scores = truth * signals + rng.normal(size=truth.shape) + np.log(rates)
    examples = examples_of(truth)
    return scores, truth, assess(scores, examples, examples, calibrate(scores, examples, False))


def test_the_measures_equal_those_of_scikit_learn_and_scipy():
    scores, truth, quality = measure([3, 0.4, 0], [0.1, 0.2, 0.3])
    for label, row in enumerate(quality.to_table(["a", "b", "c"]).to_pylist()):
        has_label = truth[:, label]
        precision = average_precision_score(has_label, scores[:, label])
        assert row["users"] == has_label.sum()
        assert row["average_precision"] == pytest.approx(precision)
        assert row["lift"] == pytest.approx(precision / has_label.mean())
        best = np.argsort(-scores[:, label])[:200]
        assert row["precision_at_top"] == pytest.approx(has_label[best].mean())
        test = mannwhitneyu(scores[has_label, label], scores[~has_label, label])
        n_pairs = has_label.sum() * (~has_label).sum()
        z = (test.statistic - n_pairs / 2) / np.sqrt(n_pairs * (len(truth) + 1) / 12)
        assert quality.z[label] == pytest.approx(z)
    assert quality.verdicts == [GOOD, WEAK, NO_BETTER]


def test_the_verdict_names_the_labels_that_beat_a_constant_when_the_whole_does_not():
    _, _, quality = measure([0, 0, 0.6], [0.7, 0.6, 0.05])
    headline, details = give_verdict(["pop", "rock", "metal"], quality)
    assert "barely beats a constant" in headline and "1 of the 3 labels" in headline
    assert details[0].startswith("Predicted weakly: metal (")
    assert details[1] == "No better than a constant: pop, rock."
    assert "are good" in give_verdict(["a", "b"], measure([4, 4], [0.3, 0.3])[2]).headline


def test_of_many_labels_the_verdict_names_the_surest():
    _, _, quality = measure([0.5] * 13, [0.2] * 12 + [0.02])
    assert set(quality.verdicts) == {WEAK} and quality.lift.argmax() == quality.z.argmin() == 12
    (line,) = give_verdict([*"abcdefghijkl", "rare"], quality).details
    assert "rare" not in line and line.endswith("and 1 more.")


def test_a_label_that_nobody_held_out_has_gets_nulls():
    truth = np.array([[True, False], [False, False], [True, False]])
    quality = assess(np.zeros((3, 2)), examples_of(truth), examples_of(truth), None)
    row = quality.to_table(["a", "b"]).to_pylist()[1]
    assert row["lift"] is row["precision_at_top"] is None and row["verdict"] == NO_BETTER


@pytest.mark.parametrize("n_users", [40, 400])
def test_labels_that_are_noise_are_seldom_called_predictable(n_users):
    rng = np.random.default_rng(1)
    features = csr_array(np.c_[np.ones(n_users), rng.normal(0, 0.2, (n_users, 30))].astype("f4"))
    examples = examples_of(rng.random((n_users, 200)) < 0.2)
    model, validation = fit_svm(features, examples, seed=0)
    quality = assess(validation.scores, validation.held_out, examples, model.calibration)
    for each in (quality, assess_audience(features, examples, seed=0)):
        assert each.verdicts.count(NO_BETTER) >= 190


@pytest.mark.parametrize("seed", range(5))
def test_no_set_of_labels_beats_the_best_constant(seed):
    rng = np.random.default_rng(seed)
    truth = rng.random((50, 5)) < rng.random(5)
    given, f1 = best_constant(truth.mean(axis=0), exclusive=False)

    def f1_of(labels):
        return f1_score(truth, np.tile(labels, (50, 1)), average="micro")

    subsets = [np.array([bits >> bit & 1 for bit in range(5)], bool) for bits in range(1, 32)]
    assert f1 == pytest.approx(f1_of(given)) == pytest.approx(max(map(f1_of, subsets)))
