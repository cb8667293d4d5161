import numpy as np

import recordings
import scenarios
from recordings import Nameplate, Recording, Sampled


def test_load_cuts_vibration_by_time(wheel_manifest):
    x, y, groups = scenarios.load(wheel_manifest)
    assert (x.dtype, x.shape) == (np.float32, (48 * 6, 1, 8192))
    assert set(zip(y, groups, strict=True)) == {
        (label, unit) for label in ("healthy", "inner", "outer", "ball") for unit in "012345"
    }
    first = recordings.read(
        wheel_manifest.with_name(wheel_manifest.read_text().split()[1].split(",")[0])
    )
    np.testing.assert_array_equal(x[:6].ravel(), first["vibration"].values[: 6 * 8192])


def test_load_resamples_to_lowest_rate(tmp_path):
    for rate_hz in (1000, 2560):
        tone = np.sin(np.arange(2 * rate_hz) / rate_hz * 2 * np.pi * 50)
        recordings.write(Recording({"a": Sampled(tone, rate_hz)}), tmp_path / f"{rate_hz}.nc")
    (manifest := tmp_path / "m.csv").write_text("file,label\n2560.nc,a\n1000.nc,b")
    x, y, _ = scenarios.load(manifest, window_s=0.5)
    np.testing.assert_allclose(x[y == "a"][1:3], x[y == "b"][1:3], atol=2e-3)


def test_load_labels_engine_cycles_from_ground_truth(write_text_file, tmp_path):
    steps = 'step = [{wait_s = 1}, {inject = {kind = "misfire", cylinder = 3}}]'
    x, y, _ = scenarios.load(
        scenarios.simulate(write_text_file(f'machine="engine"\nseconds=2\n{steps}'), tmp_path / "d")
    )
    assert x.shape[1:] == (4, 501)
    assert list(dict.fromkeys(y)) == ["healthy", "misfire-3"]
    peak_to_peak = np.ptp(x[:, 0], axis=1)
    assert peak_to_peak[y == "healthy"].max() < peak_to_peak[y == "misfire-3"].min()


def test_load_returns_window_metadata(tmp_path):
    ramp = np.linspace(0, 2, 2000, endpoint=False)
    channels = {"a": Sampled(np.sin(99 * ramp), 1000, "g")}
    recordings.write(Recording(channels, Nameplate(rpm=900)), tmp_path / "plain.nc")
    channels |= {"speed": Sampled(600 * ramp, 1000, "rpm"), "load": Sampled(ramp, 1000, "N")}
    recordings.write(Recording(channels), tmp_path / "full.nc")
    (manifest := tmp_path / "m.csv").write_text("file,label,oil\nfull.nc,a,new\nplain.nc,b,old")
    X, _, _, metadata = scenarios.load(manifest, window_s=1, return_metadata=True)
    assert X.shape == (4, 1, 1000)
    assert metadata["start_s"].tolist() == [0, 1, 0, 1]
    assert metadata["oil"].tolist() == ["new", "new", "old", "old"]
    np.testing.assert_allclose(metadata["rpm"], [300, 900, 900, 900], atol=0.5)
    np.testing.assert_allclose(metadata["load"], [0.5, 1.5, np.nan, np.nan], atol=1e-3)
