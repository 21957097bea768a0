"""The Spark job that prepares a dataset from raw logs."""
