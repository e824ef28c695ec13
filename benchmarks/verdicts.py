"""Check that the verdict on a model, and the lifts in `label_quality`, can be believed.

python benchmarks/verdicts.py DATA [lifts shuffled]
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from running import job, run_parts, table
from sklearn.metrics import average_precision_score

import coterie

GRAPHS = ("deezer_ro", "lastfm_asia", "blogcatalog")
TRAIN_SHARE = 0.3
MIN_TRAINING_USERS = 100
"""The lift of a label with fewer training users is too noisy to compare."""

N_SHUFFLES = 2
MAX_USERS = 1_000_000


def lifts(data: Path) -> None:
    """Print each graph's verdict, and its lifts beside those on the users who were hidden."""
    for name in GRAPHS:
        train, hidden = _split_labels(data / name)
        with tempfile.TemporaryDirectory() as work:
            out = Path(work, "out")
            train.to_csv(Path(work, "labels.csv"), index=False)
            edges = data / name / "edges.csv"
            print(job("run", f"--edges={edges}", f"--labels={work}/labels.csv", f"--out={out}"))
            quality = table(out, "label_quality").set_index("label")
            quality = quality[quality.users >= MIN_TRAINING_USERS]
            on_hidden = [_lift_on_hidden(out, label, hidden) for label in quality.index]
        errors = (quality.lift / on_hidden - 1).abs()
        print(quality.assign(on_hidden=on_hidden)[["users", "lift", "on_hidden"]].round(2))
        print(
            f"{name}: {(errors <= 0.2).sum()} of {len(errors)} lifts are within a fifth; "
            f"the median error is {errors.median():.0%}, and the largest {errors.max():.0%}",
            flush=True,
        )


def shuffled(data: Path) -> None:
    """Count the labels that are called predictable after users have swapped theirs at random."""
    for name in GRAPHS:
        train, _ = _split_labels(data / name)
        users = train.user_id.unique()
        verdicts = []
        with tempfile.TemporaryDirectory() as work:
            job("dimensions", f"--edges={data / name / 'edges.csv'}", f"--out={work}/out")
            for seed in range(N_SHUFFLES):
                swap = pd.Series(np.random.default_rng(seed).permutation(users), users)
                file = Path(work, f"labels-{seed}.csv")
                train.assign(user_id=train.user_id.map(swap)).to_csv(file, index=False)
                job("classify", f"--labels={file}", f"--out={work}/out")
                verdicts.append(table(Path(work, "out"), "label_quality").verdict)
        print(name, pd.concat(verdicts).value_counts().to_dict(), flush=True)


def _split_labels(folder: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the label rows of the users to train on, and of the others."""
    labels = pd.read_csv(folder / "labels.csv", dtype={"label": str})
    train_users = labels.user_id.drop_duplicates().sample(frac=TRAIN_SHARE, random_state=0)
    is_train = labels.user_id.isin(train_users)
    return labels[is_train], labels[~is_train]


def _lift_on_hidden(out: Path, label: str, hidden: pd.DataFrame) -> float:
    """Return a label's average precision over its base rate, among the hidden users."""
    prospects = coterie.export(str(out), label, top=MAX_USERS).to_pandas()
    prospects = prospects[prospects.user_id.isin(hidden.user_id)]
    has_label = prospects.user_id.isin(hidden.user_id[hidden.label == label])
    return average_precision_score(has_label, prospects.score) / has_label.mean()


if __name__ == "__main__":
    run_parts(lifts, shuffled)
