"""Reading and writing text tables and workbooks, beside the fastest libraries that do the same."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import recordings
from benchmarks.bench_files import RATE_HZ, describe_limit, generate_recording, measure_jobs
from benchmarks.harness import Row, import_peer, register_benchmark, register_study
from benchmarks.processes import measure_command, measure_python
from evrig_core.threads import map_in_threads
from recordings.channels import iterate_chunks
from recordings.formats.chunked import MAX_THREAD_COUNT
from recordings.formats.text.layout import detect_layout
from recordings.formats.text.rows import INTERPRETED_BYTES, RowParser, iterate_lines
from recordings.formats.text.writer import CHUNK_VALUES, format_compiled

BLOCK_ROWS = 64_000


def write_table(
    path: Path, row_count: int, channel_count: int, separator: str = ",", decimal: str = "."
) -> str:
    """Write a time column and Gaussian noise; return a description of the file's size."""
    noise = np.random.default_rng(0).normal(size=(min(row_count, BLOCK_ROWS), channel_count))
    rows = [separator.join(f"{value:.6f}" for value in row) for row in noise.tolist()]
    with path.open("w") as file:
        print("time", *(f"ch{n}" for n in range(channel_count)), sep=separator, file=file)
        for start in range(0, row_count, BLOCK_ROWS):
            pairs = zip(range(start, row_count), rows, strict=False)
            text = "".join(f"{n / RATE_HZ:.7f}{separator}{row}\n" for n, row in pairs)
            file.write(text.replace(".", decimal))
    return f"{row_count:,} × {channel_count + 1}, {path.stat().st_size / 1e6:.0f} MB"


@register_benchmark
def measure_csv_read() -> Iterator[Row]:
    """evrig detects the layout and checks the time column; the others are given the layout."""
    polars, pandas = import_peer("polars"), import_peer("pandas")
    cases = (1_000_000, 4, ",", "."), (1_000_000, 1, ";", ","), (60_000, 64, "\t", ".")
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "table.csv")
        for row_count, channel_count, separator, decimal in cases if polars else ():
            size = write_table(path, row_count, channel_count, separator, decimal)
            read = partial(recordings.read, path)
            peer = partial(polars.read_csv, path, separator=separator, decimal_comma=decimal == ",")
            library = partial(pandas.read_csv, path, sep=separator, decimal=decimal)
            seconds, peer_s, parse_s = measure_jobs(read, peer, partial(_parse_body, path))
            frame, channels = peer(), read().sampled_channels
            error = max(np.abs(c.values - frame[n].to_numpy()).max() for n, c in channels.items())
            cause = "Reading the bytes and converting their digits on all cores"
            yield Row(
                "csv-read",
                size,
                seconds,
                "Polars",
                peer_s,
                float(error),
                library="pandas",
                library_seconds=measure_jobs(library, repeats=1)[0],
                limit=describe_limit(cause, parse_s, seconds),
                is_headline=channel_count == 4,
            )


def _parse_body(path: Path) -> None:
    """Run only the parser on a file of `write_table`, and discard its results."""
    with path.open("rb") as file:
        lines = [file.readline().decode().rstrip() for _ in range(3)]
        layout = detect_layout(lines)
        assert layout
        for _ in RowParser(layout).iterate_chunks(iterate_lines(file), path.stat().st_size):
            pass


@register_benchmark
def measure_csv_script() -> Iterator[Row]:
    """A new process that reads one file, imports included."""
    with tempfile.TemporaryDirectory() as directory:
        run = partial(measure_python, "-c", directory=directory, repeats=2)
        for row_count in (60_000, 1_500_000) if import_peer("polars") else ():
            size = write_table(Path(directory, "a.csv"), row_count, 4)
            cost = run("import recordings; recordings.read('a.csv')")
            peer_s = run("import polars; polars.read_csv('a.csv')").seconds
            library_s = run("import pandas; pandas.read_csv('a.csv')").seconds
            is_compiled = Path(directory, "a.csv").stat().st_size > INTERPRETED_BYTES
            write_table(Path(directory, "b.csv"), 10, 4)
            setup = "from recordings.formats.text import rows; rows._remaining_budget = 0; "
            start_s = run(
                f"{setup * is_compiled}import recordings; recordings.read('b.csv')"
            ).seconds
            cause = "Start-up, with the import of NumPy" + (
                ", pydantic and numba," if is_compiled else " and pydantic,"
            )
            yield Row(
                "csv-script",
                f"{size}, new process",
                cost.seconds,
                "Polars",
                peer_s,
                note=str(cost),
                library="pandas",
                library_seconds=library_s,
                limit=describe_limit(cause, start_s, cost.seconds),
            )


