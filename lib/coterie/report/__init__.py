"""A page about everything in a folder, and the account of one user."""
