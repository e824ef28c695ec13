"""What is known of a set of dimensions as a whole. Its size depends on k alone."""

from dataclasses import dataclass

import pyarrow as pa


@dataclass(frozen=True)
class Space:
    space_id: str
    preset: str
    k: int
    users: int
    edges: int
    duplicates: int
    reciprocal: int
    objective: list[float]  # the sum of the edges' cosines with their centroids, round by round
    dimensions: pa.Table  # dimension, edges, users, top_users; empty dimensions are left out
    landmarks: pa.Array  # their ids, best connected first
    log_degree_mean: float
    log_degree_sd: float
