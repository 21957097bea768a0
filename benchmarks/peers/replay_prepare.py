"""Time RePlay's label encoder, sessionizer and grouping on a UB log after a warmup, in its Spark session."""

import json
import sys
import time

from replay.data.nn.utils import groupby_sequences
from replay.preprocessing import LabelEncoder, LabelEncodingRule, Sessionizer
from replay.utils.session_handler import get_spark_session

UB_SCHEMA = "user_id long, item_id long, category long, behavior string, timestamp long"
UB_TIME_FILTER = "timestamp >= 1511539200 and timestamp < 1512316800"  # the published period

job = json.loads(sys.argv[1])
spark = get_spark_session(spark_memory=8)


def prepare_log(log_directory):
    events = spark.read.csv(log_directory, schema=UB_SCHEMA).drop("category").where(UB_TIME_FILTER).cache()
    # Encoding comes first, so that the encoder's passes do not recompute the sessions.
    encoder = LabelEncoder([LabelEncodingRule("item_id"), LabelEncodingRule("behavior")])
    events = encoder.fit_transform(events).cache()
    sessions = Sessionizer(session_gap=1801).transform(events)
    sequences = groupby_sequences(sessions, "user_id", "timestamp")
    sequences.write.mode("overwrite").parquet(job["output_directory"])
    spark.catalog.clearCache()


prepare_log(job["warmup_log"])
start_time = time.perf_counter()
prepare_log(job["log"])
print(json.dumps({"seconds": time.perf_counter() - start_time}))
