"""`footfall prepare` for spark-submit. It keeps the master and the Spark settings that it is given.

spark-submit [spark options] spark_jobs/prepare.py INPUT... --source S --recipe R --out URI [key=value ...]
"""

import argparse
import json
import sys
from pathlib import Path


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Convert raw logs to a Footfall dataset.")
    parser.add_argument(
        "positional", nargs="+", metavar="INPUT | key=value", help="Files, directories or globs; settings."
    )
    parser.add_argument("--source", default="events", help="events (default), movielens, ub, tmall or rec15.")
    parser.add_argument("--recipe", default="full", help="full (default), bar, ds-hrnn or next-item.")
    parser.add_argument("--out", required=True, metavar="URI", help="The dataset directory.")
    parser.add_argument("--config", metavar="FILE", help="A YAML file of settings. key=value overrides it.")
    parser.add_argument("--overwrite", action="store_true", help="Replace the dataset at --out.")
    parser.add_argument("--json", action="store_true", help="Print one JSON object.")
    return parser.parse_intermixed_args()


def main() -> None:
    # These packages are importable only after the update of `sys.path` below.
    from footfall_core.dataset.summary import format_summary, summarize
    from footfall_core.errors import FootfallError
    from footfall_core.logs import configure_logging
    from footfall_core.redaction import redact
    from footfall_core.settings import parse_overrides, split_arguments
    from spark_jobs.pipeline import prepare_dataset

    arguments = parse_arguments()
    configure_logging()
    try:
        inputs, setting_arguments = split_arguments(arguments.positional)
        overrides = parse_overrides(arguments.config, setting_arguments)
        manifest = prepare_dataset(
            inputs, arguments.source, arguments.recipe, arguments.out, overrides, arguments.overwrite
        )
        summary = summarize(manifest)
        print(json.dumps(summary, indent=2) if arguments.json else format_summary(summary))
    except (FootfallError, OSError) as error:
        sys.exit(redact(f"Error: {error}"))


if __name__ == "__main__":
    # Python puts this file's directory first. Replace it with the directory that contains the packages.
    sys.path[0] = str(Path(__file__).resolve().parents[1])
    main()
