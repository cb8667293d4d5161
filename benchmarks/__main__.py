"""Run speed benchmarks and accuracy studies, and print each as a Markdown table."""

import argparse
import importlib
import json
from pathlib import Path

from threadpoolctl import threadpool_limits

from benchmarks.harness import BENCHMARKS, STUDIES
from benchmarks.tables import convert_row, format_table, save_results, update_pages

for module in sorted(Path(__file__).parent.glob("bench_*.py")):
    importlib.import_module(f"benchmarks.{module.stem}")

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument(
    "names", nargs="*", choices=[*BENCHMARKS, *STUDIES], metavar="NAME", help="%(choices)s"
)
parser.add_argument("--json", action="store_true", help="print one JSON object a row")
parser.add_argument("--save", action="store_true", help="store the rows and update the manual")
parser.add_argument("--render", action="store_true", help="only update the manual")
options = parser.parse_args()

with threadpool_limits(1):
    for name in [] if options.render else options.names or BENCHMARKS:
        records = [convert_row(row) for row in (BENCHMARKS | STUDIES)[name]()]
        if options.json:
            print(*(json.dumps(record, default=float) for record in records), sep="\n", flush=True)
        else:
            print(format_table(records), flush=True)
        if options.save:
            save_results(name, records)
if options.save or options.render:
    update_pages()
