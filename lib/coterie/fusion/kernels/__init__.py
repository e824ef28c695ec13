"""Encoding, completion and the MSNL solve, over plain arrays."""
