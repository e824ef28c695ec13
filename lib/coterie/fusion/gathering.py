"""Turning all of a model's inputs, whatever their forms, into one joined table."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from typing import NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql.types import IntegralType

from coterie.dimensions.model import DimensionsModel
from coterie.dimensions.stage import fit_dimensions
from coterie.errors import CoterieError
from coterie.fusion import neighbours, sources
from coterie.fusion.accounts import Accounts
from coterie.fusion.joining import MAX_SOURCES, JoinedSources, join_sources, to_pieces
from coterie.fusion.kernels.packed import SourceSchema
from coterie.fusion.model import TrainedFusion
from coterie.fusion.sources import PackedSource
from coterie.fusion.vocabulary import commonest_features, store_blocks, to_blocks
from coterie.graph.edges import EdgeOptions, load_edges
from coterie.journal import Journal
from coterie.settings import DimensionsSettings
from coterie.tables import ids
from coterie.tables.columns import EDGES, has_form
from coterie.tables.input_table import InputTable
from coterie.tables.intake import Intake
from coterie.tables.scratch import Scratch

_MAX_CONCURRENT_SOURCES = 4
"""Much of a source's time goes to planning, so sources overlap well. More at once gain little."""


class FeatureTable(NamedTuple):
    """The `source_features` table, in which each network is one source.

    Attributes:
        rows: `user_id`, `source` (the network's name), `feature` and `value`.
        networks: The names of the networks.
        fit_id: An id that changes whenever the features change meaning.
        blocks: The same rows as stored `kernels.blocks`, if they have just been made from those.
    """

    rows: DataFrame
    networks: list[str]
    fit_id: str
    blocks: DataFrame | None = None

    def schema_of(self, network: str, features: list[str]) -> SourceSchema:
        """Return the schema of one network as a source, given its vocabulary."""
        return SourceSchema(network, features, has_families=True, space_id=self.fit_id)


class GatheredSources(NamedTuple):
    """The result of `gather_sources`.

    Attributes:
        joined: The joined table.
        graph_models: By name, the social dimensions of each source that was given as edges.
    """

    joined: JoinedSources
    graph_models: dict[str, DimensionsModel]


def gather_sources(
    tables: Mapping[str, InputTable],
    features: FeatureTable | None,
    accounts: Accounts | None,
    intake: Intake,
    seed: int,
    saved: TrainedFusion | None = None,
    home: Scratch | None = None,
) -> GatheredSources:
    """Check and pack every source, and join them by user.

    Args:
        tables: Sources by name, each in one of `SOURCE_FORMS`. Edges become social dimensions.
        features: Further sources, one for each network.
        accounts: If given, the ids in `tables` are accounts, and are replaced by their owners.
        intake: The scratch space, the journal and the users to exclude.
        seed: The seed for fitting dimensions.
        saved: A trained model for the sources to fit. Any of its sources may then be left out.
        home: Where to store the joined table, if it must outlast the scratch space.
    """
    networks = features.networks if features else []
    saved_schemas = {schema.name: schema for schema in saved.schemas} if saved else {}
    _require_valid_names([*networks, *tables], list(saved_schemas))

    graph_models: dict[str, DimensionsModel] = {}

    def load(name: str) -> PackedSource:
        table = tables[name]
        schema = saved_schemas.get(name)
        with intake.journal.prefixed(name) as journal:
            source_intake = intake._replace(journal=journal).of(table)
            if not has_form(table.form, EDGES):
                return sources.from_table(name, table, accounts, source_intake, schema)
            graph_models[name] = _fit_graph(name, table, accounts, source_intake, seed, saved)
            return sources.from_dimensions(name, graph_models[name].dimensions, schema)

    schemas = _network_schemas(features, saved_schemas) if features else {}
    with ThreadPoolExecutor(_MAX_CONCURRENT_SOURCES) as pool:
        loaded = dict(zip(tables, pool.map(load, tables), strict=True))
    schemas |= {name: source.schema for name, source in loaded.items()}
    packed = {name: source.rows for name, source in loaded.items() if source.rows is not None}

    # A new model reads the blocks twice, first for their vocabularies.
    blocks = _unite_blocks(features, loaded, None if saved else intake.scratch)
    if blocks is not None and saved is None:
        vocabularies = commonest_features(blocks)
        for name in schemas.keys() - packed.keys():
            schemas[name] = schemas[name]._replace(features=vocabularies[name])

    # A new model's sources are sorted, so that the order of the options changes nothing.
    in_order = saved.schemas if saved else [schemas[name] for name in sorted(schemas)]
    graph_names = (saved.graph_models if saved else graph_models).keys()
    other_schemas = [schema for schema in in_order if schema.name not in graph_names]
    reduction = saved.model.reduction if saved else None
    has_both_kinds = graph_models and any(schema.name in schemas for schema in other_schemas)
    if has_both_kinds and (saved is None or reduction is not None):
        others = _join_others(other_schemas, packed, blocks, intake)
        if saved is None:
            reduction = neighbours.fit_reduction(others, seed)
            in_order = [
                neighbours.with_neighbour_features(each, reduction)
                if each.name in graph_names
                else each
                for each in in_order
            ]
        assert reduction is not None
        for schema in in_order:
            if graph := graph_models.get(schema.name):
                averages = neighbours.average_over_neighbours(
                    graph, schema, others, reduction, seed, intake.scratch
                )
                # A user's sparse pieces add up, so the averages are simply one more.
                packed[schema.name] = packed[schema.name].union(averages)

    joined = join_sources(
        in_order,
        to_pieces(in_order, packed, blocks),
        has_integer_ids=_has_integer_ids(loaded, features, accounts),
        accounts=accounts,
        excluded=intake.excluded,
        scratch=home or intake.scratch.unique_subfolder(),
        journal=intake.journal,
    )
    return GatheredSources(joined._replace(reduction=reduction), graph_models)


