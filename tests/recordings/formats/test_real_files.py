"""Real files, against reference values."""

import csv

import pytest

from recordings import InputError
from recordings.manifest import read_manifest
from recordings.storage import describe


def test_describe_matches_reference_values_of_real_files(real_data):
    pytest.importorskip("asammdf")
    with (real_data / "formats" / "expected.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert rows
    for row in rows:
        path = real_data / "formats" / row["file"]
        if row["channels"] == "0":
            with pytest.raises(InputError, match="DBC"):
                describe(path)
            continue
        channels = describe(path)["channels"]
        assert len(channels) == int(row["channels"]), path
        assert channels[0]["name"] == (row["first_channel"] or "column 1"), path
        for key in ("samples", "rate_hz", "first_value", "rms"):
            expected = pytest.approx(float(row[key]), rel=1e-6) if row[key] else None
            assert channels[0][key] == expected, (path, key)


def test_read_classifies_time_base_of_real_crank_captures(real_data):
    for entry in read_manifest(real_data / "engine" / "manifest.csv"):
        channel = entry.read()[entry.columns["channel"]]
        assert (channel.stamps_s is not None) == (entry.columns["kind"] == "edges")
        assert channel.rate_hz in (None, 10_000, 100_000)
