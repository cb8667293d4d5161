"""Plots of a three-phase motor's currents and voltages."""

import math

import numpy as np
from scipy import fft

from diagnosis.dsp.orders import order_spectrum
from diagnosis.dsp.speed import ShaftAngle
from diagnosis.motor.measurement import compute_space_vector, estimate_electrical_angle
from evrig_core.arrays import Float64Array
from evrig_core.errors import InputError
from recordings.nameplate.motor import CURRENT_KEYS, VOLTAGE_KEYS, MotorNameplate
from recordings.recording import Recording
from scenarios.plots.chart import (
    BLACK,
    BLUE,
    CURSOR_HEIGHT,
    GREEN,
    ORANGE,
    ORDER_LABEL,
    PURPLE,
    RED,
    TIME_LABEL,
    Axis,
    Chart,
    Cursors,
    Grid,
    Line,
    compute_range,
    create_frequency_axis,
    format_amplitude_label,
)
from scenarios.plots.signal import format_value_label
from scenarios.plots.spectrum import get_uniform_channel

PHASE_COLOURS = (BLUE, ORANGE, GREEN)
WINDOW_S = 0.5  # short enough for a quadratic electrical angle
PLOTTED_CYCLE_COUNT = 6
MIN_CYCLE_COUNT = 5  # fewer do not separate the sequences
MAX_ELECTRICAL_ORDER = 7.5  # includes the harmonics −5 and +7 of the inverter
DYNAMIC_RANGE = 1e5  # 100 dB
TONE_MARGIN = 6  # orders on each side of the tones
PADDING_FACTOR = 4  # limits the amplitude error between two bins to 1 %


def create_phase_chart(window: Recording) -> Chart:
    """Return the phase currents in the last electrical cycles of `window`."""
    names, phases, angles = _read_phases(window, CURRENT_KEYS)
    channel = get_uniform_channel(window, names[0])
    cycles = np.abs(angles[-1] - angles) / math.tau
    first, step_s = int((cycles <= PLOTTED_CYCLE_COUNT).argmax()), 1 / (channel.rate_hz or 1)
    grid = Grid(channel.start_s + first * step_s, step_s)
    labels = [*names, "third phase, from the other two"]
    lines = [Line(grid, phases[i, first:], PHASE_COLOURS[i], labels[i]) for i in range(3)]
    if len(names) == 3:
        lines.append(Line(grid, phases[:, first:].sum(axis=0), BLACK, "sum"))
    y = Axis(format_value_label(channel), compute_range([line.y for line in lines]))
    return Chart("Phase currents", Axis(TIME_LABEL), y, lines, height_in=1.4, is_zoomable=True)


def create_sequence_chart(window: Recording, keys: tuple[str, ...]) -> Chart:
    """Return the two-sided order spectrum of the space vector of the channels that `keys` name."""
    names, phases, angles = _read_phases(window, keys)
    channel = get_uniform_channel(window, names[0])
    vector, cycles = compute_space_vector(phases), (angles - angles[0]) / math.tau
    if cycles[-1] < 0:  # the phase order is a, c, b
        vector, cycles = vector.conj(), -cycles
    if cycles[-1] < MIN_CYCLE_COUNT:
        raise InputError(f"the last {WINDOW_S:g} s hold fewer than {MIN_CYCLE_COUNT} cycles")
    # In the rotating frame the fundamental is constant, so interpolation does not distort it.
    uniform = np.linspace(0, cycles[-1], cycles.size)
    rotor_frame = vector * np.exp(-1j * math.tau * cycles)
    vector = np.interp(uniform, cycles, rotor_frame) * np.exp(1j * math.tau * uniform)
    taper, size = np.blackman(vector.size), fft.next_fast_len(PADDING_FACTOR * vector.size)
    amplitudes = np.abs(fft.fftshift(fft.fft(vector * taper, size))) / taper.sum()
    orders = fft.fftshift(fft.fftfreq(size, uniform[1]))
    is_visible, peak = np.abs(orders) <= MAX_ELECTRICAL_ORDER, float(amplitudes.max()) or 1.0
    floor = peak / DYNAMIC_RANGE
    cursors = [
        Cursors({1: "+1"}, BLUE, "+1: positive sequence"),
        Cursors({-1: "−1"}, RED, "−1: negative sequence (short, open phase, sensor gain)"),
        Cursors({0: "DC"}, GREEN, "DC: open switch, sensor offset"),
    ]
    if order := window.nameplate.get_section(MotorNameplate).slot_order:
        label = f"slot harmonic, order {order:.3g}: demagnetisation".replace("-", "−")
        cursors.append(Cursors({order: "slot"}, PURPLE, label))
    frequency_hz = cycles[-1] / (cycles.size - 1) * (channel.rate_hz or 0)
    limits = floor, floor * (1.5 * DYNAMIC_RANGE) ** (1 / CURSOR_HEIGHT)
    return Chart(
        f"Spectrum of the {'voltage' if keys == VOLTAGE_KEYS else 'current'} space vector",
        Axis("Order [per electrical cycle]"),
        Axis(format_amplitude_label(channel.unit), limits, is_logarithmic=True),
        [*cursors, Line(orders[is_visible], np.maximum(amplitudes[is_visible], floor), BLACK)],
        Axis("Frequency [Hz]", factor=frequency_hz),
        note=f"{window.start_s:.6g} to {window.stop_s:.6g} s, Blackman window. "
        "A negative order rotates against the field.",
        is_zoomable=True,
    )


def create_tone_chart(recording: Recording, name: str, angle: ShaftAngle) -> Chart:
    """Return the order spectrum of a vibration around the tones that eccentricity modulates."""
    motor = recording.nameplate.get_section(MotorNameplate)
    channel, carrier = get_uniform_channel(recording, name), 2 * (motor.pole_pairs or 1)
    orders, amplitudes = order_spectrum(channel, angle, 2 * carrier + TONE_MARGIN)
    is_visible = orders >= max(carrier - TONE_MARGIN, 0.5)
    orders, amplitudes = orders[is_visible], amplitudes[is_visible]
    span_s = recording.start_s, recording.stop_s
    tones = {float(carrier): "2×fe", 2.0 * carrier: "4×fe"}
    sidebands = {tone + side: "" for tone in tones for side in (-1, 1)}
    label = "twice and four times the electrical frequency; sidebands ±1.00"
    return Chart(
        f"Magnetic tones in {name}",
        Axis(ORDER_LABEL),
        Axis(format_amplitude_label(channel.unit), (0, amplitudes.max() / CURSOR_HEIGHT or 1)),
        [Cursors(tones | sidebands, RED, label), Line(orders, amplitudes, BLACK)],
        create_frequency_axis(60 * float(np.ptp(angle.turns_at(span_s))) / recording.seconds),
        note="An eccentric rotor modulates these tones once per revolution.",
        is_zoomable=True,
    )


def _read_phases(
    window: Recording, keys: tuple[str, ...]
) -> tuple[list[str], Float64Array, Float64Array]:
    """Return the channel names, the phases (3, sample) and the electrical angle [rad]."""
    motor = window.nameplate.get_section(MotorNameplate)
    names = [name for key in keys if (name := getattr(motor, key))]
    rows = [get_uniform_channel(window, name).values for name in names]
    size = min(map(len, rows))
    phases = np.array([row[:size] for row in rows], np.float64)
    if len(rows) == 2:
        phases = np.vstack([phases, -phases.sum(axis=0)])
    return names, phases, estimate_electrical_angle(compute_space_vector(phases))
