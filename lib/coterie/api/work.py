"""One call of the API: its working files, and taking its DataFrames in."""

import atexit
import shutil
import tempfile
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from pyspark.sql import DataFrame, SparkSession

from coterie.classify.labels import take_users
from coterie.errors import CoterieError
from coterie.fusion.accounts import ROLES, Accounts, take_accounts
from coterie.graph.edges import Edges, Reading, take_in
from coterie.journal import Journal
from coterie.spark.faults import plain_errors
from coterie.spark.machine import is_local
from coterie.tables.columns import DST, EDGE_EXTRAS, SRC, USER, Role, with_roles
from coterie.tables.intake import Intake, Source
from coterie.tables.scratch import Scratch
from coterie.tables.storage import Place


class Work(NamedTuple):
    scratch: Scratch
    journal: Journal

    def edges(self, dataset: Any, **reading: Any) -> Edges:
        return take_in(
            *self.open(dataset, [SRC, DST, *EDGE_EXTRAS], "the edges"), Reading(**reading)
        )

    def open(self, dataset: Any, roles: Sequence[Role], origin: str) -> tuple[DataFrame, Intake]:
        return with_roles(frame_of(dataset), roles, origin), self.intake(origin)

    def intake(self, origin: str) -> Intake:
        return Intake(origin, self.scratch.within("inputs").apart(), self.journal)

    def accounts(self, dataset: DataFrame | None) -> Accounts | None:
        if dataset is None:
            return None
        source = Source.of(frame_of(dataset), "the accounts", ROLES)
        return take_accounts(source, self.intake(source.origin))


@contextmanager
def working(dataset: Any) -> Iterator[Work]:
    """The files outlast the block, for its DataFrames to read, unless it fails."""
    folder = _working_folder(frame_of(dataset).sparkSession)
    try:
        with plain_errors("The work failed", "Spark's account is in this error's __cause__."):
            yield Work(Scratch(folder), Journal())
    except BaseException:
        folder.delete()
        raise


def frame_of(dataset: Any) -> DataFrame:
    """A DataFrame, or a GraphFrame's edges."""
    rows = dataset if isinstance(dataset, DataFrame) else getattr(dataset, "edges", None)
    if not isinstance(rows, DataFrame):
        raise CoterieError(f"An input is a {type(dataset).__name__}. Give a Spark DataFrame.")
    return rows


def users_in(dataset: DataFrame, role: Role = USER) -> DataFrame:
    return take_users(with_roles(frame_of(dataset), [role], "the users"), "the users")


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
