"""The floor for a small run: start Spark as it comes, and copy a CSV file to one Delta table."""

import sys

from pyspark.sql import SparkSession

from coterie.spark import jars
from coterie.spark.session import DELTA

settings = DELTA | {"spark.jars": ",".join(map(str, jars.locate())), "spark.log.level": "OFF"}
local = {
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.host": "127.0.0.1",
    "spark.ui.enabled": "false",
}
spark = SparkSession.builder.config(map=settings | local).getOrCreate()
spark.read.csv(sys.argv[1], header=True).write.save(sys.argv[2], format="delta")
