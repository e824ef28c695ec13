"""Each user's weights in the dimensions, once the edges have been clustered.

There are two ways to weigh. The paper's says only which dimensions a user's edges are in. The
default looks several hops out, and measures how much more of each dimension a user's surroundings
hold than the whole graph does.

Both start from the counts that `partition.finalise` left as state, and output the table "profiles"
(see `profiles`). Both report these totals:

    weighed: The number of users with a weight in each dimension.
    log_degrees: The sums of log degree and of its square, times LOG_DEGREE_FIXED_POINT.
"""

from functools import partial

import numpy as np
import pyarrow as pa

from coterie.arrays.ragged import Ragged, as_array
from coterie.arrays.threads import kernel, map_row_ranges
from coterie.arrays.totals import Totals
from coterie.arrays.types import Array, Floats, Ints, Keys
from coterie.dimensions.kernels import propagation
from coterie.dimensions.kernels.landmarks import landmark_candidates, landmark_keys, landmark_ties
from coterie.dimensions.kernels.nodes import NodeLayout
from coterie.dimensions.kernels.propagation import MIX_ENTRY, MIX_WIDTH
from coterie.dimensions.kernels.sparse import SPARSE_ENTRY
from coterie.graph.kernels.blocks import Block
from coterie.graph.kernels.rounds import Exchange, Inbox, StepResult

OWN_FRACTIONS = (1 / 2, 1 / 3, 1 / 7)
"""There is a round of blending for each of these, in which a user's own edges get that fraction.

With F for the mixes of the users' own edges and P = D⁻¹A, these rounds and one last hop give about
½PF + P²F + P³F + P⁴F. More rounds or smaller fractions look further out, which suits sparse graphs
and blurs small dense ones.
"""

LOG_DEGREE_FIXED_POINT = 2.0**16
"""Log degrees are multiplied by this and rounded, so that their sums do not depend on the order."""

# These two set the floor under which a lift is put down to chance (see `_lifts_to_weights`).
# Raising either gives sparser rows with less noise, and loses more of users' weak affiliations.
_LARGE_SHARE_RATIO = 2.5  # a large share in a mix, over the mean share
_CHANCE_EXPONENT = 1.3  # puts the floor somewhat above the lift of chance


def weigh_by_propagation(
    exchange: Exchange,
    volumes: Ints,
    layout: NodeLayout,
    max_weights: int,
    landmarks: pa.Array | None,
) -> Totals:
    """Give each user the default weights: the logs of the dimensions' lifts in their surroundings.

    A lift divides by the dimension's size, which is the papers' regularisation on communities.

    Args:
        exchange: The blocks, straight after `partition.finalise`.
        volumes: The size of each cluster, in any unit.
        layout: How clusters map to dimensions.
        max_weights: The most weights that a user keeps.
        landmarks: The ids of an earlier fit's landmarks, which are kept so that a classifier's
            columns keep their meaning. If it is None, they are chosen here.

    Returns:
        The totals, and the landmarks' ids as "landmarks".
    """
    candidates = exchange.round(_send_own_mixes)["landmarks"]["rows"]
    if landmarks is None:
        landmarks = as_array(candidates["user_id"])
    for own_fraction in OWN_FRACTIONS:
        exchange.round(partial(blend_mixes, own_fraction=own_fraction, volumes=volumes))
    step = partial(
        weigh_lifts,
        volumes=volumes,
        layout=layout,
        max_weights=max_weights,
        landmarks=landmark_keys(landmarks),
    )
    return exchange.round(step) | {"landmarks": landmarks}


def weigh_by_membership(
    exchange: Exchange, sizes: Ints, layout: NodeLayout, size_exponent: float
) -> Totals:
    """Give each user the paper's weights, over the dimensions that any of their edges is in.

    A weight is the dimension's size to the power of -`size_exponent`, and a user's sum to 1.
    """
    scales = np.maximum(sizes, 1) ** -float(size_exponent)
    return exchange.round(partial(_weigh_memberships, scales=scales, layout=layout))


def mixes_from_counts(state: pa.Array) -> pa.Array:
    """Return the mix of each user's own edges, from the counts that `partition.finalise` kept."""
    counts = Ragged.from_binary(state, SPARSE_ENTRY)
    # Blending quantises writable rows, and numba would compile the kernel again for read-only ones.
    writable_counts = Ragged(counts.indptr, np.require(counts.data, requirements="W"))
    return propagation.to_mixes(writable_counts).to_binary()


def blend_mixes(block: Block, inbox: Inbox, own_fraction: float, volumes: Ints) -> StepResult:
    """Run one round of blending. Messages are the current mixes, and state those of own edges."""
    mixes = Ragged.from_binary(inbox.messages, MIX_ENTRY)
    own_mixes = Ragged.from_binary(inbox.state, MIX_ENTRY)
    blended = propagation.blend(block, mixes, own_mixes, own_fraction, volumes)
    return StepResult(messages=blended.to_binary(), state=inbox.state)


