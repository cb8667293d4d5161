"""Reports and pictures, beside scripts that draw the same plots with matplotlib."""

import base64
import io
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from matplotlib.figure import Figure
from scipy import fft, signal

import recordings
import simulator
from benchmarks.harness import Row, measure_time, register_benchmark
from benchmarks.processes import measure_command, measure_python
from diagnosis import Verdict, diagnose
from recordings import Edges, Recording
from scenarios import reports

BASELINE = "matplotlib, tuned"
BATCH_COUNT = 100
BASELINE_BATCH_COUNT = 5  # its time is proportional to the count
PLOT_SCRIPT = """
import netCDF4, numpy as np
from matplotlib.figure import Figure
with netCDF4.Dataset("a.nc") as file:
    file.set_auto_mask(False)
    values, edges_s = file["vibration"][:], file["tacho"][:]
figure = Figure((9, 4.4))
top, bottom = figure.subplots(2)
starts = np.arange(0, values.size, values.size // 1500)
extrema = np.minimum.reduceat(values, starts), np.maximum.reduceat(values, starts)
top.fill_between(starts / 12800, *extrema)
bottom.plot(edges_s[1:], 60 / np.diff(edges_s))
for ax, label in (top, "Acceleration [m/s²]"), (bottom, "Speed [rpm]"):
    ax.set(xlabel="Time [s]", ylabel=label, title=label)
figure.savefig("b.png", dpi=110)
"""


def simulate_wheel(repeat_count: int = 1) -> Recording:
    """Return 6 s of a wheel with a spall, repeated `repeat_count` times."""
    wheel = simulator.Wheel(rpm=600, speed_wander=0)
    wheel.inject(kind="outer", width_mm=0.5, depth_mm=0.1)
    recording = wheel.read(6)
    vibration = recording["vibration"]
    channels = {
        "vibration": replace(vibration, values=np.tile(vibration.values, repeat_count)),
        "tacho": Edges(np.arange(60 * repeat_count) / 10),
    }
    return Recording(channels, recording.nameplate)


def write_report(verdict: Verdict, recording: Recording, path: Path, count: int = 1) -> None:
    sections = [reports.of_verdict("a", verdict, recording) for _ in range(count)]
    reports.write_page(sections, path, overwrite=True)


def write_baseline_report(
    verdict: Verdict, recording: Recording, path: Path, count: int = 1
) -> None:
    """Write the same plots as one image, with no layout engine, order tracking, levels or zoom."""
    channel, edges_s, evidence = (
        recording["vibration"],
        recording["tacho"].times_s,
        verdict.evidence,
    )
    rate_hz, images = channel.rate_hz, []
    for _ in range(count):
        excerpt = channel.values[: round(60 * rate_hz)]
        series = [channel.values, 60 / np.diff(edges_s)] * (excerpt.size < channel.values.size)
        series += [excerpt, 60 / np.diff(edges_s[:600]), excerpt[: round(0.3 * rate_hz)]]
        series.append(np.log10(signal.welch(excerpt, rate_hz, nperseg=1 << 14, nfft=1 << 15)[1]))
        window = excerpt[: round(8 * rate_hz)]
        low, high = (round(hz * window.size / rate_hz) for hz in evidence.band_hz)
        envelope = np.abs(fft.ifft(fft.rfft(window)[low:high]))
        series += [np.abs(fft.rfft(envelope - envelope.mean())), evidence.heights]
        figure = Figure((9, 2.2 * len(series)))
        for ax, y in zip(figure.subplots(len(series)), series, strict=True):
            starts = np.arange(0, y.size, max(y.size // 800, 1))
            ax.fill_between(starts, np.minimum.reduceat(y, starts), np.maximum.reduceat(y, starts))
            ax.set(title="Title", xlabel="Time [s]", ylabel="Acceleration [m/s²]")
        figure.savefig(png := io.BytesIO(), dpi=100, pil_kwargs={"compress_level": 1})
        images.append(
            f'<img src="data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}">'
        )
    path.write_text("".join(images))


@register_benchmark
def measure_reports() -> Iterator[Row]:
    with TemporaryDirectory() as directory:
        path = Path(directory, "a.html")
        for size, repeat_count, count in (
            ("6 s", 1, 1),
            ("600 s", 100, 1),
            ("100 × 6 s", 1, BATCH_COUNT),
        ):
            recording = simulate_wheel(repeat_count)
            arguments = diagnose(recording), recording, path
            seconds, _ = measure_time(partial(write_report, *arguments, count), budget_s=1)
            note = f"page of {path.stat().st_size / 1e6:.2f} MB"
            peer_count = min(count, BASELINE_BATCH_COUNT)
            peer_s, _ = measure_time(
                partial(write_baseline_report, *arguments, peer_count), budget_s=1
            )
            note += f"; the baseline is scaled from {peer_count} files" * (peer_count < count)
            peer_s *= count / peer_count
            is_headline = size == "6 s"
            yield Row(
                "bearing report",
                size,
                seconds,
                BASELINE,
                peer_s,
                note=note,
                is_headline=is_headline,
            )


@register_benchmark
def measure_plot_command() -> Iterator[Row]:
    with TemporaryDirectory() as directory:
        recordings.write(simulate_wheel(), f"{directory}/a.nc")
        measure_script = partial(measure_python, "-c", directory=directory, repeats=3)
        peer_s = measure_script(PLOT_SCRIPT).seconds
        for suffix, modules in ("png", "netCDF4, matplotlib.figure"), ("html", "netCDF4"):
            line = f"plot a.nc --out a.{suffix} --overwrite"
            cost = measure_command(line, directory=directory, repeats=3)
            imports = f"{modules}, pydantic.main, typer"
            fraction = measure_script(f"import {imports}").seconds / cost.seconds
            limit = (
                f"starting Python and importing {imports} take {100 * fraction:.0f} % of the time"
            )
            yield Row(
                f"evrig plot --out a.{suffix}", "6 s", cost.seconds, BASELINE, peer_s, limit=limit
            )
