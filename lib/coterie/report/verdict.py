"""Saying in plain words how far a model's predictions can be trusted."""

from typing import NamedTuple

import numpy as np

from coterie.classify.kernels.quality import GOOD, NO_BETTER, WEAK, Quality
from coterie.report.text import truncate

_MAX_NAMED_LABELS = 12

_HEADINGS = {
    GOOD: "Predicted well",
    WEAK: "Predicted weakly",
    NO_BETTER: "No better than a constant",
}


class Verdict(NamedTuple):
    """What is said of one model."""

    headline: str  # a sentence or two about all of its labels together
    details: list[str]  # for each verdict that some label has, a line that names such labels


def give_verdict(labels: list[str], quality: Quality) -> Verdict:
    """Put a model's held-out quality into words."""
    verdicts = np.array(quality.verdicts)
    details = []
    for verdict, heading in _HEADINGS.items():
        indices = [index for index in best_first(quality) if verdicts[index] == verdict]
        named = indices[:_MAX_NAMED_LABELS]
        if verdict != NO_BETTER:
            # A few lucky users can give a rare label a high lift, so the surest labels are named.
            surest = sorted(indices, key=lambda index: -quality.z[index])[:_MAX_NAMED_LABELS]
            named = sorted(surest, key=indices.index)
        names = [
            truncate(labels[index])
            + ("" if verdict == NO_BETTER else f" ({format_lift(quality.lift[index])})")
            for index in named
        ]
        if len(indices) > len(names):
            names.append(f"and {len(indices) - len(names):,} more")
        if names:
            details.append(f"{heading}: {', '.join(names)}.")
    return Verdict(_headline(quality), details)


def best_first(quality: Quality) -> list[int]:
    """Order the labels by verdict, and then by lift; those that are no better, by their users."""
    ranks = np.array([list(_HEADINGS).index(verdict) for verdict in quality.verdicts])
    within = np.where(ranks == len(_HEADINGS) - 1, quality.users, quality.lift)
    order: list[int] = np.lexsort((-within, ranks)).tolist()
    return order


def format_lift(lift: float) -> str:
    """Write how many times richer in a label its ranking is than a random one."""
    return f"{lift:.1f}x" if lift < 10 else f"{lift:,.0f}x"


def _headline(quality: Quality) -> str:
    n_labels = len(quality.verdicts)
    n_useful = n_labels - quality.verdicts.count(NO_BETTER)
    if quality.micro_f1 is None or quality.constant_f1 is None:
        if n_useful == 0:
            return "Held-out seeds rank no higher than chance would put them. Do not rely on this."
        return f"Held-out seeds rank above chance in {n_useful:,} of {n_labels:,} audiences."

    figures = (
        f"On held-out users, Micro-F1 is {100 * quality.micro_f1:.1f}, against "
        f"{100 * quality.constant_f1:.1f} for giving everyone the commonest labels."
    )
    if quality.overall == GOOD:
        return f"The predictions are good. {figures}"
    if quality.overall == WEAK:
        return f"The predictions are better than a constant, but weak. {figures}"
    if n_useful == 0:
        return f"The predictions are no better than a constant, as far as can be told. {figures}"
    return (
        f"Overall, the model barely beats a constant, if at all. {figures} It does rank users "
        f"better than chance for {n_useful:,} of the {n_labels:,} labels."
    )
