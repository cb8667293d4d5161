import csv
import re

import pytest

from recordings import InputError
from scenarios import Scenario, simulate

ENGINE = 'machine = "engine"\nseconds = 1\n'


def test_scenario_sweeps_nested_lists(write_text_file):
    path = write_text_file(
        ENGINE + "rpm = [1500, 2000]\nunits = 3\nfiring_order = [1, 2, 4, 3]\n"
        '[[case]]\nfaults = [{kind = "misfire", cylinder = [1, 2], burn = [0, 0.5]}]\n'
        '[[case]]\nrpm = 2500\nfaults = [{kind = "misfire", cylinders = [1, 4]}]'
    )
    runs = list(Scenario(path))
    assert len(runs) == len({run.key for run in runs}) == Scenario(path).size == (8 + 1) * 3
    swept = {
        (run.columns["rpm"], run.columns["cylinder"], run.columns["burn"]) for run in runs[:24]
    }
    assert swept == {(r, c, b) for r in (1500, 2000) for c in (1, 2) for b in (0, 0.5)}
    assert runs[-1].case.faults == ({"kind": "misfire", "cylinders": [1, 4]},)


def test_scenario_draws_follow_distribution_and_seed(write_text_file):
    text = ENGINE + "repeats = 400\nrpm = {uniform = [1000, 2000]}\n"
    drawn = [run.columns["rpm"] for run in Scenario(write_text_file(text))]
    assert 1000 <= min(drawn) < 1020 < 1980 < max(drawn) <= 2000
    assert sum(drawn) / 400 == pytest.approx(1500, abs=45)
    assert drawn == [run.columns["rpm"] for run in Scenario(write_text_file(text))]
    assert not set(drawn) & {
        run.columns["rpm"] for run in Scenario(write_text_file(text + "seed = 1"))
    }


def test_scenario_keeps_run_keys_when_case_or_speed_is_added(write_text_file):
    before = Scenario(write_text_file(ENGINE + 'rpm = 1500\n[[case]]\nlabel = "a"'))
    after = write_text_file(
        ENGINE + 'rpm = [2000, 1500.0]\n[[case]]\nlabel = "b"\n[[case]]\nlabel = "a"'
    )
    assert {run.key for run in before} < {run.key for run in Scenario(after)}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ENGINE + "rmp = 1500", "unknown key 'rmp'; did you mean 'rpm'?"),
        ('machin = "engine"', "did you mean 'machine'?"),
        (ENGINE + '[[case]]\nlable = "a"', "case 1: unknown key 'lable'; did you mean 'label'?"),
        (ENGINE + "rpm = [1500, -5]", "rpm: should be greater than or equal to 600, got -5"),
        (ENGINE + "rpm = []", "rpm: an empty list"),
        (ENGINE + "rpm = [1500, 1500]", "repeats an earlier run"),
        (ENGINE + "rpm = {uniform = [2, 1]}", "rpm: cannot draw"),
        (ENGINE + "rpm = {uniform = [1500, 1600], x = 1}", "rpm: cannot draw"),
        (ENGINE + 'faults = [{kind = "misfire", cylinder = 1, start_s = 5}]', "never acts"),
        (ENGINE + "units = 0", "units: should be greater"),
        (ENGINE + "units = 1000000\nrepeats = 1000", "exceed the limit of 1,000,000"),
        (ENGINE + 'faults = [{kind = "misfire", cylinder = 5}]', "cylinder"),
        (ENGINE + 'faults = [{kind = "outer"}]', "no fault 'outer'"),
        (ENGINE + "[[step]]\nwait_s = 2", "the steps take 2 s, but the run ends at 1 s"),
        (ENGINE + "[[step]]\nwait_s = 1\nclear = true", "this one has clear, wait_s"),
        (ENGINE + "[[step]]\nset = {rpm = 10}", "rpm"),
        (ENGINE + "rpm = 1,5", "line 3"),
        ('machine = "wheel"', "seconds: is required"),
        ('machine = "wheel"\nseconds = 1e9', "seconds: should be less"),
        ('machine = "wheel"\nseconds = nan', "seconds: should be a finite"),
        ("", "the file is empty"),
    ],
)
def test_validate_runs_names_invalid_key(write_text_file, text, message):
    with pytest.raises(InputError, match=rf"scenario\.toml: .*{re.escape(message)}"):
        Scenario(write_text_file(text)).validate_runs()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_scenario_reads_windows_encodings(tmp_path, encoding):
    (path := tmp_path / "a.toml").write_text(
        ENGINE + 'label = "Prüfstand 2°"', encoding, newline="\r\n"
    )
    assert Scenario(path).select_run().case.label == "Prüfstand 2°"


