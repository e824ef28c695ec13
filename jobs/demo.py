"""`coterie demo`, for spark-submit."""

from coterie.cli import submit

submit("demo")
