"""Fitting and measuring dimensions on public labelled graphs, without Spark.

A graph is a folder with labels.csv, and edges.csv or follows.csv. A set of ego networks has no
labels, so its commonest tags of one kind stand in for them.
"""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, parquet

from coterie.classify.kernels import spectrum
from coterie.classify.kernels.features import FeatureLayout
from coterie.dimensions.kernels.program import Recipe, find_dimensions
from coterie.dimensions.kernels.space import Space
from coterie.evaluate.kernels.methods import evaluate_method
from coterie.evaluate.kernels.splits import Experiment
from coterie.graph.kernels.rounds import MemoryExchange

TAGS_AS_LABELS = {"ego_friends": "^education;year;id", "ego_twitter": r"^#\pL"}
"""For each set of ego networks, which tags may be labels: years of graduation, and hashtags."""

N_TAG_LABELS = 20


def feature_layout(space: Space, profiles: pa.Table, n_labels: int) -> FeatureLayout:
    """Choose the feature columns that `classify` would use for these profiles."""
    coordinates = None
    if spectrum.is_applicable(space):
        sample = spectrum.sample_profiles(profiles.to_batches(), spectrum.sampling_rate(space))
        embedding = spectrum.embed(pa.Table.from_batches(sample), len(space.landmarks))
        coordinates = embedding["coordinates"]
    return FeatureLayout.of(space, n_labels, coordinates=coordinates).standardised_on(profiles)


class FittedGraph(NamedTuple):
    """A labelled graph with its social dimensions."""

    space: Space
    edges: pa.Table  # src and dst, without self-loops
    profiles: pa.Table  # with labels (null for an unlabelled user) and chance (always 1)
    labels: list[str]  # the labels' names, sorted

    def layout(self) -> FeatureLayout:
        """Choose the feature columns that `classify` would use for this graph."""
        return feature_layout(self.space, self.profiles, len(self.labels))

    def measure(self, method: str, share: float, splits: int) -> dict[str, float]:
        """Return `evaluate`'s overall metrics, in percent, training on this share of the users."""
        experiment = Experiment(
            self.labels, audience=False, shares=(share,), splits=splits, seed=0, penalty=None, top=0
        )
        labelled = self.profiles.filter(self.profiles["labels"].is_valid())
        result = evaluate_method(labelled, method, experiment, self.layout(), self.edges)
        rows = result["metrics"].to_pylist()
        return {row["metric"]: 100 * row["mean"] for row in rows if row["label"] is None}


def fit(folder: Path, **recipe: Any) -> FittedGraph:
    """Read a graph and find its dimensions. The keywords are fields of `Recipe`."""
    edges = _read_edges(folder)
    exchange = MemoryExchange({"edges": edges})
    space = Space(**find_dimensions(exchange, Recipe(**recipe)))
    profiles = pa.concat_tables(exchange.tables["profiles"])

    by_user = _read_labels(folder).group_by("user_id").aggregate([("label", "list")])
    label_lists = by_user["label_list"].take(pc.index_in(profiles["user_id"], by_user["user_id"]))
    profiles = profiles.append_column("labels", label_lists)
    profiles = profiles.append_column("chance", pa.array(np.ones(len(profiles))))
    names = sorted(pc.list_flatten(label_lists).unique().to_pylist())
    return FittedGraph(space, edges, profiles, names)


def _read_edges(folder: Path) -> pa.Table:
    """Read src and dst, without self-loops."""
    (path,) = [*folder.glob("edges.*")] or [folder / "follows.csv"]
    read = parquet.read_table if path.suffix == ".parquet" else csv.read_csv
    edges = read(path).select(["src", "dst"])
    return edges.filter(pc.field("src") != pc.field("dst"))


def _read_labels(folder: Path) -> pa.Table:
    """Read user_id and label, mapping the ids to the graph's if there is an accounts.csv."""
    if folder.name in TAGS_AS_LABELS:
        return _tags_as_labels(folder)
    labels_as_text = csv.ConvertOptions(column_types={"label": pa.string()})
    labels = csv.read_csv(folder / "labels.csv", convert_options=labels_as_text)
    if not (folder / "accounts.csv").exists():
        return labels
    accounts = csv.read_csv(folder / "accounts.csv").filter(pc.field("network") == "graph")
    labels = labels.join(accounts, "user_id", join_type="inner")
    return pa.table({"user_id": labels["account_id"].cast("int64"), "label": labels["label"]})


def _tags_as_labels(folder: Path) -> pa.Table:
    """Return user_id and label for the commonest tags that `TAGS_AS_LABELS` allows."""
    tags = parquet.read_table(folder / "tags.parquet")
    tags = tags.filter(pc.match_substring_regex(tags["tag"], TAGS_AS_LABELS[folder.name]))
    labels = pa.table({"user_id": tags["user_id"], "label": pc.utf8_lower(tags["tag"])})
    labels = labels.group_by(["user_id", "label"]).aggregate([])
    sizes = labels.group_by("label").aggregate([([], "count_all")])
    commonest = sizes.sort_by([("count_all", "descending"), ("label", "ascending")])[:N_TAG_LABELS]
    return labels.filter(pc.is_in(labels["label"], commonest["label"].combine_chunks()))
