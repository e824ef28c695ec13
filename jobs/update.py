"""`coterie update`, for spark-submit."""

from coterie.cli import submit

submit("update")
