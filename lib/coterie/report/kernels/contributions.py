"""Splitting a user's scores into reasons. Both models are sums, so the reasons add up exactly."""

from itertools import compress
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from coterie.arrays.types import Array, Floats
from coterie.classify.kernels.reach import FULL_SHARE
lazy from coterie.classify.kernels.model import Classifier
lazy from coterie.fusion.kernels.model import FusedModel

MAX_TERMS_SHOWN = 6
"""Terms that are listed beside the baseline. More give a fuller account, and a longer one."""

_PLACES = ("among their neighbours", "two steps away", "in their wider surroundings")
"""The distances of a reach, in words."""


class Terms(NamedTuple):
    """The parts of one user's score for one label. The first is the baseline."""

    names: list[str]  # in words for the reader
    values: Floats  # they sum to the score

    def largest(self) -> list[tuple[str, float]]:
        """Return the names and values of the baseline, the largest terms, and the rest as one."""
        by_magnitude = 1 + np.argsort(-np.abs(self.values[1:]), kind="stable")
        by_magnitude = by_magnitude[self.values[by_magnitude] != 0]
        shown = [0, *by_magnitude[:MAX_TERMS_SHOWN]]
        rest = by_magnitude[MAX_TERMS_SHOWN:]
        terms = [(self.names[term], float(self.values[term])) for term in shown]
        if len(rest):
            terms.append((f"{len(rest)} smaller reasons", float(self.values[rest].sum())))
        return terms


def classifier_terms(
    model: Classifier,
    user: str,
    profile: pa.Table,
    dimension_names: dict[int, str],
    landmarks: pa.Array,
    label: int,
) -> Terms:
    """Return the reasons for a user's score for the label at this index.

    `profile` is the user's one row of `Dimensions.profiles`, with their `reach` if the model reads
    it. `landmarks` holds the ids of the best-connected nodes, with null for a forgotten user.
    """
    parts = model.layout.terms(profile, model.linear.weights)
    degree = profile["degree"][0].as_py()
    terms = {
        "baseline, which everyone has": parts.baseline[label],
        f"having {degree:,} {'edge' if degree == 1 else 'edges'}": parts.degree[label],
        "how well connected their neighbours are": parts.neighbours_degrees[label],
    }
    for dimension, values in parts.dimensions.items():
        name = f"being close to dimension {dimension} {dimension_names.get(dimension, '')}"
        terms[name.strip()] = values[label]
    for column, values in parts.landmarks.items():
        name = _describe_tie(user, landmarks[column].as_py())
        terms[name] = terms.get(name, 0) + values[label]
    if (shares := model.shares(profile)) is not None:
        terms |= _reach_terms(model, shares, label)
    return Terms(list(terms), np.array(list(terms.values())))


def _describe_tie(user: str, landmark: str | None) -> str:
    if landmark is None:
        return "an edge to a forgotten user"
    # A landmark's row has a self-loop, through which they resemble those who follow them.
    return (
        "what the model knows of their followers" if landmark == user else f"an edge to {landmark}"
    )


def _reach_terms(model: Classifier, shares: Array, label: int) -> dict[str, float]:
    """Return the term of the labels that have reached the user, if any have.

    The distances overlap, so their separate weights would mislead.
    """
    mixer = model.linear.mixer
    assert mixer is not None
    has_arrived = shares[0, :, -1] > 0
    if label not in mixer.labels or not has_arrived.any():
        return {}
    label_shares = (shares[0, :, np.searchsorted(mixer.labels, label)] / FULL_SHARE) ** 2
    parts = [f"{share:.0%} {place}" for share, place in zip(label_shares, _PLACES, strict=True)]
    name = f"labelled users who have this label: {', '.join(compress(parts, has_arrived))}"
    return {name: float(mixer.terms(shares, len(model.labels))[0, :, label].sum())}


def fusion_terms(model: FusedModel, sources: pa.Table, label: int) -> Terms:
    """Return one term for each family of each source. `sources` is one user's joined row."""
    encoder = model.preprocessor.encoder
    views = encoder.views(sources)
    has_any_source = views.known[0]
    if not has_any_source:
        # Such a user is scored by the base rates, or by 0 where the model ranks an audience.
        score = 0 if model.audience else model.rates[label]
        return Terms(["base rate, since no source has them"], np.array([score]))

    names = ["baseline, which everyone has"]
    for part in encoder.parts:
        source = encoder.schemas[part.source].name
        name = (
            f"{part.family.replace('_', ' ')} in {source}"
            if part.family
            else f"the source {source}"
        )
        if not views.present[0, part.source]:
            name += " (missing, and filled in)"
        names.append(name)

    intercept, *slopes = model.linear.weights[:, label]
    column_terms = model.preprocessor.completer.complete(views)[0] * slopes
    part_terms = np.add.reduceat(column_terms, encoder.part_offsets[:-1])
    return Terms(names, np.append(intercept, part_terms))
