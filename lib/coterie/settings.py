"""The stages' settings, once. Options, config keys and the Python API's arguments come from here."""

import difflib
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from coterie.errors import CoterieError

MOST_DIMENSIONS = 50_000
MOST_BLOCKS = 10_000

Method = Literal["coterie", "paper", "modmax", "wvrn", "degree", "majority"]
METHODS: tuple[Method, ...] = ("coterie", "paper", "modmax", "wvrn", "degree", "majority")


def option(default: Any, description: str, **limits: Any) -> Any:
    return Field(default, description=description, **limits)


def place(kind: Literal["DIR", "TABLE"], default: Any, description: str, **more: Any) -> Any:
    """A folder or an input, which a config file gives relative to itself."""
    return option(default, description, json_schema_extra={"place": kind}, min_length=1, **more)


def _as_list(value: Any) -> Any:
    if isinstance(value, str):
        value = [part.strip() for part in value.split(",")]
    return list(dict.fromkeys(value)) if isinstance(value, list | tuple) else [value]


_COMMAS = BeforeValidator(_as_list)
Names = Annotated[tuple[str, ...], _COMMAS, Field(min_length=1)]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    seed: int = option(0, "Seed of all randomness.", ge=0, lt=2**63)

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
            return missing_setting(name)
        if fault["type"] == "extra_forbidden":
            return unknown_setting(name, cls.names())
        return f"{name} is {fault['input']!r}. {fault['msg']}."


def missing_setting(name: str) -> str:
    return f"--{name.replace('_', '-')} is required; give it as an option or in a config."


def unknown_setting(name: str, known: list[str]) -> str:
    close = difflib.get_close_matches(name, known, 1)
    hint = f"Did you mean {close[0]!r}?" if close else f"The settings are {', '.join(known)}."
    return f"There is no setting {name!r}. {hint}"


class Preset(Settings):
    preset: Literal["default", "paper"] = option(
        "default", "paper: follow Tang and Liu's program, which is less accurate."
    )


class InBlocks(Settings):
    blocks: int | None = option(
        None, "Number of blocks. Default: the fewest that fit in memory.", ge=1, le=MOST_BLOCKS
    )


class Clustering(InBlocks, Preset):
    k: int | None = option(
        None, "Number of dimensions. Default: follows from the graph.", ge=1, le=MOST_DIMENSIONS
    )
    method: Literal["kmeans"] = option("kmeans", "How the edges are partitioned.")
    rounds: int | None = option(
        None, "Most rounds of k-means. Default: 3, or 100 for the paper.", ge=1, le=1000
    )
    weights_per_user: int = option(64, "Most weights kept for a user.", ge=1, le=1024)
    size_exponent: float = option(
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
    penalty: float | None = option(None, "The SVM's C. Default: chosen by validation.", gt=0)
    audience: bool = option(False, "Each label is a list of seeds; rank everyone else.")
    top: int = option(10_000, "Users in each audience.", ge=1, lt=2**31)


class Evaluation(Training):
    shares: Annotated[tuple[Annotated[float, Field(gt=0, lt=1)], ...], _COMMAS] = option(
        (0.1, 0.5, 0.9), "Shares of the labelled users to train on.", min_length=1, max_length=20
    )
    splits: int = option(5, "Random splits for each share.", ge=1, le=100)
    methods: Annotated[tuple[Method, ...], _COMMAS] = option(
        METHODS, "What to compare.", min_length=1
    )


class Tagging(Settings):
    tag_types: Names | None = option(
        None, "The tag types that may name a circle. Default: all but ids and personal names."
    )
    min_owners: int = option(2, "Fewest members who must own a tag that is published.", ge=2)
    tags_per_circle: int = option(10, "Most tags kept for a circle or dimension.", ge=1, le=1000)


class Circling(InBlocks, Tagging):
    min_size: int = option(5, "Fewest members of a circle that is found.", ge=2, le=5000)
    undirected: bool = option(False, "Circles: each edge is a friendship, whichever way it runs.")
