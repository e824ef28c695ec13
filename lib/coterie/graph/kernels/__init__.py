"""Blocks and rounds over plain arrays."""
