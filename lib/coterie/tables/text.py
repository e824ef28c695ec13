"""Names that people type, such as labels and tags, as Spark columns."""

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from coterie.errors import CoterieError
from coterie.tables import ids


def tidy(rows: DataFrame, name: str, origin: str) -> Column:
    """With single spaces, and null if empty."""
    if rows.schema[name].dataType.typeName() in ("array", "map", "struct"):
        raise CoterieError(f"Column {name!r} of {origin} is nested. Give one row for each {name}.")
    spaced = F.trim(F.regexp_replace(F.col(name).cast("string"), r"[\s\u00a0]+", " "))
    return ids.intact(F.nullif(spaced, F.lit("")), origin)


def folded(text: Column) -> Column:
    """Equal for texts that differ only in case. Going through upper case also folds ß and ς."""
    return F.lower(F.upper(text))


def bare(text: Column) -> Column:
    """As `columns.bare`."""
    return F.regexp_replace(F.lower(text), r"[^\p{L}\p{N}]", "")
