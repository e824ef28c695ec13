"""`coterie evaluate`, for spark-submit."""

from coterie.cli import submit

submit("evaluate")
