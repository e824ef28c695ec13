"""Comparing a fused model with its variants, as Song et al. (2015) do.

Each variant changes one thing: the model, the completion, the sources or the family of features
that it may use, or the share of positive examples that it is trained on.
"""

from collections.abc import Sequence
from functools import cache, partial
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from coterie.arrays.gram import gram_matrix
from coterie.arrays.hashing import hash_uniform, sort_by_id_hash
from coterie.arrays.packing import Payload
from coterie.arrays.types import Bools, Floats, Ints
from coterie.classify.kernels.examples import Examples, read_examples
from coterie.classify.kernels.linear import Predictions
from coterie.evaluate.kernels.methods import dense_features, linear_method
from coterie.evaluate.kernels.splits import Experiment, Method, compare_methods
from coterie.fusion.kernels.completion import COMPLETERS, fit_completer, training_mask
from coterie.fusion.kernels.encoding import Encoder, fit_encoder
from coterie.fusion.kernels.fitting import (
    fit_linear_model,
    predict_or_base_rate,
    validate_held_out,
)
from coterie.fusion.kernels.folds import FoldGrams, assign_folds, sum_fold_grams
from coterie.fusion.kernels.packed import SourceSchema
from coterie.fusion.kernels.selection import select_columns
from coterie.fusion.kernels.tuning import MODELS
from coterie.fusion.kernels.views import Views

POSITIVE_SHARES = (0.05, 0.1, 0.2, 0.35, 0.5)
"""The shares of positive training examples that the comparison "positives" tries."""

_MAX_SOURCES_FOR_ALL_SUBSETS = 4
"""With more sources than this, only each source alone, and all but each source, are tried.

Every subset is trained on every split, and each further source doubles the number of subsets.
"""


class Variant(NamedTuple):
    """One way to train a fused model.

    Attributes:
        model: One of `MODELS`, or "svm" for a linear SVM on the same columns.
        completion: One of `COMPLETERS`.
        columns: A mask of the encoded columns that the model may use, or None for all of them.
        positive_share: If given, training users are dropped until the rarest label has this share.
    """

    model: str
    completion: str
    columns: Bools | None = None
    positive_share: float | None = None


class _Dataset(NamedTuple):
    """The users to train and test on, under one completion.

    Attributes:
        encoder: The encoder of their sources.
        views: Their encoded sources, before completion.
        values: [users, columns] float64. The same, after completion.
        population_gram: The Gram matrix of a completed sample of all users, labelled or not.
    """

    encoder: Encoder
    views: Views
    values: Floats
    population_gram: Floats


def compare_variants(
    labelled: pa.Table,
    sample: pa.Table,
    schemas: list[SourceSchema],
    experiment: Experiment,
    default: Variant,
    comparisons: Sequence[str],
) -> Payload:
    """Measure the default and the variants in `comparisons`, and return the table "metrics".

    Both tables hold rows of the joined sources. `labelled` is split into training and test users.
    `sample` is drawn without regard to labels, and the encoder and the completers are fitted on it.
    They see no labels, so all splits can share them.
    """
    sample = sort_by_id_hash(sample)
    labelled, examples = read_examples(labelled, experiment.labels)
    encoder = fit_encoder(sample, schemas, experiment.seed)
    views = encoder.views(labelled)
    sample_views = encoder.views(sample)

    @cache
    def complete(completion: str) -> _Dataset:
        completer = fit_completer(completion, sample_views, experiment.seed)
        population = sample_views.take(training_mask(sample_views, completion))
        population_gram = gram_matrix(completer.complete(population))
        return _Dataset(encoder, views, completer.complete(views), population_gram)

    def make_method(variant: Variant) -> Method:
        dataset = complete(variant.completion)
        if variant.model == "svm":
            return linear_method(dense_features(dataset.values), experiment)
        return partial(_fit_and_predict, dataset=dataset, variant=variant, experiment=experiment)

    variants = _name_variants(default, comparisons, encoder, views, experiment)
    methods = {name: make_method(variant) for name, variant in variants.items()}
    return {"metrics": compare_methods(methods, labelled, examples, experiment)}


