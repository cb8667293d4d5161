"""The speed of the bearing and motor diagnoses, and of their signal processing.

Every baseline receives the same single-precision samples as evrig, and keeps that precision.
"""

import time
from functools import partial
from unittest import mock

import numpy as np
from scipy import fft, interpolate, ndimage, signal

from benchmarks.harness import Row, import_peer, measure_time, register_benchmark
from diagnosis import bearing
from diagnosis.bearing import measurement
from diagnosis.dsp import speed
from diagnosis.monitor import diagnose, monitor_for
from recordings import Replay, Sampled
from tests.support.bearing_cases import simulate_wheel
from tests.support.bearing_signals import SignalGenerator
lazy from simulator import Motor

RATE_HZ, RPM = 12_800, 630
BAND_HZ = (2000, 4000)


def create_generator(duration_s, **changes):
    options = {"rate_hz": RATE_HZ, "seconds": duration_s, "rpm": RPM, "bearing": "6205"}
    generator = SignalGenerator(0, **options | changes)
    generator.resonance_hz = 3000
    return generator


def compute_max_error(actual, expected):
    return float(np.abs(actual - expected).max() / np.abs(expected).max())


def measure_time_fraction(job, module=fft, names=("rfft", "irfft", "ifft")):
    """Return the fraction of the time of `job` that passes in the functions `names` of `module`."""
    durations_s = []

    def call_function(function, *arguments, **options):
        start_s = time.perf_counter()
        result = function(*arguments, **options)
        durations_s.append(time.perf_counter() - start_s)
        return result

    wrappers = {name: partial(call_function, getattr(module, name)) for name in names}
    with mock.patch.multiple(module, **wrappers):
        start_s = time.perf_counter()
        for _ in range(3):
            job()
        return sum(durations_s) / (time.perf_counter() - start_s)


def compare_speeds(name, duration_s, job, peer, library, compute_error, **fields):
    """Return a row. `peer` and `library` are each a name and a function, which may be None."""
    elapsed_s, actual = measure_time(job, budget_s=0.5)
    peer_s, expected = measure_time(peer[1], budget_s=0.5)
    if library[1]:
        library_s = measure_time(library[1], budget_s=0.5)[0]
        fields |= {"library": library[0], "library_seconds": library_s}
    size, error = f"{duration_s} s at 12.8 kHz", compute_error(actual, expected)
    return Row(name, size, elapsed_s, peer[0], peer_s, error, **fields)


def compute_fft_envelope_spectrum(values):
    """Select the band on one transform, and demodulate it at twice its width."""
    duration_s = values.size // RATE_HZ
    band = fft.rfft(values)[BAND_HZ[0] * duration_s : BAND_HZ[1] * duration_s + 1]
    size = fft.next_fast_len(2 * band.size, real=True)
    envelope = np.abs(fft.ifft(band, size))
    return np.abs(fft.rfft(envelope)[: band.size]) * (4 / values.size)


def compute_hilbert_envelope_spectrum(values):
    sections = signal.butter(4, BAND_HZ, "bandpass", fs=RATE_HZ, output="sos")
    return np.abs(fft.rfft(np.abs(signal.hilbert(signal.sosfiltfilt(sections, values)))))


@register_benchmark
def measure_envelope():
    for duration_s in (2, 60):
        generator = create_generator(duration_s)
        values = np.float32(generator.generate_defect("outer") + 0.3 * generator.generate_noise())
        job = partial(bearing.envelope_spectrum, values, RATE_HZ, BAND_HZ)
        yield compare_speeds(
            "envelope",
            duration_s,
            job,
            ("band selection on SciPy's FFT", partial(compute_fft_envelope_spectrum, values)),
            ("SciPy sosfiltfilt + hilbert", partial(compute_hilbert_envelope_spectrum, values)),
            lambda actual, expected: compute_max_error(actual[1][1:], expected[1:]),
            limit="The three transforms that both sides need take "
            f"{measure_time_fraction(job):.0%} of the time at {duration_s} s.",
        )


