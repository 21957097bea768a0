"""The bottom layer: errors, logging, settings, storage, log parsing and the dataset format.

It imports neither Spark, Ray nor torch.
"""

from footfall_core.logs import install_default_logging

install_default_logging()
