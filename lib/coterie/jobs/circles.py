"""The jobs `circles` and `tag`."""

from pyspark.sql import DataFrame

from coterie.circles import refresh
from coterie.circles.stage import Material, Named, make_circles
from coterie.dimensions.stage import Dimensions, Fit
from coterie.errors import CoterieError
from coterie.jobs import guards, inputs
from coterie.jobs.learning import add_summary
from coterie.jobs.publishing import Run
from coterie.options import CirclesJob, TagJob
from coterie.settings import Circling
from coterie.tables import ids


def circles(run: Run, settings: CirclesJob) -> None:
    tags, egos = inputs.read_tags(run, settings), inputs.read_users(run, settings, "egos")
    add_circles(run, settings, Material(inputs.read_edges(run, settings), tags, egos))


def tag(run: Run, settings: TagJob) -> None:
    given = inputs.read_circles(run, settings)
    if given is None:
        if (given := run.home.table("circles")) is None:
            raise CoterieError(
                f"{run.home.root} holds no circles. Run `coterie circles` into it first, or give "
                "your own with --circles."
            )
        given = ids.without(given, run.excluded, "ego", "member")
    egos = inputs.read_users(run, settings, "egos")
    tags, examples = inputs.read_tags(run, settings), inputs.read_examples(run, settings)
    edges = inputs.read_edges(run, settings)
    add_circles(run, settings, Material(edges, tags, egos, given, examples=examples))
    if tags and egos is None and (state := run.warehouse.state("dimensions")):
        fit = Fit(Dimensions.load(state.folder), run.warehouse.required("edge_dimensions"))
        add_summary(run, fit, tags, settings)


def add_circles(run: Run, settings: Circling, material: Material) -> Named:
    home = run.warehouse if run.warehouse.state("circles") else run.home
    earlier, state = home.table("circles"), home.state("circles")
    if material.egos is None:
        guards.require_similar_size(run, material.edges.size, "circles")
    size = material.edges.size
    if earlier is not None and state is not None:
        free = max(state.manifest["first_free"], refresh.first_free_id(earlier))
        material = material._replace(earlier=earlier, first_free=free)
        size = size if material.egos is None else state.manifest["edges"]
    with run.journal.stage("finding circles" if material.given is None else "naming circles"):
        named = make_circles(material, settings, run.scratch, run.journal)
    facts = {"edges": size, "first_free": material.first_free, "coefficients": named.coefficients}
    run.new_state("circles", **facts)

    run.tables["circles"] = named.circles
    if earlier is not None and material.egos is not None:
        kept = ids.without(earlier, run.excluded, "ego", "member")
        run.tables["circles"] = refresh.refreshed(kept, named.circles, material.egos)
    if (tags := _tags_beside(run, named, material.egos)) is not None:
        run.tables["circle_tags"] = tags
    return named


def _tags_beside(run: Run, named: Named, egos: DataFrame | None) -> DataFrame | None:
    """The new tags, with the earlier ones that still describe a circle."""
    tags, described = run.warehouse.table("circle_tags"), run.warehouse.table("circles")
    if tags is None or described is None or (named.tags is not None and egos is None):
        return named.tags
    tags = refresh.still_true(tags, described, run.tables["circles"])
    if named.tags is not None and egos is not None:
        return refresh.refreshed(tags, named.tags, egos)
    run.journal.note("Circles whose members changed have lost their tags. Run tag to name them.")
    return tags
