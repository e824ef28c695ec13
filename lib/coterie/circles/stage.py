"""From edges and tags to named circles, as DataFrames."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import DataType, LongType, StringType

from coterie.circles.kernels.networks import MOST_FRIENDS
from coterie.circles.kernels.program import Plan, find_circles
from coterie.circles.tags import Tags
from coterie.errors import CoterieError
from coterie.graph.edges import Edges
from coterie.graph.kernels.rounds import Program
from coterie.graph.runners import Results, run_program
from coterie.graph.sizing import choose_blocks
from coterie.journal import Journal
from coterie.settings import Circling
from coterie.spark.machine import executor_of
from coterie.tables import ids
from coterie.tables.scratch import Scratch

_CARD_COPIES = 3
"""Users with long cards have many followers, so the cards that arrive are longer than the mean."""


class Material(NamedTuple):
    """What circles are made from."""

    edges: Edges
    tags: Tags | None = None
    egos: DataFrame | None = None  # user_id as text; otherwise everyone is an ego
    given: DataFrame | None = None  # ego, circle, member; otherwise circles are found
    earlier: DataFrame | None = None  # the same columns, of circles whose ids found ones inherit
    examples: DataFrame | None = None  # ego, circle, key
    first_free: int = 0
    coefficients: Sequence[float] = ()

    @property
    def known(self) -> DataFrame | None:
        """The egos' given circles, or else their earlier ones."""
        rows = self.earlier if self.given is None else self.given
        return rows if rows is None or self.egos is None else ids.among(rows, self.egos, "ego")

    @property
    def id_type(self) -> DataType:
        """Given circles are published whole, even members whom integer edges could not name."""
        kinds = [self.edges.rows.schema["src"].dataType]
        kinds += [] if self.given is None else [self.given.schema["ego"].dataType]
        return StringType() if StringType() in kinds else LongType()


class Named(NamedTuple):
    circles: DataFrame  # ego, circle, member
    tags: DataFrame | None  # ego, circle, tag, score, rank
    coefficients: list[float]


def make_circles(
    material: Material, settings: Circling, scratch: Scratch, journal: Journal
) -> Named:
    """Find circles unless they are given, and name them if there are tags. Keep `scratch`."""
    plan = plan_for(material, settings)
    results = run_on_networks(partial(find_circles, plan=plan), material, settings, scratch)
    account_for(results.parcel["counts"], material, journal)

    user, known = material.id_type.simpleString(), material.known
    circle = "long" if known is None else known.schema["circle"].dataType.simpleString()
    heading, named = f"ego {user}, circle {circle}", None
    if material.tags:
        keyed = results.table("circle_tags", f"{heading}, key long, score double, rank int")
        named = keyed.join(material.tags.spellings(), "key", "inner").drop("key")
    if known is None or plan.discovers:
        circles = results.table("circles", f"{heading}, member {user}")
    else:
        circles = known.withColumns({n: F.col(n).cast(user) for n in ("ego", "member")})
    return Named(circles, named, results.parcel["coefficients"])


def plan_for(material: Material, settings: Circling) -> Plan:
    return Plan(
        discovers=material.given is None,
        listed=material.egos is not None or material.given is not None,
        has_tags=material.tags is not None,
        has_examples=material.examples is not None,
        first_free=material.first_free,
        coefficients=material.coefficients,
        **{name: value for name, value in settings if name in Plan._fields},
    )


def run_on_networks(
    program: Program, material: Material, settings: Circling, scratch: Scratch
) -> Results:
    """Run a program on blocks that hold the material."""
    edges, kind = material.edges, material.id_type
    follows = edges.between_users().select(F.col("src").cast(kind), F.col("dst").cast(kind))
    if settings.undirected:
        follows = follows.union(follows.select("dst", "src"))
    egos = None if material.egos is None else ids.keyed_as(material.egos, kind)
    if material.given is not None and (known := material.known) is not None:
        listings = known.select(F.col("ego").cast(kind), F.col("member").cast(kind))
        listings = listings.where(F.col("ego") != F.col("member")).withColumn("weight", F.lit(0))
        follows = follows.withColumn("weight", F.lit(1)).union(listings)
        egos = listings.select(F.col("ego").alias("user_id")).distinct()
    if material.egos is not None and egos is not None:
        follows = _around(follows, egos)

    attached = {
        "egos": egos,
        "tags": material.tags and material.tags.rows.select("user_id", "key"),
        "circles": material.known,
        "examples": material.examples,
    }
    tables = {"edges": follows}
    for name, rows in attached.items():
        if rows is not None:
            keyed = ids.keyed_as(rows.withColumnRenamed("ego", "user_id"), kind)
            tables[name] = keyed.where(F.col("user_id").isNotNull())
    card = 8 * (edges.size + (material.tags.size if material.tags else 0)) // edges.users
    blocks = settings.blocks or choose_blocks(
        edges.users,
        edges.size,
        edges.id_bytes,
        executor_of(follows.sparkSession),
        _CARD_COPIES * card,
    )
    # These rounds are few, and too many inputs decide them for a killed run's to be trusted.
    scratch.drop("circles")
    return run_program(program, tables, blocks, scratch.within("circles"))


def _around(follows: DataFrame, egos: DataFrame) -> DataFrame:
    """The edges between egos and their friends, which are all that the networks are made of."""
    friends = follows.join(egos.toDF("src"), "src", "left_semi").select("dst")
    near = friends.union(egos)
    return follows.join(near.toDF("src"), "src", "left_semi").join(near, "dst", "left_semi")


def account_for(counts: dict[str, int], material: Material, journal: Journal) -> None:
    if not counts["egos"]:
        raise CoterieError(
            "None of the egos follows anyone in the graph. Use the same ids as the edges; if each "
            "edge is a friendship listed once, pass --undirected."
        )
    inside = counts.pop("tags_in_graph")
    if material.tags and material.egos is None:
        if not inside:
            raise CoterieError(
                f"None of the users in {material.tags.origin} is in the graph. Use the same ids as "
                "the edges."
            )
        counts["tag_rows_outside_graph"] = material.tags.size - inside
    if material.egos is not None:
        counts["egos_without_friends"] = material.egos.count() - counts["egos"]
    journal.counts |= counts
    if sampled := counts["sampled_egos"]:
        journal.note(
            f"Egos seen through a seeded sample of {MOST_FRIENDS:,} of their friends: {sampled:,}."
        )
    if counts.get("training_circles") == 0:
        journal.note("There are too few circles to learn from, so the shipped tagger names them.")
