import numpy as np
import pytest

import hil
import recordings
from recordings import join

parametrize_scopes = pytest.mark.parametrize("scope", ["ds1000z", "infiniivision"])
CODE_V = 5 / 25


def insert_keys(keys):
    return lambda text: text.replace("rate_hz", keys + "\nrate_hz")


@parametrize_scopes
@pytest.mark.parametrize("bare", [False, True])
def test_scope_capture_is_one_record_without_gaps(serve, machine, tmp_path, scope, bare):
    virtual = serve(scope)
    actual = recordings.read(
        hil.record(virtual.resource if bare else virtual.file, 1.5, tmp_path / "a.nc")
    )
    clock = actual["ch1" if bare else "clock"]
    assert (actual.seconds, actual.marks) == (pytest.approx(1.5), ())
    assert np.abs(clock.values - machine.compute_clock_v(clock.times_s)).max() <= 0.55 * CODE_V


@parametrize_scopes
def test_scope_compensates_front_panel_offset(serve, visa, scope):
    virtual = serve(scope)
    assert visa(virtual.resource).query(":CHAN2:OFFS 0.4;*OPC?") == "1"
    with hil.open_bench(virtual.resource, rate_hz=1000) as bench:
        assert bench.read(0.5)["ch2"].values == pytest.approx(1.0, abs=0.011)


@parametrize_scopes
def test_scope_marks_dead_time_as_gap(serve, scope):
    virtual = serve(scope, fast=False, edit=insert_keys("record_s = 0.05"))
    with hil.open_bench(virtual.file) as bench:
        actual = join(bench.blocks(0.1, 0.3))
    clock = actual["clock"]
    lost_s = sum(mark.stop_s - mark.start_s for mark in actual.marks if mark.kind == "gap")
    assert np.isnan(clock.values).sum() == round(lost_s * clock.rate_hz) > 0
    assert np.isfinite(clock.between(0, 0.05).values).all()


@parametrize_scopes
@pytest.mark.parametrize("falling", ["true", "false"])
def test_scope_centres_trigger_in_record(serve, scope, falling):
    keys = f"record_s = 0.12\ntrigger = {{ input = 1, level_v = 4, falling = {falling} }}"
    virtual = serve(scope, edit=insert_keys(keys))
    with hil.open_bench(virtual.file) as bench:
        clock = bench.read(0.1)["clock"]
    middle = round(virtual.instruments["scope"].screen_s / 2 * clock.rate_hz)
    assert clock.values[middle] == pytest.approx(4, abs=CODE_V)
    assert (clock.values[middle + 100] < 4) == (falling == "true")


@parametrize_scopes
def test_scope_reports_trigger_timeout(serve, scope):
    virtual = serve(
        scope, edit=insert_keys("record_s = 0.01\ntrigger = { input = 1, level_v = 9 }")
    )
    with (
        hil.open_bench(virtual.file, timeout_s=0.5) as bench,
        pytest.raises(hil.InstrumentError, match="no trigger"),
    ):
        bench.read(0.01)


@parametrize_scopes
def test_scope_marks_clipped_samples(serve, scope):
    virtual = serve(scope, edit=lambda text: text.replace("range_v = 20.0", "range_v = 4"))
    with hil.open_bench(virtual.file) as bench:
        assert {(mark.kind, mark.channel) for mark in bench.read(0.5).marks} == {
            ("clipped", "clock")
        }


def test_ds1000z_tolerates_firmware_quirks(serve, machine):
    virtual = serve("ds1000z")
    scope = virtual.instruments["scope"]
    scope.counts_screen_in_raw, scope.stale_polls = True, 3
    scope.get_x_step = lambda: "0.000000"
    with hil.open_bench(virtual.file, rate_hz=250_000) as bench:
        clock = bench.read(1.2)["clock"]
    assert len(clock) == 300_000
    assert np.abs(clock.values - machine.compute_clock_v(clock.times_s)).max() <= 0.55 * CODE_V


@parametrize_scopes
@pytest.mark.parametrize("response", [b"#9000000000\n", b"#14abcd\n"])
def test_scope_rejects_short_block(serve, scope, response):
    virtual = serve(scope)
    virtual.garbage(data=response, on="DATA?")
    with hil.open_bench(virtual.file) as bench, pytest.raises(hil.InstrumentError, match="it sent"):
        bench.read(0.1)


@parametrize_scopes
def test_scope_discard_record_turns_unread_samples_into_gap(serve, machine, scope):
    with hil.connect(serve(scope).resource) as driver:
        assert (driver.is_continuous, driver.is_real_time) == (False, False)
        driver.config = driver.config.model_copy(update={"rate_hz": 2500})
        driver.configure_inputs({})
        driver.start_acquisition(1)
        assert driver.read(0.2)["ch2"].values == pytest.approx(1, abs=0.02)
        machine.set(rpm=1200)
        driver.discard_record()
        speed = join(driver.read(0.1) for _ in range(20))["ch2"].values
    assert np.isnan(speed[0])
    assert speed[np.isfinite(speed)][100:] == pytest.approx(1.2, abs=0.03)


@parametrize_scopes
def test_scope_overrides_inherited_modes_and_keeps_probe_unit(serve, visa, scope):
    virtual = serve(scope)
    settings = ":TIM:MODE ROLL;:TRIG:MODE PATT;:CHAN2:UNIT AMP;*OPC?"
    assert visa(virtual.resource).query(settings) == "1"
    virtual.file.write_text(
        f'[instruments.scope]\nresource = "{virtual.resource}"\nrate_hz = 10000\n'
        "trigger = { input = 1, level_v = 4 }"
    )
    with hil.open_bench(virtual.file) as bench:
        assert [channel.unit for channel in bench.read(0.1).channels.values()] == ["V", "A", "V"]


def test_ds1000z_detects_ignored_memory_depth(serve):
    virtual = serve("ds1000z")
    virtual.instruments["scope"].set_depth = lambda depth: None
    with hil.open_bench(virtual.file) as bench, pytest.raises(hil.InstrumentError, match="AUTO"):
        bench.read(0.1)


@pytest.mark.parametrize("model", ["DSO-X 2022A", "DSO6054A"])
def test_infiniivision_repeats_query_when_preamble_is_short(serve, machine, model):
    virtual = serve("infiniivision", edit=lambda text: text.split("[channels.cut]")[0])
    virtual.instruments["scope"].model = model
    virtual.garbage(data=b"+0\n", on="PRE")
    with hil.open_bench(virtual.file) as bench:
        clock = bench.read(0.5)["clock"]
    assert np.abs(clock.values - machine.compute_clock_v(clock.times_s)).max() <= 0.55 * CODE_V
