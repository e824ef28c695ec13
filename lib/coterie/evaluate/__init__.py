"""How good the predictions are, beside the baselines of the field."""
