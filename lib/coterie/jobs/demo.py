"""The job `demo`: every stage, on generated data."""

from coterie.circles.stage import Material
from coterie.circles.tags import take_tags
from coterie.classify.labels import take_labels
from coterie.errors import CoterieError
from coterie.evaluate.classification import compare
from coterie.features.generator import Volunteers
from coterie.features.network import ROLES
from coterie.features.networks import Raw
from coterie.fusion import accounts
from coterie.graph.edges import take_in
from coterie.graph.generator import PlantedGraph
from coterie.graph.line_graph import build
from coterie.jobs import guards
from coterie.jobs.circles import add_circles
from coterie.jobs.evaluate import add_metrics
from coterie.jobs.features import add_features
from coterie.jobs.fusion import add_fusion
from coterie.jobs.learning import add_dimensions, add_predictions, add_summary
from coterie.jobs.publishing import Run
from coterie.journal import Journal
from coterie.options import DemoJob, RunJob
from coterie.settings import Evaluation, Method, Pairing
from coterie.tables.intake import Intake, Source
from coterie.tables.scratch import Scratch
from coterie.tables.storage import Place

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
    given = settings.model_dump(include={"out", "seed", "preset"})
    usual = RunJob(**given, edges=_GENERATED, undirected=True, refit=True)
    _one_graph(run, usual, PlantedGraph(settings.users, seed=settings.seed))
    _three_networks(run, usual, settings)
    run.journal.note("All of this data is generated, and nobody in it is real.")


def _one_graph(run: Run, settings: RunJob, graph: PlantedGraph) -> None:
    intake = Intake(_GENERATED, run.scratch, run.journal)
    with run.journal.stage("generating a graph"):
        edges = take_in(graph.edges(run.spark), intake)
        labels = take_labels(graph.truth(run.spark, 0.2), _GENERATED, run.journal)
        tags = take_tags(graph.tags(run.spark), intake, None)
    fit = add_dimensions(run, settings, edges, None)
    add_summary(run, fit, tags, settings)
    add_predictions(run, settings, fit.found, labels)
    add_circles(run, settings, Material(edges, tags))
    with run.journal.stage("pairing edges"):
        pairing = Pairing(seed=settings.seed, hub_pairs=20, max_pairs=20 * graph.users)
        run.tables["line_graph"] = build(edges.rows, pairing, run.scratch, run.journal).pairs
    trial = Evaluation(seed=settings.seed, shares=(0.5,), splits=2, methods=_COMPARED)
    with run.journal.stage("evaluating"):
        metrics = compare(fit.found, edges.rows, labels, None, trial, run.scratch, Journal())
    add_metrics(run, [metrics], labels.names)


def _three_networks(run: Run, settings: RunJob, asked: DemoJob) -> None:
    """What conf/volunteers.toml runs."""
    tables = Volunteers(asked.users // 5, seed=asked.seed).tables(run.spark)
    if asked.write_inputs:
        folder = Place.at(run.spark, asked.write_inputs)
        if taken := set(tables) & set(folder.names()):
            raise CoterieError(f"{folder} already holds {min(taken)}. Give a new folder.")
        tables = {name: Scratch(folder).keep(name, rows) for name, rows in tables.items()}
    origin, networks = "the generated networks", dict[str, Raw]()
    labels = take_labels(tables.pop("labels"), origin, Journal())
    source = Source.of(tables.pop("accounts"), origin, accounts.ROLES)
    people = accounts.take_accounts(source, Intake(origin, run.scratch, run.journal))
    for name, rows in tables.items():
        network, kind = name.split("_")
        known = networks.get(network, Raw({}, settings)).tables
        networks[network] = Raw({**known, kind: Source.of(rows, origin, ROLES[kind])}, settings)
    features = add_features(run, settings, networks, people)
    add_fusion(run, settings, labels, None, features, people)
