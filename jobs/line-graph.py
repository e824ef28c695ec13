"""`coterie line-graph`, for spark-submit."""

from coterie.cli import submit

submit("line-graph")
