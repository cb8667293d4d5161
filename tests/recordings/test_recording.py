"""Recording, Replay, labels, nameplates and settings."""

from contextlib import ExitStack
from itertools import pairwise, starmap

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recordings import (
    Fault,
    FaultSpan,
    InputError,
    LazyArray,
    Mark,
    Nameplate,
    Recording,
    Replay,
    Sampled,
    Truth,
    faults_of,
    join,
    label_of,
)
from recordings.spool import ArraySpool


@given(
    boundaries_s=st.lists(st.floats(1.9, 2.3) | st.integers(2000, 2200).map(lambda ms: ms / 1000))
)
def test_join_restores_recording_from_any_segments(everything, assert_same, boundaries_s):
    ends = [1.0, *sorted(boundaries_s), 3.0]
    assert_same(join(starmap(everything.between, pairwise(ends))), everything)


@given(
    rate_hz=st.sampled_from([3.0, 1000.0, 12_800.0, 44_100.0]),
    start_s=st.sampled_from([0.0, -0.37, 3600.1]),
    samples_per_block=st.floats(0.4, 300) | st.integers(1, 300),
)
def test_replay_yields_each_sample_once_at_its_time(rate_hz, start_s, samples_per_block):
    recording = Recording({"x": Sampled(np.arange(200.0), rate_hz, start_s=start_s)})
    blocks = [block["x"] for block in Replay(recording).blocks(samples_per_block / rate_hz)]
    assert np.concatenate([block.values for block in blocks]).tolist() == list(range(200))
    for block in blocks:
        np.testing.assert_allclose(block.times_s, start_s + block.values / rate_hz, atol=1e-9)


def test_blocks_stop_at_requested_duration(everything):
    blocks = list(Replay(everything).blocks(0.03, seconds=0.1))
    assert [len(block["vibration"]) for block in blocks] == [30, 30, 30, 10]


def test_between_keeps_only_overlapping_marks_and_faults(everything):
    late = everything.between(2.09, 9)
    assert ([mark.kind for mark in late.marks], late.truth.spans) == (["gap"], ())
    assert late.stop_s == 2.2


def test_blind_removes_truth_and_provenance(everything):
    blind = everything.blind()
    assert (blind.truth, dict(blind.provenance)) == (None, {})
    assert blind.nameplate == everything.nameplate


def test_described_applies_sensitivity_once_and_only_to_volts(everything):
    nameplate = Nameplate(sensitivities={"x": {"volts_per_unit": 0.1, "unit": "g"}})
    described = Recording({"x": Sampled(np.array([50.0]), 1, "mV")}).described(nameplate)
    assert described.described(nameplate)["x"].values == pytest.approx([0.5])
    with pytest.raises(InputError, match="needs volts"):
        Recording({"x": everything["vibration"]}).described(nameplate)


@pytest.mark.parametrize(("values", "rate_hz"), [([[1.0]], 1), ([1j], 1), ([1], 0), ([1], np.nan)])
def test_sampled_rejects_invalid_values_or_rate(values, rate_hz):
    with pytest.raises(InputError):
        Sampled(np.array(values), rate_hz)


KINDS = st.sampled_from(["outer", "inner", "ball", "cage"])


@given(
    st.sets(
        st.builds(Fault, KINDS, st.none())
        | st.builds(Fault, st.just("misfire"), st.integers(1, 16))
    )
)
def test_labels_round_trip(faults):
    assert set(faults_of(label_of(faults))) == faults


def test_faults_of_returns_one_kind_when_label_is_unknown():
    assert faults_of("outer+unbalance") == (Fault("outer+unbalance"),)


def test_updated_drops_orders_when_bearing_is_set():
    nameplate = Nameplate(orders={"bpfo": 9}, rpm=5).updated(Nameplate(bearing="6205"))
    assert (nameplate.fault_orders.bpfo, nameplate.rpm) == (pytest.approx(3.5848, abs=1e-4), 5)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
