"""Every setting, once. Options, config keys and the Python API's arguments all come from here."""

import difflib
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from coterie.errors import CoterieError

MOST_DIMENSIONS = 50_000
MOST_BLOCKS = 10_000

Method = Literal["coterie", "paper", "modmax", "wvrn", "degree", "majority"]
METHODS: tuple[Method, ...] = ("coterie", "paper", "modmax", "wvrn", "degree", "majority")


def _option(default: Any, description: str, **limits: Any) -> Any:
    return Field(default, description=description, **limits)


def _place(kind: Literal["DIR", "TABLE"], default: Any, description: str, **more: Any) -> Any:
    """A folder or an input, which a config file gives relative to itself."""
    return _option(default, description, json_schema_extra={"place": kind}, min_length=1, **more)


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    seed: int = _option(0, "Seed of all randomness.", ge=0, lt=2**63)

    @classmethod
    def names(cls) -> list[str]:
        return [field.alias or name for name, field in cls.model_fields.items()]

    @classmethod
    def check(cls, values: Mapping[str, Any]) -> Self:
        """Build the settings, or say in one paragraph what is wrong with them."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise CoterieError(" ".join(map(cls._explain, error.errors()))) from None

    @classmethod
    def _explain(cls, fault: Mapping[str, Any]) -> str:
        if not fault["loc"]:
            return str(fault["ctx"]["error"])
        name = str(fault["loc"][0])
        if fault["type"] == "missing":
            return f"--{name.replace('_', '-')} is required; give it as an option or in a config."
        if fault["type"] == "extra_forbidden":
            return unknown_setting(name, cls.names())
        return f"{name} is {fault['input']!r}. {fault['msg']}."


def unknown_setting(name: str, known: list[str]) -> str:
    close = difflib.get_close_matches(name, known, 1)
    hint = f"Did you mean {close[0]!r}?" if close else f"The settings are {', '.join(known)}."
    return f"There is no setting {name!r}. {hint}"


class Preset(Settings):
    preset: Literal["default", "paper"] = _option(
        "default", "paper: follow Tang and Liu's program, which is less accurate."
    )


class Clustering(Preset):
    k: int | None = _option(
        None, "Number of dimensions. Default: follows from the graph.", ge=1, le=MOST_DIMENSIONS
    )
    method: Literal["kmeans"] = _option("kmeans", "How the edges are partitioned.")
    blocks: int | None = _option(
        None, "Number of blocks. Default: the fewest that fit in memory.", ge=1, le=MOST_BLOCKS
    )
    rounds: int | None = _option(
        None, "Most rounds of k-means. Default: 3, or 100 for the paper.", ge=1, le=1000
    )
    weights_per_user: int = _option(64, "Most weights kept for a user.", ge=1, le=1024)
    size_exponent: float = _option(
        0.0, "Paper preset: scale a membership by the dimension's size to minus this.", ge=0, le=4
    )

    @model_validator(mode="after")
    def _suits_preset(self) -> Self:
        if self.size_exponent and self.preset != "paper":
            raise ValueError(
                f"size_exponent is {self.size_exponent}, but the default weights already allow "
                "for a dimension's size. Drop it, or use the paper preset."
            )
        if self.preset == "paper" and "weights_per_user" in self.model_fields_set:
            raise ValueError("The paper preset keeps every membership. Drop weights_per_user.")
        return self


class Training(Settings):
    penalty: float | None = _option(None, "The SVM's C. Default: chosen by validation.", gt=0)
    audience: bool = _option(False, "Each label is a list of seeds; rank everyone else.")
    top: int = _option(10_000, "Users in each audience.", ge=1, lt=2**31)


class Evaluation(Training):
    shares: tuple[Annotated[float, Field(gt=0, lt=1)], ...] = _option(
        (0.1, 0.5, 0.9), "Shares of the labelled users to train on.", min_length=1, max_length=20
    )
    splits: int = _option(5, "Random splits for each share.", ge=1, le=100)
    methods: tuple[Method, ...] = _option(METHODS, "What to compare.", min_length=1)

    @field_validator("shares", "methods", mode="before")
    @classmethod
    def _as_list(cls, value: Any) -> Any:
        if isinstance(value, str):
            value = [part.strip() for part in value.split(",")]
        return list(dict.fromkeys(value)) if isinstance(value, list | tuple) else [value]


class Job(Preset):
    out: str = _place("DIR", ..., "Folder for the Delta tables; any path that Spark can write.")
    scratch: str | None = _place("DIR", None, "Folder for working data. Default: inside --out.")
    schema_name: str | None = _option(
        None, "Also name the tables in this schema of the catalog.", alias="register", min_length=1
    )
    replace: bool = _option(False, "Publish even if the input looks unlike the last one.")
    verbose: bool = _option(False, "Show Spark's log, and full traces.")


class ReadsUsers(Job):
    exclude: str | None = _place("TABLE", None, "Users to leave out of everything.")
    user_column: str | None = _option(None, "The column of users, if it is not user_id.")
    no_header: bool = _option(False, "Text files with no header that is known start with data.")


class ReadsLabels(ReadsUsers):
    labels: str = _place("TABLE", ..., "Rows of user_id and label.")
    label_column: str | None = _option(None, "The column of labels, if it is not label.")


class BuildsOnDimensions(Job):
    source: str | None = _place(
        "DIR", None, "Read the dimensions from this folder, and leave it unchanged.", alias="from"
    )


class DimensionsJob(Clustering, ReadsUsers):
    """Cluster the edges into social dimensions, and weigh each user's."""

    edges: str = _place("TABLE", ..., "Rows of src and dst: src follows dst.")
    src_column: str | None = _option(None, "The column of followers, if it is not src.")
    dst_column: str | None = _option(None, "The column of the followed, if it is not dst.")
    where: str | None = _option(None, "Keep the edges that meet this SQL condition.")


class Predicts(Training, ReadsLabels):
    candidates: str | None = _place("TABLE", None, "Score only these users.")


class ClassifyJob(Predicts, BuildsOnDimensions):
    """Predict labels, or rank audiences, from the dimensions."""


class RunJob(Predicts, DimensionsJob):
    """Find the dimensions and, given labels, predict them, as one run."""

    labels: str | None = _place("TABLE", None, "Rows of user_id and label.")  # type: ignore[assignment]

    @model_validator(mode="after")
    def _has_labels_to_use(self) -> Self:
        if self.labels is None and (self.audience or self.candidates):
            raise ValueError("--audience and --candidates need labels. Give --labels too.")
        return self


class EvaluateJob(Evaluation, ReadsLabels, BuildsOnDimensions):
    """Measure the model beside simple baselines, on held-out users."""

    test_labels: str | None = _place(
        "TABLE", None, "Train on all of --labels and test on these, such as later ones."
    )


class DemoJob(Job):
    """Run every stage on a generated graph."""

    out: str = _place("DIR", "demo-warehouse", "Folder for the Delta tables.")
    users: int = _option(5000, "Users in the generated graph.", ge=500, le=10**9)


JOBS: dict[str, type[Job]] = {
    "demo": DemoJob,
    "run": RunJob,
    "dimensions": DimensionsJob,
    "classify": ClassifyJob,
    "evaluate": EvaluateJob,
}