def test_scenario_warns_when_label_contradicts_fault(write_text_file):
    path = write_text_file(
        ENGINE + 'label = "misfire-2"\nfaults = [{kind = "misfire", cylinder = 3}]'
    )
    with pytest.warns(UserWarning, match="labelled misfire-2, but has misfire-3"):
        Scenario(path).select_run()


def test_scenario_sweeps_cylinder_count_but_not_cylinders_of_fault():
    fault = {"kind": "misfire", "cylinders": [1, 2]}
    scenario = Scenario({"machine": "engine", "seconds": 1, "cylinders": [2, 6], "faults": [fault]})
    assert [run.create_simulator().nameplate.cylinders for run in scenario] == [2, 6]
    assert all(run.case.faults == (fault,) for run in scenario)


def test_scenario_reads_profile_beside_it_and_takes_its_duration(write_text_file):
    write_text_file("time_s,rpm\n0,300\n2.5,600", "speed.csv")
    path = write_text_file('machine = "wheel"\nprofile = "speed.csv"')
    before = Scenario(path)
    assert before.validate_runs() == 2.5
    write_text_file("time_s,rpm\n0,300\n2.5,700", "speed.csv")
    assert Scenario(path).fingerprint != before.fingerprint


def test_fingerprint_covers_file_that_script_reads_but_not_its_log(write_text_file):
    script = """
        scenario = {"machine": "wheel"}
        def timeline(rig):
            print(rig.now, file=open("log.txt", "a"))
            yield rig.wait(float(open("wait.txt").read()))
    """
    path, fingerprints = write_text_file(script, "a.py"), []
    for text, name in [("1", "wait.txt"), ("0", "log.txt"), ("2", "wait.txt")]:
        write_text_file(text, name)
        fingerprints.append(Scenario(path).fingerprint)
    assert fingerprints[0] == fingerprints[1] != fingerprints[2]


def test_simulate_does_not_list_varying_speed_under_initial_rpm(tmp_path):
    cases = [{}, {"step": [{"set": {"rpm": 700}, "ramp_s": 0.1}]}]
    manifest = simulate({"machine": "wheel", "seconds": 0.1, "rpm": 500, "case": cases}, tmp_path)
    rows = csv.DictReader(manifest.read_text().splitlines())
    assert [(row["rpm"], row["initial_rpm"]) for row in rows] == [("500.0", ""), ("", "500")]


def test_simulate_expands_life_into_snapshots(tmp_path):
    life = {"kind": "inner", "interval_s": 4e5, "stop_s": 1e9}
    manifest = simulate({"machine": "wheel", "seconds": 0.05, "units": 2, "life": life}, tmp_path)
    rows = list(csv.DictReader(manifest.read_text().splitlines()))
    assert len({row["file"] for row in rows}) == len(rows)
    assert len({row["specimen"] for row in rows}) == 2
    for unit in "01":
        series = [row for row in rows if row["unit"] == unit]
        lives_s = [float(row["elapsed_s"]) + float(row["remaining_life_s"]) for row in series]
        assert lives_s == pytest.approx([float(series[-1]["elapsed_s"])] * len(series), abs=0.01)
        assert [series[0]["label"], series[-1]["label"]] == ["healthy", "inner"]
        assert {row["censored"] for row in series} == {"0"}
    with pytest.raises(InputError, match="life: requires a machine with a bearing"):
        Scenario({"machine": "engine", "life": {}})
