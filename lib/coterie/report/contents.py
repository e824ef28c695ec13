"""The tables and models that the report and the explanation are made from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from coterie.report.dimensions import StoredDimensions
from coterie.tables.rows import Rows

if TYPE_CHECKING:
    from coterie.classify.kernels.model import Classifier
    from coterie.fusion.kernels.model import FusedModel


class UserLists(NamedTuple):
    """The lists of users that a model was given. An audience's cannot be read from its table."""

    labels: Rows | None = None  # user_id and labels; None if the table must not be extended
    candidates: Rows | None = None  # the only users to score, or None for everyone


@dataclass
class Contents:
    """What an output folder holds. A part is None or empty if its job has not run there."""

    tables: dict[str, Rows]  # the published tables, by name
    dimensions: StoredDimensions | None = None  # with each user's weights
    classifier: Classifier | None = None  # the model behind `predictions`
    reach: Rows | None = None  # the labels around each user, if that model reads them
    fused: FusedModel | None = None  # the model behind `fused_predictions`
    fused_inputs: Rows | None = None  # the joined sources of the users whom it scored
    # Pairs of a list of sources and the number of users who have just those, commonest first.
    source_patterns: list[Any] = field(default_factory=list)
    user_lists: dict[str, UserLists] = field(default_factory=dict)  # by table of predictions
    stale: Mapping[str, str] = field(default_factory=dict)  # for each stale table, why it is

    @property
    def models(self) -> dict[str, Classifier | FusedModel]:
        """The models that there are, by the name of the table of their predictions."""
        models = {"predictions": self.classifier, "fused_predictions": self.fused}
        return {table: model for table, model in models.items() if model is not None}

    @property
    def is_stale(self) -> bool:
        """Whether the classifier was trained on other dimensions, and so cannot be applied."""
        if self.classifier is None or self.dimensions is None:
            return False
        return self.classifier.space_id != self.dimensions.space.space_id

    @property
    def current_classifier(self) -> Classifier | None:
        """The classifier, if the dimensions that it was trained on are here."""
        if self.dimensions is None or self.is_stale:
            return None
        return self.classifier
