"""Helpers for benchmarks that run in this process: choosing their parts, timing, and jobs."""

import contextlib
import io
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

import pandas as pd
from deltalake import DeltaTable

from coterie.arrays.threads import using_threads
from coterie.cli import main


def run_parts(*parts: Callable[[Path], None]) -> None:
    """Serve as the command line of a benchmark: `python SCRIPT DATA [PART...]`.

    A part is chosen by its function's name, and all run if none is named. Each is called with the
    data folder, and its kernels may use every core.
    """
    parts_by_name = {part.__name__: part for part in parts}
    data = Path(sys.argv[1]).resolve()
    names = sys.argv[2:] or list(parts_by_name)
    with using_threads(os.cpu_count() or 1):
        for name in names:
            parts_by_name[name](data)


def seconds(function: Callable[..., object], *arguments: object) -> float:
    """Call a function, and return how many seconds it took by the wall clock."""
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def job(*arguments: object) -> str:
    """Run `coterie ARGUMENTS...` in this process, and return the summary that it would print."""
    with contextlib.redirect_stdout(io.StringIO()) as summary:
        main([str(argument) for argument in arguments], standalone_mode=False)
    return summary.getvalue()


def table(out: Path, name: str) -> pd.DataFrame:
    """Read a published table without Spark."""
    return DeltaTable(out / name).to_pyarrow_dataset().to_table().to_pandas()
