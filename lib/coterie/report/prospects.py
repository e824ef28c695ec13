"""Ranking a label's best prospects: the users most likely to have it, whose label is not known.

A table of predictions has only each user's best labels, or the top of an audience. The scores that
it lacks are computed from the stored model and its inputs, batch by batch.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from difflib import get_close_matches

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from coterie.arrays.ragged import as_array
from coterie.arrays.types import Bools, Ints
from coterie.classify.kernels.examples import read_truth
from coterie.classify.kernels.scoring import LABELS_PER_USER
from coterie.errors import CoterieError
from coterie.report.contents import Contents
from coterie.report.text import Row, stale_lines
from coterie.report.verdict import format_lift
from coterie.tables.digests import id_digests, is_in_sorted
from coterie.tables.rows import OneOf, Rows

MAX_USERS_PER_PASS = 4_000_000
"""A pass over the inputs holds a hash and a reach for each of this many users, at most. With more
users there are more passes, so memory stays the same."""

_MAX_SCORED_AT_ONCE = 10_000
"""Scoring holds a dense row for each user, with a value for each label."""

_COLUMNS = ("user_id", "score", "probability")

type InPass = Callable[[Ints], Bools]
"""Says which of some hashed ids belong to the present pass."""


def find_label(contents: Contents, wanted: str, fused: bool) -> tuple[str, str]:
    """Return the table that predicts a label, and the label as the model spells it."""
    tables = [name for name in contents.models if name in contents.tables]
    tables = [name for name in tables if name == "fused_predictions" or not fused]
    if not tables:
        job = "fuse" if fused else "classify"
        raise CoterieError(f"The folder holds no such predictions. Run {job} into it first.")
    for table in tables:
        for label in contents.models[table].labels:
            if label.casefold() == " ".join(wanted.split()).casefold():
                return table, label
    known = list(dict.fromkeys(label for name in tables for label in contents.models[name].labels))
    examples = ", ".join(map(repr, get_close_matches(wanted, known, 3, cutoff=0)))
    raise CoterieError(
        f"No model has the label {wanted!r}. The closest of its {len(known):,} are {examples}."
    )


def rank_prospects(contents: Contents, table: str, label: str, top: int) -> pa.Table:
    """Return the user_id, score, probability and rank of a label's `top` prospects, best first."""
    model = contents.models[table]
    published = contents.tables[table].where(OneOf("label", [label]))
    unknown = published
    if not model.audience:  # an audience leaves its seeds out already
        unknown = published.keeping(["in_training"], lambda rows: ~np.asarray(rows["in_training"]))
    best = _keep_best(unknown.empty(_COLUMNS), unknown.batches(*_COLUMNS), top)

    is_complete = len(best) >= top if model.audience else len(model.labels) <= LABELS_PER_USER
    if not is_complete:
        best = _keep_best(best, _score_the_rest(contents, table, label), top)
    return best.append_column("rank", pa.array(np.arange(1, len(best) + 1, dtype=np.int32)))


def summarize(contents: Contents, table: str, label: str, rows: pa.Table) -> Row:
    """Describe a list of prospects as plain values: its size, and how far it can be trusted."""
    model = contents.models[table]
    summary = {"label": label, "table": table, "rows": len(rows), "verdict": None, "lift": None}
    if (quality := model.linear.quality) is not None:
        measured = quality.to_table(model.labels).to_pylist()[model.labels.index(label)]
        summary |= {name: measured[name] for name in ("verdict", "lift")}
    return summary | {"stale": {name: why for name, why in contents.stale.items() if name == table}}


def summary_lines(summary: Row) -> Iterator[str]:
    """Write the result of `summarize`, with any "file" and "marked_ids", for a terminal."""
    if summary["verdict"] is not None:
        lift = f", with a lift of {format_lift(summary['lift'])}" if summary["lift"] else ""
        yield f"On held-out users, the model is {summary['verdict']} at this label{lift}."
    yield from stale_lines(summary["stale"])
    if summary.get("marked_ids"):
        yield (
            f"{summary['marked_ids']:,} ids start with an added apostrophe, so that a spreadsheet "
            "keeps them as text. A .parquet file has them exactly."
        )
    place = summary.get("file")
    yield f"The {summary['rows']:,} best prospects for {summary['label']} are in {place}"


def _keep_best(best: pa.Table, batches: Iterable[pa.Table], top: int) -> pa.Table:
    """Merge batches into the best rows so far. Ties go by the hash of the id, as in an audience."""
    for batch in batches:
        if len(best) == top:
            batch = batch.filter(pc.field("score") >= best["score"][-1])
        if len(batch):
            rows = pa.concat_tables([best, batch.cast(best.schema)])
            order = np.lexsort((id_digests(rows["user_id"]), -rows["score"].to_numpy()))
            best = rows.take(order[:top])
    return best


