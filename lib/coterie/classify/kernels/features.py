"""Users' profiles as the rows that linear models see."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array, hstack

from coterie.classify.kernels.validation import Loss, f1_loss, hinge_loss
from coterie.dimensions.kernels.profiles import matrix_of
from coterie.dimensions.kernels.space import Space

MOST_WEIGHTS = 1 << 23
"""Columns × labels in a model. Landmarks get the room that the dimensions leave."""

_TIE_SCALE = 0.8
_DEGREE_SCALE = 0.3


class Layout(NamedTuple):
    """The columns: a constant, the standardised log degree, k dimensions, then the landmarks."""

    k: int
    landmarks: int
    degree_centre: float
    degree_scale: float

    @staticmethod
    def of(space: Space, labels: int, audience: bool = False) -> "Layout":
        """Audiences must not favour popular users, and the paper uses dimensions alone."""
        if audience or space.preset == "paper":
            return Layout(space.k, 0, 0.0, 0.0)
        landmarks = min(len(space.landmarks), max(MOST_WEIGHTS // 2 // labels - space.k, 0))
        scale = _DEGREE_SCALE / max(space.log_degree_sd, 0.1)
        return Layout(space.k, landmarks, space.log_degree_mean, scale)

    @property
    def loss(self) -> Loss:
        """The paper's rows, which have no degree, sum to 1 and so differ widely in length."""
        return hinge_loss if self.degree_scale else f1_loss

    @property
    def reads(self) -> list[str]:
        """The profiles' columns that `matrix` needs."""
        return ["degree", "weights", *(["ties"] * bool(self.landmarks))]

    def matrix(self, profiles: pa.Table | pa.RecordBatch) -> csr_array:
        degrees = (np.log(profiles["degree"].to_numpy()) - self.degree_centre) * self.degree_scale
        parts = [
            csr_array(np.column_stack([np.ones_like(degrees), degrees]).astype(np.float32)),
            matrix_of(profiles["weights"], self.k),
        ]
        if self.landmarks:
            ties = matrix_of(profiles["ties"], self.landmarks)
            parts.append(ties * np.float32(_TIE_SCALE))
        return hstack(parts, format="csr")
