"""Learning labels from several sources at once, with users missing from some."""