def _score_the_rest(contents: Contents, table: str, label: str) -> Iterator[pa.Table]:
    """Score the prospects who have no row for the label in the table."""
    model = contents.models[table]
    inputs = _stored_inputs(contents, table)
    index = model.labels.index(label)
    n_passes = math.ceil(inputs.source.count() / MAX_USERS_PER_PASS)
    for number in range(n_passes):

        def in_pass(digests: Ints, number: int = number) -> Bools:
            return np.asarray(digests % n_passes == number)

        is_prospect = _find_prospects(contents, table, label, in_pass)
        reach = contents.reach if table == "predictions" else None
        add_reach = None if reach is None else _reach_lookup(reach, in_pass)
        for batch in inputs.batches("user_id", *model.input_columns):
            batch = batch.filter(is_prospect(id_digests(batch["user_id"])))
            for start in range(0, len(batch), _MAX_SCORED_AT_ONCE):
                users = batch.slice(start, _MAX_SCORED_AT_ONCE)
                scores, chances, _ = model.predict(add_reach(users) if add_reach else users)
                probabilities = pa.nulls(len(users)) if chances is None else chances[:, index]
                yield pa.table([users["user_id"], scores[:, index], probabilities], _COLUMNS)


def _stored_inputs(contents: Contents, table: str) -> Rows:
    """Return the rows that the table's model scores, or say why they are not at hand."""
    if table == "fused_predictions":
        assert contents.fused_inputs is not None
        sources = contents.models[table].input_columns
        return contents.fused_inputs.keeping(
            sources, lambda rows: np.any([rows[name].is_valid() for name in sources], axis=0)
        )
    if contents.dimensions is None:
        raise CoterieError("Scoring this label needs the dimensions. Give --from their folder.")
    if contents.is_stale:
        raise CoterieError("The classifier was trained on other dimensions. Run classify again.")
    return contents.dimensions.profiles


def _find_prospects(contents: Contents, table: str, label: str, in_pass: InPass) -> InPass:
    """Return a test of hashed ids, for the prospects of this pass whom the table has not scored."""
    predictions = contents.tables[table]
    left_out = [_digests(predictions.where(OneOf("label", [label])), in_pass)]
    allowed: Ints | None
    if contents.models[table].audience:
        seeds, candidates = contents.user_lists[table]
        if seeds is None:
            return lambda digests: np.zeros(len(digests), np.bool_)
        own_seeds = seeds.keeping(
            ["labels"], lambda rows: read_truth(rows["labels"], [label])[:, 0]
        )
        left_out.append(_digests(own_seeds, in_pass))
        allowed = None if candidates is None else _digests(candidates, in_pass)
    else:
        # Every user who may be scored has some row, which says whether their labels are known.
        unknown = predictions.keeping(
            ["in_training"], lambda rows: ~np.asarray(rows["in_training"])
        )
        allowed = _digests(unknown, in_pass)
    skipped = np.sort(np.concatenate(left_out))

    def is_prospect(digests: Ints) -> Bools:
        is_allowed = in_pass(digests) if allowed is None else is_in_sorted(digests, allowed)
        return is_allowed & ~is_in_sorted(digests, skipped)

    return is_prospect


def _digests(rows: Rows, in_pass: InPass) -> Ints:
    """Return the sorted hashes of those of some users who belong to a pass."""
    parts: list[Ints] = [np.empty(0, np.int64)]
    for batch in rows.batches("user_id"):
        digests = id_digests(batch["user_id"].unique())
        parts.append(digests[in_pass(digests)])
    return np.sort(np.concatenate(parts))


def _reach_lookup(reach: Rows, in_pass: InPass) -> Callable[[pa.Table], pa.Table]:
    """Hold the reach of a pass's users, and return a function that adds it to their profiles."""
    parts = [pa.table({"digest": np.zeros(1, np.int64), "reach": pa.nulls(1, pa.large_binary())})]
    for batch in reach.batches("user_id", "reach"):
        digests = id_digests(batch["user_id"])
        rows = pa.table({"digest": digests, "reach": batch["reach"].cast(pa.large_binary())})
        parts.append(rows.filter(in_pass(digests)))
    held = pa.concat_tables(parts).sort_by("digest")
    held_digests = held["digest"].to_numpy()
    held_reach = as_array(held["reach"])

    def add_reach(profiles: pa.Table) -> pa.Table:
        digests = id_digests(profiles["user_id"])
        positions = np.minimum(np.searchsorted(held_digests, digests), len(held_digests) - 1)
        found = pa.array(positions, mask=held_digests[positions] != digests)
        return profiles.append_column("reach", held_reach.take(found))

    return add_reach
