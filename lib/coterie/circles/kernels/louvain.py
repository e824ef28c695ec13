"""Louvain's modularity clustering (Blondel et al. 2008), for many small graphs at once.

Louvain moves each node to the neighbouring community that raises modularity most, merges each
community into one node, and repeats on the merged graph until nothing merges.

Nodes are visited in order, a tie goes to a node's current community or else to the lowest label,
and weights are whole numbers. So the result does not depend on the order of a node's edges.
"""

import numpy as np

from coterie.arrays.threads import kernel
from coterie.arrays.types import Floats, Ints

_MAX_SWEEPS = 8
"""The most passes over the nodes between merges. Raising it costs time only on unsettled graphs."""


@kernel
def find_communities(
    offsets: Ints, indptr: Ints, indices: Ints, weights: Ints, resolutions: Floats
) -> Ints:
    """Split each of several undirected graphs, stored side by side in CSR form, into communities.

    Args:
        offsets: int64 [n_graphs + 1], each graph's first node.
        indptr: int64 [n_nodes + 1], where each node's edges start.
        indices: int32 [n_entries], the other ends, numbered across all graphs. Each edge is
            listed at both of its ends.
        weights: int32 [n_entries], all positive.
        resolutions: float64 [n_graphs]. Higher gives smaller communities; 1 is plain modularity.

    Returns:
        int32 [n_nodes], each node's community, numbered from 0 in each graph. No argument is
        written.
    """
    labels = np.empty(offsets[-1], np.int32)
    for graph in range(len(offsets) - 1):
        start = offsets[graph]
        stop = offsets[graph + 1]
        entries = slice(indptr[start], indptr[stop])
        labels[start:stop] = _cluster_graph(
            indptr[start : stop + 1] - indptr[start],
            indices[entries] - np.int32(start),
            weights[entries],
            resolutions[graph],
        )
    return labels


@kernel
def _cluster_graph(indptr: Ints, indices: Ints, weights: Ints, resolution: float) -> Ints:
    """Run Louvain on one graph, and return each node's community as int32 [n_nodes].

    `indptr` is int64 [n_nodes + 1]; `indices` and `weights` are int32 [n_entries]. None is written.
    """
    labels = np.arange(len(indptr) - 1).astype(np.int32)
    level = (indptr, indices, weights)
    n_nodes = len(labels)
    while True:
        singletons = np.arange(n_nodes).astype(np.int32)
        level_labels, n_communities = _move_nodes(*level, singletons, resolution)
        if n_communities == n_nodes:
            break
        labels[:] = level_labels[labels]
        level = _merge_communities(*level, level_labels, n_communities)
        n_nodes = n_communities
    # Beyond the paper: nodes that were merged too early get one more chance to move.
    refined_labels, _ = _move_nodes(indptr, indices, weights, labels, resolution)
    return refined_labels


