"""`coterie classify`, for spark-submit."""

from coterie.cli import submit

submit("classify")
