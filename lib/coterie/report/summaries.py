"""Collecting the small summaries that the report is drawn from.

Every one is bounded by a constant below. Raising a constant shows more, and makes the page larger
and slower to draw.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from coterie.arrays.types import Floats
from coterie.classify.kernels.model import Classifier
from coterie.report.circles import best_tags
from coterie.report.contents import Contents
from coterie.report.dimensions import StoredDimensions, dimension_coefficients
from coterie.report.kernels.layout import layout_dimensions
from coterie.report.text import Row
from coterie.tables.digests import id_digests
from coterie.tables.rows import OneOf, Rows, Sample

MAX_LISTED_DIMENSIONS = 3000
MAX_MAPPED_DIMENSIONS = 400
MAP_SAMPLE_USERS = 30_000  # more steady the distances on the map, but must fit in memory

N_EGOS = 3
EGO_SAMPLE_ROWS = 200_000  # the egos are chosen among about this many rows of `circles`
MAX_MEMBERSHIPS_PER_EGO = 120
MAX_CIRCLES_PER_EGO = 8  # the plots have this many colours
PREFERRED_CIRCLES_PER_EGO = 3  # an ego with fewer is drawn only for want of others
TAGS_PER_CIRCLE = 2
EDGES_PER_EGO = 1500  # on average; the egos share one limit

MAX_METRIC_ROWS = 5000
MAX_RECENT_RUNS = 200


class EgoNetwork(NamedTuple):
    """The circles of one user, the ego, and the edges among their members."""

    ego: str
    memberships: pd.DataFrame  # booleans, with a row per member and a column per circle
    tags: dict[Any, list[str]]  # each circle's best tags
    edges: pd.DataFrame  # src and dst, as text


def degree_histogram(dimensions: StoredDimensions) -> pd.DataFrame:
    """Return the `count` of users at each `degree`, rounded down to a power of two."""
    counts = dimensions.profiles.count_by("degree").to_pandas()
    counts["degree"] = 2 ** np.floor(np.log2(counts["degree"]))
    return counts.groupby("degree", as_index=False).sum()


def largest_dimensions(dimensions: StoredDimensions) -> list[Row]:
    """Return the rows of the table `dimensions` with the most edges, largest first."""
    by_size = dimensions.summary.sort_by([("edges", "descending"), ("dimension", "ascending")])
    return list(by_size[:MAX_LISTED_DIMENSIONS].to_pylist())


def dimension_positions(dimensions: StoredDimensions, rows: list[Row]) -> Floats:
    """Return a point on a map for each of these rows of `dimensions`, as [len(rows), 2]."""
    dimension_ids = np.array([row["dimension"] for row in rows])
    users = Sample("user_id", MAP_SAMPLE_USERS / max(dimensions.space.users, 1))
    sample = dimensions.profiles.where(users).read("user_id", "weights")
    return layout_dimensions(sample, dimension_ids, dimensions.space.k)


def favoured_labels(model: Classifier | None, rows: list[Row]) -> list[str | None]:
    """Return the label that each of these rows of `dimensions` favours most, if it favours any."""
    if model is None:
        return [None] * len(rows)
    coefficients = dimension_coefficients(model, np.array([row["dimension"] for row in rows]))
    return [model.labels[each.argmax()] if each.max() > 0 else None for each in coefficients]


def overall_metrics(metrics: Rows) -> pd.DataFrame:
    """Return the rows of `metrics` that are about all labels together."""
    overall = metrics.keeping(["label"], lambda rows: np.asarray(rows["label"].is_null()))
    return overall.read()[:MAX_METRIC_ROWS].to_pandas()


def ego_networks(contents: Contents) -> list[EgoNetwork]:
    """Return the networks of a few egos who are small enough to draw."""
    circles = contents.tables["circles"]
    egos = _choose_egos(circles)
    memberships = circles.where(OneOf("ego", egos)).read().to_pandas().astype({"member": str})
    tags = best_tags(contents, egos, TAGS_PER_CIRCLE)
    all_edges = _edges_among(contents.tables.get("edge_dimensions"), list(memberships["member"]))

    networks = []
    for ego, rows in memberships.groupby("ego"):
        members = rows["member"]
        is_inside = all_edges["src"].isin(members) & all_edges["dst"].isin(members)
        network = EgoNetwork(
            ego=str(ego),
            memberships=pd.crosstab(members, rows["circle"]) > 0,
            tags={circle: tags.get((str(ego), circle), []) for circle in set(rows["circle"])},
            edges=all_edges[is_inside],
        )
        networks.append(network)
    return networks


def last_runs(runs: Rows) -> list[Row]:
    """Return the last run of each job, oldest first."""
    table = runs.read("sequence", "job", "finished_at", "seconds")
    newest_first = table.sort_by([("sequence", "descending")])[:MAX_RECENT_RUNS].to_pylist()
    last_by_job: dict[str, Row] = {}
    for run in newest_first:
        last_by_job.setdefault(run["job"], run)
    return sorted(last_by_job.values(), key=lambda run: run["sequence"])


def _choose_egos(circles: Rows) -> list[Any]:
    """Choose small egos by hash, preferring those with several circles."""
    sample = Sample("ego", EGO_SAMPLE_ROWS / max(circles.source.count(), 1))
    circle_sizes = circles.where(sample).count_by("ego", "circle")
    sizes = circle_sizes.group_by("ego").aggregate([("count", "sum"), ("circle", "count")])
    has_few_members = pc.field("count_sum") <= MAX_MEMBERSHIPS_PER_EGO
    has_few_circles = pc.field("circle_count") <= MAX_CIRCLES_PER_EGO
    small = sizes.filter(has_few_members & has_few_circles)
    preference = np.minimum(small["circle_count"], PREFERRED_CIRCLES_PER_EGO)
    best_first = np.lexsort([id_digests(small["ego"]), -preference])
    return list(small["ego"].take(best_first[:N_EGOS]).to_pylist())


def _edges_among(edges: Rows | None, users: list[str]) -> pd.DataFrame:
    """Collect the edges that have both ends among these users, as `src` and `dst` in text."""
    if edges is None:
        return pd.DataFrame(columns=["src", "dst"])
    inside = edges.where(OneOf("src", users), OneOf("dst", users)).read("src", "dst")
    as_text = inside.cast(pa.schema({"src": pa.string(), "dst": pa.string()}))
    # The order of the hashes does not depend on that of the rows, and favours no ego.
    order = np.argsort(id_digests(inside["src"]) ^ id_digests(inside["dst"]), kind="stable")
    return as_text.take(order[: N_EGOS * EDGES_PER_EGO]).to_pandas()
