"""`coterie describe`, for spark-submit."""

from coterie.cli import submit

submit("describe")
