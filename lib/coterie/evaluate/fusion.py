"""Measuring fusion beside its variants, in one task, on bounded samples."""

from functools import partial

import pyarrow as pa

from coterie.classify.labels import Labels
from coterie.evaluate.classification import trial_of, with_test_users
from coterie.evaluate.kernels.fusion import Variant, try_fusion
from coterie.fusion.stage import Joined, sample_labelled
from coterie.journal import Journal
from coterie.settings import Evaluation, Fusing
from coterie.spark.tasks import in_one_task
from coterie.tables.scratch import Scratch


def compare_fusion(
    joined: Joined,
    labels: Labels,
    later: Labels | None,
    evaluation: Evaluation,
    fusing: Fusing,
    scratch: Scratch,
    journal: Journal,
) -> pa.Table:
    """The rows of `metrics`, for the labelled users who have some source."""
    with journal.stage("measuring fusion"):
        everyone = with_test_users(labels, later, journal)
        sample, audience = sample_labelled(joined, everyone, fusing, scratch, journal)
        task = partial(
            try_fusion,
            shapes=joined.shapes,
            trial=trial_of(evaluation, sample, audience, labels, later),
            default=Variant(fusing.model, fusing.completion),
            comparisons=evaluation.comparisons,
        )
        return in_one_task(task, rows=sample.rows, sample=joined.sample(fusing.seed))["metrics"]
