"""Opening the inputs that a job's settings name, and recording them in its run."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

from pyspark.sql import DataFrame

from coterie.circles.tags import Tags, take_circles, take_examples, take_tags
from coterie.classify.labels import Labels, label_forms, take_labels, take_users
from coterie.dimensions.stage import Dimensions
from coterie.errors import CoterieError
from coterie.fusion import accounts
from coterie.fusion.accounts import Accounts
from coterie.graph.edges import Edges, Reading, take_in
from coterie.jobs.publishing import Run
from coterie.options import (
    ReadsEdges,
    ReadsLabels,
    ReadsSources,
    ReadsTags,
    ReadsUsers,
    TakesCircles,
)
from coterie.tables import columns, ids
from coterie.tables.columns import (
    CIRCLE,
    DST,
    EDGE_EXTRAS,
    EGO,
    MEMBER,
    SRC,
    TAG,
    TAG_TYPE,
    USER,
    Role,
)
from coterie.tables.intake import Intake, Source
from coterie.tables.scratch import Scratch
from coterie.tables.sources import open_source
from coterie.tables.storage import Place
from coterie.tables.warehouse import State, Warehouse


def begin(run: Run) -> None:
    """Find the folder that the run builds on, and whom it must leave out."""
    if name := getattr(run.settings, "home", None):
        root = Place.at(run.spark, name)
        if root != run.warehouse.root and root.holds(run.warehouse.root):
            raise CoterieError(f"--out lies inside {root}, which must not change. Move it outside.")
        run.home = run.warehouse if root == run.warehouse.root else Warehouse(root)
    if not isinstance(run.settings, ReadsUsers):
        return
    states = [home.state("forgotten") for home in dict.fromkeys([run.warehouse, run.home])]
    lists = [rows for state in states if state and (rows := state.table("users")) is not None]
    if (users := read_users(run, run.settings, "forget")) is not None:
        lists.append(ids.digests(users))
    if lists and (users is not None or (states[1:] and states[1])):
        folder = Scratch(run.new_state("forgotten"))
        lists = [folder.keep("users", reduce(DataFrame.union, lists).distinct())]
    if (users := read_users(run, run.settings, "exclude")) is not None:
        lists.append(ids.digests(users))
    run.excluded = reduce(DataFrame.union, lists).distinct() if lists else None


def read_edges(run: Run, settings: ReadsEdges, option: str = "edges", **reading: Any) -> Edges:
    roles = [SRC.called(settings.src_column), DST.called(settings.dst_column), *EDGE_EXTRAS]
    given = {name: value for name, value in settings if name in Reading._fields} | reading
    with run.journal.stage("reading edges"):
        source = _open(run, settings, option, roles)
        if "_c2" in source.rows.columns and "weight" not in source.rows.columns:
            run.journal.note(
                f"The third column of {source.origin} is not used: it is not named weight."
            )
        with run.journal.part("" if option == "edges" else option) as journal:
            intake = intake_of(run, source)._replace(journal=journal)
            return take_in(source.rows, intake, Reading(source.is_text, **given))


def read_accounts(run: Run, settings: ReadsSources) -> Accounts | None:
    if settings.accounts is None:
        return None
    source = _open(run, settings, "accounts", accounts.ROLES)
    return accounts.take_accounts(source, intake_of(run, source))


def read_labels(
    run: Run, settings: ReadsLabels, option: str = "labels", spelt_as: Sequence[str] = ()
) -> Labels:
    forms = label_forms(settings.user_column, settings.label_column)
    with run.journal.stage("reading labels"):
        source = open_named(run, option, getattr(settings, option), *forms)
        labels = take_labels(source.rows, source.origin, run.journal, run.excluded, spelt_as)
        return labels._replace(rows=run.scratch.keep(option, labels.rows))


def read_users(run: Run, settings: ReadsUsers, option: str) -> DataFrame | None:
    """The users that an option lists, if it was given."""
    if getattr(settings, option, None) is None:
        return None
    role = columns.EGOS if option == "egos" else USER
    source = _open(run, settings, option, [_also_called(role, settings)])
    return run.scratch.keep(option, take_users(source.rows, source.origin))


def read_tags(run: Run, settings: ReadsTags) -> Tags | None:
    if settings.tags is None:
        return None
    roles = [_also_called(USER, settings), TAG.called(settings.tag_column), TAG_TYPE]
    with run.journal.stage("reading tags"):
        source = _open(run, settings, "tags", roles)
        return take_tags(source.rows, intake_of(run, source), settings.tag_types)


def read_circles(run: Run, settings: TakesCircles) -> DataFrame | None:
    if settings.circles is None:
        return None
    with run.journal.stage("reading circles"):
        source = _open(run, settings, "circles", [EGO, CIRCLE, MEMBER])
        return take_circles(source.rows, intake_of(run, source), source.is_text)


def read_examples(run: Run, settings: TakesCircles) -> DataFrame | None:
    if settings.example_tags is None:
        return None
    source = _open(run, settings, "example_tags", [EGO, CIRCLE, TAG])
    return take_examples(source.rows, intake_of(run, source))


def state_of_dimensions(run: Run) -> State:
    if (state := run.home.state("dimensions")) is None:
        raise CoterieError(
            f"{run.home.root} holds no dimensions. Run `coterie dimensions` into it first, or name "
            "a folder that has some with --from."
        )
    return state


def read_dimensions(run: Run) -> Dimensions:
    """The current dimensions, without the excluded users."""
    home, settings, state = run.home, run.settings, state_of_dimensions(run)
    dimensions = Dimensions.load(state.folder)
    if "preset" in settings.model_fields_set and settings.preset != dimensions.space.preset:
        raise CoterieError(
            f"The dimensions in {home.root} were made with the {dimensions.space.preset} preset, "
            f"not {settings.preset}. Drop --preset, or make the dimensions again with it."
        )
    run.inputs["dimensions"] = (
        f"{home.root / 'user_dimensions'}@v{home.versions['user_dimensions']}"
    )
    return dimensions.without(run.excluded)


def intake_of(run: Run, source: Source) -> Intake:
    return Intake("", run.scratch, run.journal, run.excluded).of(source)


def open_named(run: Run, key: str, name: str, *forms: Sequence[Role]) -> Source:
    """Open an input, and record it under `key`."""
    no_header = getattr(run.settings, "no_header", False)
    is_filtered = key in ("edges", "add") and bool(getattr(run.settings, "where", None))
    source = open_source(run.spark, name, *forms, no_header=no_header, typed=is_filtered)
    pinned = "" if source.version is None else f"@v{source.version}"
    run.inputs[key] = name.removesuffix(pinned) + pinned
    return source


def _open(run: Run, settings: ReadsUsers, option: str, roles: Sequence[Role]) -> Source:
    return open_named(run, option, getattr(settings, option), roles)


def _also_called(role: Role, settings: ReadsUsers) -> Role:
    """--user-column is meant for the labels, and other inputs may or may not follow it."""
    named = [settings.user_column] if settings.user_column else []
    return role._replace(aliases=(*named, *role.aliases))
