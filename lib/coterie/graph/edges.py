"""Taking edges in: one pass that checks them, counts what it drops, and stores the rest."""

from typing import NamedTuple

from pyspark.sql import Column, DataFrame, Observation
from pyspark.sql import functions as F
from pyspark.sql.types import LongType

from coterie.errors import CoterieError
from coterie.journal import Journal
from coterie.spark.faults import plain_errors, refuse
from coterie.tables import ids
from coterie.tables.scratch import Scratch

ENDS = ("src", "dst")

_DROPPED = ("empty_edge_rows", "filtered_edges", "excluded_edges", "self_loops")


class Edges(NamedTuple):
    rows: DataFrame  # src, dst: both long or both string; no self-loops, but repeats
    size: int
    users: int  # an estimate, within a few percent
    id_bytes: int  # mean size of an id
    checksum: str  # of the rows, in any order

    def ends(self) -> DataFrame:
        return self.rows.select(F.explode(F.array(*ENDS)).alias("user_id"))


def take_in(
    rows: DataFrame,
    origin: str,
    scratch: Scratch,
    journal: Journal,
    is_text: bool = False,
    where: str | None = None,
    excluded: DataFrame | None = None,
) -> Edges:
    """Ids from a text file become longs if every one of them is written as a long is."""
    if "weight" in map(str.lower, rows.columns):
        journal.note(f"The weights in {origin} are not used: every edge counts once.")
    with plain_errors(f"--where {where!r} does not fit {origin}", "Give a SQL condition."):
        wanted = F.coalesce(F.expr(where or "true"), F.lit(False)).alias("wanted")
        rows = rows.select(*(ids.exact(rows, end, origin).alias(end) for end in ENDS), wanted)
    typed_longs = all(rows.schema[end].dataType == LongType() for end in ENDS)
    if not typed_longs:
        rows = rows.withColumns({end: F.col(end).cast("string") for end in ENDS})
    rows = _with_fate(rows, origin, excluded)

    # Each end is stored as a number or as text, since the type is known only after the last row.
    parts = {}
    for end in ENDS:
        number = F.col(end) if typed_longs else ids.as_integer(F.col(end))
        parts[f"{end}_number"] = number if typed_longs or is_text else F.lit(None).cast("long")
    rows = rows.withColumns(parts)
    for end in ENDS:
        is_other = F.col(f"{end}_number").isNull() & (F.col("fate") == 0)
        text = ids.intact(F.col(end).cast("string"), origin)
        rows = rows.withColumn(f"{end}_text", F.when(is_other, text))

    seen = Observation()
    kept = rows.observe(seen, *_tallies()).where(F.col("fate") == 0)
    with plain_errors(f"{origin} cannot be read", "Check the file, and any --where."):
        stored = scratch.keep("edges", kept.drop(*ENDS, "fate"))
    tally = seen.get
    dropped = {name: tally[name] for name in _DROPPED}
    journal.counts |= {"edge_rows": tally["rows"], **dropped}
    count = tally["rows"] - sum(dropped.values())
    if not count:
        why = ", ".join(f"{name.replace('_', ' ')}: {n}" for name, n in dropped.items() if n)
        raise CoterieError(
            f"{origin} has no edges{f' left ({why})' if why else ''}. It needs at least one row "
            "of two different users, in src and dst."
        )
    if is_text and tally["spoilt"] and not tally["has_names"]:
        raise CoterieError(
            f"{origin} has the id {tally['spoilt']!r} among integers, which looks like a formatted "
            "or missing number. Export plain integers; or, if the id is right, use Parquet."
        )

    def restored(end: str) -> Column:
        number, text = F.col(f"{end}_number"), F.col(f"{end}_text")
        return (F.coalesce(text, number.cast("string")) if tally["text"] else number).alias(end)

    users = min(tally["users"], 2 * count)
    id_bytes = 8 + (tally["text"] or 0) // (2 * count)
    checksum = f"{count} {tally['sum']} {bool(tally['text'])}"
    return Edges(stored.select(*map(restored, ENDS)), count, users, id_bytes, checksum)


def _with_fate(rows: DataFrame, origin: str, excluded: DataFrame | None) -> DataFrame:
    """Add `fate`: 0 for a row that is kept, or else 1 + the reason's place in `_DROPPED`."""
    src, dst = map(F.col, ENDS)
    is_excluded = F.lit(False)
    if excluded is not None:
        user = ids.like(excluded["user_id"], rows.schema["src"].dataType)
        for end in ENDS:
            listed = excluded.select(user.alias(f"{end}_listed")).distinct()
            rows = rows.join(listed, F.col(end) == F.col(f"{end}_listed"), "left")
            is_excluded |= F.col(f"{end}_listed").isNotNull()
    no_id = refuse(
        f"{origin} has an edge with an empty id: src is '",
        src,
        "' and dst is '",
        dst,
        "'. Fill it in, or drop such rows with --where 'src IS NOT NULL AND dst IS NOT NULL'.",
    )
    fate = (
        F.when(src.isNull() & dst.isNull(), 1)
        .when(~F.col("wanted"), 2)
        .when(src.isNull() | dst.isNull(), no_id)
        .when(is_excluded, 3)
        .when(src == dst, 4)
        .otherwise(0)
    )
    return rows.select(src, dst, fate.alias("fate"))


def _tallies() -> list[Column]:
    fate = F.col("fate")
    text_bytes = [F.coalesce(F.octet_length(f"{end}_text"), F.lit(0)) for end in ENDS]
    texts = F.array_compact(F.array(*(f"{end}_text" for end in ENDS)))
    has_text = text_bytes[0] + text_bytes[1] > 0
    spoilt = F.when(has_text, F.filter(texts, ids.is_spoilt_integer))
    return [
        F.min(F.array_min(spoilt)).alias("spoilt"),
        F.bool_or(has_text & (F.size(spoilt) < F.size(texts))).alias("has_names"),
        F.count("*").alias("rows"),
        *(F.count_if(fate == i + 1).alias(name) for i, name in enumerate(_DROPPED)),
        F.sum(text_bytes[0] + text_bytes[1]).alias("text"),
        F.hll_sketch_estimate(F.hll_union(F.hll_sketch_agg("src"), F.hll_sketch_agg("dst"))).alias(
            "users"
        ),
        F.sum(F.when(fate == 0, F.shiftright(F.xxhash64(*ENDS), 38))).alias("sum"),
    ]
