"""Features from raw networks as an estimator and its model."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

from pyspark.ml import Estimator, Model
from pyspark.sql import DataFrame

from coterie.api.params import Configured
from coterie.api.work import frame_of, working
from coterie.errors import CoterieError
from coterie.features.network import ROLES
from coterie.features.networks import Raw, make_features
from coterie.features.stage import Fitted
from coterie.settings import Featuring
from coterie.tables.intake import Source
from coterie.tables.storage import Place

Networks = Mapping[str, Mapping[str, Any]]
"""For each network, its DataFrames under the keys that a config would use."""


class _Featuring(Configured[Featuring]):
    _kind = Featuring
    _accounts: DataFrame | None = None
    _lexicon: str | None = None

    def using(self, accounts: DataFrame | None = None, lexicon: str | None = None) -> Self:
        self._accounts, self._lexicon = accounts, lexicon
        return self

    def _make(self, networks: Networks, fitted: Fitted) -> DataFrame:
        kinds = {kind for tables in networks.values() for kind in tables}
        if not kinds or not kinds <= set(ROLES):
            raise CoterieError(
                f"A network's tables are {', '.join(ROLES)}, and not {sorted(kinds)}."
            )
        raw = {
            name: Raw(
                {
                    k: Source.of(frame_of(rows), f"the {k} of {name!r}", ROLES[k])
                    for k, rows in tables.items()
                },
                self._settings(),
            )
            for name, tables in networks.items()
        }
        first = next(source.rows for each in raw.values() for source in each.tables.values())
        with working(first) as work:
            dic = Place.at(first.sparkSession, self._lexicon) if self._lexicon else None
            made = make_features(raw, work.accounts(self._accounts), dic, fitted, work.intake(""))
        return made.rows.withMetadata("value", {"fit_id": made.fit_id})


class SourceFeaturesModel(_Featuring, Model):
    """`transform` takes networks, and gives the rows of `source_features`."""

    _fitted: Fitted

    @property
    def top_words(self) -> list[dict[str, Any]]:
        return list(self._fitted.topics().to_pylist())

    def _transform(self, dataset: Networks) -> DataFrame:  # type: ignore[override]
        learnt = {name: dict(parcel) for name, parcel in self._fitted.learnt.items()}
        return self._make(
            dataset, replace(self._fitted, learnt=learnt, fits=dict(self._fitted.fits))
        )

    def _save_files(self, folder: Place) -> None:
        self._fitted.save(folder)

    def _load_files(self, folder: Place) -> None:
        self._home, self._fitted = folder, Fitted.load(folder)


class SourceFeatures(_Featuring, Estimator[SourceFeaturesModel]):
    """Fits on networks."""

    def _fit(self, dataset: Networks) -> SourceFeaturesModel:  # type: ignore[override]
        model = SourceFeaturesModel(**self._given()).using(self._accounts, self._lexicon)
        model._fitted = Fitted()
        self._make(dataset, model._fitted)
        return model
