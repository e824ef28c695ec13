"""The tagger: a linear regression that scores a tag as a circle's name, and picks the best."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from coterie.arrays.ragged import Ragged, indptr_from_lengths, rank_within_group
from coterie.arrays.threads import kernel
from coterie.arrays.types import Bools, Floats, Ints, Keys
from coterie.circles.kernels.candidates import Candidates, count_tags
from coterie.circles.kernels.circles import Circles, id_columns
from coterie.circles.kernels.networks import EgoNetworks
from coterie.circles.kernels.tag_features import TagCounts

PRETRAINED_COEFFICIENTS = (
    -0.002847,  # intercept
    0.08194,  # share
    0.0009471,  # closeness
    -0.3067,  # tf
    -0.006005,  # idf
    0.5378,  # tf_idf
    -0.02136,  # one_owner
    0.0108,  # one_circle
    0.009062,  # may_name
    0.1081,  # phi
    -0.09222,  # spread
    0.3394,  # match
)
"""The tagger for social dimensions, and for graphs with too few circles to learn from.

It was fitted on McAuley and Leskovec's Facebook and Twitter networks, and
`benchmarks/circles.py DATA coefficients` prints it.
"""

_MIN_TAGS_TO_LEAD_FROM = 10
"""A circle's first tag is one of this many best, however few are published."""

_MIN_LEAD_SHARE = 0.5
"""It needs this share of their best score. With less, a tag that is chance could lead."""


def name_circles(
    networks: EgoNetworks,
    circles: Circles,
    coefficients: Floats,
    min_owners: int,
    tags_per_circle: int,
) -> pa.Table:
    """Return each circle's best tags, as rows of ego, circle, the tag's key, score, rank, share."""
    candidates = count_tags(networks, circles, min_owners)
    scores = score_tags(candidates.counts, coefficients)
    best, scores = choose_names(networks, candidates, scores, tags_per_circle)
    circle_index = best.row_indices
    tag_columns = {
        "key": networks.tags.keys.data[candidates.columns[best.data]].view(np.int64),
        "score": scores,
        "rank": np.arange(len(circle_index)) - best.indptr[circle_index] + 1,
        "share": candidates.counts.share[best.data],
    }
    return pa.table(id_columns(networks, circles, circle_index) | tag_columns)


def score_tags(counts: TagCounts, coefficients: Sequence[float] | Floats) -> Floats:
    """Score each pair of a circle and a tag; a higher score means a better name.

    `coefficients` holds the intercept and then one for each feature. Each is a number, or an array
    with an element for each pair.
    """
    scores = np.zeros(len(counts.n_owners)) + coefficients[0]
    # A matrix product would round differently depending on which rows share a batch.
    for coefficient, feature in zip(coefficients[1:], counts.features(), strict=True):
        scores += coefficient * feature
    return scores


def score_batches(
    batches: Iterable[pa.RecordBatch], coefficients: Sequence[float]
) -> Iterator[pa.RecordBatch]:
    """Score counts that Spark made: replace the columns of `TagCounts` with a column `score`.

    The rows of tags that tell nothing are dropped.
    """
    names = list(TagCounts._fields)
    for batch in batches:
        counts = TagCounts(*(batch[name].to_numpy(zero_copy_only=False) for name in names))
        scores = pa.array(score_tags(counts, coefficients))
        yield batch.drop_columns(names).append_column("score", scores).filter(counts.is_telling)


