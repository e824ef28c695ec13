"""Evaluating a fused model beside its variants, in one task, on bounded samples of the users."""

from functools import partial

import pyarrow as pa

from coterie.classify.labels import Labels
from coterie.evaluate.classification import plan_experiment, with_test_users
from coterie.evaluate.kernels.fusion import Variant, compare_variants
from coterie.fusion.joining import JoinedSources, sample_each_source
from coterie.fusion.stage import sample_labelled
from coterie.journal import Journal
from coterie.settings import EvaluationSettings, FusionSettings
from coterie.spark.tasks import run_in_one_task
from coterie.tables.scratch import Scratch


def compare_fusion(
    joined: JoinedSources,
    labels: Labels,
    test_labels: Labels | None,
    evaluation_settings: EvaluationSettings,
    fusion_settings: FusionSettings,
    scratch: Scratch,
    journal: Journal,
) -> pa.Table:
    """Return the rows of `metrics`, measured on the labelled users who have some source.

    With `test_labels`, every variant trains on `labels` and is tested on those. Otherwise `labels`
    is split at random, as the settings say.
    """
    with journal.stage("measuring fusion"):
        all_labels = with_test_users(labels, test_labels, journal)
        labelled, audience = sample_labelled(joined, all_labels, fusion_settings, scratch, journal)
        task = partial(
            compare_variants,
            schemas=joined.schemas,
            experiment=plan_experiment(
                evaluation_settings, labelled, audience, labels, test_labels
            ),
            default=Variant(fusion_settings.model, fusion_settings.completion),
            comparisons=evaluation_settings.comparisons,
        )
        sample = sample_each_source(joined, fusion_settings.seed)
        return run_in_one_task(task, labelled=labelled.rows, sample=sample)["metrics"]
