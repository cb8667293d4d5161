"""The reference pages agree with the code."""

import re
import subprocess
import sys
from pathlib import Path

from tests.support.simulator_validation import CHECKS

DOCS_DIRECTORY = Path(__file__).parents[2] / "docs"


def test_parameter_page_matches_generated_text(tmp_path):
    command = [sys.executable, "-m", "docs.scripts.parameters", tmp_path / "page.md"]
    subprocess.run(command, cwd=DOCS_DIRECTORY.parent, check=True)
    committed = (DOCS_DIRECTORY / "parameters.md").read_text()
    assert committed == (tmp_path / "page.md").read_text(), "run python -m docs.scripts.parameters"


def test_parameter_page_example_runs():
    page, namespace = (DOCS_DIRECTORY / "parameters.md").read_text(), {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], namespace)
    assert namespace["recording"].truth.label == "misfire-2"
    assert len(namespace["coast_down"]["crank"]) < 58 * 45


def test_physics_page_lists_every_check():
    page = (DOCS_DIRECTORY / "physics.md").read_text()
    assert [check.description for check in CHECKS.values() if check.description not in page] == []
