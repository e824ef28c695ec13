"""A trained classifier, and the rows of predictions that it gives for batches of profiles."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from coterie.arrays.packing import Parcel
from coterie.arrays.types import Bools
from coterie.classify.kernels.calibration import Calibration
from coterie.classify.kernels.examples import read_examples, read_truth
from coterie.classify.kernels.features import Layout
from coterie.classify.kernels.linear import Linear, Verdict, fit_audience, fit_svm

BEST_LABELS = 10


class Model(NamedTuple):
    space_id: str
    labels: list[str]
    layout: Layout
    linear: Linear

    @property
    def audience(self) -> bool:
        return self.linear.calibration is None

    def to_parcel(self) -> Parcel:
        calibration = self.linear.calibration
        return {
            "space_id": self.space_id,
            "labels": self.labels,
            "layout": self.layout._asdict(),
            "weights": self.linear.weights,
            "calibration": calibration and calibration._asdict(),
            "penalty": self.linear.penalty,
        }

    @staticmethod
    def from_parcel(parcel: Parcel) -> "Model":
        calibration = parcel["calibration"] and Calibration(**parcel["calibration"])
        linear = Linear(parcel["weights"], calibration, parcel["penalty"])
        return Model(parcel["space_id"], parcel["labels"], Layout(**parcel["layout"]), linear)


def train(
    rows: pa.Table,
    space_id: str,
    labels: list[str],
    layout: Layout,
    audience: bool,
    seed: int,
    penalty: float | None,
) -> Parcel:
    """Fit on profiles with columns labels and chance, and return the model's parcel."""
    rows, examples = read_examples(rows, labels)
    features = layout.matrix(rows)
    linear = (
        fit_audience(features, examples)
        if audience
        else fit_svm(features, examples, seed, penalty, layout.loss)
    )
    return Model(space_id, labels, layout, linear).to_parcel()


def predict(batches: Iterable[pa.RecordBatch], model: Model) -> Iterator[pa.RecordBatch]:
    """Each user's best labels, and any further predicted ones."""
    for batch in batches:
        verdict = model.linear.judge(model.layout.matrix(batch))
        shown = np.ones_like(verdict.scores, np.bool_)
        if len(model.labels) > BEST_LABELS:
            best = np.argpartition(-verdict.scores, BEST_LABELS, axis=1)[:, :BEST_LABELS]
            shown = np.array(verdict.predicted)
            np.put_along_axis(shown, best, True, axis=1)
        yield _rows(batch, model, verdict, shown)


def shortlist_audiences(
    batches: Iterable[pa.RecordBatch], model: Model, top: int
) -> Iterator[pa.RecordBatch]:
    """For each label, every user but its seeds who may be among the `top` best of these batches."""
    best = np.empty((0, len(model.labels)), np.float32)
    for batch in batches:
        scores = model.linear.judge(model.layout.matrix(batch)).scores
        seeds = read_truth(batch["labels"], model.labels)
        best = np.concatenate([best, np.where(seeds, -np.inf, scores)])
        if len(best) > top:
            best = np.partition(best, -top, axis=0)[-top:]
        shown = ~seeds & (scores >= best.min(axis=0))
        yield _rows(batch, model, Verdict(scores, None, scores > 0), shown)


def _rows(batch: pa.RecordBatch, model: Model, verdict: Verdict, shown: Bools) -> pa.RecordBatch:
    users, labels = np.nonzero(shown)
    probabilities = None if verdict.probabilities is None else verdict.probabilities[shown]
    columns = {
        "user_id": batch["user_id"].take(users),
        "label": pa.array(model.labels).take(labels),
        "score": verdict.scores[shown].astype(np.float64),
        "probability": pa.nulls(len(users), pa.float64()) if model.audience else probabilities,
        "predicted": np.asarray(verdict.predicted)[shown],
        "in_training": batch["labels"].is_valid().take(users),
    }
    return pa.record_batch(columns)
