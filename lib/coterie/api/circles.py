"""Circles in pyspark.ml's manner: a transformer that finds them, and an estimator that names them.

Each takes one DataFrame in `fit` or `transform`, and its other inputs in `using`. Those are not
saved with it, so call `using` again after `load`.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from pyspark.ml import Estimator, Model, Transformer
from pyspark.sql import DataFrame

from coterie.api.datasets import Dataset, session_of
from coterie.api.params import Configured
from coterie.api.published import LoadsPublished, load_state, stored_settings
from coterie.api.work import CallContext, call_context, distinct_user_ids
from coterie.circles.kernels.tag_features import FEATURE_NAMES
from coterie.circles.stage import CircleInputs, TaggedCircles, make_circles
from coterie.circles.state import CirclesState
from coterie.circles.tags import Tags, load_circles, load_example_tags, load_tags
from coterie.errors import CoterieError
from coterie.settings import CircleSettings
from coterie.tables.columns import CIRCLES, EGOS, EXAMPLE_TAGS, TAGS
from coterie.tables.storage import StoragePath
from coterie.tables.warehouse import Warehouse


class CircleFinder(Configured[CircleSettings], Transformer):
    """Finds each user's circles: `transform` takes edges, and returns the rows of `circles`.

    Those rows are stored in working files, which `unpersist` deletes.
    """

    _settings_class = CircleSettings
    _tags: Dataset | None = None
    _egos: Dataset | None = None

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self._files = _WorkingFiles()

    def unpersist(self) -> None:
        """Delete the working files of every `transform` so far, whose DataFrames then fail."""
        self._files.delete()

    def using(self, tags: Dataset | None = None, egos: Dataset | None = None) -> Self:
        """Set the users' tags, which help to find circles, and the egos if not everyone is one."""
        self._tags = tags
        self._egos = egos
        return self

    def _transform(self, dataset: Dataset) -> DataFrame:
        settings = self._settings()
        with call_context(dataset) as context:
            spark = session_of(dataset)
            egos = None if self._egos is None else distinct_user_ids(spark, self._egos, EGOS)
            edges = context.edges(dataset)
            tags = _load_tags(self._tags, settings, context)
            inputs = CircleInputs(edges, tags, egos, names_circles=False)
            result = make_circles(inputs, settings, context.scratch, context.journal)
            context.intake.scratch.folder.delete()  # the result does not read the inputs' copies
        self._files.folders.append(context.scratch.folder)
        return result.circles


class _TaggerData(NamedTuple):
    """The arguments of one call of a tagger's `using`."""

    edges: Dataset
    tags: Dataset
    examples: Dataset | None


class _FitRecord(NamedTuple):
    """What `fit` was given and what it made of that, so that `transform` need not repeat it."""

    circles: Dataset
    data: _TaggerData
    settings: CircleSettings
    inputs: CircleInputs  # the circles, edges and tags, checked and stored
    result: TaggedCircles


@dataclass
class _WorkingFiles:
    """Working folders, and any record of `fit`, whose DataFrames read from the first of them.

    pyspark.ml copies a transformer to apply extra Params. The copies share this object, so
    `unpersist` on any of them covers them all.
    """

    folders: list[StoragePath] = field(default_factory=list)
    fit_record: _FitRecord | None = None

    def delete(self) -> None:
        """Delete the folders, and forget the record."""
        self.fit_record = None
        while self.folders:
            self.folders.pop().delete()


class _TaggerBase(Configured[CircleSettings]):
    """What the tagger and its model have in common: their settings, and the data of `using`."""

    _settings_class = CircleSettings
    _data: _TaggerData | None = None

    def using(self, edges: Dataset, tags: Dataset, examples: Dataset | None = None) -> Self:
        """Set the follow graph, the users' tags, and any example tags for `fit` to learn from."""
        self._data = _TaggerData(edges, tags, examples)
        return self

    def _require_data(self) -> _TaggerData:
        if self._data is None:
            raise CoterieError("The tagger has no graph. Call using(edges, tags) first.")
        return self._data

    def _load_inputs(self, circles: Dataset, context: CallContext) -> CircleInputs:
        """Check and store the circles, the edges and the tags."""
        data = self._require_data()
        supplied = _load_circles(circles, context)
        edges = context.edges(data.edges)
        tags = _load_tags(data.tags, self._settings(), context)
        return CircleInputs(edges, tags, supplied_circles=supplied)