@kernel
def _move_nodes(
    indptr: Ints, indices: Ints, weights: Ints, labels: Ints, resolution: float
) -> tuple[Ints, int]:
    """Move each node to the neighbouring community that gains most modularity, in several sweeps.

    Up to a constant factor, a node gains the weight of its edges into the community, less the
    weight expected by chance: resolution × its strength × the community's volume ÷ the graph's
    volume. A strength is a node's summed weights, and a volume is a sum of strengths.

    Args:
        indptr: int64 [n_nodes + 1].
        indices, weights: int32 [n_entries].
        labels: int32 [n_nodes], the communities to start from, each under n_nodes. Overwritten.
        resolution: as in `find_communities`.

    Returns:
        New labels, int32 [n_nodes], numbered from 0 without gaps, and the number of communities.
    """
    n_nodes = len(indptr) - 1
    strengths = np.zeros(n_nodes, np.int64)
    volumes = np.zeros(n_nodes, np.int64)
    for node in range(n_nodes):
        strengths[node] = weights[indptr[node] : indptr[node + 1]].sum()
        volumes[labels[node]] += strengths[node]
    chance_scale = resolution / max(int(strengths.sum()), 1)

    weight_to = np.zeros(n_nodes, np.int32)  # from the current node, by community
    adjacent = np.empty(n_nodes + 1, np.uint32)  # the communities where `weight_to` is not 0
    needs_visit = strengths > 0
    for _ in range(_MAX_SWEEPS):
        for node in range(n_nodes):
            if not needs_visit[node]:
                continue
            # Indices are unsigned, so that numba emits no check for negative ones.
            entries = range(np.uint64(indptr[node]), np.uint64(indptr[node + 1]))
            n_adjacent = np.uint64(0)
            for entry in entries:
                if indices[entry] != node:
                    label = np.uint32(labels[np.uint32(indices[entry])])
                    # A branch-free append: always write, and advance only for a new community.
                    adjacent[n_adjacent] = label
                    n_adjacent += np.uint64(weight_to[label] == 0)
                    weight_to[label] += weights[entry]

            # Take the node out of its community, and put it into the best, which may be the same.
            current = labels[node]
            chance_per_volume = chance_scale * strengths[node]
            volumes[current] -= strengths[node]
            best = current
            best_gain = weight_to[current] - chance_per_volume * volumes[current]
            for label in adjacent[:n_adjacent]:
                gain = weight_to[label] - chance_per_volume * volumes[label]
                weight_to[label] = 0
                # A tie goes to the current community, or else to the lowest label.
                wins_tie = gain == best_gain and label < best and best != current
                if label != current and (gain > best_gain or wins_tie):
                    best = label
                    best_gain = gain
            volumes[best] += strengths[node]

            if best != current:
                labels[node] = best
                # Only the neighbours outside its new community have a new reason to move.
                for entry in entries:
                    neighbour = np.uint32(indices[entry])
                    needs_visit[neighbour] |= labels[neighbour] != best
            needs_visit[node] = False
    return _renumber(labels)


@kernel
def _renumber(labels: Ints) -> tuple[Ints, int]:
    """Renumber int32 [n_nodes] labels from 0 to k - 1, in their order. Return a copy, and k."""
    is_used = np.zeros(len(labels), np.int32)
    is_used[labels] = 1
    new_labels = (np.cumsum(is_used) - 1).astype(np.int32)
    return new_labels[labels], int(is_used.sum())


@kernel
def _merge_communities(
    indptr: Ints, indices: Ints, weights: Ints, labels: Ints, n_communities: int
) -> tuple[Ints, Ints, Ints]:
    """Build the graph whose nodes are the communities. Edges inside one become its self-loop.

    `indptr` is int64 [n_nodes + 1], `indices` and `weights` are int32 [n_entries], and `labels` is
    int32 [n_nodes]. None is written. Returns the new `indptr`, `indices` and `weights`, in the same
    dtypes.
    """
    # A linked list of each community's nodes, ended by -1, groups them without a sort.
    first_node = np.full(n_communities, -1, np.int32)
    next_node = np.empty(len(labels), np.int32)
    for node in range(len(labels)):
        next_node[node] = first_node[labels[node]]
        first_node[labels[node]] = node

    capacity = min(len(indices), n_communities * n_communities) + 1
    merged_indptr = np.zeros(n_communities + 1, np.int64)
    merged_indices = np.empty(capacity, np.int32)
    merged_weights = np.empty(capacity, np.int32)
    weight_to = np.zeros(n_communities, np.int32)  # from the current community
    n_merged = 0
    for community in range(n_communities):
        node = first_node[community]
        while node >= 0:
            # Unsigned indices and a branch-free append, as in `_move_nodes`.
            for entry in range(np.uint64(indptr[node]), np.uint64(indptr[node + 1])):
                other = np.uint32(labels[np.uint32(indices[entry])])
                merged_indices[n_merged] = other
                n_merged += weight_to[other] == 0
                weight_to[other] += weights[entry]
            node = next_node[node]
        for merged in range(merged_indptr[community], n_merged):
            merged_weights[merged] = weight_to[merged_indices[merged]]
            weight_to[merged_indices[merged]] = 0
        merged_indptr[community + 1] = n_merged
    return merged_indptr, merged_indices[:n_merged], merged_weights[:n_merged]
