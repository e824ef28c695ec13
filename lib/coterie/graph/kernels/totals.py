"""What a round adds up over all blocks. The result has a bounded size and ignores their order."""

from collections.abc import Iterable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from coterie.arrays.ragged import places_in

Totals = dict[str, Any]
"""Integers and int64 arrays, which are summed, and `shortlist`s, which are merged."""


def shortlist(rows: pa.Table, limit: int) -> Totals:
    """The `limit` first rows in the order of the columns; per group, if the first is `group`."""
    rows = rows.take(pc.sort_indices(rows, [(name, "ascending") for name in rows.column_names]))
    if rows.column_names[0] != "group":
        return {"rows": rows[:limit], "limit": limit}
    return {"rows": rows.filter(places_in(rows["group"].to_numpy()) < limit), "limit": limit}


def merge(partials: Iterable[Totals]) -> Totals:
    totals: Totals = {}
    for partial in partials:
        for name, value in partial.items():
            if name not in totals:
                totals[name] = value
            elif isinstance(value, dict):
                rows = pa.concat_tables([totals[name]["rows"], value["rows"]])
                totals[name] = shortlist(rows, value["limit"])
            else:
                totals[name] = totals[name] + value
    return totals
