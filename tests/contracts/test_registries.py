"""What evrig assumes of every registered machine, monitor, method, format and driver."""

import inspect
import json
import pickle
import warnings
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import hil
import recordings
from diagnosis import METHODS, MachineMonitor, MethodPipeline, diagnose, monitor_for
from diagnosis.monitor import MONITORS
from hil import devices
from hil.device_config import InstrumentConfig
from recordings import Fault, InputError, Nameplate, Recording, Replay, Sampled, faults_of, label_of
from recordings.formats import FORMATS, detect_format
from recordings.machines import MACHINE_TYPES, get_diagnosed_kinds
from simulator import MACHINES, SENSOR_FAULTS

DURATION_S = 4.0
PARAMETERS = {"vehicle": {"cycle_start_s": 1200}}  # its default cycle begins at standstill
WRITABLE_FORMATS = [name for name, entry in FORMATS.items() if entry.save]
SIMULATED_MONITORS = [name for name in MONITORS if name in MACHINES]


@cache
def simulate_healthy(machine):
    return MACHINES[machine](PARAMETERS.get(machine), seed=5).read(DURATION_S)


def get_values(channel):
    return channel.values if isinstance(channel, Sampled) else channel.times_s


@pytest.mark.parametrize("machine", MACHINE_TYPES)
def test_machine_labels_round_trip(machine):
    faults = [
        Fault(name, cylinder)
        for name, kind in MACHINE_TYPES[machine].fault_kinds.items()
        for cylinder in ([None, 2] if kind.has_cylinder else [None])
    ]
    for subset in [faults, *([fault] for fault in faults)]:
        assert set(faults_of(label_of(subset))) == set(subset)


@pytest.mark.parametrize("machine", MACHINE_TYPES)
def test_machine_section_is_optional_and_identifiable(machine):
    section = MACHINE_TYPES[machine].nameplate_section
    assert Nameplate().get_section(section) == section()
    assert section.IDENTIFYING_KEYS
    assert {*section.IDENTIFYING_KEYS, *section.CHANNEL_KEYS} <= section.model_fields.keys()


@pytest.mark.parametrize("machine", MACHINES)
def test_machine_declares_its_faults_and_channels(machine):
    bench_class = MACHINES[machine]
    assert machine == bench_class.MACHINE
    assert {*bench_class.DEFAULT, *bench_class.WIRED} <= bench_class.CHANNELS.keys()
    kinds = bench_class.FAULTS.keys() - SENSOR_FAULTS.keys()
    assert kinds <= MACHINE_TYPES[machine].fault_kinds.keys()


@pytest.mark.parametrize("machine", MACHINES)
def test_machine_accepts_only_its_capabilities(machine):
    bench = MACHINES[machine]()
    bench.check({}, bench.capabilities.switchable_faults)
    for name, (minimum, maximum) in bench.capabilities.setpoint_ranges.items():
        with pytest.raises(InputError, match=name):
            bench.check({name: maximum + 2 * (maximum - minimum)})
    with pytest.raises(InputError, match="absent"):
        bench.inject({"kind": "absent"})


@pytest.mark.parametrize("machine", MACHINES)
def test_machine_samples_depend_on_seed_but_not_on_block_size(machine):
    expected = MACHINES[machine](seed=5).read(0.5)
    actual = recordings.join(MACHINES[machine](seed=5).blocks(0.037, 0.5))
    for name, channel in expected.channels.items():
        np.testing.assert_array_equal(get_values(actual[name]), get_values(channel))
    name = MACHINES[machine].DEFAULT[0]
    other = MACHINES[machine](seed=6).read(0.5)
    assert not np.array_equal(get_values(other[name]), get_values(expected[name]))


@pytest.mark.parametrize("machine", MACHINES)
def test_machine_nameplate_survives_file_and_pickle(machine, tmp_path):
    recording = simulate_healthy(machine).between(0, 0.1)
    recordings.write(recording, tmp_path / "a.nc")
    nameplate = recordings.read(tmp_path / "a.nc").nameplate
    assert nameplate == recording.nameplate == pickle.loads(pickle.dumps(nameplate))
    assert (nameplate.machine, recording.truth.label) == (machine, "healthy")


