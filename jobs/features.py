"""`coterie features`, for spark-submit."""

from coterie.cli import submit

submit("features")
