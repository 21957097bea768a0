"""Generators of synthetic logs and datasets. They do not import Spark."""