def _name_variants(
    default: Variant,
    comparisons: Sequence[str],
    encoder: Encoder,
    views: Views,
    experiment: Experiment,
) -> dict[str, Variant]:
    """Return the variants that apply to this data, under their names in `metrics`.

    The default comes first, because the others get p-values against the first method.
    """
    variants = {default.model: default}
    if "models" in comparisons:
        for model in [*MODELS, "svm"]:
            variants[model] = default._replace(model=model)

    if "completions" in comparisons and not views.present.all():
        for completion in COMPLETERS:
            if completion != default.completion and training_mask(views, completion).any():
                variants[f"completion: {completion}"] = default._replace(completion=completion)

    # Columns that are left out would still act through the values that were imputed from them, so
    # the variants that leave some out impute the mean.
    if "sources" in comparisons:
        for subset in _source_subsets(len(encoder.schemas)):
            names = " + ".join(encoder.schemas[source].name for source in subset)
            columns = encoder.columns_from(subset)
            variants[f"sources: {names}"] = Variant(default.model, "mean", columns)

    if "families" in comparisons:
        part_families = [part.family for part in encoder.parts]
        column_families = np.repeat(part_families, np.diff(encoder.part_offsets))
        for family in sorted(set(column_families) - {""}):
            columns = column_families == family
            variants[f"family: {family}"] = Variant(default.model, "mean", columns)

    is_binary = len(experiment.labels) <= 2 and not experiment.audience
    if "positives" in comparisons and is_binary:
        for share in POSITIVE_SHARES:
            variants[f"positives: {share:.0%}"] = default._replace(positive_share=share)
    return variants


def _source_subsets(n_sources: int) -> list[tuple[int, ...]]:
    """List the proper subsets of the sources that are worth trying, smallest first."""
    subsets: list[tuple[int, ...]] = []
    for size in range(1, n_sources):
        if n_sources <= _MAX_SOURCES_FOR_ALL_SUBSETS or size in (1, n_sources - 1):
            subsets.extend(combinations(range(n_sources), size))
    return subsets


def _fit_and_predict(
    examples: Examples,
    train: Ints,
    test: Ints,
    dataset: _Dataset,
    variant: Variant,
    experiment: Experiment,
) -> Predictions:
    """Train a variant on the users at `train`, as `fuse` would, and predict those at `test`."""
    train = _training_users(examples, train, dataset.views, variant, experiment)
    training = examples.take(train)
    values = dataset.values[train]
    folds = assign_folds(training.keys, experiment.seed)

    sums = sum_fold_grams(values, training.truth, folds, training.sample_weight)
    grams = FoldGrams(
        labelled=sums["labelled"],
        population=dataset.population_gram,
        source_index=dataset.encoder.source_index,
        selected=select_columns(dataset.encoder, dataset.views.take(train), training.truth, folds),
        family_index=dataset.encoder.family_index,
    )
    if variant.columns is not None:
        grams = grams.restrict(variant.columns)

    validator = partial(
        validate_held_out,
        values=values,
        examples=training,
        folds=folds,
        audience=experiment.audience,
    )
    model, tuning = fit_linear_model(grams, variant.model, validator)
    has_source = dataset.views.known[test]
    return predict_or_base_rate(model, dataset.values[test], has_source, tuning.base_rates)


def _training_users(
    examples: Examples, train: Ints, views: Views, variant: Variant, experiment: Experiment
) -> Ints:
    """Return the indices of the users that a variant trains on, given the split's `train`."""
    if experiment.audience:
        # Everyone but the training seeds is a negative example. The test seeds' labels are hidden.
        train = np.arange(len(views.values))
    if variant.positive_share is not None:
        train = _undersample(examples, train, variant.positive_share, experiment.seed)
    # If the completion "drop" leaves too few users to fit anything, this split keeps them all.
    usable = train[training_mask(views, variant.completion)[train]]
    return usable if len(usable) > 1 else train


def _undersample(examples: Examples, train: Ints, share: float, seed: int) -> Ints:
    """Drop positives or negatives at random, until the rarest label has about this share."""
    truth = examples.truth[train]
    is_positive = truth[:, truth.sum(axis=0).argmin()]
    # Each side alone could fill its share of a training set of this size.
    size_from_positives = is_positive.sum() / share
    size_from_negatives = (~is_positive).sum() / (1 - share)
    positive_surplus = size_from_positives / max(size_from_negatives, 1)
    keep_rates = np.where(is_positive, 1 / max(positive_surplus, 1), min(positive_surplus, 1))
    return train[hash_uniform(examples.keys[train], seed, "positives") < keep_rates]
