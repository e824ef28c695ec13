"""How typical of a dimension a user is."""

EXTRA_DEGREE = 5.0
"""Added to a user's degree, so that one whose only edge is in a dimension does not lead it."""


def typicality(count: float, degree: float) -> float:
    """Return a user's count of edges in a dimension, times the share of their edges that this is.

    By the count alone, the same hubs would lead every dimension.
    """
    return count**2 / (degree + EXTRA_DEGREE)
