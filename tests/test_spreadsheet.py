"""Exported ids survive a spreadsheet, and none can run there as a formula."""

import csv
import io

import pyarrow as pa
import pytest
from pyarrow import parquet

from coterie.report.spreadsheet import to_file

KEPT = ["0", "42", "12345678901", "ann", "mary", "_x", 'a,"b"', "Zoë", "a\nb", "march_hare"]
MARKED = [
    "007",
    "123456789012",
    "1e5",
    "1.0",
    "1-2",
    "-5",
    "=1+1",
    "+1",
    "@ann",
    "\t=1",
    " 7",
    "'a",
]
MARKED += ["TRUE", "Mar1", "sept-2"]


def read_ids(content):
    return [row["user_id"] for row in csv.DictReader(io.StringIO(content.decode("utf-8-sig")))]


def test_only_the_ids_that_would_change_get_an_apostrophe():
    rows = pa.table({"user_id": KEPT + MARKED})
    content, n_marked = to_file(rows, "list.CSV")
    assert read_ids(content) == KEPT + [f"'{text}" for text in MARKED]
    assert n_marked == len(MARKED)
    assert content.startswith(b"\xef\xbb\xbf")
    assert parquet.read_table(pa.BufferReader(to_file(rows, "list.parquet").content)) == rows


@pytest.mark.parametrize(("ids", "expected"), [([7], ["7"]), ([2**62], [f"'{2**62}"]), ([], [])])
def test_integer_ids_keep_every_digit(ids, expected):
    content, _ = to_file(pa.table({"user_id": pa.array(ids, pa.int64())}), "list.csv")
    assert read_ids(content) == expected
    assert content.isascii()
