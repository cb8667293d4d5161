"""Signals, a SciPy oracle and data sets for condition monitoring."""

import csv

import numpy as np
from scipy import signal, stats
from scipy.io import wavfile

from recordings import Nameplate, Recording, Sampled
from recordings.manifest import write_manifest

RATE_HZ = 8192


def create_recording(values, rate_hz=RATE_HZ, unit="m/s²", **nameplate):
    return Recording({"x": Sampled(values, rate_hz, unit)}, Nameplate(**nameplate))


def create_noise(seed, gain_db=0.0, duration_s=0.5, **options):
    values = np.random.default_rng(seed).standard_normal(round(duration_s * RATE_HZ))
    return create_recording(values * 10 ** (gain_db / 20), **options)


def compute_scipy_indicators(rows, rate_hz):
    """Return the indicators of accelerations [m/s²] with shape (record, sample), vectorised."""
    centred = rows - rows.mean(axis=1, keepdims=True)
    rms, peak = centred.std(axis=1), np.abs(centred).max(axis=1)
    hz, power = signal.periodogram(centred, rate_hz, ("tukey", 0.25), detrend=False)
    power *= hz[1]
    is_low = (hz >= 10) & (hz <= 1000)
    bands = {
        f"band_{centre:.0f}_hz": (hz >= centre / 2**0.5) & (hz < centre * 2**0.5)
        for centre in 1000 * 2.0 ** np.arange(-5, 4)
        if 0.85 * centre < rate_hz / 2
    } | {"high_frequency_rms": hz >= 1000 / 2**0.5}
    return {
        "rms": rms,
        "peak": peak,
        "crest_factor": peak / rms,
        "kurtosis": stats.kurtosis(rows, axis=1, fisher=False),
        "skewness": stats.skew(rows, axis=1),
        "velocity_rms": 1e3 * np.sqrt(power[:, is_low] @ (2 * np.pi * hz[is_low]) ** -2),
    } | {name: np.sqrt(power[:, mask].sum(axis=1)) for name, mask in bands.items()}


def write_series(directory, gains_db_by_specimen, name="manifest.csv", **columns):
    """Write noise records 600 s apart as WAV files, and return their manifest."""
    rows = []
    for number, (specimen, gains_db) in enumerate(gains_db_by_specimen.items()):
        for index, gain_db in enumerate(gains_db):
            values = create_noise([number, index], gain_db, 0.25)["x"].values
            wavfile.write(directory / (file := f"{specimen}_{index}.wav"), RATE_HZ, values)
            rows.append({"file": file, "specimen": specimen, "elapsed_s": 600 * index, **columns})
    write_manifest(directory / name, rows, list(rows[0]))
    return directory / name


def iterate_real_series(data_directory):
    """Yield the manifest row, the times [s] and the recordings of each run-to-failure series."""
    directory = data_directory / "run_to_failure"
    for row in csv.DictReader((directory / "manifest.csv").read_text().splitlines()):
        arrays = np.load(directory / row["file"])
        orders = {key: float(row[key]) for key in ("bpfo", "bpfi", "bsf", "ftf")}
        options = {"rate_hz": float(row["rate_hz"]), "rpm": float(row["rpm"]), "orders": orders}
        recordings = [create_recording(x, unit="g", **options) for x in arrays["samples"]]
        yield row, arrays["elapsed_s"].tolist(), recordings


def write_real_series(data_directory, output_directory):
    """Write each snapshot of the run-to-failure series as a WAV file, and return their manifest."""
    rows = []
    for row, times_s, recordings in iterate_real_series(data_directory):
        for elapsed_s, recording in zip(times_s, recordings, strict=True):
            rows.append(row | {"file": f"{len(rows)}.wav", "elapsed_s": elapsed_s})
            path = output_directory / rows[-1]["file"]
            wavfile.write(path, int(row["rate_hz"]), recording["x"].values)
    columns = ["file", "bearing_id", "elapsed_s", "censored", "rpm", "bpfo", "bpfi", "bsf", "ftf"]
    write_manifest(output_directory / "manifest.csv", rows, columns)
    return output_directory / "manifest.csv"
