"""Writing a list of users as a file that survives being opened in a spreadsheet."""

import codecs
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, parquet

SUFFIXES = (".csv", ".parquet")

_LEFT_ALONE = r"^(0|[1-9][0-9]{0,10}|[\pL_](?s:.*))$"
"""A spreadsheet keeps a short whole number, and most text that starts with a letter. It would drop
leading zeros, round a long number, and run text that starts with =, +, - or @ as a formula."""

_CONVERTED_WORDS = (
    r"(?i)^\s*(true|false|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
    r"[-/., ]*[0-9][-/., 0-9]*)\s*$"
)
"""The text that starts with a letter, and that it turns into a truth value or a date."""


class ListFile(NamedTuple):
    """The content of a file of users."""

    content: bytes
    n_marked: int = 0  # the ids that were given a leading apostrophe


def to_file(rows: pa.Table, name: str) -> ListFile:
    """Write rows with a column user_id in the format that a file's name ends with.

    In CSV, an id that a spreadsheet would change or run starts with an apostrophe, which keeps it
    text. Dropping one leading apostrophe from each id therefore gives the exact ids back.
    """
    sink = pa.BufferOutputStream()
    if name.lower().endswith(".parquet"):
        parquet.write_table(rows, sink)
        return ListFile(sink.getvalue().to_pybytes())

    ids = rows["user_id"].cast(pa.string())
    is_safe = pc.and_not(
        pc.match_substring_regex(ids, _LEFT_ALONE), pc.match_substring_regex(ids, _CONVERTED_WORDS)
    )
    n_marked = len(ids) - (pc.sum(is_safe).as_py() or 0)
    if n_marked:
        marked = pc.if_else(is_safe, ids, pc.binary_join_element_wise("'", ids, ""))
        rows = rows.set_column(rows.column_names.index("user_id"), "user_id", marked)
    csv.write_csv(rows, sink)
    content = sink.getvalue().to_pybytes()
    # Excel reads a file as UTF-8 only if it starts with this mark, which some programs trip over.
    return ListFile(content if content.isascii() else codecs.BOM_UTF8 + content, n_marked)
