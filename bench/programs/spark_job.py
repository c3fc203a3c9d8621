"""Runs a job of CPU-bound tasks on executors in the lab. Takes its settings as JSON."""

import json
import sys
from importlib import import_module

settings = json.loads(sys.argv[1])
builder = import_module("pyspark.sql").SparkSession.builder
for key, value in settings["conf"].items():
    builder = builder.config(key, value)
spark = builder.getOrCreate()
rows = spark.range(0, settings["tasks"] * settings["rows_per_task"], 1, settings["tasks"])
print("sum", rows.selectExpr("sum(crc32(sha2(cast(id as string), 256)))").first()[0])
spark.stop()
