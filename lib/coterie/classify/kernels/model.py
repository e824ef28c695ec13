"""A trained classifier of profiles."""

from typing import NamedTuple

import pyarrow as pa

from coterie.arrays.packing import Parcel
from coterie.classify.kernels.examples import read_examples
from coterie.classify.kernels.features import Layout
from coterie.classify.kernels.linear import Linear, Verdict, fit_audience, fit_svm


class Model(NamedTuple):
    space_id: str
    labels: list[str]
    layout: Layout
    linear: Linear

    @property
    def audience(self) -> bool:
        return self.linear.calibration is None

    @property
    def reads(self) -> list[str]:
        return self.layout.reads

    def judge(self, batch: pa.RecordBatch) -> Verdict:
        return self.linear.judge(self.layout.matrix(batch))

    def to_parcel(self) -> Parcel:
        parcel = {"space_id": self.space_id, "labels": self.labels, "layout": self.layout._asdict()}
        return parcel | self.linear.to_parcel()

    @staticmethod
    def from_parcel(parcel: Parcel) -> "Model":
        layout = Layout(**parcel["layout"])
        return Model(parcel["space_id"], parcel["labels"], layout, Linear.from_parcel(parcel))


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
