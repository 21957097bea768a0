"""Read logs in any supported file format into validated events, without Spark."""