class CircleTaggerModel(LoadsPublished, _TaggerBase, Model):
    """Names circles: `transform` takes circles, and returns the rows of `circle_tags`.

    A model from `fit` keeps the edges and tags as `fit` read them, and the tags that it chose for
    the DataFrame that it was fitted on. Call `using` again to have all inputs read anew.
    """

    coefficients: dict[str, float]
    """The regression's intercept, and its coefficient for each feature of a tag."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self._files = _WorkingFiles()

    def unpersist(self) -> None:
        """Delete the working files of `fit` and of every `transform` so far.

        The DataFrames that `transform` returned then stop working. The model still works, and
        reads its inputs again.
        """
        self._files.delete()

    def _transform(self, dataset: Dataset) -> DataFrame:
        result = self._result_of_fit(dataset)
        if result is None:
            result = self._name_circles(dataset)
        assert result.tags is not None
        return result.tags.select("ego", "circle", "tag", "score", "rank", "share")

    def _reusable_fit(self) -> _FitRecord | None:
        """Return the record of `fit`, if the model would load the same edges and tags."""
        record = self._files.fit_record
        if record is None or record.data is not self._data:
            return None
        if record.settings.tag_types != self._settings().tag_types:
            return None
        return record

    def _result_of_fit(self, circles: Dataset) -> TaggedCircles | None:
        """Return what `fit` computed, if naming these circles would compute the same."""
        record = self._reusable_fit()
        if record is None or record.circles is not circles:
            return None
        same_settings = record.settings == self._settings()
        same_tagger = record.result.coefficients == list(self.coefficients.values())
        return record.result if same_settings and same_tagger else None

    def _name_circles(self, circles: Dataset) -> TaggedCircles:
        """Name the circles, loading only the inputs that `fit` has not stored."""
        record = self._reusable_fit()
        with call_context(circles) as context:
            if record is None:
                inputs = self._load_inputs(circles, context)
            elif record.circles is circles:
                inputs = record.inputs
            else:
                inputs = record.inputs._replace(supplied_circles=_load_circles(circles, context))
            inputs = inputs._replace(coefficients=list(self.coefficients.values()))
            result = make_circles(inputs, self._settings(), context.scratch, context.journal)
        self._files.folders.append(context.scratch.folder)
        return result

    @classmethod
    def _from_folder(cls, warehouse: Warehouse) -> Self:
        state, stored = load_state(warehouse, CirclesState, "tag")
        coefficients = state.coefficients
        if not coefficients:
            raise CoterieError(f"{warehouse.root} holds no tagger. Run `coterie tag` first.")
        model = cls(**stored_settings(stored, CircleSettings) | state.settings)
        model.coefficients = dict(zip(("intercept", *FEATURE_NAMES), coefficients, strict=True))
        return model

    def _save_files(self, folder: StoragePath) -> None:
        (folder / "coefficients.json").write_json(self.coefficients)

    def _load_files(self, folder: StoragePath) -> None:
        self.coefficients = (folder / "coefficients.json").read_json()


class CircleTagger(_TaggerBase, Estimator[CircleTaggerModel]):
    """Learns which tags make good names for circles: `fit` takes rows of ego, circle and member.

    `fit` also names those circles while it has their networks at hand, so `transform` of the same
    DataFrame has nothing left to compute. The model's `unpersist` deletes the working files.
    """

    def _fit(self, dataset: Dataset) -> CircleTaggerModel:
        settings = self._settings()
        with call_context(dataset) as context:
            data = self._require_data()
            inputs = self._load_inputs(dataset, context)
            training_inputs = inputs._replace(examples=_load_examples(data.examples, context))
            result = make_circles(training_inputs, settings, context.scratch, context.journal)

        model = CircleTaggerModel(**self._explicit_params())
        names = ("intercept", *FEATURE_NAMES)
        model.coefficients = dict(zip(names, result.coefficients, strict=True))
        model._data = data
        model._files.folders.append(context.scratch.folder)
        model._files.fit_record = _FitRecord(dataset, data, settings, inputs, result)
        return model


def _load_circles(circles: Dataset, context: CallContext) -> DataFrame:
    table = context.open(circles, "the circles", CIRCLES)
    return load_circles(table.rows, context.intake.of(table), table.is_text)


def _load_tags(tags: Dataset | None, settings: CircleSettings, context: CallContext) -> Tags | None:
    if tags is None:
        return None
    table = context.open(tags, "the tags", TAGS)
    return load_tags(table.rows, context.intake.of(table), settings.tag_types)


def _load_examples(examples: Dataset | None, context: CallContext) -> DataFrame | None:
    if examples is None:
        return None
    table = context.open(examples, "the examples", EXAMPLE_TAGS)
    return load_example_tags(table.rows, context.intake.of(table))
