import numpy as np
import pytest

from recordings import Edges, Fault, FaultSpan, Mark, Nameplate, Recording, Sampled, Truth


@pytest.fixture(scope="session")
def everything():
    """One of each thing that a recording can hold. data/version-1.nc is this: never change it."""
    ramp = np.arange(200)
    return Recording(
        {
            "vibration": Sampled((ramp % 7 / 8).astype(np.float32), 1000.0, "m/s²", 2.0),
            "1 / slow": Sampled(np.array([1.5, np.nan, -2.25, 1e-300]), 20.0, "°C", 2.0),
            "level": Sampled(np.array([0.0, 1, 0]), None, "", 2.01, np.array([2.01, 2.02, 2.15])),
            "tacho": Edges(np.array([2.0105, 2.0613, 2.1121, 2.163])),
            "cam": Edges(np.array([])),
        },
        Nameplate(bearing="6205", channel="vibration", tacho="tacho", rpm=1180),
        (Mark("gap", 2.05, 2.1, "1 / slow"), Mark("clipped", 2.0, 2.01)),
        {"source": "a test", "seeds": [1, 2]},
        Truth("misfire-2", (FaultSpan(Fault("misfire", 2), 2.03, 2.08),)),
        (2.0, 2.2),
    )


@pytest.fixture(scope="session")
def assert_same():
    def check(got, expected, *, header=True):
        assert list(got.channels) == list(expected.channels)
        for name, channel in expected.channels.items():
            other = got[name]
            assert type(other) is type(channel)
            if isinstance(channel, Sampled):
                assert (other.rate_hz, other.unit) == (channel.rate_hz, channel.unit)
                values = other.values.astype(channel.values.dtype)
                np.testing.assert_array_equal(values, channel.values)
                if channel.rate_hz is None and channel.stamps_s is None:
                    assert other.stamps_s is None
                    continue
            np.testing.assert_allclose(other.times_s, channel.times_s, rtol=1e-14, atol=1e-15)
        if header:
            assert got.nameplate.model_dump() == expected.nameplate.model_dump()
            assert (set(got.marks), got.truth) == (set(expected.marks), expected.truth)
            assert dict(got.provenance) == dict(expected.provenance)
            assert (got.start_s, got.stop_s) == pytest.approx((expected.start_s, expected.stop_s))

    return check
