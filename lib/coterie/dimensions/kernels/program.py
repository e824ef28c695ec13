"""All rounds from a graph to its dimensions, for the default recipe and for the paper's."""

import hashlib
import math
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from coterie.arrays.packing import Parcel
from coterie.arrays.ragged import starts_of, whole
from coterie.dimensions.kernels import kmeans, partition, seeding, weights
from coterie.dimensions.kernels.space import Space
from coterie.graph.kernels.blocks import HUB_DEGREE
from coterie.graph.kernels.rounds import Census, Exchange, take_census

PAPER_K = 5000
MOST_DEFAULT_K = 2048
ROUNDS = {"default": 3, "paper": 100}


class Recipe(NamedTuple):
    preset: str = "default"
    k: int | None = None
    seed: int = 0
    rounds: int | None = None
    weights_per_user: int = 64
    size_exponent: float = 0.0
    hub_degree: int = HUB_DEGREE


def choose_k(recipe: Recipe, census: Census) -> int:
    """By default 10 √users, which is about where more dimensions stop helping a classifier."""
    fitted = min(round(10 * math.sqrt(census.users)), census.users // 4, MOST_DEFAULT_K)
    wanted = recipe.k or (PAPER_K if recipe.preset == "paper" else max(fitted, 2))
    return min(wanted, census.edges)


def find_dimensions(exchange: Exchange, recipe: Recipe) -> Parcel:
    """Fill the exchange's tables "edges" and "profiles", and return the fields of a `Space`."""
    census = take_census(exchange, recipe.seed, recipe.hub_degree)
    k, paper = choose_k(recipe, census), recipe.preset == "paper"
    rounds = recipe.rounds or ROUNDS[recipe.preset]
    clustering = kmeans.KMeans(k, recipe.seed, by_degree=not paper)
    if paper:
        # One more round draws the first centroids.
        assign, objective = kmeans.cluster(exchange, clustering, kmeans.from_nothing, rounds + 1)
    else:
        seeding.seed_users(exchange, census, k, recipe.seed)
        assign, objective = kmeans.cluster(exchange, clustering, kmeans.from_upper_ends, rounds)
    closed = exchange.round(partial(partition.close, assign=assign, k=k))
    sizes, top = closed["sizes"], closed["top_users"]["rows"]
    if paper:
        weighed = weights.memberships(exchange, sizes, recipe.size_exponent)
    else:
        weighed = weights.propagated(exchange, sizes, recipe.weights_per_user)

    top_starts = starts_of(np.bincount(top["group"].to_numpy(), minlength=k))
    dimensions = {
        "dimension": np.arange(k, dtype=np.int32),
        "edges": sizes,
        "users": weighed["members"],
        "top_users": pa.ListArray.from_arrays(top_starts, whole(top["user_id"])),
    }
    mean, square = weighed["log_degrees"] / (weights.FIXED_POINT * census.users)
    meaning = repr((recipe, objective)).encode() + sizes.tobytes() + top["key"].to_numpy().tobytes()
    space = Space(
        space_id=hashlib.blake2b(meaning, digest_size=8).hexdigest(),
        preset=recipe.preset,
        k=k,
        **census._asdict(),
        objective=objective,
        dimensions=pa.table(dimensions).filter(sizes > 0),
        landmarks=whole(weighed.get("landmarks", top["user_id"][:0])),
        log_degree_mean=float(mean),
        log_degree_sd=math.sqrt(max(square - mean**2, 0)),
    )
    return vars(space)
