import time

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import hil
import recordings
from recordings import Edges, InputError, Nameplate, Recording, Sampled, join

HALF_CODE_V = 10 / 65536 * 1.0001


def create_constant_recording(volts, seconds=1.0, rate_hz=1000):
    return Recording({"x": Sampled(np.full(round(seconds * rate_hz), volts), rate_hz, "V")})


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=10)
@given(lengths_s=st.lists(st.floats(0, 0.3), min_size=1, max_size=6))
def test_daq_read_joins_blocks_of_any_length(serve, machine, lengths_s):
    with hil.open_bench(serve(source=type(machine)()).file) as bench:
        joined = join(bench.read(seconds) for seconds in [*lengths_s, 0.01])
    clock = joined["clock"]
    assert joined.span_s == pytest.approx((0, sum(lengths_s) + 0.01), abs=1e-6)
    assert abs(len(clock) - joined.seconds * 12_800) <= 1
    assert np.abs(clock.values - machine.compute_clock_v(clock.times_s)).max() <= HALF_CODE_V
    assert joined.marks == ()


@pytest.mark.parametrize(("polarity", "volts"), [("BIP", 3.8965), ("UNIP", 6.9482)])
def test_daq_codes_match_user_guide_example(serve, visa, polarity, volts):
    virtual = serve(source=create_constant_recording(volts))
    daq = visa(virtual.resource)
    daq.write(f"*RST;ROUT:CHAN:POL {polarity},(@101);:WAV:POIN 1;:RUN;WAV:DATA?")
    assert daq.read_bytes(12) == b"#800000002\xe0\x31"
    keys = f"input = 101\nunipolar = {str(polarity == 'UNIP').lower()}"
    virtual.file.write_text(virtual.bench_toml().replace("input = 1", keys))
    with hil.open_bench(virtual.file) as bench:
        assert bench.read(0.1)["x"].values[50:] == pytest.approx(volts, abs=2e-4)


@pytest.mark.parametrize("ending", [b"", b"\n", b"\r\n"])
@pytest.mark.parametrize("maker", ["Keysight Technologies", "AGILENT TECHNOLOGIES"])
def test_daq_accepts_response_variants(serve, ending, maker):
    virtual = serve(
        source=create_constant_recording(0x0A0A * 10 / 32768)
    )  # every byte is a line feed
    virtual.instruments["daq"].block_ending = ending
    virtual.instruments["daq"].IDENTITY = maker + ", {}, TW1, 1.0"
    with hil.open_bench(virtual.file) as bench:
        assert np.all(bench.read(0.5)["x"].values * 3276.8 == pytest.approx(0x0A0A))


@pytest.mark.parametrize("rate_hz", [1000, 11_111, 51_200])
@pytest.mark.parametrize("instrument", ["daq", "u2300a"])
def test_daq_times_include_multiplexer_skew_when_resampled(serve, instrument, rate_hz):
    times_s = np.arange(12_800) / 12_800
    above_nyquist = np.sin(2 * np.pi * 900 * times_s) * (rate_hz == 1000)
    tone = Sampled(5 * np.sin(2 * np.pi * 300 * times_s) + above_nyquist, 12_800, "V")
    virtual = serve(instrument, Recording({"a": tone, "b": tone}))
    with hil.open_bench(virtual.file, rate_hz=rate_hz) as bench:
        actual = bench.read(0.8).between(0.05, 0.8)
    for channel in actual.channels.values():
        assert channel.rate_hz == rate_hz
        assert channel.values == pytest.approx(5 * np.sin(600 * np.pi * channel.times_s), abs=1e-3)


def test_virtual_daq_preserves_edge_times(serve):
    edges_s = np.cumsum(np.random.default_rng(0).uniform(4e-4, 6e-4, 500))
    with hil.open_bench(
        serve(source=Recording({"crank": Edges(edges_s)}, span_s=(0, 1))).file
    ) as b:
        volts = b.read(0.4)["crank"].values - 2.5
    index = np.flatnonzero((volts[:-1] < 0) & (volts[1:] >= 0))
    measured_s = (index + volts[index] / (volts[index] - volts[index + 1])) / 200_000
    assert measured_s == pytest.approx(edges_s, abs=5e-9)


def test_virtual_daq_serves_nameplate_channels_first(serve):
    channel = Sampled(np.linspace(-900, 900, 1000), 1000, "N")
    names = ["a", "b", "c", "d", 'drive "end"', "µ tacho"]
    source = Recording(dict.fromkeys(names, channel), Nameplate(channel=names[4], tacho=names[5]))
    with hil.open_bench(serve(source=source).file) as bench:
        assert bench.channel_names == (*names[4:], "a", "b")
        actual = bench.read(1)
    assert actual["a"].unit == "N"
    assert actual["a"].values == pytest.approx(channel.values, abs=0.04)
    assert actual.nameplate == source.nameplate


