"""Finding overlapping circles in ego networks.

1. Each ego gets a weighted graph. Its nodes are the friends and the tags that `tag_weights` keeps;
   its edges join friends who are linked, and each tag with its owners.
2. Louvain splits that graph into disjoint communities, at a resolution that suits the network.
3. A friend's *affinity* to a community is the weight of their edges into it. Friends with far less
   affinity than the community's mean leave it, and outsiders with nearly as much join it too.

The communities that still have enough members are the circles. So circles overlap, and some
friends are in none.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from coterie.arrays.ragged import Ragged, indptr_from_lengths, rank_within_group
from coterie.arrays.threads import kernel
from coterie.arrays.types import Bools, Floats, Ints
from coterie.circles.kernels import louvain
from coterie.circles.kernels.circles import Circles
from coterie.circles.kernels.networks import EgoNetworks, indicator_matrix
from coterie.circles.kernels.tag_weights import LINK_WEIGHT, weigh_tags

TYPICAL_RESOLUTION = 0.72
"""Louvain's resolution in a typical network. Higher makes smaller circles; 1 is modularity."""

TYPICAL_CROWDING = 0.15
"""A network's crowding is the share of its friends whom the friend at the end of a link knows."""

CROWDING_EXPONENT = 0.3
RESOLUTION_RANGE = (0.35, 0.95)
"""In a crowded network groups touch each other more, and it takes a higher resolution to part them.
The resolution grows with this power of the crowding, within this range. Above 1, it would shatter a
network that is a single clique."""

MIN_AFFINITY_TO_STAY = 1 / 4
"""As a share of the community's mean. Higher makes tighter circles, and leaves more friends out."""

MIN_AFFINITY_TO_JOIN = 3 / 4
"""As a share of the community's mean. Lower makes circles overlap more."""


class _Graphs(NamedTuple):
    """One graph for each ego, side by side in CSR form. An ego's friends precede their tags."""

    offsets: Ints  # int64 [n_egos + 1], each ego's first node
    indptr: Ints  # int64 [n_nodes + 1]
    indices: Ints  # int32 [n_entries], with each edge at both of its ends
    weights: Ints  # int32 [n_entries]


def discover_circles(networks: EgoNetworks, min_size: int) -> Circles:
    """Find each ego's circles of at least `min_size` members, numbered from the largest."""
    graphs = _build_graphs(networks)
    labels = louvain.find_communities(*graphs, choose_resolutions(networks))
    community_index, friend_index = _assign_members(
        networks.friends.indptr, *graphs, labels, min_size
    )
    sizes = np.bincount(community_index, minlength=len(labels))
    by_community = np.argsort(community_index, kind="stable")
    members = Ragged(indptr_from_lengths(sizes), friend_index[by_community])

    communities = np.flatnonzero(sizes >= min_size)
    ego_index = np.searchsorted(graphs.offsets, communities, "right") - 1
    # This only reorders each ego's own communities, so `ego_index` still lines up with them.
    communities = communities[np.lexsort((-sizes[communities], ego_index))]
    return Circles(
        ego_index=ego_index,
        membership=indicator_matrix(members.take(communities), networks.n_friends),
        sizes=sizes[communities],
        ids=pa.array(rank_within_group(ego_index)),
    )


def choose_resolutions(networks: EgoNetworks) -> Floats:
    """Return the resolution for each ego's network, as float64 [n_egos]."""
    degrees = networks.links.lengths
    egos = networks.friends.row_indices
    n_egos = len(networks.egos)
    volumes = np.bincount(egos, degrees, n_egos) * networks.friends.lengths
    crowding = np.bincount(egos, degrees**2, n_egos) / np.maximum(volumes, 1)
    resolutions = TYPICAL_RESOLUTION * (crowding / TYPICAL_CROWDING) ** CROWDING_EXPONENT
    return np.asarray(np.where(volumes > 0, resolutions, 1).clip(*RESOLUTION_RANGE))


def _build_graphs(networks: EgoNetworks) -> _Graphs:
    """Weigh the tags, and join them with the links in one graph."""
    friends = networks.friends
    links = networks.links
    tags = networks.tags

    n_owners = np.bincount(tags.by_friend.data, minlength=tags.n_columns)
    tag_weights = weigh_tags(networks, n_owners)
    is_used = tag_weights > 0

    offsets, indptr, tag_nodes = _number_nodes(
        friends.indptr, links.indptr, *tags.by_friend, tags.keys.indptr, is_used, n_owners
    )
    indices, weights = _fill_edges(
        friends.indptr, *links, *tags.by_friend, is_used, tag_weights, tag_nodes, offsets, indptr
    )
    return _Graphs(offsets, indptr, indices, weights)


@kernel
def _number_nodes(
    friend_indptr: Ints,
    link_indptr: Ints,
    tag_indptr: Ints,
    tag_columns: Ints,
    column_indptr: Ints,
    is_used: Bools,
    n_owners: Ints,
) -> tuple[Ints, Ints, Ints]:
    """Number each ego's friends and then their used tags as nodes, and count the nodes' edges.

    Args:
        friend_indptr: int64 [n_egos + 1], where each ego's friends start.
        link_indptr: int64 [n_friends + 1], where each friend's links start.
        tag_indptr: int64 [n_friends + 1], where each friend's part of `tag_columns` starts.
        tag_columns: int32, the friends' tags. Each (ego, tag) has its own column.
        column_indptr: int64 [n_egos + 1], where each ego's columns start.
        is_used: bool [n_columns], whether the tag becomes a node.
        n_owners: int64 [n_columns], the friends who own the tag.

    Returns:
        `offsets` and `indptr` of `_Graphs`, and `tag_nodes`, int32 [n_columns], which is undefined
        for unused tags. No argument is written.
    """
    offsets = np.zeros(len(friend_indptr), np.int64)
    indptr = np.zeros(friend_indptr[-1] + is_used.sum() + 1, np.int64)
    tag_nodes = np.empty(len(is_used), np.int32)
    node = 0
    for ego in range(len(friend_indptr) - 1):
        for friend in range(friend_indptr[ego], friend_indptr[ego + 1]):
            degree = link_indptr[friend + 1] - link_indptr[friend]
            for column in tag_columns[tag_indptr[friend] : tag_indptr[friend + 1]]:
                degree += is_used[column]
            indptr[node + 1] = indptr[node] + degree
            node += 1
        for column in range(column_indptr[ego], column_indptr[ego + 1]):
            if is_used[column]:
                tag_nodes[column] = node
                indptr[node + 1] = indptr[node] + n_owners[column]
                node += 1
        offsets[ego + 1] = node
    return offsets, indptr, tag_nodes


