"""`coterie explain`, for spark-submit."""

from coterie.cli import submit

submit("explain")
