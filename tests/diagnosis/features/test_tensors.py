from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from diagnosis.features.tensors import (
    PAPER_CHANNELS,
    engine_cycles,
    engine_tensors,
    normalise_tensors,
)
from recordings import Edges, InputError, Mark
from simulator import Engine


@pytest.fixture(scope="module")
def recording():
    channels = [*PAPER_CHANNELS, "crank", "cam", "crank_angle"]
    with Engine({"rpm": 2400}, seed=1, channels=channels) as engine:
        engine.inject({"kind": "misfire", "cylinder": 3})
        return engine.read(2.0)


def replace_channels(recording, **channels):
    return replace(recording, channels={**recording.channels, **channels})


def test_engine_tensors_have_published_shape(recording):
    (tensor,) = engine_tensors(recording)
    assert tensor.shape == (4, 501, 31)
    np.testing.assert_allclose(np.square(tensor).sum(axis=(1, 2)), 1 / 4)


def test_engine_cycles_match_simulated_crank_angle(recording):
    angles_deg = np.degrees(engine_cycles(recording, ["crank_angle"]).values[:, 0])
    assert np.abs(angles_deg - np.linspace(0, 720, 501))[:, 3:-3].max() < 2


def test_engine_cycles_derive_speed_and_acceleration_from_teeth(recording):
    names = ["crank_speed", "tooth_speed", "crank_acceleration", "tooth_acceleration"]
    half_order = np.fft.rfft(engine_cycles(recording, names).values[1:-1, :, :-1])[..., 1].mean(
        axis=0
    )
    np.testing.assert_allclose(half_order[1::2], half_order[::2], rtol=0.05)


@pytest.mark.parametrize("corruption", ["nan", "mark", "teeth"])
def test_engine_cycles_exclude_invalid_interval(recording, corruption):
    if corruption == "nan":
        force = recording["piston_force"]
        values = np.where(abs(force.times_s - 1) < 0.005, np.nan, force.values)
        recording = replace_channels(recording, piston_force=replace(force, values=values))
    elif corruption == "mark":
        recording = replace(recording, marks=(Mark("clipped", 0.995, 1.005, "bearing_force"),))
    else:
        teeth_s = recording["crank"].times_s
        recording = replace_channels(recording, crank=Edges(teeth_s[abs(teeth_s - 1) > 0.07]))
    cycles = engine_cycles(recording)
    first, last = cycles.runs(5)[:, [0, -1]].T
    assert len(first) >= 5
    assert ((cycles.stops_s[last] < 0.996) | (cycles.starts_s[first] > 1.004)).all()
    assert np.isfinite(cycles.tensors(5)).all()
    assert engine_tensors(recording).shape == (0, 4, 501, 31)


def test_engine_cycles_reject_recording_without_cam(recording):
    nameplate = recording.nameplate.model_copy(update={"cam": None})
    with pytest.raises(InputError, match="cam"):
        engine_cycles(
            replace(recording, channels={"crank": recording["crank"]}, nameplate=nameplate)
        )


@given(st.floats(1e-3, 1e6), st.floats(-1e3, 1e3))
def test_normalise_tensors_removes_channel_gain_and_offset(gain, offset):
    tensors = np.random.default_rng(0).normal(size=(2, 3, 7, 4))
    tensors[:, 2] = 0.1
    changed = tensors.copy()
    changed[:, 0] = gain * changed[:, 0] + offset
    actual = normalise_tensors(changed)
    np.testing.assert_allclose(actual, normalise_tensors(tensors), atol=1e-8)
    np.testing.assert_allclose(np.square(actual).sum(axis=(2, 3)), [[0.5, 0.5, 0]] * 2)