@kernel
def _fill_edges(
    friend_indptr: Ints,
    link_indptr: Ints,
    link_indices: Ints,
    tag_indptr: Ints,
    tag_columns: Ints,
    is_used: Bools,
    tag_weights: Ints,
    tag_nodes: Ints,
    offsets: Ints,
    indptr: Ints,
) -> tuple[Ints, Ints]:
    """List the edges of the graphs that `_number_nodes` laid out.

    `_number_nodes` describes the arguments, as its own or as its results, except for two:
    `link_indices`, int32, the friends whom each friend is linked to, and `tag_weights`, int64
    [n_columns]. None is written. Returns `indices` and `weights` of `_Graphs`.
    """
    indices = np.empty(indptr[-1], np.int32)
    weights = np.full(indptr[-1], LINK_WEIGHT, np.int32)
    next_entry = indptr.copy()  # a tag's row is filled one owner at a time
    for ego in range(len(friend_indptr) - 1):
        friend_to_node = offsets[ego] - friend_indptr[ego]
        for friend in range(friend_indptr[ego], friend_indptr[ego + 1]):
            node = friend + friend_to_node
            entry = indptr[node]
            neighbours = link_indices[link_indptr[friend] : link_indptr[friend + 1]]
            for link in range(len(neighbours)):
                indices[entry + link] = neighbours[link] + friend_to_node
            entry += len(neighbours)

            for column in tag_columns[tag_indptr[friend] : tag_indptr[friend + 1]]:
                if is_used[column]:
                    tag_node = tag_nodes[column]
                    indices[entry] = tag_node
                    weights[entry] = tag_weights[column]
                    entry += 1
                    tag_entry = next_entry[tag_node]
                    indices[tag_entry] = node
                    weights[tag_entry] = tag_weights[column]
                    next_entry[tag_node] += 1
    return indices, weights


@kernel
def _assign_members(
    friend_indptr: Ints,
    offsets: Ints,
    indptr: Ints,
    indices: Ints,
    weights: Ints,
    labels: Ints,
    min_size: int,
) -> tuple[Ints, Ints]:
    """Turn disjoint communities into overlapping ones, by each friend's affinity to them.

    Args:
        friend_indptr: int64 [n_egos + 1], where each ego's friends start.
        offsets, indptr, indices, weights: the fields of `_Graphs`.
        labels: int32 [n_nodes], each node's community, numbered from 0 in each graph.
        min_size: a community in which Louvain put fewer friends gets no members.

    Returns:
        Two int32 [n_memberships] arrays: the community, numbered as its graph's offset plus its
        label, and the friend. They are ordered by friend. No argument is written.
    """
    # Candidate pairs. Each ego's are appended after the accepted ones, then filtered in place.
    communities = np.empty(len(indices) + 1, np.int32)
    friends = np.empty(len(indices) + 1, np.int32)
    affinities = np.empty(len(indices) + 1, np.int32)
    n_accepted = 0

    affinity_to = np.zeros(len(labels), np.int32)  # of the current friend, by community
    sizes = np.zeros(len(labels), np.int32)  # Louvain's friends in each community
    total_affinity = np.zeros(len(labels))  # of those friends to that community

    for ego in range(len(offsets) - 1):
        offset = offsets[ego]
        friend_to_node = offset - friend_indptr[ego]
        n_pairs = n_accepted
        for friend in range(friend_indptr[ego], friend_indptr[ego + 1]):
            node = friend + friend_to_node
            first_pair = n_pairs
            # Indices are unsigned, so that numba emits no check for negative ones.
            for entry in range(np.uint64(indptr[node]), np.uint64(indptr[node + 1])):
                adjacent = np.uint64(offset + labels[np.uint32(indices[entry])])
                # A branch-free append: always write, and advance only for a new community.
                communities[n_pairs] = adjacent
                n_pairs += affinity_to[adjacent] == 0
                affinity_to[adjacent] += weights[entry]
            home = offset + labels[node]
            total_affinity[home] += affinity_to[home]
            sizes[home] += 1
            for pair in range(first_pair, n_pairs):
                friends[pair] = friend
                affinities[pair] = affinity_to[communities[pair]]
                affinity_to[communities[pair]] = 0

        for pair in range(n_accepted, n_pairs):
            community = communities[pair]
            member = friends[pair]
            is_home = community == offset + labels[member + friend_to_node]
            min_share = MIN_AFFINITY_TO_STAY if is_home else MIN_AFFINITY_TO_JOIN
            size = sizes[community]
            is_close = affinities[pair] * size >= min_share * total_affinity[community]
            if size >= min_size and is_close:
                communities[n_accepted] = community
                friends[n_accepted] = member
                n_accepted += 1
    return communities[:n_accepted], friends[:n_accepted]
