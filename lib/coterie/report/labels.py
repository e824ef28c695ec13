"""What the report shows of each model: its verdict, and each label's lift and gains curve."""

from typing import NamedTuple

import numpy as np

from coterie.classify.kernels.quality import GAINS_SHARES, Quality
from coterie.report.contents import Contents
from coterie.report.text import Row
from coterie.report.verdict import Verdict, best_first, format_lift, give_verdict

MAX_LABELS = 300
"""The most labels that are listed for a model. The table `label_quality` has them all."""

_TITLES = {"predictions": "the graph", "fused_predictions": "all sources together"}


class ModelSection(NamedTuple):
    """One model's part of the page."""

    title: str
    is_audience: bool
    verdict: Verdict
    rows: list[Row]  # those of `label_quality`, best first, with lift as text and a curve


def model_sections(contents: Contents) -> list[ModelSection]:
    """Return a section for each model that has been measured, with audiences last."""
    sections = []
    for table, model in contents.models.items():
        quality = model.linear.quality
        if quality is None or table not in contents.tables:
            continue
        rows = quality.to_table(model.labels).to_pylist()
        rows = [
            rows[index] | _drawing(quality, index) for index in best_first(quality)[:MAX_LABELS]
        ]
        title = f"{'Audiences' if model.audience else 'Labels'} from {_TITLES[table]}"
        verdict = give_verdict(model.labels, quality)
        sections.append(ModelSection(title, model.audience, verdict, rows))
    return sorted(sections, key=lambda section: section.is_audience)


def _drawing(quality: Quality, index: int) -> Row:
    """Return a label's lift as text, and its gains curve as the points of an SVG polyline."""
    if np.isnan(quality.lift[index]):
        return {"lift": "", "curve": ""}
    points = zip(100 * GAINS_SHARES, 100 - 100 * quality.gains[index], strict=True)
    curve = " ".join(f"{x:.0f},{y:.0f}" for x, y in points)
    return {"lift": format_lift(quality.lift[index]), "curve": curve}
