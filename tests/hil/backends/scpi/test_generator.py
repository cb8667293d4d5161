import numpy as np
import pytest

import hil
import recordings
from recordings import Edges, InputError, Recording, Sampled

VIBRATION = Recording(
    {"shake": Sampled(np.random.default_rng(0).normal(30, 40, 5000), 51_200, "m/s²")}
)


@pytest.mark.parametrize("load_ohm", [None, 50])
def test_generator_play_is_accurate_to_half_a_code(serve, load_ohm):
    virtual = serve("33500b", None)
    with hil.connect(virtual.resource) as generator:
        for _ in range(2):  # the second upload must replace the first one's name and offset
            generator.play(VIBRATION, "shake", output=2, volts_per_unit=0.02, load_ohm=load_ohm)
        played = virtual.instruments["generator"].get_waveform(2, load_ohm or 1e30)
    expected_v = VIBRATION["shake"].values * 0.02
    assert played.rate_hz == 51_200
    assert np.abs(played.values - expected_v).max() <= np.ptp(expected_v) / 65534 * 0.501
    assert virtual.outputs_on() == []


def test_generator_plays_edges_once_from_first_read(serve, tmp_path):
    teeth = Recording({"crank": Edges(np.arange(1, 59) / 1500)}, span_s=(0, 0.04))
    recordings.write(teeth, tmp_path / "teeth.nc")
    stimulus = """
        [[stimuli]]
        instrument = "generator"
        file = "teeth.nc"
        channel = "crank"
        repeat = false
    """
    virtual = serve("33500b", None, edit=lambda text: text + stimulus)
    generator = virtual.instruments["generator"]
    with hil.open_bench(virtual.file) as bench:
        assert virtual.outputs_on() == []
        assert bench.read(0.01).seconds == 0.01
        high = generator.get_waveform(1).values > 2.5
    assert np.count_nonzero(high[1:] & ~high[:-1]) == 58
    assert (generator.bursts[1], virtual.outputs_on()) == (1, [])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "give volts_per_unit"),
        ({"volts_per_unit": 1.0}, "past max_v"),
        ({"volts_per_unit": 0.05, "max_v": 10, "load_ohm": 50}, "out of range"),
        ({"volts": 1}, "unknown key"),
    ],
)
def test_generator_play_rejects_invalid_stimulus(serve, options, cause):
    virtual = serve("33500b", None)
    with hil.connect(virtual.resource) as generator:
        with pytest.raises((InputError, hil.InstrumentError), match=cause):
            generator.play(VIBRATION, "shake", **options)
        assert virtual.outputs_on() == []


def test_generator_play_detects_clamped_level(serve):
    virtual = serve("33500b", None)
    virtual.garbage(data=b"+1.0E+00\n", on="VOLT?")
    with hil.connect(virtual.resource) as generator:
        with pytest.raises(hil.InstrumentError, match="VOLT was set to"):
            generator.play(VIBRATION, "shake", volts_per_unit=0.02)
        assert virtual.outputs_on() == []


@pytest.mark.parametrize("setting", ["VOLT:UNIT VRMS", "OUTP:POL INV", "AM:STAT 1", "SUM:STAT 1"])
def test_generator_play_ignores_inherited_state(serve, visa, setting):
    virtual = serve("33500b", None)
    instrument, client = virtual.instruments["generator"], visa(virtual.resource)
    expected_v = VIBRATION["shake"].values * 0.01

    for _ in range(2):
        with hil.connect(virtual.resource) as generator:
            generator.play(VIBRATION, "shake", volts_per_unit=0.01, load_ohm=50)
            assert instrument.get_waveform(1, 50).values == pytest.approx(expected_v, abs=1e-4)
            assert client.query(f"{setting};:SYST:ERR?").startswith("+0")
            assert instrument.get_waveform(1, 50).values != pytest.approx(expected_v, abs=0.01)
