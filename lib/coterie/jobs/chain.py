"""The job `run`: every stage that the inputs allow, published together."""

from concurrent.futures import ThreadPoolExecutor

from pyspark.sql import DataFrame

from coterie.circles.stage import CircleInputs
from coterie.classify.labels import Labels
from coterie.graph.edges import Edges
from coterie.jobs import guards, inputs
from coterie.jobs.circles import add_circles
from coterie.jobs.classify import add_predictions, refuse_options_unused_by
from coterie.jobs.dimensions import add_dimension_names, add_dimensions, state_to_refit
from coterie.jobs.features import add_features, open_networks
from coterie.jobs.fusion import add_fusion
from coterie.jobs.run import Run
from coterie.options import RunJob


def run_all(run: Run, settings: RunJob) -> None:
    """Run the stages of the graph if there are edges, and then those of networks and sources."""

    def read_edges() -> Edges | None:
        if not settings.edges:
            return None
        return inputs.read_edges(
            run, settings, unweighted=settings.unweighted, user_type=settings.user_type
        )

    # Planning a query takes the driver one core, so the edges are read meanwhile.
    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(read_edges)
        candidates = inputs.read_users(run, settings, "candidates")
        labels = inputs.read_labels(run, settings) if settings.labels else None
        networks = open_networks(run, settings)
    if labels:
        refuse_options_unused_by(labels, run, settings)
        guards.require_similar_labels(run, labels, "classify")
        guards.require_similar_labels(run, labels, "fuse")

    if edges := reading.result():
        _run_graph_stages(run, settings, edges, labels, candidates)
    if networks:
        add_features(run, settings, networks)
    if labels and (networks or settings.source):
        add_fusion(run, settings, labels, candidates, run.out if networks else None)


def _run_graph_stages(
    run: Run, settings: RunJob, edges: Edges, labels: Labels | None, candidates: DataFrame | None
) -> None:
    """Find dimensions; then predict if there are labels, and find circles given tags or egos."""
    egos = inputs.read_users(run, settings, "egos")
    tags = inputs.read_tags(run, settings)
    if labels:
        guards.require_labelled_user(edges, labels)
    state = add_dimensions(run, settings, edges, state_to_refit(run))
    if tags:
        add_dimension_names(run, settings, state, tags)
    if labels:
        add_predictions(run, settings, run.out, state.model, labels, candidates)
    if tags or egos is not None:
        add_circles(run, settings, CircleInputs(edges, tags, egos))
