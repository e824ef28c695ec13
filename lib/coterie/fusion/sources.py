"""Checking a source, in any of its forms, and packing its rows so that they can be joined.

Each function takes an optional `saved_schema`, which is the source's schema in a model that is
already trained. With it, the source must fit that model. Without it, a schema is inferred.
"""

from functools import partial
from typing import NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import DataType

from coterie.dimensions.model import Dimensions
from coterie.errors import CoterieError
from coterie.fusion.accounts import Accounts
from coterie.fusion.kernels.packed import SourceSchema
from coterie.fusion.kernels.pieces import cut_rows
from coterie.fusion.vocabulary import to_blocks
from coterie.spark.batches import map_batches
from coterie.tables import ids
from coterie.tables.columns import LONG, USER_DIMENSIONS, WIDE, Form, has_form
from coterie.tables.input_table import InputTable
from coterie.tables.intake import Intake


class PackedSource(NamedTuple):
    """One source, ready to be joined with the others. It has either `rows` or `blocks`.

    Attributes:
        schema: What the packed bytes mean. A new source of blocks has no features yet.
        id_type: The type that the intake settled on for its ids.
        rows: `user_id` as a string, and the binary column `packed`. Only a wide table can repeat a
            user, and the join checks for that.
        blocks: Named features, as `kernels.blocks`.
    """

    schema: SourceSchema
    id_type: DataType
    rows: DataFrame | None = None
    blocks: DataFrame | None = None


def from_dimensions(
    name: str, dimensions: Dimensions, saved_schema: SourceSchema | None
) -> PackedSource:
    """Use fitted social dimensions as a source. Their weights are packed already."""
    schema = saved_schema
    if schema is None:
        features = [str(dimension) for dimension in range(dimensions.space.k)]
        schema = SourceSchema(name, features, space_id=dimensions.space.space_id)
    rows = dimensions.profiles.select(
        F.col("user_id").cast("string"), F.col("weights").alias("packed")
    )
    if dimensions.space.k > schema.n_own_features:  # a refit has added some that the model lacks
        rows = map_batches(rows, partial(cut_rows, n_features=schema.n_own_features), rows.schema)
    return PackedSource(schema, dimensions.id_type, rows)


def from_table(
    name: str,
    table: InputTable,
    accounts: Accounts | None,
    intake: Intake,
    saved_schema: SourceSchema | None,
) -> PackedSource:
    """Check and pack a table in the form `WIDE`, `LONG` or `USER_DIMENSIONS`.

    With `accounts`, its ids are those of accounts on the network `name`.
    """
    if saved_schema is not None and not _fits_form(saved_schema, table.form):
        raise CoterieError(
            f"{intake.origin} is not in the form that the model's source {name!r} had. Give it the "
            "same columns, or train again with --labels."
        )
    is_wide = has_form(table.form, WIDE)
    if is_wide and saved_schema is not None:
        table = _with_features(table, saved_schema.features)
    rows = table.rows
    if accounts is not None:
        rows = accounts.to_user_ids(rows, name, "user_id")

    if is_wide:
        features = [column.casefold() for column in table.projection.other_names]
        stored, stats = intake.validate("source", rows, ["user_id"], ["packed"])
        schema = saved_schema or SourceSchema(name, features, is_dense=True)
        return PackedSource(
            schema, stats["id_type"], stored.select(ids.as_text("user_id"), "packed")
        )

    space_id = None
    if not has_form(table.form, LONG):
        space_id = _single_space_id(rows, intake, saved_schema)
    stored, stats = intake.validate("source", _long_rows(rows), ["user_id"], ["feature"])
    schema = saved_schema or SourceSchema(name, [], space_id=space_id)
    return PackedSource(schema, stats["id_type"], blocks=to_blocks(stored, name))


def _fits_form(schema: SourceSchema, form: Form) -> bool:
    """Whether a table of this form is packed in the way that the schema describes."""
    same_density = schema.is_dense == has_form(form, WIDE)
    same_meaning = bool(schema.space_id) == has_form(form, USER_DIMENSIONS)
    return same_density and same_meaning


def _long_rows(rows: DataFrame) -> DataFrame:
    """Select `user_id`, `feature` and `value`. An empty value becomes NaN."""
    value = F.coalesce("value", F.lit(float("nan")))
    feature = F.col("feature")
    if "source" in rows.columns:
        # In a table like source_features, two networks may use the same name for a feature.
        network = F.coalesce(F.col("source").cast("string"), F.lit(""))
        feature = F.concat(network, F.lit("/"), feature)
    return rows.select("user_id", feature.alias("feature"), value.alias("value"))


def _single_space_id(rows: DataFrame, intake: Intake, saved_schema: SourceSchema | None) -> str:
    """Return the space of a `user_dimensions` table, whose dimension ids must all belong to one."""
    space_ids = []
    if "space_id" in rows.columns:
        space_ids = [str(row[0]) for row in rows.select("space_id").distinct().take(2)]
    space_id = space_ids[-1] if space_ids else "unknown"
    differs_from_model = saved_schema is not None and saved_schema.space_id != space_id
    if len(space_ids) > 1 or differs_from_model:
        raise CoterieError(
            f"{intake.origin} has dimensions of the space_id {space_id}, "
            "whose ids mean other things. Give one space, and the one that any model learnt."
        )
    return space_id


def _with_features(table: InputTable, features: list[str]) -> InputTable:
    """Keep the columns of a wide table that a model learnt from, whose names it has casefolded."""
    header = table.projection.header
    positions = {header[position].casefold(): position for position in table.projection.others}
    for feature in features:
        if feature not in positions:
            raise CoterieError(
                f"{table.origin} lacks the column {feature!r}, which the model learnt from."
            )
    return table.with_others([positions[feature] for feature in features])
