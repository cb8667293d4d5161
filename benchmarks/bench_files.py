"""Reading and writing binary files, each beside the bare library calls of an expert's script."""

import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np

import recordings
from benchmarks.harness import Row, import_peer, measure_time, register_benchmark
from benchmarks.processes import measure_command, measure_python
from recordings import Nameplate, Recording, Replay, Sampled
from recordings.journal import Journal

RATE_HZ = 12_800.0


def generate_recording(seconds: float, channel_count: int) -> Recording:
    noise = np.random.default_rng(0).standard_normal(
        (channel_count, round(seconds * RATE_HZ)), "f4"
    )
    return Recording({f"ch{n}": Sampled(x, RATE_HZ, "g") for n, x in enumerate(noise)})


def measure_jobs(*jobs: Callable[[], Any], repeats: int = 7) -> list[float]:
    """Return the best time [s] of each job. Alternating spreads background load evenly."""
    times_s = [[measure_time(job, repeats=1)[0] for job in jobs] for _ in range(repeats)]
    return list(np.min(times_s, axis=0))


def describe_limit(cause: str, cause_s: float, total_s: float) -> str:
    """Return the sentence for `Row.limit`."""
    return f"{cause} takes {min(100 * cause_s / total_s, 100):.0f} % of evrig's time."


@register_benchmark
def measure_nc_round_trip() -> Iterator[Row]:
    """Write and read one recording of a dataset, with checksums and a time axis on all sides."""
    recording, xarray = generate_recording(4, 4), import_peer("xarray")
    arrays = {name: channel.values for name, channel in recording.sampled_channels.items()}
    times_s = recording["ch0"].times_s
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "a.nc")

        def run_evrig() -> Any:
            recordings.write(recording, path, overwrite=True)
            return recordings.read(path)["ch0"].values

        def run_netcdf() -> Any:
            with netCDF4.Dataset(path, "w") as dataset:
                dataset.createDimension("time", times_s.size)
                for name, values in (arrays | {"time": times_s}).items():
                    variable = dataset.createVariable(name, values.dtype, "time", fletcher32=True)
                    variable.units = "g"
                    variable[:] = values
            with netCDF4.Dataset(path) as dataset:
                dataset.set_auto_maskandscale(False)
                return [dataset[name][:] for name in arrays][0]  # noqa: RUF015 - reads them all

        def run_xarray() -> None:
            variables = {name: ("time", values, {"units": "g"}) for name, values in arrays.items()}
            encoding = {name: {"fletcher32": True} for name in arrays}
            xarray.Dataset(variables, {"time": times_s}).to_netcdf(path, encoding=encoding)
            xarray.load_dataset(path)

        jobs = [run_evrig, run_netcdf] + [run_xarray] * bool(xarray)
        seconds, peer_s, *library_s = measure_jobs(*jobs, repeats=30)
        error = float(np.abs(run_evrig() - run_netcdf()).max())
    cause = "Writing and reading the same samples with bare netCDF4 calls"
    yield Row(
        "nc-round-trip",
        "4 s, 4 channels",
        seconds,
        "netCDF4",
        peer_s,
        error,
        "evrig also stores the metadata, compresses the time axis and checksums the whole file",
        library="xarray",
        library_seconds=min(library_s, default=None),
        limit=describe_limit(cause, peer_s, seconds),
    )


@register_benchmark
def measure_short_blocks() -> Iterator[Row]:
    """What every live path pays for blocks of 0.1 s."""
    recording = generate_recording(60, 4)
    blocks = list(Replay(recording).blocks(0.1))
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "a.nc")

        def write_journal() -> None:
            with Journal(path, overwrite=True) as journal:
                for block in blocks:
                    journal.append(block)

        def stream_file() -> None:
            with recordings.stream(path) as source:
                recordings.join(source.blocks(0.1))

        times_s = measure_jobs(write_journal, stream_file)
    for name, seconds in zip(("journal and finalise", "stream and join"), times_s, strict=True):
        note = f"{recording.seconds / seconds:,.0f}× real time"
        yield Row(name, "60 s, 4 channels, 0.1 s blocks", seconds, note=note)


def _write_mdf(path: Path, duration_s: int) -> None:
    asammdf, block = import_peer("asammdf"), generate_recording(10, 8).channels
    times_s = block["ch0"].times_s
    with asammdf.MDF() as file:
        file.append([asammdf.Signal(c.values, times_s, "g", name) for name, c in block.items()])
        for start_s in range(10, duration_s, 10):
            file.extend(0, [(times_s + start_s, None), *((c.values, None) for c in block.values())])
        file.save(path)


