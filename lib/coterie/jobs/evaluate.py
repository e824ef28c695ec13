"""The job `evaluate`, and the table that it prints."""

import pyarrow as pa
from rich import box
from rich.table import Table

from coterie.evaluate.classification import compare
from coterie.jobs import guards, inputs
from coterie.jobs.publishing import Run
from coterie.settings import EvaluateJob

_HEADINGS = {
    "micro_f1": "Micro-F1",
    "macro_f1": "Macro-F1",
    "micro_f1_predicted": "Micro-F1 predicted",
    "macro_f1_predicted": "Macro-F1 predicted",
    "recall_at_top": "Recall in top",
    "r_precision": "R-precision",
    "average_precision": "Average precision",
    "calibration_error": "Calib. error",
}


def evaluate(run: Run, settings: EvaluateJob) -> None:
    found, home, state = inputs.read_dimensions(run, settings)
    excluded = inputs.read_users(run, settings, "exclude")
    labels = inputs.read_labels(run, settings, excluded)
    guards.require_similar_labels(run, labels, "evaluate")
    later = None
    if settings.test_labels:
        later = inputs.read_labels(run, settings, excluded, "test_labels", labels.names)
    edges = home.table("edge_dimensions", state)
    found = found.without(excluded)
    metrics = compare(found, edges, labels, later, settings, run.scratch, run.journal)
    add_metrics(run, metrics, found.space.space_id, labels.names)


def add_metrics(run: Run, metrics: pa.Table, space_id: str, labels: list[str]) -> None:
    run.new_state("evaluate", space_id=space_id, labels=labels)
    run.tables["metrics"] = run.spark.createDataFrame(metrics).coalesce(1)
    run.exhibits.append(_overview(metrics))


def _overview(metrics: pa.Table) -> Table:
    overall = metrics.filter(metrics["label"].is_null()).sort_by("train_share").to_pylist()
    shown = [name for name in _HEADINGS if any(row["metric"] == name for row in overall)]
    caption = "Percent, ± the deviation over splits."
    if "micro_f1" in shown:
        caption += " Plain F1 is told how many labels each user has; predicted F1 is not."
    table = Table("Train", "Method", box=box.SIMPLE_HEAD, caption=caption, collapse_padding=True)
    table.pad_edge = table.show_edge = False
    for name in shown:
        table.add_column(_HEADINGS[name].replace(" ", "\n", 1), justify="right")
    cells: dict[float, dict[str, dict[str, str]]] = {}
    for row in overall:
        spread = "" if row["sd"] is None else f"±{100 * row['sd']:.1f}"
        of_method = cells.setdefault(row["train_share"], {}).setdefault(row["method"], {})
        of_method[row["metric"]] = f"{100 * row['mean']:.1f}{spread}"
    for share, methods in cells.items():
        for method, values in methods.items():
            table.add_row(f"{100 * share:.3g}%", method, *(values.get(name) for name in shown))
        table.add_section()
    return table
