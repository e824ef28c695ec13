"""The job `update`."""

from dataclasses import replace
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StringType

from coterie.classify.stage import load_model, score_users
from coterie.dimensions.stage import Dimensions, Fit
from coterie.dimensions.update import REFIT_DUE, Folded, fold_changes, without_users
from coterie.errors import CoterieError
from coterie.graph import changes
from coterie.graph.changes import Batch
from coterie.graph.edges import ENDS, KINDS, Edges, Reading, take_in
from coterie.jobs import forgetting, guards, inputs
from coterie.jobs.learning import add_dimensions, add_summary, store_dimensions
from coterie.jobs.publishing import Run
from coterie.journal import Journal
from coterie.options import UpdateJob
from coterie.settings import Clustering, Tagging
from coterie.tables import ids
from coterie.tables.intake import Intake
from coterie.tables.merging import Change
from coterie.tables.warehouse import State


def update(run: Run, settings: UpdateJob) -> None:
    if not run.warehouse.versions:
        raise CoterieError(f"{run.warehouse.root} holds no tables to update. Check --out.")
    run.is_purge = bool(settings.forget or settings.exclude)
    asks_for_more = settings.add or settings.remove or settings.edges or settings.refit
    if asks_for_more or run.warehouse.state("dimensions"):
        _update_dimensions(run, settings, inputs.state_of_dimensions(run))
    if run.is_purge:
        with run.journal.stage("forgetting"):
            forgetting.purge(run)


def _update_dimensions(run: Run, settings: UpdateJob, state: State) -> None:
    stored = state.facts.get("clustering") or state.manifest["settings"]
    given = {name: stored[name] for name in Clustering.model_fields if name in stored}
    clustering = Clustering().model_copy(update=given | {"blocks": settings.blocks})
    found = Dimensions.load(state.folder)
    if run.is_purge and run.excluded is not None:
        found = replace(found, space=without_users(found.space, run.excluded, landmarks_too=True))
    earlier, space = Fit(found, run.warehouse.required("edge_dimensions")), found.space
    follows = state.table("follows")
    follows = changes.follows_in(earlier.edges) if follows is None else follows

    reading: dict[str, Any] = {
        "unweighted": clustering.unweighted,
        "user_type": next(iter(space.kinds), None),
    }
    snapshot = inputs.read_edges(run, settings, **reading) if settings.edges else None
    batch = Batch(*(_read_part(run, settings, name, follows, reading) for name in Batch._fields))
    frames = [snapshot.rows] if snapshot else list(batch)
    if any(rows.schema["src"].dataType != found.id_type for rows in frames):
        follows, batch = _as_text(follows), Batch(*map(_as_text, batch))
    batch = batch.net()

    is_plain = space.norms and follows.schema["src"].dataType == found.id_type
    is_plain = is_plain and not (snapshot and (snapshot.is_weighted or snapshot.kinds))
    if is_plain and not settings.refit:
        return _fold(run, earlier, follows, batch, snapshot, clustering)
    if not settings.refit:
        run.journal.note(
            "These dimensions cannot take changes in one by one, so they are refitted."
        )
    aside = Intake("the updated graph", run.scratch.apart(), Journal(), run.excluded)
    edges = snapshot or take_in(batch.applied_to(follows), aside, Reading(**reading))
    fit = add_dimensions(run, clustering, edges, earlier)
    add_summary(run, fit, None, Tagging())
    return _predict_again(run, fit.found, None)


def _read_part(
    run: Run, settings: UpdateJob, option: str, follows: DataFrame, reading: dict[str, Any]
) -> DataFrame:
    """The edges to add or to remove, with the columns of the stored ones."""
    if getattr(settings, option) is None:
        return follows.limit(0)
    more = {"where": None} if option == "remove" else {}
    edges = inputs.read_edges(run, settings, option, may_be_empty=True, **reading, **more)
    if bool(edges.kinds) != (KINDS[0] in follows.columns):
        raise CoterieError(
            f"Only one of {run.inputs[option]} and the stored edges has src_type and dst_type. "
            "Give the batch the same columns as the graph."
        )
    rows = edges.rows
    rows = rows if "weight" in rows.columns else rows.withColumn("weight", F.lit(1.0))
    if edges.is_weighted and "weight" not in follows.columns:
        run.journal.note(
            f"The weights in {run.inputs[option]} are not used, as the graph has none."
        )
    rows, kind = rows.select(follows.columns), follows.schema["src"].dataType
    fitted = rows.withColumns({end: ids.like(F.col(end), kind) for end in ENDS})
    fits = rows.schema["src"].dataType == kind or fitted.dropna().count() == edges.size
    return fitted.dropna() if fits or option == "remove" else rows


