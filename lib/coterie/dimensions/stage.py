"""From edges to social dimensions, as DataFrames."""

import hashlib
from dataclasses import dataclass
from functools import partial

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import DataType

from coterie import __version__
from coterie.dimensions.kernels.profiles import list_weights
from coterie.dimensions.kernels.program import Recipe, find_dimensions
from coterie.dimensions.kernels.space import Space
from coterie.graph.edges import Edges
from coterie.graph.runners import run_program
from coterie.graph.sizing import choose_blocks
from coterie.journal import Journal
from coterie.settings import Clustering
from coterie.spark.machine import executor_of
from coterie.tables import ids
from coterie.tables.scratch import Scratch
from coterie.tables.storage import Place


@dataclass(frozen=True)
class Dimensions:
    space: Space
    profiles: DataFrame  # one row per user; see kernels.profiles

    @property
    def id_type(self) -> DataType:
        return self.profiles.schema["user_id"].dataType

    def without(self, users: DataFrame | None) -> "Dimensions":
        return Dimensions(self.space, ids.without(self.profiles, users))

    def user_dimensions(self) -> DataFrame:
        lists = self.profiles.select("user_id", "weights").mapInArrow(
            partial(list_weights, k=self.space.k),
            f"user_id {self.id_type.simpleString()}, dimensions array<int>, weights array<float>",
        )
        pairs = F.inline(F.arrays_zip("dimensions", "weights")).alias("dimension", "weight")
        weights = lists.select("user_id", pairs)
        space_id = F.lit(self.space.space_id).alias("space_id")
        return weights.select("user_id", "dimension", F.col("weight").cast("double"), space_id)

    def summary(self) -> DataFrame:
        top = f"array<{self.id_type.simpleString()}>"
        schema = f"dimension int, edges long, users long, top_users {top}"
        return self.profiles.sparkSession.createDataFrame(self.space.dimensions, schema).coalesce(1)

    def save(self, folder: Place) -> "Dimensions":
        """Store the state, and return the same dimensions as read from there."""
        (folder / "space.arrow").write_parcel(vars(self.space))
        return Dimensions(self.space, Scratch(folder).keep("profiles", self.profiles))

    @staticmethod
    def load(folder: Place) -> "Dimensions":
        space = Space(**(folder / "space.arrow").read_parcel())
        id_type = "long" if pa.types.is_integer(space.landmarks.type) else "string"
        reader = folder.spark.read.schema(_profile_schema(id_type))
        return Dimensions(space, reader.parquet((folder / "profiles").pattern))


def fit_dimensions(
    edges: Edges, settings: Clustering, scratch: Scratch, journal: Journal
) -> tuple[Dimensions, DataFrame]:
    """The dimensions, and each edge's. Both read from `scratch`, so keep it while they are used."""
    recipe = Recipe(**{name: value for name, value in settings if name in Recipe._fields})
    executor = executor_of(edges.rows.sparkSession)
    blocks = settings.blocks or choose_blocks(edges.users, edges.size, edges.id_bytes, executor)

    # A killed run left its rounds under this name, if it had the same input and settings.
    attempt = repr((edges.checksum, recipe, blocks, __version__)).encode()
    name = f"dimensions-{hashlib.blake2b(attempt, digest_size=8).hexdigest()}"
    if (scratch.folder / name).exists():
        journal.note("Resumed from the finished rounds of an interrupted run.")
    program = partial(find_dimensions, recipe=recipe)
    results = run_program(program, {"edges": edges.rows}, blocks, scratch.within(name))

    space = Space(**results.parcel)
    if settings.k and space.k < settings.k:
        journal.note(f"k is lowered from {settings.k:,} to {space.k:,}, the number of edges.")
    journal.counts |= {
        "duplicate_edges": space.duplicates,
        "reciprocal_edges": space.reciprocal,
        "edges": space.edges,
        "users": space.users,
        "dimensions": len(space.dimensions),
        "blocks": blocks,
    }
    id_type = edges.rows.schema["src"].dataType.simpleString()
    edge_schema = f"src {id_type}, dst {id_type}, dimension int, mutual boolean"
    profiles = results.table("profiles", _profile_schema(id_type))
    return Dimensions(space, profiles), results.table("edges", edge_schema)


def _profile_schema(id_type: str) -> str:
    return f"user_id {id_type}, degree int, weights binary, ties binary"
