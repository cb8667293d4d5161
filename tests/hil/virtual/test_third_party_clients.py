"""Third-party clients, as an independent check of the virtual instruments."""

import numpy as np
import pytest

TERMINATIONS = {"read_termination": "\n", "write_termination": "\n", "visa_library": "@py"}
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")


def assert_matches_clock(machine, times_s, volts, code_v):
    """The record may start at any time, so fit its phase; amplitude, rate and offset must hold."""
    phasor = np.exp(2j * np.pi * 7.3 * np.asarray(times_s))
    (sine, cosine), *_ = np.linalg.lstsq(np.stack([phasor.imag, phasor.real], 1), volts)
    start_s = np.arctan2(cosine, sine) / (2 * np.pi * 7.3)
    assert (
        np.abs(volts - machine.compute_clock_v(start_s + np.asarray(times_s))).max() <= 0.6 * code_v
    )


def test_virtual_generator_accepts_pymeasure_upload(serve):
    from pymeasure.instruments.agilent import Agilent33500

    virtual = serve("33500b", None)
    generator = Agilent33500(virtual.resource, **TERMINATIONS)
    codes = [-32767, 0, 32767, 100, -100, 16384, 0, 5]
    channel = generator.ch_2
    channel.output_load = "INF"
    channel.data_volatile_clear()
    channel.data_arb("teeth", codes, data_format="DAC")
    channel.arb_file, channel.shape, channel.arb_filter = "teeth", "ARB", "OFF"
    channel.arb_srate, channel.amplitude, channel.offset = 51_200, 4, 1
    channel.output = True
    assert (channel.voltage_high, channel.voltage_low, channel.output) == (3, -1, True)
    assert generator.check_errors() == []
    played = virtual.instruments["generator"].get_waveform(2)
    assert played.rate_hz == 51_200
    assert played.values == pytest.approx(1 + 2 * np.array(codes) / 32767)
    generator.adapter.close()


def test_virtual_infiniivision_serves_pymeasure(serve, machine):
    from pymeasure.instruments.keysight import KeysightDSOX1102G

    scope = KeysightDSOX1102G(serve("infiniivision").resource, **TERMINATIONS)
    scope.timebase_range, scope.ch1.range, scope.ch1.offset = 0.5, 16, 1
    scope.digitize("channel1")
    volts, preamble = scope.download_data("channel1", points=1000)
    assert (preamble["points"], preamble["xorigin"]) == (1000, -0.25)
    assert_matches_clock(machine, np.arange(1000) * preamble["xincrement"], volts, 2 / 25)
    assert scope.check_errors() == []
    scope.adapter.close()


@pytest.mark.parametrize("data_format", ["WORD", "BYTE", "ASCii"])
def test_virtual_infiniivision_serves_keyoscacquire(serve, machine, monkeypatch, data_format):
    from keyoscacquire import Oscilloscope

    monkeypatch.setenv("PYVISA_LIBRARY", "@py")
    with Oscilloscope(address=serve("infiniivision").resource, verbose=False) as scope:
        scope.write(":TIM:RANG 0.5;:CHAN1:OFFS -2")
        scope.set_acquiring_options(wav_format=data_format, num_points=5000)
        times_s, volts, channels = scope.get_trace([1, 2])
        assert scope.get_error().startswith("+0")
    assert (channels, volts.shape) == ([1, 2], (5000, 2))
    assert volts[:, 1] == pytest.approx(1.0, abs=0.011)
    assert_matches_clock(machine, times_s[:, 0], volts[:, 0], 5 / 25)


@pytest.mark.parametrize(("mode", "points"), [("NORMal", 1200), ("RAW", 300_000)])
def test_virtual_ds1000z_serves_ds1054z(serve, visa, machine, mode, points):
    from ds1054z import DS1054Z

    transport = visa(serve("ds1000z").resource)

    class SocketClient(DS1054Z):
        """The client speaks only VXI-11; this carries the same bytes over the raw socket."""

        def open(self):
            raise AssertionError("VXI-11 must not be tried")

        def write_raw(self, command):
            transport.write_raw(command + b"\n")

        def read_raw(self, _=-1):
            if (response := transport.read_bytes(1)) == b"#":
                response += transport.read_bytes(10)
                return response + transport.read_bytes(int(response[2:]) + 1)
            return response + transport.read_raw()

    scope = SocketClient("127.0.0.1")
    assert scope.displayed_channels == ["CHAN1", "CHAN2", "CHAN3"]
    scope.timebase_scale, scope.memory_depth = 0.05, 300_000
    scope.set_channel_offset(1, 3.0)
    volts = np.array(scope.get_waveform_samples(1, mode=mode))
    assert len(volts) == points
    assert_matches_clock(machine, scope.waveform_time_values, volts, 5 / 25)
    assert scope.query(":SYST:ERR?") == '0,"No error"'