def test_record_ends_at_last_sample_of_source(serve, tmp_path):
    virtual = serve(source=create_constant_recording(1.0, seconds=0.537))
    with pytest.warns(UserWarning, match="ended after 0.537 of 2 s"):
        actual = recordings.read(hil.record(virtual.file, 2, tmp_path / "a.nc"))
    assert (len(actual["x"]), actual.marks) == (537, ())
    with pytest.raises(hil.InstrumentError, match="has ended"):
        hil.record(virtual.file, 2, tmp_path / "b.nc")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.nc", "bench.toml"]


def test_record_stores_all_inputs_when_resource_is_bare(serve, tmp_path):
    actual = recordings.read(hil.record(serve().resource, 0.3, tmp_path / "a.nc"))
    assert list(actual.channels) == ["ch1", "ch2", "ch3", "ch4"]
    settings = actual.provenance["instruments"]["instrument"]
    assert (settings["rate_hz"], settings["range_v"]["ch2"]) == (12_800, 10)
    assert "U2542A" in settings["idn"]


def test_daq_uses_rate_and_range_read_back(serve):
    virtual = serve(source=create_constant_recording(2.0))
    virtual.garbage(data=b"+1.001E+03\n", on="SRAT?")
    virtual.garbage(data=b"5\n", on="RANG?")
    with hil.open_bench(virtual.file) as bench:
        actual = bench.read(0.1)["x"]
    assert (actual.rate_hz, actual.values[0]) == (1001, pytest.approx(1.0, abs=1e-3))


def test_daq_marks_clipped_samples(serve):
    values = np.ones(1000)
    values[200:210], values[700:720] = 3.0, np.nan
    virtual = serve(source=Recording({"x": Sampled(values, 1000, "V")}))
    virtual.file.write_text(virtual.bench_toml().replace("range_v = 10", "range_v = 2"))
    with hil.open_bench(virtual.file) as bench:
        assert bench.read(1).marks == (
            ("clipped", pytest.approx(0.2), pytest.approx(0.21), "x"),
            ("clipped", pytest.approx(0.7), pytest.approx(0.72), "x"),
        )


def test_daq_marks_overflow_as_gap_in_real_time(serve, machine):
    virtual = serve(fast=False)
    with hil.open_bench(virtual.file) as bench:
        before = bench.read(0.1)
        virtual.instruments["daq"].buffer_samples = 3 * 6400
        time.sleep(0.7)
        joined = join([before, bench.read(0.1)])
        virtual.instruments["daq"].buffer_samples = 4_000_000
        while not np.isfinite(joined["clock"].values[-1000:]).all():
            joined = join([joined, bench.read(0.1)])
    ((kind, start_s, stop_s, _),) = joined.marks
    assert (kind, start_s) == ("gap", 0.1)
    assert stop_s > 0.79
    clock = joined["clock"]
    assert np.array_equal(np.isnan(clock.values), (clock.times_s >= 0.1) & (clock.times_s < stop_s))
    assert machine.now_s == pytest.approx(joined.stop_s, abs=0.3)


def test_daq_marks_forced_overflow_as_gap(serve, machine):
    virtual = serve()
    with hil.open_bench(virtual.file) as bench:
        before = bench.read(10)
        virtual.overflow()
        after = bench.read(0.3)
    assert (before.marks, after.marks) == ((), (("gap", 10, pytest.approx(10.1), None),))
    clock = after.between(10.1, 11)["clock"]
    assert np.abs(clock.values - machine.compute_clock_v(clock.times_s)).max() <= HALF_CODE_V


def test_daq_configure_recovers_from_killed_run(serve, visa):
    virtual = serve()
    assert visa(virtual.resource).query("RUN;NONSENSE;*OPC?") == "1"
    with hil.open_bench(virtual.file) as bench:
        assert bench.read(0.1).seconds == 0.1


@pytest.mark.parametrize(
    ("instrument", "rate_hz", "cause"),
    [("daq", 6e5, "3 to 500,000 S/s"), ("u2300a", 2e5, "3 to 166,666"), ("daq", -1, "rate_hz")],
)
def test_daq_rejects_unavailable_rate(serve, instrument, rate_hz, cause):
    with (
        pytest.raises(InputError, match=cause),
        hil.open_bench(serve(instrument).file, rate_hz=rate_hz),
    ):
        pass
