"""Turning batches of users into rows of predictions, with any model. These run in `mapInArrow`.

An input batch has the model's input columns, and `labels`: the user's training labels, or null if
they were not trained on. An output batch has one row per user and label that is worth keeping,
with the `passthrough` columns of the input, then label, score, probability, predicted,
in_training and a null rank.
"""

from collections.abc import Iterable, Iterator
from typing import Protocol

import numpy as np
import pyarrow as pa

from coterie.arrays.types import Bools
from coterie.classify.kernels.examples import read_truth
from coterie.classify.kernels.linear import Predictions

LABELS_PER_USER = 10
"""How many of a user's best labels are kept. The table of predictions grows in proportion."""


class Scorer(Protocol):
    """A model that scores users for labels, such as a classifier or a fused model."""

    @property
    def labels(self) -> list[str]:
        """The name of each column of scores."""

    @property
    def audience(self) -> bool:
        """Whether the model only ranks users by likeness to seeds, and gives no probabilities."""

    def predict(self, batch: pa.RecordBatch) -> Predictions:
        """Score a batch of users for every label."""


def predict_batches(
    batches: Iterable[pa.RecordBatch], model: Scorer, passthrough: list[str]
) -> Iterator[pa.RecordBatch]:
    """Yield rows for each user's best labels, and for any further labels that are predicted."""
    for batch in batches:
        predictions = model.predict(batch)
        yield _to_rows(batch, model, passthrough, predictions, _best_or_predicted(predictions))


def audience_candidates(
    batches: Iterable[pa.RecordBatch], model: Scorer, passthrough: list[str], top: int
) -> Iterator[pa.RecordBatch]:
    """Yield rows for the users who may be among a label's `top` best, leaving out its seeds.

    A user is dropped once `top` others in these batches are known to score higher. That leaves a
    superset of the audience, and far fewer rows for Spark to shuffle and rank.
    """
    top_scores = np.empty((0, len(model.labels)), np.float32)  # the best so far, for each label
    for batch in batches:
        scores = model.predict(batch).scores
        is_seed = read_truth(batch["labels"], model.labels)
        top_scores = np.concatenate([top_scores, np.where(is_seed, -np.inf, scores)])
        if len(top_scores) > top:
            top_scores = np.partition(top_scores, -top, axis=0)[-top:]
        is_candidate = ~is_seed & (scores >= top_scores.min(axis=0))
        # The average user scores 0, so "predicted" means more like the seeds than average.
        predictions = Predictions(scores, predicted=scores > 0)
        yield _to_rows(batch, model, passthrough, predictions, is_candidate)


def _best_or_predicted(predictions: Predictions) -> Bools:
    """Mark, in [n_users, n_labels], the labels that are among a user's best or are predicted."""
    scores = predictions.scores
    if scores.shape[1] <= LABELS_PER_USER:
        return np.ones_like(scores, np.bool_)
    best_labels = np.argpartition(-scores, LABELS_PER_USER, axis=1)[:, :LABELS_PER_USER]
    mask = np.array(predictions.predicted)
    np.put_along_axis(mask, best_labels, True, axis=1)
    return mask


def _to_rows(
    batch: pa.RecordBatch,
    model: Scorer,
    passthrough: list[str],
    predictions: Predictions,
    mask: Bools,
) -> pa.RecordBatch:
    """Make a row for each user and label that `mask`, [n_users, n_labels], marks."""
    user_index, label_index = np.nonzero(mask)
    if predictions.probabilities is None:
        probabilities = pa.nulls(len(user_index), pa.float64())
    else:
        probabilities = predictions.probabilities[mask]
    columns = {
        **{name: batch[name].take(user_index) for name in passthrough},
        "label": pa.DictionaryArray.from_arrays(label_index.astype(np.int32), model.labels),
        "score": predictions.scores[mask].astype(np.float64),
        "probability": probabilities,
        "predicted": np.asarray(predictions.predicted)[mask],
        "in_training": batch["labels"].is_valid().take(user_index),
        "rank": pa.nulls(len(user_index), pa.int32()),
    }
    return pa.record_batch(columns)
