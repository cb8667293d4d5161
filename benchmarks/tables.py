"""Saved results, and the manual's tables that are generated from them.

A page marks a table with `<!-- table: NAME... -->` and `<!-- end table -->`. The names `headline`
and `limits` select rows from all speed benchmarks.
"""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from benchmarks.harness import Row

RESULTS_DIRECTORY = Path(__file__).parent / "results"
PAGES = sorted((Path(__file__).parents[1] / "docs").glob("*.md"))
TARGET_RATIO = 2.0  # the project's goal against the strongest baseline
_TABLE = re.compile(r"(<!-- table: ([^>]+) -->\n).*?(<!-- end table -->)", re.S)

type Record = dict[str, Any]


def convert_row(row: Row | Record) -> Record:
    """Return a row as JSON data. Whichever rival was faster becomes the baseline."""
    if not isinstance(row, Row):
        return row
    if row.library_seconds and row.library_seconds < (row.peer_seconds or float("inf")):
        row = row._replace(
            peer=row.library, peer_seconds=row.library_seconds, library=None, library_seconds=None
        )
    return row._asdict() | {"ratio": row.peer_seconds and row.peer_seconds / row.seconds}


def save_results(name: str, records: list[Record]) -> None:
    RESULTS_DIRECTORY.mkdir(exist_ok=True)
    lines = (json.dumps(record, ensure_ascii=False, default=_convert_scalar) for record in records)
    text = "[\n" + ",\n".join(lines) + "\n]\n"
    (RESULTS_DIRECTORY / f"{name}.json").write_text(text)


def format_table(records: Iterable[Record]) -> str:
    """Return a Markdown table, without the columns that are empty."""
    rows = [_format_speed(record) if "is_headline" in record else record for record in records]
    cells = [{heading: _format_cell(value) for heading, value in row.items()} for row in rows]
    headings = dict.fromkeys(heading for row in cells for heading in row)
    headings = [heading for heading in headings if any(row.get(heading) for row in cells)]
    body = ([row.get(heading, "") for heading in headings] for row in cells)
    lines = [headings, ["---"] * len(headings), *body]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def render_page(text: str) -> str:
    """Return a page with each marked table generated from the saved results."""
    return _TABLE.sub(
        lambda match: f"{match[1]}\n{format_table(_select_records(match[2]))}\n{match[3]}", text
    )


def update_pages() -> None:
    for page in PAGES:
        try:
            page.write_text(render_page(page.read_text()))
        except FileNotFoundError as error:
            print(f"{page.name} was not updated: no results in {error.filename}")


def _select_records(names: str) -> list[Record]:
    paths = sorted(RESULTS_DIRECTORY.glob("*.json"))
    if names not in ("headline", "limits"):
        paths = [RESULTS_DIRECTORY / f"{name}.json" for name in names.split()]
    records = [record for path in paths for record in json.loads(path.read_text())]
    if names != "limits":
        return [row for row in records if row.get("is_headline", False) == (names == "headline")]
    slow_rows = [row for row in records if (row.get("ratio") or TARGET_RATIO) < TARGET_RATIO]
    worst_rows = {row["name"]: row for row in sorted(slow_rows, key=lambda row: -row["ratio"])}
    return [
        {"job": name, "worst input": row["size"], "limit": row["limit"] or "Not explained."}
        for name, row in sorted(worst_rows.items())
    ]


def _format_speed(record: Record) -> Record:
    def format_ratio(name: str | None, duration_s: float | None) -> str:
        if not duration_s:
            return ""
        return f"**{float(f'{duration_s / record["seconds"]:.2g}'):,g}×** {name}"

    duration_s = record["seconds"]
    return {
        "job": record["name"],
        "input": record["size"],
        "time": f"{duration_s * 1e3:.3g} ms" if duration_s < 0.9995 else f"{duration_s:.3g} s",
        "against the strongest baseline": format_ratio(record["peer"], record["peer_seconds"]),
        "against the usual library": format_ratio(
            record["library"], record["library_seconds"]
        ).replace("**", ""),
        "error": "" if record["error"] is None else f"{record['error']:.2g}",
        "note": record["note"],
    }


def _format_cell(value: Any) -> str:
    text = f"{value:.3g}" if isinstance(value, float) else "" if value is None else str(value)
    return text.replace("|", r"\|")


def _convert_scalar(value: Any) -> Any:
    return value.item()  # a NumPy scalar
