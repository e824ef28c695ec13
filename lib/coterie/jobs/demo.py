"""The job `demo`: every stage, on a generated graph."""

from coterie.classify.labels import take_labels
from coterie.errors import CoterieError
from coterie.evaluate.classification import compare
from coterie.graph.edges import take_in
from coterie.graph.generator import PlantedGraph
from coterie.jobs.evaluate import add_metrics
from coterie.jobs.learning import add_dimensions, add_predictions
from coterie.jobs.publishing import Run
from coterie.journal import Journal
from coterie.settings import Clustering, DemoJob, Evaluation, Method, Training

_GENERATED = "the generated graph"
_COMPARED: tuple[Method, ...] = ("coterie", "wvrn", "majority")


def demo(run: Run, settings: DemoJob) -> None:
    for stage in () if settings.replace else ("dimensions", "classify", "evaluate"):
        earlier = run.earlier(stage)
        if earlier and earlier.manifest["inputs"].get("edges") != _GENERATED:
            raise CoterieError(
                f"{run.warehouse.root} holds tables made from real data. Give the demo another "
                "--out, or pass --replace."
            )
    run.inputs["edges"] = _GENERATED
    graph = PlantedGraph(settings.users, seed=settings.seed)
    with run.journal.stage("generating a graph"):
        edges = take_in(graph.edges(run.spark), _GENERATED, run.scratch, run.journal)
        labels = take_labels(graph.truth(run.spark, 0.2), _GENERATED, run.journal)
    found = add_dimensions(run, Clustering(seed=settings.seed, preset=settings.preset), edges)
    add_predictions(run, Training(seed=settings.seed), found, labels)
    trial = Evaluation(seed=settings.seed, shares=(0.5,), splits=2, methods=_COMPARED)
    with run.journal.stage("evaluating"):
        metrics = compare(found, edges.rows, labels, None, trial, run.scratch, Journal())
    add_metrics(run, metrics, found.space.space_id, labels.names)
