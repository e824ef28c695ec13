"""The job `demo`: every stage, on a generated graph."""

from coterie.circles.stage import Material
from coterie.circles.tags import take_tags
from coterie.classify.labels import take_labels
from coterie.errors import CoterieError
from coterie.evaluate.classification import compare
from coterie.graph.edges import take_in
from coterie.graph.generator import PlantedGraph
from coterie.jobs import guards
from coterie.jobs.circles import add_circles
from coterie.jobs.evaluate import add_metrics
from coterie.jobs.learning import add_dimensions, add_predictions
from coterie.jobs.publishing import Run
from coterie.journal import Journal
from coterie.options import DemoJob, RunJob
from coterie.settings import Evaluation, Method
from coterie.tables.intake import Intake

_GENERATED = "the generated graph"
_COMPARED: tuple[Method, ...] = ("coterie", "wvrn", "majority")


def demo(run: Run, settings: DemoJob) -> None:
    for stage in (run.warehouse.root / "_state").names():
        earlier = guards.guarded(run, stage)
        if earlier and earlier.manifest["inputs"].get("edges") != _GENERATED:
            raise CoterieError(
                f"{run.warehouse.root} holds tables made from real data. Give the demo another "
                "--out, or pass --replace."
            )
    run.inputs["edges"] = _GENERATED
    graph = PlantedGraph(settings.users, seed=settings.seed)
    usual = RunJob(out=settings.out, edges=_GENERATED, seed=settings.seed, preset=settings.preset)
    with run.journal.stage("generating a graph"):
        edges = take_in(graph.edges(run.spark), _GENERATED, run.scratch, run.journal)
        labels = take_labels(graph.truth(run.spark, 0.2), _GENERATED, run.journal)
        tags = take_tags(graph.tags(run.spark), Intake(_GENERATED, run.scratch, run.journal), None)
    found = add_dimensions(run, usual, edges, tags)
    add_predictions(run, usual, found, labels)
    add_circles(run, usual.model_copy(update={"undirected": True}), Material(edges, tags))
    trial = Evaluation(seed=settings.seed, shares=(0.5,), splits=2, methods=_COMPARED)
    with run.journal.stage("evaluating"):
        metrics = compare(found, edges.rows, labels, None, trial, run.scratch, Journal())
    add_metrics(run, [metrics], labels.names)
