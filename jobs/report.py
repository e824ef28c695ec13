"""`coterie report`, for spark-submit."""

from coterie.cli import submit

submit("report")
