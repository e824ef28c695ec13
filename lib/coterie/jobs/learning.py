"""The jobs `dimensions` and `classify`."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from coterie.circles.dimension_tags import name_dimensions
from coterie.circles.tags import Tags
from coterie.classify.labels import Labels
from coterie.classify.stage import fit_classifier, save_model, score_users
from coterie.dimensions.stage import Dimensions, fit_dimensions
from coterie.errors import CoterieError
from coterie.graph.edges import Edges
from coterie.jobs import guards, inputs
from coterie.jobs.publishing import Run
from coterie.options import ClassifyJob, DimensionsJob
from coterie.settings import Tagging, Training
from coterie.tables.ids import among


def dimensions(run: Run, settings: DimensionsJob) -> None:
    tags = inputs.read_tags(run, settings)
    note_stale_predictions(
        run, add_dimensions(run, settings, inputs.read_edges(run, settings), tags)
    )


def classify(run: Run, settings: ClassifyJob) -> None:
    found, _ = inputs.read_dimensions(run, settings)
    labels = inputs.read_labels(run, settings)
    guards.require_similar_labels(run, labels)
    add_predictions(run, settings, found, labels, inputs.read_users(run, settings, "candidates"))


def add_dimensions(
    run: Run, settings: DimensionsJob, edges: Edges, tags: Tags | None
) -> Dimensions:
    guards.require_similar_size(run, edges.size)
    with run.journal.stage("finding dimensions"):
        found, edge_dimensions = fit_dimensions(edges, settings, run.scratch, run.journal)
        space = found.space
        guards.require_similar_size(run, space.edges)
        facts = {"space_id": space.space_id, "edges": space.edges, "users": space.users}
        found = found.save(run.new_state("dimensions", **facts))
        guards.require_similar_users(run, found)
    run.tables["edge_dimensions"] = edge_dimensions
    run.tables["user_dimensions"] = found.user_dimensions()
    add_summary(run, found, edge_dimensions, tags, settings)
    return found


def add_summary(
    run: Run, found: Dimensions, edges: DataFrame, tags: Tags | None, settings: Tagging
) -> None:
    summary = found.summary().withColumn("top_tags", F.lit(None).cast("array<string>"))
    if tags:
        with run.journal.stage("naming dimensions"):
            names = name_dimensions(found, edges, tags, settings, run.scratch)
            summary = found.summary().join(run.scratch.keep("names", names), "dimension", "left")
    run.tables["dimensions"] = summary


def add_predictions(
    run: Run,
    settings: Training,
    found: Dimensions,
    labels: Labels,
    candidates: DataFrame | None = None,
) -> None:
    profiles = found.profiles if candidates is None else _among(run, found, candidates)
    with run.journal.stage("training"):
        model = fit_classifier(found, labels, settings, run.journal)
        facts = {
            "space_id": model.space_id,
            "labels": model.labels,
            "penalty": model.linear.penalty,
        }
        save_model(model, run.new_state("classify", **facts))
    known = labels.keyed_as(found.id_type)
    run.tables["predictions"] = score_users(model, profiles, known, settings.top)


def _among(run: Run, found: Dimensions, candidates: DataFrame) -> DataFrame:
    profiles = among(found.profiles, candidates)
    listed, inside = candidates.count(), profiles.count()
    if not inside:
        raise CoterieError(
            f"None of the {listed:,} users in {run.inputs['candidates']} is in the graph. Use the "
            "same ids as the edges."
        )
    run.journal.counts |= {"candidates": inside, "candidates_outside_graph": listed - inside}
    return profiles


def note_stale_predictions(run: Run, found: Dimensions) -> None:
    earlier = run.warehouse.state("classify")
    if earlier and earlier.manifest["space_id"] != found.space.space_id:
        run.journal.note(
            "predictions is stale: it comes from other dimensions. Run classify again."
        )
