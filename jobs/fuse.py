"""`coterie fuse`, for spark-submit."""

from coterie.cli import submit

submit("fuse")
