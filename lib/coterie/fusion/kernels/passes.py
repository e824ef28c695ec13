"""What the executors do in each pass of training, in the order in which the passes run.

Each function takes rows of the joined table, which hold `user_id` and one packed column per source.
Labelled rows also hold a list of `labels`. No result grows with the number of users.
"""

import numpy as np
import pyarrow as pa

from coterie.arrays.hashing import hash_ids, sort_by_id_hash
from coterie.arrays.packing import Payload
from coterie.arrays.types import Floats
from coterie.classify.kernels.examples import read_examples, read_truth
from coterie.fusion.kernels.completion import fit_completer, training_mask
from coterie.fusion.kernels.encoding import fit_encoder
from coterie.fusion.kernels.fitting import validate_held_out
from coterie.fusion.kernels.folds import UNLABELLED, assign_folds, sum_fold_grams, to_triangles
from coterie.fusion.kernels.leaks import find_leaks
from coterie.fusion.kernels.model import Preprocessor
from coterie.fusion.kernels.packed import SourceSchema
from coterie.fusion.kernels.selection import select_columns


def fit_on_samples(
    sample: pa.Table,
    labelled: pa.Table,
    schemas: list[SourceSchema],
    labels: list[str],
    completion: str,
    seed: int,
) -> Payload:
    """Learn everything that bounded samples can teach, in one task.

    `sample` is drawn without regard to labels, and gives the payload of the "preprocessor".
    `labelled` gives the "selected" columns of `FoldGrams`, and the "leaks" of `find_leaks`.
    """
    sample = sort_by_id_hash(sample)  # The result must not depend on the order of Spark's rows.
    encoder = fit_encoder(sample, schemas, seed)
    completer = fit_completer(completion, encoder.views(sample), seed)

    labelled, examples = read_examples(labelled, labels)
    folds = assign_folds(examples.keys, seed)
    return {
        "preprocessor": Preprocessor(encoder, completion, completer).to_payload(),
        "selected": select_columns(encoder, encoder.views(labelled), examples.truth, folds),
        **find_leaks(labelled, schemas, labels),
    }


def sum_completer_statistics(batch: pa.RecordBatch, preprocessor: Preprocessor) -> Payload:
    """Compute one batch's part of the statistics for a learning step of the completer."""
    views = preprocessor.encoder.views(batch)
    return preprocessor.completer.statistics(views.take(views.known))


def sum_grams(
    batch: pa.RecordBatch,
    preprocessor: Preprocessor,
    labels: list[str],
    audience: bool,
    seed: int,
    also_with_means: bool = False,
) -> Payload:
    """Compute one batch's part of the `labelled` and `population` matrices of `FoldGrams`.

    Both come as triangles, with a leading axis for the completion: first the model's own, and then
    mean imputation if that is asked for. "patterns" counts the users of each of `Views.patterns`.

    A user whose `labels` is null is unlabelled. In an audience, though, every user who is not a
    seed counts as a negative example.
    """
    views = preprocessor.encoder.views(batch)
    truth = read_truth(batch["labels"], labels)
    folds = assign_folds(hash_ids(batch["user_id"]), seed)
    if not audience:
        is_labelled = np.asarray(batch["labels"].is_valid())
        folds[~is_labelled] = UNLABELLED

    is_training = training_mask(views, preprocessor.completion)
    training = views.take(is_training)
    completions = [preprocessor.completer.complete(training)]
    if also_with_means:
        completions.append(training.values)
    sums = [sum_fold_grams(each, truth[is_training], folds[is_training]) for each in completions]
    return {
        "labelled": np.array([to_triangles(each["labelled"]) for each in sums]),
        "population": np.array([to_triangles(each["population"]) for each in sums]),
        "patterns": np.bincount(views.patterns, minlength=1 << views.present.shape[1]),
    }


def validate_on_sample(
    labelled: pa.Table,
    preprocessor: Preprocessor,
    labels: list[str],
    fold_coefficients: Floats,
    audience: bool,
    seed: int,
) -> Payload:
    """Return the fields of the labelled sample's "calibration" and "quality", in one task."""
    labelled, examples = read_examples(labelled, labels)
    values = preprocessor.completer.complete(preprocessor.encoder.views(labelled))
    folds = assign_folds(examples.keys, seed)
    calibration, quality = validate_held_out(fold_coefficients, values, examples, folds, audience)
    return {"calibration": calibration and calibration._asdict(), "quality": quality._asdict()}
