"""Describing each user by the sources of those around them, as SIGN does (Frasca et al. 2020).

With S = D^-½ A D^-½, and V a few leading columns of another source, a graph gains two families of
features. One is SV, the user's neighbours without the user. The other is (S + D⁻¹)⁴V, which reaches
further. Each is scaled to unit length. They also describe users who lack that source.
"""

from functools import partial
from itertools import pairwise

import numpy as np
import pyarrow as pa

from coterie.arrays.batches import Batches
from coterie.arrays.hashing import sort_by_id_hash
from coterie.arrays.packing import Payload
from coterie.arrays.ragged import Ragged, as_array, rows_from_arrow, rows_to_arrow
from coterie.arrays.threads import map_row_ranges
from coterie.arrays.types import Floats, Ints
from coterie.fusion.kernels.encoding import Encoder, fit_encoder
from coterie.fusion.kernels.packed import NEIGHBOUR_SUFFIXES, SourceSchema
from coterie.fusion.kernels.pieces import pack_sparse
from coterie.graph.kernels import averaging
from coterie.graph.kernels.blocks import Block
from coterie.graph.kernels.rounds import Exchange, Inbox, StepResult, compute_graph_stats

COLUMNS_PER_SOURCE = 64
MAX_COLUMNS = 128
"""The most columns that are averaged, of one source and of all. Averages have little fine detail,
and each column adds two to the model."""

N_HOPS = 4
"""How far the second family reaches. More hops suit sparser graphs, and each is a round."""

_MIN_LENGTH = 1e-20


def fit_reduction(sample: pa.Table, schemas: list[SourceSchema], seed: int) -> Payload:
    """Fit the encoder that makes V, from a sample of the joined sources, and return its payload."""
    max_columns = min(COLUMNS_PER_SOURCE * len(schemas), MAX_COLUMNS)
    return fit_encoder(sort_by_id_hash(sample), schemas, seed, max_columns).to_payload()


def feature_names(reduction: Encoder) -> list[str]:
    """List the features that a graph gains, in the order in which the program packs them."""
    widths = np.diff(reduction.source_offsets)
    return [
        f"{schema.name}{suffix}:{column}"
        for suffix in NEIGHBOUR_SUFFIXES
        for schema, width in zip(reduction.schemas, widths, strict=True)
        for column in range(width)
    ]


def reduce_batches(batches: Batches, reduction: Encoder) -> Batches:
    """Turn rows of the joined sources into user_id, and their row of V as binary `values`."""
    for batch in batches:
        values = rows_to_arrow(reduction.views(batch).values.astype(np.float32))
        yield pa.record_batch({"user_id": batch["user_id"], "values": values.cast(pa.binary())})


def average_sources(exchange: Exchange, offsets: Ints, first_feature: int, seed: int) -> Payload:
    """Output the table "users", with everyone's user_id and their new features as `packed`.

    The table "values" must be attached to the blocks. `offsets` has each source's first column in
    it, and then their number. The features are numbered from `first_feature`.
    """
    compute_graph_stats(exchange, seed)
    exchange.round(partial(_send_values, n_columns=int(offsets[-1])))
    for hop in range(1, N_HOPS + 1):
        exchange.round(partial(_hop, hop=hop, offsets=offsets, first_feature=first_feature))
    return {}


def _send_values(block: Block, _: Inbox, n_columns: int) -> StepResult:
    """Send each user's row of V. The state has room for the first hop's result beside it."""
    state = np.zeros((block.size, 2, n_columns), np.float32)
    if attached := block.attached.get("values"):
        packed = as_array(attached["values"].cast(pa.large_binary()))
        values = Ragged.from_binary(packed, np.dtype(np.float32)).data
        state[attached["user"].to_numpy(), 1] = values.reshape(-1, n_columns)
    outbox = averaging.Outbox(block, n_columns)
    outbox.put(slice(None), state[:, 1])
    return StepResult(messages=outbox.to_arrow(), state=rows_to_arrow(state))


def _hop(block: Block, inbox: Inbox, hop: int, offsets: Ints, first_feature: int) -> StepResult:
    """Take one step. A user's state is the first hop's result, and then the latest one."""
    n_columns = int(offsets[-1])
    state = rows_from_arrow(inbox.state, np.float32).reshape(block.size, 2, n_columns).copy()
    degrees = block.degrees[block.own].astype(np.float32)[:, None]
    outbox = averaging.Outbox(block, n_columns)

    def hop_range(start: int, stop: int) -> None:
        users = slice(start, stop)
        sums = averaging.multiply(block, inbox.messages, n_columns, users)
        if hop == 1:
            state[users, 0] = sums
        state[users, 1] = sums + state[users, 1] / degrees[users]
        if hop < N_HOPS:
            outbox.put(users, state[users, 1])

    map_row_ranges(hop_range, block.indptr)
    if hop < N_HOPS:
        return StepResult(messages=outbox.to_arrow(), state=rows_to_arrow(state))

    def pack_range(start: int, stop: int) -> pa.Array:
        return _pack(state[start:stop], offsets, first_feature)

    packed = pa.chunked_array(map_row_ranges(pack_range, np.arange(block.size + 1) * n_columns))
    rows = pa.table({"user_id": block.ids[block.own], "packed": packed})
    return StepResult(tables={"users": rows})


def _pack(averages: Floats, offsets: Ints, first_feature: int) -> pa.Array:
    """Scale each family of [n_users, 2, n_columns] to unit length. One of zeros is left out."""
    for start, stop in pairwise(offsets):
        family = averages[:, :, start:stop]
        family /= np.maximum(np.linalg.norm(family, axis=2, keepdims=True), _MIN_LENGTH)
    rows = averages.reshape(len(averages), 2 * offsets[-1])
    users, columns = np.nonzero(rows)
    indptr = np.searchsorted(users, np.arange(len(rows) + 1))
    return pack_sparse(indptr, first_feature + columns, rows[users, columns])
