"""Seeding, edge k-means and weights, as rounds of the exchange."""
