"""Training the tagger, a ridge regression from a tag's features to how well it names a circle.

The tagger needs no labels. From the features among a random half of an ego's friends, it learns to
predict the tag's correlation with membership in the other half. If there are example tags, it
learns from those instead.

Training rows never leave their task. Each batch gives an integer Gram matrix, these add up to the
same total in any order, and the regression is solved from the total.
"""

from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from coterie.arrays.gram import Moments, gram_matrix, solve_ridge
from coterie.arrays.hashing import hash_bits
from coterie.arrays.ragged import as_array
from coterie.arrays.types import Array, Bools, Floats, Ints
from coterie.circles.kernels.candidates import Candidates, count_tags, phi_among
from coterie.circles.kernels.circles import Circles
from coterie.circles.kernels.networks import EgoNetworks
from coterie.circles.kernels.tag_features import FEATURE_NAMES

_MIN_MEMBERS_PER_HALF = 2
"""A circle needs this many in each half. More gives steadier targets, but fewer circles."""

_RELATIVE_PENALTY = 1e-3
"""The ridge penalty, as a share of each feature's variance.

Several features are nearly collinear. A higher penalty steadies their coefficients, but shrinks
the scores towards their mean.
"""

_MIN_PENALTY = 1e-6
"""Added to every penalty, so that a constant feature leaves the system solvable."""

_GRID = 1 << 12
"""Rows are rounded to multiples of 1 / this. A finer grid would overflow int64 on fewer rows."""

_FEATURE_SCALES = np.array([64.0 if name == "closeness" else 1.0 for name in FEATURE_NAMES])
"""Closeness can reach thousands, so it is scaled down to keep the Gram matrix within int64."""


class TrainingSet(NamedTuple):
    """The rows that the tagger is fitted on: one for each pair of a circle and a tag."""

    candidates: Candidates
    targets: Floats  # [n_candidates]
    sample_weight: Floats  # [n_candidates]
    is_usable: Bools  # [n_circles] the rows of the other circles are ignored

    def gram(self, circle_mask: Bools | None = None) -> Ints:
        """Sum the Gram matrix of [1, features, target] over the usable circles in the mask."""
        is_included = self.is_usable if circle_mask is None else self.is_usable & circle_mask
        row_mask = is_included[self.candidates.circle_index]
        rows = np.column_stack([*self.candidates.counts.features(), self.targets])
        rows /= np.append(_FEATURE_SCALES, 1)
        return gram_matrix(rows[row_mask], self.sample_weight[row_mask], _GRID)


def visible_half(networks: EgoNetworks, seed: int) -> Bools:
    """Mark a random half of each ego's friends, drawn independently for each ego."""
    friends = networks.friends
    ego_hashes = hash_bits(networks.ego_keys, seed, "ego")
    pair_keys = networks.friend_keys + ego_hashes[friends.row_indices]
    return np.asarray(hash_bits(pair_keys, seed, "half") % 2 == 0)


def from_halves(networks: EgoNetworks, circles: Circles, seed: int) -> TrainingSet:
    """Build a training set without labels: features from one half, targets from the other.

    A row is weighted by the share of the visible members who own the tag.
    """
    visible = visible_half(networks, seed)
    hidden = ~visible
    candidates = count_tags(networks, circles, visible=visible)

    has_visible = circles.membership @ visible >= _MIN_MEMBERS_PER_HALF
    has_hidden = circles.membership @ hidden >= _MIN_MEMBERS_PER_HALF
    has_tags = np.bincount(candidates.circle_index, minlength=circles.n_circles) > 0
    return TrainingSet(
        candidates,
        targets=phi_among(networks, circles, candidates, hidden),
        sample_weight=candidates.counts.share,
        is_usable=has_visible & has_hidden & has_tags,
    )


def from_examples(networks: EgoNetworks, circles: Circles) -> TrainingSet:
    """Build a training set from the block's table "examples", which lists tags that suit circles.

    Only circles with an example are usable. Their examples have the target 1, and their other tags
    have the target 0.
    """
    candidates = count_tags(networks, circles)
    examples, example_egos = networks.attached_rows("examples")

    # Circle ids may be text, so they are compared by their positions among the distinct ids.
    distinct_ids = circles.ids.unique()
    circle_codes = pc.index_in(circles.ids, distinct_ids).to_numpy()
    example_ids = as_array(examples["circle"]).cast(circles.ids.type)
    example_codes = pc.index_in(example_ids, distinct_ids).fill_null(-1).to_numpy()

    # The lowest bit of a key depends on the tag's type, which examples do not give.
    candidate_tags = networks.tags.keys.data[candidates.columns] >> 1
    example_tags = examples["key"].to_numpy().view(np.uint64) >> 1

    circle_index = candidates.circle_index
    is_example = _rows_isin(
        [circles.ego_index[circle_index], circle_codes[circle_index], candidate_tags],
        [example_egos, example_codes, example_tags],
    )
    return TrainingSet(
        candidates,
        targets=is_example.astype(np.float64),
        sample_weight=np.ones(len(circle_index)),
        is_usable=_rows_isin([circles.ego_index, circle_codes], [example_egos, example_codes]),
    )


def fit_coefficients(gram: Array, n_features: int = len(FEATURE_NAMES)) -> Floats:
    """Solve the regression from a sum of `TrainingSet.gram`s, on the first `n_features` features.

    Returns the intercept and then a coefficient for every feature, which is 0 for unused ones.
    """
    _, mean, covariance = Moments.of(gram)
    between_features = covariance[:n_features, :n_features]
    with_target = covariance[:n_features, -1]
    penalties = _RELATIVE_PENALTY * np.diag(between_features) + _MIN_PENALTY

    coefficients = np.zeros(len(FEATURE_NAMES))
    coefficients[:n_features] = solve_ridge(between_features, with_target, penalties)
    intercept = mean[-1] - mean[:-1] @ coefficients
    return np.array([intercept, *(coefficients / _FEATURE_SCALES)])


def _rows_isin(columns: list[Array], other_columns: list[Array]) -> Bools:
    """Mark the rows of one table of integer columns that also occur in another."""
    return np.isin(_as_records(columns), _as_records(other_columns))


def _as_records(columns: list[Array]) -> Array:
    """View each row of the integer columns as one run of bytes, which numpy compares whole."""
    rows = np.column_stack([column.astype(np.int64) for column in columns])
    return rows.view(f"V{rows.itemsize * len(columns)}").ravel()
