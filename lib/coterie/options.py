"""What each job takes: the stages' settings, and where to read and write."""

from typing import ClassVar, Self

from pydantic import model_validator

from coterie.settings import (
    Circling,
    Clustering,
    Evaluation,
    Preset,
    Tagging,
    Training,
    missing_setting,
    option,
    place,
)


class Job(Preset):
    needs: ClassVar[tuple[str, ...]] = ()  # inputs that other jobs can do without

    out: str = place("DIR", ..., "Folder for the Delta tables; any path that Spark can write.")
    scratch: str | None = place("DIR", None, "Folder for working data. Default: inside --out.")
    schema_name: str | None = option(
        None, "Also name the tables in this schema of the catalog.", alias="register", min_length=1
    )
    replace: bool = option(False, "Publish even if the input looks unlike the last one.")
    verbose: bool = option(False, "Show Spark's log, and full traces.")

    @model_validator(mode="after")
    def _has_its_inputs(self) -> Self:
        for name in self.needs:
            if getattr(self, name) is None:
                raise ValueError(missing_setting(name))
        return self


class ReadsUsers(Job):
    exclude: str | None = place("TABLE", None, "Users to leave out of everything.")
    user_column: str | None = option(None, "The column of users, if it is not user_id.")
    no_header: bool = option(False, "Text files with no header that is known start with data.")


class ReadsEdges(ReadsUsers):
    edges: str | None = place("TABLE", None, "Rows of src and dst: src follows dst.")
    src_column: str | None = option(None, "The column of followers, if it is not src.")
    dst_column: str | None = option(None, "The column of the followed, if it is not dst.")
    where: str | None = option(None, "Keep the edges that meet this SQL condition.")


class ReadsLabels(ReadsUsers):
    labels: str | None = place("TABLE", None, "Rows of user_id and label.")
    label_column: str | None = option(None, "The column of labels, if it is not label.")


class ReadsTags(Tagging, ReadsUsers):
    tags: str | None = place("TABLE", None, "Rows of user_id, tag and, optionally, tag_type.")
    tag_column: str | None = option(None, "The column of tags, if it is not tag.")


class BuildsOnTables(Job):
    home: str | None = place(
        "DIR", None, "Build on the tables in this folder, and leave it unchanged.", alias="from"
    )


class Predicts(Training, ReadsLabels):
    candidates: str | None = place("TABLE", None, "Score only these users.")


class MakesCircles(Circling, ReadsTags, ReadsEdges):
    egos: str | None = place("TABLE", None, "Refresh only these users' circles; keep the others.")


class TakesCircles(MakesCircles):
    circles: str | None = place("TABLE", None, "Your own circles: rows of ego, circle and member.")
    example_tags: str | None = place("TABLE", None, "Right answers: rows of ego, circle and tag.")


class DimensionsJob(Clustering, ReadsTags, ReadsEdges):
    """Cluster the edges into social dimensions, and weigh each user's."""

    needs = ("edges",)


class ClassifyJob(Predicts, BuildsOnTables):
    """Predict labels, or rank audiences, from the dimensions."""

    needs = ("labels",)


class CirclesJob(MakesCircles):
    """Find the circles among each user's friends and, given tags, name them."""

    needs = ("edges",)


class TagJob(TakesCircles, BuildsOnTables):
    """Name circles, and any dimensions in --out, by their members' tags."""

    needs = ("edges", "tags")


class RunJob(Predicts, DimensionsJob, MakesCircles):
    """Run every stage that the inputs allow, as one run."""

    @model_validator(mode="after")
    def _has_labels_to_use(self) -> Self:
        if self.labels is None and (self.audience or self.candidates):
            raise ValueError("--audience and --candidates need labels. Give --labels too.")
        return self


class EvaluateJob(Evaluation, ReadsLabels, TakesCircles, BuildsOnTables):
    """Measure predictions, circles or their tags beside simple baselines, on held-out users."""

    test_labels: str | None = place(
        "TABLE", None, "Train on all of --labels and test on these, such as later ones."
    )

    @model_validator(mode="after")
    def _has_something_to_measure(self) -> Self:
        if not (self.labels or self.tags or self.circles):
            raise ValueError("--labels is required, or else --tags or --circles to measure those.")
        if (self.tags or self.circles) and not self.edges:
            raise ValueError("--edges is required to measure circles or their tags.")
        if self.example_tags and not (self.tags and self.circles):
            raise ValueError("--example-tags needs --tags, and the --circles that it names.")
        return self


class DemoJob(Job):
    """Run every stage on a generated graph."""

    out: str = place("DIR", "demo-warehouse", "Folder for the Delta tables.")
    users: int = option(5000, "Users in the generated graph.", ge=500, le=10**9)


JOBS: dict[str, type[Job]] = {
    "demo": DemoJob,
    "run": RunJob,
    "dimensions": DimensionsJob,
    "classify": ClassifyJob,
    "evaluate": EvaluateJob,
    "circles": CirclesJob,
    "tag": TagJob,
}
