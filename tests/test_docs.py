"""The README and the manual: their code runs, and their links and tables are current."""

import importlib
import os
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import typer

from evrig.cli import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
CODE_BLOCK = re.compile(
    r"^```(sh|python|toml)\n(.*?)^```\n(?:\s*^```output\n(.*?)^```)?", re.M | re.S
)
BLOCK_TIMEOUT_S = 400


def parametrize_pages(pattern):
    pages = [page for page in PAGES if re.search(pattern, page.read_text())]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def find_missing_line(expected, printed):
    """Return the first expected line that is not printed in order; `...` matches any text."""
    lines = (" ".join(line.split()) for line in printed.splitlines())
    for line in expected.splitlines():
        pattern = ".*".join(map(re.escape, re.split(r" ?\.\.\. ?", " ".join(line.split()))))
        if line.strip() not in ("", "...") and not any(re.fullmatch(pattern, x) for x in lines):
            return line
    return None


def create_command(language, code, directory):
    """Save a block that names its file, and return the command that runs the block, if any."""
    if language == "toml":
        tomllib.loads(code)
    if file_name := re.match(r"# (\S+\.(py|toml))\n", code):
        (directory / file_name[1]).parent.mkdir(parents=True, exist_ok=True)
        (directory / file_name[1]).write_text(code)
        return file_name[1].startswith("test_") and [sys.executable, "-m", "pytest", file_name[1]]
    if language == "sh":
        # This very run is the installed product and the test command.
        code = re.sub(r"^pip install \S+( && pytest)?( && )?", "", code, flags=re.M)
        return ["bash", "-ec", f"trap 'kill $(jobs -p) 2>/dev/null || :' EXIT\n{code}"]
    return language == "python" and [sys.executable, "-c", code]


def test_missing_line_is_found_when_absent_or_out_of_order():
    printed = "a.nc  fault 12 dB\nb.nc  pass\n"
    assert find_missing_line("a.nc fault ... dB\n...\nb.nc pass", printed) is None
    assert find_missing_line("b.nc pass\na.nc ...", printed) == "a.nc ..."
    assert find_missing_line("a.nc fault", printed) == "a.nc fault"


@parametrize_pages(CODE_BLOCK)
def test_page_code_runs_and_prints_shown_output(page, tmp_path):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "PYTHONPATH": str(ROOT)}
    blocks = CODE_BLOCK.findall(page.read_text())
    assert sum(bool(block[2]) for block in blocks) == page.read_text().count("```output")
    for language, code, expected in blocks:
        if not (command := create_command(language, code, tmp_path)):
            assert not expected
            continue
        completed = subprocess.run(
            command,
            cwd=tmp_path,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=BLOCK_TIMEOUT_S,
        )
        context = f"{code}\n{completed.stdout}"
        assert completed.returncode == 0, context
        assert "Traceback" not in completed.stdout, context
        assert find_missing_line(expected, completed.stdout) is None, context


@parametrize_pages(r"(?m)^\$ evrig ")
def test_page_console_commands_use_existing_options(page):
    commands = typer.main.get_command(app).commands
    for line in re.findall(r"^\$ evrig (.*)", page.read_text(), re.M):
        name, *arguments = shlex.split(line, comments=True)
        options = {flag for parameter in commands[name].params for flag in parameter.opts}
        assert {argument for argument in arguments if argument.startswith("--")} <= options


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_links_exist(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []


@parametrize_pages("<!-- table:")
def test_page_tables_match_saved_results(page):
    text = page.read_text()
    assert importlib.import_module("benchmarks.tables").render_page(text) == text


@pytest.mark.parametrize(
    "package", ["recordings", "simulator", "diagnosis", "hil", "scenarios", "scenarios.plots"]
)
def test_api_page_lists_every_public_name(package):
    module, page = importlib.import_module(package), (ROOT / "docs" / "api.md").read_text()
    assert all(getattr(module, name) is not None for name in module.__all__)
    assert [name for name in module.__all__ if not re.search(rf"`{name}\b", page)] == []
