"""The monitor's page as one self-contained HTML document."""

import base64
import hashlib
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

lazy import jinja2

STATIC_DIRECTORY = Path(__file__).with_name("static")
UPLOT_DIRECTORY = Path(__file__).parents[1] / "reports" / "static"


def render_page(snapshot: Mapping[str, Any]) -> str:
    """Return the page that shows `snapshot`, and polls `state.json` while the run continues."""
    return _load_template().render(snapshot=snapshot)


@cache
def _load_template() -> jinja2.Template:
    def join_files(vendored: str, own: str) -> str:
        return f"{(UPLOT_DIRECTORY / vendored).read_text()}\n{(STATIC_DIRECTORY / own).read_text()}"

    script = join_files("uPlot.iife.min.js", "monitor.js")
    values = {
        "script": script,
        "script_hash": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        "style": join_files("uPlot.min.css", "monitor.css"),
    }
    text = (STATIC_DIRECTORY / "monitor.html").read_text()
    return jinja2.Environment(autoescape=True).from_string(text, values)
