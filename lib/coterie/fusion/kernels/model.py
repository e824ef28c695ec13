"""A fused model, and the passes over users that it is made from."""

from dataclasses import fields
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from coterie.arrays.hashing import in_key_order, user_keys
from coterie.arrays.packing import Parcel
from coterie.arrays.types import Bools, Floats, Ints
from coterie.classify.kernels.calibration import calibrate
from coterie.classify.kernels.examples import read_examples, read_truth
from coterie.classify.kernels.linear import Linear, Verdict
from coterie.fusion.kernels import selection
from coterie.fusion.kernels.completion import COMPLETERS, Mean, fit_completer, learnt_from
from coterie.fusion.kernels.encoding import Encoder, fit_encoder
from coterie.fusion.kernels.packed import Shape
from coterie.fusion.kernels.tuning import fold_of, sum_folds


class Preparation(NamedTuple):
    """From users' packed sources to whole rows."""

    encoder: Encoder
    completion: str
    completer: Mean

    def to_parcel(self) -> Parcel:
        learnt = {part.name: getattr(self.completer, part.name) for part in fields(self.completer)}
        return {
            "encoder": self.encoder.to_parcel(),
            "completion": self.completion,
            "completer": learnt,
        }

    @staticmethod
    def from_parcel(parcel: Parcel) -> "Preparation":
        completer = COMPLETERS[parcel["completion"]](**parcel["completer"])
        return Preparation(Encoder.from_parcel(parcel["encoder"]), parcel["completion"], completer)


class FusedModel(NamedTuple):
    labels: list[str]
    preparation: Preparation
    linear: Linear
    rates: Floats  # of the labels, which is all that can be said of a user with no source

    @property
    def audience(self) -> bool:
        return self.linear.calibration is None

    @property
    def reads(self) -> list[str]:
        return self.preparation.encoder.reads

    def judge(self, batch: pa.RecordBatch) -> Verdict:
        views = self.preparation.encoder.views(batch)
        values = self.preparation.completer.complete(views)
        return judge_or_guess(self.linear, values, views.known, self.rates)

    def to_parcel(self) -> Parcel:
        parcel = {"labels": self.labels, "rates": self.rates}
        return parcel | self.preparation.to_parcel() | self.linear.to_parcel()

    @staticmethod
    def from_parcel(parcel: Parcel) -> "FusedModel":
        preparation, linear = Preparation.from_parcel(parcel), Linear.from_parcel(parcel)
        return FusedModel(parcel["labels"], preparation, linear, parcel["rates"])


def judge_or_guess(linear: Linear, values: Floats, known: Bools, rates: Floats) -> Verdict:
    scores = values @ linear.weights[1:] + linear.weights[0]
    if linear.calibration is None:
        return Verdict(np.where(known[:, None], scores, 0))
    scores[~known] = rates
    probabilities = np.where(known[:, None], linear.calibration.probabilities(scores), rates)
    return Verdict(scores, probabilities, linear.calibration.predicted(scores, probabilities))


def prepare(
    sample: pa.Table,
    labelled: pa.Table,
    shapes: list[Shape],
    labels: list[str],
    completion: str,
    seed: int,
) -> Parcel:
    """What is learnt from bounded samples: a `Preparation`, the columns to use, and any leaks."""
    sample = in_key_order(sample)
    encoder = fit_encoder(sample, shapes, seed)
    completer = fit_completer(completion, encoder.views(sample), seed)
    labelled, examples = read_examples(labelled, labels)
    folds = fold_of(examples.keys, seed)
    return Preparation(encoder, completion, completer).to_parcel() | {
        "used": selection.used_columns(encoder, encoder.views(labelled), examples.truth, folds),
        **selection.find_leaks(labelled, shapes, labels),
    }


def sum_completer(batch: pa.RecordBatch, preparation: Preparation) -> Parcel:
    views = preparation.encoder.views(batch)
    return preparation.completer.statistics(views.at(views.known))


def sum_grams(
    batch: pa.RecordBatch, preparation: Preparation, labels: list[str], audience: bool, seed: int
) -> Parcel:
    """In an audience, everyone who is not a seed counts as lacking the label."""
    views = preparation.encoder.views(batch)
    users = learnt_from(views, preparation.completion)
    folds = fold_of(user_keys(batch["user_id"]), seed)
    folds[~(np.asarray(batch["labels"].is_valid()) | audience)] = -1
    values = preparation.completer.complete(views.at(users))
    return sum_folds(values, read_truth(batch["labels"], labels)[users], folds[users])


def calibrate_folds(
    rows: pa.Table, preparation: Preparation, labels: list[str], coefficients: Floats, seed: int
) -> Parcel:
    rows, examples = read_examples(rows, labels)
    values = preparation.completer.complete(preparation.encoder.views(rows))
    scores = held_out_scores(values, fold_of(examples.keys, seed), coefficients)
    return calibrate(scores, examples, examples.exclusive)._asdict()


def held_out_scores(values: Floats, folds: Ints, coefficients: Floats) -> Floats:
    scores = np.zeros((len(values), coefficients.shape[2]))
    for fold, own in enumerate(coefficients[:-1]):
        scores[folds == fold] = values[folds == fold] @ own[1:] + own[0]
    return scores
