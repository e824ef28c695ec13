"""How much each tag counts when circles are found, beside a link between two friends.

Tags help where links are few, and mislead where they cut across the links. So each ego's tags are
checked against that ego's links, and together they may weigh only so much.
"""

import numpy as np

from coterie.arrays.threads import kernel
from coterie.arrays.types import Ints
from coterie.circles.kernels.networks import EgoNetworks

LINK_WEIGHT = 64
"""The weight of a link between friends. Louvain needs whole numbers, so tags count in 64ths."""

RARE_TAG_WEIGHT = 32
"""The weight between a rare tag and an owner. Higher lets tags overrule links more often."""

COMMON_TAG_WEIGHT = 8
"""The same for a common tag, which at a higher weight would merge unrelated circles."""

MAX_WEIGHT_PER_FRIEND = 48
"""Where a friend's tags weigh more than this on average, all of the ego's are scaled down."""

MAX_RARE_TAG_SHARE = 0.15
"""A tag is rare if at most this share of the friends own it. Higher favours broader circles."""

MAX_TAG_SHARE = 0.5
"""A tag that a larger share of the friends own describes the network, not a circle in it."""

MIN_TAG_OWNERS = 3
"""A tag with fewer owners is left out. Lower adds many nodes, and ties friends by coincidence."""

MIN_COHESION = 1.3
"""A tag's owners must be linked this many times as often as their degrees would make them."""


def weigh_tags(networks: EgoNetworks, n_owners: Ints) -> Ints:
    """Return the weight between each tag and an owner, int64 [n_columns]; 0 leaves the tag out.

    A column is one tag in one ego's network, and `n_owners` counts the friends who own it.
    """
    friends = networks.friends
    tags = networks.tags
    column_egos = tags.keys.row_indices
    shares = n_owners / friends.lengths[column_egos]
    weights = np.where(shares <= MAX_RARE_TAG_SHARE, RARE_TAG_WEIGHT, COMMON_TAG_WEIGHT)
    weights *= (n_owners >= MIN_TAG_OWNERS) & (shares <= MAX_TAG_SHARE)
    if not weights.any():
        return weights

    owned = tags.by_friend.where(weights[tags.by_friend.data] > 0)
    degrees = networks.links.lengths[owned.row_indices].astype(np.float64)
    volumes = np.bincount(owned.data, degrees, tags.n_columns)
    squares = np.bincount(owned.data, degrees**2, tags.n_columns)
    ego_volumes = np.diff(networks.links.indptr[friends.indptr])
    expected = (volumes**2 - squares) / np.maximum(ego_volumes, 1)[column_egos]
    # The 1 gives the benefit of the doubt where chance would make hardly any link.
    weights *= _count_owner_links(*owned, *networks.links, tags.n_columns) + 1 >= (
        MIN_COHESION * expected
    )

    totals = np.bincount(column_egos, weights * n_owners, len(networks.egos))
    scales = np.minimum(MAX_WEIGHT_PER_FRIEND * friends.lengths / np.maximum(totals, 1), 1)
    return np.rint(weights * scales[column_egos]).astype(np.int64)


@kernel
def _count_owner_links(
    tag_indptr: Ints, tag_columns: Ints, link_indptr: Ints, link_indices: Ints, n_columns: int
) -> Ints:
    """Count the links between each tag's owners, at both of their ends. It writes no argument.

    Args:
        tag_indptr: int64 [n_friends + 1], where each friend's part of `tag_columns` starts.
        tag_columns: int32, the friends' tags, each under `n_columns`.
        link_indptr: int64 [n_friends + 1], where each friend's links start.
        link_indices: int32, the friends at the other ends of those links.
        n_columns: the number of tags in all the networks.

    Returns:
        int64 [n_columns].
    """
    counts = np.zeros(n_columns, np.int64)
    last_owner = np.full(n_columns, -1, np.int32)
    for friend in range(len(tag_indptr) - 1):
        if tag_indptr[friend] == tag_indptr[friend + 1]:
            continue
        for entry in range(tag_indptr[friend], tag_indptr[friend + 1]):
            last_owner[tag_columns[entry]] = friend
        for link in range(link_indptr[friend], link_indptr[friend + 1]):
            other = link_indices[link]
            if other < friend:
                for entry in range(tag_indptr[other], tag_indptr[other + 1]):
                    column = np.uint32(tag_columns[entry])
                    counts[column] += 2 * (last_owner[column] == friend)
    return counts
