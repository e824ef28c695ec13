"""Social dimensions: a partition of the edges, and each user's weight in its parts."""
