"""Linear models, their calibration and their scores, over plain arrays."""