def weigh_lifts(
    block: Block, inbox: Inbox, volumes: Ints, layout: NodeLayout, max_weights: int, landmarks: Keys
) -> StepResult:
    """Run the last round of the default weights, which turns neighbours' mixes into profiles."""
    mixes = Ragged.from_binary(inbox.messages, MIX_ENTRY)
    width = max(max_weights // layout.n_sides, 1)
    # One neighbour's large share is _LARGE_SHARE_RATIO / MIX_WIDTH. It counts for 1 / degree in the
    # mean, and a typical base rate is 1 / k.
    chance_lifts = _LARGE_SHARE_RATIO * layout.k / MIX_WIDTH / block.degrees[block.own]

    def weigh_range(start: int, stop: int) -> Ragged:
        lifts = propagation.top_lifts(block, start, stop, mixes, volumes, width)
        indptr, data = _lifts_to_weights(lifts.indptr, lifts.data, width, chance_lifts[start:stop])
        return Ragged(indptr, data)

    weight_chunks = map_row_ranges(weigh_range, block.indptr)
    return _output_profiles(block, layout, weight_chunks, landmarks, inbox.messages[block.own])


def _send_own_mixes(block: Block, inbox: Inbox) -> StepResult:
    """Send and keep the mix of each user's own edges, and report the candidates for landmarks."""
    mixes = mixes_from_counts(inbox.state)
    return StepResult(messages=mixes, state=mixes, totals={"landmarks": landmark_candidates(block)})


def _weigh_memberships(
    block: Block, inbox: Inbox, scales: Floats, layout: NodeLayout
) -> StepResult:
    """Output profiles in which a user's weights are their dimensions' `scales`, normalised."""
    counts = Ragged.from_binary(inbox.state, SPARSE_ENTRY)
    users = counts.row_indices
    data = counts.data.copy()
    values = scales[data["dimension"]]
    row_sums = np.bincount(users, weights=values)
    data["value"] = values / row_sums[users]

    no_landmarks = np.empty(0, np.uint64)
    no_mixes = pa.nulls(block.size, pa.large_binary())
    return _output_profiles(block, layout, [Ragged(counts.indptr, data)], no_landmarks, no_mixes)


def _output_profiles(
    block: Block, layout: NodeLayout, weight_chunks: list[Ragged], landmarks: Keys, mixes: pa.Array
) -> StepResult:
    """Build the block's profiles and totals, from the weights of consecutive ranges of its users.

    The weights are the largest thing that a block holds, so their chunks are never concatenated.
    """
    codes = layout.codes(block)
    weighed: Ints = np.zeros(layout.n_dimensions, np.int64)
    start = 0
    for chunk in weight_chunks:
        stop = start + len(chunk.lengths)
        weighed = weighed + layout.count_users(chunk, codes[start:stop])
        layout.relabel(chunk, codes[start:stop])
        start = stop

    degrees = block.degrees[block.own]
    profiles = {
        "user_id": block.ids[block.own],
        "degree": degrees,
        "weights": pa.chunked_array(chunk.to_binary() for chunk in weight_chunks),
        "ties": landmark_ties(block, landmarks).to_binary(),
        "mix": mixes,
    }
    log_degree_powers = np.log(degrees)[:, None] ** [1, 2]
    rounded_powers = np.rint(log_degree_powers * LOG_DEGREE_FIXED_POINT).astype(np.int64)
    totals = {"weighed": weighed, "log_degrees": rounded_powers.sum(axis=0)}
    return StepResult(totals=totals, tables={"profiles": pa.table(profiles)})


@kernel
def _lifts_to_weights(
    indptr: Ints, data: Array, width: int, chance_lifts: Floats
) -> tuple[Ints, Array]:
    """Turn each row of lifts into weights: log(lift / floor) where positive, at unit length.

    The floor is normally 1, the lift of a dimension that is as common here as anywhere. But with
    many dimensions and few edges, a single neighbour causes large lifts by chance, and these fill
    the row. So a full row has the floor c^_CHANCE_EXPONENT if that is more than 1, where c is the
    smaller of the user's chance lift and the row's least lift. No floor is above half of the row's
    largest lift, so that no row ends up empty.

    Args:
        indptr: int64 (n_rows + 1,). Where each row of lifts starts.
        data: SPARSE_ENTRY (indptr[-1],). The lifts, which are overwritten with the weights.
        width: The length of a full row.
        chance_lifts: float64 (n_rows,). The lift that one neighbour could cause for each user.

    Returns:
        out_indptr: int64 (n_rows + 1,). Where each row of weights starts.
        The front of `data`, SPARSE_ENTRY (out_indptr[-1],), which holds the weights.
    """
    out_indptr = np.zeros(len(indptr), np.int64)
    n_written = 0
    for user in range(len(indptr) - 1):
        row = data[indptr[user] : indptr[user + 1]]
        min_lift = np.float32(np.inf)
        max_lift = np.float32(0)
        for item in row:
            min_lift = min(min_lift, item["value"])
            max_lift = max(max_lift, item["value"])

        chance_floor = 1.0
        if len(row) == width:
            chance_floor = min(float(min_lift), chance_lifts[user]) ** _CHANCE_EXPONENT
        floor = np.float32(min(max(chance_floor, 1.0), float(max_lift) / 2))

        # Rows only shrink, so writing never overtakes reading.
        squared_length = np.float32(0)
        for item in row:
            ratio = item["value"] / floor
            if ratio > 1:
                weight = np.log(ratio)
                data[n_written]["dimension"] = item["dimension"]
                data[n_written]["value"] = weight
                n_written += 1
                squared_length += weight**2
        for i in range(out_indptr[user], n_written):
            data[i]["value"] /= np.sqrt(squared_length)
        out_indptr[user + 1] = n_written
    return out_indptr, data[:n_written]
