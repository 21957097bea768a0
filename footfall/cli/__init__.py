"""The command line. It parses arguments, calls `footfall.api` and prints the result."""

from footfall.cli.app import main

__all__ = ["main"]
