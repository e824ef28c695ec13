"""Bringing tables up to date from saved models, after what they were made from has changed.

What cannot be refreshed is left as it is, and publishing marks it stale.
"""

from dataclasses import replace

from coterie.circles.state import DimensionNamesState
from coterie.classify.state import ClassifierState
from coterie.dimensions.state import DimensionsState
from coterie.features.state import FeaturesState
from coterie.fusion.state import FusionState
from coterie.jobs import lineage
from coterie.jobs.folder import NewState, NewTable
from coterie.jobs.fusion import score_with_saved_model
from coterie.jobs.run import Run
from coterie.tables import ids
from coterie.tables.merging import RowChanges


def refresh_tables(run: Run) -> None:
    """Refresh every table that this run, or one in the parent folder, has outdated."""
    _refresh_dimensions_table(run)
    _refresh_predictions(run)
    _refresh_fused_predictions(run)


def _refresh_dimensions_table(run: Run) -> None:
    """Make `dimensions` again if the space or its names are new."""
    out = run.out
    if not out.new_states.keys() & {DimensionsState.stage, DimensionNamesState.stage}:
        return
    if (rows := out.dimensions_table()) is not None:
        made_from = lineage.made_from(run, out, "dimensions.revision")
        out.put_table("dimensions", NewTable(rows, made_from))


def _refresh_predictions(run: Run) -> None:
    """Score users again with the saved classifier, if the dimensions are still of its space."""
    out = run.out
    earlier_lineage = out.made_from("predictions")
    folder = lineage.source_folder(run, "predictions", DimensionsState.stage)
    if folder is None or not lineage.changed_keys(run, earlier_lineage):
        return
    classifier = out.state(ClassifierState)
    state = folder.state(DimensionsState)
    if classifier is None or state is None or classifier.labels is None:
        return
    if classifier.model.space_id != state.space.space_id:
        return

    made_from = lineage.made_from(run, folder, "dimensions.space_id", "dimensions.revision")
    made_from |= lineage.made_from(run, out, "classify.revision")

    stored_revision = out.stored_facts(state.stage).get("revision")
    was_current = earlier_lineage.get("dimensions.revision") == stored_revision
    earlier_rows = out.table("predictions")
    # In an audience, one user's score can change everyone's rank.
    is_local = folder is out and was_current and not classifier.model.audience
    touched = state.touched if is_local and earlier_rows is not None else None
    if classifier.reach is not None and folder.has_table("edge_dimensions"):
        with run.journal.stage("spreading labels"):
            classifier = classifier.spread_again(state.model, touched, run.scratch)
        revision = out.facts(classifier.stage)["revision"]
        out.put_state(NewState(classifier, revision, is_saved=False))

    table = NewTable(classifier.score(state.dimensions), made_from)
    if touched is not None and earlier_rows is not None:
        profiles = ids.semi_join(state.dimensions.profiles, touched)
        rescored = classifier.score(replace(state.dimensions, profiles=profiles))
        before = ids.semi_join(earlier_rows, touched)
        table.change = RowChanges(before, rescored, ["user_id"], ["label"])
    out.put_table("predictions", table)


def _refresh_fused_predictions(run: Run) -> None:
    """Score users again with the saved fused model, if all its sources are the stored features."""
    out = run.out
    changed = lineage.changed_keys(run, out.made_from("fused_predictions"))
    folder = lineage.source_folder(run, "fused_predictions", FeaturesState.stage)
    if folder is None or changed != ["features.revision"]:
        return
    state = out.state(FusionState)
    features = folder.state(FeaturesState)
    if state is None or features is None or features.rows is None or state.has_candidates:
        return
    fit_ids = {schema.name: schema.space_id for schema in state.trained.schemas}
    if fit_ids != dict.fromkeys(features.networks, features.model.fit_id):
        return

    rows, joined = score_with_saved_model(run, state.trained, state.top, features.features)
    made_from = out.made_from("fused_predictions")
    made_from = made_from | lineage.made_from(run, folder, "features.revision")
    out.put_table("fused_predictions", NewTable(rows, made_from))
    # `explain` works from the model's stored inputs, which must be those of the new scores.
    revision = out.facts(state.stage)["revision"]
    out.put_state(NewState(replace(state, joined=joined.rows), revision, is_saved=False))
