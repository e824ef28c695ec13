"""Spark's Python daemon for local runs. Workers fork from it, with their slow imports done."""

import importlib
import runpy

import pyarrow as pa

from coterie.arrays.collector import freeze_imports
from coterie.arrays.hashing import hash_ids

_PRELOADED = (
    "pandas",
    "coterie.tables.kernels.parquet_files",
    "coterie.tables.kernels.text_reader",
    "coterie.graph.kernels.edge_checks",
    "coterie.graph.kernels.tasks",
    "coterie.dimensions.kernels.program",
    "coterie.classify.kernels.model",
)

if __name__ == "__main__":
    for name in _PRELOADED:
        importlib.import_module(name)
    hash_ids(pa.array([0]))  # numba sets itself up on the first call of any kernel
    freeze_imports()
    runpy.run_module("pyspark.daemon", run_name="__main__", alter_sys=True)
