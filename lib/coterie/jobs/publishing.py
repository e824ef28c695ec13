"""One run of a job: its folder, its scratch space, and publishing what it made."""

import hashlib
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from rich.console import RenderableType

from coterie import __version__
from coterie.journal import Journal
from coterie.options import Job
from coterie.spark.faults import plain_errors
from coterie.tables import delta, schemas
from coterie.tables.scratch import Scratch
from coterie.tables.storage import Place
from coterie.tables.warehouse import FORMAT_VERSION, Warehouse


class Run:
    """Stages add tables and state to a run. None of it counts until `publish`."""

    def __init__(self, spark: SparkSession, job: str, settings: Job) -> None:
        self.spark, self.job, self.settings = spark, job, settings
        self.id = f"{datetime.now(UTC):%Y%m%dT%H%M%S}-{uuid.uuid4().hex[:8]}"
        self.journal = Journal()
        self.warehouse = Warehouse(Place.at(spark, settings.out))
        self.scratch = Scratch(self._scratch_folder())
        self.inputs: dict[str, str] = {}
        self.excluded: DataFrame | None = None  # user_id as text
        self.tables: dict[str, DataFrame] = {}
        self.versions: dict[str, int] = {}
        self.exhibits: list[RenderableType] = []  # shown above the closing summary
        self._manifests: dict[str, dict[str, Any]] = {}

    def new_state(self, stage: str, **facts: Any) -> Place:
        """The folder for a stage's files. The facts go into its manifest."""
        self._manifests[stage] = facts
        return self.warehouse.folder(stage, self.id)

    def publish(self) -> None:
        root, schema = self.warehouse.root, self.settings.schema_name
        earlier = {name: state for name in self._manifests if (state := self.warehouse.state(name))}
        with self.journal.stage("publishing"):
            if schema:
                self._prepare_catalog(schema)
            for stage in self._manifests:
                self._write_manifest(stage)

            def write(name: str) -> int:
                return delta.write(root / name, schemas.conform(name, self.tables[name]))

            # Much of a commit is work on the driver, which overlaps with another table's tasks.
            with ThreadPoolExecutor() as pool:
                self.versions = dict(zip(self.tables, pool.map(write, self.tables), strict=True))
        delta.write(root / "runs", schemas.conform("runs", self._record()), append=True)
        for stage in self._manifests:
            # The state before this one stays, for any run that is reading it through --from.
            self.warehouse.prune(
                stage, {self.id, earlier[stage].run_id} if stage in earlier else {self.id}
            )
        for name in [*self.tables, "runs"] if schema else []:
            delta.register(root / name, str(schema))

    def discard(self) -> None:
        """Remove the state of a run that failed before it published anything."""
        for stage in self._manifests if not self.versions else ():
            self.warehouse.folder(stage, self.id).delete()

    def _scratch_folder(self) -> Place:
        """The same for every run into one folder, so that a rerun finds what a killed run left."""
        root = self.warehouse.root
        if not self.settings.scratch:
            return root / "_state" / "scratch"
        name = hashlib.blake2b(root.uri.encode(), digest_size=8).hexdigest()
        return Place.at(self.spark, self.settings.scratch) / f"coterie-{name}"

    def _prepare_catalog(self, schema: str) -> None:
        with plain_errors(f"--register {schema} cannot be used", "Name a schema of the catalog."):
            for name in [*self.tables, "runs"]:
                delta.require_free_name(self.warehouse.root / name, schema)
            self.spark.sql(f"CREATE SCHEMA IF NOT EXISTS {delta.catalog_name(schema)}")
        in_memory = self.spark.conf.get("spark.sql.catalogImplementation") == "in-memory"
        if in_memory and "." not in schema:
            self.journal.note(
                f"The names in {schema} last only as long as this Spark session, whose catalog is "
                "in memory. To keep them, set spark.sql.catalogImplementation=hive."
            )

    def _write_manifest(self, stage: str) -> None:
        folder = self.warehouse.folder(stage, self.id)
        manifest = {
            "format_version": FORMAT_VERSION,
            "code_version": __version__,
            "inputs": self.inputs,
            "settings": self.settings.model_dump(by_alias=True),
            "files": folder.names(),
        }
        (folder / "manifest.json").write_json(manifest | self._manifests[stage])

    def _record(self) -> DataFrame:
        record = {
            "run_id": self.id,
            "sequence": delta.latest_version(self.warehouse.root / "runs") + 1,
            "job": self.job,
            "finished_at": datetime.now(UTC),
            "settings": self.settings.model_dump_json(by_alias=True),
            "seed": self.settings.seed,
            "code_version": __version__,
            "format_version": FORMAT_VERSION,
            "inputs": self.inputs,
            "counts": self.journal.counts,
            "seconds": self.journal.seconds,
            "tables": self.versions,
            "stages": list(self._manifests),
            "notes": self.journal.notes,
        }
        return self.spark.createDataFrame(pa.Table.from_pylist([record], schemas.RUNS))


@contextmanager
def running(spark: SparkSession, job: str, settings: Job) -> Iterator[Run]:
    """Publish the run if the block ends well, and remove its scratch data either way."""
    with plain_errors("The run failed", "Run again with --verbose to see Spark's full account."):
        run = Run(spark, job, settings)
        with run.warehouse.claimed():
            try:
                yield run
                run.publish()
            except BaseException:
                run.discard()
                raise
            finally:
                run.scratch.folder.delete()
