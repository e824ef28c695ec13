"""Finding features that all but equal a label, which suggests that the label was read from them."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array

from coterie.arrays.packing import Payload
from coterie.arrays.ragged import as_array
from coterie.arrays.types import Floats
from coterie.classify.kernels.examples import read_truth
from coterie.fusion.kernels.packed import NEIGHBOUR_SUFFIXES, SourceSchema, source_columns
from coterie.fusion.kernels.pieces import merge_pieces

LEAK_CORRELATION = 0.95
"""A feature is reported if its correlation with a label, of either sign, is above this.

A lower limit would report honest, strong features. A higher one would miss noisy copies.
"""

_MIN_USERS = 20
"""A source is checked if it has this many labelled users. With fewer, chance raises alarms."""

_MIN_USERS_PER_CLASS = 5
"""For the same reason, a label is checked if this many users have it, and this many lack it."""

_MAX_LEAKS = 10
"""The most leaks to report. Each is one line in the job's output."""

_LEARNT_FAMILY_SUFFIXES = ("words", "topics", "dimensions", *NEIGHBOUR_SUFFIXES)
"""Features that Coterie has learnt may fairly match a label, so they are not reported."""

_EPSILON = 1e-12  # A product of variances below this means that one of them is 0.


def can_leak(schema: SourceSchema, feature: str) -> bool:
    """Say whether a feature would be reported if it equalled a label."""
    return not schema.family(feature).endswith(_LEARNT_FAMILY_SUFFIXES)


def checked_features(schema: SourceSchema) -> SourceSchema:
    """Cut a sparse source's vocabulary to the features that can leak."""
    return schema._replace(features=[name for name in schema.features if can_leak(schema, name)])


def find_leaks(rows: pa.Table, schemas: list[SourceSchema], labels: list[str]) -> Payload:
    """Look for leaks in labelled rows of the joined table.

    Returns the first few under the key "leaks", each as the names [source, feature, label].
    """
    truth = read_truth(rows["labels"], labels).astype(np.float64)
    leaks = []
    for schema, column in zip(schemas, source_columns(schemas), strict=True):
        source_truth = truth[np.asarray(rows[column].is_valid())]
        is_dimensions = bool(schema.space_id) and not schema.has_families
        if is_dimensions or not schema.features or len(source_truth) < _MIN_USERS:
            continue
        values = csr_array(schema.unpack(rows[column])).astype(np.float64)
        values.data[np.isnan(values.data)] = 0
        for feature_index, label_index in _correlated_pairs(values, source_truth):
            feature = schema.features[feature_index]
            if can_leak(schema, feature):
                leaks.append([schema.name, feature, labels[label_index]])
    return {"leaks": leaks[:_MAX_LEAKS]}


def find_leaks_in_pieces(
    labelled: pa.Table, pieces: pa.Table, schemas: list[SourceSchema], labels: list[str]
) -> Payload:
    """Look for leaks among rows of `user_id` and `labels`, given those users' `kernels.pieces`.

    Besides the result of `find_leaks`, "has_users" says whether any of them is in a source.
    """
    user_ids = as_array(labelled["user_id"])
    owners = pc.index_in(pieces["user_id"], user_ids).to_numpy()
    by_owner = np.argsort(owners)
    columns = merge_pieces(user_ids, pieces.take(by_owner), owners[by_owner], schemas)
    rows = pa.table({"labels": labelled["labels"], **columns})
    return {"has_users": len(pieces) > 0, **find_leaks(rows, schemas, labels)}


def _correlated_pairs(values: csr_array, truth: Floats) -> list[tuple[int, int]]:
    """Return (feature, label) for each feature that is correlated too highly with some label.

    Of several such labels, it names the one with the greatest covariance. So with two classes, it
    names the class that high values of the feature point to.
    """
    n_users = len(truth)
    means = values.mean(axis=0)
    base_rates = truth.mean(axis=0)
    feature_variances = (values * values).mean(axis=0) - means**2
    variance_products = np.outer(feature_variances, base_rates * (1 - base_rates))
    covariance = values.T @ truth / n_users - np.outer(means, base_rates)

    is_correlated = covariance**2 > LEAK_CORRELATION**2 * variance_products
    both_vary = variance_products > _EPSILON
    has_enough_users = np.minimum(base_rates, 1 - base_rates) * n_users >= _MIN_USERS_PER_CLASS
    is_leak = is_correlated & both_vary & has_enough_users  # [features, labels]

    pairs = []
    for feature in np.flatnonzero(is_leak.any(axis=1)):
        label = np.where(is_leak[feature], covariance[feature], -np.inf).argmax()
        pairs.append((int(feature), int(label)))
    return pairs
