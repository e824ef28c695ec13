"""Several networks' features as one table."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from typing import NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from coterie.errors import CoterieError
from coterie.features.kernels.lexicon import MOST_BYTES, default_lexicon, parse_dic
from coterie.features.network import take_network
from coterie.features.stage import Extraction, Fitted
from coterie.fusion.accounts import Accounts
from coterie.fusion.gathering import Features
from coterie.settings import Featuring
from coterie.tables import ids
from coterie.tables.columns import bare
from coterie.tables.intake import Intake, Source
from coterie.tables.storage import Place

_AT_ONCE = 3


class Raw(NamedTuple):
    tables: Mapping[str, Source]  # by the keys of `network.ROLES`
    settings: Featuring


def make_features(
    networks: Mapping[str, Raw],
    accounts: Accounts | None,
    dic: Place | None,
    fitted: Fitted,
    intake: Intake,
) -> Features:
    """Stored rows. `fitted` gains whatever it lacked."""
    if dic and (not dic.exists() or dic.is_folder()):
        raise CoterieError(f"There is no file {dic}. Give the lexicon as a .dic file.")
    lexicon = parse_dic(dic.read_bytes(MOST_BYTES + 1), str(dic)) if dic else default_lexicon()
    _require_ignored(networks)

    def describe(name: str) -> DataFrame:
        tables, settings = networks[name]
        with intake.journal.stage(f"describing {name}"), intake.journal.part(name) as journal:
            own = intake._replace(journal=journal)
            network = take_network(name, tables, accounts, own, settings.ignore_columns or ())
            rows = Extraction(network, settings, lexicon, fitted, own.scratch, journal).rows()
            return own.scratch.apart().keep("features", rows)

    for name in networks:
        fitted.learnt.setdefault(name, {})
    # Much of a network's time goes to planning, or to one task, so they overlap well.
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        rows = reduce(DataFrame.union, pool.map(describe, networks))
    declared = (
        [accounts] if accounts else [s for raw in networks.values() for s in raw.tables.values()]
    )
    names = rows.where(ids.as_integer(F.col("user_id")).isNull())
    if not any(each.has_string_ids for each in declared) and names.isEmpty():
        rows = rows.withColumn("user_id", F.col("user_id").cast("long"))
    return Features(rows, sorted(networks), fitted.fit_id)


def _require_ignored(networks: Mapping[str, Raw]) -> None:
    """A misspelt column would stay in, and leak the label."""
    profiles = [raw.tables["profiles"] for raw in networks.values() if "profiles" in raw.tables]
    columns = {bare(name) for source in profiles for name in source.rows.columns}
    for raw in networks.values():
        for name in raw.settings.ignore_columns or ():
            if bare(name) not in columns:
                raise CoterieError(f"No profiles have the column {name!r}. Check ignore_columns.")