@pytest.mark.parametrize("machine", MONITORS)
def test_monitor_belongs_to_machine_with_diagnosed_faults(machine):
    assert issubclass(MONITORS[machine], MachineMonitor)
    assert get_diagnosed_kinds(machine)


@pytest.mark.parametrize("machine", SIMULATED_MONITORS)
def test_monitor_passes_healthy_machine_for_any_block_size(machine):
    recording = simulate_healthy(machine).blind()
    monitor = monitor_for(recording.nameplate)
    assert monitor.verdict().verdict == "undecided"
    for block in Replay(recording).blocks(0.13):
        monitor.feed(block)
    verdict = diagnose(recording)
    assert monitor.verdict().label == verdict.label == "healthy"
    assert json.loads(json.dumps(verdict.as_json(), allow_nan=False))["reason"]


@pytest.mark.parametrize("machine", SIMULATED_MONITORS)
@pytest.mark.parametrize("value", [0.0, np.nan])
def test_monitor_is_undecided_when_sensors_are_dead(machine, value):
    recording = simulate_healthy(machine).blind()
    channels = {
        name: replace(channel, values=np.full(len(channel), value))
        if isinstance(channel, Sampled)
        else recordings.Edges([])
        for name, channel in recording.channels.items()
    }
    assert diagnose(replace(recording, channels=channels)).verdict == "undecided"


@pytest.mark.parametrize("method", METHODS)
def test_method_extracts_features_from_its_machine(method):
    pipeline = METHODS[method]
    assert isinstance(pipeline, MethodPipeline)
    windows = pipeline.extract_windows(simulate_healthy(pipeline.machine).blind())
    assert len(windows) > 0
    for features in windows.inputs.values():
        assert len(features) == len(windows)


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize(
    "data", [b"\x00\xff\x13\x07" * 300, b"no recording\n"], ids=["binary", "text"]
)
def test_format_rejects_invalid_file_with_input_error(name, data, tmp_path):
    assert FORMATS[name].signature or FORMATS[name].suffixes
    for suffix in FORMATS[name].suffixes or [".dat"]:
        (path := tmp_path / f"invalid{suffix}").write_bytes(data)
        with pytest.raises(InputError, match=path.name):
            recordings.read(path)


@pytest.mark.parametrize("name", WRITABLE_FORMATS)
def test_format_reads_and_streams_what_it_wrote(name, tmp_path):
    values = np.random.default_rng(0).normal(size=5000).astype(np.float32)
    path = tmp_path / f"a{FORMATS[name].suffixes[0]}"
    with warnings.catch_warnings(action="ignore", category=recordings.FormatWarning):
        recordings.write(Recording({"pressure": Sampled(values, 2000, "kPa")}), path)
    assert detect_format(path) is FORMATS[name]
    with recordings.stream(path) as source:
        streamed = recordings.join(source.blocks(0.3))
    for channel in (recordings.read(path)["pressure"], streamed["pressure"]):
        assert (channel.rate_hz, channel.unit) == (2000, "kPa")
        np.testing.assert_allclose(channel.values, values, rtol=1e-6)


@pytest.mark.parametrize("name", devices.DRIVERS)
def test_driver_implements_a_capability(name):
    driver_class = devices.DRIVERS[name]
    assert issubclass(driver_class, devices.InputDriver | devices.OutputDriver)
    assert not inspect.isabstract(driver_class)
    assert issubclass(driver_class.config_model, InstrumentConfig)


@pytest.mark.parametrize("name", devices.DRIVERS)
def test_driver_rejects_unknown_key_without_connecting(name, write_text_file):
    path = write_text_file(f'instruments.a = {{ driver = "{name}", absent_key = 1 }}')
    with pytest.raises(InputError, match="absent_key"):
        hil.open_bench(path)
