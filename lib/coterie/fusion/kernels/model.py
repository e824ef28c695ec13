"""The trained fused model, which encodes a user's sources, completes them and scores them."""

from dataclasses import fields
from typing import NamedTuple

import pyarrow as pa

from coterie.arrays.packing import Payload
from coterie.arrays.types import Floats
from coterie.classify.kernels.linear import LinearModel, Predictions
from coterie.fusion.kernels.completion import COMPLETERS, Completer
from coterie.fusion.kernels.encoding import Encoder
lazy from coterie.fusion.kernels.fitting import predict_or_base_rate


class Preprocessor(NamedTuple):
    """The steps from users' packed sources to dense rows with nothing missing.

    Attributes:
        encoder: Turns the packed sources into centred columns.
        completion: The completer's name in `COMPLETERS`.
        completer: Imputes the columns of the sources that a user lacks.
    """

    encoder: Encoder
    completion: str
    completer: Completer

    def to_payload(self) -> Payload:
        """Return the preprocessor as plain values that can be stored."""
        completer_fields = {
            field.name: getattr(self.completer, field.name) for field in fields(self.completer)
        }
        return {
            "encoder": self.encoder.to_payload(),
            "completion": self.completion,
            "completer": completer_fields,
        }

    @staticmethod
    def from_payload(payload: Payload) -> Preprocessor:
        """Rebuild a preprocessor from a payload that includes the result of `to_payload`."""
        encoder = Encoder.from_payload(payload["encoder"])
        completion = payload["completion"]
        completer = COMPLETERS[completion](**payload["completer"])
        return Preprocessor(encoder, completion, completer)


class FusedModel(NamedTuple):
    """A model that predicts labels from whichever of its sources a user has.

    Attributes:
        labels: The names of the labels, in the order of the scores.
        preprocessor: The encoder and the completer.
        linear: The [1 + columns, labels] coefficients, intercept first, and their calibration.
        rates: [labels]. The base rates, which are the prediction for a user who has no source.
        reduction: Reduces the other sources, where graphs average them over neighbours.
    """

    labels: list[str]
    preprocessor: Preprocessor
    linear: LinearModel
    rates: Floats
    reduction: Encoder | None = None

    @property
    def audience(self) -> bool:
        """Whether the model only ranks users by their likeness to seeds, with no probabilities."""
        return self.linear.calibration is None

    @property
    def input_columns(self) -> list[str]:
        """The names of the packed columns that `predict` reads."""
        return self.preprocessor.encoder.input_columns

    def predict(self, batch: pa.RecordBatch) -> Predictions:
        """Predict every label for a batch of rows of the joined table."""
        views = self.preprocessor.encoder.views(batch)
        values = self.preprocessor.completer.complete(views)
        return predict_or_base_rate(self.linear, values, views.known, self.rates)

    def to_payload(self) -> Payload:
        """Return the model as plain values that can be stored."""
        # The reduction's schemas are stored only with the encoder's, which erasure cleans.
        reduction = self.reduction and self.reduction.to_payload()["parts"]
        payload = {"labels": self.labels, "rates": self.rates, "reduction": reduction}
        return payload | self.preprocessor.to_payload() | self.linear.to_payload()

    @staticmethod
    def from_payload(payload: Payload) -> FusedModel:
        """Rebuild a model from the result of `to_payload`."""
        preprocessor = Preprocessor.from_payload(payload)
        linear = LinearModel.from_payload(payload)
        reduction = None
        if parts := payload.get("reduction"):
            schemas = [
                s for s in preprocessor.encoder.schemas if s.n_own_features == len(s.features)
            ]
            reduction = Encoder.from_payload({"shapes": schemas, "parts": parts})
        return FusedModel(payload["labels"], preprocessor, linear, payload["rates"], reduction)
