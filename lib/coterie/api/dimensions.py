"""Social dimensions as an estimator and its model."""

import atexit
import shutil
import tempfile
import uuid
from functools import partial
from typing import Any

from pyspark.ml import Estimator, Model
from pyspark.ml.linalg import VectorUDT
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import StructField, StructType

from coterie.api.params import Configured
from coterie.dimensions.kernels.profiles import vectorise_weights
from coterie.dimensions.stage import Dimensions, fit_dimensions
from coterie.errors import CoterieError
from coterie.graph.edges import take_in
from coterie.journal import Journal
from coterie.settings import Clustering
from coterie.spark.faults import plain_errors
from coterie.spark.machine import is_local
from coterie.tables import ids
from coterie.tables.columns import DST, SRC, USER, locate, with_roles
from coterie.tables.scratch import Scratch
from coterie.tables.storage import Place

_EDGES = "the edges"


class SocialDimensionsModel(Model, Configured[Clustering]):
    """Its DataFrames read from files: those of `fit` until `unpersist`, or those of `load`."""

    _kind = Clustering
    _found: Dimensions
    _home: Place
    _is_temporary = False

    edge_dimensions: DataFrame
    counts: dict[str, int]
    """Rows read and dropped, and the sizes of the results."""

    @property
    def user_dimensions(self) -> DataFrame:
        return self._found.user_dimensions()

    @property
    def dimensions(self) -> DataFrame:
        return self._found.summary()

    @property
    def space_id(self) -> str:
        return self._found.space.space_id

    def unpersist(self) -> None:
        """Delete the working files of `fit`. The model and its DataFrames then stop working."""
        if self._is_temporary:
            self._home.delete()

    def _transform(self, dataset: DataFrame) -> DataFrame:
        """Add `features`, a sparse vector of weights; all zero for users outside the graph."""
        if "features" in map(str.lower, dataset.columns):
            raise CoterieError("The users already have a column 'features'. Rename or drop it.")
        name = dataset.columns[locate(dataset.columns, [USER], "the users")[0]]
        user = ids.like(ids.exact(dataset, name, "the users"), self._found.id_type)
        known = self._found.profiles.select("user_id", "weights").toDF("_user", "features")
        rows = dataset.join(known, user == known["_user"], "left").drop("_user")
        schema = StructType([*dataset.schema, StructField("features", VectorUDT())])
        return rows.mapInArrow(partial(vectorise_weights, k=self._found.space.k), schema)

    def _save_files(self, folder: Place) -> None:
        self._found.save(folder)
        self.edge_dimensions.write.parquet((folder / "edges").uri)
        (folder / "counts.json").write_json(self.counts)

    def _load_files(self, folder: Place) -> None:
        self._home, self._found = folder, Dimensions.load(folder)
        self.edge_dimensions = folder.spark.read.parquet((folder / "edges").pattern)
        self.counts = (folder / "counts.json").read_json()

    def _reads_from(self, folder: Place) -> bool:
        return folder.holds(self._home)


class SocialDimensions(Estimator[SocialDimensionsModel], Configured[Clustering]):
    """Fits on a DataFrame of src and dst, or on a GraphFrame."""

    _kind = Clustering

    def _fit(self, dataset: Any) -> SocialDimensionsModel:
        rows = dataset if isinstance(dataset, DataFrame) else getattr(dataset, "edges", None)
        if not isinstance(rows, DataFrame):
            raise CoterieError(f"The edges are a {type(dataset).__name__}. Give a Spark DataFrame.")
        rows, settings = with_roles(rows, [SRC, DST], _EDGES), self._settings()
        model, journal = SocialDimensionsModel(**self._given()), Journal()
        model._home, model._is_temporary = _working_folder(rows.sparkSession), True
        scratch = Scratch(model._home)
        try:
            with plain_errors("The fit failed", "Spark's account is in this error's __cause__."):
                edges = take_in(rows, _EDGES, scratch, journal)
                found, model.edge_dimensions = fit_dimensions(edges, settings, scratch, journal)
                model._found, model.counts = found.save(model._home), journal.counts
        except BaseException:
            model.unpersist()
            raise
        scratch.drop("edges")
        return model


def _working_folder(spark: SparkSession) -> Place:
    if shared := spark.sparkContext.getCheckpointDir():
        return Place.at(spark, shared) / f"coterie-{uuid.uuid4().hex}"
    if not is_local(spark.sparkContext.master or ""):
        raise CoterieError(
            "On a cluster, fit needs a folder that every executor can reach. Call "
            "spark.sparkContext.setCheckpointDir(...) first."
        )
    folder = tempfile.mkdtemp(prefix="coterie-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Place.at(spark, f"file:{folder}")
