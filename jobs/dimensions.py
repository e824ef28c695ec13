"""`coterie dimensions`, for spark-submit."""

from coterie.cli import submit

submit("dimensions")
