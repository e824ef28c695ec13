"""Averaging other sources over a graph's neighbours."""

import numpy as np
import pyarrow as pa
import pytest

from coterie.dimensions.kernels.profiles import to_csr
from coterie.fusion.kernels import neighbours
from coterie.graph.kernels.rounds import MemoryExchange
from graphs import planted

OFFSETS = np.array([0, 3, 20])
FIRST_FEATURE = 7


def average(edges, users, values, blocks):
    rows = pa.table({"user_id": users, "values": [row.tobytes() for row in values]})
    exchange = MemoryExchange({"edges": edges, "values": rows}, blocks)
    neighbours.average_sources(exchange, OFFSETS, FIRST_FEATURE, seed=0)
    packed = pa.concat_tables(exchange.tables["users"]).sort_by("user_id")["packed"]
    return to_csr(packed, FIRST_FEATURE + 40).toarray()[:, FIRST_FEATURE:]


def test_the_averages_equal_dense_products_in_any_number_of_blocks():
    edges = planted()
    users = np.arange(0, 600, 9)
    values = np.random.default_rng(0).normal(size=(len(users), 20)).astype(np.float32)
    adjacency = np.zeros((600, 600))
    adjacency[edges["src"], edges["dst"]] = adjacency[edges["dst"], edges["src"]] = 1
    degrees = adjacency.sum(axis=1)
    step = adjacency / np.sqrt(np.outer(degrees, degrees))
    lazy_step = step + np.diag(1 / degrees)
    expected = []
    for matrix in (step, np.linalg.matrix_power(lazy_step, neighbours.N_HOPS)):
        for family in np.split(matrix[:, users] @ values, OFFSETS[1:-1], axis=1):
            expected.append(family / np.maximum(np.linalg.norm(family, axis=1)[:, None], 1e-30))

    found = average(edges, users, values, blocks=1)

    assert np.abs(found - np.hstack(expected)).mean() < 0.002
    assert found[:, 3:20] == pytest.approx(expected[1], abs=0.01)
    assert not found[~adjacency[:, users].any(axis=1), :20].any()
    assert (average(edges, users, values, blocks=4) == found).all()
