"""The Python API: pyspark.ml estimators and models over DataFrames."""