def choose_names(
    networks: EgoNetworks, candidates: Candidates, scores: Floats, tags_per_circle: int
) -> tuple[Ragged, Floats]:
    """List the candidates that name each circle, best first, and their final scores.

    Only tags that set a circle apart from the ego's other friends name it. No two of an ego's
    circles start with the same tag, unless one of them has no other that is nearly as good.
    """
    counts = candidates.counts
    n_kept = max(tags_per_circle, _MIN_TAGS_TO_LEAD_FROM)
    best = best_candidates(networks, candidates, scores, n_kept, counts.is_telling)
    circle_index = best.row_indices
    columns = candidates.columns[best.data]
    scores = scores[best.data]

    # Circles are numbered by ego, size or id, so ties do not depend on how egos are batched.
    by_score = np.argsort(-scores, kind="stable")
    may_lead = scores >= _MIN_LEAD_SHARE * scores[best.indptr[circle_index]]
    leads = _assign_leads(by_score[may_lead[by_score]], circle_index, columns, len(best.indptr) - 1)
    has_lead = leads[circle_index] >= 0
    is_lead = np.arange(len(scores)) == leads[circle_index]
    # A tag that leads another circle may stay, but not above this circle's own lead.
    scores = np.where(has_lead, np.minimum(scores, scores[leads[circle_index]]), scores)
    order = np.argsort(2 * circle_index.astype(np.int64) + ~is_lead, kind="stable")
    is_kept = rank_within_group(circle_index) < tags_per_circle
    return Ragged(best.indptr, best.data[order]).where(is_kept), scores[order][is_kept]


def best_candidates(
    networks: EgoNetworks,
    candidates: Candidates,
    scores: Floats,
    tags_per_circle: int,
    is_allowed: Bools | bool = True,
) -> Ragged:
    """List, for each circle, the indices of the best candidates that may name it, best first.

    The result has no rows for the circles after the last one that has a candidate.
    """
    indptr = indptr_from_lengths(np.bincount(candidates.circle_index))
    tag_keys = networks.tags.keys.data[candidates.columns]
    may_name = candidates.counts.may_name & is_allowed
    return Ragged(*_top_k(indptr, scores, tag_keys, may_name, tags_per_circle))


@kernel
def _assign_leads(order: Ints, circle_index: Ints, columns: Ints, n_circles: int) -> Ints:
    """Give each circle the first entry, in `order`, whose tag does not lead another circle yet.

    `order` is int64, `columns` is int64 [n_entries] and `circle_index` is int32 [n_entries]. None
    is written. Returns int64 [n_circles]: each circle's entry, or -1.
    """
    leads = np.full(n_circles, -1)
    is_taken = np.zeros(columns.max() + 1 if len(columns) else 0, np.bool_)
    for entry in order:
        if leads[circle_index[entry]] < 0 and not is_taken[columns[entry]]:
            leads[circle_index[entry]] = entry
            is_taken[columns[entry]] = True
    return leads


@kernel
def _top_k(indptr: Ints, scores: Floats, keys: Keys, allowed: Bools, k: int) -> tuple[Ints, Ints]:
    """Select each row's `k` allowed entries with the highest (score, key), by insertion sort.

    Args:
        indptr: int64 [n_rows + 1], where each row's entries start.
        scores: float64 [n_entries].
        keys: uint64 [n_entries], which break ties whatever the order of the entries.
        allowed: bool [n_entries].
        k: the most entries to select in a row.

    Returns:
        `top_indptr`, int64 [n_rows + 1], and `top`, int64, with each row's selected entries from
        the best. No argument is written.
    """
    top_indptr = np.zeros(len(indptr), np.int64)
    top = np.empty(len(scores) + 1, np.int64)
    for row in range(len(indptr) - 1):
        start = top_indptr[row]
        stop = start
        for entry in range(indptr[row], indptr[row + 1]):
            if not allowed[entry]:
                continue
            # Shift the worse entries right. In a full row, the worst lands past `stop` and is lost.
            sort_key = (scores[entry], keys[entry])
            slot = stop
            while slot > start and sort_key > (scores[top[slot - 1]], keys[top[slot - 1]]):
                top[slot] = top[slot - 1]
                slot -= 1
            top[slot] = entry
            stop = min(stop + 1, start + k)
        top_indptr[row + 1] = stop
    return top_indptr, top[: top_indptr[-1]]
