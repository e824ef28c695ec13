"""What every kernel stands on: hashing, ragged rows, packing and threads."""
