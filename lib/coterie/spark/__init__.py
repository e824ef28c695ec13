"""Getting a Spark session that has Delta, on a laptop or under spark-submit."""
