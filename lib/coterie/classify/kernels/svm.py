"""One-vs-rest linear SVMs with the squared hinge, by dual coordinate descent (Hsieh et al. 2008).

This is liblinear's problem and method. It is written out here to train all labels in one pass
over a row and to start each penalty from the last one's solution, which makes cross-validation
about as cheap as one plain fit. Memory is 4 bytes × labels × (2 × users + columns).
"""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.sparse import csr_array

from coterie.arrays.threads import kernel
from coterie.arrays.types import Bools, Floats, Ints

TOLERANCE = 0.05
MOST_EPOCHS = 200


def fit_path(
    features: csr_array,
    truth: Bools,
    importance: Floats,
    penalties: Sequence[float],
    tolerance: float = TOLERANCE,
) -> Iterator[Floats]:
    """Weights [columns, labels] for each C in turn; `importance` multiplies a user's loss."""
    signs = np.where(truth, np.float32(1), np.float32(-1))
    duals = np.zeros_like(signs)
    weights = np.zeros((features.shape[1], signs.shape[1]), np.float32)
    starts, columns = features.indptr.astype(np.int64), features.indices.astype(np.uint32)
    values = features.data.astype(np.float32)
    shuffler = np.random.default_rng(0)
    for penalty in penalties:
        slacks = (0.5 / (penalty * importance)).astype(np.float32)
        for _ in range(MOST_EPOCHS):
            order = shuffler.permutation(len(signs))
            if _epoch(order, starts, columns, values, signs, slacks, duals, weights) < tolerance:
                break
        yield weights.copy()


@kernel
def _epoch(
    order: Ints,
    starts: Ints,
    columns: Ints,
    values: Floats,
    signs: Floats,
    slacks: Floats,
    duals: Floats,
    weights: Floats,
) -> float:
    """Update every user's duals once; return the largest projected gradient met."""
    labels, zero = signs.shape[1], np.float32(0)
    margins, worst = np.empty(labels, np.float32), np.zeros(labels, np.float32)
    steps = np.empty(labels, np.float32)
    for user in order:
        slack = slacks[user]
        margins[:], curvature = 0, slack
        for at in range(starts[user], starts[user + 1]):
            value, row = values[at], weights[columns[at]]
            curvature += value * value
            for label in range(labels):
                margins[label] += value * row[label]
        for label in range(labels):
            sign, dual = signs[user, label], duals[user, label]
            gradient = sign * margins[label] - np.float32(1) + slack * dual
            duals[user, label] = max(dual - gradient / curvature, zero)
            steps[label] = sign * (duals[user, label] - dual)
            worst[label] = max(worst[label], abs(steps[label]) * curvature)
        for at in range(starts[user], starts[user + 1]):
            value, row = values[at], weights[columns[at]]
            for label in range(labels):
                row[label] += value * steps[label]
    return float(worst.max())
