"""Ego networks, their circles and the tagger, over plain arrays."""
