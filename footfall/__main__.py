"""The entry point of `python -m footfall`, which `ray job submit` runs."""

from footfall.cli import main

main()