def _as_text(rows: DataFrame) -> DataFrame:
    return rows.withColumns({end: F.col(end).cast(StringType()) for end in ENDS})


def _fold(
    run: Run,
    earlier: Fit,
    follows: DataFrame,
    batch: Batch,
    snapshot: Edges | None,
    settings: Clustering,
) -> None:
    with run.journal.stage("finding the changes"):
        if snapshot:
            guards.require_similar_size(run, snapshot.size)
            rows = snapshot.between_users()
            batch = changes.difference(
                follows, rows if rows.dtypes == follows.dtypes else _as_text(rows)
            )
        else:
            batch = changes.effective(batch, follows)
        if run.is_purge and run.excluded is not None and not snapshot:
            theirs = changes.touching(follows, run.excluded)
            batch = batch._replace(remove=batch.remove.union(theirs).distinct())
        batch = Batch(*(run.scratch.keep(name, rows) for name, rows in batch._asdict().items()))
        added, removed = batch.add.count(), batch.remove.count()
        run.journal.counts |= {"added_follows": added, "removed_follows": removed}
    if not added + removed:
        run.journal.note("The graph already was as asked, so no edge changed.")
        return
    with run.journal.stage("folding in"):
        folded = fold_changes(earlier, batch, added + removed, settings, run.scratch, run.journal)
        space = folded.found.space
        if not space.edges:
            raise CoterieError("The update would leave no edges. Nothing was published.")
        guards.require_similar_size(run, space.edges)
    with run.journal.stage("storing state"):
        found = store_dimensions(run, folded.found, settings)
    if snapshot:
        guards.require_similar_users(run, found)
    before, after = folded.before, folded.after
    run.changes["edge_dimensions"] = Change(before.edges, after.edges, list(ENDS), [])
    weights = before.found.user_dimensions(), after.found.user_dimensions()
    run.changes["user_dimensions"] = Change(*weights, ["user_id"], ["dimension"])
    add_summary(run, Fit(found, earlier.edges), None, Tagging())
    _predict_again(run, found, folded)
    run.exhibits.append(f"Drift: {space.drift:.1%} of the edges have changed since the last fit.")
    if space.drift >= REFIT_DUE:
        run.journal.note(f"The drift has passed {REFIT_DUE:.0%}, so update --refit is due.")


def _predict_again(run: Run, found: Dimensions, folded: Folded | None) -> None:
    """Score the touched users, or everyone, with the saved classifier if it is of this space."""
    state = run.warehouse.state("classify")
    if state is None or state.facts["space_id"] != found.space.space_id:
        return
    model, table = load_model(state.folder), run.warehouse.required("predictions")
    known, candidates = state.table("labels"), state.table("candidates")
    if known is None:  # format 1 kept neither, but the table shows both, except of an audience
        if model.audience:
            run.journal.note("The audiences were not refreshed. Run classify once more.")
            return
        trained = table.where("in_training").select("user_id").distinct()
        known = trained.withColumn("labels", F.array().cast("array<string>"))
        candidates = table if state.manifest["settings"].get("candidates") else None
    folded = None if model.audience else folded  # one user's score can change everyone's rank
    profiles = folded.after.found.profiles if folded else found.profiles
    profiles = profiles if candidates is None else ids.among(profiles, candidates)
    rows = score_users(
        model, profiles, ids.keyed_as(known, found.id_type), state.facts.get("top", 0)
    )
    if folded:
        run.changes["predictions"] = Change(
            ids.among(table, folded.touched), rows, ["user_id"], ["label"]
        )
    else:
        run.tables["predictions"] = rows