@register_benchmark
def measure_csv_write() -> Iterator[Row]:
    """Every side writes the shortest text that reads back exactly."""
    if not (polars := import_peer("polars")):
        return
    recording = generate_recording(60, 4)
    columns = {"time": recording["ch0"].times_s}
    columns |= {name: channel.values for name, channel in recording.sampled_channels.items()}
    with tempfile.TemporaryDirectory() as directory:
        paths = Path(directory, "a.csv"), Path(directory, "b.csv")
        frame, pandas_frame = polars.DataFrame(columns), import_peer("pandas").DataFrame(columns)
        [library_s] = measure_jobs(partial(pandas_frame.to_csv, paths[1], index=False), repeats=1)

        def write_new_file(write: Callable[[Path], Any], path: Path) -> None:
            path.unlink(missing_ok=True)
            write(path)

        write_evrig = partial(write_new_file, partial(recordings.write, recording), paths[0])
        seconds, peer_s = measure_jobs(
            write_evrig, partial(write_new_file, frame.write_csv, paths[1])
        )
        read_rows = partial(polars.read_csv, schema=frame.schema, has_header=False, skip_rows=1)
        tables = [read_rows(path).to_numpy() for path in paths]
        size = f"60 s, 4 channels, {paths[0].stat().st_size / 1e6:.0f} MB"
    parts = [
        [array[chunk] for array in columns.values()]
        for chunk in iterate_chunks(len(frame), CHUNK_VALUES // 5)
    ]
    [format_s] = measure_jobs(
        lambda: sum(1 for _ in map_in_threads(format_compiled, parts, MAX_THREAD_COUNT))
    )
    yield Row(
        "csv-write",
        size,
        seconds,
        "Polars",
        peer_s,
        float(np.ptp(tables, axis=0).max()),
        library="pandas",
        library_seconds=library_s,
        limit=describe_limit(
            "Finding the shortest digits of each number on all cores", format_s, seconds
        ),
    )


@register_benchmark
def measure_workbook_read() -> Iterator[Row]:
    if not (openpyxl := import_peer("openpyxl")):
        return
    workbook = openpyxl.Workbook(write_only=True)
    sheet = workbook.create_sheet()
    sheet.append(["time", "ch0", "ch1", "ch2"])
    for n, row in enumerate(np.random.default_rng(0).normal(size=(50_000, 3)).round(6).tolist()):
        sheet.append([n / RATE_HZ, *row])
    with tempfile.TemporaryDirectory() as directory:
        workbook.save(path := Path(directory, "table.xlsx"))

        def read_cells() -> Any:
            return (
                import_peer("python_calamine").load_workbook(path).get_sheet_by_index(0).to_python()
            )

        read = partial(recordings.read, path)
        library = partial(import_peer("pandas").read_excel, path, engine="calamine")
        seconds, peer_s, library_s, cells_s = measure_jobs(
            read, lambda: np.array(read_cells()[1:]), library, read_cells, repeats=4
        )
        error = float(np.abs(read()["ch0"].values - library()["ch0"]).max())
    yield Row(
        "workbook-read",
        "50,000 × 4",
        seconds,
        "python-calamine with NumPy",
        peer_s,
        error,
        library="pandas with calamine",
        library_seconds=library_s,
        limit=describe_limit("python-calamine, which all sides use,", cells_s, seconds),
    )


@register_study
def measure_csv_memory() -> Iterator[dict[str, str]]:
    """Commands on a file of 1 GB. With its temporary file, this needs 2 GB of disk space."""
    with tempfile.TemporaryDirectory() as directory:
        size = write_table(Path(directory, "a.csv"), 20_000_000, 4)
        for command in "info a.csv", "diagnose a.csv --bearing 6205 --rpm 1500 --channel ch0":
            cost = measure_command(command, directory=directory)
            name = f"`evrig {command.split()[0]}`"
            yield {"command": name, "CSV file": size, "peak memory": f"{cost.peak_mb:.0f} MB"}
