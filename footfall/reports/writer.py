"""Writes the report on a dataset, a run or a sweep, in the format of the output file's extension."""

import logging
from collections.abc import Callable, Sequence

from cluster.sweeps.records import SWEEP_FILENAME, read_studies
from footfall.reports.document import Section
from footfall.reports.renderers.html import HTML_PREFIX, render_html
from footfall.reports.renderers.latex import LATEX_PREFIX, render_latex
from footfall.reports.renderers.text import CSV_PREFIX, MARKDOWN_PREFIX, render_csv, render_markdown
from footfall.reports.sections.dataset import build_dataset_section
from footfall.reports.sections.run import build_run_sections
from footfall.reports.sections.study import build_sweep_sections
from footfall_core.dataset.manifest import MANIFEST_FILENAME
from footfall_core.dataset.reader import Dataset
from footfall_core.dataset.summary import summarize
from footfall_core.errors import InputError, OutputError, SettingsError
from footfall_core.storage.path import StoragePath
from trainers.data.domain_switches import count_switch_distances
from trainers.runs.records import RUN_FILENAME
from trainers.runs.run import Run

logger = logging.getLogger(__name__)

_RENDERERS: dict[str, Callable[[Sequence[Section]], str]] = {
    "html": render_html,
    "csv": render_csv,
    "md": render_markdown,
    "tex": render_latex,
}
_REPORT_PREFIXES = tuple(
    prefix.encode() for prefix in (HTML_PREFIX, CSV_PREFIX, MARKDOWN_PREFIX, LATEX_PREFIX)
)


def write_report(input_directory: StoragePath, output_file: StoragePath) -> None:
    extension = output_file.name.lower().rpartition(".")[2]
    if extension not in _RENDERERS:
        raise SettingsError(f"{output_file} must end in .html, .csv, .md or .tex, which selects the format.")
    if not _is_replaceable(output_file):
        raise OutputError(f"{output_file} contains something other than a report. Choose another --out.")
    sections = _build_sections(input_directory)
    output_file.write(_RENDERERS[extension](sections).encode())
    logger.info("Wrote a report to %s", output_file)


def _is_replaceable(file: StoragePath) -> bool:
    """Return whether `file` is absent, empty or an earlier report."""
    info = file.get_info()
    if not info:
        return True
    if info["type"] == "directory":
        return False
    return not info["size"] or file.read(0, max(map(len, _REPORT_PREFIXES))).startswith(_REPORT_PREFIXES)


def _build_sections(directory: StoragePath) -> list[Section]:
    names = directory.list_names()
    if RUN_FILENAME in names:
        return build_run_sections(Run(directory))
    if MANIFEST_FILENAME in names:
        dataset = Dataset(directory)
        summary = summarize(dataset.manifest)
        return [build_dataset_section(directory.name, summary, count_switch_distances(dataset))]
    if SWEEP_FILENAME in names:
        return build_sweep_sections(read_studies(directory))
    cause = "is not a dataset, a run or a sweep" if directory.exists() else "does not exist"
    raise InputError(f"{directory} {cause}. Pass the --out of `footfall prepare`, `train` or `sweep`.")
