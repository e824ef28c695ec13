"""Finding circles as a transformer, and naming them as an estimator and its model."""

from functools import partial
from typing import Any, Self

from pyspark.ml import Estimator, Model, Transformer
from pyspark.sql import DataFrame

from coterie.api.params import Configured
from coterie.api.work import Work, users_in, working
from coterie.circles.kernels.program import learn_tagger
from coterie.circles.kernels.tag_features import NAMES
from coterie.circles.stage import Material, account_for, make_circles, plan_for, run_on_networks
from coterie.circles.tags import Tags, take_circles, take_examples, take_tags
from coterie.errors import CoterieError
from coterie.settings import Circling
from coterie.tables.columns import CIRCLE, EGO, EGOS, MEMBER, TAG, TAG_TYPE, USER
from coterie.tables.storage import Place


class _OnData(Configured[Circling]):
    """Its DataFrames are not saved with it, so give them again to `using` after `load`."""

    _kind = Circling

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self._data: dict[str, Any] = {}

    def _tags(self, work: Work) -> Tags | None:
        if (tags := self._data.get("tags")) is None:
            return None
        opened = work.open(tags, [USER, TAG, TAG_TYPE], "the tags")
        return take_tags(*opened, self._settings().tag_types)


class CircleFinder(_OnData, Transformer):
    """`transform` takes edges, and gives the rows of `circles`."""

    def using(self, tags: DataFrame | None = None, egos: DataFrame | None = None) -> Self:
        self._data = {"tags": tags, "egos": egos}
        return self

    def _transform(self, dataset: Any) -> DataFrame:
        egos = self._data.get("egos")
        with working(dataset) as work:
            listed = None if egos is None else users_in(egos, EGOS)
            material = Material(work.edges(dataset), self._tags(work), listed)
            return make_circles(material, self._settings(), *work).circles


class _Tagging(_OnData):
    def using(self, edges: Any, tags: DataFrame, examples: DataFrame | None = None) -> Self:
        self._data = {"edges": edges, "tags": tags, "examples": examples}
        return self

    def _material(self, circles: DataFrame, work: Work) -> Material:
        if not self._data:
            raise CoterieError("The tagger has no graph. Call using(edges, tags) first.")
        given = take_circles(*work.open(circles, [EGO, CIRCLE, MEMBER], "the circles"), False)
        return Material(work.edges(self._data["edges"]), self._tags(work), given=given)


class CircleTaggerModel(_Tagging, Model):
    """`transform` takes circles, and gives the rows of `circle_tags`."""

    coefficients: dict[str, float]

    def _transform(self, dataset: DataFrame) -> DataFrame:
        with working(dataset) as work:
            material = self._material(dataset, work)
            material = material._replace(coefficients=list(self.coefficients.values()))
            tags = make_circles(material, self._settings(), *work).tags
        assert tags is not None
        return tags.select("ego", "circle", "tag", "score", "rank")

    def _save_files(self, folder: Place) -> None:
        (folder / "coefficients.json").write_json(self.coefficients)

    def _load_files(self, folder: Place) -> None:
        self.coefficients = (folder / "coefficients.json").read_json()


class CircleTagger(_Tagging, Estimator[CircleTaggerModel]):
    """Fits on a DataFrame of ego, circle and member."""

    def _fit(self, dataset: DataFrame) -> CircleTaggerModel:
        model, settings = CircleTaggerModel(**self._given()), self._settings()
        with working(dataset) as work:
            material = self._material(dataset, work)
            if (examples := self._data["examples"]) is not None:
                opened = work.open(examples, [EGO, CIRCLE, TAG], "the examples")
                material = material._replace(examples=take_examples(*opened))
            program = partial(learn_tagger, plan=plan_for(material, settings))
            learnt = run_on_networks(program, material, settings, work.scratch).parcel
            account_for(learnt["counts"], material, work.journal)
        work.scratch.folder.delete()
        model.coefficients = dict(zip(("intercept", *NAMES), learnt["coefficients"], strict=True))
        model._data = self._data
        return model
