"""The job `update`: changing the stored graph by a batch or a snapshot, or clustering it again.

Erasure has been done before this job's function is called, and predictions are refreshed after it.
"""

from dataclasses import replace

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from coterie.dimensions.state import DimensionsState
from coterie.dimensions.update import REFIT_DRIFT, FoldInResult, fold_in_changes
from coterie.errors import CoterieError
from coterie.graph import changes
from coterie.graph.changes import EdgeChanges
from coterie.graph.edges import ENDPOINTS, TYPE_COLUMNS, EdgeOptions, Edges, load_edges
from coterie.jobs import guards, inputs
from coterie.jobs.dimensions import add_dimensions, require_dimensions
from coterie.jobs.run import Run
from coterie.journal import Journal
from coterie.options import UpdateJob
from coterie.tables import ids
from coterie.tables.merging import RowChanges


def update(run: Run, settings: UpdateJob) -> None:
    """Apply the changes to the edges. They are folded in where possible, and otherwise refitted."""
    if not run.out.warehouse.tables:
        raise CoterieError(f"{run.out.root} holds no tables to update. Check --out.")
    if not settings.changes_graph:  # there is only an erasure, a purge or an option to remember
        return
    state = require_dimensions(run)
    run.out.require_table("edge_dimensions")
    for name in ("seed", "preset"):
        if getattr(settings, name) != (fitted_with := getattr(state.settings, name)):
            settings.refuse_options([name], f"on dimensions that keep their {name}, {fitted_with}")
    state = replace(state, settings=state.settings.model_copy(update={"blocks": settings.blocks}))

    # Follows are directed rows, where `edge_dimensions` has one row for two who follow each other.
    follows = state.follows
    if follows is None:
        follows = changes.directed_follows(state.model.edges)
    snapshot = _read_edges(run, settings, "edges", state) if settings.edges else None
    batch = EdgeChanges(
        add=_read_batch(run, settings, "add", state, follows),
        remove=_read_batch(run, settings, "remove", state, follows),
    )
    new_rows = [snapshot.rows] if snapshot else list(batch)
    has_other_ids = any(r.schema["src"].dataType != state.dimensions.id_type for r in new_rows)
    if has_other_ids:
        follows = _with_text_ids(follows)
        batch = EdgeChanges(*map(_with_text_ids, batch))
    batch = batch.net(settings.undirected)

    if settings.refit:
        _refit(run, settings, state, follows, batch, snapshot)
    elif _can_fold_in(run, state, follows, snapshot):
        _fold_in(run, state, _find_changes(run, follows, batch, snapshot), snapshot)
    else:
        run.journal.note("These dimensions cannot take changes one by one, so they are refitted.")
        _refit(run, settings, state, follows, batch, snapshot)


def _read_edges(run: Run, settings: UpdateJob, option: str, state: DimensionsState) -> Edges:
    """Read an option's edges in the way that the stored ones were read."""
    unweighted = state.settings.unweighted
    return inputs.read_edges(
        run, settings, option, unweighted=unweighted, user_type=_user_type(state)
    )


def _user_type(state: DimensionsState) -> str | None:
    return state.space.kinds[0] if state.space.kinds else None


def _read_batch(
    run: Run, settings: UpdateJob, option: str, state: DimensionsState, follows: DataFrame
) -> DataFrame:
    """Read --add or --remove, with the stored follows' columns and, if possible, id type."""
    if getattr(settings, option) is None:
        return follows.limit(0)
    edges = _read_edges(run, settings, option, state)
    origin = run.inputs[option]
    if bool(edges.kinds) != (TYPE_COLUMNS[0] in follows.columns):
        raise CoterieError(
            f"Only one of {origin} and the stored edges has src_type and dst_type. Give the batch "
            "the same columns as the graph."
        )
    if edges.is_weighted and "weight" not in follows.columns:
        run.journal.note(f"The weights in {origin} are not used, as the graph has none.")
    rows = edges.rows
    if "weight" not in rows.columns:
        rows = rows.withColumn("weight", F.lit(1.0))
    rows = rows.select(follows.columns)

    id_type = follows.schema["src"].dataType
    cast = rows.withColumns({end: ids.cast_ids(F.col(end), id_type) for end in ENDPOINTS}).dropna()
    # If the graph's ids are integers, a row with a text id matches no edge, so --remove drops it.
    # --add keeps it, and `update` then turns all ids into text.
    if option == "remove" or rows.schema["src"].dataType == id_type or cast.count() == edges.size:
        return cast
    return rows


def _with_text_ids(rows: DataFrame) -> DataFrame:
    return rows.withColumns({end: F.col(end).cast("string") for end in ENDPOINTS})


