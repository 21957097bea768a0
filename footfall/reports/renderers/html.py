"""A report as one HTML page, with no script and no external request."""

import base64
from collections.abc import Sequence
from pathlib import Path

import jinja2

from footfall.reports.document import SIGNATURE, Chart, Section
from footfall.reports.renderers.svg import render_svg

HTML_PREFIX = f"<!doctype html><!-- {SIGNATURE} -->"
_TEMPLATE_PATH = Path(__file__).with_name("page.html")


def render_html(sections: Sequence[Section]) -> str:
    template = jinja2.Template(_TEMPLATE_PATH.read_text("utf-8"), autoescape=True)
    return template.render(sections=sections, signature=SIGNATURE, encode_chart=_encode_chart)


def _encode_chart(chart: Chart) -> str:
    return base64.b64encode(render_svg(chart)).decode()
