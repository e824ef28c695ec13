"""Measuring circles and their tags, on a bounded sample of the egos."""

from functools import partial

import pyarrow as pa

from coterie.circles.stage import Material, plan_for, run_on_networks
from coterie.errors import CoterieError
from coterie.evaluate.kernels.circles import measure_circles
from coterie.settings import Circling
from coterie.tables.scratch import Scratch


def compare_circles(material: Material, settings: Circling, scratch: Scratch) -> pa.Table:
    """The rows of `metrics`. Tags are measured on the given circles, or else on found ones."""
    program = partial(measure_circles, plan=plan_for(material, settings))
    metrics: pa.Table = run_on_networks(program, material, settings, scratch).parcel["metrics"]
    if not len(metrics):
        raise CoterieError(
            "No circle has four members and a tag, so there is nothing to measure. Check that the "
            "tags have the same ids as the edges."
        )
    return metrics
