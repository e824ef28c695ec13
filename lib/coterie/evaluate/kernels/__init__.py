"""The split-and-score loop, its metrics and its baselines, over plain arrays."""
