"""What is learnt while features are made, and saved so that later users get the same columns."""

import uuid
from dataclasses import dataclass, field, replace
from typing import Self

import pyarrow as pa

from coterie.arrays.packing import Payload
from coterie.dimensions.model import DimensionsModel, load_models, save_models
from coterie.features.kernels.text_model import TextModel
from coterie.tables.storage import StoragePath

_TOPICS_SCHEMA = pa.schema(
    {"source": pa.string(), "feature": pa.string(), "top_words": pa.list_(pa.string())}
)


def _new_fit_id() -> str:
    return uuid.uuid4().hex[:16]


@dataclass
class FeaturesModel:
    """The vocabularies, topics, categories and dimensions of each network.

    A model starts empty. Making features uses what it holds, and adds to it whatever it lacks.

    Attributes:
        fit_id: Identifies the meaning of the columns. A fused model accepts only features with the
            id that it was trained on.
        learnt: For each network, any of the following.
            each of `recipe.DOCUMENTS`: the fields of a `TextModel`, or None if
                there were no words. The one under "topics" serves all families of users' own text.
            "kinds": the common kinds of post.
            "columns": the categories of each profile column, or None for a column of numbers.
            "tagger": the coefficients of the circle tagger.
        graph_models: For each network, the social dimensions that the next refit starts from.
    """

    fit_id: str = field(default_factory=_new_fit_id)
    learnt: dict[str, Payload] = field(default_factory=dict)
    graph_models: dict[str, DimensionsModel] = field(default_factory=dict)

    def copy(self) -> Self:
        """Return a model that can be added to without changing this one."""
        learnt = {network: dict(parts) for network, parts in self.learnt.items()}
        return replace(self, learnt=learnt, graph_models=dict(self.graph_models))

    def topics(self) -> pa.Table:
        """Return the table `topics`: the network, feature name and top words of every topic."""
        rows = []
        for network, parts in self.learnt.items():
            for family, payload in parts.items():
                if not family.endswith("topics") or not payload:
                    continue
                for index, words in enumerate(TextModel(**payload).top_words()):
                    feature = f"{family}:{index:03}"
                    rows.append({"source": network, "feature": feature, "top_words": words})
        return pa.Table.from_pylist(rows, _TOPICS_SCHEMA)

    def save(self, folder: StoragePath) -> None:
        """Write the model to a folder."""
        (folder / "learnt.arrow").write_payload({"fit_id": self.fit_id, "learnt": self.learnt})
        save_models(self.graph_models, self.learnt, folder, "network")

    @classmethod
    def load(cls, folder: StoragePath) -> Self:
        """Read what `save` wrote. The dimensions go on reading their rows from the folder."""
        payload = (folder / "learnt.arrow").read_payload()
        graph_models = load_models(payload["learnt"], folder, "network")
        return cls(payload["fit_id"], payload["learnt"], graph_models)