@register_benchmark
def measure_mdf_info() -> Iterator[Row]:
    """Compute each channel's RMS in a new process. The baseline loads all samples at once."""
    if not import_peer("asammdf"):
        return
    script = (
        "import asammdf; file = asammdf.MDF('a.mf4'); names = [f'ch{n}' for n in range(8)]; "
        "signals = file.select(names, copy_master=False); "
        "print([(s.samples.astype(float) ** 2).mean() for s in signals])"
    )
    for duration_s in (10, 400):
        with tempfile.TemporaryDirectory() as directory:
            _write_mdf(path := Path(directory, "a.mf4"), duration_s)
            cost = measure_command("info a.mf4", directory=directory, repeats=2)
            peer = measure_python("-c", script, directory=directory, repeats=2)
            size = f"8 channels, {path.stat().st_size / 1e6:,.0f} MB"
        note = f"{cost}, the baseline's {peer.peak_mb:.0f} MB; evrig reads in a second process"
        limit = describe_limit("Importing asammdf and decoding with it", peer.seconds, cost.seconds)
        yield Row("mdf-info", size, cost.seconds, "asammdf", peer.seconds, note=note, limit=limit)


@register_benchmark
def measure_can_decode() -> Iterator[Row]:
    """Decode a BLF log. The baseline handles only this log's unsigned little-endian signals."""
    can, cantools = import_peer("can"), import_peer("cantools")
    if not (can and cantools):
        return
    frame_count, lines = 200_000, ['VERSION ""']
    for number in range(10):
        lines.append(f"BO_ {number} M{number}: 8 E")
        lines += [f' SG_ S{number}_{n} : {10 * n}|10@1+ (0.5,0) [0|0] "" E' for n in range(6)]
    with tempfile.TemporaryDirectory() as directory:
        log_path, dbc_path = Path(directory, "a.blf"), Path(directory, "a.dbc")
        dbc_path.write_text("\n".join(lines))
        rng = np.random.default_rng(0)
        with can.BLFWriter(log_path) as writer:
            for n in range(frame_count):
                writer(can.Message(n / 2000, n % 10, is_extended_id=False, data=rng.bytes(8)))

        def run_evrig() -> Any:
            return recordings.read(log_path, nameplate=Nameplate(dbc=dbc_path))["S3_2"].values

        def read_frames() -> None:
            with can.BLFReader(log_path) as reader:
                for _ in reader:
                    pass

        def run_numpy() -> Any:
            database, frames = cantools.database.load_file(dbc_path), defaultdict(list)
            with can.BLFReader(log_path) as reader:
                for frame in reader:
                    frames[frame.arbitration_id].append((frame.timestamp, frame.data))
            series = {}
            for identifier, pairs in frames.items():
                times_s, payloads = zip(*pairs, strict=True)
                series[identifier], words = (
                    np.array(times_s),
                    np.frombuffer(b"".join(payloads), "<u8"),
                )
                for signal in database.get_message_by_frame_id(identifier).signals:
                    raw = words >> signal.start & (1 << signal.length) - 1
                    series[signal.name] = raw * signal.scale + signal.offset
            return series["S3_2"]

        def run_cantools() -> Any:
            database, series = cantools.database.load_file(dbc_path), defaultdict(list)
            with can.BLFReader(log_path) as reader:
                for frame in reader:
                    series[frame.arbitration_id].append(frame.timestamp)
                    signals = database.decode_message(frame.arbitration_id, frame.data, False)
                    for name, value in signals.items():
                        series[name].append(value)
            return {name: np.array(values) for name, values in series.items()}["S3_2"]

        jobs = run_evrig, run_numpy, run_cantools, read_frames
        seconds, peer_s, library_s, read_s = measure_jobs(*jobs, repeats=3)
        error = float(np.abs(run_evrig() - run_numpy()).max())
    yield Row(
        "can-decode",
        "200,000 frames, 60 signals",
        seconds,
        "python-can with NumPy bit masks",
        peer_s,
        error,
        library="cantools",
        library_seconds=library_s,
        limit=describe_limit("python-can's BLF reader, which all sides use,", read_s, seconds),
    )
