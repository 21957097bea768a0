"""Reads back the reports that tests write."""

import footfall


def render_report(input_directory, output_file):
    """Write the report on `input_directory` to `output_file`, and return its text."""
    footfall.report(input_directory, out=output_file)
    return output_file.read_text("utf-8")
