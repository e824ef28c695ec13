"""The job `run`: every stage that the inputs allow."""

from coterie.circles.stage import Material
from coterie.jobs import guards, inputs
from coterie.jobs.circles import add_circles
from coterie.jobs.learning import add_dimensions, add_predictions, note_stale_predictions
from coterie.jobs.publishing import Run
from coterie.options import RunJob


def run_all(run: Run, settings: RunJob) -> None:
    # The small inputs come first, so that a mistake in them costs no time.
    candidates, egos = (inputs.read_users(run, settings, name) for name in ("candidates", "egos"))
    labels = inputs.read_labels(run, settings) if settings.labels else None
    if labels:
        guards.require_similar_labels(run, labels)
    tags, edges = inputs.read_tags(run, settings), inputs.read_edges(run, settings)
    if labels:
        guards.require_labelled_user(edges, labels)

    found = add_dimensions(run, settings, edges, tags)
    if labels:
        add_predictions(run, settings, found, labels, candidates)
    else:
        note_stale_predictions(run, found)
    if tags or egos is not None:
        add_circles(run, settings, Material(edges, tags, egos))
