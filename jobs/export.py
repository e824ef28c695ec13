"""`coterie export`, for spark-submit."""

from coterie.cli import submit

submit("export")