def compute_fft_kurtogram(values, levels):
    """Return the kurtosis of ideal band-pass filters, with one batched transform for each level."""
    spectrum, rows = fft.rfft(values - values.mean())[:-1], []
    for count in sorted({2**n for n in range(levels + 1)} | {3 * 2**n for n in range(levels - 1)}):
        bands = spectrum[: spectrum.size // count * count].reshape(count, -1)
        power = np.abs(fft.ifft(bands, fft.next_fast_len(bands.shape[1]))) ** 2
        rows.append((power**2).mean(axis=1) / power.mean(axis=1) ** 2 - 2)
    return rows


@register_benchmark
def measure_kurtogram():
    openconmo = import_peer("openconmo.kurtogram")
    for duration_s in (2, 60):
        generator = create_generator(duration_s)
        values = np.float32(0.5 * generator.generate_defect("outer") + generator.generate_noise())
        job = partial(bearing.kurtogram, values, RATE_HZ, levels=7)
        yield compare_speeds(
            "kurtogram",
            duration_s,
            job,
            ("batched SciPy FFTs", partial(compute_fft_kurtogram, values, 7)),
            ("openconmo", openconmo and partial(openconmo.fast_kurtogram, values, RATE_HZ, 7)),
            lambda actual, expected: compute_max_error(np.hstack(actual.rows), np.hstack(expected)),
            limit="The transform of each level, which both sides need, takes "
            f"{measure_time_fraction(job):.0%} of the time at {duration_s} s.",
        )


@register_benchmark
def measure_order_tracking():
    """Both rivals fit cubic splines to the pulses and the samples, and then decimate."""
    generator = create_generator(60, ramp=0.5)
    tones = generator.generate_tones([3, 7, 19.5], [1, 1, 1])
    recording = generator.create_recording(tones, tacho=True)
    channel, tacho = recording["vibration"], recording["tacho"]
    angle = bearing.ShaftAngle.from_tacho(tacho)
    revolution_count = len(bearing.resample_by_angle(channel, angle, 128))

    def interpolate_with_ndimage(times_s):
        return ndimage.map_coordinates(channel.values, [times_s * RATE_HZ], mode="mirror")

    def interpolate_with_spline(times_s):
        return interpolate.CubicSpline(channel.times_s, channel.values)(times_s)

    def resample_revolutions(interpolate_values):
        time_spline = interpolate.CubicSpline(np.arange(len(tacho)), tacho.times_s)
        decimation = int(np.ceil(np.diff(tacho.times_s).max() * RATE_HZ / 128))
        times_s = time_spline(np.arange(revolution_count * 128 * decimation) / (128 * decimation))
        dense = interpolate_values(times_s)
        return signal.resample_poly(dense, 1, decimation, window=("kaiser", 7)).reshape(-1, 128)

    def compute_spectra(rows, count):
        frames = np.lib.stride_tricks.sliding_window_view(rows.ravel(), 128 * count)[:: 32 * count]
        window = signal.get_window("hann", 128 * count) / (32 * count)
        return np.abs(fft.rfft(frames * window)[:, : 50 * count + 1])

    jobs = {
        "angle-resampling": (
            lambda: bearing.resample_by_angle(channel, angle, 128)[1:-1],
            lambda rows: rows[1:-1],
        ),
        "order-spectrum": (
            lambda: bearing.order_spectrum(channel, angle)[1],
            partial(compute_spectra, count=revolution_count),
        ),
        "order-map": (
            lambda: bearing.order_map(channel, angle).amplitudes,
            partial(compute_spectra, count=8),
        ),
        "synchronous-average": (
            lambda: bearing.synchronous_average(channel, angle, 128)[0],
            lambda rows: rows.mean(axis=0),
        ),
    }
    for name, (job, analyse_rows) in jobs.items():
        peer, library = (
            lambda method=method, f=analyse_rows: f(resample_revolutions(method))
            for method in (interpolate_with_ndimage, interpolate_with_spline)
        )
        yield compare_speeds(
            name,
            60,
            job,
            ("SciPy map_coordinates + resample_poly", peer),
            ("SciPy CubicSpline + resample_poly", library),
            compute_max_error,
            is_headline=name == "order-spectrum",
        )


def compute_trigger_speed(volts):
    """Return the rpm between the rising edges of a Schmitt trigger with constant levels."""
    volts = (volts - (volts.max() + volts.min()) / 2) / np.ptp(volts)
    outer = np.flatnonzero(np.abs(volts) > 0.17)
    triggers = outer[1:][np.diff((volts[outer] > 0).view(np.int8)) > 0]
    crossings = np.flatnonzero((volts[:-1] <= 0) & (volts[1:] > 0))
    indices = crossings[np.searchsorted(crossings, triggers) - 1]
    return 60 * RATE_HZ / np.diff(indices + volts[indices] / (volts[indices] - volts[indices + 1]))


@register_benchmark
def measure_tacho_speed():
    generator = create_generator(60, ramp=0.5)
    pulses = np.tanh(5 * np.sin(2 * np.pi * (generator.revolutions - 0.25)))
    volts = Sampled(np.float32(pulses + 0.03 * generator.generate_noise()), RATE_HZ, "V")
    job = partial(bearing.tacho_speed, volts)
    yield compare_speeds(
        "tacho-speed",
        60,
        job,
        ("a trigger with constant levels", partial(compute_trigger_speed, volts.values)),
        ("", None),
        lambda actual, expected: compute_max_error(actual[1], expected),
        limit="The trigger, whose levels follow a pickup's amplitude and drift, unlike the "
        f"baseline's, takes {measure_time_fraction(job, speed, ['find_edges']):.0%} of the time.",
    )


def score_fault_lines(values, lines_hz):
    """Return the best score of each fault in 26 bands of two spectra, at a constant speed.

    It is the core of a compact detector, without speed refinement, signal checks or attribution.
    """
    spectrum, duration_s = fft.rfft(values)[:-1], values.size / RATE_HZ
    medians = np.median(np.abs(spectrum).reshape(-1, 250), axis=1).repeat(250)
    levelled = spectrum / medians
    trials_hz = np.multiply.outer(np.outer(lines_hz, np.linspace(0.97, 1.03, 241)), range(1, 7))
    bins, scores = np.rint(2 * duration_s * trials_hz).astype(int), 0
    for each in (levelled, levelled / np.maximum(np.abs(levelled) / 2.5, 1)):
        band_scores = []
        for width in each.size // np.array([1, 2, 4, 8]):
            bands = np.lib.stride_tricks.sliding_window_view(each, width)[:: width // 2]
            power = np.abs(fft.ifft(bands)) ** 2
            envelopes = np.log1p(power / (3 * np.median(power, axis=1, keepdims=True)))
            envelopes -= envelopes.mean(axis=1, keepdims=True)
            lines = np.abs(fft.rfft(envelopes, 2 * width)[:, : width // 400 * 400]) ** 2
            lines = lines[:, : bins.max() // 400 * 400 + 400].reshape(len(bands), -1, 400)
            snr = (lines / np.median(lines, axis=2, keepdims=True)).reshape(len(bands), -1)
            band_scores.append(
                np.log1p(snr).take(bins, 1, mode="clip").sum(axis=3).max(axis=(0, 2))
            )
        scores += np.max(band_scores, axis=0) / 2
    return scores


@register_benchmark
def measure_bearing_verdict():
    mcp = import_peer("predictive_maintenance_mcp.diagnostics.bearing_analyzer")
    for duration_s in (10, 60):
        generator = create_generator(duration_s)
        orders = generator.bearing.orders().model_dump()
        lines_hz = {name.upper(): order * RPM / 60 for name, order in orders.items()}
        faulty = generator.generate_background("shaft harmonics") + generator.generate_defect(
            "outer"
        )
        for name, label, values, tacho in (
            ("noise, nominal rpm", "healthy", generator.generate_noise(), False),
            ("outer race, nominal rpm", "outer", faulty, False),
            ("outer race, tacho", "outer", faulty, True),
        ):
            recording = generator.create_recording(values, tacho=tacho)
            samples, job = recording["vibration"].values, partial(diagnose, recording)
            row = compare_speeds(
                "bearing-verdict",
                duration_s,
                job,
                (
                    "a 26-band detector in NumPy",
                    partial(score_fault_lines, samples, list(lines_hz.values())),
                ),
                (
                    "predictive-maintenance-mcp",
                    mcp and partial(mcp.check_frequency_set, samples, RATE_HZ, lines_hz, rpm=RPM),
                ),
                lambda verdict, _, label=label: float(verdict.label != label),
            )
            if label == "healthy":
                fraction = measure_time_fraction(job, measurement, ["track_speed_variation"])
                cause = "The search for a varying speed, which both rivals omit, takes"
            else:
                fraction, cause = (
                    measure_time_fraction(job),
                    "The transforms that both sides need take",
                )
            yield row._replace(
                note=f"{duration_s / row.seconds:.0f}× real time; {name}",
                limit=f"{cause} {fraction:.0%} of the time at {duration_s} s.",
                is_headline=tacho and duration_s == 60,
            )


def poll_monitor(blocks):
    """Feed each block to the default monitor, and request a verdict after it."""
    monitor = monitor_for(blocks[0].nameplate)
    for block in blocks:
        monitor.feed(block)
        verdict = monitor.verdict()
    return verdict


@register_benchmark
def measure_live_verdict():
    """A verdict after every 0.1 s, beside one diagnosis of the whole signal."""
    generator = create_generator(600, rpm=450)
    cases = {
        "healthy wheel": simulate_wheel("healthy", 0, 450),
        "wheel with an outer-race spall": simulate_wheel("outer", 0, 600),
        "healthy bearing": generator.create_recording(generator.generate_noise(), tacho=True),
        "healthy motor, 9 channels": Motor().read(10),
    }
    for name, recording in cases.items():
        blocks = list(Replay(recording).blocks(0.1))
        file_s, expected = measure_time(partial(diagnose, recording), budget_s=0.7)
        elapsed_s, actual = measure_time(partial(poll_monitor, blocks), budget_s=1.5)
        yield Row(
            "verdict every 0.1 s",
            f"{recording.seconds:.0f} s, {name}",
            elapsed_s,
            error=float(actual.label != expected.label),
            note=f"{elapsed_s / file_s:.1f}× the time of one diagnosis, which runs at "
            f"{recording.seconds / file_s:.0f}× real time",
        )
