"""The split-and-score loop: hide some users' labels, let a method guess them, and measure."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from coterie.arrays.hashing import draw
from coterie.arrays.threads import in_parallel
from coterie.arrays.types import Bools, Ints
from coterie.classify.kernels.examples import Examples
from coterie.classify.kernels.linear import Verdict
from coterie.evaluate.kernels.metrics import EACH, Measures

Method = Callable[[Examples, Ints, Ints], Verdict]
"""Judges the second rows, given examples in which only the first rows have their labels."""

SCHEMA = pa.schema(
    {
        "train_share": pa.float64(),
        "label": pa.string(),
        "metric": pa.string(),
        "mean": pa.float64(),
        "sd": pa.float64(),
    }
)


class Split(NamedTuple):
    share: float
    trains: Bools  # [users]; everyone else is tested


def random_splits(
    examples: Examples, labelled: Bools, shares: Sequence[float], count: int, seed: int
) -> list[Split]:
    """Each keeps at least two labelled users to train on, and one to test."""
    users, splits = np.flatnonzero(labelled), []
    for repeat in range(count):
        order = users[np.argsort(draw(examples.keys[users], seed, f"split {repeat}"))]
        for share in shares:
            trains = np.zeros_like(labelled)
            trains[order[: min(max(round(share * len(users)), 2), len(users) - 1)]] = True
            splits.append(Split(share, trains))
    return splits


def split_and_score(
    method: Method,
    measure: Callable[[Verdict, Examples], Measures],
    examples: Examples,
    splits: Sequence[Split],
    labels: Sequence[str],
) -> pa.Table:
    """The mean and standard deviation of each measure, over the splits of each share."""

    def score(split: Split) -> Measures:
        train, test = np.flatnonzero(split.trains), np.flatnonzero(~split.trains)
        known = examples._replace(truth=examples.truth & split.trains[:, None])
        return measure(method(known, train, test), examples.at(test))

    found: dict[tuple[float, str | None, str], list[float]] = {}
    for split, measures in zip(splits, in_parallel(score, splits), strict=True):
        for name, values in measures.items():
            subjects: Sequence[str | None] = labels if name.endswith(EACH) else [None]
            for label, value in zip(subjects, np.atleast_1d(values), strict=True):
                if not np.isnan(value):
                    found.setdefault((split.share, label, name.removesuffix(EACH)), []).append(
                        value
                    )
    rows = [(*key, np.mean(v), np.std(v, ddof=1) if v[1:] else None) for key, v in found.items()]
    return pa.Table.from_pylist([dict(zip(SCHEMA.names, row, strict=True)) for row in rows], SCHEMA)