def _can_fold_in(
    run: Run, state: DimensionsState, follows: DataFrame, snapshot: Edges | None
) -> bool:
    """Say whether changes can be placed in the dimensions without clustering again.

    Only k-means on a graph without weights, direction or node types leaves centroids to place them
    by. The stored edges must also be those that the users' weights were made from.
    """
    has_centroids = bool(state.space.norms)
    keeps_id_type = follows.schema["src"].dataType == state.dimensions.id_type
    stays_plain = snapshot is None or not (snapshot.is_weighted or snapshot.kinds)
    is_intact = run.out.restored_to("edge_dimensions") is None
    return has_centroids and keeps_id_type and stays_plain and is_intact


def _refit(
    run: Run,
    settings: UpdateJob,
    state: DimensionsState,
    follows: DataFrame,
    batch: EdgeChanges,
    snapshot: Edges | None,
) -> None:
    """Cluster the snapshot, or the stored follows with the batch applied, from the stored space."""
    edges = snapshot
    if edges is None:
        intake = inputs.intake_of(run)._replace(
            origin="the updated graph", scratch=run.scratch.unique_subfolder(), journal=Journal()
        )
        options = EdgeOptions(unweighted=state.settings.unweighted, user_type=_user_type(state))
        edges = load_edges(batch.applied_to(follows), intake, options)
    is_same_graph = not (settings.add or settings.remove or snapshot)
    is_same_graph &= run.out.restored_to("edge_dimensions") is None
    add_dimensions(run, state.settings, edges, state, state.graph_id if is_same_graph else None)


def _find_changes(
    run: Run, follows: DataFrame, batch: EdgeChanges, snapshot: Edges | None
) -> EdgeChanges:
    """Store the follows that really are added and removed, and count them."""
    with run.journal.stage("finding the changes"):
        if snapshot is None:
            batch = changes.effective_changes(batch, follows)
        else:
            guards.require_similar_size(run, snapshot.size)
            rows = snapshot.between_users()
            if rows.dtypes != follows.dtypes:
                rows = _with_text_ids(rows)
            batch = changes.snapshot_changes(follows, rows)
        # One query finds both kinds, so that they share the pass over the stored follows.
        marked = [rows.withColumn("is_added", F.lit(rows is batch.add)) for rows in batch]
        stored = run.scratch.materialize("changes", marked[0].unionByName(marked[1]))
        is_added = F.col("is_added")
        n_added, n_removed = stored.select(F.count_if(is_added), F.count_if(~is_added)).collect()[0]
        run.journal.counts |= {"added_follows": n_added, "removed_follows": n_removed}
    return EdgeChanges(*(stored.where(kind).drop("is_added") for kind in (is_added, ~is_added)))


def _fold_in(run: Run, state: DimensionsState, batch: EdgeChanges, snapshot: Edges | None) -> None:
    """Place the changed edges in the existing dimensions, and weigh their ends again."""
    n_changes = run.journal.counts["added_follows"] + run.journal.counts["removed_follows"]
    if not n_changes:
        run.journal.note("The graph already was as asked, so no edge changed.")
        return
    with run.journal.stage("folding in"):
        result = fold_in_changes(
            state.model, batch, n_changes, state.settings, run.scratch, run.journal
        )
    space = result.dimensions.space
    if not space.edges:
        raise CoterieError("The update would leave no edges. Nothing was published.")
    guards.require_similar_size(run, space.edges)
    with run.journal.stage("storing state"):
        state = run.add(_updated_state(state, result, snapshot.checksum if snapshot else run.id))
    if snapshot:
        guards.require_similar_users(run, state.dimensions)

    run.exhibits.append(f"Drift: {space.drift:.1%} of the edges have changed since the last fit.")
    if space.drift >= REFIT_DRIFT:
        run.journal.note(f"The drift has passed {REFIT_DRIFT:.0%}, so update --refit is due.")


def _updated_state(state: DimensionsState, result: FoldInResult, graph_id: str) -> DimensionsState:
    """Return the state after folding in, with the rows in which its tables have changed."""
    before = result.before
    after = result.after
    other_edges = ids.anti_join(state.model.edges, result.touched, *ENDPOINTS)
    model = state.model._replace(
        dimensions=result.dimensions, edges=other_edges.unionByName(after.edges)
    )
    weights_before = before.dimensions.user_dimensions()
    weights_after = after.dimensions.user_dimensions()
    row_changes = {
        "edge_dimensions": RowChanges(before.edges, after.edges, list(ENDPOINTS), []),
        "user_dimensions": RowChanges(weights_before, weights_after, ["user_id"], ["dimension"]),
    }
    touched = result.touched
    if state.touched is not None:  # an erasure in this run has touched others
        touched = ids.union_by_name(touched, state.touched).distinct()
    return replace(state, model=model, graph_id=graph_id, touched=touched, changes=row_changes)
