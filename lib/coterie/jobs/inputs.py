"""Opening the inputs that a job's settings name, and recording them in its run."""

from collections.abc import Sequence

from pyspark.sql import DataFrame

from coterie.circles.tags import Tags, take_circles, take_examples, take_tags
from coterie.classify.labels import Labels, take_labels, take_users
from coterie.dimensions.stage import Dimensions
from coterie.errors import CoterieError
from coterie.graph.edges import Edges, take_in
from coterie.jobs.publishing import Run
from coterie.options import (
    BuildsOnTables,
    ReadsEdges,
    ReadsLabels,
    ReadsTags,
    ReadsUsers,
    TakesCircles,
)
from coterie.tables import columns
from coterie.tables.columns import CIRCLE, DST, EGO, LABEL, MEMBER, SRC, TAG, TAG_TYPE, USER, Role
from coterie.tables.intake import Intake
from coterie.tables.sources import Source, open_source
from coterie.tables.storage import Place
from coterie.tables.warehouse import Warehouse


def read_excluded(run: Run) -> None:
    if isinstance(run.settings, ReadsUsers):
        run.excluded = read_users(run, run.settings, "exclude")


def read_edges(run: Run, settings: ReadsEdges) -> Edges:
    roles = [SRC.called(settings.src_column), DST.called(settings.dst_column)]
    with run.journal.stage("reading edges"):
        rows, origin, is_text, _ = _open(run, settings, "edges", roles)
        return take_in(
            rows, origin, run.scratch, run.journal, is_text, settings.where, run.excluded
        )


def read_labels(
    run: Run, settings: ReadsLabels, option: str = "labels", spelt_as: Sequence[str] = ()
) -> Labels:
    roles = [USER.called(settings.user_column), LABEL.called(settings.label_column)]
    with run.journal.stage("reading labels"):
        source = _open(run, settings, option, roles)
        return take_labels(source.rows, source.origin, run.journal, run.excluded, spelt_as)


def read_users(run: Run, settings: ReadsUsers, option: str) -> DataFrame | None:
    """The users that an option lists, if it was given."""
    if getattr(settings, option) is None:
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


def home_of(run: Run, settings: BuildsOnTables) -> Warehouse:
    """The folder whose tables a job builds on: --from, or else --out."""
    root = Place.at(run.spark, settings.home or settings.out)
    if root == run.warehouse.root:
        return run.warehouse
    if root.holds(run.warehouse.root):
        raise CoterieError(f"--out lies inside {root}, which must not change. Move it outside.")
    return Warehouse(root)


def read_dimensions(run: Run, settings: BuildsOnTables) -> tuple[Dimensions, Warehouse]:
    """The current dimensions, without the excluded users."""
    home = home_of(run, settings)
    if (state := home.state("dimensions")) is None:
        raise CoterieError(
            f"{home.root} holds no dimensions. Run `coterie dimensions` into it first, or name a "
            "folder that has some with --from."
        )
    dimensions = Dimensions.load(state.folder)
    if "preset" in settings.model_fields_set and settings.preset != dimensions.space.preset:
        raise CoterieError(
            f"The dimensions in {home.root} were made with the {dimensions.space.preset} preset, "
            f"not {settings.preset}. Drop --preset, or make the dimensions again with it."
        )
    run.inputs["dimensions"] = (
        f"{home.root / 'user_dimensions'}@v{home.versions['user_dimensions']}"
    )
    return dimensions.without(run.excluded), home


def intake_of(run: Run, source: Source) -> Intake:
    return Intake(source.origin, run.scratch, run.journal, run.excluded)


def open_named(run: Run, key: str, name: str, roles: Sequence[Role]) -> Source:
    """Open an input, and record it under `key`."""
    source = open_source(run.spark, name, roles, getattr(run.settings, "no_header", False))
    pinned = "" if source.version is None else f"@v{source.version}"
    run.inputs[key] = name.removesuffix(pinned) + pinned
    return source


def _open(run: Run, settings: ReadsUsers, option: str, roles: Sequence[Role]) -> Source:
    return open_named(run, option, getattr(settings, option), roles)


def _also_called(role: Role, settings: ReadsUsers) -> Role:
    """--user-column is meant for the labels, and other inputs may or may not follow it."""
    named = [settings.user_column] if settings.user_column else []
    return role._replace(aliases=(*named, *role.aliases))
