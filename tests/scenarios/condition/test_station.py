import html
import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import scenarios
from diagnosis.condition.limit_check import LimitCheck
from recordings import InputError
from scenarios.checks import IndicatorCheck, Traceability
from scenarios.definition.steps import Step
from scenarios.sessions.measurement import check_signal
from scenarios.station import append_results
from tests.support.condition import create_noise, create_recording

SESSION = """machine = "wheel"
rpm = 600
[[step]]
measure = { high_frequency_rms = { min = 0.01, max = 0.9, unit = "g" }, peak = { max = 0.1 } }
for_s = 0.5
"""


def test_run_records_limits_and_identities_in_every_output(evrig, write_text_file):
    session = write_text_file(SESSION)
    with scenarios.serve(session, instrument="bench", fast=True) as virtual:
        bench = write_text_file(virtual.bench_toml(), "bench.toml")
        options = "--serial", "W-1001", "--operator", "Shift A", "--results", "results.csv"
        status = evrig(
            "run", session, "--bench", bench, *options, "--out", "a", "--report", "a.html"
        )
    assert status.returncode == 1, status.stderr
    result = json.loads(Path("a/result.json").read_text())
    assert (result["serial"], result["operator"], result["passed"]) == ("W-1001", "Shift A", False)
    check = next(each for each in result["checks"] if each.get("unit") == "g")
    assert (check["low"], check["high"], check["passed"]) == (0.01, 0.9, True)
    properties = ElementTree.parse("a/junit.xml").iter("property")
    pairs = {(each.get("name"), each.get("value")) for each in properties}
    assert {("serial", "W-1001"), ("date", result["date"]), ("value", str(check["value"]))} <= pairs
    table = pd.read_csv("results.csv")
    assert table.groupby("serial")["result"].first().to_dict() == {"W-1001": "failed"}
    assert evrig("yield", "results.csv", "--report", "station.html").returncode == 0
    report, station = (html.unescape(Path(n).read_text()) for n in ("a.html", "station.html"))
    assert all(text in report for text in ("W-1001", "Shift A", result["software_version"]))
    assert "Simulated data" in station
    assert len(result["instruments"]) > 1
    for identity in result["instruments"].values():
        assert "virtual" in identity.lower()
        for text in (dict(pairs)["instruments"], table["instruments"][0], report, station):
            assert identity in text


@pytest.mark.parametrize(
    ("recording", "limits", "passed"),
    [
        (create_noise(0), {"rms": {"min": 0.09, "max": 0.11, "unit": "g"}}, True),
        (create_noise(0), {"x.rms": {"max": 0.9}}, False),
        (create_noise(0), {"rms": {"max": 9, "unit": "Pa"}}, False),
        (create_noise(0), {"order_1": {"max": 9}}, False),
        (create_noise(0), {"y.rms": {"max": 9}}, False),
        (create_recording(np.zeros(999)), {"rms": {"max": 9}}, False),
        (create_recording(np.full(999, np.nan)), {"rms": {"max": 9}}, False),
    ],
)
def test_check_signal_passes_only_a_valid_value_within_limits(recording, limits, passed):
    checks = check_signal(recording, Step(measure=limits, for_s=1), None, "")
    assert [check.passed for check in checks] == [passed]


@pytest.mark.parametrize(
    ("measure", "message"),
    [
        ('"baseline"', "needs a baseline"),
        ("{ kurtosys = { max = 4 } }", "did you mean 'kurtosis'"),
        ("{ rms = {} }", "needs min, max or both"),
    ],
)
def test_run_rejects_an_invalid_measure_step(write_text_file, tmp_path, measure, message):
    path = write_text_file(f'machine = "wheel"\n[[step]]\nmeasure = {measure}\nfor_s = 1')
    with pytest.raises(InputError, match=message):
        scenarios.run(path, out=tmp_path / "run")


def test_summarise_station_counts_retests_and_keeps_text_inert(tmp_path):
    path, provenance = tmp_path / "results.csv", {"instruments": {"daq": {"idn": "ACME,D1,42"}}}
    for serial, value in [("=1+1", 1.0), ("007", 5.0), ("007", 2.0), ("7", 3.0)]:
        check = IndicatorCheck.from_limit(LimitCheck("x.rms", value, "g", None, 4.0))
        append_results(
            path,
            "test",
            [check],
            Traceability.from_current_time(serial).add_instruments(provenance),
        )
    summary = scenarios.summarise_station(path)
    assert (summary.unit_count, summary.first_pass_yield, summary.final_yield) == (3, 2 / 3, 1)
    assert summary.distributions.loc[0, ["mean", "std", "ppk"]].tolist() == [3, 2, 1 / 6]
    assert pd.read_csv(path).loc[0, ["serial", "instruments"]].tolist() == [
        "'=1+1",
        "daq: ACME,D1,42",
    ]


def test_summarise_station_reads_an_edited_table_or_names_the_cell(tmp_path):
    path, check = tmp_path / "a.csv", IndicatorCheck.from_limit(LimitCheck("x.rms", 1.5, "g", 0, 4))
    append_results(path, "test", [check], Traceability.from_current_time("1"))
    table = pd.read_csv(path).assign(result="Passed ", passed=1.0, remark="").iloc[:, ::-1]
    table.to_csv(path, sep=";", decimal=",", index=False)
    summary = scenarios.summarise_station(path)
    assert (summary.final_yield, summary.distributions.loc[0, "mean"]) == (1, 1.5)
    table.assign(result="ok").to_csv(path, index=False)
    with pytest.raises(InputError, match="row 2: result must be passed or failed, got 'ok'"):
        scenarios.summarise_station(path)


def test_append_results_leaves_another_file_unchanged(write_text_file):
    path = write_text_file("file,label\n", "manifest.csv")
    with pytest.raises(InputError, match="not a results table"):
        append_results(path, "test", [], Traceability.from_current_time())
    assert path.read_text() == "file,label\n"
