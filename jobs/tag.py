"""`coterie tag`, for spark-submit."""

from coterie.cli import submit

submit("tag")
