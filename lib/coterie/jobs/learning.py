"""The jobs `dimensions`, `classify`, and `run`, which is both."""

from pyspark.sql import DataFrame

from coterie.classify.labels import Labels
from coterie.classify.stage import fit_classifier, save_model, score_users
from coterie.dimensions.stage import Dimensions, fit_dimensions
from coterie.errors import CoterieError
from coterie.graph.edges import Edges
from coterie.jobs import guards, inputs
from coterie.jobs.publishing import Run
from coterie.settings import ClassifyJob, Clustering, DimensionsJob, RunJob, Training
from coterie.tables.ids import keyed_as


def dimensions(run: Run, settings: DimensionsJob) -> None:
    edges = inputs.read_edges(run, settings, inputs.read_users(run, settings, "exclude"))
    _note_stale_predictions(run, add_dimensions(run, settings, edges))


def classify(run: Run, settings: ClassifyJob) -> None:
    found, _, _ = inputs.read_dimensions(run, settings)
    excluded = inputs.read_users(run, settings, "exclude")
    labels = inputs.read_labels(run, settings, excluded)
    guards.require_similar_labels(run, labels)
    candidates = inputs.read_users(run, settings, "candidates")
    add_predictions(run, settings, found.without(excluded), labels, candidates)


def run_all(run: Run, settings: RunJob) -> None:
    if settings.labels is None:
        return dimensions(run, settings)
    excluded = inputs.read_users(run, settings, "exclude")
    candidates = inputs.read_users(run, settings, "candidates")
    labels = inputs.read_labels(run, settings, excluded)
    guards.require_similar_labels(run, labels)
    edges = inputs.read_edges(run, settings, excluded)
    guards.require_labelled_user(edges, labels)
    return add_predictions(run, settings, add_dimensions(run, settings, edges), labels, candidates)


def add_dimensions(run: Run, settings: Clustering, edges: Edges) -> Dimensions:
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
    run.tables["dimensions"] = found.summary()
    return found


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
    profiles = found.profiles.join(keyed_as(candidates, found.id_type), "user_id", "left_semi")
    listed, inside = candidates.count(), profiles.count()
    if not inside:
        raise CoterieError(
            f"None of the {listed:,} users in {run.inputs['candidates']} is in the graph. Use the "
            "same ids as the edges."
        )
    run.journal.counts |= {"candidates": inside, "candidates_outside_graph": listed - inside}
    return profiles


def _note_stale_predictions(run: Run, found: Dimensions) -> None:
    earlier = run.earlier("classify")
    if earlier and earlier.manifest["space_id"] != found.space.space_id:
        run.journal.note(
            "predictions is stale: it comes from other dimensions. Run classify again."
        )