def test_nameplate_load_accepts_notepad_encodings(tmp_path, encoding):
    text = '[sensitivities.x]\r\nvolts_per_unit = 0.01\r\nunit = "m/s²"\r\n'
    (tmp_path / "rig.toml").write_bytes(text.encode(encoding))
    assert Nameplate.load(tmp_path / "rig.toml").sensitivities["x"].unit == "m/s²"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("rmp = 5", "unknown key 'rmp'; did you mean 'rpm'?"),
        ("rpm = -5", "rpm: should be greater than 0, got -5"),
        ("rpm = nan", "rpm: should be"),
        ("\nrpm = 1,5", "line 2"),
        ("[bearing]\nelements = 9", "bearing.element_mm: is required"),
        ("a = " + "[" * 5000, "not valid TOML"),
        ("#" * (2 << 20), "exceeds the limit"),
        ("\0\1\2", "not a text file"),
    ],
    ids=lambda value: value[:20],
)
def test_nameplate_load_error_names_file_key_and_cause(tmp_path, text, cause):
    (tmp_path / "rig.toml").write_text(text)
    with pytest.raises(InputError, match=r"rig\.toml: ") as error:
        Nameplate.load(tmp_path / "rig.toml")
    assert cause in str(error.value)


def test_recording_iterates_over_channel_names(everything):
    assert list(everything) == ["vibration", "1 / slow", "level", "tacho", "cam"]
    assert "vibration" in everything
    assert "vibraton" not in everything


@given(start=st.integers(-12, 12) | st.none(), stop=st.integers(-12, 12) | st.none())
def test_lazy_array_slices_like_ndarray(start, stop):
    lazy, expected = LazyArray(10, np.arange) * 2, np.arange(10) * 2
    assert lazy[start:stop].tolist() == expected[start:stop].tolist()
    assert (lazy[-1], np.asarray(lazy).tolist()) == (18, expected.tolist())


@given(sizes=st.lists(st.integers(0, 9)), start=st.integers(0, 40), stop=st.integers(0, 40))
def test_array_spools_keep_interleaved_chunks_apart(sizes, start, stop):
    expected = np.arange(sum(sizes))
    with ExitStack() as stack:
        singles, doubles = (
            ArraySpool.from_stack(stack, np.float32),
            ArraySpool.from_stack(stack, np.float64),
        )
        for chunk in np.split(expected, np.cumsum(sizes, dtype=int)):
            singles.append(chunk)
            doubles.append(-chunk)
        assert singles.to_array()[start:stop].tolist() == expected[start:stop].tolist()
        assert doubles.to_array()[start:stop].tolist() == (-expected)[start:stop].tolist()


@given(steps=st.lists(st.tuples(st.integers(-30, 30) | st.just(0), st.integers(0, 30))))
def test_read_ahead_returns_same_slices(steps):
    values, stop = np.arange(200.0), 0
    buffered = LazyArray(values.size, lambda a, b: values[a:b].copy()).read_ahead(40)
    for jump, size in steps:
        start = min(max(stop + jump, 0), values.size)
        part = buffered[start : (stop := min(start + size, values.size))]
        assert part.tolist() == values[start:stop].tolist()
        part[:] = -1


def test_replay_gives_each_block_its_marks_and_fault_spans():
    spans = tuple(FaultSpan(Fault("outer"), start_s, start_s * 1.5) for start_s in range(1, 50, 3))
    marks = (Mark("gap", 9.9, 31.0), Mark("clipped", 44.0, 44.1))
    recording = Recording({"a": Sampled(np.zeros(500), 10)}, marks=marks, truth=Truth("x", spans))
    for block in Replay(recording).blocks(0.7):
        expected = recording.between(block.start_s, block.stop_s)
        assert (block.marks, block.truth) == (expected.marks, expected.truth)


@pytest.mark.parametrize(("block_s", "block_count"), [(0.1, 80), (0.3, 27), (1 / 3, 3000)])
def test_replay_ends_without_empty_block(block_s, block_count):
    block_size = round(block_s * 1200)
    recording = Recording({"x": Sampled(np.zeros(block_size * block_count), 1200)})
    sizes = [len(block["x"]) for block in Replay(recording).blocks(block_s)]
    assert sizes == [block_size] * block_count
