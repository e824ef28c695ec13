"""Opening the inputs that a job's settings name, and recording them in its run."""

from collections.abc import Sequence

from pyspark.sql import DataFrame

from coterie.classify.labels import Labels, take_labels, take_users
from coterie.dimensions.stage import Dimensions
from coterie.errors import CoterieError
from coterie.graph.edges import Edges, take_in
from coterie.jobs.publishing import Run
from coterie.settings import BuildsOnDimensions, DimensionsJob, ReadsLabels, ReadsUsers
from coterie.tables.columns import DST, LABEL, SRC, USER, Role
from coterie.tables.sources import Source, open_source
from coterie.tables.storage import Place
from coterie.tables.warehouse import State, Warehouse


def read_edges(run: Run, settings: DimensionsJob, excluded: DataFrame | None) -> Edges:
    roles = [SRC.called(settings.src_column), DST.called(settings.dst_column)]
    with run.journal.stage("reading edges"):
        rows, origin, is_text, _ = _open(run, settings, "edges", roles)
        return take_in(rows, origin, run.scratch, run.journal, is_text, settings.where, excluded)


def read_labels(
    run: Run,
    settings: ReadsLabels,
    excluded: DataFrame | None,
    option: str = "labels",
    spelt_as: Sequence[str] = (),
) -> Labels:
    roles = [USER.called(settings.user_column), LABEL.called(settings.label_column)]
    with run.journal.stage("reading labels"):
        source = _open(run, settings, option, roles)
        return take_labels(source.rows, source.origin, run.journal, excluded, spelt_as)


def read_users(run: Run, settings: ReadsUsers, option: str) -> DataFrame | None:
    """The users that an option lists, if it was given."""
    if getattr(settings, option) is None:
        return None
    named = [settings.user_column] if settings.user_column else []
    source = _open(run, settings, option, [USER._replace(aliases=(*named, *USER.aliases))])
    return run.scratch.keep(option, take_users(source.rows, source.origin))


def read_dimensions(run: Run, settings: BuildsOnDimensions) -> tuple[Dimensions, Warehouse, State]:
    """The current dimensions in --from, or else in --out."""
    home = Warehouse(Place.at(run.spark, settings.source)) if settings.source else run.warehouse
    if home.root != run.warehouse.root and home.root.holds(run.warehouse.root):
        raise CoterieError(
            f"--out lies inside {home.root}, which must not change. Move it outside."
        )
    state = home.state("dimensions") if settings.source else run.earlier("dimensions")
    if state is None:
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
        f"{home.root / 'user_dimensions'}@v{state.versions['user_dimensions']}"
    )
    return dimensions, home, state


def _open(run: Run, settings: ReadsUsers, option: str, roles: Sequence[Role]) -> Source:
    name = getattr(settings, option)
    source = open_source(run.spark, name, roles, settings.no_header)
    pinned = "" if source.version is None else f"@v{source.version}"
    run.inputs[option] = name.removesuffix(pinned) + pinned
    return source
