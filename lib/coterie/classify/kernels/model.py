"""The classifier of users' profiles: what it holds, and the task that trains it."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from coterie.arrays.batches import Batches
from coterie.arrays.packing import Payload
from coterie.arrays.ragged import Ragged, as_array, rows_to_arrow
from coterie.arrays.types import Array, Floats, Ints
from coterie.classify.kernels.examples import read_examples
from coterie.classify.kernels.features import FeatureLayout
from coterie.classify.kernels.linear import (
    LinearModel,
    Predictions,
    assess_audience,
    fit_audience,
    fit_svm,
)
from coterie.classify.kernels.quality import assess
from coterie.classify.kernels.reach import Reach, read_reach

LINEAR_SCORES = "linear_scores"
"""A binary column that may stand in for a profile, because it is less to shuffle."""


class Classifier(NamedTuple):
    """A linear model, with all that is needed to apply it to users' profiles."""

    space_id: str  # identifies the dimensions that it was trained on; it means nothing on others
    labels: list[str]  # the name of each column of scores
    layout: FeatureLayout  # turns profiles into features
    linear: LinearModel  # turns features into predictions

    @property
    def audience(self) -> bool:
        """Whether the model only ranks users by likeness to seeds, and gives no probabilities."""
        return self.linear.calibration is None

    @property
    def spread_labels(self) -> list[str]:
        """The labels whose reach the model reads. There are none if spreading did not help it."""
        mixer = self.linear.mixer
        return [] if mixer is None else [self.labels[index] for index in mixer.labels]

    @property
    def input_columns(self) -> list[str]:
        """The columns of the profiles that `predict` reads."""
        return self.layout.input_columns

    def linear_scores(self, batch: pa.RecordBatch | pa.Table) -> Floats:
        """Return the part of the scores that comes from profiles, float32 [n_users, n_labels]."""
        if LINEAR_SCORES in batch.column_names:
            packed = as_array(batch[LINEAR_SCORES].cast(pa.large_binary()))
            scores = Ragged.from_binary(packed, np.dtype(np.float32)).data
            return scores.reshape(-1, len(self.labels))
        return self.layout.scores(batch, self.linear.weights)

    def shares(self, batch: pa.RecordBatch | pa.Table) -> Array | None:
        """Unpack the column `reach`, if the model reads it."""
        mixer = self.linear.mixer
        return None if mixer is None else read_reach(batch["reach"], len(mixer.labels))

    def predict(self, batch: pa.RecordBatch | pa.Table) -> Predictions:
        """Score a batch of profiles for every label. With `spread_labels`, they need `reach`."""
        return self.linear.complete(self.linear_scores(batch), self.shares(batch))

    def to_payload(self) -> Payload:
        """Return the model as plain values and arrays, for storage."""
        return {
            "space_id": self.space_id,
            "labels": self.labels,
            "layout": self.layout._asdict(),
            **self.linear.to_payload(),
        }

    @staticmethod
    def from_payload(payload: Payload) -> Classifier:
        """Rebuild a model from the result of `to_payload`."""
        return Classifier(
            space_id=payload["space_id"],
            labels=payload["labels"],
            layout=FeatureLayout.from_payload(payload["layout"]),
            linear=LinearModel.from_payload(payload),
        )


def replace_profiles_by_scores(batches: Batches, model: Classifier) -> Batches:
    """Turn batches of profiles into user_id and `LINEAR_SCORES`."""
    for batch in batches:
        scores = rows_to_arrow(np.ascontiguousarray(model.linear_scores(batch), np.float32))
        yield pa.record_batch(
            {"user_id": batch["user_id"], LINEAR_SCORES: scores.cast(pa.binary())}
        )


def train(
    rows: pa.Table,
    labels: list[str],
    layout: FeatureLayout,
    audience: bool,
    seed: int,
    penalty: float | None,
    spread_labels: Ints | None = None,
) -> Payload:
    """Fit a `LinearModel` to a sample of profiles. Return its payload, with the layout's "ranks".

    Besides the layout's input columns, `rows` has user_id, labels and chance (of being sampled).
    It has `reach` if some labels were spread, whose indices are `spread_labels`. The rest of the
    layout is not sent back: the caller has it, and its coordinates take megabytes.
    """
    rows, examples = read_examples(rows, labels)
    layout = layout.standardised_on(rows)
    features = layout.matrix(rows)
    if audience:
        model = fit_audience(features, examples)
        quality = assess_audience(features, examples, seed)
    else:
        reach = None
        if spread_labels is not None:
            reach = Reach(spread_labels, read_reach(rows["reach"], len(spread_labels)))
        model, validation = fit_svm(features, examples, seed, penalty, layout.loss, reach)
        quality = assess(validation.scores, validation.held_out, examples, model.calibration)
    return model._replace(quality=quality).to_payload() | {"ranks": layout.ranks}
