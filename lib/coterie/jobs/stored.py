"""What a folder's finished runs have left, read without Spark where it can be.

Each stage's `State` loads its files as DataFrames. The functions here read the few of those files
that the jobs which only read have a use for.
"""

from typing import Any

import pyarrow as pa

from coterie.dimensions.kernels.space import Space
from coterie.errors import CoterieError
from coterie.tables.rows import Rows
from coterie.tables.snapshot import Lineage
from coterie.tables.warehouse import Warehouse
lazy from coterie.classify.kernels.model import Classifier
lazy from coterie.fusion.kernels.model import FusedModel
lazy from coterie.tables.reading import open_parquet, open_table


class StoredFolder:
    """A folder's tables, with the records from which `lineage` finds the stale ones."""

    def __init__(self, warehouse: Warehouse) -> None:
        self.warehouse = warehouse
        self.root = warehouse.root

    def table_names(self) -> list[str]:
        """List the published tables."""
        return sorted(self.warehouse.tables)

    def has_table(self, name: str) -> bool:
        """Say whether a table is published."""
        return name in self.table_names()

    def require_table(self, name: str) -> None:
        """Refuse to go on if the user has deleted a table whose stage's state is needed."""
        if not self.has_table(name):
            raise CoterieError(
                f"{self.root / name} has been deleted. Run its job again with --replace."
            )

    def facts(self, stage: str) -> dict[str, Any]:
        """Return a stage's facts, with its revision; empty if it has no state."""
        return self.warehouse.manifest(stage)

    def made_from(self, name: str) -> Lineage:
        """Return what a table was made from; nothing, if there is no such table."""
        status = self.warehouse.tables.get(name)
        return status.record.made_from if status else {}

    def restored_to(self, name: str) -> str | None:
        """If a table holds rows that the user restored, return their run, or "" if unknown."""
        status = self.warehouse.tables.get(name)
        return status.record.restored_to if status else None


def published_table(warehouse: Warehouse, name: str) -> Rows | None:
    """Open a table at the version that the last finished run left, if the folder has it."""
    status = warehouse.tables.get(name)
    return open_table(warehouse.root / name, status.record.version) if status else None


def space_and_profiles(warehouse: Warehouse) -> tuple[Space, Rows] | None:
    """Read what `Dimensions.save` stored."""
    folder = warehouse.current_state_folder("dimensions")
    if folder is None:
        return None
    return Space(**(folder / "space.arrow").read_payload()), open_parquet(folder / "profiles")


def dimension_names(warehouse: Warehouse, space_id: str) -> tuple[pa.Table, int] | None:
    """Read the rows and the `min_owners` of a `DimensionNamesState`, if it names this space."""
    folder = warehouse.current_state_folder("dimension_names")
    facts = warehouse.manifest("dimension_names")
    if folder is None or facts["space_id"] != space_id:
        return None
    return open_parquet(folder / "names").read(), facts["min_owners"]


def classifier(warehouse: Warehouse) -> Classifier | None:
    """Read the model of a `ClassifierState`."""
    folder = warehouse.current_state_folder("classify")
    return Classifier.from_payload((folder / "model.arrow").read_payload()) if folder else None


def state_rows(warehouse: Warehouse, stage: str, name: str) -> Rows | None:
    """Open one of the Parquet tables in a stage's state, if it has one of that name."""
    folder = warehouse.current_state_folder(stage)
    return open_parquet(folder / name) if folder and (folder / name).exists() else None


def fusion(warehouse: Warehouse) -> tuple[FusedModel, Rows, list[Any]] | None:
    """Read the model, the joined sources and the patterns of a `FusionState`."""
    folder = warehouse.current_state_folder("fuse")
    if folder is None:
        return None
    model = FusedModel.from_payload((folder / "model.arrow").read_payload())
    return model, open_parquet(folder / "joined"), warehouse.manifest("fuse")["patterns"]


def leaver_lists(warehouse: Warehouse) -> pa.Table | None:
    """Read the digest, handle and reason in each row of `LeaverLists`."""
    folder = warehouse.current_state_folder("forgotten")
    if folder is None:
        return None
    rows = open_parquet(folder / "users").read()
    if "reason" in rows.column_names:
        return rows.select(["digest", "handle", "reason"])
    # Formats 2 and 3 have only the digests of the forgotten.
    reasons = pa.repeat("forgotten", len(rows))
    return pa.table({"digest": rows["digest"], "handle": rows["digest"], "reason": reasons})


def accounts(warehouse: Warehouse) -> Rows | None:
    """Open the owner, digest and handle in each row of an `AccountsState`."""
    folder = warehouse.current_state_folder("accounts")
    return open_parquet(folder / "accounts") if folder else None
