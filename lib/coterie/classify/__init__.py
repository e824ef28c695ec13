"""Labels and audiences from social dimensions."""
