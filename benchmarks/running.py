"""What the benchmarks share: running their parts, and running jobs in this process."""

import contextlib
import io
import os
import sys
import time
from pathlib import Path

import pandas as pd
from deltalake import DeltaTable

from coterie.arrays.threads import using_threads
from coterie.cli import main


def run_parts(*parts) -> None:
    """Call those that are named after the data folder on the command line, or else all."""
    named = {part.__name__: part for part in parts}
    with using_threads(os.cpu_count() or 1):
        for name in sys.argv[2:] or named:
            named[name](Path(sys.argv[1]).resolve())


def seconds(work, *arguments) -> float:
    begun = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - begun


def job(*words: object) -> None:
    with contextlib.redirect_stdout(io.StringIO()):
        main([*map(str, words)], standalone_mode=False)


def table(out: Path, name: str) -> pd.DataFrame:
    return DeltaTable(out / name).to_pyarrow_dataset().to_table().to_pandas()