def _join_others(
    schemas: list[SourceSchema],
    packed: Mapping[str, DataFrame],
    blocks: DataFrame | None,
    intake: Intake,
) -> JoinedSources:
    """Join the sources that are not graphs. The join of all sources counts their users."""
    pieces = to_pieces(schemas, packed, blocks)
    scratch = intake.scratch.unique_subfolder()
    return join_sources(schemas, pieces, False, None, intake.excluded, scratch, Journal())


def _require_valid_names(names: list[str], saved_names: list[str]) -> None:
    """Raise an error if a source is given twice, is one too many, or is new to a saved model."""
    if len(names) > MAX_SOURCES:
        raise CoterieError(
            f"There are {len(names)} sources. Merge some: the limit is {MAX_SOURCES}."
        )
    has_repeats = len(set(names)) < len(names)
    has_unknown = bool(saved_names) and not set(names) <= set(saved_names)
    if has_repeats or has_unknown:
        remedy = "Give each once"
        if saved_names:
            remedy += f", and only those that the model has: {', '.join(saved_names)}"
        raise CoterieError(f"The sources are {', '.join(names)}. {remedy}.")


def _network_schemas(
    features: FeatureTable, saved_schemas: dict[str, SourceSchema]
) -> dict[str, SourceSchema]:
    """Return each network's schema with no vocabulary, unless a saved model would misread it."""
    for name in features.networks:
        if name in saved_schemas and saved_schemas[name].space_id != features.fit_id:
            raise CoterieError(
                f"The features of {name!r} have been fitted anew since the model learnt them. "
                "Train it again, with --labels."
            )
    return {name: features.schema_of(name, []) for name in features.networks}


def _unite_blocks(
    features: FeatureTable | None, loaded: dict[str, PackedSource], scratch: Scratch | None
) -> DataFrame | None:
    """Return the blocks of all sources that have any. Given a `scratch`, they are all stored."""
    parts = [source.blocks for source in loaded.values() if source.blocks is not None]
    if features is not None and features.blocks is None:
        parts.append(to_blocks(features.rows))
    if parts and scratch is not None:
        parts = [store_blocks(parts, scratch)]
    if features is not None and features.blocks is not None:
        parts.append(features.blocks)
    return reduce(DataFrame.union, parts) if parts else None


def _fit_graph(
    name: str,
    table: InputTable,
    accounts: Accounts | None,
    intake: Intake,
    seed: int,
    saved: TrainedFusion | None,
) -> DimensionsModel:
    """Fit social dimensions to edges. A saved model's are refitted, so they keep their meaning."""
    previous = None
    if saved is not None:
        previous = saved.graph_models.get(name)
        if previous is None:
            raise CoterieError(f"{table.origin} is edges, and the model's {name!r} was not.")
    options = EdgeOptions(table.is_text)
    if accounts is None:
        edges = load_edges(table.rows, intake, options)
    else:
        edges = accounts.load_edges(table.rows, name, intake, options)
    settings = DimensionsSettings(seed=seed)
    return fit_dimensions(edges, settings, intake.scratch, intake.journal, previous)


def _has_integer_ids(
    loaded: dict[str, PackedSource], features: FeatureTable | None, accounts: Accounts | None
) -> bool:
    """Whether every input that names people, and not their accounts, has integer ids."""
    if features and not isinstance(features.rows.schema["user_id"].dataType, IntegralType):
        return False
    if accounts is not None:
        return accounts.has_integer_ids
    return all(source.id_type == ids.INTEGER_ID_TYPE for source in loaded.values())
