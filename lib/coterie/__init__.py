"""Coterie learns who users are from follow graphs, on Spark."""

from importlib import import_module
from typing import Any

from coterie.errors import CoterieError

__version__ = "0.3.0"

# Executors import this package for its kernels, and must not pay for importing pyspark.ml.
_HOMES = {
    "SocialDimensions": "coterie.api.dimensions",
    "SocialDimensionsModel": "coterie.api.dimensions",
    "LabelClassifier": "coterie.api.classifier",
    "LabelClassifierModel": "coterie.api.classifier",
    "CircleFinder": "coterie.api.circles",
    "CircleTagger": "coterie.api.circles",
    "CircleTaggerModel": "coterie.api.circles",
    "SourceFusion": "coterie.api.fusion",
    "SourceFusionModel": "coterie.api.fusion",
    "SourceFeatures": "coterie.api.features",
    "SourceFeaturesModel": "coterie.api.features",
    "line_graph": "coterie.api.dimensions",
    "get_session": "coterie.spark.session",
}
__all__ = ["CoterieError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'coterie' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
