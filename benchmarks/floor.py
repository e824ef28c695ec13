"""`run` on blogcatalog, in turns with `bare.py`: python benchmarks/floor.py DATA"""

import sys
import tempfile
from pathlib import Path

from running import run_parts

from jobs import BIN, ROOT, launch


def floor(data: Path) -> None:
    edges, labels = (data / "blogcatalog" / f"{name}.csv" for name in ("edges", "labels"))
    run = [BIN / "coterie", "run", f"--edges={edges}", f"--labels={labels}", "--out=out"]
    for _ in range(3):
        with tempfile.TemporaryDirectory() as work:
            bare = launch(
                [sys.executable, ROOT / "benchmarks" / "bare.py", edges, "bare"], Path(work)
            )
            ours = launch(run, Path(work))
        print(f"bare {bare:.1f} s, run {ours:.1f} s: {ours / bare:.2f}x", flush=True)


if __name__ == "__main__":
    run_parts(floor)
