"""`coterie circles`, for spark-submit."""

from coterie.cli import submit

submit("circles")
