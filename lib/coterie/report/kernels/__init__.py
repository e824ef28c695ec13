"""Layouts and contributions, over plain arrays."""
