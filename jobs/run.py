"""`coterie run`, for spark-submit."""

from coterie.cli import submit

submit("run")
