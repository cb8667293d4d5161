import numpy as np
import pytest

from recordings import FormatWarning, InputError, describe, read


def write_lvm(path, rate_hz, segment_count=1, has_time=False):
    text = "LabVIEW Measurement\t\nWriter_Version\t2\n***End_of_Header***\t\n"
    for start in range(0, 640 * segment_count, 640):
        text += f"\t\nChannels\t1\t\nY_Unit_Label\tg\t\nX0\t{start / rate_hz:.16E}\t\n"
        text += (
            f"Delta_X\t{1 / rate_hz:.6f}\t\n***End_of_Header***\t\t\nX_Value\tHousing\tComment\n"
        )
        for n in range(start, start + 640):
            text += f"{n / rate_hz:.6f}" * has_time + f"\t{np.sin(n):.6f}\n"
    path.write_text(text)
    return path


@pytest.mark.parametrize("rate_hz", [6400, 25_600, 51_200, 256_000])
def test_read_accepts_rate_that_rounds_to_delta_x(tmp_path, rate_hz):
    (channel,) = describe(write_lvm(tmp_path / "a.lvm", rate_hz), rate_hz)["channels"]
    assert (channel["samples"], channel["rate_hz"]) == (640, rate_hz)


@pytest.mark.filterwarnings("ignore:.*Delta_X is rounded")
def test_read_rejects_rate_outside_rounding_of_delta_x(tmp_path):
    with pytest.raises(InputError, match=r"states 6410\.2.* not 6450"):
        read(write_lvm(tmp_path / "a.lvm", 6400), rate_hz=6450)


def test_read_warns_of_range_when_only_delta_x_gives_rate(tmp_path):
    with pytest.warns(FormatWarning, match="between 6390 and 6431 Hz"):
        assert read(write_lvm(tmp_path / "a.lvm", 6400))["Housing"].rate_hz == pytest.approx(
            1e6 / 156
        )


@pytest.mark.parametrize("rate_hz", [6400, 51_200, 270_000])
@pytest.mark.parametrize(("segment_count", "has_time"), [(3, False), (1, True), (3, True)])
def test_read_refines_rate_from_segments_or_time_column(tmp_path, rate_hz, segment_count, has_time):
    recording = read(write_lvm(tmp_path / "a.lvm", rate_hz, segment_count, has_time))
    assert recording["Housing"].rate_hz == pytest.approx(rate_hz, rel=3e-4 if has_time else 1e-9)
    assert (len(recording["Housing"]), recording.marks) == (640 * segment_count, ())


def test_read_gives_no_rate_when_delta_x_is_too_coarse(tmp_path):
    path = write_lvm(tmp_path / "a.lvm", 51_200)  # Delta_X says 50,000 Hz
    with pytest.warns(FormatWarning, match="between 48780 and 51282 Hz; it must be given"):
        assert read(path)["Housing"].rate_hz is None
    with pytest.raises(InputError, match="not 25600 Hz"):
        read(path, rate_hz=25_600)
